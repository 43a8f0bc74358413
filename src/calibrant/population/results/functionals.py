"""Draws of quantities that follow from the population: other bins, means of functions, quantiles and totals.

They use the fitted shape inside each bin, so they work on cells, where the density is flat.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.draws import Draws
from calibrant.core.errors import InputError, require_floats, require_share, suggestion
from calibrant.population.bins import Bins, require_bins
from calibrant.population.measurements.base import require_room
from calibrant.population.measurements.quadrature import log_averages
from calibrant.population.model import Model


def spaced_draws(draws: Draws, most: int) -> dict[str, Floats]:
    """At most so many draws, spread evenly over the chains: ``(draw, ...)`` by name."""
    total = draws.n_chains * draws.n_draws
    chains, places = np.divmod(np.linspace(0, total - 1, min(most, total)).astype(np.int64), draws.n_draws)
    return {name: values[chains, places] for name, values in draws.items()}


def rebinned(model: Model, params: Mapping[str, Any], target: Bins | Mapping[str, Sequence[str]]) -> Floats:
    """The fractions in other bins, or in groups of the present ones."""
    bins = model.bins
    if isinstance(target, Mapping):
        members = np.zeros((bins.n_bins, len(target)))
        for group, labels in enumerate(target.values()):
            for label in [labels] if isinstance(labels, str) else map(str, labels):
                if label not in bins.labels:
                    raise InputError(f"There is no bin {label!r}. {suggestion(label, bins.labels)}")
                members[bins.labels.index(label), group] = 1.0
        return np.asarray(params["fractions"] @ members)
    if not bins.n_dims or require_bins(target).n_dims != bins.n_dims:
        raise InputError(f"{bins} cannot become {target}. Give bins of the same dimension, or groups of labels.")
    lows, sides = bins.column_boxes(model.slopes)
    require_room(len(lows), target.n_bins)
    shares = np.ones((len(lows), target.n_bins))
    for low, side, new_low, new_side in zip(lows.T, sides.T, target.lows.T, target.widths.T, strict=True):
        overlaps = np.minimum.outer(low + side, new_low + new_side) - np.maximum.outer(low, new_low)
        shares *= overlaps.clip(0) / side[:, None]
    return model.cell_fractions(params) @ shares


def expectation(model: Model, params: Mapping[str, Any], function: Callable[[Floats], ArrayLike] | ArrayLike) -> Floats:
    """The population's mean of a function of the true value, or of one number per bin."""
    bins = model.bins
    if not callable(function):
        values = require_floats("The values", function)
        if values.shape not in ((bins.n_bins,), bins.shape):
            raise InputError(f"Give a function, or one value for each of {bins.n_bins} bins, not shape {values.shape}.")
        return np.asarray(params["fractions"] @ values.ravel())
    if not bins.n_dims:
        raise InputError("Categories have no values to put in a function. Give one number for each category.")

    def log_parts(points: Floats) -> Floats:
        """The quadrature works in logarithms, so the function is written as a difference of two positive ones."""
        values = require_floats("The function's result", function(bins.squeezed(points)))
        if values.shape != (len(points),) or not np.isfinite(values).all():
            raise InputError("The function must take an array of true values and return a finite number for each.")
        with np.errstate(divide="ignore"):
            return np.log([2 * np.abs(values) + values, 2 * np.abs(values)])

    parts, log_scales, _ = log_averages(log_parts, *bins.column_boxes(model.slopes), 2)
    return np.asarray(model.cell_fractions(params) @ (np.exp(log_scales) * [1, -1] @ parts))


def marginal(model: Model, params: Mapping[str, Any], axis: int) -> tuple[Floats, Floats]:
    """The edges of the bins or cells along one axis, and the fractions between them, ``(..., interval)``."""
    bins = model.bins
    if not isinstance(axis, int) or not 0 <= axis < bins.n_dims:
        raise InputError(f"{bins} have no axis {axis!r}. Axes count from 0, and categories have none.")
    edges, (lows, sides) = bins.column_axes(model.slopes)[axis], bins.column_boxes(model.slopes)
    fractions = model.cell_fractions(params)
    if bins.n_dims == 1:
        return edges, fractions
    return edges, fractions @ np.eye(len(edges) - 1)[np.searchsorted(edges, (lows + sides / 2)[:, axis]) - 1]


def quantile(model: Model, params: Mapping[str, Any], share: float, axis: int) -> Floats:
    """The value below which this share of the population lies."""
    share = require_share("share", share)
    edges, fractions = marginal(model, params, axis)
    before = np.cumsum(fractions, axis=-1) - fractions
    covered = np.divide(
        np.clip(share - before, 0, fractions), fractions, out=1.0 * (before < share), where=fractions > 0
    )
    return np.asarray(edges[0] + covered @ np.diff(edges))


def totals(model: Model, params: Mapping[str, Any], rng: np.random.Generator) -> Floats:
    """The expected number of objects before selection. Bare fractions get the prior 1 / total."""
    if model.has_rates or model.has_total:
        return np.asarray(params["rates"].sum(axis=-1) if model.has_rates else params["total"])
    detected = model.intensity(params).expected
    return np.asarray(rng.standard_gamma(model.data.n_objects, detected.shape) / detected)
