import numpy as np
from matplotlib.figure import Figure

from calibrant.diagnostics.plots.calibration import draw_ecdf_difference, draw_rank_histogram, draw_z_contraction


def drawn(draw, *arguments, **options):
    panel = Figure().subplots()
    draw(panel, *arguments, **options)
    return panel


def test_the_same_ranks_get_the_same_band_over_the_whole_range():
    ranks = np.full(50, 40)
    first, second = (drawn(draw_ecdf_difference, ranks, 99) for _ in range(2))
    band = first.collections[0].get_paths()[0].vertices
    np.testing.assert_array_equal(band, second.collections[0].get_paths()[0].vertices)
    assert (band[:, 0].min(), band[:, 0].max()) == (0, 1)
    x, y = first.lines[1].get_data()
    np.testing.assert_allclose(y, (x > 0.405) - x)
    assert first.lines[-1].get_label() == "Outside the band"


def test_101_ranks_in_20_bins_show_exact_expectations_and_empty_bins():
    _, bars, expected = drawn(draw_rank_histogram, np.zeros(202, int), 100, n_bins=20).patches
    assert bars.get_data().values.tolist() == [202] + [0] * 19
    np.testing.assert_allclose(expected.get_data().values, [10] * 19 + [12])


def test_z_scores_and_contraction_do_not_depend_on_scale():
    truths = 1e-300 * np.array([-1.0, 0, 1])
    x, y = drawn(draw_z_contraction, truths, truths + 1e-300, np.full(3, 0.5e-300)).lines[0].get_data()
    np.testing.assert_allclose([x, y], [[0.75] * 3, [2] * 3])
