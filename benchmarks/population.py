"""Population fits beside the same models in PyMC with nutpie, and every prior and result at two sizes."""

import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.special import ndtr

import calibrant as cb
from benchmarks.catalogues import catalogue, measurements, power_law, spike, two_peaks
from benchmarks.engines import quietly
from benchmarks.harness import SCRATCH, SHARED_DATA, Race, Run, peak_bytes, run_command, scaling, target, timed
from calibrant import population as pop

CELL_CENTRES = np.array([-3, -1, 1, 3]) / 8
PRIORS = {
    "dirichlet": pop.Dirichlet(1.0),
    "sparse": pop.Dirichlet(0.1),
    "walk": pop.LogisticRandomWalk(),
    "process": pop.LogisticGaussianProcess(),
}


def cell_table(values, errors, bins, slopes):
    """The likelihoods of bins or cells, computed without calibrant."""
    edges = np.linspace(bins.edges[0], bins.edges[-1], (4 if slopes else 1) * bins.n_bins + 1)
    table = np.diff(ndtr((edges - values[:, None]) / errors[:, None]))
    return table / table.max(axis=1, keepdims=True)


def pymc_model(table, n_bins, prior, bins=None):
    import pymc as pm
    import pytensor.tensor as pt

    with pm.Model() as model:
        if prior in ("dirichlet", "sparse"):
            fractions = pm.Dirichlet("fractions", np.full(n_bins, PRIORS[prior].concentration))
        else:
            form = PRIORS[prior].on(bins)
            logs = form.basis @ (prior_scales(form, prior) * pm.Normal("z", shape=form.basis.shape[1]))
            if form.fixed_basis.size:
                logs += form.fixed_basis[:, 0] * pm.Normal("trend")
            fractions = pm.Deterministic("fractions", pt.special.softmax(logs))
        if table.shape[1] > n_bins:
            shares = pt.special.softmax(pm.Normal("slopes", 0, 3, shape=n_bins)[:, None] * CELL_CENTRES, axis=1)
            fractions = (fractions[:, None] * shares).ravel()
        pm.Potential("likelihood", pt.log(pm.Data("table", table) @ fractions).sum())
    return model


def prior_scales(form, prior):
    import pymc as pm
    import pytensor.tensor as pt

    if prior == "walk":
        return pm.HalfNormal("scale", 1.0)
    length = pm.LogNormal("length", -1.4, 0.5, shape=2)
    damping = pt.exp(-(length**2 @ form.spectrum.squared_frequencies) / 4)
    return pm.HalfNormal("amplitude", 2.0) * pt.sqrt(length.prod()) * form.spectrum.base * damping


def sample_with_nutpie(model, adaptation, seed, draws=1000, **options):
    """The seconds that sampling took after compilation, and the trace."""
    import nutpie

    compiled = nutpie.compile_pymc_model(model)
    options |= {"draws": draws, "chains": 4, "cores": 1, "seed": seed, "progress_bar": False, "adaptation": adaptation}
    return timed(lambda: nutpie.sample(compiled, **options))


def smallest_ess(draws):
    return min(float(np.min(cb.diagnostics.ess_bulk(values))) for values in draws.values())


def race(run, work, build, table, prior, goal, within="flat", adaptations=("diag", "low_rank")):
    """Our whole public call, from the measurements to ``check()``, against nutpie's sampling alone."""

    def ours(seed):
        fit = pop.infer(build(), PRIORS[prior], within=within, progress=False, rng=seed)
        assert fit.check().passed, fit.check()
        return fit

    seeds, rates = run.rng.integers(10**6, size=4).tolist(), []
    fit = ours(seeds[0])
    for seed in seeds[1:]:
        seconds, fit = timed(lambda seed=seed: ours(seed))
        rates.append(smallest_ess(fit.draws) / seconds)
    best, note = 0.0, ""
    for adaptation in adaptations:
        model = pymc_model(table, fit.bins.n_bins, prior, fit.bins)
        their_seconds, trace = sample_with_nutpie(model, adaptation, seeds[0], 100 if run.quick else 1000)
        theirs = {name: trace["posterior"][name].to_numpy() for name in fit.draws}
        if (rate := smallest_ess(theirs) / their_seconds) > best:
            gaps = np.abs(theirs["fractions"].mean(axis=(0, 1)) - fit.draws["fractions"].mean(axis=(0, 1)))
            gap = np.max(gaps / np.hypot(*(cb.diagnostics.mcse(draws["fractions"]) for draws in (theirs, fit.draws))))
            diverged = int(trace["sample_stats"]["diverging"].sum())
            best, note = (
                rate,
                f"ours {seconds:.2g} s; nutpie {adaptation}, {diverged} divergences; means within {gap:.1f} MCSE",
            )
    assert not fit.draws.sample_stats["diverging"].any()
    return Race(work, float(np.median(rates)), best, "ESS/s", "nutpie", goal, note)


