"""Each calibration here raises a false alarm once in 1,000 runs."""

from dataclasses import replace

import numpy as np
import pytest

import calibrant as cb
from calibrant import population as pop
from calibrant.population import simulation
from calibrant.population.pipeline import calibrate_fit

OPTIONS = {"alpha": 0.001, "progress": False, "rng": 0}
BINS, PAIR = pop.Bins.linear(0, 1, 4), pop.Bins.linear(0, 1, 2)
FLAT, RATES = pop.Dirichlet(1.0), pop.GammaRates(2.0, 0.2)
RESPONSE = np.array([[0.6, 0.1], [0.2, 0.2], [0.05, 0.3]])
TALLIES = pop.Likelihoods.from_tallies([20, 9, 11], [[12, 2], [4, 4], [1, 6]], PAIR, missed=[3, 8])
INJECTIONS = pop.Selection.from_injections([3, 6, 8, 9], 10, acts_on="truth")
CUT = pop.Selection.from_cut(0.4, errors=[0.02, 0.4])


def gaussian(n_objects=40, error=0.2):
    rng = np.random.default_rng(0)
    return pop.Likelihoods.from_gaussian(
        rng.beta(2, 3, n_objects) + error * rng.standard_normal(n_objects), error, BINS
    )


def fitted(data, prior=FLAT, **options):
    return pop.infer(data, prior, progress=False, rng=0, **options)


def simulated(*arguments, **options):
    return pop.pipeline(*arguments, **options).simulate(np.random.default_rng(0))


def test_the_size_and_the_errors_are_those_asked_for():
    assert simulated(BINS)[1].n_objects == 40
    assert simulated(BINS, error=[0.1, 0.2, 0.3])[1].measurements.errors.ravel().tolist() == [0.1, 0.2, 0.3]
    assert simulated(PAIR, n_objects=7, response=RESPONSE)[1].n_objects == 7
    assert simulated(BINS, like=gaussian(13))[1].n_objects == 13


def test_within_is_settled_once_by_the_size_of_the_simulations():
    assert "slopes" not in simulated(BINS, FLAT, 40, 0.2)[0]
    assert "slopes" in simulated(BINS, FLAT, 5000, 0.2)[0]
    assert "slopes" not in simulated(BINS, FLAT, 5000, 0.2, within="flat")[0]
    assert "slopes" in simulated(BINS, pop.GammaRates(1, 0.001))[0]


def test_a_fit_returns_all_that_the_truth_has_and_scores_it():
    simulate, fit, log_likelihood = pop.pipeline(PAIR, like=TALLIES, n_draws=50, n_chains=2)
    truth, data = simulate(rng := np.random.default_rng(0))
    draws = fit(data, rng).draws
    assert {name: draws[name].shape for name in truth} == {"fractions": (2, 50, 2), "response": (2, 50, 4, 2)}
    chances = truth["response"][:-1] @ truth["fractions"]
    assert log_likelihood(truth, data) == pytest.approx(data.weights @ np.log(chances / chances.sum()))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"selection": pop.Selection(on_measurement=[1, 2, 3, 4])}, "from_cut"),
        ({"prior": pop.GammaRates(1, 1e-12)}, "past the limit"),
        ({"n_objects": 10**12}, "past the limit"),
        ({"error": -1}, "negative error"),
        ({"background": 1}, "needs a response"),
        ({"like": TALLIES}, "same bins"),
        ({"engine": "gibs"}, "Did you mean 'gibbs'"),
    ],
)
def test_a_pipeline_that_cannot_be_built_says_why(options, words):
    with pytest.raises(cb.InputError, match=words):
        pop.pipeline(BINS, **options)


def test_a_fit_without_a_simulator_is_not_checked_and_does_not_pass():
    result = calibrate_fit(fitted(gaussian(), selection=pop.Selection(on_measurement=[1, 2, 3, 4])))
    assert result.verdict == "inconclusive"
    assert "not checked" in result.findings[0].message
    assert "Selection.from_cut" in result.findings[0].advice


def test_calibration_keeps_the_settings_and_says_what_it_cannot_show():
    result = calibrate_fit(fitted(gaussian(17), engine="gibbs", n_chains=3, n_draws=1200), n_sims=5, **OPTIONS)
    again = result.replay(0)
    assert (again.engine, again.draws.n_chains, again.draws.n_draws, again.model.data.n_objects) == (
        "gibbs",
        3,
        1200,
        17,
    )
    assert any("cannot show that the stated errors are true" in found.message for found in result.findings)


def test_a_response_too_large_to_keep_is_simulated_but_not_ranked():
    tallies = np.repeat([[9, 0], [0, 9]], 700, axis=0)
    fit = fitted(pop.Likelihoods.from_tallies(np.arange(1400) % 100 == 0, tallies, PAIR), n_draws=250)
    result = calibrate_fit(fit, n_sims=2, **OPTIONS)
    assert (result.n_sims, result.names[: result.n_parameters]) == (2, ("fractions[0]", "fractions[1]"))
    assert "posterior=False" in calibrate_fit(fit, posterior=True).findings[0].advice


PIPELINES = {
    "slopes and a selection": {"within": "slopes", "selection": pop.Selection(on_truth=lambda x: 0.1 + x**2)},
    "a cut with unequal errors": {"selection": CUT},
    "injections": {"selection": INJECTIONS},
    "rates, often with no object": {"prior": pop.GammaRates(1.0, 2.0), "selection": pop.Selection(on_measurement=0.7)},
    "rates and a cut": {"prior": RATES, "selection": CUT},
    "a background": {"bins": PAIR, "response": RESPONSE, "background": [5, 10, 2]},
    "an inferred response": {"bins": PAIR, "like": TALLIES},
    "correlated errors": {"bins": pop.Bins.grid(PAIR, PAIR), "error": 0.25, "correlation": 0.8},
}


@pytest.mark.slow
@pytest.mark.parametrize("options", PIPELINES.values(), ids=PIPELINES)
def test_pipelines_are_calibrated(options):
    result = cb.sbc(*pop.pipeline(**{"bins": BINS, "prior": FLAT, **options}), n_sims=200, **OPTIONS)
    assert result.passed, result


FITS = {
    "gaussian": lambda: fitted(gaussian()),
    "table": lambda: fitted(
        pop.Likelihoods.from_table(gaussian().table, BINS), selection=pop.Selection(on_truth=[0.6, 0.8, 1, 1])
    ),
    "rates": lambda: fitted(gaussian(), RATES),
    "counts": lambda: fitted(pop.Likelihoods.from_counts([30, 22, 9], RESPONSE, PAIR, [5, 10, 2])),
}


@pytest.mark.slow
@pytest.mark.parametrize("posterior", [False, True])
@pytest.mark.parametrize("build", FITS.values(), ids=FITS)
def test_fits_are_calibrated(build, posterior):
    result = calibrate_fit(build(), n_sims=200, posterior=posterior, **OPTIONS)
    assert result.passed, result


@pytest.mark.slow
@pytest.mark.parametrize("posterior", [False, True])
def test_a_simulator_that_disagrees_with_the_fit_is_caught(posterior, monkeypatch):
    observe = simulation.GaussianInstrument.observe

    def understating(self, *arguments):
        data = observe(self, *arguments)
        return replace(data, measurements=replace(data.measurements, errors=data.measurements.errors / 3))

    monkeypatch.setattr(simulation.GaussianInstrument, "observe", understating)
    assert calibrate_fit(fitted(gaussian()), n_sims=200, posterior=posterior, **OPTIONS).verdict == "fail"
