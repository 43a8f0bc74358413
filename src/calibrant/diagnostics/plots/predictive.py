"""Simulated observations: what the prior predicts, and what the posterior predicts beside the real data."""

import warnings
from collections.abc import Mapping
from typing import Literal, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from calibrant.core.arrays import Array
from calibrant.core.errors import CalibrantWarning, InputError, counted, require_choice, suggestion
from calibrant.diagnostics.bands import (
    Aggregation,
    Smoothing,
    Uncertainty,
    aggregate_present,
    band,
    require_uncertainty,
    smooth,
)
from calibrant.diagnostics.plots import parts
from calibrant.diagnostics.plots.canvas import BASE_COLOR, Fonts, add_legend, label_panel, literal, panel_grid
from calibrant.diagnostics.plots.posteriors import STRATEGIES, Strategy
from calibrant.diagnostics.shaping import with_axes

Observations: TypeAlias = Mapping[str, ArrayLike]
Kind: TypeAlias = Literal["dist", "trajectory"]
KINDS = ("dist", "trajectory")


class _Default(str):
    """A default that can be told from the same word chosen on purpose, so that only a choice is warned about."""


def plot_push_forward(
    data: Observations,
    data_dim: int | str = 0,
    kind: Kind = "dist",
    aggregation: Aggregation | None = None,
    uncertainty_fun: Uncertainty | None = _Default("95ci"),  # type: ignore[assignment]  # noqa: B008
    marginal: bool = True,
    spaghetti: bool = False,
    alpha: float = 0.5,
    num_cols: int = 3,
    color: str = BASE_COLOR,
    title_fontsize: int = 22,
    label_fontsize: int = 18,
    tick_fontsize: int = 16,
    figsize: tuple[float, float] | None = None,
    max_discrete_values: int = 30,
    *,
    times: ArrayLike | None = None,
) -> Figure:
    """Draw data sets that were simulated from the prior.

    Args:
        data: Each observed variable's values, ``(dataset, step)``. NaN is missing.
        data_dim: The name or position of the variable to show.
        kind: "dist" for the distribution of values, or "trajectory" for their course.
        aggregation: None gives a panel for each data set. A function such as ``np.mean`` gives one panel: of that
            statistic of each data set for "dist", and of that centre at each step for "trajectory".
        uncertainty_fun: The band about an aggregated trajectory: "std", "95ci", "mad", "95hdi", None, or a function
            from ``(path, step)`` to ``(lo, hi)``. Elsewhere it is ignored, with a warning.
        marginal: Show the distribution over all steps beside a trajectory.
        spaghetti: Draw the data sets behind an aggregated trajectory.
        alpha: The opacity of those lines.
        num_cols: Panels in a row.
        color: The colour of lines and fills.
        title_fontsize: In points.
        label_fontsize: In points.
        tick_fontsize: In points.
        figsize: Width and height in inches.
        max_discrete_values: Up to this many distinct whole numbers are drawn as bars.
        times: The time or date of each step.
    """
    require_choice("kind", kind, KINDS)
    require_uncertainty(uncertainty_fun)
    if not (uncertainty_fun is None or isinstance(uncertainty_fun, _Default) or (aggregation and kind == "trajectory")):
        message = "uncertainty_fun is ignored: a band needs kind='trajectory' and an aggregation."
        warnings.warn(message, CalibrantWarning, stacklevel=2)
    key = _chosen_key("data", data, data_dim)
    values = with_axes(f"data[{key!r}]", data[key], ["dataset", "step"])
    axis, fonts = parts.time_axis(times, values.shape[1]), Fonts(title_fontsize, label_fontsize, tick_fontsize)
    figure, panels = _dataset_grid(len(values), aggregation, num_cols, figsize, fonts)
    for index, panel in enumerate(panels):
        shown = values if aggregation else values[index]
        if kind == "dist":
            shown = aggregate_present(shown, aggregation, 1) if aggregation else shown
            density = parts.draw_distribution(
                panel, shown, color, histogram=True, max_discrete_values=max_discrete_values
            )
            panel.set(xlabel=_statistic_label(key, aggregation), ylabel=parts.height_label(density))
            continue
        if aggregation:
            parts.draw_summary(panel, axis.positions, shown, aggregation, uncertainty_fun, color, 0.3)
            if spaghetti:
                parts.draw_paths(panel, axis.positions, shown, color, alpha, "Data sets")
        else:
            parts.draw_line(panel, axis.positions, shown, color=color)
        if marginal:
            parts.draw_marginal(panel, shown, color, max_discrete_values=max_discrete_values)
        axis.mark(panel)
    if kind == "trajectory":
        parts.label_edges(panels, axis.label, literal(key))
    add_legend(figure, fontsize=fonts.tick)
    return figure


