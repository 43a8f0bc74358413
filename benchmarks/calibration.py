"""Calibration: what the runner adds to a fit, what a second core gives, and how the work grows."""

import tempfile
from pathlib import Path

import numpy as np

import calibrant as cb
from benchmarks.harness import SCRATCH, Race, run_command, scaling, target, timed
from calibrant.diagnostics.uniformity import uniformity_pvalues

STRICT = {"alpha": 1e-6, "progress": False}


def normal_means(size, draws=(400,), busy=0):
    """A pipeline with an exact posterior. ``busy`` adds that many turns of a Python loop to each fit."""

    def simulate(rng):
        mu = rng.normal(size=size)
        return {"mu": mu}, rng.normal(mu)

    def fit(y, rng):
        for _ in range(busy):
            pass
        return {"mu": y / 2 + 0.5**0.5 * rng.standard_normal((*draws, size))}

    def log_likelihood(params, y):
        residuals = y - params["mu"]
        return -0.5 * (residuals @ residuals)

    return cb.Pipeline(simulate, fit, log_likelihood)


def calibrated(pipeline, n_sims, seed, **options):
    result = cb.sbc(*pipeline, n_sims=n_sims, rng=seed, **STRICT, **options)
    assert result.verdict != "fail"
    assert not result.failures
    return result


def by_hand(pipeline, n_sims, rng):
    """The calls to the user's functions alone."""
    for _ in range(n_sims):
        truth, data = pipeline.simulate(rng)
        pipeline.fit(data, rng)
        for _ in range(100):
            pipeline.log_likelihood(truth, data)


@target()
def overhead(run):
    n_sims, races = 20 if run.quick else 1000, []
    for label, draws, stored in [
        ("400 independent draws", (400,), False),
        ("400 independent draws, with a store", (400,), True),
        ("4 x 250 draws, each fit diagnosed", (4, 250), False),
    ]:
        pipeline = normal_means(4, draws)
        calibrated(pipeline, 20, 0)
        with tempfile.TemporaryDirectory() as folder:
            store = Path(folder) / "run.db" if stored else None
            ours = timed(lambda: calibrated(pipeline, n_sims, run.rng, store=store))[0]  # noqa: B023
        added = 1000 * (ours - timed(lambda: by_hand(pipeline, n_sims, run.rng))[0]) / n_sims  # noqa: B023
        races.append(Race(f"Added to each simulation: 4 parameters, {label}", added, 1, "ms", "the budget", 1))
    return races


@target(cores=2)
def two_cores(run):
    n_sims, seed = 8 if run.quick else 600, int(run.rng.integers(2**32))
    pipeline = normal_means(4, busy=1000 if run.quick else 2_000_000)
    calibrated(pipeline, 8, 0)
    (one, serial), (two, parallel) = (
        timed(lambda n_jobs=n_jobs: calibrated(pipeline, n_sims, seed, n_jobs=n_jobs)) for n_jobs in (1, 2)
    )
    assert np.array_equal(serial.rank_array, parallel.rank_array)
    work = f"{n_sims} simulations of {1000 * one / n_sims:.0f} ms on two cores"
    return Race(work, two, one, "s", "one core", 1.7, "starting the workers included")


@target(cores=2)
def worker_start(run):
    from joblib.externals.loky import ProcessPoolExecutor

    def bare_pool():
        with ProcessPoolExecutor(2) as pool:
            return list(pool.map(np.zeros, [1, 1]))

    pipeline, repeats = normal_means(4), 1 if run.quick else 5
    calibrated(pipeline, 2, 0)
    ours = timed(lambda: calibrated(pipeline, 2, 0, n_jobs=2), repeats)[0]
    return Race("Starting and stopping two workers", ours, timed(bare_pool, repeats)[0], "s", "a pool with NumPy", 0.5)


@scaling(100, 10_000, "simulations")
def simulations(size, rng):
    return lambda: calibrated(normal_means(4), size, rng)


@scaling(10, 2000, "quantities")
def quantities(size, rng):
    return lambda: calibrated(normal_means(size, (99,)), 100, rng)


@scaling(100, 10_000, "simulations")
def from_draws(size, rng):
    targets = rng.normal(size=(size, 4))
    estimates = rng.normal(rng.normal(targets)[:, None] / 2, 0.5**0.5, (size, 250, 4))
    return lambda: cb.sbc_from_draws(estimates, targets, rng=rng).verdict


@scaling(100, 100_000, "simulations")
def rank_tests(size, rng):
    ranks = rng.integers(100, size=(size, 20))
    return lambda: uniformity_pvalues(ranks, 99)


@scaling(50, 5000, "simulations")
def command(size, rng):
    path = Path(SCRATCH.name, "means.py")
    path.write_text(
        "from benchmarks.calibration import normal_means\nsimulate, fit, log_likelihood = normal_means(4)\n"
    )
    return lambda: run_command("sbc", path, f"--sims={size}", "--alpha=1e-6", f"--seed={rng.integers(10**6)}")
