import numpy as np
import pytest
from scipy import integrate, stats

from calibrant.core.errors import InputError
from calibrant.population import Bins, Selection

BINS = Bins([0, 0.4, 1])


def test_factors_multiply_on_their_own_side():
    selection = Selection(on_truth=[0.5, 1], on_measurement=lambda x: x**2) * Selection(on_truth=4)
    detection = selection.resolve(BINS)
    np.testing.assert_allclose(detection.on_truth, [2, 4])
    np.testing.assert_allclose(detection.on_measurement, np.diff(BINS.edges**3) / 3 / BINS.volumes)
    edges = BINS.column_axes(cells=True)[0]
    np.testing.assert_allclose(
        selection.resolve(BINS, cells=True).on_measurement, np.diff(edges**3) / 3 / np.diff(edges)
    )
    assert detection.beta is None


def test_a_selection_on_bins_needs_its_function_no_more():
    kept = Selection(on_truth=lambda x: x).on(BINS)
    assert kept.factors[0].function is None
    np.testing.assert_allclose(kept.resolve(BINS).on_truth, BINS.centres)
    with pytest.raises(InputError, match="was made for"):
        kept.resolve(Bins([0, 0.5, 1]))


def test_injections_give_a_beta_in_each_bin():
    detection = Selection.from_injections([3, 9], 10, acts_on="truth").resolve(BINS)
    np.testing.assert_array_equal(detection.beta, [[4, 10], [8, 2]])
    assert detection.beta_on_truth


def test_weighted_injections_are_calibrated():
    # The mean of 800 scores has sd 0.035 and their sd has 0.025, so both bounds are past five standard errors.
    rng, law, scores = np.random.default_rng(0), stats.expon(scale=0.4), []
    for _ in range(400):
        injected = rng.exponential(0.4, 3000)
        found = injected[rng.random(3000) < injected / 2]
        detection = Selection.from_found_injections(
            found, BINS, n_injected=3000, density=law.pdf, acts_on="measurement"
        ).resolve(BINS)
        mean, variance = stats.beta.stats(*detection.beta)
        scores.append((mean - BINS.centres / 2 / detection.on_measurement) / np.sqrt(variance))
    assert abs(np.mean(scores)) < 0.25
    assert np.std(scores) == pytest.approx(1, abs=0.13)


@pytest.mark.parametrize(("low", "high"), [(0.3, np.inf), (0.2, 0.5), (2.5, np.inf), (-np.inf, -1.5)])
def test_a_cut_matches_quadrature_even_in_the_tails(low, high):
    errors = np.array([0.1, 0.2])

    def chance(x):
        law = stats.norm(x, errors)
        return np.mean(law.sf(low) - law.sf(high) if low > 0 else law.cdf(high))

    expected = [integrate.quad(chance, *span, epsabs=0)[0] for span in ((0, 0.4), (0.4, 1))] / BINS.volumes
    np.testing.assert_allclose(
        Selection.from_cut(low, high, errors=errors).resolve(BINS).on_measurement, expected, 1e-7
    )


def test_a_cut_on_exact_values_on_a_grid_is_an_overlap():
    selection = Selection.from_cut([0.1, -np.inf], [np.inf, 0.7], errors=0)
    np.testing.assert_allclose(selection.resolve(Bins.grid(BINS, BINS)).on_measurement, [0.75, 0.375, 1, 0.5])


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Selection([0.5, 1]), "on_truth=.*on_measurement="),
        (lambda: Selection.from_injections([1, 2], 5), "acts_on='truth'"),
        (lambda: Selection.from_injections([1, 7], 5, acts_on="truth"), "more injections found than made: row 1"),
        (lambda: Selection.from_injections([0.1, 0.7], 5, acts_on="truth"), "rather than counts"),
        (lambda: Selection(on_truth=[0.5, np.nan]), r"on_truth\[1\] is nan"),
        (lambda: Selection(on_truth=[1, 1, 1]).resolve(BINS), "there are 2 bins"),
        (lambda: Selection(on_truth=0).resolve(BINS), "zero in every bin"),
        (lambda: Selection(on_truth=lambda x: x - 0.5).resolve(BINS), "at least 0"),
        (lambda: Selection(on_truth=np.exp).resolve(Bins.categories(2)), "cannot be a function"),
        (lambda: Selection.from_cut(1, 0, errors=0.1), "low below high"),
        (lambda: Selection.from_cut(0, errors=1) * Selection.from_cut(1, errors=1), "only one cut"),
        (
            lambda: Selection.from_found_injections([0.1], BINS, n_injected=9, density=1, acts_on="truth"),
            "No injection was found in '0.4 to 1'",
        ),
    ],
)
def test_bad_selections_are_refused(build, words):
    with pytest.raises(InputError, match=words):
        build()
