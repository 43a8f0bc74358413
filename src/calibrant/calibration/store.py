"""A SQLite file that keeps each simulation as it finishes, so that a run can resume or grow.

Rows hold JSON and raw numbers, so opening a store never runs code.
"""

import contextlib
import dataclasses
import json
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from calibrant.calibration.records import Failure, Layout, Outcome, Record, index_of
from calibrant.core.errors import InputError

_APPLICATION_ID = 0x43534231  # "CSB1" in the file's header: ours, and in this format


class Store:
    """An open store. ``settings`` holds what the run must share with those that resume it."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path, self._connection = path, connection
        self.settings = {key: json.loads(value) for key, value in connection.execute("SELECT key, value FROM settings")}

    def remember(self, **settings: Any) -> None:
        """Set these settings, which are JSON values."""
        rows = [(key, json.dumps(value)) for key, value in settings.items()]
        self._connection.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", rows)
        self.settings |= settings

    def add(self, outcome: Outcome) -> None:
        """Keep an outcome, in place of any earlier one of that simulation."""
        numbers = None
        if isinstance(outcome, Failure):
            truth = {name: value.tolist() for name, value in outcome.truth.items()}
            details: Any = dataclasses.asdict(outcome) | {"truth": truth}
        else:
            if "layout" not in self.settings:
                self.remember(layout=outcome.layout)
            numbers = np.vstack([outcome.ranks, outcome.moments]).astype("<f8").tobytes()
            details = [outcome.ess, outcome.n_kept, outcome.problems]
        row = (index_of(outcome), json.dumps(details), numbers)
        self._connection.execute("INSERT OR REPLACE INTO simulations VALUES (?, ?, ?)", row)

    def records(self) -> dict[int, Record]:
        """The simulations that gave ranks. Failures are not read back, because they are tried again."""
        if "layout" not in self.settings:
            return {}
        layout = Layout(*(tuple((name, tuple(shape)) for name, shape in group) for group in self.settings["layout"]))
        records = {}
        for index, details, numbers in self._connection.execute("SELECT * FROM simulations WHERE numbers NOT NULL"):
            table = np.frombuffer(numbers, "<f8").reshape(4, -1)
            records[index] = Record(index, layout, table[0].astype(np.int64), table[1:], *json.loads(details))
        return records


@contextlib.contextmanager
def open_store(path: str | os.PathLike[str]) -> Iterator[Store]:
    """Open a store for this run alone, creating it if need be. Any other file is left as it is."""
    file = Path(path).expanduser().absolute()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(file, timeout=1, isolation_level=None)
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"The store {file} cannot be opened: {error}. Name a file that can be written.") from None
    try:
        _prepare(connection, file)
        yield Store(file, connection)
    except sqlite3.Error as error:
        busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        way_out = "Another run is using it: wait for that one" if busy else "Check the file and its disk"
        raise InputError(f"The store {file} cannot be used: {error}. {way_out}, or name another file.") from None
    finally:
        connection.close()


def _prepare(connection: sqlite3.Connection, file: Path) -> None:
    # With the lock held throughout, the write-ahead log needs no shared memory, and works on network disks.
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    ours = connection.execute("PRAGMA application_id").fetchone()[0] == _APPLICATION_ID
    if not ours and connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
        raise InputError(f"{file} is a database, but not a store of simulations. Name another file.")
    connection.executescript(
        f"""
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = NORMAL;
        BEGIN EXCLUSIVE;
        PRAGMA application_id = {_APPLICATION_ID};
        CREATE TABLE IF NOT EXISTS settings (key TEXT PRIMARY KEY, value TEXT NOT NULL);
        CREATE TABLE IF NOT EXISTS simulations (number INTEGER PRIMARY KEY, details TEXT NOT NULL, numbers BLOB);
        COMMIT;
        """
    )
