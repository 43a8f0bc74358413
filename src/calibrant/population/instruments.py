"""Instruments: how the objects of a simulated population become each kind of data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.population.bins import Bins
from calibrant.population.cuts import Cut
from calibrant.population.likelihoods import Likelihoods
from calibrant.population.measurements.base import scaled_rows
from calibrant.population.measurements.counts import CountMeasurements
from calibrant.population.measurements.gaussian import GaussianMeasurements
from calibrant.population.measurements.table import TableMeasurements

Truth = Mapping[str, Floats]


class Instrument(Protocol):
    """How objects become data. Columns are bins, or cells if the model has slopes."""

    def recorded(self, truth: Truth) -> Floats | float:
        """The chance that an object in each column leaves a record."""
        ...

    def observe(self, truth: Truth, masses: Floats, n_objects: int, rng: np.random.Generator) -> Likelihoods:
        """The data of this many recorded objects, from a population with these masses in the columns."""
        ...


@dataclass(frozen=True, eq=False)
class GaussianInstrument:
    """Adds Gaussian errors. They are the template's own, or a random sample of them if the count differs."""

    template: GaussianMeasurements
    weights: Floats
    bins: Bins
    boxes: tuple[Floats, Floats]

    def recorded(self, truth: Truth) -> float:
        return 1.0

    def observe(self, truth: Truth, masses: Floats, n_objects: int, rng: np.random.Generator) -> Likelihoods:
        n_rows = max(n_objects, 1)
        if n_rows == self.weights.sum() == len(self._own_rows):
            like = self.template.take(self._own_rows)
        else:
            like = self.template.take(_choose(self.weights, n_rows, rng))
        columns, (lows, sides) = _choose(masses, n_rows, rng), self.boxes
        noise = rng.standard_normal(like.errors.shape)
        if like.correlations is not None:
            noise = (np.linalg.cholesky(like.correlations) @ noise[..., None])[..., 0]
        values = lows[columns] + sides[columns] * rng.random(noise.shape) + like.errors * noise
        return _catalogue(self.bins, replace(like, values=values), n_objects)

    @cached_property
    def _own_rows(self) -> Ints:
        return np.repeat(np.arange(len(self.weights)), self.weights.astype(np.int64))


@dataclass(frozen=True, eq=False)
class CutInstrument:
    """Adds Gaussian errors and keeps the values within a cut. Noisy objects pass it more or less often than others."""

    cut: Cut
    bins: Bins
    boxes: tuple[Floats, Floats]

    def recorded(self, truth: Truth) -> Floats:
        return np.asarray(self._chances.mean(axis=0))

    def observe(self, truth: Truth, masses: Floats, n_objects: int, rng: np.random.Generator) -> Likelihoods:
        rows, columns = np.divmod(_choose((self._chances * masses).ravel(), max(n_objects, 1), rng), len(masses))
        errors, (lows, sides) = self.cut.errors[rows], self.boxes
        values = self.cut.measure(lows[columns], sides[columns], errors, rng)
        return _catalogue(self.bins, GaussianMeasurements(values, errors), n_objects)

    @cached_property
    def _chances(self) -> Floats:
        return self.cut.chances(*self.boxes)


@dataclass(frozen=True, eq=False)
class CountInstrument:
    """Spreads objects over the channels by the response, and adds the background."""

    template: CountMeasurements
    bins: Bins
    cells: bool

    def recorded(self, truth: Truth) -> Floats:
        return np.asarray(self._response(truth).sum(axis=0))

    def observe(self, truth: Truth, masses: Floats, n_objects: int, rng: np.random.Generator) -> Likelihoods:
        counts = _spread(n_objects, self._response(truth) @ masses, rng)
        if self.template.background is not None:
            counts += rng.poisson(self.template.background)
        return Likelihoods(self.bins, replace(self.template, counts=counts), counts)

    def _response(self, truth: Truth) -> Floats:
        if self.template.concentration is not None:
            return truth["response"][:-1]
        return self.template.averaged(self.template.response, self.bins, self.cells)


@dataclass(frozen=True, eq=False)
class TableInstrument:
    """Gives each object one of a table's rows. ``chances[row, column]`` is both its law and its likelihood."""

    chances: Floats
    bins: Bins
    cells: bool

    def recorded(self, truth: Truth) -> float:
        return 1.0

    def observe(self, truth: Truth, masses: Floats, n_objects: int, rng: np.random.Generator) -> Likelihoods:
        counts = _spread(n_objects, self.chances @ masses, rng)
        rows = np.flatnonzero(counts) if n_objects else np.arange(1)
        return Likelihoods(self.bins, TableMeasurements(*scaled_rows(self.chances[rows]), self.cells), counts[rows])


def _catalogue(bins: Bins, measured: GaussianMeasurements, n_objects: int) -> Likelihoods:
    """An empty catalogue is one row of weight 0."""
    return Likelihoods(bins, measured, np.full(len(measured.values), float(n_objects > 0)))


def _choose(masses: Floats, size: int, rng: np.random.Generator) -> Ints:
    below = np.cumsum(_positive(masses))
    return np.asarray(np.searchsorted(below, below[-1] * rng.random(size), side="right"))


def _spread(n_objects: int, masses: Floats, rng: np.random.Generator) -> Floats:
    masses = _positive(masses)
    counts, possible = np.zeros(len(masses)), masses > 0  # rounding could send an object to an impossible last row
    counts[possible] = rng.multinomial(n_objects, masses[possible] / masses.sum())
    return counts


def _positive(masses: Floats) -> Floats:
    """Rates can underflow to zero everywhere. No object is drawn then, but a placeholder row may be."""
    return masses if masses.any() else np.ones(len(masses))
