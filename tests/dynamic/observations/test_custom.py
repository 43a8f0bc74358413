import dataclasses

import cloudpickle
import numpy as np
import pytest

import calibrant as cb
from calibrant import dynamic as dyn

PRIOR = dyn.JointPrior(rate=cb.Gamma(2, 1))
WAITS = np.array([0.3, 0.1, np.nan, 0.7, 0.2])


def simulate(rng, rate):
    return rng.exponential(1 / rate)


def log_density(value, rate):
    return np.log(rate) - rate * value


def waiting(**changes):
    return dyn.custom_model({"rate": (0, None)}, **{"simulate": simulate, "log_density": log_density} | changes)


@pytest.fixture(scope="module")
def fit():
    return dyn.infer(WAITS, PRIOR, waiting(), n_chains=2, n_jobs=2, rng=0)


def test_a_numpy_model_gets_its_conjugate_posterior(fit):
    """False alarms: 1e-4. The posterior is Gamma(6, 2.3); counting the missing step would give Gamma(7, 2.3)."""
    mean, error = fit.summary().loc["rate", ["mean", "mcse"]]
    assert abs(mean - 6 / 2.3) < 4 * error < abs(mean - 7 / 2.3)
    assert fit.passed


def test_a_saved_fit_says_what_it_cannot_do_and_how_to_mend_it(fit, tmp_path):
    loaded = cb.load(fit.save(tmp_path / "fit.nc"))
    np.testing.assert_array_equal(loaded.draws["rate"], fit.draws["rate"])
    assert loaded.findings == fit.findings
    assert "saved file never holds" in loaded.report(tmp_path / "fit.html").read_text()
    for call in (loaded.resimulate, loaded.evidence, loaded.filtered, loaded.calibrate, lambda: loaded.forecast(1)):
        with pytest.raises(cb.InputError, match="saved file never holds"):
            call()
    mended = dataclasses.replace(loaded, observation=waiting())
    np.testing.assert_array_equal(mended.resimulate(rng=0)["value"], fit.resimulate(rng=0)["value"])


def test_a_model_that_has_run_can_go_to_another_process(fit):
    copy = cloudpickle.loads(cloudpickle.dumps(fit.observation))
    assert copy.score([2.0], fit.series)[0][0] == pytest.approx(np.log(2) - 0.6)


def test_a_simulator_alone_simulates_and_says_why_it_cannot_fit():
    model = dyn.custom_model(
        ["gain"],
        simulate=lambda rng, gain, dose: (gain * dose, -gain),
        responses=["effect", "side"],
        context="dose",
    )
    prior = dyn.JointPrior(gain=dyn.RandomWalk())
    truths, data = dyn.simulate(prior, model, 7, 3, context={"dose": [1, 2, 3]}, rng=0)
    np.testing.assert_array_equal(data["effect"], truths["gain"] * [1, 2, 3])
    np.testing.assert_array_equal(data["side"], -truths["gain"])
    with pytest.raises(cb.InputError, match="no log_density"):
        dyn.infer({"effect": [1.0], "side": [1.0], "dose": [1.0]}, prior, model)


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
@pytest.mark.parametrize("calls_before", [0, 300])
def test_an_error_in_the_users_function_reaches_the_user(error, calls_before):
    remaining = iter(range(calls_before))

    def breaks(value, rate):
        if next(remaining, None) is None:
            raise error
        return log_density(value, rate)

    with pytest.raises(error):
        dyn.infer(WAITS, PRIOR, waiting(log_density=breaks), n_jobs=2, rng=0)


def test_a_simulator_that_contradicts_the_density_fails_the_check(fit):
    model = waiting(
        simulate=lambda rng, rate: rng.normal(1 / rate),
        log_density=lambda value, rate: np.where(value > 0, log_density(value, rate), -np.inf),
    )
    assert dataclasses.replace(fit, observation=model).findings[0].code == "simulator-disagrees"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: waiting(log_density=lambda y, rate: y), r"function of \(value, rate\)"),
        (lambda: waiting(simulate=lambda rate: rate), r"function of \(rng, rate\)"),
        (lambda: waiting(responses="rate"), "no name twice"),
        (lambda: dyn.custom_model({"rate": (1, 0)}, simulate=simulate), "limits of 'rate'"),
        (lambda: dyn.infer(WAITS, PRIOR, waiting(log_density=lambda value, rate: rate.sum())), "not a sum"),
    ],
)
def test_mistakes_in_a_model_are_named(call, message):
    with pytest.raises(cb.InputError, match=message):
        call()
