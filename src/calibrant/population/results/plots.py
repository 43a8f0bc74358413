"""Figures of a population: along one axis, on a grid, over categories, and against the measurements."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, require_floats
from calibrant.diagnostics.plots.canvas import BASE_COLOR, TRUTH_COLOR, add_legend, label_panel, literal, panel_grid
from calibrant.population.bins import Bins
from calibrant.population.checks.predictive import Counts, Values

if TYPE_CHECKING:
    from calibrant.population.fit import PopulationFit

_QUANTILES = (0.025, 0.16, 0.5, 0.84, 0.975)
_MOST_CATEGORIES = 40
_WIDE = (7.5, 3.8)


def plot_population(fit: "PopulationFit", names: Sequence[str], truth: Any = None) -> Figure:
    """The fractions, or the rates, with their 68% and 95% bands."""
    bins, quantity = fit.bins, "rate" if fit.model.has_rates else "fraction"
    draws, known = fit.draws.pooled(f"{quantity}s"), None if truth is None else require_floats("truth", truth).ravel()
    if known is not None and len(known) != bins.n_bins:
        raise InputError(f"truth needs a {quantity} for each of the {bins.n_bins:,} bins, not {len(known):,} numbers.")
    if not bins.n_dims:
        return _plot_categories(bins, draws, quantity, known)
    if len(names) != bins.n_dims:
        raise InputError(f"Give a name for each of the {bins.n_dims} axes, not {list(names)}.")
    n_maps = 2 * (bins.n_dims == 2)
    size = _WIDE if bins.n_dims == 1 else (4.2, 3.4)
    figure, panels = panel_grid(n_maps + bins.n_dims, min(bins.n_dims, 3), panel_size=size)
    if n_maps:
        densities = draws / np.outer(*(_drawn_widths(bins, axis) for axis in (0, 1))).ravel()
        _draw_map(panels[0], bins, densities.mean(axis=0), "Mean density", names)
        _draw_map(panels[1], bins, densities.std(axis=0), "Its standard deviation", names)
    for axis, panel in enumerate(panels[n_maps:]):
        edges, widths = bins.axes[axis], _drawn_widths(bins, axis)
        _draw_bands(panel, edges, _along(bins, draws, axis) / widths)
        if known is not None:
            true = _along(bins, known[None], axis)[0] / widths
            panel.stairs(true, edges, baseline=None, color=TRUTH_COLOR, linestyle="--", label="Truth")
        per = "decade" if bins.is_log[axis] else "unit"
        label_panel(panel, x=literal(names[axis]), y=f"{quantity.capitalize()} per {per}")
        if bins.is_log[axis]:
            panel.set_xscale("log")
        panel.set_xlim(edges[0], edges[-1])
        panel.set_ylim(bottom=0)
    add_legend(figure)
    return figure


def plot_predictive(parts: Sequence[Values | Counts], params: Any, names: Sequence[str], seed: int) -> Figure:
    """Histograms of the measurements, in the band of those that the fitted population would give."""
    figure, panels = panel_grid(len(parts), min(len(parts), 3), panel_size=_WIDE if len(parts) == 1 else (4.2, 3.4))
    rng = np.random.default_rng(seed)
    for part, panel in zip(parts, panels, strict=True):
        counted = "Objects"
        if isinstance(part, Counts):
            observed, means = part.model.data.weights, part.expected(params)
            edges, name = np.arange(len(observed) + 1) - 0.5, "Channel"
        else:
            n_bars, positive = int(np.clip(np.sqrt(len(part.values)), 5, 50)), part.values[part.values > 0]
            if part.model.bins.is_log[part.axis] and len(positive):
                lowest = max(positive.min(), part.model.bins.axes[part.axis][0] / 10)
                edges = np.geomspace(lowest, 1.01 * max(positive.max(), lowest), n_bars + 1)
                panel.set_xscale("log")
            else:
                edges = np.histogram_bin_edges(part.values, n_bars)
            observed = np.histogram(part.values, edges)[0].astype(np.float64)
            errors = np.quantile(part.errors, (np.arange(25) + 0.5) / 25)
            below = part.below(np.repeat(edges, 25), np.tile(errors, len(edges)), *part.masses(params))
            means = len(part.values) * np.diff(below.reshape(len(below), -1, 25).mean(axis=2), axis=1)
            name = f"Measured {literal(names[part.axis])}"
            if len(part.values) < part.model.data.n_objects:
                counted = f"Objects, of {len(part.values):,} sampled"
        _draw_bands(panel, np.asarray(edges), rng.poisson(np.repeat(means.clip(0), 10, axis=0)).astype(np.float64))
        panel.plot((edges[1:] + edges[:-1]) / 2, observed, "o", color=TRUTH_COLOR, markersize=3, label="Observed")
        label_panel(panel, x=name, y=counted)
    add_legend(figure)
    return figure


def _along(bins: Bins, draws: Floats, axis: int) -> Floats:
    others = tuple(1 + other for other in range(bins.n_dims) if other != axis)
    return np.asarray(draws.reshape(len(draws), *bins.shape).sum(axis=others))


def _drawn_widths(bins: Bins, axis: int) -> Floats:
    return np.diff(np.log10(bins.axes[axis]) if bins.is_log[axis] else bins.axes[axis])


def _draw_bands(panel: Axes, edges: Floats, draws: Floats) -> None:
    lowest, low, median, high, highest = np.quantile(draws, _QUANTILES, axis=0)
    for bottom, top, alpha, label in ((lowest, highest, 0.2, "95%"), (low, high, 0.4, "68%")):
        panel.stairs(top, edges, baseline=bottom, fill=True, color=BASE_COLOR, alpha=alpha, linewidth=0, label=label)
    panel.stairs(median, edges, baseline=None, color=BASE_COLOR, linewidth=1.5, label="Median")


def _draw_map(panel: Axes, bins: Bins, values: Floats, title: str, names: Sequence[str]) -> None:
    colours = LinearSegmentedColormap.from_list("density", ["white", BASE_COLOR, "#10242A"])
    mesh = panel.pcolormesh(*bins.axes, values.reshape(bins.shape).T, cmap=colours, vmin=0)
    panel.figure.colorbar(mesh, cax=panel.inset_axes((1.03, 0, 0.05, 1))).ax.tick_params(labelsize=9)
    for is_log, set_scale in zip(bins.is_log, (panel.set_xscale, panel.set_yscale), strict=True):
        if is_log:
            set_scale("log")
    label_panel(panel, title, literal(names[0]), literal(names[1]))


def _plot_categories(bins: Bins, draws: Floats, quantity: str, truth: Floats | None) -> Figure:
    shown = np.sort(np.argsort(-draws.mean(axis=0), kind="stable")[:_MOST_CATEGORIES])
    lowest, low, median, high, highest = np.quantile(draws[:, shown], _QUANTILES, axis=0)
    figure, (panel,) = panel_grid(1, panel_size=(_WIDE[0], 1.0 + 0.28 * len(shown)))
    rows = np.arange(len(shown))
    panel.hlines(rows, lowest, highest, color=BASE_COLOR, alpha=0.35, linewidth=6, label="95%")
    panel.hlines(rows, low, high, color=BASE_COLOR, linewidth=6, label="68%")
    panel.plot(median, rows, "o", color="white", markeredgecolor=BASE_COLOR, markersize=5, label="Median")
    if truth is not None:
        panel.plot(truth[shown], rows, "x", color=TRUTH_COLOR, label="Truth")
    panel.set_yticks(rows, [literal(bins.labels[k]) for k in shown])
    panel.set(xlim=(0, None), ylim=(len(shown) - 0.4, -0.6))
    title = f"The largest {len(shown)} of {bins.n_bins:,} categories" if len(shown) < bins.n_bins else ""
    label_panel(panel, title, quantity.capitalize())
    add_legend(figure)
    return figure
