"""The figures of one fit, from the trajectory plots."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from calibrant.core.arrays import Array
from calibrant.diagnostics.bands import band, smooth
from calibrant.diagnostics.plots import parts
from calibrant.diagnostics.plots.canvas import ALERT_COLOR, BASE_COLOR, add_legend, label_panel, literal, panel_grid
from calibrant.diagnostics.plots.posteriors import plot_time_invariant_posterior, plot_time_varying_posterior
from calibrant.diagnostics.plots.predictive import plot_posterior_resimulation
from calibrant.dynamic.prediction import Forecast
from calibrant.dynamic.suitability import standard_resimulations

if TYPE_CHECKING:
    from calibrant.dynamic.fit import DynamicFit

_WIDTH, _ROW_HEIGHT = 9.0, 2.6
_FONTS: dict[str, Any] = {"label_fontsize": 10, "tick_fontsize": 9}
_FEWEST_PAST = 120
_MOST_WIGGLES = 400  # more points than this in a line are a solid block


def draw_paths(fit: "DynamicFit") -> Figure:
    """A panel for each varying parameter."""
    paths = {name: fit.draws.pooled(name)[None] for name in fit.prior.varying}
    size = (_WIDTH, 0.8 + _ROW_HEIGHT * len(paths))
    figure = plot_time_varying_posterior(paths, marginal=False, alpha=0.3, figsize=size, times=_times(fit), **_FONTS)
    return _untitled(figure)


def draw_constants(fit: "DynamicFit") -> Figure:
    """A panel for each hyperparameter and shared parameter."""
    constants = {name: fit.draws.pooled(name)[None] for name in fit.draws if name not in fit.prior.varying}
    n_columns = min(len(constants), 3)
    return plot_time_invariant_posterior(
        constants,
        aggregation=np.median,
        mixture_names=fit.prior.mixture_names,
        num_cols=n_columns,
        title_fontsize=11,
        figsize=(_WIDTH, 0.2 + _ROW_HEIGHT * -(-len(constants) // n_columns)),
        **_FONTS,
    )


def draw_changes(fit: "DynamicFit") -> Figure:
    """A spike at each step, as high as the probability of a change."""
    axis = parts.time_axis(_times(fit), len(fit.series))
    figure, panels = panel_grid(len(fit.change_probabilities), 1, panel_size=(_WIDTH, _ROW_HEIGHT))
    for panel, (name, probabilities) in zip(panels, fit.change_probabilities.items(), strict=True):
        panel.vlines(axis.positions, 0, probabilities, color=BASE_COLOR, linewidth=2)
        panel.set_ylim(bottom=0)
        label_panel(panel, literal(name), axis.label, "Probability of a change")
        axis.mark(panel)
    return figure


def draw_resimulation(fit: "DynamicFit", response: str) -> Figure:
    """One response over its resimulations, step by step or as a running mean."""
    resimulated, observed = _resimulated_and_observed(fit, response)
    window, times = _window(fit, response, observed), _times(fit)
    label = literal(response)
    if window > 1 and fit.observation.name == "StochasticVolatility":  # signs would average the volatility away
        resimulated, observed, label = np.abs(resimulated), np.abs(observed), f"|{label}|"
    if window > 1:  # the first means are of fewer steps, and their noise would set the scale
        resimulated, observed = (smooth(both, "sma", window)[..., window - 1 :] for both in (resimulated, observed))
    figure = plot_posterior_resimulation(
        {response: resimulated},
        {response: observed},
        uncertainty_fun="95ci",
        marginal=False,
        figsize=(_WIDTH, 0.8 + _ROW_HEIGHT),
        times=fit.times[window - 1 :],
        **_FONTS,
    )
    if window > 1:
        figure.axes[0].set_ylabel(f"{label}, mean of {window} steps")
    if times is None:
        figure.axes[0].set_xlabel("Step")
    return _untitled(figure)


def draw_distribution(fit: "DynamicFit", response: str) -> Figure:
    """One response's distribution over all steps, observed and resimulated."""
    resimulated, observed = _resimulated_and_observed(fit, response)
    size = (_WIDTH, 0.8 + _ROW_HEIGHT)
    return _untitled(
        plot_posterior_resimulation({response: resimulated}, {response: observed}, kind="dist", figsize=size, **_FONTS)
    )


def draw_forecast(fit: "DynamicFit", forecast: Forecast) -> Figure:
    """Each varying parameter and each response, through the latest fitted steps and beyond."""
    n_past = min(len(fit.series), max(_FEWEST_PAST, 5 * len(forecast.times)))
    axis = parts.time_axis(np.concatenate([fit.times[-n_past:], forecast.times]), n_past + len(forecast.times))
    past, future = axis.positions[:n_past], axis.positions[n_past:]
    figure, panels = panel_grid(len(forecast.draws), 1, panel_size=(_WIDTH, _ROW_HEIGHT))
    for panel, name in zip(panels, forecast.draws, strict=True):
        if name in fit.draws:
            parts.draw_summary(panel, past, fit.draws.pooled(name)[:, -n_past:], np.median, "95ci", BASE_COLOR, 0.3)
        else:
            observed = fit.series.responses[-n_past:, fit.observation.responses.index(name)]
            panel.plot(past, observed, ".", color="black", markersize=4, label="Observed")
        ahead = forecast.draws.pooled(name)
        parts.draw_summary(panel, future, ahead, np.median, "95ci", ALERT_COLOR, 0.3, " of the forecast")
        panel.lines[-1].set_label("Forecast")
        if len(future) == 1:  # a band needs two steps
            panel.vlines(future, *band(ahead, ahead[0], "95ci"), color=ALERT_COLOR, alpha=0.3, lw=6, clip_on=False)
        label_panel(panel, "", axis.label if panel is panels[-1] else "", literal(name))
        axis.mark(panel)
    add_legend(figure)
    return figure


def _resimulated_and_observed(fit: "DynamicFit", response: str) -> tuple[Array, Array]:
    index = fit.observation.responses.index(response)
    return standard_resimulations(fit)[1][None, :, :, index], fit.series.responses[None, :, index]


def _window(fit: "DynamicFit", response: str, observed: Array) -> int:
    """A long series, or one of two values, is legible only as a running mean. Angles have none."""
    if response == "angle":
        return 1
    if len(np.unique(observed[~np.isnan(observed)])) <= 2:
        return max(observed.size // 15, 1)
    return observed.size // 60 if observed.size > _MOST_WIGGLES else 1


def _times(fit: "DynamicFit") -> Array | None:
    counted_from_zero = fit.series.origin is None and np.array_equal(fit.times, np.arange(len(fit.series)))
    return None if counted_from_zero else fit.times


def _untitled(figure: Figure) -> Figure:
    """The plots number their data sets, and here there is only one."""
    for panel in figure.axes:
        panel.set_title("")
    return figure
