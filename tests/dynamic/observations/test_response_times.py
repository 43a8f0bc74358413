import numpy as np
import pytest
from scipy import integrate, special, stats

from calibrant import dynamic as dyn
from calibrant.core.errors import InputError

# Parameters end with non_decision and contaminant.
CASES = {
    "drift": (dyn.DriftDiffusion, [1.2, 1.5, 0.4, 0.3, 0.0]),
    "no drift": (dyn.DriftDiffusion, [0.0, 1.0, 0.9, 0.0, 0.0]),
    "strong drift": (dyn.DriftDiffusion, [-12.0, 4.0, 0.7, 0.2, 0.0]),
    "lapses": (dyn.DriftDiffusion, [2.0, 1.0, 0.5, 0.3, 0.2]),
    "race": (dyn.RacingDiffusion, [2.0, 0.7, 1.2, 0.2, 0.0]),
    "strong race": (dyn.RacingDiffusion, [14.0, 12.0, 6.0, 0.2, 0.1]),
    "circle": (dyn.CircularDiffusion, [1.5, 2.8, 1.4, 0.25, 0.0]),
    "still circle": (dyn.CircularDiffusion, [0.0, 0.0, 0.8, 0.1, 0.1]),
    "strong circle": (dyn.CircularDiffusion, [10.0, -1.0, 4.0, 0.2, 0.0]),
}
every_case = pytest.mark.parametrize(("kind", "values"), CASES.values(), ids=CASES)
ANGLES = (np.arange(64) + 0.5) * np.pi / 32 - np.pi


def density(kind, values, times):
    """The density at each time and response, weighted so that a sum over responses integrates them out."""
    responses = ANGLES if kind is dyn.CircularDiffusion else np.arange(2)
    model = kind(contaminant_mean=2.0)
    series = model.blank(len(times) * len(responses))
    series.responses[:] = np.column_stack([times.repeat(len(responses)), np.tile(responses, len(times))])
    weight = 2 * np.pi / 64 if kind is dyn.CircularDiffusion else 1
    return weight * np.exp(model.score(values, series)[0]).reshape(len(times), -1)


def quadrature(low, high, n_panels=60):
    """Gauss-Legendre panels that narrow towards ``low``."""
    edges = low + (high - low) * np.append(0, np.geomspace(1e-7, 1, n_panels))
    nodes, weights = np.polynomial.legendre.leggauss(16)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + nodes)).ravel(), (half * weights).ravel()


def mass(kind, values, low, high):
    times, weights = quadrature(low, high)
    return weights @ density(kind, values, times).sum(axis=1)


@every_case
def test_density_integrates_to_one(kind, values):
    onset = values[-2]
    assert mass(kind, values, 0, onset) + mass(kind, values, onset, 80) == pytest.approx(1, abs=1e-10)


