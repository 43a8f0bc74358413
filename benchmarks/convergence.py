"""Diagnostics of one run: the statistics, the command, start-up, and how each part scales."""

import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import calibrant as cb
from benchmarks.harness import Race, peak_bytes, scaling, target, timed

CHECK = [sys.executable, "-c", "from calibrant.cli import main; main()", "check"]
STAN_HEADER = """\
# stan_version_major = 2
# stan_version_minor = 36
# stan_version_patch = 0
# model = benchmark_model
# method = sample (Default)
#   sample
#     num_samples = {n_draws}
#     num_warmup = 1000 (Default)
#     save_warmup = false (Default)
#     thin = 1 (Default)
#     algorithm = hmc (Default)
#       hmc
#         engine = nuts (Default)
#           nuts
#             max_depth = 10 (Default)
#         metric = diag_e (Default)
# id = {chain}
lp__,accept_stat__,stepsize__,treedepth__,n_leapfrog__,divergent__,energy__,{names}
# Adaptation terminated
# Step size = 0.5
# Diagonal elements of inverse mass matrix:
# {metric}"""
STAN_FOOTER = """\
#
#  Elapsed Time: 1 seconds (Warm-up)
#                1 seconds (Sampling)
#                2 seconds (Total)
#"""


def chains(rng, n_variables, n_draws=1000, correlation=(-0.2, 0.6)):
    """Four autoregressive chains, whose correlation runs over the given range as that of NUTS draws does."""
    phi, draws = np.linspace(*correlation, n_variables), rng.standard_normal((4, n_draws, n_variables))
    for draw in range(1, n_draws):
        draws[:, draw] = phi * draws[:, draw - 1] + np.sqrt(1 - phi**2) * draws[:, draw]
    return draws


def write_stan_files(draws, folder, rng):
    _, n_draws, n_variables = draws.shape
    names, metric = ",".join(f"x.{index + 1}" for index in range(n_variables)), ", ".join("1" * n_variables)
    paths = [Path(folder) / f"output_{chain + 1}.csv" for chain in range(len(draws))]
    for chain, path in enumerate(paths):
        sampler = np.tile([0.0, 0.9, 0.5, 3, 7, 0, 0], (n_draws, 1))
        sampler[:, [0, 6]] = rng.normal(size=(n_draws, 2))
        header = STAN_HEADER.format(n_draws=n_draws, chain=chain + 1, names=names, metric=metric)
        np.savetxt(
            path, np.hstack([sampler, draws[chain]]), "%.6g", ",", header=header, footer=STAN_FOOTER, comments=""
        )
    return paths


def process_seconds(command, repeats):
    """The median seconds of a whole process, after a first run that fills every cache."""

    def launch():
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-1000:] + done.stderr[-1000:]

    launch()
    return timed(launch, repeats)[0]


@target()
def diagnose(run):
    import arviz as az

    def with_arviz(draws):
        tree = az.from_dict({"posterior": {"x": draws}})
        tail = az.ess(tree, method="tail", prob=0.05)
        return {"rhat": az.rhat(tree), "ess_bulk": az.ess(tree, method="bulk"), "ess_tail": tail, "mcse": az.mcse(tree)}

    races = []
    for kind, correlation in (("", (-0.2, 0.6)), (", slow chains", (0.8, 0.95))):
        draws = chains(run.rng, 20 if run.quick else 2000, correlation=correlation)
        with_arviz(draws[:, :, :2])
        cb.diagnose(draws)
        ours, diagnosis = timed(lambda draws=draws: cb.diagnose(draws), repeats=3)
        theirs, expected = timed(lambda draws=draws: with_arviz(draws))
        for column, values in expected.items():
            np.testing.assert_allclose(diagnosis.statistics[column], values["x"], rtol=1e-8)
        work = f"diagnose, 4 x 1,000 x {draws.shape[2]:,}{kind}"
        races.append(Race(work, ours, theirs, "s", "arviz", 20, "ours also gives quantiles, tails and findings"))
    return [*races, memory_race(draws)]


def memory_race(draws, note=""):
    used = draws.nbytes + peak_bytes(lambda: cb.diagnose(draws))
    work = f"Memory of diagnose, draws included, 4 x 1,000 x {draws.shape[2]:,}"
    return Race(work, used / 1e6, draws.nbytes / 1e6, "MB", "the draws", 1 / 1.5, note)


@target()
def diagnose_100000_variables(run):
    draws = run.rng.standard_normal((4, 1000, 500 if run.quick else 100_000), dtype=np.float32)
    cb.diagnose(draws[:, :, :20])
    seconds, diagnosis = timed(lambda: cb.diagnose(draws))
    assert diagnosis.passed
    return memory_race(draws, f"float32, in {seconds:.1f} s")


