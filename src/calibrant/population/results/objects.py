"""What the population says about single objects.

Averaging ``L_i * x / (L_i . x)`` over the draws gives an object's exact posterior. It equals the object's
likelihood times the population that the others imply, so nothing is counted twice.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.errors import InputError, counted, listing
from calibrant.core.findings import Finding
from calibrant.diagnostics import psis
from calibrant.population.likelihoods import Likelihoods
from calibrant.population.measurements.base import require_room
from calibrant.population.model import Intensity, Model

_ENTRIES_AT_ONCE = 2**19
_UNRELIABLE_PARETO_K = 0.7


@dataclass(frozen=True, eq=False)
class Prediction:
    """Objects under a population that they played no part in.

    Attributes:
        posteriors: ``(row, bin)``: the chance that each object lies in each bin.
        log_densities: The log predictive density of each row's data. Their sum compares models.
    """

    posteriors: Floats
    log_densities: Floats


@dataclass(frozen=True, eq=False)
class LeaveOneOut(Prediction):
    """Each object under the population of all the others, by Pareto-smoothed importance sampling.

    Attributes:
        fractions: ``(row, bin)``: the mean fractions without one object of that row.
        pareto_k: Above 0.7, a row sways the fit too much for its results here to be reliable.
        findings: A warning that names such rows.
    """

    fractions: Floats
    pareto_k: Floats
    findings: tuple[Finding, ...]


class _Rows(NamedTuple):
    """Some rows under many draws."""

    place: slice
    values: Floats  # (row, column), or (draw, row, column) for an inferred response
    offsets: Floats
    log_scale: Floats
    x: Floats  # (draw, column)

    def means(self) -> Floats:
        """``L_i . x`` and the background, ``(draw, row)``."""
        signal = self.x @ self.values.T if self.values.ndim == 2 else np.einsum("dij,dj->di", self.values, self.x)
        return np.maximum(signal + self.offsets, 1e-300)

    def joint(self, weights: Floats) -> Floats:
        """``sum_d weights[d, i] L_ij x_dj``, ``(row, column)``."""
        if self.values.ndim == 2:
            return np.asarray(self.values * (weights.T @ self.x))
        return np.asarray(np.einsum("di,dij,dj->ij", weights, self.values, self.x))


def object_posteriors(model: Model, params: Mapping[str, Any]) -> Floats:
    """``(row, bin)``. With a background, what a row lacks of 1 is its chance to be background."""
    result = _per_bin_room(model)
    for place, posteriors in column_posteriors(model, params):
        result[place] = _per_bin(model, posteriors)
    return result


def column_posteriors(model: Model, params: Mapping[str, Any]) -> Iterator[tuple[slice, Floats]]:
    """The same on each column, for a few rows at a time."""
    for rows in _rows(model, model.intensity(params)):
        yield rows.place, rows.joint(1 / (len(rows.x) * rows.means()))


def predict(model: Model, params: Mapping[str, Any], data: Likelihoods) -> Prediction:
    """New objects, found under the same selection."""
    if not isinstance(data, Likelihoods) or data.bins != model.bins:
        raise InputError(f"The new objects must be Likelihoods on the fit's bins, which are {model.bins}.")
    if data.efficiency is not None or model.data.efficiency is not None:
        raise InputError("Counts in channels are not new objects. Use object_posteriors for the events of a channel.")
    new = replace(model, data=data, slopes=model.slopes and data.resolves_cells)
    intensity, posteriors, log_densities = new.intensity(params), _per_bin_room(new), np.empty(data.n_rows)
    for rows in _rows(new, intensity):
        weights = np.broadcast_to(1 / (len(rows.x) * intensity.expected[:, None]), (len(rows.x), len(rows.offsets)))
        posteriors[rows.place], log_densities[rows.place] = _weighted(new, rows, weights)
    return Prediction(posteriors, log_densities)


def leave_one_out(model: Model, params: Mapping[str, Any]) -> LeaveOneOut:
    """Take one object of each row out of the fit."""
    intensity, posteriors, fractions = model.intensity(params), _per_bin_room(model), _per_bin_room(model)
    log_densities, pareto_k = np.empty((2, model.data.n_rows))
    detected = intensity.expected + (0.0 if model.data.background is None else model.data.background.sum())
    for rows in _rows(model, intensity):
        smoothed = psis(np.log(detected[:, None]) - np.log(rows.means()))
        weights = np.where(model.data.weights[rows.place] > 0, np.exp(smoothed.log_weights), 1.0)
        weights /= weights.sum(axis=0)
        posteriors[rows.place], log_densities[rows.place] = _weighted(model, rows, weights / detected[:, None])
        fractions[rows.place] = weights.T @ params["fractions"]
        pareto_k[rows.place] = np.where(model.data.weights[rows.place] > 0, smoothed.pareto_k, np.nan)
    findings = []
    if len(swaying := np.flatnonzero(pareto_k > _UNRELIABLE_PARETO_K)):
        message = f"Leaving out changes the fit too much for {counted(len(swaying), 'row')}: {listing(swaying)}."
        advice = "Refit with a weight of 0 for such a row, and use predict."
        worst = float(np.nanmax(pareto_k))
        findings.append(Finding("influential-objects", "warning", message, advice, None, worst, _UNRELIABLE_PARETO_K))
    return LeaveOneOut(posteriors, log_densities, fractions, pareto_k, tuple(findings))


def realized_histogram(model: Model, params: Mapping[str, Any], rng: np.random.Generator) -> Ints:
    """``(draw, bin)``: how many of the catalogue's own objects lie in each bin."""
    from calibrant.population.engines.labels import label_tiles
    from calibrant.population.lanes import WIDTH
    from calibrant.population.tiles import tile_rows

    x, _, rows = model.intensity(params)
    counts, work, background = np.zeros(x.shape), np.zeros((x.shape[1] + 2, WIDTH)), model.data.background
    offsets = np.zeros(model.data.n_rows) if background is None else background
    for draw in range(len(x)):
        tiles = model.tiles if rows is None else tile_rows(rows[draw], model.data.weights, offsets)
        label_tiles(tiles, np.array(x[draw]), work, counts[draw], rng)
    return _per_bin(model, counts).round().astype(np.int64)


