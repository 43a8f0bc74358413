"""What the plots are drawn from: a time axis, a line, a band, a bundle of paths, and a distribution."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from calibrant.core.arrays import Array, Floats
from calibrant.core.errors import InputError, require_floats
from calibrant.diagnostics.bands import BAND_LABELS, Aggregation, Uncertainty, aggregate_present, band
from calibrant.diagnostics.density import Density, estimate_density
from calibrant.diagnostics.plots.canvas import (
    Fonts,
    cycle_colors,
    label_panel,
    literal,
    math_or_literal,
    panel_grid,
    side_panel,
)

MixtureNames: TypeAlias = Mapping[str, Sequence[str]]

MIXTURE_SUFFIX = "_mixture_weights"
PANEL_SIZE = (5.5, 3.6)  # inches, to suit the large fonts of the trajectory plots
MAX_COMPONENTS = 32
MAX_PATHS = 200  # more lines than this are a solid block of colour, and slow to draw


class TimeAxis(NamedTuple):
    """Where the steps lie. Dates are held as matplotlib's day numbers."""

    positions: Floats
    label: str
    dated: bool = False

    def mark(self, panel: Axes) -> None:
        """Give a panel ticks that suit this axis."""
        if self.dated:
            locator = AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
            panel.xaxis.set_major_locator(locator)
            panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        elif (self.positions % 1 == 0).all():
            whole_ticks(panel)
        if len(self.positions) > 1:
            panel.set_xlim(self.positions[0], self.positions[-1])


def time_axis(times: ArrayLike | None, n_steps: int) -> TimeAxis:
    """The axis for these times or dates, with their gaps kept. Without any, steps count from 0."""
    if times is None:
        return TimeAxis(np.arange(n_steps, dtype=np.float64), "Step")
    values = np.asarray(times)
    dated = values.dtype.kind == "M" or (values.size > 0 and hasattr(values.flat[0], "toordinal"))
    positions = require_floats("times", date2num(values) if dated else values)  # type: ignore[no-untyped-call]
    if positions.shape != (n_steps,):
        raise InputError(f"times has shape {positions.shape}, but there are {n_steps:,} steps. Give one time for each.")
    if not (np.isfinite(positions).all() and (np.diff(positions) >= 0).all()):
        raise InputError("times must be finite and in increasing order. Sort the steps by time.")
    return TimeAxis(positions, "Date" if dated else "Time", dated)


def whole_ticks(panel: Axes) -> None:
    """Keep the horizontal ticks on whole numbers."""
    panel.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def center_label(aggregation: Aggregation) -> str:
    """The name of a centre line: "Mean" for ``np.mean``."""
    name = getattr(aggregation, "__name__", "").removeprefix("nan")
    return literal(name.strip("_").capitalize()) if name.isidentifier() else "Aggregate"


def band_label(uncertainty: Uncertainty) -> str:
    """The name of a band."""
    return "Uncertainty" if callable(uncertainty) else BAND_LABELS[uncertainty]


def draw_line(panel: Axes, times: Floats, values: Array, **style: Any) -> None:
    """A line that breaks at missing values. A value with no neighbour to join gets a dot."""
    present = np.pad(np.isfinite(values), 1)
    alone = present[1:-1] & ~present[:-2] & ~present[2:]
    dots = {"marker": ".", "markevery": alone} if alone.any() else {}
    panel.plot(times, values, **dots, **style)


def draw_band(panel: Axes, times: Floats, edges: tuple[Floats, Floats], color: str, alpha: float, label: str) -> None:
    """Shade between two edges."""
    panel.fill_between(times, *edges, color=color, alpha=alpha, linewidth=0, label=label)


def draw_summary(
    panel: Axes,
    times: Floats,
    paths: Array,
    aggregation: Aggregation,
    uncertainty: Uncertainty | None,
    color: str,
    alpha: float,
    band_suffix: str = "",
) -> None:
    """The centre line of ``(path, step)``, and the band about it."""
    center = aggregate_present(paths, aggregation, 0)
    draw_line(panel, times, center, color=color, linewidth=2, label=center_label(aggregation))
    if uncertainty is not None:
        draw_band(panel, times, band(paths, center, uncertainty), color, alpha, band_label(uncertainty) + band_suffix)


