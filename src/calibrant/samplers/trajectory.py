"""One step of the No-U-Turn sampler, with multinomial selection and no recursion.

A trajectory doubles, forwards or backwards at random, until it or any of its halves, quarters and so on turns
back on itself. Finished stretches wait on a stack and merge like the digits of a binary counter. Momenta are in
whitened coordinates. Only ``transition`` sees the target, so little is compiled again for a new model.
"""

import math
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.copying import copy
from calibrant.core.jit import kernel
from calibrant.samplers.metric import Metric, stretch
from calibrant.samplers.targets import Target

MAX_ENERGY_ERROR = 1000.0

# Points: the chain's state, the end that is growing, the other end, and the newest half's candidate.
DRAW, TIP, FAR_END, CANDIDATE = range(4)
# What a point holds. The force is the whitened gradient.
POSITION, GRADIENT, FORCE, MOMENTUM = range(4)
# What the stack holds of a stretch: the momenta at its ends, in the order of integration, and the sum of all.
FIRST, LAST, SUM = range(3)


class Tree(NamedTuple):
    """The working memory of a trajectory."""

    points: Floats  # (4, 4, dimension)
    stack: Floats  # (max depth + 1, 3, dimension); the bottom entry is the trajectory accepted so far
    velocity: Floats


class StepInfo(NamedTuple):
    """What one step records."""

    lp: float
    energy: float
    acceptance_rate: float
    tree_depth: int
    n_steps: int
    diverging: bool
    reached_max_tree_depth: bool


def new_tree(position: Floats, gradient: Floats, max_tree_depth: int) -> Tree:
    """Memory for trajectories that start from this position."""
    n_dims = len(position)
    tree = Tree(np.zeros((4, 4, n_dims)), np.zeros((max_tree_depth + 1, 3, n_dims)), np.zeros(n_dims))
    tree.points[DRAW, POSITION], tree.points[DRAW, GRADIENT] = position, gradient
    return tree


@kernel(allocates=False)
def transition(
    target: Target, tree: Tree, metric: Metric, step_size: float, lp: float, rng: np.random.Generator
) -> StepInfo:
    """Move the tree's ``DRAW``, whose log density is ``lp`` and whose gradient is up to date."""
    points, max_depth = tree.points, len(tree.stack) - 1
    start_energy = _launch(tree, metric, rng) - lp
    energy = candidate_energy = start_energy
    candidate_lp, log_weight, acceptance = lp, 0.0, 0.0
    depth = n_steps = 0
    turned = diverging = False
    while depth < max_depth and not (turned or diverging):
        if rng.random() < 0.5:
            step_size = -step_size
            _turn_round(tree)
        half_log_weight = -math.inf
        for leaf in range(1 << depth):
            _kick_and_drift(tree, metric, step_size)
            tip_lp = target.log_density(points[TIP, POSITION], points[TIP, GRADIENT])
            error = _kick(tree, metric, step_size) - tip_lp - start_energy
            n_steps += 1
            diverging = not -math.inf < error < MAX_ENERGY_ERROR
            if diverging:
                break
            acceptance += math.exp(min(0.0, -error))
            half_log_weight = _log_add(half_log_weight, -error)
            if rng.random() < math.exp(-error - half_log_weight):
                _copy_point(points[CANDIDATE], points[TIP])
                candidate_lp, candidate_energy = tip_lp, start_energy + error
            turned = _push_turns(tree, leaf)
            if turned:
                break
        if not (turned or diverging):
            # Favouring the new half over the old keeps the posterior, and moves further.
            if rng.random() < math.exp(half_log_weight - log_weight):
                _copy_point(points[DRAW], points[CANDIDATE])
                lp, energy = candidate_lp, candidate_energy
            log_weight = _log_add(log_weight, half_log_weight)
            turned = _merge_turns(tree.stack[0], tree.stack[1])
            depth += 1
    return StepInfo(lp, energy, acceptance / n_steps, depth, n_steps, diverging, not (turned or diverging))


