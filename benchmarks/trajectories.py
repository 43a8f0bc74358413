"""Per-step metrics and plots beside superstats, and how they and ``check_trajectories`` scale."""

import importlib
import io
import os
import warnings
from functools import partial

import numpy as np

import calibrant as cb
from benchmarks.harness import Race, Run, peak_bytes, scaling, target, timed
from calibrant import diagnostics as dg

METRICS = ["calibration_error_per_step", "correlation_per_step", "nrmse_per_step", "posterior_contraction_per_step"]
SHAPE, QUICK_SHAPE = (200, 250, 100, 4), (20, 40, 10, 2)


def superstats():
    os.environ.setdefault("KERAS_BACKEND", "jax")
    os.environ.setdefault("MPLBACKEND", "agg")
    return importlib.import_module("superstats.diagnostics")


def posterior(shape, rng, dtype=np.float64):
    """An exact posterior of random walks: draws ``(sim, draw, step, parameter)``, and truths."""
    means = 0.2 * rng.normal(size=(shape[0], 1, *shape[2:])).cumsum(axis=2)
    draws = rng.standard_normal(shape, dtype)
    draws *= 0.5
    draws += means.astype(dtype)
    return draws, (means[:, 0] + 0.5 * rng.normal(size=means[:, 0].shape)).astype(dtype)


def race_metric(name, arrays, goal):
    peer = getattr(superstats(), name)
    getattr(dg, name)(*arrays)
    ours, found = timed(partial(getattr(dg, name), *arrays), 5)
    theirs, expected = timed(partial(peer, *arrays), 3)
    if name == "nrmse_per_step":  # the peer's is a bootstrap estimate of ours
        np.testing.assert_allclose(found.mean(), expected.mean(), rtol=0.05)
    elif arrays[0].dtype == np.float64:
        np.testing.assert_allclose(found, expected, atol=1e-12)
    else:  # the peer's rounding can move one simulation across the end of an interval
        np.testing.assert_allclose(found, expected, atol=1.01 / len(arrays[0]) if "calibration" in name else 1e-4)
    return Race(f"`{name}`, {arrays[0].shape}, {arrays[0].dtype}", ours, theirs, "s", "superstats", goal)


@target(environment="superstats")
def calibration_error(run: Run) -> list[Race]:
    shape = QUICK_SHAPE if run.quick else SHAPE
    return [race_metric(METRICS[0], posterior(shape, run.rng, dtype), 20) for dtype in (np.float32, np.float64)]


@target(environment="superstats")
def four_metrics(run: Run) -> list[Race]:
    races = []
    for dtype in (np.float32, np.float64):
        arrays = posterior(QUICK_SHAPE if run.quick else SHAPE, run.rng, dtype)
        each = [race_metric(name, arrays, 1) for name in METRICS]
        ours, theirs = sum(race.ours for race in each), sum(race.theirs for race in each)
        extra = max(peak_bytes(partial(getattr(dg, name), *arrays)) for name in METRICS)
        races += [
            Race(f"All four per-step metrics, {dtype.__name__}", ours, theirs, "s", "superstats", 6),
            *each[1:],
            Race(f"Their extra memory, {dtype.__name__}", extra / 1e6, arrays[0].nbytes / 1e6, "MB", "the input", 5),
        ]
    return races


def race_plot(name, arguments, options, goal):
    def draw_and_save(module):
        with warnings.catch_warnings(action="ignore"):
            figure = getattr(module, name)(*arguments, **options)
            figure.savefig(image := io.BytesIO(), format="png")
        importlib.import_module("matplotlib.pyplot").close(figure)
        assert image.tell() > 5000

    peer = superstats()
    draw_and_save(dg)
    ours, theirs = timed(partial(draw_and_save, dg), 3)[0], timed(partial(draw_and_save, peer), 1 if goal > 1 else 3)[0]
    shown = ", ".join(f"{key}={getattr(value, '__name__', value)}" for key, value in options.items())
    return Race(f"`{name}({shown})`, saved as PNG", ours, theirs, "s", "superstats", goal)


def named(values):
    return {f"p{index}": values[..., index] for index in range(values.shape[-1])}


@target(environment="superstats")
def aggregated_plots(run: Run) -> list[Race]:
    draws, truths = posterior(QUICK_SHAPE if run.quick else (50, *SHAPE[1:]), run.rng, np.float32)
    superstats().plot_time_varying_posterior(draws[:2, :9], truths[:2]).savefig(io.BytesIO())  # loads fonts and seaborn
    options = {"aggregation": np.mean}
    return [
        race_plot("plot_time_varying_posterior", (draws, truths), options, 10),
        race_plot("plot_time_invariant_posterior", (draws, truths[:, 0]), options, 10),
    ]


@target(environment="superstats")
def other_plots(run: Run) -> list[Race]:
    draws, truths = posterior(QUICK_SHAPE if run.quick else SHAPE, run.rng, np.float32)
    few = 1 if run.quick else 3
    local, real, resimulated = named(truths[:20]), {"y": truths[..., 0]}, {"y": draws[..., 0]}
    hyper = {f"{name}_sigma": abs(run.rng.normal(size=1000)) for name in local}
    shared = {"delay": run.rng.uniform(size=1000)}
    some_real, some_resimulated = {"y": real["y"][: 2 * few]}, {"y": resimulated["y"][: 2 * few]}
    many = {"y": resimulated["y"][:50]}, {"y": real["y"][:50]}
    calls = [
        ("plot_calibration", (draws[:, :, 0], truths[:, 0]), {}),
        ("plot_recovery", (draws[:, :, 0], truths[:, 0]), {}),
        ("plot_time_varying_verification", (draws, truths), {}),
        ("plot_time_varying_prior", (local,), {}),
        ("plot_time_invariant_prior", (hyper, shared), {}),
        ("plot_joint_prior", (local, hyper, shared), {}),
        ("plot_time_varying_posterior", (draws[:few], truths[:few]), {}),
        ("plot_time_invariant_posterior", (draws[:few], truths[:few, 0]), {}),
    ]
    for kind in ("dist", "trajectory"):
        calls += [
            ("plot_push_forward", (some_real,), {"kind": kind}),
            ("plot_push_forward", (real,), {"kind": kind, "aggregation": np.mean}),
            ("plot_posterior_resimulation", (some_resimulated, some_real), {"kind": kind}),
            ("plot_posterior_resimulation", many, {"kind": kind, "aggregation": np.mean}),
        ]
    return [race_plot(*call, goal=1) for call in calls]


def all_metrics(draws, truths):
    return [getattr(dg, name)(draws, truths) for name in [*METRICS, "crps_per_step", "bias_per_step"]]


def pooled_plot(draws, truths):
    dg.plot_time_varying_posterior(draws, truths, aggregation=np.mean).savefig(io.BytesIO())


WORK = {"metrics": all_metrics, "check": partial(cb.check_trajectories, rng=0), "plot": pooled_plot}


@scaling(100, 2000, "simulations", WORK)
def simulations(work, size, rng):
    return partial(work, *posterior((size, 100, 50, 2), rng, np.float32))


@scaling(50, 1000, "steps", WORK)
def steps(work, size, rng):
    return partial(work, *posterior((100, 100, size, 2), rng, np.float32))
