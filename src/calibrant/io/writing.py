"""Tables as CSV files that are safe to open in a spreadsheet."""

import csv
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from calibrant.core.arrays import Array
from calibrant.core.files import atomic_path


def write_csv(columns: Mapping[str, Sequence[Any] | Array], path: str | os.PathLike[str]) -> Path:
    """Write columns as CSV, with numbers in full and missing values empty. Text never opens as a formula."""
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows(zip(*(map(_cell, column) for column in columns.values()), strict=True))
    return Path(path)


def _cell(value: object) -> object:
    if isinstance(value, str):
        # A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return "" if isinstance(value, float | np.floating) and value != value else value
