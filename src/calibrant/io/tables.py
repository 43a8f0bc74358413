"""A user's table, from any format. Columns are interpreted on request, and what could be misread is refused."""

import os
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibrant.core.arrays import Array, Bools, Floats
from calibrant.core.errors import InputError, counted, listing, suggestion
from calibrant.io.formats import Cells, read_cells

_MISSING = r"(?i)^(|na|n/a|#n/a|[-+]?nan|null|none|-|--|\.)$"
# A number whose decimal mark is {0}, and whose thousands may be grouped by {1}, a space or an apostrophe.
_NUMBER = (
    r"(?i)^[-+]?(inf|infinity|(([1-9]\d{{0,2}}([{1} '\x{{a0}}\x{{202f}}\x{{2019}}]\d{{3}})+|\d+)([{0}]\d*)?|[{0}]\d+)"
    r"(e[-+]?\d+)?)$"
)
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_SPELLINGS = {".": _NUMBER.format(".", ","), ",": _NUMBER.format(",", ".")}


def read_table(path: str | os.PathLike[str]) -> "InputTable":
    """Read a CSV, TSV, Parquet, FITS or Excel file.

    Raises:
        InputError: If the file cannot be read, is empty, or has no header.
    """
    return InputTable(Path(path), read_cells(Path(path)))


