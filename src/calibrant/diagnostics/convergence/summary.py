"""Every statistic of every scalar, in one pass over the draws."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.draws import Draws
from calibrant.core.errors import listing
from calibrant.diagnostics.convergence.blocks import MIN_DRAWS, Block, blocks_of
from calibrant.diagnostics.convergence.ess import effective_size, tail_size
from calibrant.diagnostics.convergence.mcse import moments
from calibrant.diagnostics.convergence.pareto import tail_shape
from calibrant.diagnostics.convergence.rhat import chance_of_rhat, rank_rhat

COLUMNS = ("mean", "sd", "q2.5", "q50", "q97.5", "rhat", "ess_bulk", "ess_tail", "mcse", "pareto_k")
_NAMES_SHOWN = 5


class Scalars:
    """The entries of all variables, numbered in order. A label is made only when it is asked for."""

    def __init__(self, draws: Draws, chain_names: Sequence[str]) -> None:
        self.draws, self.chain_names = draws, chain_names

    @cached_property
    def _starts(self) -> tuple[list[str], list[int]]:
        sizes = (math.prod(values.shape[2:]) for values in self.draws.variables.values())
        return list(self.draws), list(accumulate(sizes, initial=0))

    def locate(self, number: int) -> tuple[str, tuple[int, ...]]:
        """A scalar's variable, and its index there."""
        names, starts = self._starts
        place = bisect_right(starts, number) - 1
        index = np.unravel_index(number - starts[place], self.draws[names[place]].shape[2:])
        return names[place], tuple(map(int, index))

    def label(self, number: int) -> str:
        name, index = self.locate(number)
        return f"{name}[{','.join(map(str, index))}]" if index else name

    def values(self, number: int) -> Floats:
        """A scalar's draws, ``(chain, draw)``."""
        name, index = self.locate(number)
        return np.asarray(self.draws[name][(slice(None),) * 2 + index], dtype=np.float64)

    def listing(self, numbers: Sequence[int] | Ints) -> str:
        """The first few labels, and how many more there are."""
        labels = [self.label(number) for number in numbers[:_NAMES_SHOWN]]
        return listing([*labels, *[""] * (len(numbers) - _NAMES_SHOWN)], _NAMES_SHOWN)

    def name_chains(self, chains: Iterable[int]) -> str:
        """``"chain 2"`` or ``"chains 0 and 3"``, as the source calls them."""
        names = [self.chain_names[chain] for chain in chains]
        return f"chain{'s' if len(names) > 1 else ''} {listing(names)}"


class Summary(Scalars):
    """The statistics of a run, with an entry per scalar in each array.

    Attributes:
        statistics: The columns of the table.
        finite: Which scalars are finite throughout.
        varies: Which of those are not constant.
        n_checked: How many vary.
        may_be_frozen: Which of those have a chain that starts, passes its middle and ends at one value.
        rhat_chance: How often chance gives so large an R-hat. It is 1 for those within the limit.
    """

    def __init__(self, draws: Draws, chain_names: Sequence[str], max_rhat: float) -> None:
        super().__init__(draws, chain_names)
        with np.errstate(all="ignore"):
            table = np.concatenate([_rows(block, max_rhat) for block in blocks_of(draws.variables.values())], axis=1)
        self.statistics: dict[str, Floats] = dict(zip(COLUMNS, table, strict=False))
        self.rhat_chance: Floats = table[-4]
        self.finite, self.varies, self.may_be_frozen = table[-3:] > 0
        self.n_checked = np.count_nonzero(self.varies)


def _rows(block: Block, max_rhat: float) -> Floats:
    rows = np.full((len(COLUMNS) + 4, len(block.values)), np.nan)
    rows[0], rows[1], rows[8] = moments(block)
    rows[2], rows[3], rows[4] = block.quantile(0.025), block.median, block.quantile(0.975)
    rows[-4], values = 1.0, block.values
    if values.shape[2] >= MIN_DRAWS:
        rows[5], rows[6], rows[7] = rank_rhat(block), effective_size(block.scores[0]), tail_size(block)
        rows[9] = tail_shape(block)
        rows[5 : len(COLUMNS), ~block.varies] = np.nan
        if np.count_nonzero(excess := rows[5] > max_rhat):
            rows[-4, excess] = chance_of_rhat(block, excess)
    rows[: len(COLUMNS), ~block.finite] = np.nan
    first, middle, last = values[:, :, 0], values[:, :, values.shape[2] // 2], values[:, :, -1]
    rows[-3], rows[-2] = block.finite, block.varies
    rows[-1] = block.varies & ((first == middle) & (first == last)).any(axis=1)
    return rows
