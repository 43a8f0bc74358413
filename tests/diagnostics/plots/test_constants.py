import numpy as np
import pytest

from calibrant import InputError
from calibrant.diagnostics import plot_calibration, plot_recovery
from tests.diagnostics.plots import reading as read

RNG = np.random.default_rng(0)
MEANS = RNG.normal(size=(80, 3))
DRAWS, TRUTHS = MEANS[:, None] + RNG.normal(size=(80, 19, 3)) * [1, 1, 0.1], MEANS + RNG.normal(size=(80, 3))
ECDF = ((TRUTHS[:, None] > DRAWS).sum(axis=1) < np.arange(21)[:, None, None]).mean(axis=1)


def curves(panel):
    return np.array([line.get_ydata() for line in panel.lines if line.get_color() == "#356673"]).T


@pytest.mark.parametrize("difference", [True, False])
def test_calibration_draws_the_ecdf_of_ranks(difference):
    figure = plot_calibration(DRAWS, TRUTHS, metric_fontsize=7, difference=difference)
    drawn = np.hstack([curves(panel) for panel in figure.axes])
    np.testing.assert_allclose(drawn, ECDF - difference * np.linspace(0, 1, 21)[:, None], atol=1e-12)
    assert [panel.texts[0].get_text() == "p < 0.001" for panel in figure.axes] == [False, False, True]
    assert (figure.axes[0].texts[0].get_fontsize(), read.legend(figure)[0]) == (7, "95% simultaneous band")


def test_stacked_calibration_shares_one_panel():
    (panel,) = plot_calibration(DRAWS, TRUTHS, stacked=True, difference=False).axes
    np.testing.assert_allclose(curves(panel), ECDF)


def test_recovery_draws_medians_intervals_and_their_correlation():
    panel, medians = plot_recovery(DRAWS, TRUTHS, metric_fontsize=7).axes[1], np.median(DRAWS[..., 1], axis=1)
    np.testing.assert_allclose(panel.lines[0].get_data(), [TRUTHS[:, 1], medians])
    intervals = np.array(panel.collections[0].get_segments())[..., 1].T
    np.testing.assert_allclose(intervals, np.percentile(DRAWS[..., 1], [2.5, 97.5], axis=1))
    assert panel.texts[0].get_text() == f"r = {np.corrcoef(medians, TRUTHS[:, 1])[0, 1]:.3f}"
    assert panel.texts[0].get_fontsize() == 7
    assert plot_recovery(DRAWS[..., 0], np.ones(80)).axes[0].texts[0].get_text() == "r is undefined"


@pytest.mark.parametrize("plot", [plot_calibration, plot_recovery])
def test_dicts_are_selected_named_and_laid_out(plot):
    estimates = {"v": DRAWS[..., :2], "unused": None, "s": np.repeat(DRAWS[..., 2:], 5, axis=-1)[..., None]}
    targets = {"s": TRUTHS[:, 2:], "v": TRUTHS[:, :2], "observations": None}
    figure = plot(estimates, targets, ["s", "v"], ["S", "V"], num_row=3)
    assert (read.titles(figure), read.grid(figure)) == (["S", "V[0]", "V[1]"], (3, 1))
    plain = plot(DRAWS, TRUTHS, num_col=2)
    assert read.grid(plain) == (2, 2)
    np.testing.assert_array_equal(curves(figure.axes[0]), curves(plain.axes[2]))


@pytest.mark.parametrize(("plot", "keyword"), [(plot_calibration, "rank_type"), (plot_recovery, "stacked")])
def test_any_other_keyword_is_refused_by_name(plot, keyword):
    with pytest.raises(InputError, match=f"does not take the keyword '{keyword}'"):
        plot(DRAWS, TRUTHS, **{keyword: True})
