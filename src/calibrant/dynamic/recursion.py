"""A Gaussian process as a recursion, so that its cost is linear in the number of steps.

Every kernel here has the form ``K(t, s) = u(t) . A(t - s) v(s)`` for a small sparse matrix ``A``: sums put the
matrices side by side, and products take their Kronecker product. The Cholesky factor of such a covariance is the
recursion ``state = A state + loading * e`` and ``x = u . state``, with one standard normal ``e`` for each step.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple, cast

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.distributions import Distribution
from calibrant.core.errors import InputError
from calibrant.core.jit import kernel
from calibrant.dynamic.smooth import Kernel, KernelPair, KernelSum, Linear, Matern, Periodic
from calibrant.dynamic.transition import Settings, Stepper

MAX_STATES = 200
MAX_HARMONICS = 40
JITTER = 1e-8  # white noise, as a share of the variance, which keeps the factor stable
KERNEL_ERROR = 1e-5

_SQUARED_EXPONENTIAL, _PERIODIC, _MATERN, _LINEAR = range(4)
_ZERO, _ONE = 0, 1  # the places of these constants in the table
_UPRIGHT = cast(bool, np.False_)  # a literal would compile its own copy of sandwich

# exp(-lag^2 / 2) is within 1.1e-5 of the real part of sum(weight * exp(-rate * lag)). These were fitted by least
# squares as the autocorrelation of a filter, which makes them positive definite.
_WEIGHTS = np.array(
    [
        -1.7331265931375253 + 0.2565282902679205j,
        2.643386277306203 - 5.021877197417637j,
        0.08974031583132262 - 0.0716157478130776j,
    ]
)
_RATES = np.array(
    [
        1.9924695412679254 - 1.6326625455982848j,
        2.0174441184296708 - 0.5331023317699523j,
        1.9266731972318436 + 2.8741216914344276j,
    ]
)


class Form(NamedTuple):
    """A kernel's ``A``, ``u`` and ``v``. Each entry is the product of numbers that its factors write in a table."""

    factors: Ints  # (factor, 4): kind, order, first hyperparameter, first place in the table
    entries: Ints  # (entry of A, 2 + factor): row, column, places
    left: Ints  # (state, factor): the places of u. The last state is the jitter.
    right: Ints  # (state, factor): the places of v
    table_size: int


class Work(NamedTuple):
    """What the recursion carries from step to step."""

    table: Floats
    explained: Floats  # (state, state): the covariance of the state
    scratch: Floats  # (state, state)


class _Block(NamedTuple):
    entries: list[tuple[int, ...]]
    left: list[tuple[int, ...]]
    right: list[tuple[int, ...]]


def form_of(covariance: Kernel) -> Form:
    """Lay out a kernel's recursion."""
    factors, blocks, first_hyper, place = [], [], 0, 2
    for factor in covariance.factors:
        kind, order, size, block = _simple_block(factor, place)
        factors.append((kind, order, first_hyper, place))
        blocks.append(block)
        first_hyper, place = first_hyper + len(factor.hyperparameters), place + size
    whole = _combine(covariance, iter(blocks))

    def padded(rows: list[tuple[int, ...]], width: int) -> Ints:
        return np.array([row + (_ONE,) * (width - len(row)) for row in rows], dtype=np.int64)

    width = len(factors)
    left, right = padded([*whole.left, (_ONE,)], width), padded([*whole.right, (_ZERO,)], width)
    return Form(np.array(factors, dtype=np.int64), padded(whole.entries, 2 + width), left, right, place)


def _simple_block(factor: Kernel, at: int) -> tuple[int, int, int, _Block]:
    """A factor's kind, order, room in the table, and block."""
    if isinstance(factor, Linear):
        return _LINEAR, 1, 2, _Block([(0, 0, _ONE)], [(at,)], [(at + 1,)])
    block = _Block([], [], [])
    if isinstance(factor, Matern):
        order = round(factor.nu + 0.5)
        for i in range(order):
            block.entries.extend((i, j, at + j - i) for j in range(i, order))
            block.left.append((_ZERO if i else _ONE,))
            block.right.append((at + 3 + i,))
        return _MATERN, order, 6, block
    order = _n_harmonics(factor) + 1 if isinstance(factor, Periodic) else len(_RATES)
    for wave in range(order):  # each is a damped rotation, stored as cos, sin, -sin and the two entries of v
        i, cos = 2 * wave, at + 5 * wave
        block.entries.extend([(i, i, cos), (i, i + 1, cos + 2), (i + 1, i, cos + 1), (i + 1, i + 1, cos)])
        block.left.extend([(_ONE,), (_ZERO,)])
        block.right.extend([(cos + 3,), (cos + 4,)])
    return _PERIODIC if isinstance(factor, Periodic) else _SQUARED_EXPONENTIAL, order, 5 * order, block


