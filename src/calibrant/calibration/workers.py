"""Where simulations run: in processes of our own, or on the user's executor. Both take batches and return futures.

The experiment is pickled once, sent to each worker once, and unpickled there once.
"""

import contextlib
import math
import os
import signal
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Protocol

from calibrant.calibration.experiment import Experiment, Loss
from calibrant.calibration.posterior import warm_up
from calibrant.calibration.records import Outcome
from calibrant.core.errors import InputError
from calibrant.core.threads import n_workers

BATCH_SECONDS = 0.1  # long enough to hide the cost of a message, short enough that a kill loses little

_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
)

# One copy for each thread, because a compiled model often holds the data of the fit in progress.
_loaded = threading.local()


class Worker(Protocol):
    """Runs one batch at a time."""

    time_limit: float | None  # if set, the runner sends single simulations and stops the worker when one is late

    def submit(self, indices: Sequence[int], loss: Loss | None) -> "Future[list[Outcome]]":
        """Start on these simulations or, with ``loss``, only on the record of one that was lost.

        The first batch after a start or a ``stop`` must be empty: it loads the experiment.
        """

    def stop(self) -> None:
        """Give up the batch in progress."""


class LocalProcess:
    """A process in a pool of its own, so that its death or its time limit costs no other simulation."""

    def __init__(self, payload: bytes, timeout: float | None, n_threads: int) -> None:
        self.time_limit = timeout
        self._payload = payload
        self._environment = {name: os.environ.get(name, str(n_threads)) for name in _THREAD_LIMITS}
        self._pool: Any = None

    def submit(self, indices: Sequence[int], loss: Loss | None) -> "Future[list[Outcome]]":
        from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

        if self._pool is None:
            setup = os.getpid(), self.time_limit is not None
            self._pool = ProcessPoolExecutor(1, initializer=_set_up, initargs=setup, env=self._environment)
        try:
            payload = None if indices else self._payload
            future: Future[list[Outcome]] = self._pool.submit(run_batch, "", payload, indices, loss, None)
        except BrokenProcessPool as error:  # it died between two batches
            future = Future()
            future.set_exception(error)
        return future

    def stop(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool = None


class ExecutorSlot:
    """One task at a time on a shared executor, which looks after its own processes."""

    time_limit: float | None = None

    def __init__(self, executor: Any, token: str, payload: Any, timeout: float | None) -> None:
        self._executor, self._token, self._payload, self._timeout = executor, token, payload, timeout
        self._future: Future[list[Outcome]] = Future()

    def submit(self, indices: Sequence[int], loss: Loss | None) -> "Future[list[Outcome]]":
        arguments = self._token, self._payload, indices, loss, self._timeout
        future: Future[list[Outcome]] = self._executor.submit(run_batch, *arguments)
        self._future = future
        return future

    def stop(self) -> None:
        self._future.cancel()


def hire(experiment: Experiment, n_tasks: int, n_jobs: int, executor: Any, timeout: float | None) -> list[Worker]:
    """The workers for a run. None of them starts before its first batch."""
    payload: Any = _pickled(experiment)
    count = min(n_workers(n_jobs), n_tasks)
    if executor is None:
        return [LocalProcess(payload, timeout, max(1, n_workers(-1) // count)) for _ in range(count)]
    token, size = uuid.uuid4().hex, getattr(executor, "_max_workers", None) or n_workers(-1)
    if hasattr(executor, "get_executor"):  # a Dask client
        size = max(1, sum(executor.nthreads().values()))
        # As the result of a task, unlike scattered data, it outlives the loss of the workers that held it.
        payload = executor.submit(bytes, payload, key=f"calibrant-pipeline-{token}")
        executor = executor.get_executor(pure=False)
    return [ExecutorSlot(executor, token, payload, timeout) for _ in range(min(max(count, 2 * size), n_tasks))]


def run_batch(
    token: str, payload: bytes | None, indices: Sequence[int], loss: Loss | None, timeout: float | None
) -> list[Outcome]:
    """Run the first of these simulations, and as many more as ``BATCH_SECONDS`` allows."""
    if getattr(_loaded, "token", None) != token:
        if payload is None:
            raise RuntimeError("the worker was replaced")  # the runner then loads a new one
        _loaded.experiment, _loaded.token = _unpickled(payload), token
        if timeout is not None:
            warm_up()
    experiment: Experiment = _loaded.experiment
    if loss is not None:
        return [experiment.lost(indices[0], loss)]
    outcomes, deadline = [], time.monotonic() + BATCH_SECONDS
    for index in indices:
        outcomes.append(experiment.run(index) if timeout is None else _run_within(timeout, experiment, index))
        if time.monotonic() > deadline or _loaded.token is None:
            break
    return outcomes


def too_late(timeout: float) -> Loss:
    """The loss of a simulation that passed its time limit."""
    return "timeout", f"It passed the time limit of {timeout:g} s."


def _run_within(timeout: float, experiment: Experiment, index: int) -> Outcome:
    """A time limit inside a process that is not ours to kill: the late thread is left behind."""
    for work in (partial(experiment.run, index), partial(experiment.lost, index, too_late(timeout))):
        future: Future[Outcome] = Future()
        threading.Thread(target=_fulfil, args=(future, work), daemon=True).start()
        with contextlib.suppress(TimeoutError):
            return future.result(timeout)
        _loaded.token = None  # the late thread keeps this copy of the experiment
    return experiment.failure(index, *too_late(timeout), {})


def _fulfil(future: "Future[Outcome]", work: Callable[[], Outcome]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


def _set_up(parent: int, timed: bool) -> None:
    """Make a new process leave Ctrl-C to its parent, and exit if that is killed."""
    from joblib.externals.loky import process_executor

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # elsewhere a launcher may stand between the two
        threading.Thread(target=watch, daemon=True).start()
    # loky replaces a worker that grows by 300 MB, as one that compiles a model does, and else collects every second.
    process_executor._MEMORY_LEAK_CHECK_DELAY = math.inf
    if timed:
        warm_up()


def _pickled(experiment: Experiment) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(experiment))
    except Exception as error:
        raise InputError(
            f"The pipeline cannot be sent to another process ({error}). Create open files, locks and the like inside "
            "its functions, or run it here: n_jobs=1, with no timeout or executor."
        ) from error


def _unpickled(payload: bytes) -> Experiment:
    import cloudpickle

    try:
        experiment: Experiment = cloudpickle.loads(payload)
    except Exception as error:
        raise InputError(
            f"A worker cannot load the pipeline ({type(error).__name__}: {error}). Make the modules that it uses "
            "importable there, or run it here: n_jobs=1, with no timeout or executor."
        ) from error
    return experiment
