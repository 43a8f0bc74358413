"""Each file format as an Arrow table. Cells of text stay text here, and no row of data is ever skipped."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from calibrant.core.errors import InputError, counted, listing

HEAD_LINES = 1000  # the header must lie among these
_SNIFFED_CHARACTERS = 20_000
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d\.?([eE][-+]?\d+)?|[-+]?inf|nan|na", re.IGNORECASE)


class Cells(NamedTuple):
    """What a file holds, before any cell is interpreted."""

    names: Sequence[str]
    columns: Sequence[Any]
    separator: str = ""


def read_cells(path: Path) -> Cells:
    """Read a file by the reader that its suffix names. Any other suffix means delimited text."""
    reader = _READERS.get(Path(path.name.lower().removesuffix(".gz")).suffix, _delimited)
    try:
        content = path.expanduser().read_bytes()
        if path.suffix.lower() == ".gz":
            content = pa.input_stream(pa.py_buffer(content), compression="gzip").read()
        if not content or content.isspace():
            raise InputError("the file is empty.")
        return reader(content)
    except ModuleNotFoundError as error:
        extra = "fits" if reader is _fits else "excel"
        raise InputError(f"Reading {path} needs {error.name}: pip install 'calibrant[{extra}]'.") from None
    except InputError as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        reason = getattr(error, "strerror", None) or f"it is damaged, or not what its suffix says ({error})"
        raise InputError(f"Cannot read {path}: {reason}.") from error


def _delimited(content: bytes) -> Cells:
    import chardet
    import clevercsv
    import pyarrow.csv

    encoding = chardet.detect(content, max_bytes=len(content), include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise InputError("it is not a table of text. Save it as CSV in UTF-8, or give it the suffix of its format.")
    lines = list(itertools.islice(io.TextIOWrapper(io.BytesIO(content), encoding), HEAD_LINES))
    lines = [line.removeprefix("\ufeff") for line in lines]
    # A comment may hold anything, an unclosed quote included.
    lines = [line.replace('"', "") if line.startswith("#") else line for line in lines]
    sample = "".join([line for line in lines if line.strip() and not line.startswith("#")][:50])
    dialect = clevercsv.Detector().detect(sample[:_SNIFFED_CHARACTERS], delimiters=list(",;\t|")) if sample else None
    separator = (dialect and dialect.delimiter) or ","

    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    head = [(row, reader.line_num) for row in reader]
    header = _find_header([row for row, _ in head])
    names, header_end = head[header]
    below = [row for row, _ in head[header + 1 :] if _extent(row) and not row[0].startswith("#")]
    if not below and len(lines) < HEAD_LINES:
        return Cells(names, [])
    width = max(_extent(names), _commonest([len(row) for row in below]))
    misfits = []

    def skip_blank(row: Any) -> str:
        if row.text.strip(f" \t\x1a{separator}") and not row.text.startswith("#"):
            misfits.append(row)
        return "error" if misfits else "skip"

    keys = [str(index) for index in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(
                column_names=keys, skip_rows=header_end, encoding=encoding, use_threads=False, block_size=2**24
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_blank),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid:
        if not misfits:
            raise
        raise InputError(
            f"the row {misfits[0].text[:80]!r} has {counted(misfits[0].actual_columns, 'cell')}, but the table has "
            f"{counted(width, 'column')}, separated by {separator!r}. Mend that row, or delete it."
        ) from None
    if b'"' in content:
        _require_closed_quotes(table.columns, separator)
    return Cells([*names, *[""] * width][:width], table.columns, separator)


def _require_closed_quotes(columns: Sequence[Any], separator: str) -> None:
    """A quote that is left open swallows the rows below it, and leaves a table that looks whole."""
    import pyarrow.compute as pc

    row_inside = rf"[\r\n]([^\r\n]*[{separator}]){{{min(len(columns) - 1, 1000)}}}"
    for column in columns:
        if len(cells := column.filter(pc.match_substring_regex(column, row_inside))):
            raise InputError(f"the cell {cells[0].as_py()[:60]!r} seems to hold further rows. Close its quote.")


def _find_header(rows: Sequence[Sequence[str]]) -> int:
    """The first row that spans the table and is not a title or a comment. Only such rows may lie above it."""
    filled = [index for index, row in enumerate(rows) if _extent(row)]
    if not filled:
        raise InputError("the file is empty.")
    numeric = [any(_NUMBER.fullmatch(cell.strip()) for cell in row) for row in rows]
    comment = [bool(row) and row[0].startswith("#") for row in rows]
    width = _commonest([_extent(rows[index]) for index in filled if numeric[index] and not comment[index]])
    above: list[Sequence[str]] = []
    for index, following in zip(filled, [*filled[1:], None], strict=True):
        row = rows[index]
        set_apart = following is not None and (
            (following > index + 1 and not numeric[following])
            or (comment[index] and (comment[following] or not numeric[following]))
        )
        if _extent(row) < width or set_apart:
            above = [] if comment[index] else [row]
            continue
        words = [cell for cell in row if re.search(r"[^\W\d]", cell) and not _NUMBER.fullmatch(cell.strip())]
        if numeric[index] and above and not set_apart and len(words) < _extent(row) / 2 + 1:
            raise InputError(
                f"the header {above[0]} has fewer cells than the row {row[:8]} below it. Name every column. "
                "If commas are decimal marks here, write points instead, or put the numbers in quotes."
            )
        if not words and [cell for cell in row if cell] != [str(count) for count in range(sum(map(bool, row)))]:
            raise InputError(f"its first row, {listing(map(repr, row))}, holds no names. Add a row of column names.")
        return index
    raise InputError(f"none of its first {HEAD_LINES:,} lines names every column. Add a row of column names.")


def _extent(row: Sequence[str]) -> int:
    """The number of cells up to the last one that is filled."""
    return next((count for count in range(len(row), 0, -1) if row[count - 1].strip()), 0)


def _commonest(counts: Sequence[int]) -> int:
    return Counter(counts).most_common(1)[0][0] if counts else 0


def _parquet(content: bytes) -> Cells:
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(pa.BufferReader(content)).read()
    return Cells(table.column_names, table.columns)


def _fits(content: bytes) -> Cells:
    from astropy.table import Table

    table = Table.read(io.BytesIO(content), format="fits", character_as_bytes=False, unit_parse_strict="silent")
    columns = []
    for column in table.itercols():
        values = np.asarray(column, dtype=column.dtype.newbyteorder("=")).ravel()
        flat = pa.array(values.tolist() if values.dtype == object else values, mask=np.ma.getmaskarray(column).ravel())
        columns.append(pa.FixedSizeListArray.from_arrays(flat, len(flat) // len(column)) if column.ndim > 1 else flat)
    return Cells(table.colnames, columns)


def _excel(content: bytes) -> Cells:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names}
    used = [name for name, sheet in sheets.items() if sheet.height]
    if len(used) > 1:
        raise InputError(f"it has the sheets {listing(map(repr, used))}. Save the one that you mean on its own.")
    rows = [[_spelled(cell) for cell in row] for name in used for row in sheets[name].to_python()]
    header = _find_header(rows[:HEAD_LINES])
    return Cells(rows[header], [pa.array(column, pa.string()) for column in zip(*rows[header + 1 :], strict=True)])


def _spelled(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


_READERS: dict[str, Callable[[bytes], Cells]] = {
    **dict.fromkeys((".parquet", ".pq"), _parquet),
    **dict.fromkeys((".fits", ".fit", ".fts"), _fits),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _excel),
}
