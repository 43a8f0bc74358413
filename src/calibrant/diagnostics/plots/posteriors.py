"""Posteriors of time-varying and constant parameters, for each data set or pooled over them."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from calibrant.core.errors import require_choice
from calibrant.diagnostics import shaping
from calibrant.diagnostics.bands import (
    Aggregation,
    Smoothing,
    Uncertainty,
    aggregate_present,
    require_uncertainty,
    smooth,
)
from calibrant.diagnostics.plots import parts
from calibrant.diagnostics.plots.canvas import BASE_COLOR, TRUTH_COLOR, Fonts, add_legend, math_or_literal

Strategy: TypeAlias = Literal["full_uncertainty", "no_epistemic"]
STRATEGIES = ("full_uncertainty", "no_epistemic")


def plot_time_varying_posterior(
    estimates: shaping.Values,
    targets: shaping.Values | None = None,
    variable_keys: Sequence[str] | None = None,
    variable_names: Sequence[str] | None = None,
    aggregation: Aggregation | None = None,
    aggregate_strategy: Strategy = "full_uncertainty",
    uncertainty_fun: Uncertainty | None = "95ci",
    smoothing: Smoothing | None = None,
    smoothing_window: int = 5,
    marginal: bool = True,
    num_cols: int = 2,
    alpha: float = 0.5,
    color: str = BASE_COLOR,
    title_fontsize: int = 22,
    label_fontsize: int = 18,
    tick_fontsize: int = 16,
    figsize: tuple[float, float] | None = None,
    *,
    times: ArrayLike | None = None,
) -> Figure:
    """Draw posterior trajectories as a centre line and a band, with the truth dashed.

    Args:
        estimates: Draws, ``(dataset, draw, step, parameter)``, or a dict of ``(dataset, draw, step)``.
        targets: True trajectories, shaped like ``estimates`` without the draws.
        variable_keys: The entries of a dict to show, in order.
        variable_names: The names to show. Mathtext is typeset.
        aggregation: None gives a row for each parameter and a column for each data set, about the median. A function
            such as ``np.mean`` gives one panel for each parameter, about that centre.
        aggregate_strategy: With an aggregation, "full_uncertainty" pools all draws, and "no_epistemic" pools only
            each data set's median.
        uncertainty_fun: "std", "95ci", "mad", "95hdi", None, or a function from ``(path, step)`` to ``(lo, hi)``.
        smoothing: "sma" or "ema", applied to each trajectory and truth before they are summarised.
        smoothing_window: The window of "sma", or the span of "ema".
        marginal: Show the distribution over all steps beside each panel.
        num_cols: Panels in a row, with an aggregation.
        alpha: The opacity of the band.
        color: The colour of the line and band.
        title_fontsize: In points.
        label_fontsize: In points.
        tick_fontsize: In points.
        figsize: Width and height in inches.
        times: The time or date of each step.
    """
    require_choice("aggregate_strategy", aggregate_strategy, STRATEGIES)
    require_uncertainty(uncertainty_fun)
    variables = shaping.columns(shaping.varying(estimates, targets, variable_keys, variable_names))
    n_datasets, _, n_steps = variables[0].draws.shape
    axis, fonts = parts.time_axis(times, n_steps), Fonts(title_fontsize, label_fontsize, tick_fontsize)
    names = [variable.name for variable in variables]
    figure, rows = parts.variable_grid(names, None if aggregation else n_datasets, num_cols, figsize, fonts)
    for panels, (name, draws, truths) in zip(rows, variables, strict=True):
        if truths is not None:
            truths = smooth(truths, smoothing, smoothing_window)
        if aggregation:
            pooled = aggregate_strategy == "full_uncertainty"
            draws = (draws.reshape(-1, n_steps) if pooled else aggregate_present(draws, np.median, 1))[None]
            truths = None if truths is None else aggregate_present(truths, aggregation, 0)[None]
        for index, panel in enumerate(panels):
            paths = smooth(draws[index], smoothing, smoothing_window)
            parts.draw_summary(panel, axis.positions, paths, aggregation or np.median, uncertainty_fun, color, alpha)
            if truths is not None:
                parts.draw_line(panel, axis.positions, truths[index], color=TRUTH_COLOR, ls="--", label="Target")
            if marginal:
                parts.draw_marginal(panel, paths, color)
            axis.mark(panel)
        if not aggregation:
            panels[0].set_ylabel(math_or_literal(name))
    parts.label_edges([panel for panels in rows for panel in panels], axis.label, "Value" if aggregation else None)
    add_legend(figure, fontsize=fonts.tick)
    return figure


def plot_time_invariant_posterior(
    estimates: shaping.Values,
    targets: shaping.Values | None = None,
    variable_keys: Sequence[str] | None = None,
    variable_names: Sequence[str] | None = None,
    aggregation: Aggregation | None = None,
    mixture_names: parts.MixtureNames | None = None,
    num_cols: int = 2,
    color: str = BASE_COLOR,
    title_fontsize: int = 22,
    label_fontsize: int = 18,
    tick_fontsize: int = 16,
    figsize: tuple[float, float] | None = None,
) -> Figure:
    """Draw the posterior of each parameter that does not change over steps, with the truth dashed.

    Args:
        estimates: Draws, ``(dataset, draw, step, parameter)``, or a dict of ``(dataset, draw, step, component)``.
            The steps are pooled, and may be left out.
        targets: True values, ``(dataset, parameter)``, or a dict of ``(dataset, component)``.
        variable_keys: The entries of a dict to show, in order.
        variable_names: The names to show. Mathtext is typeset.
        aggregation: None gives a row for each parameter and a column for each data set. A function such as
            ``np.mean`` pools the draws in one panel for each parameter, and collapses the targets.
        mixture_names: The names of a mixture's components, under its parameter's name.
        num_cols: Panels in a row, with an aggregation.
        color: The colour of the densities.
        title_fontsize: In points.
        label_fontsize: In points.
        tick_fontsize: In points.
        figsize: Width and height in inches.
    """
    mixtures = (
        [key for key in estimates if parts.is_mixture(key, mixture_names)] if isinstance(estimates, Mapping) else []
    )
    groups = shaping.constant(estimates, targets, variable_keys, variable_names, mixtures)
    if groups[0].key is None:  # the columns of an array are separate parameters
        groups = [
            shaping.Variables(None, name, (name,), draws[..., None], None if truths is None else truths[..., None])
            for name, draws, truths in shaping.columns(groups)
        ]
    fonts, labels = Fonts(title_fontsize, label_fontsize, tick_fontsize), [group.label for group in groups]
    figure, rows = parts.variable_grid(labels, None if aggregation else len(groups[0].draws), num_cols, figsize, fonts)
    entries = {}
    for panels, (key, label, _, draws, truths) in zip(rows, groups, strict=True):
        names = parts.component_names(key, draws.shape[-1], mixture_names)
        if aggregation:
            draws = draws.reshape(1, -1, len(names))
            truths = None if truths is None else aggregate_present(truths, aggregation, 0)[None]
        for index, panel in enumerate(panels):
            parts.draw_components(panel, draws[index], names, color, fonts.tick, histogram=False)
            top = panel.dataLim.y1 / panel.get_ylim()[1]  # the lines stay clear of a legend above the curves
            for truth in [] if truths is None else truths[index]:
                entries["Target"] = panel.axvline(truth, ymax=np.clip(top, 0.3, 1), color=TRUTH_COLOR, ls="--")
        if not aggregation:
            panels[0].set_ylabel(f"{math_or_literal(label)}\n{panels[0].get_ylabel()}")
    parts.label_edges([panel for panels in rows for panel in panels], "Value")
    add_legend(figure, entries, fonts.tick)
    return figure
