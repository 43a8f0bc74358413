"""How a parameter depends on other columns: through a row of multipliers for its coefficients at each step."""

from collections.abc import Sequence
from dataclasses import dataclass

from calibrant.core.errors import InputError


@dataclass(frozen=True)
class Condition:
    """A parameter with its own value at each level of a column.

    ``drift`` with the levels "word" and "nonword" becomes ``drift_word`` and ``drift_nonword``, each on the
    scale of the parameter itself.

    Attributes:
        column: The column that holds each step's level.
        levels: Every level that can occur, as text or numbers.
    """

    column: str
    levels: Sequence[str | float]

    def __post_init__(self) -> None:
        levels = () if isinstance(self.levels, str) else tuple(map(plain_label, self.levels))
        if not levels or len({str(level) for level in levels}) < len(levels):
            raise InputError(f"Condition({self.column!r}) needs a list of distinct levels, not {self.levels!r}.")
        object.__setattr__(self, "levels", levels)

    @property
    def columns(self) -> tuple[str]:
        return (self.column,)

    @property
    def suffixes(self) -> tuple[str, ...]:
        return tuple(map(str, self.levels))


@dataclass(frozen=True)
class Covariates:
    """A parameter that is a regression on numeric columns.

    ``rate`` on "rain" becomes ``rate_intercept`` and ``rate_rain``. Their sum is the logarithm of a positive
    parameter, the logit of one between 0 and 1, and otherwise the parameter itself.

    Attributes:
        columns: One column's name, or several.
        intercept: Whether to add a constant term.
    """

    columns: str | Sequence[str]
    intercept: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", (self.columns,) if isinstance(self.columns, str) else tuple(self.columns))
        if not self.columns:
            raise InputError("Covariates needs at least one column.")

    @property
    def suffixes(self) -> tuple[str, ...]:
        return ("intercept",) * self.intercept + tuple(self.columns)


def plain_label(label: object) -> str | float:
    """A label as a JSON value, with 2.0 and 2 the same."""
    value = label.item() if hasattr(label, "item") else label
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int | float) else str(value)