def catalogue_race(run, n_objects, prior, label, goal, within="flat", shape=two_peaks):
    values, errors, bins = measurements(200 if run.quick else n_objects, 20, run.rng, shape)
    table, work = cell_table(values, errors, bins, within == "slopes"), f"Catalogue({n_objects:,}, 20), {label}"
    return race(run, work, lambda: pop.Likelihoods.from_gaussian(values, errors, bins), table, prior, goal, within)


@target()
def dirichlet_1000(run: Run) -> Race:
    return catalogue_race(run, 1000, "dirichlet", "Dirichlet(1)", 50)


@target()
def dirichlet_10000(run: Run) -> Race:
    return catalogue_race(run, 10_000, "dirichlet", "Dirichlet(1)", 100)


@target()
def sparse_1000(run: Run) -> Race:
    return catalogue_race(run, 1000, "sparse", "Dirichlet(0.1)", 20)


@target()
def walk_1000(run: Run) -> Race:
    return catalogue_race(run, 1000, "walk", "random walk", 8)


@target()
def walk_10000(run: Run) -> Race:
    return catalogue_race(run, 10_000, "walk", "random walk", 50)


@target()
def slopes_1000(run: Run) -> Race:
    return catalogue_race(run, 1000, "dirichlet", "Dirichlet(1) with slopes", 30, "slopes")


@target()
def slopes_10000(run: Run) -> Race:
    return catalogue_race(run, 10_000, "dirichlet", "Dirichlet(1) with slopes", 30, "slopes")


@target()
def other_shapes(run: Run) -> list[Race]:
    shapes = {"a power law": power_law, "a spike": spike}
    return [catalogue_race(run, 1000, "dirichlet", f"Dirichlet(1), {name}", 50, shape=shapes[name]) for name in shapes]


@target()
def real_catalogues(run: Run) -> list[Race]:
    import pandas as pd

    chi2 = pd.read_csv(SHARED_DATA / "photoz_hdfn/chi2.csv", index_col="id").to_numpy()
    redshifts = pd.read_csv(SHARED_DATA / "photoz_hdfn/z_grid.csv").z
    scores = pd.read_csv(SHARED_DATA / "efron_prostate/prostz.csv").Z[:: 30 if run.quick else 1]
    builders = {
        "1,067 HDF-N galaxies": lambda: pop.Likelihoods.from_log_table(
            -chi2 / 2, pop.Bins.linear(0, 6, 20), grid=redshifts
        ),
        "6,033 prostate z-values": lambda: pop.Likelihoods.from_gaussian(scores, 1.0, pop.Bins.linear(-6, 6, 24)),
    }
    tables = {name: next(build().blocks()).values for name, build in builders.items()}
    return [race(run, f"{name}, Dirichlet(1)", builders[name], tables[name], "dirichlet", 50) for name in builders]


