"""Assign each object to a bin, with a chance proportional to its likelihood there times the bin's mass."""

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.jit import kernel
from calibrant.population.lanes import WIDTH
from calibrant.population.tiles import Tiles


@kernel(allocates=False)
def label_tiles(tiles: Tiles, masses: Floats, work: Floats, counts: Floats, rng: np.random.Generator) -> None:
    """Add every object to the count of its bin, unless it falls to the background.

    ``work`` is ``(bins + 2, WIDTH)``. It holds each row's running sum over the columns, and a uniform threshold
    on that sum. Counting the thresholds that each column passes labels a whole tile without a branch.
    """
    thresholds = work[len(work) - 1]
    for tile in range(len(tiles.spans)):
        stored, first, width = tiles.spans[tile, 0], tiles.spans[tile, 1], tiles.spans[tile, 2]
        weights, sums = tiles.weights[tile], work[0]
        for lane in range(WIDTH):
            sums[lane] = tiles.offsets[tile, lane]
        for column in range(width):
            values, mass, earlier, sums = tiles.values[stored + column], masses[first + column], sums, work[column + 1]
            for lane in range(WIDTH):
                sums[lane] = earlier[lane] + mass * values[lane]
        seed = np.uint64(rng.random() * 2.0**53)
        for lane in range(WIDTH):
            threshold = _uniform(seed, lane) * sums[lane]
            thresholds[lane] = threshold if weights[lane] == 1 else np.inf
        passed_before = 0
        for column in range(width + 1):
            sums, passed = work[column], 0
            for lane in range(WIDTH):
                passed += thresholds[lane] < sums[lane]
            if column:
                counts[first + column - 1] += passed - passed_before
            passed_before = passed
        if not tiles.plain[tile]:
            for lane in range(WIDTH):
                if weights[lane] != 1:
                    label_row(work, lane, width, weights[lane], counts[first:], rng)


@kernel(allocates=False, inline=True, internal=True)
def _uniform(seed: np.uint64, index: int) -> float:
    """Output ``index`` of the generator SplitMix64. It vectorises; a call of ``rng`` costs more than a whole label."""
    bits = seed + np.uint64(index + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@kernel(allocates=False, internal=True)
def label_row(work: Floats, lane: int, width: int, weight: float, counts: Floats, rng: np.random.Generator) -> None:
    """Add a multinomial draw to the counts. ``work[: width + 1, lane]`` is a running sum from the background on."""
    left, last = int(weight + 0.5), width
    # A binomial settles one column for all objects. A search settles one object, which is cheaper once few are left.
    while left > last > 0:
        if work[last, lane] > work[last - 1, lane]:
            taken = rng.binomial(left, 1 - work[last - 1, lane] / work[last, lane])
            counts[last - 1] += taken
            left -= taken
        last -= 1
    for _ in range(left if last else 0):
        threshold, low, high = rng.random() * work[last, lane], 0, last
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if threshold < work[middle, lane] else (middle + 1, high)
        if low:
            counts[low - 1] += 1
