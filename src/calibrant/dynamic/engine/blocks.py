"""The move for jumps, change points, mixtures and heavy tails. It updates one Markov parameter.

The series is cut into blocks, and the path is pinned at the end of each. Inside a block, the labels move with the
path integrated out under the sites, singly, in pairs, or by sliding a window of them in time. A sweep goes there
and back, which makes it reversible, so the new labels and a fresh path can be accepted by the true likelihood. One
pass of the likelihood serves all blocks, and each is accepted on its own, so a long series is as easy as a short one.
"""

import math
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.jit import kernel
from calibrant.dynamic.engine.calling import internal
from calibrant.dynamic.engine.density import chance_of, correction
from calibrant.dynamic.engine.records import (
    DECAY,
    DRIFT,
    HEAVY_TAILED,
    KIND,
    LABELLED,
    NO_LAW,
    ONE_CHANGE,
    PROBABILITY,
    SECOND,
    SPREAD,
    STABLE,
    UNLABELLED,
    ZERO,
    Model,
    Point,
    Sites,
    System,
)
from calibrant.dynamic.engine.system import law_to_correct, stable_factor

_PINNED = 1e100  # the precision of a known state
_N_SWEEPS, _N_SLIDES = 2, 2
_WIDEST_PAIR = 12  # steps

# Rows of the lines: the sites as observations; the state before each step given the past; the state at each step
# given that step and the future; and room to slide in.
_WEIGHT, _OBSERVED, _MEAN, _VARIANCE, _PRECISION, _TARGET, _SPARE = range(7)


class Track(NamedTuple):
    """One Markov parameter, with the labels that are being proposed."""

    first_label: int
    n_labels: int
    labelling: int
    components: Ints
    hypers: Floats
    gap_index: Ints
    table: Floats
    labels: Ints
    tails: Floats
    lines: Floats


@internal
@kernel(allocates=False)
def condition_sites(sites: Sites, factors: Floats, x: Floats, k: int, weight: float, lines: Floats) -> None:
    """Write parameter k's sites, given the other parameters, as one weighted observation for each step."""
    for t in range(len(x)):
        information, slope = factors[k] ** 2 * sites.information[t, k, k], factors[k] ** 2 * sites.slope[t, k]
        for j in range(x.shape[1]):
            if j != k:
                slope -= factors[k] * factors[j] * sites.information[t, k, j] * (x[t, j] - sites.centre[t, j])
        _set_site(lines, t, sites.centre[t, k], slope, information, weight)


@internal
@kernel(allocates=False)
def measure_sites(sites: Sites, slopes: Floats, k: int, side: float, weight: float, lines: Floats) -> None:
    """Write such observations from gradients on either side of the centres. The lower side comes first."""
    for t in range(len(slopes)):
        lower, upper = lines[_SPARE, t], slopes[t, k]
        lines[_SPARE, t] = upper
        if side > 0:
            slope, information = (lower + upper) / 2, (lower - upper) / (2 * sites.nudges[k])
            if not abs(information) < 1e100:
                slope = information = 0.0
            _set_site(lines, t, sites.centre[t, k], slope, information, weight)


@kernel(allocates=False, inline=True)
def _set_site(lines: Floats, t: int, centre: float, slope: float, information: float, weight: float) -> None:
    information = max(information, 1e-6 * slope * slope)  # keeps a linear site's observation finite
    lines[_WEIGHT, t] = weight * information
    lines[_OBSERVED, t] = centre + (slope / information if information > 0 else 0.0)


@internal
@kernel(allocates=False, fast=True, inline=True)
def _coefficients(track: Track, t: int, source: int) -> tuple[float, float, float, float]:
    """Step t's probability, decay, drift and spread, if it had the label of step ``source``."""
    row = track.table[track.gap_index[t], track.labels[source]]
    return row[PROBABILITY], row[DECAY], row[DRIFT], row[SPREAD] * track.tails[source, 2]