def draw_paths(panel: Axes, times: Floats, paths: Array, color: str, alpha: float, label: str) -> None:
    """Thin lines for ``(path, step)``, or for an even choice of ``MAX_PATHS`` of them, which the label then says."""
    if len(paths) > MAX_PATHS:
        label = f"{label} ({MAX_PATHS} of {len(paths):,})"
        paths = paths[np.linspace(0, len(paths) - 1, MAX_PATHS).astype(int)]
    lines = np.stack(np.broadcast_arrays(times, np.where(np.isfinite(paths), paths, np.nan)), axis=-1)
    panel.add_collection(
        LineCollection(list(lines), colors=color, alpha=alpha, linewidths=0.8, label=label, zorder=0.5)
    )
    panel.autoscale_view()


def draw_distribution(
    panel: Axes,
    values: Array,
    color: str,
    label: str = "",
    *,
    histogram: bool = False,
    outline: bool = False,
    alpha: float = 0.5,
    to_peak: bool = False,
    max_discrete_values: int = 30,
) -> Density:
    """The distribution of a sample: bars if it is discrete, else a density, over a histogram if asked.

    ``to_peak`` scales it to a height of 1, so that a wide distribution still shows beside a narrow one.
    """
    density = estimate_density(values, max_discrete_values)
    if to_peak and len(density.heights):
        density = density._replace(heights=density.heights / density.heights.max())
    if density.discrete:
        _draw_bars(panel, density, color, label, outline=outline, alpha=alpha, sideways=False)
        if (density.points % 1 == 0).all():
            whole_ticks(panel)
        return density
    if histogram and not outline:
        panel.stairs(density.bars, density.edges, fill=True, color=color, alpha=alpha, linewidth=0, label=label)
    elif not outline:
        area = panel.fill_between(density.points, density.heights, color=color, alpha=alpha, linewidth=0, label=label)
        area.sticky_edges.y.append(0)
    panel.plot(density.points, density.heights, color=color, linewidth=2, label=label if outline else "")
    return density


def height_label(density: Density) -> str:
    """What the height of a distribution measures."""
    return "Probability" if density.discrete else "Density"


def draw_marginal(
    panel: Axes, values: Array, color: str, outlined: tuple[Array, str] | None = None, max_discrete_values: int = 30
) -> Axes:
    """The distribution of the values, in a strip on the right. ``outlined`` is a second sample and its colour."""
    side = side_panel(panel)
    if outlined is not None:
        max_discrete_values = discrete_limit(outlined[0], values, max_discrete_values)
    for sample, own_color in [(values, color), *([outlined] if outlined else [])]:
        density, outline = estimate_density(sample, max_discrete_values), sample is not values
        if density.discrete:
            _draw_bars(side, density, own_color, "", outline=outline, alpha=0.5, sideways=True)
            continue
        # Tails too thin to see must not stretch the scale that the panel shares.
        visible = np.flatnonzero(density.heights > 0.01 * density.heights.max())
        points, heights = (curve[visible[0] : visible[-1] + 1] for curve in (density.points, density.heights))
        if outline:
            side.plot(heights, points, color=own_color, linewidth=1.2)
        else:
            side.fill_betweenx(points, heights, color=own_color, alpha=0.5, linewidth=0)
    side.set_xlim(left=0)
    return side


def discrete_limit(first: Array, second: Array, max_discrete_values: int = 30) -> int:
    """A ``max_discrete_values`` under which two samples are both discrete or both continuous, so that they compare."""
    both = all(estimate_density(values, max_discrete_values).discrete for values in (first, second))
    return max_discrete_values if both else 0


