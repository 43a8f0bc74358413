"""The four per-step metrics over time, against what an exact posterior would score."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from calibrant.core.arrays import Bools, Floats
from calibrant.core.errors import InputError
from calibrant.diagnostics.bands import Aggregation
from calibrant.diagnostics.metrics import explain_gaps, scorable
from calibrant.diagnostics.metrics_reference import METRIC_NAMES, scores_with_reference
from calibrant.diagnostics.plots import parts
from calibrant.diagnostics.plots.canvas import (
    ALERT_COLOR,
    BASE_COLOR,
    PALETTE,
    REFERENCE_COLOR,
    Fonts,
    add_legend,
    label_panel,
    literal,
    math_or_literal,
    panel_grid,
)
from calibrant.diagnostics.shaping import Values

METRIC_COLORS = PALETTE[:4]


def plot_time_varying_verification(
    estimates: Values,
    targets: Values,
    variable_keys: Sequence[str] | None = None,
    variable_names: Sequence[str] | None = None,
    aggregation: Aggregation = np.median,
    colors: str | Sequence[str] = METRIC_COLORS,
    title_fontsize: int = 22,
    label_fontsize: int = 18,
    tick_fontsize: int = 16,
    figsize: tuple[float, float] | None = None,
    *,
    times: ArrayLike | None = None,
) -> Figure:
    """Draw correlation, NRMSE, contraction and calibration error over steps, in a column for each parameter.

    The shading holds 95% of what these posteriors would score at a step if they were exact, with this many
    simulations and draws. One step in twenty leaves it by chance; ``check_trajectories`` allows for that.

    Args:
        estimates: Draws, ``(sim, draw, step, parameter)``, or a dict of ``(sim, draw, step)``.
        targets: True trajectories, shaped like ``estimates`` without the draws.
        variable_keys: The entries of a dict to show, in order.
        variable_names: The names to show. Mathtext is typeset.
        aggregation: Passed to each metric.
        colors: One colour, or one for each of the four rows.
        title_fontsize: In points.
        label_fontsize: In points.
        tick_fontsize: In points.
        figsize: Width and height in inches.
        times: The time or date of each step.
    """
    colors = [colors] * len(METRIC_NAMES) if isinstance(colors, str) else list(colors)
    if len(colors) != len(METRIC_NAMES):
        raise InputError(f"colors has {len(colors)} entries. Give one colour, or one for each of the 4 metrics.")
    groups = scorable(estimates, targets, 2, variable_keys, variable_names)
    names = [name for group, _ in groups for name in group.names]
    axis, fonts = (
        parts.time_axis(times, groups[0][0].draws.shape[2]),
        Fonts(title_fontsize, label_fontsize, tick_fontsize),
    )
    figure, panels = panel_grid(
        len(METRIC_NAMES) * len(names), len(names), panel_size=(5, 2.7), figsize=figsize, fonts=fonts
    )
    tables = []
    for group, truths in groups:
        scores = scores_with_reference(group.draws, truths, aggregation)
        for metric, values in zip(METRIC_NAMES, scores.values, strict=True):
            explain_gaps(metric, values, group, truths, stacklevel=2)
        tables.append(np.reshape(scores, (3, len(METRIC_NAMES), *group.draws.shape[2:])))
    table = np.concatenate(tables, axis=-1)
    for place, panel in enumerate(panels):
        row, column = divmod(place, len(names))
        values, low, high = table[:, row, :, column]
        parts.draw_band(panel, axis.positions, (low, high), REFERENCE_COLOR, 1, "Exact posterior (95%)")
        parts.draw_line(panel, axis.positions, values, color=colors[row], lw=2)
        axis.mark(panel)
        label_panel(
            panel, "" if row else math_or_literal(names[column]), y="" if column else METRIC_NAMES[row], fonts=fonts
        )
    parts.label_edges(panels, axis.label)
    add_legend(figure, fontsize=fonts.tick)
    return figure


def plot_step_scores(scores: Floats, faulty: Bools, names: Sequence[str]) -> Figure:
    """Z-scores with the faulty steps marked. Both arrays are ``(2, step, name)``: of bias, then of width."""
    axis = parts.time_axis(None, scores.shape[1])
    figure, panels = panel_grid(2 * len(names), 2, panel_size=(4.6, 2.2))
    for place, panel in enumerate(panels):
        index, kind = divmod(place, 2)
        line, marked = scores[kind, :, index], faulty[kind, :, index]
        panel.axhspan(-1.96, 1.96, color=REFERENCE_COLOR, linewidth=0, label="Exact posterior (95% at a step)")
        parts.draw_line(panel, axis.positions, line, color=BASE_COLOR, label="Z-score")
        if marked.any():
            panel.plot(axis.positions[marked], line[marked], ".", color=ALERT_COLOR, label="Faulty step")
        axis.mark(panel)
        label_panel(panel, literal(names[index]), y=("Bias (+ is too high)", "Width (+ is too wide)")[kind])
    parts.label_edges(panels, axis.label)
    add_legend(figure)
    return figure
