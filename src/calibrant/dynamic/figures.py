"""The figures of one fit, from the trajectory plots."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from calibrant.core.arrays import Array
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
        figsize=(max(_WIDTH * n_columns / 3, 4.5), 0.2 + _ROW_HEIGHT * -(-len(constants) // n_columns)),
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
    """One response over its resimulations. A long series, or one of two values, is shown as a running mean."""
    index, n_steps = fit.observation.responses.index(response), len(fit.series)
    observed = fit.series.responses[:, index]
    binary = len(np.unique(observed[~np.isnan(observed)])) <= 2
    window = max(n_steps // 15, 1) if binary else n_steps // 60 if n_steps > _MOST_WIGGLES else 1
    if fit.observation.name == "StochasticVolatility":  # a running mean would average the volatility away
        window = 1
    figure = plot_posterior_resimulation(
        {response: standard_resimulations(fit)[1][None, :, :, index]},
        {response: observed[None]},
        uncertainty_fun="95ci",
        smoothing="sma" if window > 1 else None,
        smoothing_window=window,
        figsize=(_WIDTH, 0.8 + _ROW_HEIGHT),
        times=_times(fit),
        **_FONTS,
    )
    if window > 1:
        figure.axes[0].set_ylabel(f"{literal(response)}, mean of {window} steps")
    return _untitled(figure)


def draw_forecast(fit: "DynamicFit", forecast: Forecast) -> Figure:
    """Each varying parameter and each response, through the fitted steps and beyond."""
    n_past = len(fit.series)
    axis = parts.time_axis(np.concatenate([fit.times, forecast.times]), n_past + len(forecast.times))
    past, future = axis.positions[:n_past], axis.positions[n_past:]
    figure, panels = panel_grid(len(forecast.draws), 1, panel_size=(_WIDTH, _ROW_HEIGHT))
    for panel, name in zip(panels, forecast.draws, strict=True):
        if name in fit.draws:
            parts.draw_summary(panel, past, fit.draws.pooled(name), np.median, "95ci", BASE_COLOR, 0.3)
        else:
            observed = fit.series.responses[:, fit.observation.responses.index(name)]
            panel.plot(past, observed, ".", color="black", markersize=4, label="Observed")
        ahead = forecast.draws.pooled(name)
        parts.draw_summary(panel, future, ahead, np.median, "95ci", ALERT_COLOR, 0.3, " of the forecast")
        panel.lines[-1].set_label("Forecast")
        label_panel(panel, "", axis.label if panel is panels[-1] else "", literal(name))
        axis.mark(panel)
    add_legend(figure)
    return figure


def _times(fit: "DynamicFit") -> Array | None:
    counted_from_zero = fit.series.origin is None and np.array_equal(fit.times, np.arange(len(fit.series)))
    return None if counted_from_zero else fit.times


def _untitled(figure: Figure) -> Figure:
    """The plots number their data sets, and here there is only one."""
    for panel in figure.axes:
        panel.set_title("")
    return figure
