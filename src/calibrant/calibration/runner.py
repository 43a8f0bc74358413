"""Run simulations and lose none: each one asked for comes back as a record or as a failure.

A worker that dies is replaced. Its simulations are tried again one by one, so that only one that kills a worker
twice on its own is recorded as a crash.
"""

import heapq
import math
import time
from collections import Counter
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass
from typing import Any, NamedTuple

from calibrant.calibration.experiment import Experiment, Loss
from calibrant.calibration.records import Outcome
from calibrant.calibration.workers import Worker, hire, too_late
from calibrant.core.errors import InputError
from calibrant.core.threads import n_workers

_DEATHS_ALLOWED = 2
_FAILED_STARTS_ALLOWED = 3


@dataclass(frozen=True)
class Runner:
    """How to run simulations: here, in ``n_jobs`` processes, or on an executor."""

    n_jobs: int = 1
    executor: Any = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        n_workers(self.n_jobs)
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and 0 < self.timeout < 1e9):
            raise InputError(f"timeout must be None or a positive number of seconds, not {self.timeout!r}.")
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise InputError(
                f"executor must be a Dask Client or a concurrent.futures.Executor, not {type(self.executor).__name__}."
            )

    def outcomes(self, experiment: Experiment, indices: Sequence[int]) -> Generator[Outcome, None, None]:
        """The outcome of each simulation as it finishes. Closing the generator stops the workers.

        Raises:
            BrokenExecutor: No worker can be had any more.
        """
        if not indices or (self.n_jobs == 1 and self.executor is None and self.timeout is None):
            yield from map(experiment.run, indices)
            return
        workers = hire(experiment, len(indices), self.n_jobs, self.executor, self.timeout)
        try:
            # On a shared executor, a death takes other batches with it. They are tried again with nothing beside them.
            set_aside: list[int] | None = [] if self.executor is not None else None
            yield from _Schedule(experiment, indices, workers, set_aside).run()
            if set_aside:
                yield from _Schedule(experiment, set_aside, workers[:1], None).run()
        finally:
            for worker in workers:
                worker.stop()


class _Batch(NamedTuple):
    worker: Worker
    indices: list[int]
    deadline: float


class _Schedule:
    """Hands out the lowest numbers first, in batches that grow while they come back quickly."""

    def __init__(
        self, experiment: Experiment, indices: Sequence[int], workers: list[Worker], set_aside: list[int] | None
    ) -> None:
        self._experiment, self._workers, self._set_aside = experiment, workers, set_aside
        self._waiting = sorted(indices)  # a heap
        self._running: dict[Future[list[Outcome]], _Batch] = {}
        self._suspects: set[int] = set()
        self._deaths: Counter[int] = Counter()
        self._losses: dict[int, Loss] = {}
        self._failed_starts = 0

    def run(self) -> Generator[Outcome, None, None]:
        for worker in self._workers:
            self._submit(worker, [])
        while self._waiting or any(batch.indices for batch in self._running.values()):
            soonest = min(batch.deadline for batch in self._running.values())
            wait(self._running, max(0, min(soonest - time.monotonic(), 1)), FIRST_COMPLETED)
            for future, batch in list(self._running.items()):
                if future.done() or time.monotonic() >= batch.deadline:
                    del self._running[future]
                    yield from self._collect(future, batch)

    def _collect(self, future: "Future[list[Outcome]]", batch: _Batch) -> list[Outcome]:
        if not future.done():
            return self._lose(batch, too_late(batch.worker.time_limit or 0))
        try:
            outcomes = future.result()
        except InputError:
            raise
        except Exception as error:
            return self._recover(batch, error)
        self._failed_starts = 0
        self._put_back(batch.indices[len(outcomes) :])
        self._feed(batch.worker, 2 * len(outcomes))
        return outcomes

    def _recover(self, batch: _Batch, error: Exception) -> list[Outcome]:
        cause = f"{type(error).__name__}: {error}"
        self._failed_starts += not batch.indices
        if self._failed_starts >= _FAILED_STARTS_ALLOWED * len(self._workers):
            raise BrokenExecutor(f"the workers cannot start ({cause})") from error
        if self._set_aside is not None:
            self._set_aside += batch.indices
            return self._restart(batch.worker, [])
        if len(batch.indices) == 1:
            self._deaths[batch.indices[0]] += 1
            if self._deaths[batch.indices[0]] >= _DEATHS_ALLOWED:
                return self._lose(batch, ("crash", f"Its worker died twice. {cause}"))
        return self._restart(batch.worker, batch.indices)

    def _lose(self, batch: _Batch, loss: Loss) -> list[Outcome]:
        """A worker fetches the truth, because it may be ``simulate`` that hangs or crashes."""
        index = batch.indices[0]
        if index in self._losses:
            return [*self._restart(batch.worker, []), self._experiment.failure(index, *self._losses[index], {})]
        self._losses[index] = loss
        return self._restart(batch.worker, [index])

    def _restart(self, worker: Worker, suspects: list[int]) -> list[Outcome]:
        self._suspects.update(suspects)
        self._put_back(suspects)
        worker.stop()
        if self._waiting:
            self._submit(worker, [])
        return []

    def _feed(self, worker: Worker, size: int) -> None:
        if not self._waiting:
            return
        size = 1 if worker.time_limit else min(size, len(self._waiting) // len(self._workers))
        indices = [heapq.heappop(self._waiting)]
        while len(indices) < size and self._suspects.isdisjoint((indices[0], self._waiting[0])):
            indices.append(heapq.heappop(self._waiting))
        self._submit(worker, indices)

    def _submit(self, worker: Worker, indices: list[int]) -> None:
        try:
            future = worker.submit(indices, self._losses.get(indices[0]) if indices else None)
        except (RuntimeError, OSError) as error:
            raise BrokenExecutor(f"the executor takes no more work ({error})") from error
        limit = worker.time_limit if indices and worker.time_limit else math.inf
        self._running[future] = _Batch(worker, indices, time.monotonic() + limit)

    def _put_back(self, indices: Sequence[int]) -> None:
        for index in indices:
            heapq.heappush(self._waiting, index)
