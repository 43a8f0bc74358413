import warnings

import numpy as np
import pytest

from calibrant import CalibrantWarning, InputError
from calibrant.diagnostics import plot_posterior_resimulation, plot_push_forward
from calibrant.diagnostics.bands import smooth
from tests.diagnostics.plots import reading as read

RNG = np.random.default_rng(0)
REAL, RESIMULATED = RNG.normal(size=(4, 8)), RNG.normal(size=(4, 50, 8))
CHOICES = np.array([[-1, -1, 1, np.nan, 1, 1]])


def resimulation(real=REAL, resimulated=RESIMULATED, **options):
    return plot_posterior_resimulation({"y": resimulated}, {"x": None, "y": real}, **options)


def span(area):
    return tuple(area.get_paths()[0].get_extents().intervalx)


@pytest.mark.parametrize("data_dim", [1, "y", -1])
def test_each_simulated_data_set_has_a_histogram(data_dim):
    with warnings.catch_warnings(action="error"):
        figure = plot_push_forward({"x": None, "y": REAL[..., None]}, data_dim, num_cols=2)
    assert (read.grid(figure), read.titles(figure)[3], figure.axes[3].get_xlabel()) == ((2, 2), "Dataset 3", "y")
    assert figure.axes[3].patches[0].get_data().edges[[0, -1]].tolist() == [REAL[3].min(), REAL[3].max()]


def test_choices_are_bars_and_only_nan_is_missing():
    (panel,) = plot_push_forward({"choice": CHOICES}).axes
    assert (read.bars(panel.collections[0]), panel.get_ylabel()) == ({-1: 0.4, 1: 0.6}, "Probability")
    assert plot_push_forward({"choice": CHOICES}, max_discrete_values=1).axes[0].get_ylabel() == "Density"
    panel, _ = plot_push_forward({"choice": CHOICES}, kind="trajectory").axes
    np.testing.assert_array_equal(panel.lines[0].get_ydata(), CHOICES[0])


def test_an_aggregated_distribution_is_of_each_data_sets_statistic():
    (panel,) = plot_push_forward({"y": REAL}, aggregation=np.std).axes
    np.testing.assert_allclose(panel.lines[0].get_xdata()[[0, -1]], np.sort(REAL.std(axis=1))[[0, -1]])
    assert panel.get_xlabel() == "Std of y over steps"


def test_an_aggregated_trajectory_has_a_band_and_spaghetti():
    (panel,) = plot_push_forward({"y": REAL}, 0, "trajectory", np.mean, "95ci", False, True, 0.1).axes
    np.testing.assert_allclose(read.line(panel, "Mean"), REAL.mean(axis=0))
    np.testing.assert_allclose(read.band(panel, "95% CI"), np.percentile(REAL, [2.5, 97.5], axis=0))
    np.testing.assert_allclose(read.paths(panel, "Data sets"), REAL)
    assert read.artist(panel, "Data sets").get_alpha() == 0.1
    assert not plot_push_forward({"y": REAL}, 0, "trajectory", np.mean, None).axes[0].collections


@pytest.mark.parametrize("options", [{"kind": "trajectory"}, {"aggregation": np.mean}])
def test_a_band_that_cannot_be_drawn_is_warned_of(options):
    with pytest.warns(CalibrantWarning, match="uncertainty_fun is ignored"):
        plot_push_forward({"y": REAL[:1]}, uncertainty_fun="95ci", **options)


def test_each_data_set_is_drawn_over_its_resimulations():
    figure = resimulation(spaghetti=True, real_color="red", alpha=0.1, num_cols=2, smoothing="ema", smoothing_window=2)
    panel, paths = read.panels(figure)[3], smooth(RESIMULATED[3], "ema", 2)
    assert (read.grid(figure), len(read.marginals(figure))) == ((2, 2), 4)
    assert read.legend(figure) == ["Median", "95% HDI", "Resimulations", "Observed"]
    np.testing.assert_allclose(read.line(panel, "Median"), np.median(paths, axis=0))
    np.testing.assert_allclose(read.paths(panel, "Resimulations"), paths)
    np.testing.assert_allclose(read.line(panel, "Observed"), smooth(REAL[3], "ema", 2))
    assert (read.artist(panel, "Observed").get_color(), read.artist(panel, "Resimulations").get_alpha()) == ("red", 0.1)


