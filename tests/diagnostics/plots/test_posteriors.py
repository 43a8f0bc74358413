import datetime

import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num

from calibrant import InputError
from calibrant.diagnostics import plot_time_invariant_posterior, plot_time_varying_posterior
from calibrant.diagnostics.bands import BAND_LABELS, band, smooth
from tests.diagnostics.plots import reading as read

RNG = np.random.default_rng(0)
DRAWS, TRUTHS = RNG.normal(size=(3, 40, 7, 2)), RNG.normal(size=(3, 7, 2))
ONE = DRAWS[:1, ..., :1]


def test_each_parameter_and_data_set_has_a_panel():
    figure = plot_time_varying_posterior(DRAWS, TRUTHS, alpha=0.3)
    panels = read.panels(figure)
    assert (read.grid(figure), read.titles(figure)[:3]) == ((2, 3), ["Dataset 0", "Dataset 1", "Dataset 2"])
    assert [panel.get_ylabel() for panel in panels[::3]] == ["param_0", "param_1"]
    assert (read.legend(figure), len(read.marginals(figure))) == (["Median", "95% CI", "Target"], 6)
    np.testing.assert_allclose(read.line(panels[5], "Median"), np.median(DRAWS[2, ..., 1], axis=0))
    np.testing.assert_allclose(read.band(panels[5], "95% CI"), np.percentile(DRAWS[2, ..., 1], [2.5, 97.5], axis=0))
    np.testing.assert_allclose(read.line(panels[5], "Target"), TRUTHS[2, :, 1])
    assert (read.artist(panels[0], "Target").get_linestyle(), read.artist(panels[0], "95% CI").get_alpha()) == (
        "--",
        0.3,
    )


@pytest.mark.parametrize(
    ("strategy", "pooled"), [("full_uncertainty", DRAWS.reshape(-1, 7, 2)), ("no_epistemic", np.median(DRAWS, axis=1))]
)
@pytest.mark.parametrize("smoothing", [None, "sma", "ema"])
def test_data_sets_are_pooled_then_smoothed_then_summarised(strategy, pooled, smoothing):
    estimates, targets = {"a": DRAWS[..., 0], "b": DRAWS[..., 1:]}, {"a": TRUTHS[..., 0], "b": TRUTHS[..., 1:]}
    figure = plot_time_varying_posterior(
        estimates, targets, ["b"], [r"$\beta$"], np.mean, strategy, "std", smoothing, 3
    )
    paths, (panel, side) = smooth(pooled[..., 1], smoothing, 3), figure.axes
    assert panel.get_title() == r"$\beta$"
    np.testing.assert_allclose(read.band(panel, "±1 sd"), paths.mean(axis=0) + np.outer([-1, 1], paths.std(axis=0)))
    np.testing.assert_allclose(read.line(panel, "Target"), smooth(TRUTHS[..., 1], smoothing, 3).mean(axis=0))
    low, high = read.extent(side)
    assert paths.min() <= low <= np.quantile(paths, 0.01) < np.quantile(paths, 0.99) <= high <= paths.max()


@pytest.mark.parametrize("kind", [*BAND_LABELS, lambda paths: (paths.min(axis=0), paths.max(axis=0)), None])
def test_each_kind_of_band(kind):
    (panel,) = plot_time_varying_posterior(ONE, uncertainty_fun=kind, marginal=False).axes
    paths = ONE[0, ..., 0]
    assert (len(panel.collections), len(panel.lines)) == (kind is not None, 1)
    if kind is not None:
        drawn = read.band(panel, BAND_LABELS.get(kind, "Uncertainty"))
        np.testing.assert_allclose(drawn, band(paths, np.median(paths, axis=0), kind))


@pytest.mark.parametrize(
    "dates",
    [
        pd.date_range("2020-01-01", periods=7),
        pd.date_range("2020-01-01", periods=7, tz="UTC").to_series(),
        [datetime.date(2020, 1, day) for day in range(1, 8)],
    ],
)
def test_dates_make_a_calendar_axis(dates):
    (panel,) = plot_time_varying_posterior(ONE, marginal=False, times=dates).axes
    np.testing.assert_allclose(panel.lines[0].get_xdata(), date2num(datetime.date(2020, 1, 1)) + np.arange(7))
    assert panel.get_xlabel() == "Date"