@target()
def gaussian_process_grid(run: Run) -> Race:
    side, n_objects = (4, 100) if run.quick else (16, 3000)
    axis, first = pop.Bins.linear(0, 1, side), run.rng.random((2 * n_objects, 1)) < 0.6
    true = run.rng.normal(np.where(first, [0.3, 0.35], [0.7, 0.65]), np.where(first, [0.08, 0.1], [0.12, 0.1]))
    true = true[np.all((true > 0) & (true < 1), axis=1)][:n_objects]
    errors = run.rng.uniform(0.5, 1.5, true.shape) / side
    values = run.rng.normal(true, errors)
    across, down = (cell_table(values[:, d], errors[:, d], axis, slopes=False) for d in (0, 1))
    table = (across[:, :, None] * down[:, None]).reshape(n_objects, -1)
    work = "16 x 16 grid, 3,000 objects, Gaussian process"
    build = lambda: pop.Likelihoods.from_gaussian(values, errors, pop.Bins.grid(axis, axis))  # noqa: E731
    return race(run, work, build, table, "process", 10, adaptations=["low_rank"] if run.quick else ["diag", "low_rank"])


@target()
def million_objects(run: Run) -> list[Race]:
    values, errors, bins = measurements(5000 if run.quick else 1_000_000, 50, run.rng)
    table = pop.Likelihoods.from_gaussian(values, errors, bins).table

    def fit(rows=table):
        return pop.infer(pop.Likelihoods.from_table(rows, bins), pop.Dirichlet(1.0), progress=False, rng=0)

    fit(table[:5000])
    seconds, done = timed(fit)
    assert done.check().passed
    product = timed(lambda: table @ done.draws["fractions"][0, 0], repeats=9)[0]
    note = f"{seconds / product:.0f} products, to a smallest ESS of {smallest_ess(done.draws):.0f}"
    work, megabytes = "Catalogue(1,000,000, 50)", peak_bytes(fit) / 1e6
    return [
        Race(f"{work} to ESS 400", seconds, product, "s", "one NumPy `L @ rho`", 1 / 500, note),
        Race(f"{work}, memory beyond the input", megabytes, table.nbytes / 1e6, "MB", "the table", 0.5),
    ]


@target()
def calibration_4_bins(run: Run) -> list[Race]:
    import nutpie

    n_sims, bins = 30 if run.quick else 300, pop.Bins.linear(0, 1, 4)
    analysis = pop.pipeline(bins, pop.Dirichlet(1.0), n_objects=40, error=0.2, within="flat", n_draws=1000)
    default = pop.pipeline(bins, pop.Dirichlet(1.0), n_objects=40, error=0.2)
    cb.sbc(*analysis, n_sims=30, progress=False, rng=0)
    seconds, result = timed(lambda: cb.sbc(*analysis, n_sims=n_sims, alpha=1e-3, progress=False, rng=run.rng))
    by_default = timed(lambda: cb.sbc(*default, n_sims=n_sims, progress=False, rng=run.rng))[0]
    assert result.passed
    tables = [analysis.simulate(run.rng)[1].table for _ in range(21)]
    compiled = nutpie.compile_pymc_model(pymc_model(tables[0], 4, "dirichlet"))
    times = [
        timed(
            lambda table=table: nutpie.sample(compiled.with_data(table=table), chains=4, cores=1, progress_bar=False)
        )[0]
        for table in tables
    ]
    theirs, work = 1000 * np.mean(times[1:]), "SBC, 4 bins, 40 objects, each fit checked"
    return [
        Race(f"{work}, 4 x 1,000 draws", 1000 * seconds / n_sims, theirs, "ms", "nutpie", 30),
        Race(f"{work}, our default 4 x 250 draws", 1000 * by_default / n_sims, theirs, "ms", "nutpie", 30),
    ]


_FRESH_PYMC = """
import pandas as pd
from benchmarks.population import cell_table, pop, pymc_model, sample_with_nutpie
galaxies, bins = pd.read_csv("examples/galaxies.csv"), pop.Bins.linear(0, 3, 15)
table = cell_table(galaxies.z.to_numpy(), galaxies.z_err.to_numpy(), bins, slopes=True)
sample_with_nutpie(pymc_model(table, 15, "dirichlet"), "diag", seed=1)
"""