class InputTable:
    """Named columns, whose names match whatever their letter case, padding or underscores. Empty rows are left out.

    Attributes:
        path: The file.
        names: The columns' names, in order. One without a name is called ``column 3``, after its position.
    """

    def __init__(self, path: Path, cells: Cells) -> None:
        self.path = path
        self._separator = cells.separator
        columns = _without_empty_rows([_uniform(column) for column in cells.columns])
        if not columns or not len(columns[0]):
            raise InputError(f"{path} is empty: it has no rows below its header.")
        _refuse_totals(path, columns[0])
        names = [name.strip() for name in cells.names]
        names[0] = names[0].removeprefix("# ").removeprefix("#").strip() or names[0]
        kept = [index for index, name in enumerate(names) if name or _filled(columns[index]).any()]
        self.names = tuple(names[index] or f"column {index + 1}" for index in kept)
        self._columns = [columns[index] for index in kept]
        self._positions = defaultdict(list)
        for position, name in enumerate(self.names):
            self._positions[_folded(name)].append(position)

    def __len__(self) -> int:
        return len(self._columns[0])

    def __contains__(self, column: str) -> bool:
        return _folded(column) in self._positions

    def find(self, column: str) -> str:
        """The file's own spelling of a column's name."""
        return self.names[self._position(column)]

    def numbers(self, column: str, missing: bool = False) -> Floats:
        """A column of numbers. Empty cells, NA and NaN are refused, or with ``missing`` become NaN."""
        values = self._floats(column, missing)
        if values.shape[1] != 1:
            raise InputError(f"Column {column!r} of {self.path} holds {values.shape[1]} numbers a row, not one.")
        return values[:, 0]

    def matrix(self, columns: Sequence[str], missing: bool = False) -> Floats:
        """Columns of numbers side by side, ``(row, column)``. A column of arrays supplies several."""
        if not columns:
            raise InputError(f"No columns of {self.path} were chosen. It has {listing(map(repr, self.names), 12)}.")
        # Stored column by column, as the file is. Interleaving long columns would miss the cache at every number.
        return np.concatenate([self._floats(column, missing).T for column in columns]).T

    def text(self, column: str) -> Array:
        """A column as an array of strings, as written. An empty cell is ``""``."""
        return np.array([cell or "" for cell in self._strings(column).to_pylist()], dtype=str)

    def dates(self, column: str) -> Array:
        """A column of dates or times, all spelled one way, as ``datetime64[us]``. Time zones become UTC."""
        import pandas as pd
        from pandas.tseries.api import guess_datetime_format

        cells = self.text(column)
        with warnings.catch_warnings(action="ignore"):
            guesses = {guess_datetime_format(str(cells[0]), dayfirst=first) for first in (False, True)}
        # Nobody writes the year, the day and then the month.
        spellings = ["ISO8601", *sorted(form for form in guesses if form and not form.startswith(("%Y", "%y")))]
        readings = [
            pd.to_datetime(cells, format=form, errors="coerce", utc=True).tz_localize(None).to_numpy("datetime64[us]")
            for form in spellings
        ]
        best = min(readings, key=lambda reading: int(np.isnat(reading).sum()))
        advice = "Write dates as 2024-12-31."
        if np.isnat(best).any():
            self._refuse(column, np.isnat(best), "which cannot be read as a date like the others", advice)
        for other in readings:
            if not np.isnat(other).any() and (other != best).any():
                self._refuse(column, other != best, "where either the day or the month could come first", advice)
        return best

    def is_numeric(self, column: str) -> bool:
        """Whether most of a column's filled cells are numbers. One bad cell does not make it a column of text."""
        cells = self._columns[self._position(column)]
        if not _is_text(cells):
            return not pa.types.is_temporal(cells.type)
        filled = ~_matches(cells, _MISSING)
        numbers = _matches(cells, _SPELLINGS["."]) | _matches(cells, _SPELLINGS[","])
        return bool(2 * numbers.sum() > filled.sum())

    def _position(self, column: str) -> int:
        positions = self._positions.get(_folded(column), [])
        exact = [position for position in positions if self.names[position] == column.strip()]
        if len(exact or positions) == 1:
            return (exact or positions)[0]
        if positions:
            raise InputError(f"{self.path} has {len(positions)} columns named {column!r}. Give each its own name.")
        hint = suggestion(column, self.names)
        if hint.startswith("Did"):
            hint += f" Its columns are {listing(map(repr, self.names), 12)}."
        raise InputError(f"{self.path} has no column {column!r}. {hint}")

    def _strings(self, column: str) -> Any:
        cells = self._columns[self._position(column)]
        return pa.array(map(str, cells.to_pylist())) if pa.types.is_nested(cells.type) else cells.cast(pa.string())

    def _floats(self, column: str, missing: bool) -> Floats:
        cells = self._columns[self._position(column)]
        if _is_text(cells):
            cells = self._parsed(column, cells)
        try:
            if pa.types.is_nested(cells.type):
                lengths = _numpy(pc.list_value_length(cells))
                if (lengths != lengths[0]).any():
                    self._refuse(column, lengths != lengths[0], "of another length than the first row's", "Mend it.")
                cells = pc.list_flatten(cells)
            values = _numpy(cells.cast(pa.float64(), safe=False)).reshape(len(self), -1)
        except pa.ArrowException:
            raise InputError(f"Column {column!r} of {self.path} holds {cells.type}, not numbers.") from None
        if not missing and np.isnan(values).any():
            gaps = np.asarray(np.isnan(values).any(axis=1))
            self._refuse(column, gaps, "so a value is missing", "Fill it in or delete the row.")
        return values

    def _parsed(self, column: str, cells: Any) -> Any:
        """Text as numbers, with either decimal mark."""
        if self._separator != ";":
            try:
                plain = cells.cast(pa.float64())
            except pa.ArrowInvalid:
                pass
            else:
                if "," not in self._marks_in_use:
                    return plain
        cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
        absent = _matches(cells, _MISSING)
        fits = {mark: absent | _matches(cells, spelling) for mark, spelling in _SPELLINGS.items()}
        mark = max(fits, key=lambda mark: int(fits[mark].sum()))
        if not fits[mark].all():
            self._refuse(column, ~fits[mark], "which is not a number like the others", "Mend it or delete the row.")
        if fits["."].all() and fits[","].all():
            mark = self._settle_mark(column, cells, absent)
        cells = pc.replace_substring_regex(cells, rf"[^-+\w{mark}]", "")
        return pc.replace_substring_regex(pc.replace_substring(cells, ",", "."), r"^[-.]*$|(?i)^[-+]?n.*", "nan").cast(
            pa.float64()
        )

    def _settle_mark(self, column: str, cells: Any, absent: Bools) -> str:
        """The decimal mark of a column such as 1,234 and 5,678, which only the rest of the file can tell."""
        # Outside a semicolon file, a cell such as 1,2 may be a list, and is too little to make 1.234 a thousand.
        trusted = self._separator == ";" or not _matches(cells, r"\.").any()
        if self._marks_in_use == ["."] or (self._marks_in_use == [","] and trusted):
            return self._marks_in_use[0]
        doubtful = ~absent & _matches(cells, "[.,]" if self._marks_in_use or self._separator == ";" else ",")
        if doubtful.any():
            advice = "Save the file with commas between cells, decimal points and no thousands separators."
            self._refuse(column, doubtful, "where the mark could be for decimals or for thousands", advice)
        return "."

    @cached_property
    def _marks_in_use(self) -> list[str]:
        """The decimal marks that cells near the top of the file leave in no doubt."""
        texts = [column[:200] for column in self._columns if _is_text(column)]
        sample = pa.concat_arrays(texts)
        point, comma = (_matches(sample, spelling) for spelling in _SPELLINGS.values())
        return [mark for mark, seen in ((".", point & ~comma), (",", comma & ~point)) if seen.any()]

    def _refuse(self, column: str, bad: Bools, problem: str, advice: str) -> NoReturn:
        rows = np.flatnonzero(bad)
        cell = self._columns[self._position(column)][int(rows[0])].as_py()
        seen = "is empty" if cell in (None, "") else f"holds {str(cell)[:60]!r}"
        others = f" The same goes for {counted(len(rows) - 1, 'more row')}." if len(rows) > 1 else ""
        raise InputError(
            f"In {self.path}, row {rows[0] + 1} of column {self.find(column)!r} {seen}, {problem}.{others} {advice} "
            "(Rows count from 1 below the header.)"
        )


