"""The move for jumps, change points, mixtures and heavy tails. It updates one Markov parameter.

The series is cut into blocks, and the path is pinned at the end of each. Inside a block, the labels move with the
path integrated out under the sites, singly or a window of them at a time. A sweep goes there and back,
which makes it reversible, so the new labels and a fresh path can be accepted by the true likelihood. One pass of
the likelihood serves all blocks, and each is accepted on its own, so a long series is as easy as a short one.
"""

import math
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.jit import kernel
from calibrant.dynamic.engine.density import chance_of, correction
from calibrant.dynamic.engine.levels import UNDERFLOW, is_level, odds_of_jump
from calibrant.dynamic.engine.records import (
    DECAY,
    DRIFT,
    HEAVY_TAILED,
    KIND,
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
from calibrant.dynamic.engine.system import law_to_correct, noise_index, stable_factor

_PINNED = 1e100  # the precision of a known state
_N_SWEEPS, _N_SLIDES = 2, 2

# Rows of the lines: the sites as observations; the state before each step given the past; the state at each step
# given that step and the future; and room to work in.
_WEIGHT, _OBSERVED, _MEAN, _VARIANCE, _PRECISION, _TARGET, _SPARE, _SECOND_SPARE = range(8)


class Track(NamedTuple):
    """One Markov parameter, with the labels that are being proposed."""

    first_label: int
    n_labels: int
    labelling: int
    is_level: bool
    components: Ints
    hypers: Floats
    gap_index: Ints
    table: Floats
    labels: Ints
    tails: Floats
    lines: Floats


class _Pool(NamedTuple):
    """Weighted observations of one level."""

    weight: float
    mean: float
    scatter: float


@kernel(allocates=False, internal=True)
def condition_sites(sites: Sites, factors: Floats, x: Floats, k: int, weight: float, lines: Floats) -> None:
    """Write parameter k's sites, given the other parameters, as one weighted observation for each step."""
    for t in range(len(x)):
        information, slope = factors[k] ** 2 * sites.information[t, k, k], factors[k] ** 2 * sites.slope[t, k]
        for j in range(x.shape[1]):
            if j != k:
                slope -= factors[k] * factors[j] * sites.information[t, k, j] * (x[t, j] - sites.centre[t, j])
        _set_site(lines, t, sites.centre[t, k], slope, information, weight)


@kernel(allocates=False, internal=True)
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


@kernel(allocates=False, fast=True, inline=True, internal=True)
def _coefficients(track: Track, t: int, source: int) -> tuple[float, float, float, float]:
    """Step t's probability, decay, drift and spread, if it had the label of step ``source``."""
    row = track.table[track.gap_index[t], track.labels[source]]
    return row[PROBABILITY], row[DECAY], row[DRIFT], row[SPREAD] * track.tails[source, 2]


@kernel(allocates=False, fast=True, inline=True, internal=True)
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


@kernel(allocates=False, fast=True, inline=True, internal=True)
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
        other = track.first_label + (int(rng.random() * (track.n_labels - 1)) if track.n_labels > 2 else 0)
        other += other >= label
    track.labels[t] = other
    new_misfit, new_volume = _window_weight(track, t, t + 1, ZERO)
    odds *= _odds(misfit, volume, new_misfit, new_volume)
    # Barker's rule: always accepting would undo on the way back what was done on the way there.
    if not rng.random() < 1 / (1 + 1 / odds):
        track.labels[t], tail[0], tail[1], tail[2] = label, root, exponential, factor


@kernel(allocates=False, fast=True, inline=True)
def _odds(misfit: float, volume: float, new_misfit: float, new_volume: float) -> float:
    """The ratio of two results of ``_window_weight``."""
    return math.exp((misfit - new_misfit) / 2) * math.sqrt(volume / new_volume)


@kernel(allocates=False, fast=True, inline=True, internal=True)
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


@kernel(allocates=False, fast=True, internal=True)
def _place_jump(track: Track, start: int, stop: int, rng: np.random.Generator) -> bool:
    """Draw whether and where a window has a jump, if its path is level but for one at most. Say whether it was."""
    stay, fresh, labels, lines = track.first_label, track.first_label + 1, track.labels, track.lines
    if not track.is_level:
        return False
    n_jumps = 0
    for t in range(start, stop):
        n_jumps += labels[t] == fresh
    if n_jumps > 1 or (n_jumps == 0 and track.labelling == ONE_CHANGE):
        return False
    # Entry t is for a jump at step t, and the entry after the window is for none.
    misfits, odds, law = lines[_SPARE], lines[_SECOND_SPARE], track.table[0, fresh]
    pool = _Pool(0.0, 0.0, 0.0)
    for t in range(stop - 1, start - 1, -1):
        pool = _pooled(pool, lines, _WEIGHT if t < stop - 1 else _PRECISION, t)
        misfits[t], odds[t] = _level_weight(pool, law[DRIFT], law[SPREAD] ** 2)
    misfits[stop], odds[stop] = math.inf if track.labelling == ONE_CHANGE else 0.0, 1.0
    pool, least = _Pool(0.0, 0.0, 0.0), math.inf
    for t in range(start, stop + 1):
        misfit, volume = _level_weight(pool, lines[_MEAN, start], lines[_VARIANCE, start])
        misfits[t], odds[t] = misfits[t] + misfit, 1 / math.sqrt(odds[t] * volume)
        least = min(least, misfits[t])
        if t < stop:
            odds[t] *= odds_of_jump(track.table, track.gap_index[t], fresh)
            pool = _pooled(pool, lines, _WEIGHT if t < stop - 1 else _PRECISION, t)
    total = 0.0
    for t in range(start, stop + 1):
        if misfits[t] - least < 2 * UNDERFLOW:
            total += odds[t] * math.exp((least - misfits[t]) / 2)
        odds[t] = total
    if 0 < total < math.inf:
        place, below = total * rng.random(), 0.0
        for t in range(start, stop):
            labels[t], below = fresh if below <= place < odds[t] else stay, odds[t]
    return True


@kernel(allocates=False, fast=True, inline=True, internal=True)
def _pooled(pool: _Pool, lines: Floats, row: int, t: int) -> _Pool:
    """The pool with one more observation, whose weight is in this row and whose value is in the next."""
    weight, error = lines[row, t], lines[row + 1, t] - pool.mean
    share = weight / (pool.weight + weight) if weight > 0 else 0.0
    return _Pool(pool.weight + weight, pool.mean + share * error, pool.scatter + share * pool.weight * error * error)


@kernel(allocates=False, fast=True, inline=True, internal=True)
def _level_weight(pool: _Pool, mean: float, variance: float) -> tuple[float, float]:
    """A pool's misfit and volume, as in ``_window_weight``, if its level has this Gaussian law."""
    volume = 1 + pool.weight * variance
    return pool.scatter + pool.weight * (pool.mean - mean) ** 2 / volume, volume


@kernel(allocates=False, fast=True, internal=True)
def _sweep(
    track: Track, start: int, stop: int, width: int, phase: int, forwards: bool, rng: np.random.Generator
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
            if not _place_jump(track, max(first, 1), last, rng):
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


@kernel(allocates=False, fast=True, inline=True, internal=True)
def _carry_forwards(track: Track, t: int) -> None:
    lines = track.lines
    _, decay, drift, spread = _coefficients(track, t, t)
    mean, variance = decay * lines[_MEAN, t] + drift, decay * decay * lines[_VARIANCE, t] + spread * spread
    variance /= 1 + lines[_WEIGHT, t] * variance
    lines[_MEAN, t + 1] = mean + variance * lines[_WEIGHT, t] * (lines[_OBSERVED, t] - mean)
    lines[_VARIANCE, t + 1] = variance


@kernel(allocates=False, internal=True)
def _choose_width(track: Track, length: int, rng: np.random.Generator) -> int:
    """The width of a sweep's windows. Level paths lean to wide ones, which add and remove their jumps too."""
    if track.labelling == ONE_CHANGE:
        return 4 * length
    if rng.random() < (0.25 if track.is_level else 0.5):
        return 1
    return int(2 * (length + 1.0) ** (math.sqrt(rng.random()) if track.is_level else rng.random()))


@kernel(allocates=False, internal=True)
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
        is_level(model.markov, model.components, k),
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
        width = offset = 0
        for turn in range(1 if labelling == UNLABELLED else 3 if labelling == ONE_CHANGE else 1 + 2 * _N_SWEEPS):
            if turn % 2:
                width = _choose_width(track, stop - start, rng)
                offset = int(rng.random() * width)
            _sweep(track, start, stop, width, offset, turn % 2 == 1, rng)
        for t in range(start, stop):
            _, decay, drift, spread = _coefficients(track, t, t)
            state, reach = decay * state + drift, spread * lines[_PRECISION, t]
            variance = 1 / (1 + spread * reach)
            noise = variance * reach * (lines[_TARGET, t] - state) + math.sqrt(variance) * rng.standard_normal()
            state = x[t, k] = state + spread * noise
            trial.noise[noise_index(model, k, t)] = noise


@kernel(allocates=False, internal=True)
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
    n_steps, accepted = len(point.x), 0.0
    for edge in range(-phase, n_steps, length):
        start, stop, log_ratio = max(edge, 0), min(edge + length, n_steps), 0.0
        for t in range(start, stop):
            old, new, index = point.x[t, k], trial.x[t, k], noise_index(model, k, t)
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
                index = noise_index(model, k, t)
                point.x[t, k], point.noise[index], point.scores[t] = trial.x[t, k], trial.noise[index], trial.scores[t]
                system.labels[k, t] = proposed.labels[k, t]
                for part in range(3):
                    system.tails[k, t, part] = proposed.tails[k, t, part]
    return accepted
