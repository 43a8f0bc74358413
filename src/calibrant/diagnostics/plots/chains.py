"""Figures of a run's chains. Each shows the worst variables unless it is told which."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from calibrant.core.arrays import Bools, Floats, Ints
from calibrant.core.draws import Draws
from calibrant.core.errors import InputError, suggestion
from calibrant.diagnostics.convergence.ess import autocovariances
from calibrant.diagnostics.convergence.summary import Scalars
from calibrant.diagnostics.diagnosis import Diagnosis, diagnose
from calibrant.diagnostics.plots.canvas import (
    ALERT_COLOR,
    BASE_COLOR,
    PALETTE,
    REFERENCE_COLOR,
    add_legend,
    label_panel,
    literal,
    panel_grid,
)

_N_WORST, _N_WORST_PAIRED = 6, 4
_MOST_POINTS = 4000  # in a line or a cloud; more would only overprint
_RANK_BINS = 20
_CHAIN_COLORS = (
    BASE_COLOR,
    "#E0A030",
    "#7FB2E5",
    "#8E5BA6",
    "#6BAA5C",
    *PALETTE[6:],
    "#222222",
)  # red is for divergences
_DIVERGENCE = "divergence"


class _Shown(NamedTuple):
    """A scalar to draw."""

    label: str
    values: Floats  # (chain, draw), with NaN for what is not finite
    rhat: float
    ess: float

    @property
    def title(self) -> str:
        return self.label if np.isnan(self.rhat) else f"{self.label}\nR-hat {self.rhat:.3f}, ESS {self.ess:,.0f}"


def plot_trace(source: object, variables: str | Iterable[str] | None = None) -> Figure:
    """Each chain's draws in order, with a tick for each divergence.

    Args:
        source: A ``Diagnosis``, or anything that ``diagnose`` takes.
        variables: Names such as ``"theta"`` or ``"theta[0]"``. By default, the six worst scalars.
    """
    diagnosis, draws, shown = _choose(source, variables, _N_WORST)
    figure, panels = panel_grid(len(shown), 2 if len(shown) <= 12 else None, panel_size=(5.2, 2.3))
    diverged = np.flatnonzero(_diverging(draws).any(axis=0))
    for panel, scalar in zip(panels, shown, strict=True):
        _chain_lines(panel, *_outline(scalar.values), linewidth=0.5, alpha=0.75)
        panel.plot(
            diverged, np.full(diverged.size, 0.02), "|", color=ALERT_COLOR, transform=panel.get_xaxis_transform()
        )
        panel.margins(x=0.01, y=0.08)
        label_panel(panel, scalar.title, "draw")
    _chain_legend(figure, diagnosis, diverged.size > 0)
    return figure


def plot_chain_ranks(source: object, variables: str | Iterable[str] | None = None) -> Figure:
    """A histogram for each chain of its draws' ranks among all chains. Arguments are as for ``plot_trace``."""
    diagnosis, draws, shown = _choose(source, variables, _N_WORST)
    figure, panels = panel_grid(len(shown), 3 if len(shown) <= 12 else None)
    count = draws.n_chains * draws.n_draws
    n_bins = min(_RANK_BINS, count)
    edges = np.arange(n_bins + 1) * count // n_bins
    # Ties are broken in one shuffled order. In the order of storage they would sort the chains apart.
    shuffled = np.random.default_rng(0).permutation(count)
    for panel, scalar in zip(panels, shown, strict=True):
        chain_by_rank = shuffled[np.argsort(scalar.values.ravel()[shuffled], kind="stable")] // draws.n_draws
        counts = [np.bincount(part, minlength=draws.n_chains) for part in np.split(chain_by_rank, edges[1:-1])]
        heights = np.transpose(counts) * draws.n_chains / np.diff(edges)
        panel.axhline(1.0, color=REFERENCE_COLOR, linewidth=3, zorder=0)
        _chain_lines(panel, np.repeat(edges / count, 2)[1:-1], np.repeat(heights, 2, axis=1), linewidth=1.3)
        panel.set(xlim=(0, 1), ylim=(0, max(2.0, 1.05 * heights.max())))
        label_panel(panel, scalar.title, "rank among all draws", "count over expected")
    _chain_legend(figure, diagnosis)
    return figure


