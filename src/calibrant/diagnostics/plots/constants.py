"""Calibration and recovery of parameters that do not change over steps, from draws and truths."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibrant.core.errors import InputError, suggestion
from calibrant.diagnostics import shaping
from calibrant.diagnostics.bands import aggregate_present, band
from calibrant.diagnostics.metrics import correlation
from calibrant.diagnostics.plots.calibration import draw_ecdf_difference, draw_recovery
from calibrant.diagnostics.plots.canvas import BASE_COLOR, Fonts, add_legend, label_panel, math_or_literal, panel_grid
from calibrant.diagnostics.ranks import MISSING, random_ranks
from calibrant.diagnostics.uniformity import combined_pvalues, uniformity_pvalues

_GRID_OPTIONS = ("figsize", "num_row", "num_col")
_ALPHA = 0.05
_MOST_DRAWS = 999


def plot_calibration(
    estimates: shaping.Values,
    targets: shaping.Values,
    variable_keys: Sequence[str] | None = None,
    variable_names: Sequence[str] | None = None,
    color: str = BASE_COLOR,
    title_fontsize: int = 22,
    label_fontsize: int = 18,
    metric_fontsize: int = 18,
    tick_fontsize: int = 16,
    **kwargs: Any,
) -> Figure:
    """Draw the ECDF of each parameter's ranks in its exact 95% band, with the p-value of their uniformity.

    Args:
        estimates: Independent draws, ``(sim, draw, parameter)``, or a dict of ``(sim, draw)``.
        targets: True values, shaped like ``estimates`` without the draws.
        variable_keys: The entries of a dict to show, in order.
        variable_names: The names to show. Mathtext is typeset.
        color: The colour of the lines.
        title_fontsize: In points.
        label_fontsize: In points.
        metric_fontsize: In points, for the p-value.
        tick_fontsize: In points.
        **kwargs: ``figsize``, ``num_row`` and ``num_col``; ``difference=False`` for the ECDF itself rather than its
            difference from uniform; ``stacked=True`` for one panel. Any other is refused.
    """
    _refuse_others("plot_calibration", kwargs, [*_GRID_OPTIONS, "difference", "stacked"])
    variables = _variables(estimates, targets, variable_keys, variable_names)
    difference, stacked = bool(kwargs.get("difference", True)), bool(kwargs.get("stacked", False))
    n_draws = min(_MOST_DRAWS, *(variable.draws.shape[1] for variable in variables))
    ranks = np.empty((len(variables[0].draws), len(variables)), np.int64)
    for column, (_, draws, truths) in enumerate(variables):
        kept = draws[:, np.arange(n_draws) * draws.shape[1] // n_draws]
        rounded = np.asarray(truths, dtype=shaping.working_type(draws))  # so that a discrete value ties with itself
        ranks[:, column] = random_ranks(kept, rounded, rng=column)  # seeded, so that the figure repeats
    if stacked:  # one band serves every line, so all must come from the same simulations
        ranks[(ranks == MISSING).any(axis=1)] = MISSING
    pvalues = combined_pvalues(uniformity_pvalues(ranks, n_draws))
    fonts = Fonts(title_fontsize, label_fontsize, tick_fontsize)
    figure, panels = _grid(1 if stacked else len(variables), kwargs, fonts)
    for column, panel in enumerate(panels):
        shown = ranks if stacked else ranks[:, column]
        draw_ecdf_difference(panel, shown, n_draws, _ALPHA, color=color, difference=difference)
        title = "All parameters" if stacked else math_or_literal(variables[column].name)
        label_panel(panel, title, "Fractional rank", "ECDF difference" if difference else "ECDF", fonts)
        pvalue = np.minimum(1, len(pvalues) * pvalues.min()) if stacked else pvalues[column]
        _annotate(panel, "p < 0.001" if pvalue < 0.001 else f"p = {pvalue:.2g}", metric_fontsize)
    add_legend(figure, fontsize=fonts.tick)
    return figure


def plot_recovery(
    estimates: shaping.Values,
    targets: shaping.Values,
    variable_keys: Sequence[str] | None = None,
    variable_names: Sequence[str] | None = None,
    color: str = BASE_COLOR,
    title_fontsize: int = 22,
    label_fontsize: int = 18,
    metric_fontsize: int = 18,
    tick_fontsize: int = 16,
    **kwargs: Any,
) -> Figure:
    """Draw each posterior's median and central 95% against the truth, with their correlation.

    Args:
        estimates: Draws, ``(sim, draw, parameter)``, or a dict of ``(sim, draw)``.
        targets: True values, shaped like ``estimates`` without the draws.
        variable_keys: The entries of a dict to show, in order.
        variable_names: The names to show. Mathtext is typeset.
        color: The colour of the points and bars.
        title_fontsize: In points.
        label_fontsize: In points.
        metric_fontsize: In points, for the correlation.
        tick_fontsize: In points.
        **kwargs: ``figsize``, ``num_row`` and ``num_col``. Any other is refused.
    """
    _refuse_others("plot_recovery", kwargs, _GRID_OPTIONS)
    variables = _variables(estimates, targets, variable_keys, variable_names)
    fonts = Fonts(title_fontsize, label_fontsize, tick_fontsize)
    figure, panels = _grid(len(variables), kwargs, fonts)
    for panel, (name, draws, given) in zip(panels, variables, strict=True):
        truths, medians = np.asarray(given, dtype=np.float64), aggregate_present(draws, np.median, 1)
        draw_recovery(panel, truths, medians, band(draws.T, medians, "95ci"), color=color)
        label_panel(panel, math_or_literal(name), "Ground truth", "Median and 95% CI", fonts)
        both = np.isfinite(truths) & np.isfinite(medians)
        r = correlation(medians[both, None], truths[both, None])[0] if both.any() else np.nan
        _annotate(panel, "r is undefined" if np.isnan(r) else f"r = {r:.3f}", metric_fontsize)
    add_legend(figure, fontsize=fonts.tick)
    return figure


def _refuse_others(function: str, options: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in options:
        if name not in known:
            raise InputError(f"{function} does not take the keyword {name!r}. {suggestion(name, known)}")


def _variables(
    estimates: shaping.Values, targets: shaping.Values, keys: Sequence[str] | None, names: Sequence[str] | None
) -> list[shaping.Column]:
    return shaping.columns(shaping.constant(estimates, shaping.require_targets(targets), keys, names))


def _grid(n_panels: int, options: Mapping[str, Any], fonts: Fonts) -> tuple[Figure, list[Axes]]:
    figsize, n_rows, n_columns = (options.get(name) for name in _GRID_OPTIONS)
    return panel_grid(n_panels, n_columns, n_rows=n_rows, panel_size=(5, 4.6), figsize=figsize, fonts=fonts)


def _annotate(panel: Axes, text: str, fontsize: float) -> None:
    low, high = panel.get_ylim()
    panel.set_ylim(low, high + 0.12 * (high - low))  # a clear strip for the text
    panel.text(0.04, 0.99, text, transform=panel.transAxes, fontsize=fontsize, verticalalignment="top")
