"""One sort per scalar gives its quantiles, its ranks, and the ranks of its distances from the median.

The distances of sorted draws fall and then rise, so merging the two sides ranks them without a second sort.
Tied draws share their average rank. Ranks are whole or half numbers, so their normal scores come from a table.
"""

import functools
from statistics import NormalDist

import numpy as np

from calibrant.core.arrays import Bools, Floats, Ints
from calibrant.core.jit import kernel


def sort_rows(values: Floats, ordered: Floats, order: Ints) -> None:
    """Fill ``ordered`` with each finite row sorted, and ``order`` with where its entries came from."""
    # A sort is much faster than an argsort, so each value carries its position in its last bits. Values that differ in
    # those bits alone come out of order. A few are put right by insertion, and a row with many is done again.
    mask = (1 << (values.shape[1] - 1).bit_length()) - 1
    unsorted = np.empty(len(values), dtype=np.bool_)
    np.bitwise_and(values.view(np.int64), ~mask, out=order)
    order |= np.arange(values.shape[1])
    order.view(np.float64).sort(axis=1)
    _unpack(values, mask, order, ordered, unsorted)
    for row in unsorted.nonzero()[0]:
        order[row] = values[row].argsort()
        ordered[row] = values[row, order[row]]


def fill_normal_scores(ordered: Floats, order: Ints, medians: Floats, bulk: Floats, folded: Floats) -> None:
    """Write each draw's normal score into ``bulk``, and that of its distance from the median into ``folded``."""
    size = order.shape[1]
    table, distances, origins = score_table(size), np.empty(size), np.empty(size, dtype=np.int64)
    _score_rows(ordered, order, medians, table, distances, origins, bulk, folded)


@functools.lru_cache(maxsize=4)
def score_table(size: int) -> Floats:
    """Blom's scores. Draws that tie from sorted position i to j have entry i + j."""
    probabilities = (np.arange(size) / 2 + 0.625) / (size + 0.25)
    lower = np.fromiter(map(NormalDist().inv_cdf, probabilities.tolist()), np.float64, size)
    return np.concatenate([lower, -lower[-2::-1]])


@kernel(allocates=False)
def _unpack(values: Floats, mask: int, order: Ints, ordered: Floats, unsorted: Bools) -> None:
    for row in range(values.shape[0]):
        origins, results, previous, moves_left = order[row], ordered[row], -np.inf, values.shape[1]
        for position in range(values.shape[1]):
            origin = origins[position] & mask
            value, place = values[row, np.uint64(origin)], position
            while value < previous and place > 0 and value < results[place - 1] and moves_left:
                origins[place], results[place] = origins[place - 1], results[place - 1]
                place, moves_left = place - 1, moves_left - 1
            origins[np.uint64(place)], results[np.uint64(place)] = origin, value
            previous = value if value > previous else previous
        unsorted[row] = moves_left == 0


@kernel(allocates=False)
def _score_rows(
    ordered: Floats,
    order: Ints,
    medians: Floats,
    table: Floats,
    distances: Floats,
    origins: Ints,
    bulk: Floats,
    folded: Floats,
) -> None:
    size = ordered.shape[1]
    for row in range(ordered.shape[0]):
        values, sources, median = ordered[row], order[row], medians[row]
        _scatter_scores(values, sources, table, bulk[row])
        # The farthest draw left is at one end or the other. Arithmetic picks it, as a branch would be a coin toss.
        low, high = np.uint64(0), np.uint64(size - 1)
        for position in range(size - 1, -1, -1):
            below, above = median - values[low], values[high] - median
            take_low = np.uint64(below > above)
            distances[np.uint64(position)] = below if below > above else above
            origins[np.uint64(position)] = sources[high - take_low * (high - low)]
            low += take_low
            high -= np.uint64(1) - take_low
        _scatter_scores(distances, origins, table, folded[row])


@kernel(allocates=False)
def _scatter_scores(ordered: Floats, origins: Ints, table: Floats, scores: Floats) -> None:
    first = 0
    for last in range(ordered.size):
        if last + 1 < ordered.size and ordered[last + 1] == ordered[last]:
            continue
        score = table[np.uint64(first + last)]
        scores[np.uint64(origins[last])] = score
        while first < last:
            scores[np.uint64(origins[np.uint64(first)])] = score
            first += 1
        first = last + 1