def _rows(model: Model, intensity: Intensity) -> Iterator[_Rows]:
    background = np.zeros(model.data.n_rows) if model.data.background is None else model.data.background
    if intensity.rows is not None:
        yield _Rows(slice(None), intensity.rows, background, np.zeros(len(background)), intensity.x)
        return
    size = max(1, _ENTRIES_AT_ONCE // len(intensity.x))
    for start, values, log_scale in model.blocks():
        for first in range(0, len(values), size):
            part = slice(first, min(first + size, len(values)))
            place = slice(start + part.start, start + part.stop)
            offsets = background[place] * np.exp(-log_scale[part]) if background.any() else background[place]
            yield _Rows(place, values[part], offsets, log_scale[part], intensity.x)


def _weighted(model: Model, rows: _Rows, weights: Floats) -> tuple[Floats, Floats]:
    """Posteriors and log predictive densities, under a population that is this weighted sum of the draws."""
    joint = _per_bin(model, rows.joint(weights))
    densities = joint.sum(axis=1) + rows.offsets * weights.sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return joint / densities[:, None], np.log(densities) + rows.log_scale


def _per_bin(model: Model, columns: Floats) -> Floats:
    return np.asarray(columns.reshape(len(columns), model.bins.n_bins, model.n_cells).sum(axis=2))


def _per_bin_room(model: Model) -> Floats:
    require_room(model.data.n_rows, model.bins.n_bins)
    return np.empty((model.data.n_rows, model.bins.n_bins))
