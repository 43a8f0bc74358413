"""The sampler against exact answers. Each comparison is held to ``Z_LIMIT`` standard errors."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import calibrant as cb
from calibrant import dynamic as dyn
from calibrant.dynamic import posterior as dynamic_posterior
from calibrant.dynamic.engine.chain import PathChain
from calibrant.dynamic.posterior import sample_posterior
from tests.dynamic import oracles
from tests.dynamic.oracles import COUNTS, GAMMA, LEVELS, TIMES, Z_LIMIT, gaussian_z, posterior, worst_z

LAGS = np.abs(TIMES[:, None] - TIMES)
POWERS = (TIMES[:, None] / 10) ** np.arange(3)
MATERN = (1 + 3**0.5 * LAGS / 4) * np.exp(-(3**0.5) * LAGS / 4)
GAUSSIAN = {
    "walk": (dyn.RandomWalk(sigma=0.3, delta=0.05), 0.05 * TIMES, oracles.walk_covariance(TIMES, 0.3, 1)),
    "fixed start": (dyn.RandomWalk(sigma=0.3, initial=0.5), 0.5, oracles.walk_covariance(TIMES, 0.3, 0)),
    "autoregression": (dyn.AutoRegression(sigma=0.5, phi=-0.6, mean=0.4), 0.4, 0.25 / 0.64 * (-0.6) ** LAGS),
    "reversion": (dyn.OrnsteinUhlenbeck(sigma=0.5, theta=0.2, mu=1), 1.0, 0.25 / 0.4 * np.exp(-0.2 * LAGS)),
    "polynomial": (dyn.Polynomial([0.2, cb.Normal(), cb.Normal()], 10), 0.2, POWERS[:, 1:] @ POWERS[:, 1:].T),
    "process": (dyn.GaussianProcess(dyn.Matern(length=4, scale=2), mean=cb.Normal(1, 0.5)), 1.0, 4 * MATERN + 0.25),
    "kernel algebra": (
        dyn.GaussianProcess(dyn.Matern(length=4) * dyn.Periodic(period=5, length=2) + dyn.Linear(scale=0.1)),
        0.0,
        MATERN * np.exp(-(np.sin(np.pi * LAGS / 5) ** 2) / 2) + 0.01 * np.outer(TIMES, TIMES),
    ),
}
SWITCHING = {
    "levy": dyn.LevyFlight(alpha=cb.Uniform(1, 2)),
    "jump": dyn.Jump(),
    "change": dyn.ChangePoint(),
    "mixture": dyn.Mixture([dyn.RandomWalk(), dyn.Jump(), dyn.LevyFlight()]),
}


@pytest.mark.parametrize("case", GAUSSIAN)
def test_gaussian_models_match_the_closed_form(case):
    transition, mean, covariance = GAUSSIAN[case]
    found = posterior(LEVELS, dyn.JointPrior(mean=transition, sd=0.4), dyn.Normal(), TIMES)
    paths, exact = found.draws["mean"], oracles.condition(mean, covariance, LEVELS, 0.4)[:2]
    assert found.engine == "gaussian"
    assert gaussian_z(paths, *exact) < Z_LIMIT
    shuffled = np.random.default_rng(0).permuted(paths, axis=1)  # right at every step, but not as paths
    assert gaussian_z(shuffled, *exact) > Z_LIMIT


def test_several_correlated_parameters_match_the_closed_form():
    covariate = np.linspace(0.8, 1.3, len(TIMES))  # nearly the intercept, and nearly the other covariate
    model = dyn.Normal(depends={"mean": dyn.Covariates(["a", "b"])})
    laws = [GAUSSIAN["process"][0], dyn.RandomWalk(sigma=0.3), cb.Normal(0, 2)]
    prior = dyn.JointPrior(dict(zip(model.parameters, laws, strict=False)), sd=0.1)
    draws = posterior({"value": LEVELS, "a": covariate, "b": covariate**2}, prior, model, TIMES).draws
    walk = oracles.walk_covariance(TIMES, 0.3, 1)
    total = GAUSSIAN["process"][2] + walk * np.outer(covariate, covariate) + 4 * np.outer(covariate**2, covariate**2)
    seen = ~np.isnan(LEVELS)
    across = (walk * covariate)[:, seen]
    gain = across @ np.linalg.inv(total[np.ix_(seen, seen)] + 0.01 * np.eye(seen.sum()))
    assert gaussian_z(draws[model.parameters[1]], gain @ (LEVELS[seen] - 1), walk - gain @ across.T) < Z_LIMIT


@pytest.mark.parametrize("n_shared", [1, 3, 5])
def test_one_path_and_shared_coefficients_match_the_closed_form(n_shared):
    columns = {f"x{i}": np.cos(i * TIMES / 5) + 1 for i in range(n_shared)}
    model = dyn.Normal(depends={"mean": dyn.Covariates(list(columns))})
    path, *shared = model.parameters[:-1]
    transition, mean, covariance = GAUSSIAN["reversion"]
    prior = dyn.JointPrior({path: transition} | dict.fromkeys(shared, cb.Normal(0.3, 0.7)), sd=0.4)
    draws = posterior({"value": LEVELS, **columns}, prior, model, TIMES, 750).draws
    design = np.column_stack(list(columns.values()))
    totals = draws[path] + np.stack([draws[name] for name in shared], axis=-1) @ design.T
    exact = oracles.condition(mean + 0.3 * design.sum(axis=1), covariance + 0.49 * design @ design.T, LEVELS, 0.4)
    assert gaussian_z(totals, *exact[:2]) < Z_LIMIT
    assert draws.sample_stats["acceptance_rate"].mean() > 0.999  # the sites are exact, so the whitening must be


def test_hyperparameters_and_a_shared_sd_match_quadrature():
    sigma, sd = cb.HalfNormal(0.5), cb.HalfNormal(1)
    draws = posterior(LEVELS, dyn.JointPrior(mean=dyn.RandomWalk(sigma=sigma), sd=sd), dyn.Normal(), TIMES).draws
    for name, exact in zip(
        ("mean", "mean_sigma", "sd"), oracles.local_level(LEVELS, TIMES, sigma, sd)[1:], strict=True
    ):
        assert worst_z(draws[name], exact) < Z_LIMIT
    assert worst_z(draws["sd"], oracles.local_level(LEVELS, TIMES, sigma, sd / 2)[3]) > Z_LIMIT


def test_jumps_match_enumeration():
    p = cb.Beta(2, 8)
    found = posterior(COUNTS, dyn.JointPrior(rate=dyn.Jump(p=p, initial=GAMMA)), dyn.Poisson(), TIMES, 4000)
    _, means, changes, mean_p = oracles.enumerate_jumps(COUNTS, TIMES, p, GAMMA)
    rates = found.draws["rate"]
    jumped = np.diff(rates, prepend=rates[..., :1]) != 0
    assert found.engine == "switching"
    assert max(worst_z(rates, means), worst_z(jumped, changes), worst_z(found.draws["rate_p"], mean_p)) < Z_LIMIT
    np.testing.assert_allclose(found.change_probabilities["rate"], jumped.mean(axis=(0, 1)))
    assert worst_z(jumped, oracles.enumerate_jumps(COUNTS, np.arange(10), p, GAMMA)[2]) > Z_LIMIT  # gaps ignored


def test_a_change_point_matches_enumeration():
    found = posterior(COUNTS[3:] // 2, dyn.JointPrior(rate=dyn.ChangePoint(initial=GAMMA)), dyn.Poisson(), None, 4000)
    _, means, changes = oracles.enumerate_change_point(COUNTS[3:] // 2, GAMMA)
    chosen = found.draws["rate_step"][..., None] == np.arange(len(changes))
    assert max(worst_z(found.draws["rate"], means), worst_z(chosen, changes)) < Z_LIMIT
    np.testing.assert_allclose(found.change_probabilities["rate"], chosen.mean(axis=(0, 1)))


def test_a_mixture_matches_enumeration():
    mixture = dyn.Mixture([dyn.RandomWalk(sigma=0.3), dyn.Jump(p=0.4)], concentration=(2, 1))
    found = posterior(LEVELS[:7], dyn.JointPrior(mean=mixture, sd=0.3), dyn.Normal(), None, 4000)
    _, means, walks, fresh, weight = oracles.enumerate_mixture(LEVELS[:7], 0.3, 0.3, 0.4, (2, 1))
    assert worst_z(found.draws["mean"], means) < Z_LIMIT
    assert worst_z(found.draws["mean_mixture_weights"], [weight, 1 - weight]) < Z_LIMIT
    tolerance = Z_LIMIT * 0.5 / np.sqrt(16000 / 2)  # for labels that are at least half as good as independent
    np.testing.assert_allclose(found.component_probabilities["mean"][:, 0], walks, atol=tolerance)
    np.testing.assert_allclose(found.change_probabilities["mean"], fresh, atol=tolerance)


@pytest.mark.parametrize("alpha", [0.8, 1.5, 2.0])
def test_a_levy_flight_matches_a_grid(alpha):
    data = np.array([0.1, -0.3, 0.2, 2.5, 2.2, 1.4, 2.4])
    prior = dyn.JointPrior(mean=dyn.LevyFlight(sigma=0.2, alpha=alpha), sd=0.4)
    paths = posterior(data, prior, dyn.Normal(), None, 3000).draws["mean"]
    assert worst_z(paths, oracles.stable_grid(data, 0.4, alpha, 0.2)[1]) < Z_LIMIT
    assert worst_z(paths, oracles.stable_grid(data, 0.4, alpha, 0.25)[1]) > Z_LIMIT


def test_a_mixture_with_a_levy_flight_matches_a_grid():
    data = np.array([0.1, -0.3, 0.2, 1.5, 1.2, 0.4, 1.4])
    mixture = dyn.Mixture([dyn.RandomWalk(sigma=0.2), dyn.LevyFlight(sigma=0.2, alpha=1)], weights=[0.8, 0.2])
    paths = posterior(data, dyn.JointPrior(mean=mixture, sd=0.4), dyn.Normal(), None, 3000).draws["mean"]
    assert worst_z(paths, oracles.stable_grid(data, 0.4, 1, 0.2, 0.8)[1]) < Z_LIMIT
    assert worst_z(paths, oracles.stable_grid(data, 0.4, 1, 0.2, 0.5)[1]) > Z_LIMIT


def test_two_processes_at_once_match_the_closed_form():
    model = dyn.Normal(depends={"mean": dyn.Covariates(["a"])})
    laws = [GAUSSIAN[case][0] for case in ("process", "kernel algebra")]
    prior = dyn.JointPrior(dict(zip(model.parameters, laws, strict=False)), sd=0.4)
    draws = posterior({"value": LEVELS, "a": np.ones(10)}, prior, model, TIMES, 750).draws
    exact = oracles.condition(1.0, GAUSSIAN["process"][2] + GAUSSIAN["kernel algebra"][2], LEVELS, 0.4)[:2]
    assert gaussian_z(sum(draws[name] for name in model.parameters[:2]), *exact) < Z_LIMIT


@pytest.mark.parametrize("initial", [cb.Uniform(-1, 0.2), cb.StudentT(3, 1, 0.5), 1 - cb.Gamma(2, 2)])
def test_a_first_state_keeps_its_own_law(initial):
    prior = dyn.JointPrior(mean=dyn.RandomWalk(sigma=0.5, initial=initial), sd=0.5)
    first = posterior([np.nan, 0.7], prior, dyn.Normal(), None, 3000).draws["mean"][..., 0]
    values = initial.quantile((np.arange(20000) + 0.5) / 20000)
    assert worst_z(first, np.average(values, weights=stats.norm.pdf(0.7, values, 0.5**0.5))) < Z_LIMIT


def test_shared_parameters_alone():
    rate = posterior(COUNTS, dyn.JointPrior(rate=GAMMA), dyn.Poisson()).draws["rate"]
    assert worst_z(rate, (1.5 + np.nansum(COUNTS)) / 9.4) < Z_LIMIT


def test_a_numpy_density_without_a_gradient():
    model = dyn.custom_model(
        ["level"],
        simulate=lambda rng, level: rng.normal(level, 0.4),
        log_density=lambda value, level: -0.5 * ((value - level) / 0.4) ** 2,
    )
    transition, mean, covariance = GAUSSIAN["walk"]
    paths = posterior(LEVELS, dyn.JointPrior(level=transition), model, TIMES, 500).draws["level"]
    assert gaussian_z(paths, *oracles.condition(mean, covariance, LEVELS, 0.4)[:2]) < Z_LIMIT


def test_the_bounded_walk_of_coal_disasters(shared_data):
    counts = pd.read_csv(shared_data / "coal" / "annual_counts.csv")["disasters"]
    reference = json.loads((shared_data / "coal" / "reference.json").read_text())["bounded_walk"]
    walk = dyn.RandomWalk(sigma=cb.HalfNormal(0.2), initial=cb.Normal(-0.5, 1), bounds=(0, 8))
    fit = dyn.infer(counts, dyn.JointPrior(rate=walk), dyn.Poisson(), rng=0, progress=False)
    rates, sd = fit.draws.pooled("rate"), np.array(reference["sd"])
    assert fit.diagnosis.passed
    assert worst_z(fit.draws["rate_sigma"], reference["sigma_mean"]) < Z_LIMIT
    error = sd * np.sqrt(1 / 2000 + 1 / 1500)  # the reference has 2,000 draws, and ours are worth over 1,500
    assert np.max(np.abs(rates.mean(axis=0) - reference["mean"]) / error) < Z_LIMIT
    assert np.max(np.abs(rates.std(axis=0) - sd) / error) < Z_LIMIT


def test_the_change_point_of_coal_disasters(shared_data):
    table = pd.read_csv(shared_data / "coal" / "annual_counts.csv")
    reference = json.loads((shared_data / "coal" / "reference.json").read_text())["grid_models"]["change_point"]
    prior = dyn.JointPrior(rate=dyn.ChangePoint(initial=6 * cb.Beta(0.5, 1)))
    found = posterior(table["disasters"], prior, dyn.Poisson(), n_draws=2000)
    step = found.change_probabilities["rate"].argmax()
    assert table["year"][step - 1] == reference["mode"]  # the reference names the last year of the old rate
    assert worst_z(found.draws["rate_step"] == step, reference["probability_of_mode"]) < Z_LIMIT
    assert worst_z(found.draws["rate"], reference["smoothed_mean"]) < Z_LIMIT


def test_the_published_volatility_of_the_dollar(shared_data):
    returns = np.diff(np.log(pd.read_csv(shared_data / "eur_rates" / "exrates.csv")["USD"]))
    # sigma^2 ~ Gamma(1/2, rate 5) is this half normal.
    law = dyn.AutoRegression(mean=cb.Normal(-10, 1), phi=2 * cb.Beta(20, 1.1) - 1, sigma=cb.HalfNormal(0.1**0.5))
    found = posterior((returns - returns.mean())[:200], dyn.JointPrior(log_variance=law), dyn.StochasticVolatility())
    assert found.diagnosis.passed
    # The published values are from a Monte Carlo run of unstated precision; a few hundred effective draws allow this.
    for name, (mean, sd) in {"mean": (-9.618, 0.185), "phi": (0.840, 0.103), "sigma": (0.214, 0.101)}.items():
        draws = found.draws[f"log_variance_{name}"]
        assert draws.mean() == pytest.approx(mean, abs=0.2 * sd)
        assert draws.std() == pytest.approx(sd, rel=0.2)


@pytest.mark.parametrize(
    ("data", "prior", "model"),
    [
        (  # noise far below the steps: a funnel in the sd
            np.random.default_rng(0).normal(size=100).cumsum(),
            dyn.JointPrior(mean=dyn.RandomWalk(sigma=cb.HalfNormal(1)), sd=cb.HalfNormal(1)),
            dyn.Normal(),
        ),
        (  # data far stronger than the prior, and far from its middle
            np.random.default_rng(0).poisson(1e6 * np.exp(np.random.default_rng(1).normal(0, 0.05, 100).cumsum())),
            dyn.JointPrior(rate=dyn.RandomWalk(initial=cb.Normal(0, 5), bounds=(0, None))),
            dyn.Poisson(),
        ),
        (  # jumps over four powers of ten
            np.random.default_rng(0).poisson(np.repeat([1, 1000, 0.1, 30], 20)),
            dyn.JointPrior(rate=dyn.Jump(initial=cb.Normal(1, 3), bounds=(0, None))),
            dyn.Poisson(),
        ),
    ],
)
def test_hard_posteriors_mix_well(data, prior, model):
    draws = posterior(data, prior, model, n_draws=500).draws
    assert min(np.min(cb.diagnostics.ess_bulk(values)) for values in draws.values()) > 0.1 * 2000


@settings(max_examples=15)
@given(
    st.sampled_from([*(case[0] for case in GAUSSIAN.values()), *SWITCHING.values()]),
    st.sampled_from([(0, 1), (0.25, 0.5)]),
    st.lists(st.sampled_from([0, 1, np.nan]), min_size=2, max_size=12),
)
def test_draws_have_the_priors_names_and_stay_inside_the_bounds(transition, bounds, outcomes):
    prior = dyn.JointPrior(probability=type(transition)(**vars(transition) | {"bounds": bounds}))
    draws, expected = posterior(outcomes, prior, dyn.Bernoulli(), n_draws=20).draws, prior.sample(1, len(outcomes))
    assert {name: draws[name].shape[2:] for name in draws} == {n: v.shape[1:] for n, v in expected.variables.items()}
    assert np.all((draws["probability"] > bounds[0]) & (draws["probability"] < bounds[1]))


def test_threads_do_not_change_the_draws():
    prior = dyn.JointPrior(mean=SWITCHING["mixture"], sd=dyn.GaussianProcess(dyn.Linear(scale=0.1), bounds=(0.1, 2)))
    series = dyn.Normal().read(LEVELS)
    one, two = (sample_posterior(series, prior, dyn.Normal(), n_draws=30, n_jobs=n, rng=5).draws for n in (1, 2))
    for name in one:
        np.testing.assert_array_equal(one[name], two[name])


def test_one_step_and_no_data():
    prior = dyn.JointPrior(mean=dyn.Jump(), sd=1.0)
    assert worst_z(posterior([2.0], prior, dyn.Normal()).draws["mean"], 1.0) < Z_LIMIT
    assert worst_z(posterior([np.nan] * 5, prior, dyn.Normal()).draws["mean_p"], 1 / 31) < Z_LIMIT


@pytest.mark.slow
def test_a_default_run_reaches_the_rare_reading_of_a_short_series():
    """Either noise or the path explains two counts. The oracle weights draws from the prior."""
    counts, model = np.array([194, 889]), dyn.NegativeBinomial()
    prior = dyn.default_prior(counts, model, "smooth")
    drawn = prior.sample(1_000_000, 2, rng=0).variables
    shapes = drawn["shape"].reshape(-1, 1)
    weights = np.nan_to_num(stats.nbinom.pmf(counts, shapes, shapes / (shapes + drawn["rate"])).prod(axis=1))
    exact = np.average(shapes[:, 0] > 100, weights=weights)
    fit = dyn.infer(counts, prior, model, rng=0, progress=False)
    assert fit.diagnosis.passed
    assert worst_z(fit.draws["shape"] > 100, exact) < Z_LIMIT


def test_a_default_run_stops_at_its_budget_and_says_so(monkeypatch):
    steps, run = [], PathChain.run
    monkeypatch.setattr(PathChain, "run", lambda chain, n, thin: steps.append(n * thin) or run(chain, n, thin))
    monkeypatch.setattr(dynamic_posterior, "WARMUP_BUDGET", 1e6)
    monkeypatch.setattr(dynamic_posterior, "SAMPLING_BUDGET", 1e6)
    series, prior = dyn.Normal().read(np.sin(np.arange(500))), dyn.JointPrior(mean=dyn.RandomWalk(), sd=1)
    found = sample_posterior(series, prior, dyn.Normal(), rng=0)
    assert "budget-spent" in {finding.code for finding in found.diagnosis.findings}
    assert not found.diagnosis.passed
    assert sum(steps) < 4 * 100
    steps.clear()
    sample_posterior(series, prior, dyn.Normal(), n_draws=100, rng=0)  # what was asked for has no budget
    assert sum(steps) == 4 * (200 + 100)


def test_a_short_run_warns():
    with pytest.warns(cb.CalibrantWarning):
        dyn.infer(LEVELS, dyn.JointPrior(mean=dyn.RandomWalk(), sd=1), dyn.Normal(), n_draws=10, progress=False, rng=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prior": dyn.JointPrior(rate=dyn.RandomWalk())}, r"Give it bounds=\(0, None\)"),
        ({"prior": dyn.JointPrior(rates=GAMMA)}, "Did you mean 'rate'"),
        ({"prior": dyn.JointPrior(rate=2)}, "nothing to infer"),
        ({"prior": dyn.RandomWalk()}, "must be a JointPrior"),
        ({"model": dyn.Poisson}, "with its brackets"),
        ({"model": dyn.NegativeBinomial()}, "needs a prior for 'shape'"),
        ({"prior": dyn.JointPrior(rate=dyn.AutoRegression(bounds=(0, 9))), "times": TIMES / 2}, "whole time gaps"),
        ({"prior": dyn.JointPrior(rate=0, shape=GAMMA), "model": dyn.NegativeBinomial()}, "zero likelihood"),
        ({"n_draws": 10**9}, "past the limit"),
        ({"n_chains": 0}, "n_chains"),
    ],
)
def test_bad_input_names_the_cause(arguments, message):
    with pytest.raises(cb.InputError, match=message):
        dyn.infer(COUNTS, **{"prior": dyn.JointPrior(rate=GAMMA), "model": dyn.Poisson(), **arguments}, progress=False)
