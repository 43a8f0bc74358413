import numpy as np
import pytest
from scipy import stats

from calibrant.core.errors import InputError
from calibrant.population import Bins, Likelihoods

BINS = Bins([0, 0.2, 0.5, 1])
LIKELIHOODS = np.array([[3.0, 2.0, 1.0], [0.0, 1.0, 4.0]])
INTERIM = stats.expon(scale=0.3)
PRIOR_MASSES = np.diff(INTERIM.cdf(BINS.edges)) / INTERIM.cdf(1)


def normalised(rows):
    return rows / rows.sum(axis=-1, keepdims=True)


MASSES = normalised(LIKELIHOODS * PRIOR_MASSES)


@pytest.mark.parametrize(
    ("table", "interim", "kind"),
    [
        (MASSES, PRIOR_MASSES, None),
        (MASSES / BINS.volumes, PRIOR_MASSES / BINS.volumes, None),
        (MASSES, np.tile(7 * PRIOR_MASSES, (2, 1)), "mass"),
        (MASSES, INTERIM, "mass"),
        (MASSES / BINS.volumes, INTERIM.pdf, "density"),
        (LIKELIHOODS * BINS.volumes, "flat", "mass"),
    ],
)
def test_every_way_to_state_the_prior_gives_the_likelihoods(table, interim, kind):
    data = Likelihoods.from_posteriors(table, BINS, interim=interim, kind=kind)
    np.testing.assert_allclose(normalised(data.table), normalised(LIKELIHOODS))


def test_the_prior_is_divided_out_before_binning():
    grid = np.linspace(0, 1, 801)
    data = Likelihoods.from_posteriors([stats.norm.pdf(grid, 0.6, 0.2) * INTERIM.pdf(grid)], BINS, INTERIM, grid=grid)
    np.testing.assert_allclose(data.table, Likelihoods.from_gaussian([0.6], 0.2, BINS).table, rtol=1e-4)
    assert data.resolves_cells


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "interim is required"),
        ({"interim": "flat"}, "masses or densities"),
        ({"interim": PRIOR_MASSES / BINS.volumes}, "masses or densities"),
        ({"interim": [0, 1, 1], "kind": "mass"}, "where the interim prior is zero: row 0"),
        ({"interim": [1, 1]}, "interim has shape"),
        ({"interim": [1, -1, 1]}, r"interim\[1\] is -1"),
        ({"interim": INTERIM.logpdf, "kind": "mass"}, "at least 0"),
    ],
)
def test_a_doubtful_prior_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        Likelihoods.from_posteriors(MASSES, BINS, **options)


def test_a_bin_that_the_prior_excludes_is_unknown_rather_than_empty():
    with pytest.raises(InputError, match="say nothing about it"):
        Likelihoods.from_posteriors([[0.5, 0.5, 0]], BINS, [0.5, 0.5, 0])


def test_a_flat_prior_serves_categories():
    np.testing.assert_allclose(Likelihoods.from_posteriors(MASSES, Bins.categories(3), "flat").table, MASSES)
