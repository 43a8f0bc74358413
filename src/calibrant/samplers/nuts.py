"""Chains of the No-U-Turn sampler, for any target.

A chain is a position, a ``Tuning`` and a generator. ``warm_up`` finds the tuning: the metric is estimated again
after each of a series of growing windows, and the step size follows Nesterov's dual averaging throughout.
"""

import math
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Array, Floats
from calibrant.core.copying import copy
from calibrant.core.jit import kernel
from calibrant.samplers.chains import Batch
from calibrant.samplers.metric import Metric, diagonal_metric, fisher_metric
from calibrant.samplers.targets import Target, Unpack, evaluate, scattered_start
from calibrant.samplers.trajectory import DRAW, GRADIENT, POSITION, Tree, new_tree, transition

DEFAULT_N_WARMUP = 400
DEFAULT_TARGET_ACCEPT = 0.8
MAX_TREE_DEPTH = 10
MAX_EXTENSION = 8  # a run that needs more has a geometry that length will not cure

_STATS: dict[str, type] = {
    "lp": np.float64,
    "energy": np.float64,
    "acceptance_rate": np.float64,
    "tree_depth": np.int64,
    "n_steps": np.int64,
    "diverging": np.bool_,
    "reached_max_tree_depth": np.bool_,
}
_FIRST_WINDOW, _WINDOW_GROWTH = 10, 1.4
_EARLY_WINDOWS, _EARLY_TREE_DEPTH = 3, 6  # until the metric is roughly right, long trajectories are wasted
_STEP_SIZE_SHARE = 0.25  # of warm-up, at its end, with the metric fixed


class Tuning(NamedTuple):
    """All that warm-up decides."""

    metric: Metric
    step_size: float
    max_tree_depth: int = MAX_TREE_DEPTH


class _Trace(NamedTuple):
    positions: Floats
    gradients: Floats
    stats: Floats  # (draw, statistic), in the order of _STATS


class NutsChain:
    """A chain with a fixed tuning. It keeps the target to itself."""

    def __init__(
        self, target: Target, position: Floats, tuning: Tuning, rng: np.random.Generator, unpack: Unpack
    ) -> None:
        self.target, self.position, self.tuning, self.rng, self.unpack = target, position, tuning, rng, unpack

    def advance(self, n_draws: int, thin: int) -> Batch:
        """Take ``n_draws * thin`` steps and keep the last of every ``thin``."""
        trace, _ = _trace(self.target, self.position, self.tuning, self.rng, n_draws, thin)
        self.position = trace.positions[-1].copy()
        stats: dict[str, Array] = {"step_size": np.full(n_draws, self.tuning.step_size)}
        stats |= {name: trace.stats[:, column].astype(kind) for column, (name, kind) in enumerate(_STATS.items())}
        return Batch(self.unpack(trace.positions), stats)


def step(target: Target, position: Floats, tuning: Tuning, rng: np.random.Generator) -> Floats:
    """The position after one step."""
    moved: Floats = _trace(target, position, tuning, rng, 1)[0].positions[0]
    return moved


def warm_chain(
    target: Target, centre: Floats, unpack: Unpack, n_warmup: int, target_accept: float, rng: np.random.Generator
) -> NutsChain:
    """A chain that has started at a random point near the centre, and finished its warm-up."""
    position, tuning = warm_up(target, scattered_start(target, centre, rng), rng, n_warmup, target_accept)
    return NutsChain(target, position, tuning, rng, unpack)


def warm_up(
    target: Target,
    position: Floats,
    rng: np.random.Generator,
    n_warmup: int = DEFAULT_N_WARMUP,
    target_accept: float = DEFAULT_TARGET_ACCEPT,
) -> tuple[Floats, Tuning]:
    """Reach the posterior from this position, and tune the sampler on the way.

    Args:
        target: The log density.
        position: A point where it is finite.
        rng: The chain's generator.
        n_warmup: Steps to take.
        target_accept: The mean acceptance rate to tune the step size to.
    """
    steepness = np.abs(evaluate(target, position[None])[1][0])
    tuning = Tuning(diagonal_metric(1 / np.sqrt(np.maximum(steepness, 1.0))), 0.5)
    windows, earlier = _windows(n_warmup), None
    for index, length in enumerate(windows):
        last = index == len(windows) - 1
        depth = _EARLY_TREE_DEPTH if index < _EARLY_WINDOWS and not last else MAX_TREE_DEPTH
        trace, step_size = _trace(
            target, position, tuning._replace(max_tree_depth=depth), rng, length, 1, target_accept
        )
        position, metric = trace.positions[-1], tuning.metric
        if not last:
            recent = [trace] if earlier is None or index < _EARLY_WINDOWS else [earlier, trace]
            positions, gradients, _ = map(np.concatenate, zip(*recent, strict=True))
            metric = fisher_metric(positions, gradients, metric, diagonal=index < _EARLY_WINDOWS - 1)
        tuning, earlier = Tuning(metric, step_size), trace
    return position, tuning


def _windows(n_warmup: int) -> list[int]:
    """The lengths of the windows. The metric is estimated after each but the last."""
    final = math.ceil(_STEP_SIZE_SHARE * n_warmup)
    lengths, left, length = [], n_warmup - final, _FIRST_WINDOW
    while left >= _FIRST_WINDOW:
        following = round(length * _WINDOW_GROWTH)
        lengths.append(length if left >= length + following else left)
        left, length = left - lengths[-1], following
    return [*lengths, final + left] if n_warmup else []


def _trace(
    target: Target,
    position: Floats,
    tuning: Tuning,
    rng: np.random.Generator,
    n_draws: int,
    thin: int = 1,
    target_accept: float = 0.0,
) -> tuple[_Trace, float]:
    shape = (n_draws, len(position))
    trace = _Trace(np.empty(shape), np.empty(shape), np.zeros((n_draws, len(_STATS))))
    (lp,), (gradient,) = evaluate(target, position[None])
    tree, step_size = new_tree(position, gradient, tuning.max_tree_depth), float(tuning.step_size)
    return trace, _run(target, tree, lp, tuning.metric, step_size, float(target_accept), thin, rng, trace)


@kernel
def _run(
    target: Target,
    tree: Tree,
    lp: float,
    metric: Metric,
    step_size: float,
    target_accept: float,
    thin: int,
    rng: np.random.Generator,
    trace: _Trace,
) -> float:
    """Fill the trace, and return the step size. A positive ``target_accept`` tunes it on the way."""
    position, gradient = tree.points[DRAW, POSITION], tree.points[DRAW, GRADIENT]
    anchor = averaged = math.log(step_size)
    shortfall = 0.0
    for draw in range(len(trace.stats)):
        stats = trace.stats[draw]
        for _ in range(thin):
            info = transition(target, tree, metric, step_size, lp, rng)
            lp = info.lp
            stats[0], stats[1], stats[2], stats[3] = info.lp, info.energy, info.acceptance_rate, info.tree_depth
            stats[4], stats[5], stats[6] = info.n_steps, stats[5] + info.diverging, info.reached_max_tree_depth
        copy(position, trace.positions[draw])
        copy(gradient, trace.gradients[draw])
        if target_accept > 0:
            count = draw + 1.0
            shortfall += (target_accept - stats[2] - shortfall) / (count + 10.0)
            log_step_size = anchor - math.sqrt(count) / 0.1 * shortfall
            averaged += (log_step_size - averaged) * count**-0.75
            step_size = math.exp(log_step_size)
    return math.exp(averaged)
