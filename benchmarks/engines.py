"""The population engines other than the fast sampler, the optimiser, and the samplers for any log density."""

import warnings

import numpy as np

import calibrant as cb
from benchmarks.catalogues import catalogue, measurements
from benchmarks.harness import Race, Run, scaling, target, timed
from calibrant import population as pop


def quietly(work):
    """Scaling rows fix their length, so their checks need not pass."""

    def run():
        with warnings.catch_warnings(action="ignore", category=cb.CalibrantWarning):
            return work()

    return run


@target()
def optimize(run: Run) -> Race:
    n_objects, n_bins = (2000, 20) if run.quick else (100_000, 100)
    values, errors, bins = measurements(n_objects, n_bins, run.rng)
    table = pop.Likelihoods.from_gaussian(values, errors, bins).table
    pop.optimize(pop.Likelihoods.from_table(table[:100], bins))
    seconds, best = timed(lambda: pop.optimize(pop.Likelihoods.from_table(table, bins)), repeats=3)
    with_integrals, _ = timed(lambda: pop.optimize(pop.Likelihoods.from_gaussian(values, errors, bins)), repeats=3)
    product, _ = timed(lambda: table @ best.fractions, repeats=9)
    gap = np.max((1 / (table @ best.fractions)) @ table) / n_objects - 1
    assert gap <= 1e-8
    work = f"`optimize`, Catalogue({n_objects:,}, {n_bins}), KKT gap 1e-8"
    note = f"{seconds / product:.0f} products from the table, {with_integrals / product:.0f} if it must be computed too"
    return Race(work, seconds, product, "s", "one NumPy `L @ rho`", 1 / 100, note)


@scaling(300, 30_000, "objects", cases={name: name for name in ("gibbs", "nuts", "laplace", "vb")})
def objects(engine, size, rng):
    """Errors are a fifth of a bin, so that each engine needs about as many steps at every size."""
    bins = pop.Bins.linear(0.0, 1.0, 10)
    data = pop.Likelihoods.from_gaussian(rng.normal(rng.random(size), 0.02), 0.02, bins)
    return quietly(lambda: pop.infer(data, engine=engine, within="flat", n_draws=1000, progress=False, rng=0))


@scaling(500, 50_000, "response entries")
def inferred_response(size, rng):
    n_bins = round(size**0.5)
    tallies = 80 * np.eye(n_bins) + 10 * np.eye(n_bins, k=1) + 10 * np.eye(n_bins, k=-1)
    data = pop.Likelihoods.from_tallies(rng.poisson(50, n_bins), tallies, pop.Bins.linear(0.0, 1.0, n_bins))
    return quietly(lambda: pop.infer(data, engine="gibbs", n_draws=100, n_warmup=50, progress=False, rng=0))


@scaling(1_000, 1_000_000, "objects")
def optimum(size, rng):
    data = catalogue(size, 30, rng)
    return lambda: pop.optimize(data)


@scaling(300, 30_000, "objects")
def bootstrap(size, rng):
    data = catalogue(size, 20, rng)
    return lambda: pop.bootstrap(data, n_resamples=200, progress=False, rng=0)


@scaling(100, 100_000, "objects")
def exact_posterior(size, rng):
    data = catalogue(size, 3, rng)
    return quietly(lambda: pop.exact_posterior(data))


@scaling(10, 1_000, "dimensions")
def python_density(size, rng):
    precisions = np.exp(rng.normal(size=size))

    def log_density(x):
        return -0.5 * (precisions * x) @ x, -precisions * x

    return quietly(lambda: cb.samplers.sample(log_density, np.zeros(size), n_draws=1000, progress=False, rng=0))
