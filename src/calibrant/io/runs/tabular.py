"""Draws in a table: wide, with a column for each scalar, or long, with a row for each value."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from calibrant.core.arrays import Array, Floats, Ints
from calibrant.core.draws import Draws
from calibrant.core.errors import InputError, listing
from calibrant.core.findings import Finding
from calibrant.io.runs.columns import layout_of
from calibrant.io.runs.run import Run, join_runs
from calibrant.io.runs.sampler_stats import is_flag, sampler_columns, standard_stats

if TYPE_CHECKING:
    import pandas as pd

    from calibrant.io.tables import InputTable

_CHAIN = re.compile(r"(?i)\.?(chains?|walker)([ _.]?(id|idx|index|no|number))?(__)?")
_DRAW = re.compile(r"(?i)\.?(draws?|iterations?|iter)([ _.]?(id|idx|index|no|number))?(__)?")
_NAME = re.compile(r"(?i)\.?(variable|parameter|param|name|var|key)")
_VALUE = re.compile(r"(?i)\.?values?")
_ROW_NUMBERS = re.compile(r"(?i)column 1|unnamed: 0|__index_level_0__")
_ONE_CHAIN = re.compile(r"(?i)chain[ _.:]?\d+")
_MAY_COUNT = re.compile(r"(?i)\.?(index|level_0|row|id|samples?|step|state|gen|generation)")
_BOOLEANS = {"true": 1.0, "false": 0.0}


def run_from_file(path: Path) -> Run:
    """Read a CSV, TSV, Parquet or other table."""
    from calibrant.io.tables import read_table

    table = read_table(path)
    return run_from_columns({name: _file_column(table, name) for name in table.names})


def run_from_frame(frame: "pd.DataFrame") -> Run:
    """Read a DataFrame. The chain and draw may be levels of its index."""
    if (
        frame.index.nlevels > 1
        and None in frame.index.names
        and not _matching(_CHAIN, map(str, [*frame.index.names, *frame]))
    ):
        raise InputError("The index has levels without names. Say what they are: rename_axis(['chain', 'draw']).")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    columns = {str(name).strip(): _frame_column(column) for name, column in frame.items()}
    if len(columns) < frame.shape[1]:
        raise InputError("Two columns of the table have the same name. Give each its own.")
    if frame.empty:
        raise InputError("The table is empty. Give it a row for each draw.")
    return run_from_columns(columns)


def is_table(variables: Mapping[str, Array]) -> bool:
    """Whether arrays are the columns of a table that numbers its chains or draws."""
    numbered = _matching(_CHAIN, variables) or _matching(_DRAW, variables)
    shapes = {values.shape for values in variables.values()}
    return bool(numbered) and len(shapes) == 1 and len(shape := shapes.pop()) == 1 and shape[0] > 0


def _file_column(table: "InputTable", name: str) -> Array:
    try:
        return table.numbers(name, missing=not (_CHAIN.fullmatch(name) or _DRAW.fullmatch(name)))
    except InputError:
        if table.is_numeric(name):
            raise
        return _booleans_as_numbers(table.text(name))


def _frame_column(column: "pd.Series") -> Array:
    import pandas as pd

    if column.dtype.kind in "cmM":
        return np.asarray(column, dtype=str)
    numbers = pd.to_numeric(column if column.dtype.kind in "biuf" else column.astype(object), errors="coerce")
    words = numbers.isna() & column.notna()
    if not words.any():
        return numbers.to_numpy(dtype=np.float64, na_value=np.nan)
    if 2 * words.sum() < len(column):
        raise InputError(f"Column {column.name!r} holds {column[words].iloc[0]!r}, which is not a number. Mend it.")
    return _booleans_as_numbers(np.asarray(column, dtype=str))


def _booleans_as_numbers(cells: Array) -> Array:
    words, places = np.unique(cells, return_inverse=True)
    if all(word.lower() in _BOOLEANS for word in words if word):
        return np.array([_BOOLEANS.get(word.lower(), np.nan) for word in words])[places]
    return cells


def _matching(pattern: re.Pattern[str], names: Iterable[str]) -> list[str]:
    return [name for name in names if pattern.fullmatch(name)]


def run_from_columns(columns: dict[str, Array]) -> Run:
    """Read columns of equal length, each of numbers or of text."""
    n_rows = len(next(iter(columns.values())))
    for name in _matching(_ROW_NUMBERS, columns):
        if columns[name].dtype.kind == "U" or np.array_equal(columns[name], np.round(columns[name])):
            del columns[name]
    chain_keys, draw_keys = _matching(_CHAIN, columns), _matching(_DRAW, columns)
    if len(chain_keys) > 1:
        raise InputError(f"Each of {listing(map(repr, chain_keys))} could number the chains. Rename all but one.")
    chains = _key(chain_keys[0], columns.pop(chain_keys[0])) if chain_keys else np.zeros(n_rows, dtype=np.int64)
    counters = [_key(name, columns.pop(name), whole=True) for name in draw_keys]
    draws = counters[0] if counters else None
    labels = [name for name in _matching(_NAME, columns) if columns[name].dtype.kind == "U"]
    values = _matching(_VALUE, columns)
    if labels and values:
        names, cells = columns.pop(labels[0]), _numbers(values[0], columns.pop(values[0]))
        chains, draws, wide = _widen(chains, draws, names, cells, columns)
        return _run_from_wide(chains, draws, wide, bool(chain_keys))
    return _run_from_wide(chains, draws, columns, bool(chain_keys))


def _numbers(name: str, cells: Array) -> Floats:
    if cells.dtype.kind == "U":
        raise InputError(f"Column {name!r} holds text such as {str(cells[0])!r}. It must hold numbers.")
    return cells


def _key(name: str, cells: Array, whole: bool = False) -> Array:
    """A column that says which chain or draw a row belongs to, or whether it diverged."""
    if cells.dtype.kind == "U" and not whole:
        bad = np.isin(cells, ("", "nan", "None"))
    else:
        bad = ~(np.abs(_numbers(name, cells)) < 2**62) | (cells != np.round(cells))
    if bad.any():
        raise InputError(
            f"Row {bad.argmax() + 1} of column {name!r} is empty or not a whole number. "
            "Fill it in, or rename the column if it is a variable."
        )
    return cells if cells.dtype.kind == "U" else cells.astype(np.int64)


def _widen(
    chains: Array, draws: Ints | None, names: Array, values: Floats, others: Mapping[str, Array]
) -> tuple[Array, Ints, dict[str, Array]]:
    """A long table as a wide one. Further columns must have one value for each draw, as a sampler's do."""
    import pandas as pd

    variable, labels = pd.factorize(names)
    chain = pd.factorize(chains)[0]
    if draws is None:
        draws = np.asarray(pd.Series(values).groupby([chain, variable]).cumcount(), dtype=np.int64)
    row = pd.factorize(np.add(chain * len(values), pd.factorize(draws)[0]))[0]
    source = np.unique(row, return_index=True)[1]
    cells, counts = np.unique(row * len(labels) + variable, return_counts=True)
    if len(cells) < len(source) * len(labels) or counts.max() > 1:
        repeated = counts.max() > 1
        cell = cells[counts.argmax()] if repeated else np.count_nonzero(cells == np.arange(len(cells)))
        place, label = source[cell // len(labels)], str(labels[cell % len(labels)])
        raise InputError(
            f"{label!r} has {'several values' if repeated else 'no value'} for draw {draws[place]} of chain "
            f"{chains[place]}. A long table needs one row for each chain, draw and scalar, named as in 'theta[1]'."
        )
    table = np.empty((len(labels), len(source)))
    table[variable, row] = values
    wide: dict[str, Array] = dict(zip(map(str, labels), table, strict=True))
    for name, column in others.items():
        per_draw = np.array_equal(column[source][row], column, equal_nan=column.dtype.kind == "f")
        wide.setdefault(name, column[source] if per_draw else column[source].astype(str))
    return chains[source], draws[source], wide


def _run_from_wide(chains: Array, draws: Ints | None, columns: Mapping[str, Array], has_chains: bool) -> Run:
    stat_names = sampler_columns(columns)
    stats = {name: _numbers(name, columns[name]) for name in stat_names}
    for name in stat_names:
        if is_flag(name):
            _key(name, stats[name])
    labels, members = _rows_by_chain(chains, draws, has_chains)
    others = {
        name: cells for name, cells in columns.items() if cells.dtype.kind == "U" or _is_counter(name, cells, members)
    }
    names = [name for name in columns if name not in stats and name not in others]
    if not names:
        raise InputError("No column holds draws. Give a column of numbers for each variable, beside chain and draw.")
    if not has_chains and len(apart := _matching(_ONE_CHAIN, names)) > 1:
        raise InputError(
            f"The columns {listing(map(repr, apart))} look like chains, which would not be compared. Stack them in "
            "one column beside a column 'chain', or rename them if they are variables."
        )
    layout, table = layout_of(names), np.stack([columns[name] for name in names])
    runs = [
        Run(Draws(layout.variables(table[:, rows]), standard_stats({key: stats[key][None, rows] for key in stats})))
        for rows in members
    ]
    run, findings = join_runs(runs, labels), []
    if others:
        message = f"Columns that hold no draws were left out: {listing(map(repr, others))}."
        findings.append(Finding("not-numbers", "not checked", message, "If one marks the chains, name it 'chain'."))
    return Run(run.draws, (*run.findings, *findings), run.chain_names, layout.counts_from_one)


def _is_counter(name: str, cells: Array, members: Sequence[Ints]) -> bool:
    """A model may have an ``index`` or a ``state`` of its own, but that does not rise at every draw."""
    return bool(_MAY_COUNT.fullmatch(name)) and all(
        len(rows) > 5 and np.diff(cells[rows]).min() >= 1 for rows in members
    )


def _rows_by_chain(chains: Array, draws: Ints | None, has_chains: bool) -> tuple[list[str], Sequence[Ints]]:
    """Each chain's name, and its rows in the order of their draws."""
    labels, chain, sizes = np.unique(chains, return_inverse=True, return_counts=True)
    order = np.argsort(chain, kind="stable") if draws is None else np.lexsort((draws, chain))
    if draws is not None and (repeats := (np.diff(chain[order]) == 0) & (np.diff(draws[order]) == 0)).any():
        first, second = order[repeats.argmax() :][:2]
        advice = "Keep one row for each." if has_chains else "If they are from different chains, add a column 'chain'."
        where = f" of chain {chains[first]}" if has_chains else ""
        raise InputError(f"Rows {first + 1} and {second + 1} are both draw {draws[first]}{where}. {advice}")
    return [str(label) for label in labels], np.split(order, np.cumsum(sizes)[:-1])