def plot_posterior_resimulation(
    pred_data: Observations,
    real_data: Observations,
    data_dim: int | str = 0,
    kind: Kind = "trajectory",
    aggregation: Aggregation | None = None,
    aggregate_strategy: Strategy = "full_uncertainty",
    uncertainty_fun: Uncertainty | None = "95hdi",
    smoothing: Smoothing | None = None,
    smoothing_window: int = 5,
    marginal: bool = True,
    spaghetti: bool = False,
    num_cols: int = 3,
    color: str = BASE_COLOR,
    real_color: str = "black",
    alpha: float = 0.4,
    label_fontsize: int = 14,
    tick_fontsize: int = 12,
    figsize: tuple[float, float] | None = None,
    max_discrete_values: int = 30,
    *,
    times: ArrayLike | None = None,
) -> Figure:
    """Draw data that were simulated from the posterior, and the real data over them.

    A mean over data sets varies far less than one observation, so it sits inside their band even if the model is
    wrong. An aggregated plot therefore adds, in a darker shade, the same mean of each resimulation. Judge by that.

    Args:
        pred_data: Each observed variable's resimulations, ``(dataset, resimulation, step)``.
        real_data: The observations, ``(dataset, step)``. Summaries of resimulations skip what is NaN here.
        data_dim: The name of the variable to show, or its position in ``pred_data``.
        kind: "trajectory" for the course of the values, or "dist" for their distribution.
        aggregation: None gives a panel for each data set. A function such as ``np.mean`` gives one panel.
        aggregate_strategy: With an aggregation, "full_uncertainty" pools all resimulations, and "no_epistemic" first
            aggregates those of each data set.
        uncertainty_fun: "std", "95ci", "mad", "95hdi", None, or a function from ``(path, step)`` to ``(lo, hi)``.
        smoothing: "sma" or "ema", applied to the real trajectories and the pooled resimulated ones.
        smoothing_window: The window of "sma", or the span of "ema".
        marginal: Show the distribution over all steps beside a trajectory.
        spaghetti: Draw the resimulations behind the band, or with an aggregation one line for each data set.
        num_cols: Panels in a row.
        color: The colour of the resimulations.
        real_color: The colour of the observations.
        alpha: The opacity of the spaghetti.
        label_fontsize: In points.
        tick_fontsize: In points.
        figsize: Width and height in inches.
        max_discrete_values: Up to this many distinct whole numbers are drawn as bars.
        times: The time or date of each step.
    """
    require_choice("kind", kind, KINDS)
    require_choice("aggregate_strategy", aggregate_strategy, STRATEGIES)
    require_uncertainty(uncertainty_fun)
    key, resimulated, real = _paired(pred_data, real_data, data_dim)
    if (aggregation or kind == "dist") and np.isnan(real).any():  # both sides must summarise the same observations
        resimulated = np.where(np.isnan(real)[:, None], np.nan, resimulated)
    axis, fonts = parts.time_axis(times, real.shape[1]), Fonts(label_fontsize, label_fontsize, tick_fontsize)
    figure, panels = _dataset_grid(len(real), aggregation, num_cols, figsize, fonts)
    center = aggregation or np.median
    statistic = parts.center_label(center).lower()

    def smoothed(values: Array) -> Array:
        return smooth(values, smoothing, smoothing_window)

    for index, panel in enumerate(panels):
        observed = real if aggregation else real[index]
        if aggregation and aggregate_strategy == "no_epistemic":
            pooled = aggregate_present(resimulated, aggregation, 1)
        else:
            pooled = resimulated.reshape(-1, real.shape[1]) if aggregation else resimulated[index]
        if kind == "dist":
            if aggregation:
                _draw_statistics(panel, pooled, resimulated, real, aggregation, (color, real_color), fonts)
            else:
                _draw_distributions(panel, pooled, observed, (color, real_color), max_discrete_values)
            panel.set_xlabel(_statistic_label(key, aggregation))
            continue
        paths, observed = smoothed(pooled), smoothed(observed)
        line = aggregate_present(observed, aggregation, 0) if aggregation else observed
        whose = "single observations" if aggregate_strategy == "full_uncertainty" else f"data sets' {statistic}s"
        parts.draw_summary(
            panel, axis.positions, paths, center, uncertainty_fun, color, 0.25, f" of {whose}" if aggregation else ""
        )
        if aggregation and uncertainty_fun:
            centers = aggregate_present(smoothed(resimulated), aggregation, 0)
            edges = band(centers, aggregate_present(centers, aggregation, 0), uncertainty_fun)
            label = f"{parts.band_label(uncertainty_fun)} of resimulated {statistic}s"
            parts.draw_band(panel, axis.positions, edges, color, 0.55, label)
            n_outside = np.count_nonzero((line < edges[0]) | (line > edges[1]))  # the band can be too thin to see
            title = f"The observed {statistic} leaves the darker band at {n_outside:,} of {counted(len(line), 'step')}"
            label_panel(panel, title, fonts=fonts)
        if spaghetti:
            lines = smoothed(aggregate_present(resimulated, aggregation, 1)) if aggregation else paths
            parts.draw_paths(
                panel, axis.positions, lines, color, alpha, "Data sets" if aggregation else "Resimulations"
            )
        label = f"Observed {statistic}" if aggregation else "Observed"
        parts.draw_line(panel, axis.positions, line, color=real_color, label=label)
        if marginal:
            parts.draw_marginal(panel, paths, color, (observed, real_color), max_discrete_values)
        axis.mark(panel)
    if kind == "trajectory":
        parts.label_edges(panels, axis.label, literal(key))
    add_legend(figure, fontsize=fonts.tick)
    return figure


