"""What must hold for every observation model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from calibrant import dynamic as dyn
from calibrant.dynamic.observations.likelihood import ALL_STEPS

LOGISTIC = dyn.custom_model(
    {"location": None, "scale": (0, None)},
    simulate=lambda rng, location, scale: rng.logistic(location, scale),
    log_density=lambda value, location, scale: stats.logistic.logpdf(value, location, scale),
)
EFFECTS = {"rate": dyn.Covariates("x"), "shape": dyn.Condition("group", ["a", "b"])}
# A model, the range that each parameter is drawn from, and SciPy's version of it.
MODELS = {
    "poisson": (dyn.Poisson(), [(0.1, 30)], lambda y, c, rate: stats.poisson.logpmf(y, rate * c["exposure"])),
    "negative binomial": (
        dyn.NegativeBinomial(),
        [(0.1, 30), (0.3, 30)],
        lambda y, c, rate, k: stats.nbinom.logpmf(y, k, k / (k + rate * c["exposure"])),
    ),
    "bernoulli": (dyn.Bernoulli(), [(0.05, 0.95)], lambda y, c, p: stats.bernoulli.logpmf(y, p)),
    "binomial": (dyn.Binomial(), [(0.05, 0.95)], lambda y, c, p: stats.binom.logpmf(y, c["trials"], p)),
    "normal": (dyn.Normal(), [(-3, 3), (0.1, 3)], lambda y, c, mean, sd: stats.norm.logpdf(y, mean, sd)),
    "student t": (dyn.StudentT(), [(-3, 3), (0.1, 3), (1, 40)], lambda y, c, m, s, df: stats.t.logpdf(y, df, m, s)),
    "volatility": (
        dyn.StochasticVolatility(),
        [(-10, 2), (-1, 1)],
        lambda y, c, h, mean: stats.norm.logpdf(y, mean, np.exp(h / 2)),
    ),
    "custom": (LOGISTIC, [(-3, 3), (0.1, 3)], lambda y, c, m, s: stats.logistic.logpdf(y, m, s)),
    "effects": (
        dyn.NegativeBinomial(depends=EFFECTS),
        [(0, 2), (-1, 1), (1, 3), (5, 9)],
        lambda y, c, b0, b1, ka, kb: stats.nbinom.logpmf(
            y, k := np.where(c["group"] == "a", ka, kb), k / (k + np.exp(b0 + b1 * c["x"]) * c["exposure"])
        ),
    ),
    "logistic": (
        dyn.Binomial(depends={"probability": dyn.Covariates(["x"], intercept=False)}),
        [(-1, 1)],
        lambda y, c, b: stats.binom.logpmf(y, c["trials"], stats.logistic.cdf(b * c["x"])),
    ),
    "drift diffusion": (
        dyn.DriftDiffusion(deadline=0.9),
        [(-4, 4), (0.5, 3), (0.2, 0.8), (0.1, 0.4), (0.05, 0.1)],
        None,
    ),
    "racing": (
        dyn.RacingDiffusion(n_choices=3, deadline=0.9),
        [(0.1, 4)] * 3 + [(0.5, 3), (0.1, 0.4), (0.05, 0.1)],
        None,
    ),
    "circular": (dyn.CircularDiffusion(deadline=0.7), [(0.1, 5), (-4, 4), (0.5, 4), (0.1, 0.4), (0.05, 0.1)], None),
}
every_model = pytest.mark.parametrize("name", MODELS)


def simulated(name, n, seed=0, constant=False):
    model, ranges, _ = MODELS[name]
    rng, size = np.random.default_rng(seed), 1 if constant else n
    columns = {
        "exposure": rng.uniform(0.5, 2, size),
        "trials": rng.integers(1, 20, size),
        "x": rng.normal(size=size),
        "group": rng.choice(["a", "b"], size),
    }
    columns = {label: np.resize(column, n) for label, column in columns.items()}
    low, high = np.transpose(ranges)
    values = low + (high - low) * (np.full((n, 1), 0.4) if constant else rng.random((n, len(ranges))))
    drawn = model.simulate(values, model.blank(n, columns), rng)
    columns |= dict(zip(model.responses, drawn.T, strict=True))
    return model, values, columns


@pytest.mark.parametrize("name", [name for name, case in MODELS.items() if case[2]])
def test_log_likelihood_is_scipys(name):
    model, values, columns = simulated(name, 300)
    expected = MODELS[name][2](columns[model.responses[0]], columns, *values.T)
    np.testing.assert_allclose(model.score(values, model.read(columns))[0], expected, rtol=1e-10, atol=1e-11)


@every_model
def test_gradient_is_the_slope_of_the_log_likelihood(name):
    model, values, columns = simulated(name, 400)
    series = model.read(columns)
    gradient = model.score(values, series, gradient=True)[1]
    for index, nudge in enumerate(1e-6 * np.eye(values.shape[1])):
        slope = (model.score(values + nudge, series)[0] - model.score(values - nudge, series)[0]) / 2e-6
        np.testing.assert_allclose(gradient[:, index], slope, rtol=1e-4, atol=1e-5)


@every_model
def test_each_way_of_calling_gives_the_same_numbers(name):
    model, values, columns = simulated(name, 40)
    series = model.read(columns)
    scores, gradient = model.score(values, series, gradient=True)
    likelihood, alone, one_step = model.likelihood(series), np.empty_like(gradient), np.empty(40)
    likelihood.score(ALL_STEPS, values, np.empty(0), alone)
    np.testing.assert_allclose(alone, gradient, rtol=1e-12)
    likelihood.score(7, values, one_step, alone)
    expected = model.score(values, series.at(np.full(40, 7)), gradient=True)
    np.testing.assert_allclose(one_step, expected[0], rtol=1e-12)
    np.testing.assert_allclose(alone, expected[1], rtol=1e-12)
    assert one_step[7] == pytest.approx(scores[7])


@every_model
def test_a_missing_step_says_nothing_and_stays_missing(name):
    model, values, columns = simulated(name, 6)
    complete = model.score(values, model.read(columns))[0]
    for label in (*model.responses, "exposure", "trials", "x"):
        columns[label] = np.where(np.arange(6) == 2, np.nan, columns[label])
    series = model.read(columns)
    scores, gradient = model.score(values, series, gradient=True)
    np.testing.assert_array_equal(scores, np.where(np.arange(6) == 2, 0, complete))
    assert not gradient[2].any()
    assert not model.information(values, series)[2].any()
    np.testing.assert_array_equal(model.replicate(values, series, np.random.default_rng(0)).observed, series.observed)


def score_test(model, values, columns):
    """A right simulator gives the gradient a mean of 0. Returns the p-value, and the gradients."""
    gradient = model.score(values, model.read(columns), gradient=True)[1]
    moving = gradient[:, gradient.any(axis=0)]
    return min(stats.ttest_1samp(moving, 0).pvalue) * moving.shape[1], gradient


@every_model
def test_simulator_and_information_match_the_likelihood(name):
    """False alarms: 1e-4 a model. The planted bug is a first parameter that is off by 5% of its range."""
    model, values, columns = simulated(name, 40_000, constant=True)
    pvalue, gradient = score_test(model, values, columns)
    assert pvalue > 1e-4
    series, expected = model.read(columns), gradient.T @ gradient / len(gradient)
    information = model.information(values[:500], series.at(slice(500))).mean(axis=0)
    sizes = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    assert (np.abs(information - expected) <= 0.3 * sizes).all()
    values[:, 0] += 0.05 * np.ptp(MODELS[name][1][0])
    assert score_test(model, values, columns)[0] < 1e-4


@every_model
@given(st.data())
def test_wild_parameters_never_give_nan(name, data):
    model, values, columns = simulated(name, 20)
    wild = st.sampled_from([0.0, 1.0, -1.0, 1e-300, 1e-9, 1e3, 1e12, 1e300, np.inf, -np.inf, np.nan])
    for index in data.draw(st.sets(st.integers(0, values.shape[1] - 1), min_size=1, max_size=2)):
        values[:, index] = data.draw(wild)
    assert (model.score(values, model.read(columns), gradient=True)[0] < np.inf).all()


def test_limits_of_large_shape_and_df_are_poisson_and_normal():
    counts, values = np.array([0.0, 3, 250]), np.array([-2.0, 0.3])
    model = dyn.NegativeBinomial()
    np.testing.assert_allclose(model.score([4, 1e17], model.read(counts))[0], stats.poisson.logpmf(counts, 4))
    model = dyn.StudentT()
    np.testing.assert_allclose(model.score([0, 2, 1e17], model.read(values))[0], stats.norm.logpdf(values, 0, 2))


def test_certain_outcomes_at_the_ends_of_the_range():
    model = dyn.Bernoulli()
    scores = model.score([[0], [0], [1], [1]], model.read([0, 1, 0, 1]))[0]
    np.testing.assert_array_equal(scores, [0, -np.inf, -np.inf, 0])


def test_a_long_series_of_counts_that_repeat_matches_scipy():
    """It is scored in several blocks, and has more distinct counts than the scorer remembers."""
    rng, model = np.random.default_rng(0), dyn.NegativeBinomial()
    counts, exposure = rng.integers(0, 5000, 40_000), rng.uniform(1, 2, 40_000)
    values = np.column_stack([rng.uniform(500, 2000, 40_000), rng.choice([2.0, 3.0], 40_000, p=[0.9, 0.1])])
    scores, gradient = model.score(values, model.read({"count": counts, "exposure": exposure}), gradient=True)

    def exact(rate, shape):
        return stats.nbinom.logpmf(counts, shape, shape / (shape + rate * exposure))

    np.testing.assert_allclose(scores, exact(*values.T), rtol=1e-9)
    by_shape = (exact(values[:, 0], values[:, 1] + 1e-3) - exact(values[:, 0], values[:, 1] - 1e-3)) / 2e-3
    np.testing.assert_allclose(gradient[:, 1], by_shape, atol=1e-6)