def test_the_observed_mean_is_set_against_resimulated_means():
    real = np.full((4, 8), 1.4)
    (panel,) = resimulation(real, aggregation=np.mean, uncertainty_fun="95ci", marginal=False, spaghetti=True).axes
    singles, means = read.band(panel, "95% CI of single observations"), read.band(panel, "95% CI of resimulated means")
    np.testing.assert_allclose(singles, np.percentile(RESIMULATED, [2.5, 97.5], axis=(0, 1)))
    np.testing.assert_allclose(means, np.percentile(RESIMULATED.mean(axis=0), [2.5, 97.5], axis=0))
    np.testing.assert_allclose(read.paths(panel, "Data sets"), RESIMULATED.mean(axis=1))
    assert means[1].max() < read.line(panel, "Observed mean")[0] < singles[1].min()
    assert "at 8 of 8 steps" in panel.get_title()


def test_without_epistemic_uncertainty_each_data_set_counts_once():
    panel = resimulation(aggregation=np.mean, aggregate_strategy="no_epistemic", uncertainty_fun="95ci").axes[0]
    expected = np.percentile(RESIMULATED.mean(axis=1), [2.5, 97.5], axis=0)
    np.testing.assert_allclose(read.band(panel, "95% CI of data sets' means"), expected)
    assert not resimulation(aggregation=np.mean, uncertainty_fun=None).axes[0].collections


def test_what_was_not_observed_is_predicted_but_not_pooled():
    real = REAL.copy()
    real[2:, 5] = np.nan
    panel = resimulation(real, aggregation=np.mean).axes[0]
    assert read.line(panel, "Observed mean")[5] == pytest.approx(REAL[:2, 5].mean())
    assert read.line(panel, "Mean")[5] == pytest.approx(RESIMULATED[:2, :, 5].mean())
    assert np.isfinite(read.line(resimulation(real[3:], RESIMULATED[3:]).axes[0], "Median")).all()


def test_a_binary_series_is_smoothed_to_fractions():
    panel = resimulation([[1, 0, 0]], np.array([[[0, 1, 1]]]), smoothing="sma", smoothing_window=2).axes[0]
    assert (read.line(panel, "Observed").tolist(), read.line(panel, "Median").tolist()) == ([1, 0.5, 0], [0, 0.5, 1])


def test_distributions_are_compared_in_the_same_form():
    (panel,) = resimulation(CHOICES, np.ones((1, 3, 6)), kind="dist").axes
    assert read.bars(read.artist(panel, "Observed")) == {-1: 0.4, 1: 0.6}
    assert read.bars(read.artist(panel, "Resimulated")) == {1: 1}
    (panel,) = resimulation(CHOICES, np.arange(18).reshape(1, 3, 6), kind="dist", max_discrete_values=5).axes
    assert (panel.get_ylabel(), len(read.line(panel, "Observed")) > 100) == ("Density", True)


@pytest.mark.parametrize(("strategy", "axes"), [("full_uncertainty", 2), ("no_epistemic", (1, 2))])
def test_an_aggregated_distribution_compares_like_with_like(strategy, axes):
    (panel,) = resimulation(kind="dist", aggregation=np.mean, aggregate_strategy=strategy).axes
    singles, together = RESIMULATED.mean(axis=axes), RESIMULATED.mean(axis=(0, 2))
    assert span(read.artist(panel, "Single data sets")) == pytest.approx((singles.min(), singles.max()))
    assert span(read.artist(panel, "All data sets, resimulated")) == pytest.approx((together.min(), together.max()))
    assert read.artist(panel, "All data sets, observed").get_xdata()[0] == pytest.approx(REAL.mean())
    assert f"{np.mean(together < REAL.mean()):.0%} of resimulations" in panel.get_title()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot_push_forward({"y": REAL}, kind="hist"), "kind='hist'"),
        (lambda: plot_push_forward({"y": RESIMULATED}), r"must be \(dataset, step\)"),
        (lambda: plot_push_forward(REAL), "must be a dict"),
        (lambda: plot_push_forward({"y": REAL}, 1), "out of range"),
        (lambda: plot_push_forward({"y": REAL}, "z"), "'z' is not among the keys of data"),
        (lambda: resimulation(kind="hist"), "kind='hist'"),
        (lambda: resimulation(aggregate_strategy="all"), "aggregate_strategy"),
        (lambda: resimulation(REAL[:2]), "must match"),
        (lambda: resimulation(REAL[0]), r"must be \(dataset, step\)"),
        (lambda: resimulation(resimulated=REAL), r"must be \(dataset, resimulation, step\)"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