@target()
def first_run(run: Run) -> list[Race]:
    def fresh(*arguments):
        with tempfile.TemporaryDirectory() as folder:
            caches = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
            command = [sys.executable, *(argument.format(folder=folder) for argument in arguments)]
            return timed(lambda: subprocess.run(command, env=os.environ | caches, capture_output=True, check=True))

    fit = ["-m", "calibrant", "population", "examples/galaxies.csv", "--value=z", "--error=z_err", "--bins=0:3:15"]
    (alone, done), theirs = fresh(*fit, "--seed=1"), fresh("-c", _FRESH_PYMC)[0]
    whole = fresh(*fit, "--seed=1", "--calibrate", "--report={folder}/galaxies.html")[0]
    assert b"Compiling" in done.stderr
    return [
        Race("The README's fit, with empty caches", alone, theirs, "s", "nutpie", 1),
        Race("The README's whole command, with empty caches", whole, theirs, "s", "nutpie", 1, "301 fits against 1"),
    ]


@target(cores=2)
def two_cores(run: Run) -> Race:
    data = catalogue(2000 if run.quick else 50_000, 20, run.rng)
    fits = [lambda n_jobs=n_jobs: pop.infer(data, n_jobs=n_jobs, progress=False, rng=0) for n_jobs in (1, 2)]
    fits[0]()
    one, two = (timed(fit, repeats=3)[0] for fit in fits)
    return Race("Four chains on two cores, Catalogue(50,000, 20)", two, one, "s", "one core", 1.7)


EVERY_PRIOR = PRIORS | {
    "polya": pop.PolyaTree(),
    "sticks": pop.GeneralizedDirichlet(1.0, 5.0),
    "logistic-normal": pop.LogisticNormal(),
    "rates": pop.GammaRates(1.0, 1e-3),
}
RESULTS = {
    "check": lambda fit: fit._model_findings(),
    "expectation": lambda fit: fit.expectation(np.square),
    "quantile": lambda fit: fit.quantile(0.5),
    "rebin": lambda fit: fit.rebin(pop.Bins.linear(0, 1, 7)),
    "functional": lambda fit: fit.functional(np.max),
    "rates": lambda fit: fit.rates(),
    "object_posteriors": lambda fit: fit.object_posteriors(),
    "leave_one_out": lambda fit: fit.leave_one_out(),
    "predict": lambda fit: fit.predict(fit.model.data),
    "realized_histogram": lambda fit: fit.realized_histogram(),
    "prior_sensitivity": lambda fit: fit.prior_sensitivity(),
    "check_likelihoods": lambda fit: fit.check_likelihoods(fit.model.data.measurements.values),
    "plot": lambda fit: fit.plot().savefig(io.BytesIO()),
    "plot_predictive": lambda fit: fit.plot_predictive().savefig(io.BytesIO()),
}


@scaling(300, 100_000, "objects", EVERY_PRIOR)
def prior(chosen, size, rng):
    values, errors, bins = measurements(size, 20, rng)
    return quietly(
        lambda: pop.infer(pop.Likelihoods.from_gaussian(values, errors, bins), chosen, progress=False, rng=0)
    )


@scaling(5, 200, "bins")
def bins(size, rng):
    data = catalogue(10_000, size, rng)
    return quietly(lambda: pop.infer(data, progress=False, rng=0))


@scaling(300, 30_000, "objects", RESULTS)
def result(method, size, rng):
    fit = pop.infer(catalogue(size, 20, rng), progress=False, rng=0)
    return lambda: method(fit)


@scaling(300, 100_000, "objects")
def command(size, rng):
    values, errors, _ = measurements(size, 20, rng)
    path = Path(SCRATCH.name, "catalogue.csv")
    np.savetxt(path, np.column_stack([values, errors]), delimiter=",", header="z,error", comments="")
    return lambda: run_command("population", path, "--value=z", "--error=error", "--bins=0:1:20", "--seed=0")


@scaling(20, 300, "simulations")
def calibrate(size, rng):
    fit = pop.infer(catalogue(1000, 20, rng), progress=False, rng=0)
    return quietly(lambda: fit.calibrate(size, progress=False, rng=0))