@internal
@kernel(allocates=False, fast=True, inline=True)
def _window_weight(track: Track, start: int, stop: int, shift: int) -> tuple[float, float]:
    """The block's likelihood if a window's labels slid by ``shift``: ``exp(-misfit / 2) / sqrt(volume)``."""
    lines = track.lines
    mean, variance, misfit, volume = lines[_MEAN, start], lines[_VARIANCE, start], 0.0, 1.0
    for t in range(start, stop):
        probability, decay, drift, spread = _coefficients(track, t, t + shift - (stop - start) * (t + shift >= stop))
        mean, variance = decay * mean + drift, decay * decay * variance + spread * spread
        row = _WEIGHT if t < stop - 1 else _PRECISION
        weight, error = lines[row, t], lines[row + 1, t] - mean
        if volume > 1e100:
            misfit, volume = misfit + math.log(volume), 1.0
        widening = 1 + weight * variance
        pull = weight * error / widening
        misfit, volume = misfit + pull * error, volume * widening / (probability * probability)
        mean, variance = mean + variance * pull, variance / widening
    return misfit, volume


@internal
@kernel(allocates=False, fast=True, inline=True)
def _change_label(track: Track, t: int, rng: np.random.Generator) -> None:
    tail, label = track.tails[t], track.labels[t]
    root, exponential, factor, odds = tail[0], tail[1], tail[2], 1.0
    misfit, volume = _window_weight(track, t, t + 1, ZERO)
    if track.labelling == HEAVY_TAILED:
        if rng.random() < 0.5:  # a uniform root proposes far more long steps than the prior does
            other = track.first_label + int(rng.random() * track.n_labels)
            tail[0], tail[1] = rng.random(), -math.log(1 - rng.random())
            odds = (tail[0] / root) ** 2
        else:  # a long step needs its scale adjusted, not replaced
            other, tail[0] = label, root * math.exp(1.2 * rng.random() - 0.6)
            odds = (tail[0] / root) ** 3 if tail[0] < 1 else 0.0
        alpha = track.hypers[track.components[other, SECOND]]
        tail[2] = stable_factor(alpha, tail[0], tail[1]) if odds and track.components[other, KIND] == STABLE else 1.0
    else:
        other = _other_label(track, label, rng)
    track.labels[t] = other
    new_misfit, new_volume = _window_weight(track, t, t + 1, ZERO)
    if not _barker(odds * _odds(misfit, volume, new_misfit, new_volume), rng):
        track.labels[t], tail[0], tail[1], tail[2] = label, root, exponential, factor


@internal
@kernel(allocates=False, fast=True, inline=True)
def _change_ends(track: Track, start: int, stop: int, rng: np.random.Generator) -> None:
    """Change a window's first and last labels together. A burst needs two jumps, and either alone fits badly."""
    labels = track.labels
    first, last = labels[start], labels[stop - 1]
    misfit, volume = _window_weight(track, start, stop, ZERO)
    labels[start], labels[stop - 1] = _other_label(track, first, rng), _other_label(track, last, rng)
    new_misfit, new_volume = _window_weight(track, start, stop, ZERO)
    if not _barker(_odds(misfit, volume, new_misfit, new_volume), rng):
        labels[start], labels[stop - 1] = first, last


@internal
@kernel(allocates=False, inline=True)
def _other_label(track: Track, label: int, rng: np.random.Generator) -> int:
    other = track.first_label + (int(rng.random() * (track.n_labels - 1)) if track.n_labels > 2 else 0)
    return other + (other >= label)


@kernel(allocates=False, fast=True, inline=True)
def _odds(misfit: float, volume: float, new_misfit: float, new_volume: float) -> float:
    """The ratio of two results of ``_window_weight``."""
    return math.exp((misfit - new_misfit) / 2) * math.sqrt(volume / new_volume)


@internal
@kernel(allocates=False, fast=True, inline=True)
def _barker(odds: float, rng: np.random.Generator) -> bool:
    """Accept by Barker's rule. Metropolis's would undo on the way back what was done on the way there."""
    return rng.random() < 1 / (1 + 1 / odds)


