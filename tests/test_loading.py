"""Every kind of result comes back from its file, and says the same as before."""

import sys

import numpy as np
import pytest

import calibrant as cb
from calibrant import dynamic as dyn
from calibrant import population as pop
from calibrant.io.archive import FAMILIES, stored_name, write_archive
from calibrant.loading import allowed_classes

QUIET = {"rng": 0, "progress": False}


def simulate(rng):
    mu = rng.normal()
    return {"mu": mu}, rng.normal(mu)


def fit(y, rng):
    if y > 2:
        raise ValueError("A failure is saved too.")
    return {"mu": rng.normal(y / 2, 0.5**0.5, 99)}


def catalogue():
    rng = np.random.default_rng(0)
    return pop.Likelihoods.from_gaussian(rng.uniform(0, 3, 100), 0.2, pop.Bins.linear(0, 3, 3))


def series():
    prior = dyn.JointPrior(rate=dyn.RandomWalk(sigma=cb.HalfNormal(0.2), initial=cb.Normal(0, 2), bounds=(0, None)))
    return dyn.infer(np.random.default_rng(0).poisson(3, 80), prior, dyn.Poisson(), **QUIET)


def trajectories():
    rng = np.random.default_rng(0)
    return cb.check_trajectories(rng.normal(size=(50, 30, 5, 2)), rng.normal(size=(50, 5, 2)), rng=0)


RESULTS = {
    "diagnosis": lambda: cb.diagnose(np.random.default_rng(0).normal(size=(4, 100, 3))),
    "sbc": lambda: cb.sbc(simulate, fit, n_sims=50, **QUIET),
    "coverage": lambda: cb.coverage(simulate, fit, n_sims=50, **QUIET),
    "trajectories": trajectories,
    "population": lambda: pop.infer(catalogue(), **QUIET),
    "dynamic": series,
}


@pytest.mark.filterwarnings("ignore::calibrant.CalibrantWarning")
@pytest.mark.parametrize("kind", RESULTS)
def test_a_loaded_result_reports_the_same_and_saves_again(kind, tmp_path):
    result = RESULTS[kind]()
    loaded = cb.load(write_archive(result, tmp_path / "result.nc"))
    again = cb.load(write_archive(loaded, tmp_path / "result.nc"))
    assert type(again) is type(result)
    assert again.to_json() == result.to_json()


def test_no_two_classes_share_a_stored_name():
    allowed = {name: cls for family in FAMILIES for name, cls in allowed_classes(family).items()}
    modules = [module for name, module in sys.modules.items() if name.startswith("calibrant.")]
    for cls in {member for module in modules for member in vars(module).values() if isinstance(member, type)}:
        assert allowed.get(stored_name(cls), cls) is cls
    assert {"core.Draws", "population.Bins", "dynamic.Normal", "core.Normal", "calibration.SBCResult"} <= set(allowed)


@pytest.mark.filterwarnings("ignore::calibrant.CalibrantWarning")
def test_a_loaded_fit_keeps_the_findings_that_needed_the_user_s_functions(tmp_path):
    model = dyn.custom_model(
        ["level"],
        simulate=lambda rng, level: rng.normal(level),
        log_density=lambda value, level: -((value - level) ** 2) / 2,
    )
    too_noisy = np.random.default_rng(0).normal(0, 5, 40)
    fit = dyn.infer(too_noisy, dyn.JointPrior(level=cb.Normal(0, 3)), model, n_draws=300, **QUIET)
    loaded = cb.load(fit.save(tmp_path / "fit.nc"))  # before anything has asked for the checks
    assert fit.diagnosis.passed
    assert not fit.passed
    assert loaded.findings == fit.findings
    page = loaded.report(tmp_path / "fit.html").read_text()
    assert "<img" in page
    assert "Not drawn. This needs your own model" in page
