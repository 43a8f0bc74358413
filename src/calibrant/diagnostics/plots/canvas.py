"""Where every figure starts: a grid of panels, the colours, and users' text kept as text.

Figures are made without pyplot, so nothing global changes and nothing needs closing. They fit their own margins
(see ``layout``), so never call ``tight_layout`` or pass ``bbox_inches``.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cbook import is_math_text
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser
from matplotlib.ticker import MaxNLocator

from calibrant.core.errors import InputError, require_count
from calibrant.diagnostics.plots.layout import FittedFigure

BASE_COLOR = "#356673"
ALERT_COLOR = "#AE534C"  # what failed, or diverged
TRUTH_COLOR = "black"
REFERENCE_COLOR = "#D9D9D9"  # the band that a right answer stays in
PALETTE = (BASE_COLOR, ALERT_COLOR, "#6B4A6E", "#566B54", "#C08A2B", "#4F7FBF", "#8A6A55", "#777777")

MAX_PANELS = 400
MAX_LABEL_LENGTH = 60
_MARGINAL_WIDTHS = (6, 1)


class Fonts(NamedTuple):
    """Font sizes in points."""

    title: float = 11
    label: float = 10
    tick: float = 9


def panel_grid(
    n_panels: int,
    n_columns: int | None = None,
    *,
    panel_size: tuple[float, float] = (3.4, 2.6),
    figsize: tuple[float, float] | None = None,
    fonts: Fonts | None = None,
    n_rows: int | None = None,
) -> tuple[Figure, list[Axes]]:
    """Make a figure and its panels, in reading order. Cells beyond ``n_panels`` stay empty.

    Args:
        n_panels: How many panels, at most ``MAX_PANELS``.
        n_columns: Panels in a row. By default up to four, and more in a large grid.
        panel_size: Inches for each panel with its labels.
        figsize: Inches for the whole figure, in place of ``panel_size``.
        fonts: The sizes of tick labels and axis labels. ``label_panel`` takes the same.
        n_rows: Rows in the grid. By default as many as are needed.
    """
    if not 1 <= n_panels <= MAX_PANELS:
        raise InputError(
            f"This figure would have {n_panels:,} panels, and it can have 1 to {MAX_PANELS}. "
            "Choose fewer variables or data sets, or aggregate them."
        )
    if n_columns is None:
        most = max(4, math.isqrt(n_panels))
        n_columns = math.ceil(n_panels / require_count("The number of rows", n_rows or math.ceil(n_panels / most)))
    n_columns = min(require_count("The number of columns", n_columns), n_panels)
    n_rows = require_count("The number of rows", n_rows or math.ceil(n_panels / n_columns), most=MAX_PANELS)
    if n_rows * n_columns < n_panels:
        raise InputError(f"{n_rows} rows of {n_columns} cannot hold {n_panels} panels. Give only one of the two.")
    if figsize is None:
        figsize = (panel_size[0] * n_columns, panel_size[1] * n_rows + 0.4)  # with room for a legend
    figure = FittedFigure(figsize)
    grid = figure.add_gridspec(n_rows, n_columns)
    return figure, [_styled(figure.add_subplot(grid[cell]), fonts or Fonts()) for cell in range(n_panels)]


def _styled(panel: Axes, fonts: Fonts) -> Axes:
    panel.spines[["top", "right"]].set_visible(False)
    panel.tick_params(labelsize=fonts.tick, pad=0.4 * fonts.tick)  # keeps the two labels at the corner apart
    for axis in (panel.xaxis, panel.yaxis):
        axis.label.set_fontsize(fonts.label)
        axis.get_offset_text().set_fontsize(fonts.tick)
        # Ticks cost more than anything else in a figure. A fixed number also keeps them still while margins move.
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
        axis.isDefault_majloc = True  # dates and categories still bring their own
    return panel


def side_panel(panel: Axes) -> Axes:
    """Split a bare strip off the right of a panel, with the same vertical scale, for a marginal distribution."""
    cell = panel.get_subplotspec()
    assert cell is not None
    parts = cell.subgridspec(1, 2, width_ratios=_MARGINAL_WIDTHS, wspace=0.03)
    panel.set_subplotspec(parts[0])
    side: Axes = panel.figure.add_subplot(parts[1], sharey=panel, label="marginal")
    side.set_axis_off()
    return side


def label_panel(panel: Axes, title: str = "", x: str = "", y: str = "", fonts: Fonts | None = None) -> None:
    """Set a panel's title and axis labels. Pass users' text through ``literal`` first."""
    fonts = fonts or Fonts()
    panel.set_title(title, fontsize=fonts.title, y=1.0)  # a given height spares matplotlib a search for one
    panel.set_xlabel(x, fontsize=fonts.label)
    panel.set_ylabel(y, fontsize=fonts.label)


def add_legend(figure: Figure, entries: Mapping[str, Artist] | None = None, fontsize: float = 9) -> None:
    """Put one legend under the panels, in as many columns as fit. By default it lists each label once."""
    if entries is None:
        entries = {
            label: handle
            for panel in figure.axes
            if panel.get_legend() is None
            for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
        }
    for n_columns in range(min(len(entries), 8), 0, -1):
        legend = figure.legend(
            list(entries.values()), list(entries), loc="lower center", ncols=n_columns, fontsize=fontsize, frameon=False
        )
        if n_columns == 1 or legend.get_window_extent().width <= figure.bbox.width:
            return
        legend.remove()


def literal(text: object) -> str:
    """Text that matplotlib shows as it is, dollar signs included. A very long text loses its middle."""
    shown = "".join(letter if letter.isprintable() else " " for letter in str(text))
    if len(shown) > MAX_LABEL_LENGTH:
        half = MAX_LABEL_LENGTH // 2
        shown = f"{shown[:half]}…{shown[1 - half :]}"
    return shown.replace("$", r"\$")


def math_or_literal(text: object) -> str:
    """A name that was given for display: valid mathtext such as ``$\\theta$`` is typeset, all else is literal."""
    formulas = str(text).split("$")[1::2]
    # As in Markdown, a space just inside a pair of dollar signs means that they are money.
    if is_math_text(str(text)) and all(part == part.strip() or "\\" in part for part in formulas):
        try:
            MathTextParser("path").parse(str(text))
        except (ValueError, RecursionError):
            return literal(text)
        return str(text)
    return literal(text)


def cycle_colors(count: int, first: str = BASE_COLOR) -> Sequence[str]:
    """A colour for each of ``count`` chains or components."""
    colors = (first, *PALETTE[1:])
    return [colors[index % len(colors)] for index in range(count)]