@target()
def check_cmdstan_files(run):
    stansummary = shutil.which("stansummary", path=Path(os.environ.get("CMDSTAN", ""), "bin")) or shutil.which(
        "stansummary"
    )
    assert stansummary, "Set CMDSTAN to CmdStan's folder, or put stansummary on the PATH."
    draws, repeats = chains(run.rng, 20 if run.quick else 2000, correlation=(-0.2, 0.4)), 1 if run.quick else 3
    with tempfile.TemporaryDirectory() as folder:
        paths = write_stan_files(draws, folder, run.rng)
        ours, theirs = (process_seconds([*command, *paths], repeats) for command in (CHECK, [stansummary]))
        result = json.loads(subprocess.run([*CHECK, *paths, "--json"], capture_output=True).stdout)
        assert result["verdict"] == "pass"
        np.testing.assert_allclose(cb.read_draws(paths)["x"], draws, rtol=1e-5)
    return Race(f"calibrant check, four files of 1,000 x {draws.shape[2]:,}", ours, theirs, "s", "stansummary", 3)


@target()
def start_up(run):
    def importing(module):
        return process_seconds([sys.executable, "-c", f"import {module}"], repeats)

    repeats = 1 if run.quick else 7
    with tempfile.TemporaryDirectory() as folder:
        paths = write_stan_files(chains(run.rng, 10, correlation=(0, 0.3)), folder, run.rng)
        small = process_seconds([*CHECK, *paths], repeats)
    return [
        Race("import calibrant, against import numpy", importing("calibrant"), importing("numpy"), "s", "numpy", 0.5),
        Race("calibrant check of a small run, against import arviz", small, importing("arviz"), "s", "arviz", 1),
    ]


STATISTICS = {
    "diagnose": lambda x: cb.diagnose(x),
    "rhat": lambda x: cb.diagnostics.rhat(x),
    "rhat_nested": lambda x: cb.diagnostics.rhat_nested(x, [0, 0, 1, 1]),
    "ess_bulk": lambda x: cb.diagnostics.ess_bulk(x),
    "ess_tail": lambda x: cb.diagnostics.ess_tail(x),
    "ess_mean": lambda x: cb.diagnostics.ess_mean(x),
    "ess_sd": lambda x: cb.diagnostics.ess_sd(x),
    "ess_quantile": lambda x: cb.diagnostics.ess_quantile(x, 0.3),
    "autocorrelation_time": lambda x: cb.diagnostics.autocorrelation_time(x),
    "mcse": lambda x: cb.diagnostics.mcse(x),
    "mcse_sd": lambda x: cb.diagnostics.mcse_sd(x),
    "mcse_quantile": lambda x: cb.diagnostics.mcse_quantile(x, 0.3),
    "pareto_k": lambda x: cb.diagnostics.pareto_k(x),
    "psis": lambda x: cb.diagnostics.psis(x.reshape(-1, x.shape[2])),
}


@scaling(10, 5000, "variables", STATISTICS)
def statistic(compute, size, rng):
    draws = chains(rng, size)
    return lambda: compute(draws)


@scaling(1000, 500_000, "draws a chain", {"diagnose": STATISTICS["diagnose"]})
def long_chains(compute, size, rng):
    draws = rng.standard_normal((4, size, 4))
    return lambda: compute(draws)


@scaling(1000, 1_000_000, "draws a chain")
def ebfmi(size, rng):
    energy = rng.standard_normal((4, size))
    return lambda: cb.diagnostics.ebfmi(energy)


def wide_frame(draws):
    import pandas as pd

    frame = pd.DataFrame(draws.reshape(-1, draws.shape[2]), columns=[f"x[{index}]" for index in range(draws.shape[2])])
    chain, draw = np.indices(draws.shape[:2]).reshape(2, -1)
    return frame.assign(chain=chain, draw=draw)


def saved(name, write):
    def source(draws, folder):
        write(draws, folder / name)
        return folder / name

    return source


READERS = {
    "cmdstan": lambda draws, folder: write_stan_files(draws, folder, np.random.default_rng(0)),
    "wide_frame": lambda draws, folder: wide_frame(draws),
    "long_frame": lambda draws, folder: wide_frame(draws).melt(["chain", "draw"]),
    "wide_csv": saved("wide.csv", lambda draws, path: wide_frame(draws).to_csv(path, index=False)),
    "long_csv": saved("long.csv", lambda draws, path: wide_frame(draws).melt(["chain", "draw"]).to_csv(path)),
    "npz": saved("run.npz", lambda draws, path: np.savez(path, x=draws)),
    "netcdf": saved("run.nc", lambda draws, path: cb.Draws({"x": draws}).to_datatree().to_netcdf(path)),
}


@scaling(5, 500, "variables", READERS)
def read_draws(make_source, size, rng):
    folder = tempfile.TemporaryDirectory()  # removed when the work below is
    source = make_source(chains(rng, size), Path(folder.name))
    return lambda folder=folder: cb.read_draws(source)


@scaling(
    200,
    100_000,
    "draws a chain",
    {name: name for name in ("trace", "chain_ranks", "autocorrelation", "pairs", "energy")},
)
def plot(name, size, rng):
    draws = {"x": rng.standard_normal((4, size, 6)), "energy": rng.standard_normal((4, size))}
    diagnosis = cb.diagnose({**draws, "diverging": rng.random((4, size)) < 0.002})
    return lambda: getattr(cb.diagnostics, f"plot_{name}")(diagnosis).savefig(io.BytesIO(), format="png")
