"""Values as people read them, the same in the terminal and on a page."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from calibrant.core.arrays import Array
from calibrant.report.document import Table

MISSING = "-"
_ESCAPES = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160)) if chr(code) != "\n"}


class Column(NamedTuple):
    """A column ready to show. Numbers align to the right."""

    name: str
    cells: list[str]
    numeric: bool


def shown_columns(table: Table, most_rows: int) -> list[Column]:
    """The first rows of a table, formatted."""
    return [_column(printable(str(name)), values[:most_rows]) for name, values in table.columns.items()]


def rows_left_out(table: Table, most_rows: int) -> str:
    """A sentence on the rows that are not shown, if any."""
    n_rows = max(map(len, table.columns.values()), default=0)
    if n_rows <= most_rows:
        return ""
    return f"The first {most_rows:,} of {n_rows:,} rows. The JSON and CSV outputs hold them all."


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey, and bytes of a file name that are not text."""
    return text.translate(_ESCAPES).encode(errors="backslashreplace").decode()


def setting(value: Any) -> str:
    """A setting, with every digit that repeating the run needs."""
    if isinstance(value, list | tuple | np.ndarray):
        return ", ".join(map(setting, value))
    if isinstance(value, dict):
        return "; ".join(f"{name}: {setting(item)}" for name, item in value.items())
    return f"{value:.12g}" if isinstance(value, float) else _word(value)


def _column(name: str, values: Sequence[Any] | Array) -> Column:
    present = [value for value in values if value is not None]
    numeric = all(_is_number(value) for value in present)
    decimals = _decimals([float(value) for value in present]) if numeric else None
    cells = [_number(value, decimals) if _is_number(value) else _word(value) for value in values]
    return Column(name, [cell.replace("\n", " ") for cell in cells], numeric)


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool | np.timedelta64)


def _decimals(values: list[float]) -> int | None:
    """Decimal places that suit a whole column, or None if each value needs its own exponent."""
    finite = [value for value in values if math.isfinite(value)]
    largest = max(map(abs, finite), default=0.0)
    if largest < 1e15 and all(value.is_integer() for value in finite):
        return 0
    if not 1e-3 <= largest < 1e9:
        return None
    # Four digits of the largest value and, so that Julian dates stay apart, two of the range.
    decimals = 3 - math.floor(math.log10(largest))
    if (extent := max(finite) - min(finite)) > 0 and largest >= 10:
        decimals = max(decimals, min(1 - math.floor(math.log10(extent)), decimals + 6))
    return max(decimals, 0)


def _number(value: Any, decimals: int | None) -> str:
    if isinstance(value, numbers.Integral):
        return str(value)
    if math.isnan(value):
        return MISSING
    if decimals is None:
        return f"{value:.4g}"
    # A small value beside large ones keeps two digits: a p-value must not read as zero.
    return f"{value:.2g}" if 0 < abs(value) < 10.0 ** (1 - decimals) and abs(value) < 10 else f"{value:z.{decimals}f}"


def _word(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    return MISSING if value is None else printable(str(value))
