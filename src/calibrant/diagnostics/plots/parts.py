"""What the plots are drawn from: a time axis, a line, a band, a bundle of paths, and a distribution."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from calibrant.core.arrays import Array, Floats
from calibrant.core.errors import InputError, require_floats
from calibrant.diagnostics.bands import BAND_LABELS, Aggregation, Uncertainty
from calibrant.diagnostics.density import Density, estimate_density
from calibrant.diagnostics.plots.canvas import literal, side_panel

MAX_PATHS = 200  # more lines than this are a solid block of colour, and slow to draw


class TimeAxis(NamedTuple):
    """Where the steps lie. Dates are held as matplotlib's day numbers."""

    positions: Floats
    label: str
    dated: bool = False

    def mark(self, panel: Axes) -> None:
        """Give a panel ticks that suit this axis."""
        if self.dated:
            locator = AutoDateLocator(minticks=2, maxticks=6)
            panel.xaxis.set_major_locator(locator)
            panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))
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
    positions = require_floats("times", date2num(values) if dated else values)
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
    max_discrete_values: int = 30,
) -> Density:
    """The distribution of a sample: bars if it is discrete, else a density, over a histogram if asked."""
    density = estimate_density(values, max_discrete_values)
    if density.discrete:
        _draw_bars(panel, density, color, label, outline=outline, alpha=alpha, sideways=False)
        if (density.points % 1 == 0).all():
            whole_ticks(panel)
        return density
    if histogram and not outline:
        panel.stairs(density.bars, density.edges, fill=True, color=color, alpha=alpha, linewidth=0, label=label)
    elif not outline:
        area = panel.fill_between(density.points, density.heights, color=color, alpha=alpha, linewidth=0, label=label)
        area.sticky_edges.y.append(0)  # type: ignore[union-attr]
    panel.plot(density.points, density.heights, color=color, linewidth=2, label=label if outline else "")
    return density


def height_label(density: Density) -> str:
    """What the height of a distribution measures."""
    return "Probability" if density.discrete else "Density"


def draw_marginal(panel: Axes, values: Array, color: str, outlined: tuple[Array, str] | None = None) -> Axes:
    """The distribution of the values, in a strip on the right. ``outlined`` is a second sample and its colour."""
    side = side_panel(panel)
    density = estimate_density(values)
    if density.discrete:
        _draw_bars(side, density, color, "", outline=False, alpha=0.5, sideways=True)
    else:
        side.fill_betweenx(density.points, density.heights, color=color, alpha=0.5, linewidth=0)
    if outlined is not None:
        other = estimate_density(outlined[0], discrete_limit(values, outlined[0]) if density.discrete else 0)
        if other.discrete and density.discrete:
            _draw_bars(side, other, outlined[1], "", outline=True, alpha=1, sideways=True)
        elif not other.discrete and not density.discrete:
            side.plot(other.heights, other.points, color=outlined[1], linewidth=1.2)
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
    half = 0.4 if whole and len(points) > 1 else 0.02 * (np.abs(points).max(initial=0) or 1)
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
        bars.sticky_edges.y.append(0)  # type: ignore[union-attr]
    panel.add_collection(bars)
    panel.autoscale_view()
