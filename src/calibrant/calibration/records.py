"""What is kept of one simulation: a few numbers for each quantity, or the story of its failure. Never the draws."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from calibrant.core.arrays import Floats, Ints
from calibrant.core.draws import scalar_names

Shapes: TypeAlias = tuple[tuple[str, tuple[int, ...]], ...]

LOG_LIKELIHOOD = "log_likelihood"
TARP = "tarp"


class Layout(NamedTuple):
    """The name and shape of each variable that is ranked, in the order of the columns."""

    parameters: Shapes
    derived: Shapes

    @property
    def names(self) -> tuple[str, ...]:
        """A label for each column."""
        return tuple(label for name, shape in self.parameters + self.derived for label in scalar_names(name, shape))

    @property
    def n_parameters(self) -> int:
        """How many of the first columns are parameters."""
        return sum(math.prod(shape) for _, shape in self.parameters)


class Record(NamedTuple):
    """A simulation that was fitted and ranked."""

    number: int  # the simulation's index
    layout: Layout
    ranks: Ints  # (quantity,)
    moments: Floats  # (3, quantity): the truth, the posterior mean and the posterior sd
    ess: float  # the smallest bulk ESS, or the number of draws if they are independent
    n_kept: int  # the draws that the ranks were taken among
    problems: str  # the codes of the findings that kept the fit from passing, between spaces


@dataclass(frozen=True, eq=False)
class Failure:
    """A simulation that gave no ranks.

    Attributes:
        index: Its number, which ``SBCResult.replay`` takes.
        seed: The seed of the run.
        kind: "error", "not finite", "unreadable", "timeout" or "crash".
        error: What went wrong, in a line.
        truth: The true values; empty if ``simulate`` itself failed.
        traceback: Where an error was raised.
    """

    index: int
    seed: int
    kind: str
    error: str
    truth: Mapping[str, Floats]
    traceback: str = ""


Outcome: TypeAlias = Record | Failure


def index_of(outcome: Outcome) -> int:
    """The number of the simulation that this came from."""
    return outcome.index if isinstance(outcome, Failure) else outcome.number
