"""Write one small saved result of each kind, from simulated data: ``python tests/saved/make.py``.

The files stand for those that users keep, so one that exists is never written again. Beside each, a JSON file records
what the result said before it was saved.
"""

import json
import warnings
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

import calibrant as cb
from calibrant import dynamic as dyn
from calibrant import population as pop
from calibrant.dynamic.smooth import Kernel
from calibrant.io.archive import FAMILIES
from calibrant.loading import allowed_classes
from calibrant.population.cuts import Cut
from calibrant.population.measurements.base import Measurements
from calibrant.population.selection import Factor

FOLDER = Path(__file__).parent
PARTS = FOLDER / "parts.txt"
QUIET = {"rng": 0, "progress": False}
WALK = dyn.JointPrior(rate=dyn.RandomWalk(sigma=cb.HalfNormal(0.2), initial=cb.Normal(1, 0.5), bounds=(0, None)))
COUNTS = [3, 5, 2, 4, 6, 5]


def simulate(rng):
    mu = rng.normal()
    return {"mu": mu}, rng.normal(mu)


def fit(y, rng):
    if y > 2:
        raise cb.InputError("A failure is saved too.")
    return {"mu": rng.normal(y / 2, 0.5**0.5, 99)}


def without_tracebacks(result):
    """They hold the paths of the machine that ran this."""
    return replace(result, failures=tuple(replace(failure, traceback="") for failure in result.failures))


def geweke():
    def step(params, y, rng):
        return {"mu": rng.normal(y / 2, 0.4)}

    return cb.geweke(simulate, lambda params, rng: rng.normal(params["mu"]), step, n_chains=40, n_steps=20, **QUIET)


def trajectories():
    rng = np.random.default_rng(0)
    return cb.check_trajectories(rng.normal(1, size=(30, 20, 4, 1)), rng.normal(size=(30, 4, 1)), rng=0)


def population():
    values = np.random.default_rng(0).uniform(0, 3, 30)
    data = pop.Likelihoods.from_gaussian(values, 0.2, pop.Bins.linear(0, 3, 3))
    return pop.infer(data, pop.Dirichlet(2.0), n_draws=30, **QUIET)


def dynamic():
    return dyn.infer(COUNTS, WALK, dyn.Poisson(), n_draws=20, **QUIET)


def many():
    table = {"site": ["a"] * 3 + ["b"] * 3, "count": COUNTS}
    return dyn.infer_many(table, WALK, dyn.Poisson(), by="site", n_draws=10, **QUIET)


MAKERS = {
    "sbc": lambda: without_tracebacks(cb.sbc(simulate, fit, n_sims=40, **QUIET)),
    "coverage": lambda: cb.coverage(simulate, lambda y, rng: rng.normal(y / 2, 0.3, 99), n_sims=40, **QUIET),
    "geweke": geweke,
    "trajectories": trajectories,
    "population": population,
    "dynamic": dynamic,
    "dynamic-many": many,
    "dynamic-calibration": lambda: dynamic().calibrate(12, **QUIET),
}


def facts(result):
    """What any later release must find in the same file. The wording and the statistics are free to improve."""
    match result:
        case cb.SBCResult():
            failures = [[failure.index, failure.error] for failure in result.failures]
            return {"ranks": result.ranks.sum().to_dict(), "failures": failures, "seed": result.seed}
        case cb.CoverageResult() | dyn.DynamicCalibration():
            return facts(result.sbc)
        case cb.GewekeResult():
            return {"z_scores": result.z_scores.round(8).tolist(), "verdict": result.verdict}
        case cb.TrajectoryResult():
            return {"step_pvalues": np.asarray(result.step_pvalues).tolist(), "verdict": result.verdict}
        case dyn.DynamicFits():
            return {label: facts(one) for label, one in result.items()}
        case pop.PopulationFit():
            own = {"bins": list(result.bins.labels), "objects": result.model.data.n_objects, "within": result.within}
        case dyn.DynamicFit():
            own = {"data": result.series.responses.ravel().tolist(), "varying": list(result.prior.varying)}
    last = {name: values[-1, -1].tolist() for name, values in result.draws.items()}
    return own | {"last_draw": last, "seed": result.seed, "findings": [finding.code for finding in result.findings]}


def parts():
    """``class.field`` for all the parts that a model can have, since the files hold only a few of them."""
    kinds = (cb.Distribution, pop.Prior, pop.Selection, Measurements, Factor, Cut)
    kinds += (dyn.Transition, dyn.Observation, dyn.Condition, dyn.Covariates, Kernel)
    classes = {name: cls for family in FAMILIES for name, cls in allowed_classes(family).items()}
    chosen = {name: cls for name, cls in classes.items() if issubclass(cls, kinds)}
    return {*chosen, *(f"{name}.{field.name}" for name, cls in chosen.items() for field in fields(cls) if field.init)}


if __name__ == "__main__":
    warnings.simplefilter("ignore", cb.CalibrantWarning)
    for name, make in MAKERS.items():
        if not (path := FOLDER / f"{name}.nc").exists():
            result = make()
            record = {"class": type(result).__name__, "facts": facts(result)}
            path.with_suffix(".json").write_text(json.dumps(record) + "\n")
            result.save(path)
    known = set(PARTS.read_text().split()) if PARTS.exists() else set()
    PARTS.write_text("".join(f"{name}\n" for name in sorted(known | parts())))
