"""Threads for work that releases the GIL, as every kernel does."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from calibrant.core.errors import require_count

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def n_workers(n_jobs: int) -> int:
    """The number of workers that ``n_jobs`` asks for; -1 is one per core."""
    if n_jobs == -1:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return require_count("n_jobs (or -1 for every core)", n_jobs, most=1024)


def map_threads(work: Callable[[Item], Outcome], items: Sequence[Item], n_jobs: int) -> list[Outcome]:
    """Apply ``work`` to each item, keeping their order."""
    n_threads = min(n_workers(n_jobs), len(items))
    if n_threads <= 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(work, items))