@kernel(allocates=False)
def _launch(tree: Tree, metric: Metric, rng: np.random.Generator) -> float:
    """Start a trajectory with a fresh momentum, and return its kinetic energy."""
    tip = tree.points[TIP]
    _copy_point(tip, tree.points[DRAW])
    for i in range(tip.shape[1]):
        tip[MOMENTUM, i] = rng.standard_normal()
        for part in range(3):
            tree.stack[0, part, i] = tip[MOMENTUM, i]
    kinetic = _kick(tree, metric, 0.0)
    for part in range(4):
        copy(tip[part], tree.points[FAR_END, part])
    return kinetic


@kernel(fast=True, allocates=False)
def _kick_and_drift(tree: Tree, metric: Metric, step_size: float) -> None:
    tip, velocity = tree.points[TIP], tree.velocity
    for i in range(len(velocity)):
        tip[MOMENTUM, i] += 0.5 * step_size * tip[FORCE, i]
        velocity[i] = tip[MOMENTUM, i]
    stretch(metric, velocity)
    for i in range(len(velocity)):
        tip[POSITION, i] += step_size * metric.scales[i] * velocity[i]


@kernel(fast=True, allocates=False)
def _kick(tree: Tree, metric: Metric, step_size: float) -> float:
    """Finish a leapfrog step with the tip's new gradient, and return the kinetic energy."""
    tip, kinetic = tree.points[TIP], 0.0
    for i in range(tip.shape[1]):
        tip[FORCE, i] = metric.scales[i] * tip[GRADIENT, i]
    stretch(metric, tip[FORCE])
    for i in range(tip.shape[1]):
        tip[MOMENTUM, i] += 0.5 * step_size * tip[FORCE, i]
        kinetic += 0.5 * tip[MOMENTUM, i] ** 2
    return kinetic


@kernel(allocates=False)
def _turn_round(tree: Tree) -> None:
    points, whole = tree.points, tree.stack[0]
    for i in range(whole.shape[1]):
        whole[FIRST, i], whole[LAST, i] = whole[LAST, i], whole[FIRST, i]
        for part in range(4):
            points[TIP, part, i], points[FAR_END, part, i] = points[FAR_END, part, i], points[TIP, part, i]


@kernel(allocates=False)
def _push_turns(tree: Tree, leaf: int) -> bool:
    """Put the tip on the stack, merge the stretches that it completes, and say whether one of them turns."""
    top, digits = 1, leaf
    while digits:
        top += digits & 1
        digits >>= 1
    for part in range(3):
        copy(tree.points[TIP, MOMENTUM], tree.stack[top, part])
    while leaf & 1:
        if _merge_turns(tree.stack[top - 1], tree.stack[top]):
            return True
        top -= 1
        leaf >>= 1
    return False


@kernel(fast=True, allocates=False)
def _merge_turns(older: Floats, newer: Floats) -> bool:
    """Extend the older stretch by the newer, and say whether the result turns.

    Each is also tested with the nearest point of the other, which catches a turn of almost a whole period.
    """
    start = end = older_start = older_end = newer_start = newer_end = 0.0
    for i in range(older.shape[1]):
        whole = older[SUM, i] + newer[SUM, i]
        older_and_one, newer_and_one = older[SUM, i] + newer[FIRST, i], newer[SUM, i] + older[LAST, i]
        start += whole * older[FIRST, i]
        end += whole * newer[LAST, i]
        older_start += older_and_one * older[FIRST, i]
        older_end += older_and_one * newer[FIRST, i]
        newer_start += newer_and_one * older[LAST, i]
        newer_end += newer_and_one * newer[LAST, i]
        older[SUM, i], older[LAST, i] = whole, newer[LAST, i]
    return min(start, end, older_start, older_end, newer_start, newer_end) <= 0.0


@kernel(allocates=False)
def _copy_point(destination: Floats, source: Floats) -> None:
    for i in range(source.shape[1]):
        destination[POSITION, i], destination[GRADIENT, i] = source[POSITION, i], source[GRADIENT, i]


@kernel(allocates=False)
def _log_add(first: float, second: float) -> float:
    return max(first, second) + math.log1p(math.exp(-abs(first - second)))
