"""The arrays that the engine's kernels work on. They have the same numba types for every model.

The unknown parameters are ordered: Markov transitions, Gaussian processes, then polynomials and shared ones. Each
owns a run of *states*; Markov parameter k owns state k alone. The noise is one flat vector: first a number for
each constant, then one for each step of each Markov transition or process.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.dynamic.observations.likelihood import Likelihood

# The kinds of component. Each gives the next state as decay * state + drift + spread * noise.
WALK, AUTOREGRESSION, REVERSION, STABLE, STAY, FRESH, FIXED = range(7)
# Columns of Model.components: the kind, three hyperparameters, a run of stick-breaking weights, and a law.
KIND, FIRST, SECOND, THIRD, FIRST_STICK, OWN_STICK, LAW = range(7)
# Columns of System.table.
PROBABILITY, DECAY, DRIFT, SPREAD = range(4)
# Columns of Model.laws, after the packed distribution: a Gaussian like it, and whether it is on its free coordinate.
LAW_MEAN, LAW_SD, LAW_IS_FREE = 6, 7, 8
# How a Markov parameter's labels vary.
UNLABELLED, LABELLED, HEAVY_TAILED, ONE_CHANGE = range(4)
NO_LAW = -1
# The first moves of Tuning.
HAMILTONIAN, INDEPENDENT, FIRST_RANDOM_STEP = range(3)
# numba compiles a callee anew for each literal argument, but not for these.
YES, NO, ZERO = cast(bool, np.True_), cast(bool, np.False_), cast(int, np.int64(0))


class Routines(NamedTuple):
    """The addresses of the kernels that suit one model. One that it does not need is 0."""

    factorise: int = 0
    trace: int = 0
    kick: int = 0
    observe: int = 0
    relabel: int = 0
    fill_processes: int = 0
    move_blocks: int = 0


class Model(NamedTuple):
    """A prior and a series, laid out for kernels."""

    routines: Routines
    likelihood: Likelihood
    gaps: Floats  # the distinct time gaps. The first is infinite, and comes before step 0.
    gap_index: Ints  # (step,)
    laws: Floats  # (law, 9); the first are those of the inferred hyperparameters
    inferred: Ints  # the places of those in System.hypers
    parameters: Ints  # (parameter, 2): its column in the likelihood, and the law whose free coordinate it is on
    links: Floats  # (parameter, 4): its bounds, then the lowest and highest value to report
    owners: Ints  # (state,): the parameter that it adds to
    noises: Ints  # (constant or recursion, 2): the run of states that its noise moves
    n_constants: int
    entries: Ints  # (entry, 2): row and column in the matrix that carries the states on a step
    markov: Ints  # (Markov parameter, 3): its run of components, of which the first serves step 0, and its labelling
    components: Ints  # (component, 7)
    scales: Ints  # (noise scale, 2): its place in System.hypers, and its column in the likelihood
    powers: Floats  # (noise scale, parameter): information is proportional to the scale to this power


class Processes(NamedTuple):
    """The ``Form`` of each Gaussian process, end to end."""

    times: Floats
    runs: Ints  # (process, 9): runs of factors, entries and states here; first hyperparameter, entry and state there
    factors: Ints
    entries: Ints
    left: Ints
    right: Ints
    table: Floats


class Sites(NamedTuple):
    """Each step's stand-in log-likelihood: ``slope . d - d . information d / 2``, with ``d = x - centre``."""

    centre: Floats  # (step, parameter)
    slope: Floats  # (step, parameter), when every noise scale is 1
    information: Floats  # (step, parameter, parameter), likewise
    nudges: Floats  # (parameter,): steps for differences of the gradient


class System(NamedTuple):
    """Hyperparameters, labels, and the whitening that follows from them."""

    memory: Floats  # all of the rest, so that one loop copies a system
    totals: Floats  # the log prior density of the hyperparameters, and the log Jacobian of the whitening
    free: Floats  # the inferred hyperparameters' free coordinates
    hypers: Floats
    factors: Floats  # (parameter,): the root of what multiplies its sites
    table: Floats  # (gap, component, 4)
    labels: Ints  # (Markov parameter, step): a component
    tails: Floats  # (Markov parameter, step, 3): two variates, and the factor on the spread that they give
    matrix: Floats  # (step, entry)
    offset: Floats  # (step, state)
    loading: Floats  # (step, state)
    readout: Floats  # (step, state)
    laws: Ints  # (noise,): the law of the value that it draws, unless that is Gaussian
    gain: Floats  # (noise, state). Under the sites, noise = mean - gain . state + sd * white.
    mean: Floats  # (noise,)
    sd: Floats  # (noise,)


class Point(NamedTuple):
    """All paths and constants, in each of their coordinates."""

    memory: Floats
    total: Floats  # (1,): the log density of the noise and the data
    white: Floats  # (noise,)
    noise: Floats  # (noise,)
    x: Floats  # (step, parameter), unbounded
    values: Floats  # (step, column), as the likelihood takes them
    scores: Floats  # (step,): the log-likelihood


class Scratch(NamedTuple):
    """Room to work in. Nothing here outlasts a move."""

    gradient: Floats  # (step, column)
    slopes: Floats  # (step, parameter)
    momentum: Floats  # (noise,)
    squares: Floats  # (2, state, state)
    vectors: Floats  # (2, state)
    lines: Floats  # (8, step + 1)


class State(NamedTuple):
    """Where a chain is, and room for a proposal."""

    system: System
    point: Point
    trial_system: System
    trial: Point
    processes: Processes
    scratch: Scratch


class Tuning(NamedTuple):
    """The settings that warm-up chooses. Moves are counted: the Hamiltonian one, hyperparameters, then blocks."""

    sizes: Floats  # (move,): a leapfrog step, the lengths of random steps, and the lengths of blocks
    repeats: Floats  # (move,): how often each runs in one step, on average
    directions: Floats  # (random step, hyperparameter)
    keeps_labels: Ints  # (random step,)
    centre: Floats  # of the Student t proposal for all hyperparameters at once
    root: Floats  # the Cholesky factor of its scale matrix

    @property
    def first_block(self) -> int:
        """The move of the first Markov parameter's blocks. The random steps come just before it."""
        return FIRST_RANDOM_STEP + len(self.directions)


class Heat(NamedTuple):
    """A target on the way from the prior (0, 0), through the sites' posterior (1, 0), to the true one (1, 1)."""

    sites: float
    exact: float


POSTERIOR = Heat(1.0, 1.0)


def carve(shapes: dict[str, tuple[int, ...]], whole_numbers: tuple[str, ...] = ()) -> dict[str, Floats]:
    """Arrays of zeros that are all views of one, which comes under the name "memory"."""
    sizes = [math.prod(shape) for shape in shapes.values()]
    memory, start = np.zeros(sum(sizes)), 0
    arrays = {"memory": memory}
    for (name, shape), size in zip(shapes.items(), sizes, strict=True):
        arrays[name] = memory[start : start + size].view(np.int64 if name in whole_numbers else float).reshape(shape)
        start += size
    return arrays
