"""Stress the defaults on randomly drawn analyses: ``python -m benchmarks.stress --help``.

Each must end in a fit that passes, or in a finding or error that says why not. None may hang or crash, and none may
pass while it disagrees with a longer run from another seed, by another engine where one is affordable.
"""

import argparse
import multiprocessing.connection
import sys
import time
import traceback
import warnings
from collections import Counter

import numpy as np
from scipy.special import ndtr

import calibrant as cb
from calibrant import dynamic as dyn
from calibrant import population as pop

# The largest of thousands of gaps, whose errors are themselves estimated, passes this by chance about once in 1e3 runs.
LARGEST_GAP = 6.0
FAULTS = ("hung", "crashed", "disagreed")


def spread(rng, low, high, skew=1.0):
    """Log-uniform for a skew of 1. A larger skew makes the costly end rarer."""
    return low * (high / low) ** (rng.random() ** skew)


def pick(rng, *options):
    return options[rng.integers(len(options))]


def population_case(rng):
    n_objects, n_bins = round(spread(rng, 1, 1e6, 1.7)), round(spread(rng, 2, 500, 2.5))
    bins = pop.Bins.log(0.01, 1, n_bins) if rng.random() < 0.15 else pop.Bins.linear(0, 1, n_bins)
    shape = pick(rng, "smooth", "smooth", "spike", "empty bins")
    true = rng.beta(*rng.uniform(0.7, 8, 2), 4 * n_objects + 100)
    if shape == "spike":
        true[rng.random(len(true)) < 0.5] = rng.random()
    true = 0.01 + 0.99 * (0.3 * true if shape == "empty bins" else true)
    strength, selection = pick(rng, 0, 0, 0, 2, 9), None
    if strength:
        chance = lambda x: np.exp(-strength * x)  # noqa: E731
        true, selection = (
            rng.choice(true, len(true), p=chance(true) / chance(true).sum()),
            pop.Selection(on_truth=chance),
        )
    width = pick(rng, 0.0, *[spread(rng, 0.1, 3)] * 6, spread(rng, 1e-3, 0.1), spread(rng, 3, 30))
    errors = width / n_bins * rng.uniform(0.5, 1.5, n_objects)
    values = rng.normal(true[:n_objects], errors)
    prior = pick(
        rng,
        *[pop.Dirichlet()] * 5,
        pop.Dirichlet(spread(rng, 0.03, 10)),
        pop.LogisticRandomWalk(order=pick(rng, 1, 2)),
        pop.LogisticGaussianProcess(),
        pop.PolyaTree(),
        pop.GammaRates(1.0, n_bins / (3 * n_objects)),
    )

    def fit(seed, longer=False):
        data = pop.Likelihoods.from_gaussian(values, errors, bins)
        options = {"selection": selection, "progress": False, "rng": seed}
        if not longer:
            return pop.infer(data, prior, **options)
        if n_objects * n_bins < 3000 and not bins.is_log[0]:
            return pop.infer(data, prior, engine="nuts", **options)
        return pop.infer(data, prior, n_draws=2000, n_warmup=300, **options)

    about = f"{n_objects:,} objects, {bins}, {shape}, errors of {width:.2g} bins, selection {strength}, {prior}"
    return about, fit


def dynamic_case(rng):
    transition = pick(rng, "random-walk", "random-walk", "reverting", "smooth", "jump", "change-point", "constant")
    n_steps = round(spread(rng, 2, 1e5 if transition in ("random-walk", "reverting") else 1e4, 2.0))
    clock, shape = np.linspace(0, 1, n_steps), pick(rng, "wave", "step", "spike", "flat")
    level = {
        "wave": np.sin(9 * clock),
        "step": clock > 0.4,
        "spike": 3.0 * (np.abs(clock - 0.5) < 0.01),
        "flat": 0 * clock,
    }
    level, size = spread(rng, 0.1, 2) * level[shape], spread(rng, 0.05, 1e4)
    model, data = pick(
        rng,
        (dyn.Poisson(), lambda: rng.poisson(size * np.exp(level))),
        (dyn.NegativeBinomial(), lambda: rng.poisson(size * np.exp(level) * rng.gamma(4, 0.25, n_steps))),
        (dyn.Bernoulli(), lambda: rng.random(n_steps) < ndtr(level - 0.5)),
        (dyn.Normal(), lambda: size * rng.normal(level, spread(rng, 0.03, 3))),
        (dyn.StudentT(), lambda: size * (level + 0.5 * rng.standard_t(3, n_steps))),
        (dyn.StochasticVolatility(), lambda: size * rng.normal(0, np.exp(level))),
    )
    series = np.where(rng.random(n_steps) < pick(rng, 0, 0, 0.3), np.nan, data())

    def fit(seed, longer=False):
        lengths = {"n_draws": 1500, "n_warmup": 600} if longer else {}
        return dyn.infer(
            series, dyn.default_prior(series, model, transition), model, progress=False, rng=seed, **lengths
        )

    return f"{n_steps:,} steps, {model.name}, {shape}, scale {size:.2g}, {transition}", fit