def _refuse_totals(path: Path, labels: Any) -> None:
    last = labels[-1].as_py() if _is_text(labels) else None
    if last and last.casefold().rstrip(":") in _TOTALS:
        # A long table may have a variable named "mean", which then comes as often as each of the others.
        counts = Counter(labels.to_pylist())
        if counts[last] == 1 or len(set(counts.values())) > 1:
            raise InputError(f"The last row of {path} starts with {last!r}, so it is not data. Delete that row.")


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())


def _uniform(column: Any) -> Any:
    """One array, whose text has one type."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    return column.cast(pa.string()) if column.type in (pa.large_string(), pa.string_view()) else column


def _without_empty_rows(columns: list[Any]) -> list[Any]:
    """The columns with no padding round their text, and without the rows in which every cell is empty."""
    trimmed = [pc.utf8_trim_whitespace(column) if _is_text(column) else column for column in columns]
    if not columns or not all(map(_is_text, columns)) or _filled(trimmed[0]).all():
        return trimmed
    kept = reduce(np.logical_or, map(_filled, trimmed))
    if len(columns) == 1:
        kept |= ~_filled(columns[0])  # a lone "" is a missing value, and dropping it would shift a series
    return [column.filter(pa.array(kept)) for column in trimmed]


def _is_text(column: Any) -> bool:
    return bool(column.type == pa.string())


def _filled(column: Any) -> Bools:
    return _numpy(pc.binary_length(column)) > 0 if _is_text(column) else _numpy(column.is_valid())


def _matches(cells: Any, pattern: str) -> Bools:
    found = pc.match_substring_regex(cells, pattern)
    return _numpy(
        pc.or_kleene(found, cells.is_null()) if pattern == _MISSING else pc.and_kleene(found, cells.is_valid())
    )


def _numpy(column: Any) -> Array:
    if column.null_count:
        return np.asarray(column.to_numpy(zero_copy_only=False, writable=True))
    # The usual case avoids to_numpy, which imports pandas.
    if column.type == pa.bool_():
        return np.from_dlpack(column.cast(pa.uint8())).astype(bool)
    return np.from_dlpack(column).copy()
