"""Figures of calibration, from plain arrays.

Each ``draw_`` function fills a panel that it is given and leaves titles and axis labels to its caller. Each
``plot_`` function makes a figure with a panel per column. Bands are simultaneous: a right posterior leaves one
anywhere in a panel with a chance of at most ``alpha``.
"""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibrant.core.arrays import Array, Floats
from calibrant.diagnostics.ecdf import ecdf_band
from calibrant.diagnostics.plots.canvas import (
    ALERT_COLOR,
    BASE_COLOR,
    REFERENCE_COLOR,
    TRUTH_COLOR,
    add_legend,
    label_panel,
    literal,
    panel_grid,
)
from calibrant.diagnostics.ranks import rank_counts, rank_coverage, rank_histogram, z_and_contraction

_MOST_POINTS = 2000  # simulations are independent, so the first ones stand for all


def draw_ecdf_difference(
    panel: Axes, ranks: Array, n_draws: int, alpha: float = 0.01, *, color: str = BASE_COLOR, difference: bool = True
) -> None:
    """Draw the ECDF of ranks less the uniform one, in its exact band. Points outside the band are marked.

    Args:
        panel: Where to draw.
        ranks: ``(sim,)``, or ``(sim, line)`` for several lines, each of which the band holds for on its own.
            Ranks of -1 are left out, and so is a line that has fewer ranks than the others.
        n_draws: The number of draws that each truth was ranked among.
        alpha: The chance that a line of uniform ranks leaves the band.
        color: The colour of the lines.
        difference: False draws the ECDF itself.
    """
    counts = rank_counts(ranks.reshape(len(ranks), -1), n_draws)
    n_sims = int(counts.sum(axis=0).max())
    panel.set_xlim(0, 1)
    if n_sims == 0:
        return
    uniform = np.linspace(0, 1, n_draws + 2)
    base = uniform * difference
    least, most = (np.append(0, edge) / n_sims - base for edge in ecdf_band(n_sims, n_draws, alpha))
    lines = np.pad(counts[:, counts.sum(axis=0) == n_sims].cumsum(axis=0), ((1, 0), (0, 0))).T / n_sims - base
    panel.fill_between(uniform, least, most, color=REFERENCE_COLOR, linewidth=0, label=_band_label(alpha))
    panel.plot(uniform, uniform - base, color=TRUTH_COLOR, linewidth=0.6)
    panel.plot(uniform, lines.T, color=color, linewidth=1.4, alpha=max(0.15, len(lines) ** -0.5))
    line, place = np.nonzero((lines < least) | (lines > most))
    if len(place):
        panel.plot(uniform[place], lines[line, place], ".", color=ALERT_COLOR, markersize=4, label="Outside the band")


def draw_rank_histogram(
    panel: Axes, ranks: Array, n_draws: int, alpha: float = 0.01, *, n_bins: int | None = None
) -> None:
    """Draw a histogram of ``(sim,)`` ranks, with the exact expected count of each bin."""
    edges, counts, shares = rank_histogram(rank_counts(ranks[:, None], n_draws), n_bins)
    n_sims, sides = int(counts.sum()), edges - 0.5
    least, most = _binomial_band(n_sims, shares, alpha / len(shares))
    panel.stairs(most, sides, baseline=least, fill=True, color=REFERENCE_COLOR, label=_band_label(alpha))
    panel.stairs(counts[:, 0], sides, fill=True, color=BASE_COLOR, alpha=0.7, label="Ranks")
    panel.stairs(n_sims * shares, sides, baseline=None, color=TRUTH_COLOR, linewidth=0.8, label="Expected")
    panel.set(xlim=(sides[0], sides[-1]), ylim=(0, None))


def draw_coverage(panel: Axes, ranks: Array, n_draws: int, alpha: float = 0.01) -> None:
    """Draw the coverage of central intervals less their level, from ``(sim,)`` ranks."""
    counts = rank_counts(ranks[:, None], n_draws)
    levels, n_sims = np.linspace(0, 1, 21), max(1, int(counts.sum()))
    least, most = _binomial_band(n_sims, levels, alpha / (len(levels) - 2)) / n_sims - levels
    panel.fill_between(levels, least, most, color=REFERENCE_COLOR, linewidth=0, label=_band_label(alpha))
    panel.axhline(0, color=TRUTH_COLOR, linewidth=0.6)
    panel.plot(levels, rank_coverage(counts, levels)[:, 0] - levels, color=BASE_COLOR, label="Observed")
    panel.set_xlim(0, 1)