def largest_gap(one, other):
    """Between two runs, in Monte Carlo errors, on the scale of their pooled ranks so that long tails do no harm."""
    worst = 0.0
    for name in one:
        first, second = (draws[name].reshape(*draws[name].shape[:2], -1) for draws in (one, other))
        first, second = (draws[..., :: 1 + draws.shape[2] // 200] for draws in (first, second))
        for edge in np.quantile(second, [0.1, 0.5, 0.9], axis=(0, 1)):
            below = [(draws <= edge).astype(float) for draws in (first, second)]
            errors = np.hypot(*(np.nan_to_num(cb.diagnostics.mcse(draws), nan=0.0) for draws in below)).clip(0.003)
            worst = max(worst, np.max(np.abs(below[0].mean(axis=(0, 1)) - below[1].mean(axis=(0, 1))) / errors))
    return worst


def family_of(index):
    return "dynamic" if index % 3 == 2 else "population"


def build(seed, index):
    case = {"dynamic": dynamic_case, "population": population_case}[family_of(index)]
    return case(np.random.default_rng([seed, index]))


def judge(seed, index, send):
    """Sends the outcome as it develops, so that the parent knows how far a slow case got."""
    warnings.simplefilter("ignore", cb.CalibrantWarning)
    try:
        fit, start = build(seed, index)[1], time.perf_counter()
        done = fit(index)
        seconds, codes = (
            time.perf_counter() - start,
            [f.code for f in done.findings if f.severity in ("fail", "inconclusive")],
        )
        if not done.diagnosis.passed:
            return send(("did not converge, and said so", seconds, codes))
        outcome = "passed" if done.passed else "converged, and flagged the model"
        send((f"{outcome}; no reference", seconds, codes))
        if (reference := fit(index + 10**6, longer=True)).diagnosis.passed:
            gap = largest_gap(done.draws, reference.draws)
            send(("disagreed" if gap > LARGEST_GAP else outcome, seconds, [*codes, f"gap {gap:.1f}"]))
    except cb.InputError as error:
        send(("refused, with a reason", 0.0, [str(error)]))
    except Exception:
        send(("crashed", 0.0, [traceback.format_exc()]))


def run_apart(seed, index, limits):
    """The last outcome that a child sends: one for the fit and one for its reference, each within its limit."""
    context = multiprocessing.get_context("fork")  # the children share the kernels that are already loaded
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=judge, args=(seed, index, sender.send))
    child.start()
    outcome = None
    for limit in limits:
        multiprocessing.connection.wait([receiver, child.sentinel], limit)
        if not receiver.poll():
            break
        outcome = receiver.recv()
    outcome = outcome or ("hung" if child.is_alive() else "crashed", limits[0], [])
    child.kill()
    child.join()
    return outcome


def load_kernels():
    data, counts = pop.Likelihoods.from_gaussian([0.2, 0.7], 0.1, pop.Bins.linear(0, 1, 3)), [1, 4, 2, 5]
    with warnings.catch_warnings(action="ignore"):
        for prior in (pop.Dirichlet(), pop.Dirichlet(0.1), pop.PolyaTree(), pop.LogisticRandomWalk()):
            for engine in ("auto", "hmc", "nuts"):
                pop.infer(data, prior, engine=engine, progress=False).check()
        for transition in ("random-walk", "jump"):
            dyn.infer(
                counts, dyn.default_prior(counts, dyn.Poisson(), transition), dyn.Poisson(), progress=False
            ).check()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stress", description=__doc__)
    parser.add_argument("first", type=int, help="the first case")
    parser.add_argument("stop", type=int, help="one past the last")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--limit", type=float, default=600, help="seconds for a fit, after which it counts as hung")
    parser.add_argument("--reference-limit", type=float, default=20, help="seconds for its reference")
    parser.add_argument("--family", choices=["population", "dynamic"], help="only the cases of this family")
    options, counts = parser.parse_args(), Counter()
    load_kernels()
    for index in range(options.first, options.stop):
        if options.family not in (None, family_of(index)):
            continue
        outcome, seconds, details = run_apart(options.seed, index, (options.limit, options.reference_limit))
        counts[outcome] += 1
        print(index, outcome, f"{seconds:.2f} s", build(options.seed, index)[0], *details, sep=" | ", flush=True)
    print(*(f"{count:5} {outcome}" for outcome, count in counts.most_common()), sep="\n")
    return int(any(counts[fault] for fault in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