@every_case
@pytest.mark.parametrize("decision_time", [0.01, 0.08, 0.24, 0.4, 0.7, 2.5])
def test_a_censored_trial_scores_the_mass_beyond_the_deadline(kind, values, decision_time):
    deadline = values[-2] + decision_time
    model = kind(deadline=deadline)
    scores = model.score(values, model.read([[deadline, np.nan], [deadline + 1, 1]]))[0]
    np.testing.assert_allclose(scores, np.log(mass(kind, values, deadline, 80)), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("s", [0.0, 1.0, 30.0, 1000.0])
def test_laplace_transforms_have_their_closed_forms(s):
    """A large ``s`` weighs the very short times, which the plain integral cannot see."""
    times, weights = quadrature(0, 80)
    drift, threshold, bias = 1.2, 1.5, 0.3
    rate = np.sqrt(drift**2 + 2 * s)
    distances = threshold * np.array([bias, 1 - bias])
    expected = np.exp(drift * distances * [-1, 1]) * np.sinh(rate * distances[::-1]) / np.sinh(rate * threshold)
    weights *= np.exp(-s * times)
    found = weights @ density(dyn.DriftDiffusion, [drift, threshold, bias, 0, 0], times)
    np.testing.assert_allclose(found, expected, rtol=1e-10)
    expected = np.exp(drift * threshold * np.cos(ANGLES - 1)) / special.i0(rate * threshold) / 64
    found = weights @ density(dyn.CircularDiffusion, [drift, 1, threshold, 0, 0], times)
    np.testing.assert_allclose(found, expected, rtol=1e-10)


def test_race_is_scipys_inverse_gaussian():
    times, drifts, threshold = np.geomspace(0.002, 40, 50), np.array([3.0, 0.4, 1.5]), 1.3
    laws = [stats.invgauss(1 / (drift * threshold), scale=threshold**2) for drift in drifts]
    model = dyn.RacingDiffusion(n_choices=3)
    found = model.score([*drifts, threshold, 0, 0], model.read({"rt": times, "choice": 1}))[0]
    np.testing.assert_allclose(found, laws[0].logsf(times) + laws[1].logpdf(times) + laws[2].logsf(times), rtol=1e-9)


def pvalue_of_fit(kind, values, drawn):
    """Chi-square over 20 bands of time, by choice or by eighth of the circle."""
    times = np.concatenate([np.linspace(1e-9, values[-2] + 1e-9, 50), values[-2] + np.geomspace(1e-6, 80, 4000)])
    heights = density(kind, values, times)
    cell = drawn[:, 1]
    if kind is dyn.CircularDiffusion:
        heights, cell = heights.reshape(len(times), 8, 8).sum(axis=2), (cell + np.pi) // (np.pi / 4)
    below = integrate.cumulative_trapezoid(heights, times, axis=0, initial=0)
    cuts = np.searchsorted(below.sum(axis=1), np.linspace(0, 1, 21)[1:-1])
    expected = len(drawn) * np.diff(below[[0, *cuts, -1]], axis=0)
    counts = np.histogram2d(drawn[:, 0], cell, [[0, *times[cuts], np.inf], np.arange(heights.shape[1] + 1)])[0]
    large = expected > 20
    counts = np.append(counts[large], counts[~large].sum())
    expected = np.append(expected[large], expected[~large].sum() + 1)
    return stats.chi2.sf(np.sum((counts - expected) ** 2 / expected), len(counts) - 1)


@every_case
def test_simulator_matches_the_density(kind, values):
    """False alarms: 1e-4 a case. The planted bug is 7% longer decisions, as Euler steps of 1 ms give."""
    model = kind()
    drawn = model.simulate(np.tile(values, (100_000, 1)), model.blank(100_000), np.random.default_rng(0))
    assert pvalue_of_fit(kind, values, drawn) > 1e-4
    drawn[:, 0] += 0.07 * np.maximum(drawn[:, 0] - values[-2], 0)
    assert pvalue_of_fit(kind, values, drawn) < 1e-4


@every_case
def test_simulated_trials_are_censored_as_often_as_the_likelihood_says(kind, values):
    """False alarms: 1e-4 a case."""
    model = kind(deadline=0.6)
    drawn = model.simulate(np.tile(values, (20_000, 1)), model.blank(20_000), np.random.default_rng(0))
    censored = np.isnan(drawn[:, 1])
    np.testing.assert_array_equal(drawn[:, 0] == 0.6, censored)
    survival = np.exp(model.score(values, model.read([[0.6, np.nan]]))[0][0])
    assert stats.binomtest(censored.sum(), 20_000, survival).pvalue > 1e-4


@pytest.mark.parametrize(("name", "n_guesses"), [("drift", 2), ("race", 2), ("circle", 2 * np.pi)])
def test_a_contaminant_explains_3_ms_and_a_minute_by_default(name, n_guesses):
    kind, values = CASES[name]
    model = kind()
    series = model.read([[0.003, 1], [60, 1], [0.6, 1]])
    assert model.score(values, series)[0][0] == -np.inf
    scores = model.score([*values[:-1], model.defaults["contaminant"]], series)[0]
    np.testing.assert_allclose(scores[:2], np.log(0.02 / n_guesses) + stats.expon.logpdf([0.003, 60], scale=2))


def test_far_tails_have_finite_logarithms():
    model = dyn.DriftDiffusion()
    scores = model.score([0, 1, 0.5, 0, 0], model.read([[1e-5, 0], [400, 0], [1, 0]]))[0]
    expected = [
        stats.levy.logpdf(1, scale=1) + 0.5 - 0.125e5 + np.log(0.5 * 1e-5**-1.5),
        np.log(np.pi) - 200 * np.pi**2,
    ]
    np.testing.assert_allclose(scores[:2], expected, rtol=1e-12)


def test_a_choice_coded_minus_one_is_a_choice():
    model, values = dyn.DriftDiffusion(), np.tile([0.2, 1.5, 0.5, 0.2, 0.02], (60, 1))
    signed, plain = (model.read({"rt": np.full(60, 0.6), "choice": [low, 1] * 30}) for low in (-1, 0))
    assert signed.observed.all()
    np.testing.assert_array_equal(model.score(values, signed)[0], model.score(values, plain)[0])
    assert set(model.simulate(values, signed, np.random.default_rng(0))[:, 1]) == {-1, 1}


def test_deadlines_can_differ_between_trials():
    model, values = dyn.DriftDiffusion(), CASES["drift"][1]
    both = model.score(values, model.read({"rt": [0.8, 0.8], "choice": [1, 1], "deadline": [0.7, 0.9]}))[0]
    for score, deadline in zip(both, (0.7, 0.9), strict=True):
        alone = dyn.DriftDiffusion(deadline=deadline)
        assert score == alone.score(values, alone.read([[0.8, 1]]))[0][0]


@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        (dyn.DriftDiffusion(), [[640, 1], [512, 0]], "in seconds"),
        (dyn.DriftDiffusion(), [[-1, 1]], "Only NaN means missing"),
        (dyn.DriftDiffusion(), [[0.5, 0], [0.5, -1]], "or as -1 and 1"),
        (dyn.DriftDiffusion(), [[0.5, 1], [0.5, 2]], "from 0 to 1"),
        (dyn.DriftDiffusion(), [[2.0, np.nan]], "deadline"),
        (dyn.RacingDiffusion(n_choices=3), [[0.5, 3]], "from 0 to 2"),
        (dyn.CircularDiffusion(), [[0.5, 90]], "radians"),
    ],
)
def test_trials_that_would_be_misread_are_refused(model, rows, message):
    with pytest.raises(InputError, match=message):
        model.read(rows)