def draw_recovery(
    panel: Axes,
    truths: Array,
    centres: Array,
    interval: tuple[Array, Array] | None = None,
    *,
    color: str = BASE_COLOR,
) -> None:
    """Draw each simulation's estimate against its truth, with a bar over its ``(lower, upper)`` interval."""
    shown = slice(_MOST_POINTS)
    opacity = float(np.clip(8 / np.sqrt(max(1, len(truths[shown]))), 0.2, 0.8))
    if interval is not None:
        panel.vlines(truths[shown], interval[0][shown], interval[1][shown], color, linewidth=0.7, alpha=opacity / 2)
    panel.plot(truths[shown], centres[shown], "o", color=color, markersize=3, markeredgewidth=0, alpha=opacity)
    if len(finite := truths[shown][np.isfinite(truths[shown])]):
        ends = [finite.min(), finite.max()]
        panel.plot(ends, ends, "--", color=TRUTH_COLOR, linewidth=0.8, label="Estimate equals truth")


def draw_z_contraction(panel: Axes, truths: Floats, means: Floats, sds: Floats) -> None:
    """Draw each simulation's error, in posterior sd, against how much of the prior variance its fit removed."""
    z_scores, contractions = z_and_contraction(truths, means, sds)
    panel.axhspan(-2, 2, color=REFERENCE_COLOR, linewidth=0, label="Within 2 sd")
    points = contractions[:_MOST_POINTS].clip(-1), z_scores[:_MOST_POINTS]
    panel.plot(*points, "o", color=BASE_COLOR, markersize=3, markeredgewidth=0, alpha=0.5)
    panel.set_xlim(np.nanmin(points[0], initial=0) - 0.03, 1.03)


def plot_rank_ecdf(ranks: Array, n_draws: int, names: Sequence[str], alpha: float = 0.01) -> Figure:
    """The ECDF difference of each column of ``(sim, quantity)`` ranks."""
    return _grid(
        names, "Fractional rank", "ECDF difference", lambda on, i: draw_ecdf_difference(on, ranks[:, i], n_draws, alpha)
    )


def plot_rank_histogram(
    ranks: Array, n_draws: int, names: Sequence[str], alpha: float = 0.01, n_bins: int | None = None
) -> Figure:
    """The histogram of each column of ``(sim, quantity)`` ranks."""
    return _grid(
        names, "Rank", "Simulations", lambda on, i: draw_rank_histogram(on, ranks[:, i], n_draws, alpha, n_bins=n_bins)
    )


def plot_rank_coverage(ranks: Array, n_draws: int, names: Sequence[str], alpha: float = 0.01) -> Figure:
    """The coverage of central intervals, for each column of ``(sim, quantity)`` ranks."""
    return _grid(
        names, "Level of the interval", "Coverage - level", lambda on, i: draw_coverage(on, ranks[:, i], n_draws, alpha)
    )


def plot_truth_recovery(truths: Floats, means: Floats, sds: Floats, names: Sequence[str]) -> Figure:
    """Posterior means, with one sd either side, against the truths. Each array is ``(sim, quantity)``."""
    lower, upper = means - sds, means + sds
    return _grid(
        names,
        "Truth",
        "Posterior mean ± sd",
        lambda on, i: draw_recovery(on, truths[:, i], means[:, i], (lower[:, i], upper[:, i])),
    )


def plot_z_contraction(truths: Floats, means: Floats, sds: Floats, names: Sequence[str]) -> Figure:
    """Z-scores against contraction. Each array is ``(sim, quantity)``."""
    return _grid(
        names, "Contraction", "Z-score", lambda on, i: draw_z_contraction(on, truths[:, i], means[:, i], sds[:, i])
    )


def _grid(names: Sequence[str], x: str, y: str, draw: Callable[[Axes, int], None]) -> Figure:
    figure, panels = panel_grid(len(names))
    for column, (panel, name) in enumerate(zip(panels, names, strict=True)):
        draw(panel, column)
        label_panel(panel, literal(name), x, y)
    add_legend(figure)
    return figure


def _binomial_band(n_sims: int, chances: Floats, alpha: float) -> Floats:
    """The least and the most successes, ``(2, chance)``, outside which a count falls with at most ``alpha``."""
    from scipy.special import bdtr

    below = bdtr(np.arange(n_sims + 1)[:, None], n_sims, chances)
    return np.array([(below <= alpha / 2).sum(axis=0), (below < 1 - alpha / 2).sum(axis=0)], dtype=np.float64)


def _band_label(alpha: float) -> str:
    return f"{100 * (1 - alpha):.{max(3, 2 - int(np.log10(alpha)))}g}% simultaneous band"
