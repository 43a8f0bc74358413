"""Time-varying parameters: fits against nutpie, the evidence against bayesloop, and every transition's scaling."""

import json

import numpy as np
import pandas as pd

import calibrant as cb
from benchmarks.engines import quietly
from benchmarks.harness import SHARED_DATA, Race, Run, scaling, target, timed
from calibrant import dynamic as dyn
from calibrant.dynamic.evidence import evidence

POSITIVE = (0, None)
LARGEST_GAP = 6


def smallest_ess(draws) -> float:
    return min(float(np.min(cb.diagnostics.ess_bulk(values))) for values in draws.values())


def fit_ours(data, prior, model, run: Run):
    """Our smallest bulk ESS per second, and the draws."""

    def fit():
        return dyn.infer(data, prior, model, n_draws=100 if run.quick else 1000, progress=False, rng=0)

    quietly(lambda: dyn.infer(data[:50], prior, model, n_draws=100, progress=False, rng=0))()
    seconds, result = timed(quietly(fit))
    assert run.quick or result.diagnosis.passed, result.diagnosis.findings
    return smallest_ess(result.draws) / seconds, result.draws


def fit_nutpie(model, ours, run: Run, n_chains: int = 4) -> tuple[float, float]:
    """nutpie's smallest bulk ESS per second, and the largest gap between its means and ours, in Monte Carlo errors."""
    import nutpie

    compiled, n = nutpie.compile_pymc_model(model), 30 if run.quick else 1000
    settings = {"draws": n, "tune": n, "chains": n_chains, "cores": 1, "progress_bar": False, "save_warmup": False}
    seconds, trace = timed(lambda: nutpie.sample(compiled, seed=0, **settings))
    theirs = {name: trace["posterior"][name].to_numpy() for name in ours}
    gaps = [
        np.abs(ours[name].mean(axis=(0, 1)) - theirs[name].mean(axis=(0, 1)))
        / np.hypot(cb.diagnostics.mcse(ours[name]), cb.diagnostics.mcse(theirs[name]))
        for name in ours
    ]
    return smallest_ess(theirs) / seconds, max(float(np.max(gap)) for gap in gaps)


def pymc_walk(name: str, walk: dyn.RandomWalk, n_steps: int, centred: bool):
    """One of our random walks, inside a PyMC model."""
    import pymc as pm

    sigma, first = pm.HalfNormal(f"{name}_sigma", walk.sigma.scale), (walk.initial.mean, walk.initial.sd)
    if centred:
        x = pm.GaussianRandomWalk(f"{name}_x", sigma=sigma, init_dist=pm.Normal.dist(*first), shape=n_steps)
    else:
        steps = [pm.Normal(f"{name}_first", *first, shape=1), sigma * pm.Normal(f"{name}_steps", shape=n_steps - 1)]
        x = pm.math.concatenate(steps).cumsum()
    return pm.Deterministic(name, pm.math.exp(x) if walk.bounds else x)


@target()
def poisson_walk(run: Run) -> Race:
    import pymc as pm

    n_steps = 100 if run.quick else 1000
    counts = run.rng.poisson(np.exp(1 + np.cumsum(0.04 * run.rng.standard_normal(n_steps))))
    walk = dyn.RandomWalk(sigma=cb.HalfNormal(0.2), initial=cb.Normal(0, 2), bounds=POSITIVE)
    ours, draws = fit_ours(counts, dyn.JointPrior(rate=walk), dyn.Poisson(), run)
    rates, gaps = {}, {}
    for label in ("centred", "non-centred"):
        with pm.Model() as model:
            pm.Poisson("counts", pymc_walk("rate", walk, n_steps, label == "centred"), observed=counts)
        rates[label], gaps[label] = fit_nutpie(model, draws, run)
    best = max(rates, key=rates.get)
    assert run.quick or gaps[best] < LARGEST_GAP, gaps  # the worse one may mix too badly to know its own error
    work = f"Poisson random walk, {n_steps:,} steps, sigma inferred"
    return Race(work, ours, rates[best], "ESS/s", "nutpie", 20, f"nutpie {best}, its better parametrisation")


@target()
def coal_evidence(run: Run) -> Race:
    import bayesloop as bl

    counts = pd.read_csv(SHARED_DATA / "coal" / "annual_counts.csv")["disasters"].to_numpy()
    reference = json.loads((SHARED_DATA / "coal" / "reference.json").read_text())
    prior = dyn.JointPrior(rate=dyn.RandomWalk(sigma=cb.HalfNormal(0.2), initial=cb.Normal(-0.5, 1), bounds=(0, 8)))

    def ours():
        return evidence(counts, prior, dyn.Poisson(), error=0.01 * np.log(10) / 2, rng=0)

    def theirs():
        study = bl.HyperStudy(silent=True)
        study.load_data(counts, silent=True)
        study.set_observation_model(bl.om.Poisson("rate", bl.oint(0, 6, 1000)), silent=True)
        study.set_transition_model(bl.tm.GaussianRandomWalk("sigma", bl.cint(0, 1, 20), target="rate"), silent=True)
        study.fit(evidence_only=True, silent=True)
        return study.log10_evidence

    ours(), theirs()
    (seconds, found), (their_seconds, their_value) = timed(ours, repeats=5), timed(theirs, repeats=5)
    assert abs(found.log10 - reference["bounded_walk"]["log10_evidence"]) < 0.01
    assert abs(their_value - reference["grid_models"]["hyper_study"]["log10_evidence"]) < 0.01
    note = "0.01 is two of our standard errors; bayesloop computes the evidence alone, for its own walk on the rate"
    return Race("Coal evidence, sigma inferred, to 0.01 in log10", seconds, their_seconds, "s", "bayesloop", 10, note)