def plot_autocorrelation(source: object, variables: str | Iterable[str] | None = None) -> Figure:
    """Each chain's autocorrelation, over as many lags as it lasts. Arguments are as for ``plot_trace``."""
    diagnosis, draws, shown = _choose(source, variables, _N_WORST)
    figure, panels = panel_grid(len(shown), 3 if len(shown) <= 12 else None)
    for panel, scalar in zip(panels, shown, strict=True):
        with np.errstate(all="ignore"):
            centred = scalar.values - scalar.values[:, :1]
            centred /= np.abs(centred).max(axis=1, keepdims=True)
            covariances = autocovariances((centred - centred.mean(axis=1, keepdims=True))[:, None])
            correlations = covariances / covariances[:, :1]
        n_lags = int(min(np.fmax(20, 3 * scalar.values.size / scalar.ess), draws.n_draws // 2)) + 1
        panel.axhline(0.0, color=REFERENCE_COLOR, linewidth=3, zorder=0)
        _chain_lines(panel, *_outline(correlations[:, :n_lags]), linewidth=1.3)
        panel.set_ylim(np.fmin.reduce(correlations[:, :n_lags], axis=None, initial=-0.2) - 0.05, 1.05)
        label_panel(panel, scalar.title, "lag", "autocorrelation")
    _chain_legend(figure, diagnosis)
    return figure


def plot_pairs(source: object, variables: str | Iterable[str] | None = None) -> Figure:
    """Each scalar against each other, with divergences marked. By default, the four worst.

    A positive scalar with a long upper tail gets a logarithmic axis, which opens up the neck of a funnel.
    """
    _, draws, shown = _choose(source, variables, _N_WORST_PAIRED)
    if len(shown) < 2:
        raise InputError("A pair plot needs two scalars or more. Name more variables.")
    n_pairs = len(shown) * (len(shown) - 1) // 2
    figure, panels = panel_grid(n_pairs, 3 if n_pairs <= 12 else None, panel_size=(3.4, 3.0))
    diverging = _diverging(draws).ravel()
    calm, diverged = (_spaced(rows.nonzero()[0]) for rows in (~diverging, diverging))
    for panel, ((y_label, y), (x_label, x)) in zip(panels, combinations(map(_opened, shown), 2), strict=True):
        panel.plot(x[calm], y[calm], ".", color=BASE_COLOR, markersize=3, markeredgewidth=0, alpha=0.35, label="draw")
        if diverged.size:
            panel.plot(x[diverged], y[diverged], "x", color=ALERT_COLOR, markersize=4.5, label=_DIVERGENCE)
        label_panel(panel, x=x_label, y=y_label)
    add_legend(figure)
    return figure


def plot_energy(source: object) -> Figure:
    """For each chain, the spread of the energy and of its changes. Of many chains, the eight with the least E-BFMI."""
    diagnosis, draws = _diagnosed(source)
    ebfmi = diagnosis.chains.get("ebfmi", np.empty(0))
    chains = np.sort(np.argsort(ebfmi)[: min(np.isfinite(ebfmi).sum(), len(_CHAIN_COLORS))])
    if not chains.size:
        raise InputError("The run has no energy that varies. Only Hamiltonian samplers record one.")
    figure, panels = panel_grid(chains.size)
    for panel, chain in zip(panels, chains, strict=True):
        energy = np.asarray(draws.sample_stats["energy"][chain], dtype=np.float64)
        centred, changes = energy - energy.mean(), np.diff(energy)
        edges = np.histogram_bin_edges(np.concatenate([centred, changes]), 30)
        panel.stairs(
            np.histogram(centred, edges, density=True)[0], edges, fill=True, color=REFERENCE_COLOR, label="energy"
        )
        heights = np.histogram(changes, edges, density=True)[0]
        panel.stairs(heights, edges, color=BASE_COLOR, linewidth=1.5, label="change in one draw")
        title = f"chain {literal(diagnosis.chain_names[chain])}\nE-BFMI {ebfmi[chain]:.2f}"
        label_panel(panel, title, "energy less its mean", "density")
    add_legend(figure)
    return figure


def _diagnosed(source: object) -> tuple[Diagnosis, Draws]:
    diagnosis = source if isinstance(source, Diagnosis) else diagnose(source)
    if diagnosis.draws is None:
        raise InputError("A saved diagnosis holds no draws. Pass the fit or its draws instead.")
    return diagnosis, diagnosis.draws


def _choose(source: object, variables: str | Iterable[str] | None, most: int) -> tuple[Diagnosis, Draws, list[_Shown]]:
    diagnosis, draws = _diagnosed(source)
    statistics, scalars = diagnosis.statistics, Scalars(draws, diagnosis.chain_names)
    if variables is None:
        worst = diagnosis.worst()
        checked = worst[~np.isnan(statistics["rhat"][worst])]
        numbers = (checked if checked.size else worst)[:most].tolist()
    else:
        wanted = [variables] if isinstance(variables, str) else variables
        numbers = [number for name in wanted for number in _positions(name, diagnosis.names)]
    sizes = np.fmin(statistics["ess_bulk"], statistics["ess_tail"])
    shown = []
    for number in numbers:
        values = scalars.values(number)
        values = np.where(np.isfinite(values), values, np.nan)
        shown.append(_Shown(literal(scalars.label(number)), values, statistics["rhat"][number], sizes[number]))
    return diagnosis, draws, shown


def _positions(name: str, labels: Sequence[str]) -> list[int]:
    positions = [place for place, label in enumerate(labels) if label == name or label.startswith(f"{name}[")]
    if not positions:
        raise InputError(f"There is no variable {name!r}. {suggestion(name, labels)}")
    return positions


def _diverging(draws: Draws) -> Bools:
    return draws.sample_stats.get("diverging", np.zeros((draws.n_chains, draws.n_draws), dtype=np.bool_))


def _spaced(rows: Ints) -> Ints:
    return rows[:: 1 + (rows.size - 1) // _MOST_POINTS or 1]


def _opened(scalar: _Shown) -> tuple[str, Floats]:
    values = scalar.values.ravel()
    low, middle, high = np.quantile(values, [0, 0.5, 0.99])
    if low > 0 and high - middle > 2 * (middle - low):
        return f"log10 {scalar.label}", np.log10(values)
    return scalar.label, values


def _outline(series: Floats) -> tuple[Floats, Floats]:
    """Positions and heights of ``(chain, draw)`` lines. A long one keeps the extremes of each stretch."""
    n_draws = series.shape[1]
    if n_draws <= _MOST_POINTS:
        return np.arange(n_draws, dtype=np.float64), series
    starts = np.linspace(0, n_draws, _MOST_POINTS // 4, endpoint=False).astype(np.int64)
    extremes = np.stack([np.fmin.reduceat(series, starts, axis=1), np.fmax.reduceat(series, starts, axis=1)], axis=2)
    return np.repeat(starts, 2).astype(np.float64), extremes.reshape(len(series), -1)


def _chain_lines(panel: Axes, x: Floats, heights: Floats, linewidth: float, alpha: float = 1.0) -> None:
    lines = list(np.stack(np.broadcast_arrays(x, heights), axis=2))
    panel.add_collection(LineCollection(lines, colors=_CHAIN_COLORS, linewidths=linewidth, alpha=alpha))
    panel.autoscale_view()


def _chain_legend(figure: Figure, diagnosis: Diagnosis, diverged: bool = False) -> None:
    names = diagnosis.chain_names if diagnosis.n_chains <= len(_CHAIN_COLORS) else ()
    entries = {
        f"chain {literal(name)}": Line2D([], [], color=color) for name, color in zip(names, _CHAIN_COLORS, strict=False)
    }
    if diverged:
        entries[_DIVERGENCE] = Line2D([], [], color=ALERT_COLOR, marker="|", linestyle="")
    add_legend(figure, entries)