def targets_of(panel):
    return [line.get_xdata()[0] for line in panel.lines if line.get_linestyle() == "--"]


def test_constants_have_a_panel_for_each_data_set_with_steps_pooled():
    figure = plot_time_invariant_posterior(DRAWS, TRUTHS[:, 0], variable_names=["a", "b"])
    assert (read.grid(figure), read.titles(figure)[2], figure.axes[3].get_ylabel()) == (
        (2, 3),
        "Dataset 2",
        "b\nDensity",
    )
    assert targets_of(figure.axes[5]) == [TRUTHS[2, 0, 1]]
    assert figure.axes[5].lines[0].get_xdata()[[0, -1]].tolist() == [DRAWS[2, ..., 1].min(), DRAWS[2, ..., 1].max()]
    assert read.legend(figure) == ["Target"]


def test_constants_are_pooled_and_a_mixture_shares_a_panel():
    estimates, targets = (
        {"s": DRAWS[..., 0], "a_mixture_weights": DRAWS},
        {"s": [1, 2, 6], "a_mixture_weights": TRUTHS[:, 0]},
    )
    figure = plot_time_invariant_posterior(
        estimates, targets, list(estimates)[::-1], None, np.mean, {"a": ["x", "y"]}, 1
    )
    mixture, single = figure.axes
    assert (read.titles(figure), read.grid(figure)) == (["a_mixture_weights", "s"], (2, 1))
    assert (read.legend(mixture), targets_of(single)) == (["x", "y"], [3])
    np.testing.assert_allclose(targets_of(mixture), TRUTHS[:, 0].mean(axis=0))
    assert single.lines[0].get_xdata().max() == DRAWS[..., 0].max()


def test_a_constant_draws_the_same_however_it_is_shaped():
    draws, truths = DRAWS[:1, :, 0, 0], TRUTHS[:1, 0, 0]
    tiled, tiled_truths = np.repeat(draws[..., None], 7, axis=-1), np.repeat(truths[:, None], 7, axis=-1)
    forms = [(draws, truths), (tiled, truths), (tiled[..., None], truths[:, None]), (tiled, tiled_truths)]
    forms += [(draws[..., None], truths), (tiled[..., None], tiled_truths[..., None])]
    panels = [plot_time_invariant_posterior({"a": own}, {"a": truth}).axes[0] for own, truth in forms]
    for panel in panels:
        np.testing.assert_array_equal(panel.lines[0].get_xydata(), panels[0].lines[0].get_xydata())
        assert targets_of(panel) == truths.tolist()


@pytest.mark.parametrize("plot", [plot_time_varying_posterior, plot_time_invariant_posterior])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([{}], "No variables"),
        ([{"a": ONE}, None, []], "No variables"),
        ([{"a": ONE}, {"b": TRUTHS}], "'a' is not among the keys of targets"),
        ([{"rate": ONE}, None, ["rat"]], "Did you mean 'rate'"),
        ([DRAWS, None, None, ["a"]], "1 name for 2 variables"),
        ([DRAWS, TRUTHS[:2]], "targets should be"),
        ([{"a": ONE, "b": DRAWS}], "different numbers of simulations"),
        ([np.zeros((500, 2, 2, 1))], "500 panels"),
    ],
)
def test_inconsistent_input_is_explained(plot, arguments, message):
    with pytest.raises(InputError, match=message):
        plot(*arguments)


@pytest.mark.parametrize(
    "option",
    [
        {"aggregate_strategy": "all"},
        {"uncertainty_fun": "90ci"},
        {"smoothing": "loess"},
        {"times": [1, 2]},
        {"times": np.arange(7)[::-1]},
        {"aggregation": "mean"},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        plot_time_varying_posterior(ONE, **option)