def pymc_diffusion(rt, upper, drift, threshold, non_decision):
    """The log-likelihood of ``DriftDiffusion()``, with as few terms of each series as 1e-9 allows."""
    import pytensor.tensor as pt

    time = pt.maximum(rt - non_decision, 1e-6) / threshold**2
    pull = pt.where(upper, -drift, drift) * threshold
    short = sum(w * pt.exp(-(w**2) / (2 * time)) for w in (0.5, -1.5, 2.5)) / pt.sqrt(2 * np.pi * time**3)
    long = np.pi * sum(k * np.sin(k * np.pi / 2) * pt.exp(-((k * np.pi) ** 2) * time / 2) for k in (1, 3))
    density = pt.where(time < 0.22, short, long) * pt.exp(-pull / 2 - pull**2 * time / 2) / threshold**2
    return pt.log(0.98 * density + 0.02 * np.exp(-rt / 2) / 4).sum()


@target()
def diffusion(run: Run) -> Race:
    import pymc as pm

    trials = pd.read_csv(SHARED_DATA / "rt_lexical" / "trials.csv").query("id == 1")
    data = trials[["rt", "acc"]].to_numpy()[: 100 if run.quick else None]
    walks = {
        "drift": dyn.RandomWalk(sigma=cb.HalfNormal(0.1), initial=cb.Normal(2, 2)),
        "threshold": dyn.RandomWalk(sigma=cb.HalfNormal(0.05), initial=cb.Normal(0, 0.5), bounds=POSITIVE),
    }
    ours, draws = fit_ours(data, dyn.JointPrior(walks, non_decision=cb.Gamma(6, 20)), dyn.DriftDiffusion(), run)
    with pm.Model() as model:
        paths = [pymc_walk(name, walk, len(data), centred=False) for name, walk in walks.items()]
        pm.Potential("trials", pymc_diffusion(data[:, 0], data[:, 1] == 1, *paths, pm.Gamma("non_decision", 6, 20)))
    theirs, gap = fit_nutpie(model, draws, run, n_chains=1)
    assert run.quick or gap < LARGEST_GAP, gap
    work = f"Diffusion model with drift and threshold varying, {len(data):,} real trials"
    note = "nutpie is non-centred, and runs one chain of 1,000 draws to save time"
    return Race(work, ours, theirs, "ESS/s", "nutpie", 10, note)


LEVEL, SMALL = cb.Normal(1.5, 0.5), cb.HalfNormal(0.1)
TRANSITIONS = {
    "random_walk": dyn.RandomWalk(sigma=SMALL, initial=LEVEL, bounds=POSITIVE),
    "autoregression": dyn.AutoRegression(sigma=SMALL, mean=LEVEL, bounds=POSITIVE),
    "ornstein_uhlenbeck": dyn.OrnsteinUhlenbeck(sigma=SMALL, mu=LEVEL, bounds=POSITIVE),
    "levy_flight": dyn.LevyFlight(sigma=SMALL, initial=LEVEL, bounds=POSITIVE),
    "jump": dyn.Jump(initial=LEVEL, bounds=POSITIVE),
    "change_point": dyn.ChangePoint(initial=LEVEL, bounds=POSITIVE),
    "mixture": dyn.Mixture([dyn.RandomWalk(sigma=SMALL), dyn.Jump(initial=LEVEL)], initial=LEVEL, bounds=POSITIVE),
    "gaussian_process": dyn.GaussianProcess(dyn.Matern(length=cb.Gamma(4, 0.1)), mean=LEVEL, bounds=POSITIVE),
    "polynomial": dyn.Polynomial([LEVEL, cb.Normal(), cb.Normal()], time_scale=1e5, bounds=POSITIVE),
}


@scaling(100, 10_000, "steps", cases=TRANSITIONS)
def steps(transition, size, rng):
    """Counts whose rate swings and jumps in the same way at every length, with 4 x 200 draws."""
    time = np.arange(size)
    counts = rng.poisson(np.exp(1.5 + 0.3 * np.sin(time / 30) + rng.normal(0, 0.3, size // 100 + 1)[time // 100]))
    prior = dyn.JointPrior(rate=transition)
    return quietly(lambda: dyn.infer(counts, prior, dyn.Poisson(), n_draws=200, progress=False, rng=0))
