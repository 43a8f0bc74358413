import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibrant.core.errors import InputError
from calibrant.population import Bins


def test_a_grid_is_numbered_in_c_order():
    bins = Bins.grid(Bins([0, 1, 3]), Bins.log(1, 1000, 3))
    assert (bins.shape, bins.n_bins, bins.n_dims, bins.n_cells, bins.is_log) == ((2, 3), 6, 2, 9, (False, True))
    np.testing.assert_allclose(bins.volumes, [9, 90, 900, 18, 180, 1800])
    np.testing.assert_allclose(bins.centres[4], [2, 55])
    np.testing.assert_allclose(bins.cell_offsets[1], [-1 / 3, 0])
    assert bins.labels[4] == "1 to 3, 10 to 100"


def test_categories_have_labels_and_no_dimension():
    bins = Bins.categories(["cat", 7])
    assert (bins.labels, bins.n_dims, bins.n_cells, bins.shape, bins.axes) == (("cat", "7"), 0, 1, (2,), ())
    assert bins.volumes.tolist() == [1, 1]
    assert Bins.categories(2).labels == ("0", "1")


def test_bins_are_values_that_keep_no_link_to_their_input():
    edges = np.array([0, 0.5, 1])
    bins = Bins(edges)
    edges[1] = 0.1
    assert bins == Bins.linear(0, 1, 2) == pickle.loads(pickle.dumps(bins))
    assert len({bins, Bins.linear(0, 1, 2), Bins.linear(0, 1, 3)}) == 2


def test_labels_stay_short_and_distinct():
    assert Bins.linear(-0.3, 0.3, 6).labels[2:4] == ("-0.1 to 0", "0 to 0.1")
    assert len(set(Bins.linear(2_459_000, 2_459_001, 100).labels)) == 100


def test_a_bin_holds_its_lower_edge_and_the_last_holds_both():
    assert Bins([0, 1, 2]).locate([-0.1, 0, 1, 2, 2.1, np.nan]).tolist() == [-1, 0, 1, 1, -1, -1]


@given(st.lists(st.lists(st.floats(0.1, 10), min_size=1, max_size=4), min_size=1, max_size=3), st.booleans())
def test_columns_tile_the_bins_and_hold_their_own_centres(widths, cells):
    bins = Bins.grid(*(Bins(np.cumsum([-1, *axis])) for axis in widths))
    lows, sides = bins.column_boxes(cells)
    np.testing.assert_array_equal(bins.locate(lows + sides / 2, cells), np.arange(len(lows)))
    np.testing.assert_allclose(sides.prod(axis=1).reshape(bins.n_bins, -1).sum(axis=1), bins.volumes)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Bins([0, 2, 1]), "2 is followed by 1"),
        (lambda: Bins([0, np.inf]), "finite"),
        (lambda: Bins(10), "Bins.linear"),
        (lambda: Bins.linear(1, 0, 3), "low below high"),
        (lambda: Bins.linear(0, 1, 2.5), "whole number"),
        (lambda: Bins.linear(0, 1, 10**15), "past the limit"),
        (lambda: Bins.log(0, 1, 3), "above 0"),
        (lambda: Bins.grid(*[Bins.linear(0, 1, 1000)] * 5), "past the limit"),
        (lambda: Bins.grid(Bins.categories(2)), "each dimension"),
        (lambda: Bins.categories(["a", "a"]), "'a' came more than once"),
        (lambda: Bins.categories("abc"), "list of labels"),
        (lambda: Bins.categories(range(10**12)), "past the limit"),
        (lambda: Bins.categories([]), "no bins"),
    ],
)
def test_bad_bins_are_refused(build, words):
    with pytest.raises(InputError, match=words):
        build()