def _n_harmonics(factor: Periodic) -> int:
    from scipy.special import ive

    length = float(factor.length.quantile(0.001)) if isinstance(factor.length, Distribution) else factor.length
    left_out = 1 + ive(0, length**-2) - 2 * np.cumsum(ive(np.arange(MAX_HARMONICS + 1), length**-2))
    if not left_out[-1] < KERNEL_ERROR:
        raise InputError(
            f"Periodic: a length of {length:.2g} needs more than {MAX_HARMONICS} harmonics. Keep the length above "
            "0.12, for example with 0.3 + HalfNormal(1)."
        )
    return int(np.argmax(left_out < KERNEL_ERROR))


def _combine(covariance: Kernel, blocks: Iterator[_Block]) -> _Block:
    if not isinstance(covariance, KernelPair):
        return next(blocks)
    first, second = _combine(covariance.left, blocks), _combine(covariance.right, blocks)
    m, n = len(first.left), len(second.left)
    if (size := m + n if isinstance(covariance, KernelSum) else m * n) > MAX_STATES:
        raise InputError(
            f"This kernel needs {size} states, past the limit of {MAX_STATES}. Multiply fewer kernels, use Matern "
            "in place of SquaredExponential, or give Periodic a greater length."
        )
    if isinstance(covariance, KernelSum):
        moved = [(row + m, column + m, *places) for row, column, *places in second.entries]
        return _Block(first.entries + moved, first.left + second.left, first.right + second.right)
    return _Block(
        [(a[0] * n + b[0], a[1] * n + b[1], *a[2:], *b[2:]) for a, b in product(first.entries, second.entries)],
        [a + b for a, b in product(first.left, second.left)],
        [a + b for a, b in product(first.right, second.right)],
    )


@kernel(allocates=False)
def _fill_table(factors: Ints, hypers: Floats, times: Floats, step: int, table: Floats) -> None:
    """Write what has changed since the step before."""
    gap = times[step] - times[step - 1] if step else 0.0
    same_gap = step > 1 and gap == times[step - 1] - times[step - 2]
    table[_ZERO], table[_ONE] = 0.0, 1.0
    for f in range(len(factors)):
        kind, order, first, at = factors[f, 0], factors[f, 1], factors[f, 2], factors[f, 3]
        variance, length = hypers[first] ** 2, hypers[first + 1]
        if kind == _LINEAR:
            table[at] = times[step] - times[0] - hypers[first + 1]
            table[at + 1] = variance * table[at]
        elif same_gap:
            continue
        elif kind == _MATERN:
            lag = math.sqrt(2.0 * order - 1) * gap / length
            table[at] = math.exp(-lag)
            table[at + 1], table[at + 2] = table[at] * lag, table[at] * lag * lag / 2
            table[at + 3], table[at + 4], table[at + 5] = variance, variance, variance * 2 / 3
        else:
            for wave in range(order):
                cos = at + 5 * wave
                if kind == _PERIODIC:
                    damping, angle = 1.0, 2 * math.pi * wave * gap / hypers[first + 2]
                    if step == 0:
                        table[cos + 3], table[cos + 4] = variance * _harmonic_weight(wave, length), 0.0
                else:
                    damping, angle = math.exp(-_RATES[wave].real * gap / length), _RATES[wave].imag * gap / length
                    table[cos + 3], table[cos + 4] = variance * _WEIGHTS[wave].real, -variance * _WEIGHTS[wave].imag
                table[cos], table[cos + 1] = damping * math.cos(angle), damping * math.sin(angle)
                table[cos + 2] = -table[cos + 1]


@kernel(allocates=False)
def _harmonic_weight(wave: int, length: float) -> float:
    """A Fourier coefficient of the periodic kernel, by the midpoint rule."""
    total, n_nodes = 0.0, 2 * MAX_HARMONICS
    for node in range(n_nodes):
        angle = math.pi * (node + 0.5) / n_nodes
        total += math.exp((math.cos(angle) - 1) / length**2) * math.cos(wave * angle)
    return max(total, 0.0) * (2 if wave else 1) / n_nodes


