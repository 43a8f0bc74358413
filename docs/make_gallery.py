"""Draw every trajectory plot, and write the gallery page that shows each beside its code.

Run ``python docs/make_gallery.py`` before building the docs. It writes gallery.md and gallery/ beside itself, or
into the folder that it is given.
"""

import sys
from pathlib import Path

SETUP = """\
import numpy as np

import calibrant as cb
from calibrant import diagnostics as dg

rng = np.random.default_rng(0)
n_sims, n_draws, n_steps, noise = 100, 200, 60, 0.8

# Random walks seen through noise, whose exact posterior is Gaussian.
prior = 1 + 0.2**2 * np.minimum.outer(np.arange(n_steps), np.arange(n_steps))
posterior = np.linalg.inv(np.linalg.inv(prior) + np.eye(n_steps) / noise**2)
truths = rng.multivariate_normal(np.zeros(n_steps), prior, (2, n_sims))
observed = truths + noise * rng.normal(size=truths.shape)
means = (observed @ posterior / noise**2)[:, :, None]
errors = rng.multivariate_normal(np.zeros(n_steps), posterior, (2, n_sims, n_draws))

# The posterior of drift is exact. That of threshold is 40% too narrow in the second half.
errors[1, :, :, 30:] *= 0.6
targets = {"drift": truths[0], "threshold": truths[1]}
estimates = {"drift": means[0] + errors[0], "threshold": means[1] + errors[1]}
last_targets = {name: values[:, -1] for name, values in targets.items()}
last_estimates = {name: values[:, :, -1] for name, values in estimates.items()}

real = {"y": observed[0], "choice": observed[0] > 0, "time": 0.3 + rng.lognormal(-1, 0.5, (n_sims, n_steps))}
resimulated = {"y": estimates["drift"] + noise * rng.normal(size=errors[0].shape)}
resimulated["choice"] = resimulated["y"] > 0

hyper = {"drift_sigma": abs(rng.normal(0, 0.2, 2000)), "drift_mixture_weights": rng.dirichlet([8, 2], 2000)}
shared = {"delay": rng.uniform(0.1, 0.5, 2000)}
mixture_names = {"drift": ["walk", "jump"]}
constants = {"drift_sigma": rng.gamma(4, 0.05, (3, 500)), "drift_mixture_weights": rng.dirichlet([16, 4], (3, 500))}
true_constants = {"drift_sigma": [0.2, 0.1, 0.3], "drift_mixture_weights": [[0.8, 0.2], [0.7, 0.3], [0.9, 0.1]]}


def first(count, arrays):
    return {name: values[:count] for name, values in arrays.items()}
"""

FIGURES = {
    "Prior trajectories": "dg.plot_time_varying_prior(first(20, targets))",
    "Priors of constants": "dg.plot_time_invariant_prior(hyper, shared, mixture_names, num_cols=3)",
    "The joint prior": "dg.plot_joint_prior(first(20, targets), hyper, shared, mixture_names=mixture_names)",
    "Simulated response times": 'dg.plot_push_forward(first(3, real), "time")',
    "Simulated series": """dg.plot_push_forward(
    first(20, real), kind="trajectory", aggregation=np.mean, spaghetti=True, alpha=0.2
)""",
    "Metrics over steps": "dg.plot_time_varying_verification(estimates, targets)",
    "The verdict on each step": "cb.check_trajectories(estimates, targets, rng=0).plot()",
    "Calibration": 'dg.plot_calibration(last_estimates, last_targets, variable_names=["$v$", "$a$"])',
    "Recovery": "dg.plot_recovery(last_estimates, last_targets)",
    "Posterior trajectories": """dg.plot_time_varying_posterior(
    first(2, estimates), first(2, targets), times=np.datetime64("2024-01-01") + 7 * np.arange(n_steps)
)""",
    "Posterior trajectories, pooled": """dg.plot_time_varying_posterior(
    estimates, targets, aggregation=np.mean, uncertainty_fun="std", smoothing="ema"
)""",
    "Posteriors of constants": """dg.plot_time_invariant_posterior(
    constants, true_constants, mixture_names=mixture_names
)""",
    "Resimulated series": "dg.plot_posterior_resimulation(first(3, resimulated), first(3, real))",
    "Resimulated series, pooled": """dg.plot_posterior_resimulation(
    first(8, resimulated), first(8, real), aggregation=np.mean, smoothing="sma"
)""",
    "Resimulated choices": """dg.plot_posterior_resimulation(
    first(3, resimulated), first(3, real), "choice", kind="dist"
)""",
    "Resimulated means": """dg.plot_posterior_resimulation(
    first(8, resimulated), first(8, real), kind="dist", aggregation=np.mean
)""",
}


def write_gallery(folder: Path) -> Path:
    """Write the page and its figures, and return the page."""
    (folder / "gallery").mkdir(parents=True, exist_ok=True)
    namespace: dict[str, object] = {}
    exec(SETUP, namespace)  # the page shows the very code that ran
    sections = ["# Gallery", "The plots of [trajectories](trajectories.md), from the simulated data at the end."]
    for title, code in FIGURES.items():
        image = f"gallery/{title.lower().replace(',', '').replace(' ', '-')}.png"
        eval(code, namespace).savefig(folder / image, dpi=80)
        sections += [f"## {title}", f"```py\n{code}\n```", f"![{title}]({image})"]
    sections += ["## The data", f"```py\n{SETUP}```\n"]
    page = folder / "gallery.md"
    page.write_text("\n\n".join(sections), encoding="utf-8")
    return page


if __name__ == "__main__":
    print(write_gallery(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent))
