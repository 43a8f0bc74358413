"""How the cost of each population input grows with the number of objects. Every row also computes its table."""

import numpy as np
from scipy import sparse, stats

from benchmarks.harness import scaling
from calibrant.population import Bins, Likelihoods, Selection

BINS = Bins.linear(0.0, 1.0, 20)
GRID = Bins.grid(*[Bins.linear(0.0, 1.0, 8)] * 2)
CLASSES = Bins.categories(20)
POINTS = np.linspace(0.0, 1.0, 200) ** 1.5
ERROR = 0.05


def log_table(n_objects, rng, points=BINS.centres):
    return -0.5 * ((rng.random((n_objects, 1)) - points) / ERROR) ** 2


def probabilities(n_objects, rng):
    return rng.dirichlet(np.full(20, 0.3), n_objects)


def gaussian_function(values):
    return lambda x: -0.5 * ((values[:, None] - x) / ERROR) ** 2


# Each case makes the arguments for n objects, and then builds the input from them.
CONSTRUCTORS = {
    "gaussian": (lambda n, rng: rng.random(n), lambda values: Likelihoods.from_gaussian(values, ERROR, BINS)),
    "gaussian_grid": (lambda n, rng: rng.random((n, 2)), lambda values: Likelihoods.from_gaussian(values, ERROR, GRID)),
    "covariances": (
        lambda n, rng: rng.random((n, 2)),
        lambda values: Likelihoods.from_covariances(values, ERROR**2 * np.array([[1, 0.5], [0.5, 1]]), GRID),
    ),
    "function": (
        lambda n, rng: gaussian_function(rng.random(n)),
        lambda function: Likelihoods.from_function(function, BINS, log=True),
    ),
    "distributions": (
        lambda n, rng: stats.laplace(rng.random(n), ERROR),
        lambda laws: Likelihoods.from_distributions(laws, BINS),
    ),
    "table": (lambda n, rng: np.exp(log_table(n, rng)), lambda table: Likelihoods.from_table(table, BINS)),
    "sparse_table": (
        lambda n, rng: sparse.csr_array(np.maximum(log_table(n, rng) + 1, 0)),
        lambda table: Likelihoods.from_table(table, BINS),
    ),
    "log_table": (
        lambda n, rng: log_table(n, rng, POINTS),
        lambda table: Likelihoods.from_log_table(table, BINS, grid=POINTS),
    ),
    "posteriors": (
        lambda n, rng: np.exp(log_table(n, rng, POINTS) - POINTS),
        lambda table: Likelihoods.from_posteriors(table, BINS, stats.expon(), grid=POINTS),
    ),
    "samples": (
        lambda n, rng: rng.normal(rng.random((n, 1)), ERROR, (n, 100)),
        lambda samples: Likelihoods.from_samples(samples, BINS, "flat"),
    ),
    "classifier": (probabilities, lambda table: Likelihoods.from_classifier(table, CLASSES, "equal")),
    "merged": (
        lambda n, rng: rng.random(n).round(2),
        lambda values: Likelihoods.from_gaussian(values, ERROR, BINS).merged(),
    ),
}
RESPONSES = {
    "counts": lambda counts, tallies: Likelihoods.from_counts(counts, tallies / tallies.sum(axis=0), BINS, 1.0),
    "tallies": lambda counts, tallies: Likelihoods.from_tallies(counts, tallies, BINS, missed=100),
}


def read_through(data):
    for _ in data.blocks(data.resolves_cells):
        pass
    return data.findings


@scaling(10_000, 100_000, "objects", CONSTRUCTORS)
def constructor(case, n_objects, rng):
    make_arguments, build = case
    arguments = make_arguments(n_objects, rng)
    return lambda: read_through(build(arguments))


@scaling(10_000, 100_000, "channels", RESPONSES)
def response(build, n_channels, rng):
    counts, tallies = rng.poisson(5.0, n_channels), rng.poisson(3.0, (n_channels, BINS.n_bins))
    return lambda: read_through(build(counts, tallies))


@scaling(100_000, 1_000_000, "injections")
def found_injections(n_found, rng):
    found = rng.random(n_found)
    options = {"n_injected": 10 * n_found, "density": np.ones_like, "acts_on": "measurement"}
    return lambda: Selection.from_found_injections(found, BINS, **options).resolve(BINS, cells=True)