@kernel(allocates=False)
def recurse(
    form: Form, hypers: Floats, times: Floats, step: int, work: Work, matrix: Floats, loading: Floats, readout: Floats
) -> None:
    """Fill in one step's entries of ``A``, its loading, and ``u``. Steps come in order, from 0."""
    table, explained, scratch, n = work.table, work.explained, work.scratch, len(form.left)
    _fill_table(form.factors, hypers, times, step, table)
    for j in range(len(form.entries)):
        matrix[j] = 1.0
        for f in range(len(form.factors)):
            matrix[j] *= table[form.entries[j, 2 + f]]
    variance = 0.0
    for i in range(n):
        readout[i] = loading[i] = 1.0
        for f in range(len(form.factors)):
            readout[i] *= table[form.left[i, f]]
            loading[i] *= table[form.right[i, f]]
        variance += readout[i] * loading[i]
    loading[n - 1] = jitter = JITTER * variance + 1e-200

    sandwich(form.entries, matrix if step else matrix[:0], _UPRIGHT, explained, scratch, n)
    surprise = 0.0
    for i in range(n):
        for j in range(n):
            loading[i] -= explained[i, j] * readout[j]
        surprise += readout[i] * loading[i]
    scale = 1 / math.sqrt(max(surprise, jitter))
    for i in range(n):
        loading[i] *= scale
    for i in range(n):
        for j in range(n):
            explained[i, j] += loading[i] * loading[j]


@kernel(allocates=False, fast=True, inline=True)
def sandwich(entries: Ints, matrix: Floats, transposed: bool, symmetric: Floats, scratch: Floats, n: int) -> None:
    """Replace ``S`` by ``A S A'``, or by ``A' S A`` if ``transposed``, for a sparse ``A`` of ``n`` states."""
    side = int(transposed)
    for i in range(n):
        for j in range(n):
            scratch[i, j] = 0.0
    for entry in range(len(matrix)):
        row, column, value = entries[entry, side], entries[entry, 1 - side], matrix[entry]
        for j in range(n):
            scratch[row, j] += value * symmetric[column, j]
    for i in range(n):
        for j in range(n):
            symmetric[i, j] = 0.0
    for entry in range(len(matrix)):
        row, column, value = entries[entry, side], entries[entry, 1 - side], matrix[entry]
        for j in range(n):
            symmetric[row, j] += value * scratch[j, column]


@kernel
def _advance(
    form: Form, hypers: Floats, times: Floats, step: int, works: Work, states: Floats, values: Floats, given: bool
) -> None:
    """Move ``(draw, particle, state)`` on a step. ``values`` are given, or are noise that becomes the values."""
    n = len(form.left)
    matrix, loading, readout, moved = np.empty(len(form.entries)), np.empty(n), np.empty(n), np.empty(n)
    for draw in range(len(states)):
        work = Work(works.table[draw], works.explained[draw], works.scratch)
        recurse(form, hypers[draw], times, step, work, matrix, loading, readout)
        for particle in range(states.shape[1]):
            state, expected, sd = states[draw, particle], 0.0, 0.0
            for i in range(n):
                moved[i] = 0.0
            for j in range(len(matrix)):
                moved[form.entries[j, 0]] += matrix[j] * state[form.entries[j, 1]]
            for i in range(n):
                expected += readout[i] * moved[i]
                sd += readout[i] * loading[i]
            noise = (values[draw, particle] - expected) / sd if given else values[draw, particle]
            values[draw, particle] = expected + sd * noise
            for i in range(n):
                state[i] = moved[i] + loading[i] * noise


def process_stepper(covariance: Kernel, settings: Settings, times: Floats, past: Floats) -> Stepper:
    """Continue the unbounded paths ``past`` of a Gaussian process."""
    form, n_draws, clock = form_of(covariance), len(past), np.array(times, dtype=np.float64)
    n = len(form.left)
    hypers = np.hstack([np.full((n_draws, 1), settings[name]) for name in covariance.hyperparameters])
    works = Work(np.empty((n_draws, form.table_size)), np.empty((n_draws, n, n)), np.empty((n, n)))
    start = np.zeros((n_draws, 1, n))
    for step in range(past.shape[1]):
        _advance(form, hypers, clock, step, works, start, past[:, step : step + 1] - settings["mean"], True)

    def advance(state: Floats, step: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        state, values = np.array(state, order="C"), rng.standard_normal(state.shape[:2])
        _advance(form, hypers, clock, step, works, state, values, False)
        return state, values + settings["mean"]

    return Stepper(start, advance)
