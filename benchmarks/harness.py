"""How a benchmark is declared and timed.

A module declares rows with ``@target`` (we race a peer) and ``@scaling`` (we are timed at two sizes). Each row
runs in a process of its own, pinned to one core unless it asks for more.
"""

import contextlib
import io
import json
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
SCRATCH = tempfile.TemporaryDirectory()


class Run(NamedTuple):
    """What a row is given. With ``quick`` it shrinks its work, only to show that it runs."""

    rng: np.random.Generator
    quick: bool


class Race(NamedTuple):
    """One comparison. A row asserts that our result is also correct before it returns this."""

    work: str
    ours: float
    theirs: float
    unit: str  # a rate ends in "/s", so more is better; for any other unit less is better
    peer: str  # a distribution's name, so that its version can be looked up, or a description
    goal: float  # the advantage asked for; "at most twice the peer" is 0.5
    note: str = ""

    @property
    def advantage(self) -> float:
        return self.ours / self.theirs if self.unit.endswith("/s") else self.theirs / self.ours


@dataclass(frozen=True)
class Target:
    measure: Callable[[Run], Race | list[Race]]
    environment: str
    cores: int


@dataclass(frozen=True)
class Scaling:
    prepare: Callable[[int, np.random.Generator], Callable[[], object]]
    sizes: tuple[int, int]
    unit: str


ROWS: dict[str, Target | Scaling] = {}


def target(environment: str = "peers", cores: int = 1) -> Callable[[Any], Any]:
    """Declare ``measure(run) -> Race``, to run in the environment "peers" or "superstats"."""

    def declare(measure: Any) -> Any:
        ROWS[_row_name(measure)] = Target(measure, environment, cores)
        return measure

    return declare


def scaling(small: int, large: int, unit: str, cases: dict[str, Any] | None = None) -> Callable[[Any], Any]:
    """Declare ``prepare(size, rng) -> work``, where ``work()`` is timed at both sizes and at a tenth of ``large``.

    With ``cases``, there is a row for each, and ``prepare(case, size, rng)`` takes its value first.
    """

    def declare(prepare: Any) -> Any:
        if cases is None:
            ROWS[_row_name(prepare)] = Scaling(prepare, (small, large), unit)
        for label, case in (cases or {}).items():
            bound = lambda size, rng, case=case: prepare(case, size, rng)  # noqa: E731
            ROWS[f"{_row_name(prepare)}.{label}"] = Scaling(bound, (small, large), unit)
        return prepare

    return declare


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The median seconds of ``work()``, and its last result. Compile before calling this."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), result


def peak_bytes(work: Callable[[], Any]) -> int:
    """The most memory that ``work()`` allocates at once, through Python, NumPy and numba."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def run_command(*arguments: object) -> None:
    """Run a command of ours in this process, and require a verdict other than "fail"."""
    from calibrant.cli import main

    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        main([*map(str, arguments), "--json"])
    assert json.loads(printed.getvalue())["verdict"] != "fail"


def _row_name(function: Callable[..., Any]) -> str:
    return f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
