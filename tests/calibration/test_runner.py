import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import calibrant as cb
from tests.calibration.pipelines import codes, fit, log_likelihood, normal_fit, simulate

N_SIMS = 40


@pytest.fixture(scope="module")
def unbroken():
    return cb.sbc(simulate, fit, log_likelihood, n_sims=N_SIMS, rng=0)


def run(fit, simulate=simulate, **options):
    return cb.sbc(simulate, fit, log_likelihood, n_sims=N_SIMS, rng=0, **options)


def on_simulation(unbroken, index, action, otherwise=fit):
    doomed = unbroken.simulation(index)[1]
    return lambda y, rng: action() if y == doomed else otherwise(y, rng)


def assert_only_lost(result, unbroken, kinds):
    assert {failure.index: failure.kind for failure in result.failures} == kinds
    assert result.ranks.equals(unbroken.ranks.drop(list(kinds)))
    assert all(failure.truth["mu"] == unbroken.truths[failure.index, 0] for failure in result.failures)


def test_two_processes_give_the_same_ranks_and_load_the_pipeline_once_each(unbroken, tmp_path):
    class Model:
        def __init__(self):
            self.log = tmp_path / "loads"

        def __setstate__(self, state):
            with state["log"].open("a") as file:
                file.write(f"{os.getpid()}\n")

        def __call__(self, y, rng):
            return fit(y, rng)

    assert run(Model(), n_jobs=2).ranks.equals(unbroken.ranks)
    loads = (tmp_path / "loads").read_text().split()
    assert 1 <= len(loads) == len(set(loads)) <= 2


def test_an_executor_gives_the_same_ranks_and_the_same_early_stop(unbroken):
    with ThreadPoolExecutor(3) as executor:
        assert run(fit, executor=executor).ranks.equals(unbroken.ranks)
        stopped = run(normal_fit(width=0.2), executor=executor, stop_early=True)
    assert stopped.ranks.equals(run(normal_fit(width=0.2), stop_early=True).ranks)


def test_an_executor_that_shuts_down_keeps_what_is_done_or_else_raises(unbroken):
    class ShortLived(ThreadPoolExecutor):
        def submit(self, function, token, payload, indices, *others):
            if 20 in indices:
                self.shutdown()
            return super().submit(function, token, payload, indices, *others)

    with ShortLived(1) as executor:
        result = run(fit, executor=executor)
    assert "workers-lost" in codes(result)
    assert result.verdict == "inconclusive"
    assert result.ranks.equals(unbroken.ranks.loc[result.indices])
    with pytest.raises(cb.InputError, match="takes no more work"):
        run(fit, executor=executor)


@pytest.mark.slow
def test_workers_that_cannot_start_or_always_die_stop_the_run_with_the_cause():
    class DiesOnLoading:
        def __reduce__(self):
            return os._exit, (7,)

        def __call__(self, y, rng):
            return fit(y, rng)

    with pytest.raises(cb.InputError, match=r"cannot start.*EXIT\(7\)"):
        run(DiesOnLoading(), timeout=600)
    with pytest.raises(cb.InputError, match=r"first 5 simulations killed.*EXIT\(8\)"):
        run(lambda y, rng: os._exit(8), n_jobs=2)


def test_a_pipeline_that_cannot_be_sent_is_refused():
    lock = threading.Lock()
    with pytest.raises(cb.InputError, match="cannot be sent"):
        run(lambda y, rng: lock, n_jobs=2)


@pytest.mark.slow
def test_fits_that_hang_or_kill_their_process_cost_no_other_simulation(unbroken):
    hanging = on_simulation(unbroken, 5, lambda: time.sleep(600))
    result = run(on_simulation(unbroken, 17, lambda: os._exit(1), hanging), n_jobs=2, timeout=3)
    assert_only_lost(result, unbroken, {5: "timeout", 17: "crash"})


@pytest.mark.slow
def test_a_crash_inside_a_batch_or_inside_simulate_is_pinned_on_its_simulation(unbroken):
    doomed = unbroken.truths[30, 0]

    def deadly(rng):
        truth, y = simulate(rng)
        return os._exit(1) if truth["mu"] == doomed else (truth, y)

    result = run(fit, deadly, n_jobs=2)
    assert [(failure.index, failure.kind, failure.truth) for failure in result.failures] == [(30, "crash", {})]
    assert result.ranks.equals(unbroken.ranks.drop(30))


SCRIPT = """
import os, signal, sys, time
import calibrant as cb
from tests.calibration.pipelines import fit, log_likelihood, simulate

store, n_jobs, doomed, sign = sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4])
parent = os.getpid()

def slow_fit(y, rng):
    if y == doomed:
        os.kill(parent, sign)
        time.sleep(60)
    time.sleep(0.03)
    return fit(y, rng)

signal.signal(signal.SIGINT, signal.default_int_handler)
result = cb.sbc(simulate, slow_fit, log_likelihood, n_sims=40, rng=0, store=store, n_jobs=n_jobs)
print(result.ending)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("n_jobs", "sign"), [(1, signal.SIGKILL), (2, signal.SIGKILL), (2, signal.SIGINT)])
def test_a_killed_run_resumes_to_the_ranks_of_an_unbroken_one(unbroken, tmp_path, n_jobs, sign):
    store, calls = tmp_path / "run.db", []
    arguments = map(str, [store, n_jobs, unbroken.simulation(25)[1], int(sign)])
    # The output closes only when every worker has gone, so this also shows that none is left behind.
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, *arguments], cwd=Path(__file__).parents[2], capture_output=True, timeout=50
    )
    assert (done.returncode, done.stdout.strip()) == ((0, b"interrupted") if sign == signal.SIGINT else (-sign, b""))
    resumed = run(lambda y, rng: calls.append(y) or fit(y, rng), store=store)
    assert resumed.ranks.equals(unbroken.ranks)
    assert len(calls) < 30


@pytest.mark.slow
def test_a_dask_cluster_survives_a_lost_worker_a_deadly_fit_and_a_late_one(unbroken, tmp_path):
    distributed, dask = pytest.importorskip("distributed"), pytest.importorskip("dask")
    doomed, mark = unbroken.simulation(11)[1], tmp_path / "died"

    def dies_once(y, rng):
        if y == doomed and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return fit(y, rng)

    # The scheduler answers health checks even with no dashboard, so that address is pinned to loopback too.
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        # On a busy machine, Dask would otherwise give up on a worker that is slow to restart.
        dask.config.set({"distributed.scheduler.allowed-failures": 1, "distributed.deploy.lost-worker-timeout": "10m"}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, local_directory=tmp_path, **loopback) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert_only_lost(run(dies_once, executor=client), unbroken, {})
        assert mark.exists()
        late = run(on_simulation(unbroken, 3, lambda: time.sleep(20)), executor=client, timeout=2)
        assert_only_lost(late, unbroken, {3: "timeout"})
        assert_only_lost(run(on_simulation(unbroken, 7, lambda: os._exit(1)), executor=client), unbroken, {7: "crash"})
