"""Metropolis leaps between Gibbs sweeps, for a Dirichlet prior on a handful of bins.

Sweeps creep when the errors are wide. In so few dimensions a normal law fitted to the roots of the fractions is close
enough to the posterior to propose whole new populations, which the likelihood, with no labels, accepts or rejects.
"""

import math
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.jit import kernel
from calibrant.population.model import Model
from calibrant.population.priors.trees import TreeForm
from calibrant.population.tiles import Tiles, log_likelihood

_MOST_BINS = 6
_MOST_OBJECTS = 150  # with more, the first sweeps see too little of the posterior to fit it
_STEEPEST_SELECTION = 100  # the same holds past this ratio of exposures
_LEAST_CONCENTRATION = 0.5  # below it, a root's density has no bound at zero
_WIDENING = 1.15
FIRST_SWEEPS = 80  # before any leap


class Leaps(NamedTuple):
    """A proposal for the roots of every fraction but the fullest bin's, whose rows and columns are zero here."""

    centre: Floats
    root: Floats  # lower triangular; times standard normals it gives an offset from the centre
    inverse_root: Floats
    fullest: int
    powers: Floats  # of each root, from the prior and the Jacobian
    exposure: Floats
    n_objects: float

    @kernel(allocates=False, inline=True, internal=True)
    def leap(self, tiles: Tiles, fractions: Floats, weight: float, work: Floats, rng: np.random.Generator) -> float:
        """Try to replace ``fractions``, whose ``log_weight`` is given. Returns that of the fractions that result."""
        normals, proposal, left, squares = work[0], work[1, : len(fractions)], 1.0, 0.0
        for k in range(len(fractions)):
            normals[k], root = rng.standard_normal() if k != self.fullest else 0.0, self.centre[k]
            for j in range(k + 1):
                root += self.root[k, j] * normals[j]
            proposal[k] = root * root
            left, squares = left - proposal[k], squares + normals[k] ** 2
            if root < 0 or left <= 0:
                return weight
        proposal[self.fullest] = left
        proposed = self.log_posterior(tiles, proposal) + squares / 2
        if not -rng.standard_exponential() < proposed - weight:
            return weight
        for k in range(len(fractions)):
            fractions[k] = proposal[k]
        return proposed

    @kernel(allocates=False, internal=True)
    def log_weight(self, tiles: Tiles, fractions: Floats) -> float:
        """The posterior's density over the proposal's."""
        squares = 0.0
        for k in range(len(fractions)):
            normal = 0.0
            for j in range(k + 1):
                normal += self.inverse_root[k, j] * (math.sqrt(fractions[j]) - self.centre[j])
            squares += normal * normal
        return self.log_posterior(tiles, fractions) + squares / 2

    @kernel(allocates=False, inline=True, internal=True)
    def log_posterior(self, tiles: Tiles, fractions: Floats) -> float:
        """The log density of the roots."""
        total, detected = log_likelihood(tiles, fractions), 0.0
        for k in range(len(fractions)):
            total += self.powers[k] / 2 * math.log(fractions[k]) if self.powers[k] else 0.0
            detected += self.exposure[k] * fractions[k]
        return total - self.n_objects * math.log(detected)


def can_leap(model: Model, n_warmup: int | None) -> bool:
    """Whether the model is small, and infers only fractions, under a Dirichlet prior that is not sparse."""
    form, inferred = model.form, model.detection.beta is not None or model.data.response_concentration is not None
    is_small = model.bins.n_bins <= _MOST_BINS and model.data.n_objects <= _MOST_OBJECTS
    if inferred or model.has_total or model.slopes or not is_small:
        return False
    if (n_warmup or math.inf) < 2 * FIRST_SWEEPS or model.exposure.max() > _STEEPEST_SELECTION * model.exposure.min():
        return False
    return isinstance(form, TreeForm) and form.is_dirichlet and bool(form.concentrations.min() >= _LEAST_CONCENTRATION)


def fit_leaps(model: Model, fractions: Floats) -> Leaps:
    """The proposal for these ``(draw, bin)`` fractions."""
    assert isinstance(model.form, TreeForm)
    roots = np.sqrt(fractions)
    centre = roots.mean(axis=0)
    is_free = np.arange(len(centre)) != (fullest := int(centre.argmax()))
    offsets = (roots - centre) * is_free
    root = _WIDENING * np.linalg.cholesky(offsets.T @ offsets / len(roots) + np.diag(np.where(is_free, 1e-14, 1.0)))
    powers = 2 * (model.form.concentrations[: len(centre)] - 1) + is_free
    matrices = root * is_free, np.linalg.inv(root) * is_free
    return Leaps(centre * is_free, *matrices, fullest, powers, np.array(model.exposure), model.data.n_objects)
