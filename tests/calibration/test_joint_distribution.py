import numpy as np
import pytest
from scipy import stats

import calibrant as cb
from tests.calibration.pipelines import SD, codes, finding, log_likelihood, simulate

SMALL = {"n_chains": 40, "n_steps": 50}


def resimulate(params, rng):
    return rng.normal(params["mu"])


def gibbs(width=1.0):
    return lambda params, y, rng: {"mu": rng.normal(y / 2, width * SD)}


def metropolis(reach, drift=0.0):
    def step(params, y, rng):
        mu, proposal = params["mu"], params["mu"] + rng.normal(drift, reach)
        accepted = -rng.exponential() < (mu - y / 2) ** 2 - (proposal - y / 2) ** 2
        return {"mu": proposal if accepted else mu}

    return step


@pytest.mark.parametrize("step", [gibbs(), metropolis(0.05)], ids=["quick", "slow"])
def test_an_exact_step_passes_however_slowly_it_mixes(step):
    """False alarm: 1 in 100."""
    result = cb.geweke(simulate, resimulate, step, rng=0, **SMALL)
    assert result.passed
    assert set(result.table.index) == {("mu", "location"), ("mu", "spread")}


@pytest.mark.parametrize(("step", "words"), [(gibbs(0.6), "its spread"), (metropolis(1, drift=0.5), "its location")])
def test_a_wrong_step_fails(step, words):
    assert words in finding(cb.geweke(simulate, resimulate, step, rng=1, **SMALL), "wrong-step").message


def test_steps_that_are_exact_but_useless_do_not_pass():
    def from_the_prior(params, y, rng):
        return {"mu": rng.normal()}

    assert "step-never-moves" in codes(cb.geweke(simulate, resimulate, lambda p, y, rng: p, rng=2, **SMALL))
    assert cb.geweke(simulate, resimulate, from_the_prior, rng=2, **SMALL).verdict == "inconclusive"
    assert cb.geweke(simulate, resimulate, from_the_prior, log_likelihood, rng=2, **SMALL).verdict == "fail"


def test_updating_two_parameters_at_once_from_old_values_fails_on_their_dependence():
    def simulate_pair(rng):
        a = rng.normal()
        return {"a": a, "b": rng.normal(0.8 * a, 0.6)}, None

    def stale(params, data, rng):
        return {"a": rng.normal(0.8 * params["b"], 0.6), "b": rng.normal(0.8 * params["a"], 0.6)}

    result = cb.geweke(simulate_pair, lambda params, rng: None, stale, rng=3, **SMALL)
    assert finding(result, "wrong-step").variable == "a and b"


def test_a_step_that_gives_nan_fails_and_one_that_returns_nothing_is_refused():
    assert "step-not-finite" in repr(cb.geweke(simulate, resimulate, lambda p, y, rng: {"mu": np.nan}, rng=0))
    with pytest.raises(cb.InputError, match="step must return"):
        cb.geweke(simulate, resimulate, lambda p, y, rng: None, rng=0)


@pytest.mark.slow
def test_false_alarms_stay_within_alpha_for_a_slow_chain():
    """Passed by chance once in 1,000. Errors that took the steps as independent would fail most runs."""
    options = {"n_chains": 20, "n_steps": 20, "alpha": 0.05}
    results = [cb.geweke(simulate, resimulate, metropolis(0.1), rng=seed, **options) for seed in range(400)]
    print("false alarms:", alarms := sum(result.verdict == "fail" for result in results))
    assert alarms <= stats.binom.ppf(0.999, 400, 0.05)