@internal
@kernel(allocates=False, fast=True, inline=True)
def _slide_labels(track: Track, start: int, stop: int, rng: np.random.Generator) -> None:
    width, alike = stop - start, track.labelling != HEAVY_TAILED
    for t in range(start + 1, stop):
        alike &= track.labels[t] == track.labels[start]
    if alike:
        return
    shift, misfit, volume = 0, 0.0, 0.0
    for attempt in range(_N_SLIDES + 1):
        distance = int(math.exp(rng.random() * math.log(width / 2 + 1))) if attempt else 0
        proposed = (shift + (distance if rng.random() < 0.5 else -distance)) % width
        new_misfit, new_volume = _window_weight(track, start, stop, proposed)
        if attempt == 0 or rng.random() < _odds(misfit, volume, new_misfit, new_volume):
            shift, misfit, volume = proposed, new_misfit, new_volume
    spare = track.lines[_SPARE]
    for part in range(0 if shift == 0 else 4 if track.labelling == HEAVY_TAILED else 1):
        for t in range(start, stop):
            spare[t] = track.tails[t, part - 1] if part else track.labels[t]
        for t in range(start, stop):
            if part:
                track.tails[t, part - 1] = spare[t + shift - width * (t + shift >= stop)]
            else:
                track.labels[t] = int(spare[t + shift - width * (t + shift >= stop)])


@internal
@kernel(allocates=False, fast=True)
def _sweep(
    track: Track, start: int, stop: int, width: int, phase: int, pairs: bool, forwards: bool, rng: np.random.Generator
) -> None:
    """Update a block's labels a window at a time, carrying what is known along. A width of 0 only carries."""
    lines, stride = track.lines, width or stop - start
    n_windows = (stop - start + phase + stride - 1) // stride
    for count in range(n_windows):
        edge = start - phase + stride * (count if forwards else n_windows - 1 - count)
        first, last = max(edge, start), min(edge + stride, stop)
        if width == 1 and first > 0:
            _change_label(track, first, rng)
        elif width > 1 and last - max(first, 1) > 1:
            if first == 0:  # step 0 keeps its label
                _carry_forwards(track, first)
            if pairs:
                _change_ends(track, max(first, 1), last, rng)
            else:
                _slide_labels(track, max(first, 1), last, rng)
        if forwards:
            for t in range(first, last):
                _carry_forwards(track, t)
            continue
        for t in range(last - 1, max(first - 1, start), -1):
            _, decay, drift, spread = _coefficients(track, t, t)
            passed = decay * lines[_PRECISION, t] / (1 + lines[_PRECISION, t] * spread * spread)
            precision = lines[_PRECISION, t - 1] = decay * passed + lines[_WEIGHT, t - 1]
            pull = passed * (lines[_TARGET, t] - drift) + lines[_WEIGHT, t - 1] * lines[_OBSERVED, t - 1]
            lines[_TARGET, t - 1] = pull / precision if precision > 0 else 0.0


@internal
@kernel(allocates=False, fast=True, inline=True)
def _carry_forwards(track: Track, t: int) -> None:
    lines = track.lines
    _, decay, drift, spread = _coefficients(track, t, t)
    mean, variance = decay * lines[_MEAN, t] + drift, decay * decay * lines[_VARIANCE, t] + spread * spread
    variance /= 1 + lines[_WEIGHT, t] * variance
    lines[_MEAN, t + 1] = mean + variance * lines[_WEIGHT, t] * (lines[_OBSERVED, t] - mean)
    lines[_VARIANCE, t + 1] = variance