def _chosen_key(name: str, data: Observations, data_dim: int | str) -> str:
    if not isinstance(data, Mapping) or not data:
        raise InputError(f"{name} must be a dict from the names of observed variables to arrays, such as {{'y': y}}.")
    keys = list(data)
    if isinstance(data_dim, int | np.integer):
        if not -len(keys) <= data_dim < len(keys):
            raise InputError(f"data_dim={data_dim} is out of range: {name} has positions 0 to {len(keys) - 1}.")
        return keys[data_dim]
    if data_dim not in data:
        raise InputError(f"{data_dim!r} is not among the keys of {name}. {suggestion(data_dim, list(map(str, keys)))}")
    return data_dim


def _paired(pred_data: Observations, real_data: Observations, data_dim: int | str) -> tuple[str, Array, Array]:
    key = _chosen_key("pred_data", pred_data, data_dim)
    _chosen_key("real_data", real_data, key)
    resimulated = with_axes(f"pred_data[{key!r}]", pred_data[key], ["dataset", "resimulation", "step"])
    real = with_axes(f"real_data[{key!r}]", real_data[key], ["dataset", "step"])
    if resimulated.shape[::2] != real.shape:
        raise InputError(
            f"pred_data has shape {resimulated.shape} and real_data {real.shape}. "
            "Their numbers of data sets and of steps must match."
        )
    return key, resimulated, real


def _dataset_grid(
    n_datasets: int, aggregation: Aggregation | None, n_columns: int, figsize: tuple[float, float] | None, fonts: Fonts
) -> tuple[Figure, list[Axes]]:
    if aggregation:
        return panel_grid(1, panel_size=(10, 4.5), figsize=figsize, fonts=fonts)
    scale = min(1.0, fonts.label / 16)
    size = (parts.PANEL_SIZE[0] * scale, parts.PANEL_SIZE[1] * scale)
    figure, panels = panel_grid(n_datasets, n_columns, panel_size=size, figsize=figsize, fonts=fonts)
    for index, panel in enumerate(panels):
        label_panel(panel, f"Dataset {index}", fonts=fonts)
    return figure, panels


def _statistic_label(key: str, aggregation: Aggregation | None) -> str:
    return f"{parts.center_label(aggregation)} of {literal(key)} over steps" if aggregation else literal(key)


def _draw_distributions(panel: Axes, resimulated: Array, real: Array, colors: tuple[str, str], most: int) -> None:
    most = parts.discrete_limit(real, resimulated, most)
    density = parts.draw_distribution(
        panel, resimulated, colors[0], "Resimulated", histogram=True, max_discrete_values=most
    )
    parts.draw_distribution(panel, real, colors[1], "Observed", outline=True, max_discrete_values=most)
    panel.set_ylabel(parts.height_label(density))


def _draw_statistics(
    panel: Axes,
    pooled: Array,
    resimulated: Array,
    real: Array,
    aggregation: Aggregation,
    colors: tuple[str, str],
    fonts: Fonts,
) -> None:
    def overall(values: Array) -> Array:
        return aggregate_present(aggregate_present(values, aggregation, values.ndim - 1), aggregation, 0)

    singles, together = aggregate_present(pooled, aggregation, 1), overall(resimulated)
    most = parts.discrete_limit(together, singles)
    for values, label, alpha in [(singles, "Single data sets", 0.25), (together, "All data sets, resimulated", 0.6)]:
        parts.draw_distribution(panel, values, colors[0], label, alpha=alpha, to_peak=True, max_discrete_values=most)
    observed = float(overall(real))
    panel.axvline(observed, color=colors[1], ls="--", lw=2, label="All data sets, observed")
    share = np.mean((together < observed) + 0.5 * (together == observed))
    title = f"Over all data sets, {share:.0%} of resimulations lie below what was observed"
    label_panel(panel, title, y="Share of the peak density", fonts=fonts)
