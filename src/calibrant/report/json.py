"""A document as strict JSON: what is not a finite number is null."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from calibrant.core.version import __version__
from calibrant.report.document import Document, Table


def render_json(document: Document) -> str:
    """The verdict, findings, tables and settings. Each table is a list of rows, under its key in ``tables``."""
    content = {
        "verdict": document.verdict,
        "title": document.title,
        "summary": document.summary,
        "findings": [_plain(dataclasses.asdict(finding)) for finding in document.findings],
        "tables": {table.key: _rows(table) for table in document.tables},
        "settings": _plain(document.settings),
        "command": document.command or None,
        "version": __version__,
    }
    return json.dumps(content, allow_nan=False)


def _rows(table: Table) -> list[dict[str, Any]]:
    columns = map(_plain, table.columns.values())
    return [dict(zip(table.columns, row, strict=True)) for row in zip(*columns, strict=True)]


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return _plain((value.astype(str) if value.dtype.kind in "mM" else value).tolist())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple | range) else str(value)