@internal
@kernel(allocates=False)
def propose_blocks(
    model: Model, system: System, trial: Point, lines: Floats, k: int, length: int, phase: int, rng: np.random.Generator
) -> None:
    """Replace parameter k's labels in ``system`` and its path in ``trial``, block by block."""
    first_label, end, labelling = model.markov[k, 0] + 1, model.markov[k, 1], model.markov[k, 2]
    labels, tails, x, n_steps = system.labels[k], system.tails[k], trial.x, len(trial.x)
    track = Track(
        first_label,
        end - first_label,
        labelling,
        model.components,
        system.hypers,
        model.gap_index,
        system.table,
        labels,
        tails,
        lines,
    )
    for edge in range(-phase, n_steps, length):
        start, stop = max(edge, 0), min(edge + length, n_steps)
        pinned, rigid = stop < n_steps, True
        for t in range(start, stop):
            rigid &= _coefficients(track, t, t)[3] == 0
        if pinned and rigid:  # no jump can appear between equal ends, or vanish between unequal ones
            continue
        state, end_state = x[start - 1, k] if start else 0.0, x[stop - 1, k]
        lines[_MEAN, start], lines[_VARIANCE, start] = state, 0.0
        lines[_PRECISION, stop - 1] = _PINNED if pinned else lines[_WEIGHT, stop - 1]
        lines[_TARGET, stop - 1] = end_state if pinned else lines[_OBSERVED, stop - 1]
        width, offset, pairs = 0, 0, False
        for turn in range(1 if labelling == UNLABELLED else 1 + 2 * _N_SWEEPS):
            if turn % 2:
                luck = rng.random()
                pairs = labelling == LABELLED and luck < 0.25
                width = int(2 * (_WIDEST_PAIR / 2 if pairs else stop - start + 1.0) ** rng.random())
                if labelling == ONE_CHANGE:
                    width = 4 * (stop - start)
                elif luck > (0.65 if labelling == LABELLED else 0.5):
                    width = 1
                offset = int(rng.random() * width)
            _sweep(track, start, stop, width, offset, pairs, turn % 2 == 1, rng)
        for t in range(start, stop):
            _, decay, drift, spread = _coefficients(track, t, t)
            state, reach = decay * state + drift, spread * lines[_PRECISION, t]
            variance = 1 / (1 + spread * reach)
            noise = variance * reach * (lines[_TARGET, t] - state) + math.sqrt(variance) * rng.standard_normal()
            state = x[t, k] = state + spread * noise
            trial.noise[model.n_constants + t * (len(model.noises) - model.n_constants) + k] = noise


@internal
@kernel(allocates=False)
def accept_blocks(
    model: Model,
    system: System,
    point: Point,
    proposed: System,
    trial: Point,
    lines: Floats,
    k: int,
    length: int,
    phase: int,
    exact: float,
    rng: np.random.Generator,
) -> float:
    """Accept each block by what its sites left out. Return the mean chance of acceptance over the steps."""
    n_steps, n_recursions, accepted = len(point.x), len(model.noises) - model.n_constants, 0.0
    for edge in range(-phase, n_steps, length):
        start, stop, log_ratio = max(edge, 0), min(edge + length, n_steps), 0.0
        for t in range(start, stop):
            old, new, index = point.x[t, k], trial.x[t, k], model.n_constants + t * n_recursions + k
            log_ratio += trial.scores[t] - point.scores[t]
            log_ratio += lines[_WEIGHT, t] * (new - old) * ((new + old) / 2 - lines[_OBSERVED, t])
            for sign, label, noise in (
                (-exact, system.labels[k, t], point.noise[index]),
                (exact, proposed.labels[k, t], trial.noise[index]),
            ):
                law = law_to_correct(model.components, model.laws, label)
                if law != NO_LAW and exact > 0:
                    log_ratio += sign * correction(model.laws[law], noise)[0]
        chance = chance_of(log_ratio)
        accepted += chance * (stop - start) / n_steps
        if rng.random() < chance:
            for t in range(start, stop):
                index = model.n_constants + t * n_recursions + k
                point.x[t, k], point.noise[index], point.scores[t] = trial.x[t, k], trial.noise[index], trial.scores[t]
                system.labels[k, t] = proposed.labels[k, t]
                for part in range(3):
                    system.tails[k, t, part] = proposed.tails[k, t, part]
    return accepted
