"""Surveys simulated with NumPy alone, object by object, so that a mistake in the package cannot cancel itself.

Each prior is written twice: as the package takes it, and as a way to draw from it that follows its definition.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, softmax

import calibrant as cb
from calibrant import population as pop
from calibrant.population.model import checked_model

N_CELLS, SLOPE_SD = 4, 3.0  # the model of a sloped bin: equal cells, whose log density rises by the slope over the bin
CELL_CENTRES = (np.arange(N_CELLS) + 0.5) / N_CELLS - 0.5
INJECTED = 10


class Population(NamedTuple):
    prior: pop.Prior
    draw: Callable  # (bin centres, rng) -> the truth


def dirichlet(concentrations):
    return Population(pop.Dirichlet(concentrations), lambda _, rng: {"fractions": rng.dirichlet(concentrations)})


def gamma_rates(shapes, rate):
    def draw(_, rng):
        rates = rng.gamma(shapes, 1 / rate)
        return {"fractions": rates / rates.sum(), "rates": rates}

    return Population(pop.GammaRates(shapes, rate), draw)


def sticks(a, b):
    def draw(_, rng):
        shares = np.append(rng.beta(a, b), 1.0)
        return {"fractions": shares * np.append(1.0, np.cumprod(1 - shares[:-1]))}

    return Population(pop.GeneralizedDirichlet(a, b), draw)


def random_walk():
    def draw(centres, rng):
        scale, line = abs(rng.normal()), (centres - centres.mean()) / centres.std()
        walk = np.cumsum(np.cumsum(rng.normal(0, scale, len(centres))))
        trend = rng.normal(0, 3) - np.mean(walk * line)  # the walk's own trend gives way to one of sd 3
        return {"fractions": softmax(walk + trend * line), "scale": scale}

    return Population(pop.LogisticRandomWalk(order=2, scale=cb.HalfNormal(1.0)), draw)


def gaussian_process():
    """Drawn with the kernel itself, where the package has a basis of sines."""

    def draw(centres, rng):
        amplitude, length = abs(rng.normal(0, 1.5)), rng.lognormal(-1.6, 0.3)
        kernel = np.exp(-0.5 * (np.subtract.outer(centres, centres) / length) ** 2)
        logs = amplitude * rng.multivariate_normal(0 * centres, kernel, method="eigh")
        return {"fractions": softmax(logs), "amplitude": amplitude, "length": length}

    return Population(pop.LogisticGaussianProcess(cb.HalfNormal(1.5), cb.LogNormal(-1.6, 0.3), n_basis=20), draw)


@dataclass(eq=False)
class Catalogue:
    values: np.ndarray
    errors: np.ndarray
    edges: np.ndarray  # of the bins, or of their cells

    @cached_property
    def table(self):
        return np.diff(ndtr((self.edges - self.values[:, None]) / self.errors[:, None])) / np.diff(self.edges)


@dataclass(frozen=True, eq=False)
class Survey:
    """The defaults are the base case: four bins on [0, 1], and 40 objects with errors of 0.2."""

    population: Population = dirichlet(np.ones(4))  # noqa: RUF009 (a tuple)
    edges: tuple = (0.0, 0.25, 0.5, 0.75, 1.0)
    n_objects: int = 40  # under a prior on rates, the rates decide
    errors: tuple = (0.2,)  # each object has one of these
    slopes: bool = False
    on_truth: tuple | None = None  # the known chance of detection in each bin
    found: tuple | None = None  # of the injections in each bin, for an inferred selection on the truth
    cut: float | None = None  # the lowest measured value that is kept

    def simulate(self, rng):
        truth = self.population.draw(self.centres, rng)
        if self.slopes:
            truth["slopes"] = rng.normal(0, SLOPE_SD, len(self.centres))
        if self.found is not None:
            truth["selection"] = rng.beta(1 + np.array(self.found), 1 + INJECTED - np.array(self.found))
        return truth, self.observe(truth, rng)

    def observe(self, truth, rng):
        if "rates" in truth:
            return Catalogue(*self._detected(truth, rng.poisson(truth["rates"].sum()), rng), self.columns)
        kept = np.empty((2, 0))
        while kept.shape[1] < self.n_objects:
            kept = np.hstack([kept, self._detected(truth, 2 * self.n_objects, rng)])
        return Catalogue(*kept[:, : self.n_objects], self.columns)

    def log_likelihood(self, params, catalogue):
        """Of the measured values, given their number."""
        surviving = self._shares(params) * self._chances(params)
        return np.log(catalogue.table @ surviving / (self._passing @ surviving) + 1e-300).sum()

    def mean_value(self, params):
        return self._shares(params) @ (self.columns[1:] + self.columns[:-1]) / 2

    def likelihoods(self, catalogue):
        if not len(catalogue.values):
            return pop.Likelihoods.from_gaussian([0.5], 0.2, self.bins, weights=[0])
        return pop.Likelihoods.from_gaussian(catalogue.values, catalogue.errors, self.bins)

    def infer(self, catalogue, rng, **options):
        options = {"within": "slopes" if self.slopes else "flat", "progress": False, **options}
        data = self.likelihoods(catalogue)
        return pop.infer(data, self.population.prior, selection=self.selection, rng=rng, **options)

    def model(self, catalogue):
        flat = checked_model(self.likelihoods(catalogue), self.population.prior, self.selection)
        return replace(flat, slopes=self.slopes)

    @cached_property
    def bins(self):
        return pop.Bins(self.edges)

    @cached_property
    def centres(self):
        return np.add(self.edges[1:], self.edges[:-1]) / 2

    @cached_property
    def columns(self):
        places = np.arange(len(self.centres) * self._n_cells + 1) / self._n_cells
        return np.interp(places, np.arange(len(self.edges)), self.edges)

    @cached_property
    def selection(self):
        if self.on_truth is None and self.found is None and self.cut is None:
            return None
        selection = pop.Selection(on_truth=self.on_truth or 1.0)
        if self.found is not None:
            selection *= pop.Selection.from_injections(self.found, INJECTED, acts_on="truth")
        if self.cut is not None:
            selection *= pop.Selection.from_cut(self.cut, errors=self.errors)
        return selection.on(self.bins)

    @property
    def _n_cells(self):
        return N_CELLS if self.slopes else 1

    def _detected(self, truth, n_drawn, rng):
        columns = rng.choice(len(self.columns) - 1, n_drawn, p=self._shares(truth))
        columns = columns[rng.random(n_drawn) < self._chances(truth)[columns]]
        errors = rng.choice(self.errors, len(columns))
        values = rng.normal(rng.uniform(self.columns[columns], self.columns[columns + 1]), errors)
        return np.array([values, errors])[:, values > (-np.inf if self.cut is None else self.cut)]

    def _shares(self, params):
        if not self.slopes:
            return params["fractions"]
        tilts = np.exp(params["slopes"][:, None] * CELL_CENTRES)
        return (tilts * (params["fractions"] / tilts.sum(axis=1))[:, None]).ravel()

    def _chances(self, params):
        return (self._known_chances * params.get("selection", 1.0)).repeat(self._n_cells)

    @cached_property
    def _known_chances(self):
        return np.array(self.on_truth or np.ones(len(self.centres)))

    @cached_property
    def _passing(self):
        points = np.linspace(self.columns[:-1], self.columns[1:], 101)[1::2]
        cut = -np.inf if self.cut is None else self.cut
        return ndtr((points - cut) / np.reshape(self.errors, (-1, 1, 1))).mean(axis=(0, 1))


BASE = Survey()
SPARSE = Survey(
    dirichlet(np.array([0.1, 2.5, 0.3, 1.0, 0.15, 4.0])),
    edges=(0.0, 0.05, 0.3, 0.4, 0.6, 0.65, 1.0),
    errors=(0.05, 0.2),
    on_truth=(1.0, 0.9, 0.5, 0.7, 0.2, 0.3),
    cut=0.15,
)
RATES = Survey(gamma_rates(np.array([0.4, 1.0, 3.0, 0.7]), 0.05), found=(9, 3, 6, 5), cut=0.2)
TREE = Survey(sticks([0.7, 2.0, 1.0], [3.0, 1.5, 0.8]), on_truth=(1.0, 0.8, 0.4, 0.2), found=(3, 6, 8, 9))
WALK = Survey(random_walk(), edges=tuple(np.linspace(0, 1, 7)), errors=(0.05, 0.2), cut=0.1)
PROCESS = Survey(gaussian_process(), edges=tuple(np.linspace(0, 1, 7)), errors=(0.1,), found=(3, 5, 6, 8, 9, 9))
LARGE = Survey(dirichlet(np.linspace(0.3, 2, 8)), tuple(np.linspace(0, 1, 9)), n_objects=1000, errors=(0.06, 0.15))
SLOPED = Survey(n_objects=600, errors=(0.08, 0.12), slopes=True, on_truth=(1.0, 0.8, 0.6, 0.4), cut=0.05)
