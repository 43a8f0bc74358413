"""CmdStan's CSV files: settings in comments, then a header, then a row for each draw, with comments between."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.csv

from calibrant.core.arrays import Array, Floats
from calibrant.core.draws import Draws
from calibrant.core.errors import InputError, counted
from calibrant.core.findings import Finding
from calibrant.io.runs.columns import layout_of
from calibrant.io.runs.run import Run
from calibrant.io.runs.sampler_stats import standard_stats

_SETTING = re.compile(rb"#\s*(\w+)\s*=\s*(\w+)")
_PROPOSAL_DENSITIES = {"variational": "log_g__", "laplace": "log_q__"}
_NO_DRAWS = ("optimize", "diagnose", "log_prob")


def is_cmdstan(path: Path) -> bool:
    """Whether a file opens with Stan's comments."""
    with pa.input_stream(path) as stream:
        return b"stan_version_major" in stream.read(2000).replace(b"\0", b"")


def read_cmdstan(path: Path) -> Run:
    """Read one chain, with its saved warm-up kept apart."""
    with pa.input_stream(path) as stream:
        lines = stream.read().removeprefix(b"\xef\xbb\xbf").split(b"\n")
    filled = [number for number, line in enumerate(lines) if not line.startswith(b"#") and line.strip()]
    if len(filled) < 2:
        raise InputError(f"{path} has no draws: it ends at line {len(lines) - (not lines[-1])}. Run the sampler again.")
    header, *rows = filled
    names = [name.strip() for name in lines[header].decode(errors="replace").split(",")]
    if not names[0].replace(".", "_").isidentifier() or (len(names) == 1 and b"__" in lines[header]):
        raise InputError(f"Line {header + 1} of {path} is not a header of CmdStan's. Use the file as CmdStan wrote it.")
    if rows[-1] == len(lines) - 1:
        raise InputError(f"Line {len(lines)} of {path} is cut off. Wait for the run to end, or delete that line.")
    matches = filter(None, map(_SETTING.match, reversed(lines[:header])))  # the first of a repeated name counts
    settings = {match[1].decode(): match[2].decode() for match in matches}
    method = settings.get("method", "sample")
    if method in _NO_DRAWS:
        raise InputError(f"{path} comes from method={method}, which makes no draws. Use method=sample.")

    table = _parse(path, lines, rows, len(names))
    n_warmup, findings = _count_warmup(path, lines, rows, settings) if method == "sample" else (0, [])
    start = 1 if method == "variational" else n_warmup  # its first row is the mean
    if start >= len(rows):
        raise InputError(f"{path} has no draws after its warm-up, which ends at line {rows[-1] + 1}. Run it again.")
    layout = layout_of(names)
    variables = layout.variables(table[:, start:])
    stats = {name: variables.pop(name) for name in list(variables) if name.endswith("__")}
    if not variables:
        raise InputError(f"{path} holds only the sampler's columns. Give the model a parameter to check.")
    warmup = layout.variables(table[:, :n_warmup]) if n_warmup else {}
    findings += _note_approximation(method, stats)
    stats = standard_stats(stats, _count(settings, "max_depth"))
    draws = Draws(variables, stats, {name: values for name, values in warmup.items() if name in variables})
    return Run(draws, tuple(findings), counts_from_one=layout.counts_from_one)


def _count(settings: Mapping[str, str], name: str) -> int | None:
    return int(settings[name]) if settings.get(name, "").isdigit() else None


def _parse(path: Path, lines: Sequence[bytes], rows: Sequence[int], width: int) -> Floats:
    """The rows as a ``(column, draw)`` array."""
    keys = [str(index) for index in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(b"\n".join([lines[row] for row in rows])),
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=max(2**24, 512 * width)),
            pyarrow.csv.ParseOptions(quote_char=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.float64()), null_values=[]),
        )
    except pa.ArrowInvalid as error:
        _refuse_bad_line(path, lines, rows, width, error)
    # A tensor is one call for all the columns, and does not import pandas as their own conversions do.
    return np.concatenate([batch.to_tensor(row_major=False).to_numpy().T for batch in table.to_batches()], axis=1)


def _refuse_bad_line(path: Path, lines: Sequence[bytes], rows: Sequence[int], width: int, error: Exception) -> NoReturn:
    advice = "The file is damaged: run that chain again, or mend the line."
    for row in rows:
        cells = lines[row].split(b",")
        if len(cells) != width:
            seen = f"has {counted(len(cells), 'value')}, but the header names {width:,}"
            raise InputError(f"Line {row + 1} of {path} {seen}. {advice}")
        for cell in cells:
            try:
                float(cell)
            except ValueError:
                seen = f"holds {cell[:40].decode(errors='replace')!r}, which is not a number"
                raise InputError(f"Line {row + 1} of {path} {seen}. {advice}") from None
    raise InputError(f"Cannot read {path}: {error}. {advice}")


def _count_warmup(
    path: Path, lines: Sequence[bytes], rows: Sequence[int], settings: Mapping[str, str]
) -> tuple[int, list[Finding]]:
    """How many rows are warm-up, and whether the rest are as many as the settings promise."""
    thin, n_warmup = _count(settings, "thin") or 1, 0
    if settings.get("save_warmup") in ("1", "true") and settings.get("algorithm") != "fixed_param":
        n_warmup = math.ceil((_count(settings, "num_warmup") or _count(settings, "warmup") or 0) / thin)
    if (n_samples := _count(settings, "num_samples")) is None:
        return n_warmup, []
    n_draws = math.ceil(n_samples / thin)
    # A model without parameters skips its warm-up, whatever the settings say.
    if len(rows) == n_draws and _has_finished(lines, rows):
        adapted = any(line.startswith(b"# Adaptation terminated") for line in lines[rows[0] : rows[-1]])
        n_warmup = n_warmup if adapted else 0
    if len(rows) == n_warmup + n_draws:
        return n_warmup, []
    seen = f"{path} has {counted(len(rows), 'row')}, up to line {rows[-1] + 1}"
    promised = f"its settings promise {n_warmup + n_draws:,}"
    if len(rows) > n_warmup + n_draws or _has_finished(lines, rows):
        raise InputError(f"{seen}, but {promised}. Rows were lost or added: use the file as CmdStan wrote it.")
    advice = "Wait for it to end, or find out why it stopped."
    return n_warmup, [Finding("unfinished-run", "inconclusive", f"{seen}, but {promised}. It did not finish.", advice)]


def _has_finished(lines: Sequence[bytes], rows: Sequence[int]) -> bool:
    return any(b"Elapsed Time" in line for line in lines[rows[-1] + 1 :])


def _note_approximation(method: str, stats: dict[str, Array]) -> list[Finding]:
    """Add an approximation's importance ratios to ``stats``, or say that nothing can judge it."""
    if method not in (*_PROPOSAL_DENSITIES, "pathfinder"):
        return []
    proposal = stats.get(_PROPOSAL_DENSITIES.get(method, ""))
    if proposal is not None and proposal.any() and "log_p__" in stats and np.nan_to_num(stats["log_p__"]).any():
        stats["log_importance_ratio"] = stats["log_p__"] - proposal
        return []
    message = f"These draws come from an approximation (method={method}), and R-hat and ESS cannot judge one."
    return [Finding("approximation", "inconclusive", message, "Compare them with a run of method=sample.")]
