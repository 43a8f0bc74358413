import numpy as np
import pytest
from scipy import sparse

import calibrant as cb
from calibrant import population as pop
from calibrant.core.errors import InputError
from calibrant.population import Bins, Likelihoods

BINS = Bins.linear(0, 1, 5)
VALUES = np.array([0.1, 0.5, 0.1, 0.9, 0.5, 0.1])
TABLE = np.maximum(0.3 - np.abs(VALUES[:, None] - BINS.centres), 0)
BUILDERS = {
    "gaussian": lambda weights: Likelihoods.from_gaussian(VALUES, 0.1, BINS, weights),
    "table": lambda weights: Likelihoods.from_table(np.asfortranarray(TABLE), BINS, weights),
    "sparse": lambda weights: Likelihoods.from_table(sparse.csr_array(TABLE), BINS, weights),
    "function": lambda weights: Likelihoods.from_function(lambda x: 1 + VALUES[:, None] * x, BINS, weights),
    "samples": lambda weights: Likelihoods.from_samples(VALUES[:, None] * [1, 0.5, 0.9], BINS, "flat", weights),
}


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_blocks_are_contiguous_scaled_and_consistent(build):
    data = build(None)
    for cells in {False, data.resolves_cells}:
        ((start, values, log_scale),) = data.blocks(cells)
        assert (start, values.dtype, values.flags.c_contiguous) == (0, np.float64, True)
        np.testing.assert_array_equal(values.max(axis=1), 1)
        np.testing.assert_allclose(values.reshape(6, 5, -1).mean(axis=2) * np.exp(log_scale)[:, None], data.table)


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_merging_adds_the_weights_of_identical_rows(build):
    data = build([1, 2, 3, 0, 1, 1])
    merged = data.merged()
    assert (merged.weights.tolist(), merged.n_objects) == ([5, 3], 8)
    np.testing.assert_array_equal(merged.table, data.table[:2])


def test_a_large_catalogue_comes_in_blocks_that_cover_it():
    data = Likelihoods.from_gaussian(np.linspace(0, 1, 10_000), 0.001, Bins.linear(0, 1, 200))
    spans = [(block.start, *block.values.shape) for block in data.blocks(cells=True)]
    assert spans == [(0, 4096, 800), (4096, 4096, 800), (8192, 1808, 800)]


def test_later_changes_to_the_input_do_not_reach_the_data():
    values, table, weights = VALUES.copy(), TABLE.copy(), np.ones(6)
    built = [Likelihoods.from_gaussian(values, 0.1, BINS, weights), Likelihoods.from_table(table, BINS, weights)]
    values[:], table[:], weights[:] = 0, 1, 2
    for data, name in zip(built, ("gaussian", "table"), strict=True):
        np.testing.assert_array_equal(data.table, BUILDERS[name](None).table)
        assert data.n_objects == 6


def test_a_weight_of_zero_sets_an_impossible_row_aside():
    assert Likelihoods.from_table([[1] * 5, [0] * 5], BINS, [1, 0]).n_objects == 1
    assert np.isfinite(Likelihoods.from_gaussian([0.5, -99, 7], [0.1, 0.1, 0], BINS, [1, 0, 0]).table).all()


def test_edges_are_not_taken_for_bins():
    with pytest.raises(InputError, match=r"Bins\(edges\)"):
        Likelihoods.from_gaussian(VALUES, 0.1, BINS.edges)


def test_a_table_on_bins_has_no_cells():
    with pytest.raises(InputError, match="within='flat'"):
        BUILDERS["table"](None).blocks(cells=True)


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_a_saved_fit_keeps_its_data_and_its_selection(build, tmp_path):
    selection = pop.Selection(on_truth=lambda x: 1 - x / 2) * pop.Selection.from_cut(-1, errors=[0.1, 0.2])
    fit = pop.infer(build(None), selection=selection, engine="gibbs", within="flat", progress=False, rng=0)
    model = cb.load(fit.save(tmp_path / "fit.nc")).model
    assert model.bins == BINS
    np.testing.assert_array_equal(model.data.table, fit.model.data.table)
    np.testing.assert_array_equal(model.exposure, fit.model.exposure)
    np.testing.assert_array_equal(model.selection.cut.errors, [[0.1], [0.2]])
