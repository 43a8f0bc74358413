"""Columns named ``theta[1]`` or ``Sigma.2.1``, put back into the arrays that they came from."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Array, Ints
from calibrant.core.errors import InputError

_INDEXED = re.compile(r"(.+?)(?:\[(\d{1,9}(?:, ?\d{1,9})*)\]|\.(\d{1,9}(?:\.\d{1,9})*))")


class Layout(NamedTuple):
    """Where each variable's entries lie among the columns."""

    positions: dict[str, Ints]  # shaped like the variable
    counts_from_one: bool

    def variables(self, table: Array) -> dict[str, Array]:
        """One chain's variables, each ``(1, draw, ...)``, from a ``(column, draw)`` table."""
        return {name: np.moveaxis(table[places], -1, 0)[None] for name, places in self.positions.items()}


def layout_of(names: Sequence[str]) -> Layout:
    """Group columns whose indices fill an array, in any order. Any other column is a scalar under its own name."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Two columns are named {repeated[0]!r}. Give each its own name.")
    groups = defaultdict(list)
    for position, name in enumerate(names):
        match = _INDEXED.fullmatch(name)
        index = tuple(map(int, (match[2] or match[3]).replace(".", ",").split(","))) if match else ()
        groups[match[1] if match else name].append((index, position))
    positions: dict[str, Ints] = {}
    counts_from_one = False
    for name, entries in groups.items():
        indices, places = zip(*entries, strict=True)
        first = min((min(index) for index in indices if index), default=0)
        grid = _filled_grid(indices, places, first) if first <= 1 else None
        if grid is None:
            positions |= {names[place]: np.array(place) for place in places}
        else:
            positions[name], counts_from_one = grid, counts_from_one or first == 1
    return Layout(positions, counts_from_one)


def _filled_grid(indices: Sequence[tuple[int, ...]], places: Sequence[int], first: int) -> Ints | None:
    if not indices[0] or len(set(map(len, indices))) > 1 or len(set(indices)) < len(indices):
        return None
    cells = np.array(indices) - first
    shape = tuple((cells.max(axis=0) + 1).tolist())
    if math.prod(shape) != len(cells):
        return None
    grid = np.empty(shape, dtype=np.int64)
    grid[tuple(cells.T)] = places
    return grid