def _draw_bars(
    panel: Axes, density: Density, color: str, label: str, *, outline: bool, alpha: float, sideways: bool
) -> None:
    """One collection for all bars, which is far cheaper than a patch for each."""
    points = density.points
    whole = (points % 1 == 0).all()
    half = 0.4 if whole and len(points) > 1 else 0.04 * (np.abs(points).max(initial=0) or 2.5)
    if sideways and len(points) > 1:
        half = min(half, 0.04 * np.ptp(points))  # so that the bars hardly stretch the scale that they share
    corners = np.stack([points[:, None] + half * np.array([-1, -1, 1, 1]), np.outer(density.heights, [0, 1, 1, 0])], -1)
    bars = PolyCollection(
        list(corners[..., ::-1] if sideways else corners),
        facecolors="none" if outline else color,
        edgecolors=color,
        linewidths=1.5 if outline else 0.5,
        alpha=1 if outline else alpha,
        label=label,
    )
    if not sideways:
        bars.sticky_edges.y.append(0)
        if len(points) == 1:  # a lone bar would fill the panel
            panel.update_datalim([(points[0] - 10 * half, 0), (points[0] + 10 * half, 0)])
    panel.add_collection(bars)
    panel.autoscale_view()


def draw_components(
    panel: Axes, samples: Array, names: Sequence[str], color: str, fontsize: float, *, histogram: bool
) -> None:
    """The distribution of each column of ``(sample, component)``. Several get a legend in the panel."""
    for values, name, own_color in zip(samples.T, names, cycle_colors(len(names), color), strict=True):
        label = f" {math_or_literal(name)}" if len(names) > 1 else ""  # a leading underscore would hide the entry
        density = draw_distribution(panel, values, own_color, label, histogram=histogram)
    panel.set_ylabel(height_label(density))
    if len(names) > 1:
        n_columns = 2 if max(map(len, names)) <= 12 else 1
        n_lines = math.ceil(len(names) / n_columns)
        panel.set_ylim(0, panel.get_ylim()[1] / (1 - min(0.15 * n_lines, 0.7)))  # room above the curves
        style = {"frameon": False, "handlelength": 0.8, "handletextpad": 0.1, "columnspacing": 1, "borderaxespad": 0}
        panel.legend(loc="upper center", ncols=n_columns, fontsize=fontsize * min(0.8, 4 / n_lines), **style)


def component_names(key: str | None, count: int, mixture_names: MixtureNames | None) -> list[str]:
    """The names of a mixture's weights, which are listed under the name of the parameter that they belong to."""
    if count > MAX_COMPONENTS:
        raise InputError(
            f"{key!r} has {count:,} components on its last axis, and a panel can show {MAX_COMPONENTS}. "
            "If that axis is steps, this is a time-varying parameter."
        )
    given = _given_components(key, mixture_names)
    if given is None or count == 1:
        return [f"component {index}" for index in range(count)]
    if len(given) != count:
        raise InputError(f"mixture_names has {len(given)} names for the {count} components of {key!r}.")
    return [str(name) for name in given]


def is_mixture(key: str, mixture_names: MixtureNames | None) -> bool:
    """Whether this key holds the weights of a mixture."""
    return str(key).endswith(MIXTURE_SUFFIX) or _given_components(key, mixture_names) is not None


def _given_components(key: str | None, mixture_names: MixtureNames | None) -> Sequence[str] | None:
    names = mixture_names or {}
    return names.get(str(key), names.get(str(key).removesuffix(MIXTURE_SUFFIX)))


def label_edges(panels: Sequence[Axes], x: str, y: str | None = None) -> None:
    """Label the lowest panel of each column, and the first of each row."""
    cell = panels[0].get_subplotspec()
    assert cell is not None
    n_columns = cell.get_topmost_subplotspec().get_gridspec().ncols
    for panel in panels[-n_columns:]:
        panel.set_xlabel(x)
    if y is not None:
        for panel in panels[::n_columns]:
            panel.set_ylabel(y)


def variable_grid(
    names: Sequence[str],
    n_datasets: int | None,
    n_columns: int,
    figsize: tuple[float, float] | None,
    fonts: Fonts,
) -> tuple[Figure, list[list[Axes]]]:
    """Titled panels for each variable: one, or else a row with a column for each data set."""
    width = n_datasets or 1
    figure, panels = panel_grid(
        len(names) * width, n_datasets or n_columns, panel_size=PANEL_SIZE, figsize=figsize, fonts=fonts
    )
    rows = [panels[start : start + width] for start in range(0, len(panels), width)]
    titles = names if n_datasets is None else [f"Dataset {index}" for index in range(width)]
    for panel, title in zip(panels, titles, strict=False):
        label_panel(panel, math_or_literal(title), fonts=fonts)
    return figure, rows
