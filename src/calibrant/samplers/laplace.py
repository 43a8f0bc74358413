"""The Laplace approximation, corrected by Pareto-smoothed importance sampling.

The Gaussian at the mode is only a start: skewed posteriors have longer tails than it has. Proposals come from a
Student t instead, moved towards the weighted mean and covariance of a few pilot samples. They are drawn until the
weights are worth as many draws as were asked for, and resampled in their order. A repeated draw thus sits beside
its twin, where ESS and MCSE see it, as they see a rejection in a chain.
"""

from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.rng import as_seed, stream
from calibrant.samplers.approximation import Approximation, smoothed_weights, weight_findings
from calibrant.samplers.mode import find_mode
from calibrant.samplers.targets import Target, evaluate

MAX_BLOCKS = 16

_PILOT_SIZE = 2000
_LEAST_ESS = 4000  # with less, one heavy weight in a tail can fail the check of tail ESS
_PILOTS = 4
_WIDE_SHARE = 0.25
_CLOSE_ENOUGH = 0.6  # a pilot's effective share above which moving the proposal would only add noise


class Proposal(NamedTuple):
    """A multivariate Student t, with scale matrix ``root @ root.T``, mixed with a wider copy that guards the tails."""

    centre: Floats
    root: Floats

    @property
    def degrees_of_freedom(self) -> float:
        # More in many dimensions, where the radius would otherwise vary far more than a posterior's does.
        return 4.0 + len(self.centre) // 10

    @property
    def widening(self) -> float:
        # Less in many dimensions, where a much wider copy would not overlap the posterior at all.
        return float(2.5 ** min(1.0, 4 / len(self.centre)))

    def standard_draws(self, size: int, rng: np.random.Generator) -> Floats:
        """Draws for a centre of zero and a root of one."""
        freedom, widths = self.degrees_of_freedom, np.where(rng.random(size) < _WIDE_SHARE, self.widening, 1.0)
        widths *= np.sqrt(freedom / rng.chisquare(freedom, size))
        return rng.standard_normal((size, len(self.centre))) * widths[:, None]

    def place(self, standard: Floats) -> Floats:
        """The positions that standard draws stand for."""
        return self.centre + standard @ self.root.T

    def log_ratios(self, target: Target, standard: Floats) -> Floats:
        """The log of target over proposal, up to a constant."""
        freedom, n_dims, squares = self.degrees_of_freedom, len(self.centre), np.vecdot(standard, standard)
        narrow, wide = (
            np.log(share / width**n_dims) - 0.5 * (freedom + n_dims) * np.log1p(squares / (freedom * width**2))
            for share, width in ((1 - _WIDE_SHARE, 1.0), (_WIDE_SHARE, self.widening))
        )
        return np.asarray(evaluate(target, self.place(standard))[0] - np.logaddexp(narrow, wide))


def laplace(target: Target, start: Floats, n_draws: int, rng: np.random.Generator) -> Approximation:
    """Draw from the target by importance resampling around its mode.

    Args:
        target: The log density.
        start: Where the search for the mode begins.
        n_draws: Draws in all.
        rng: The generator.
    """
    proposal = _refine(target, Proposal(*find_mode(target, start)), rng)
    seed, size = as_seed(rng), max(n_draws, _LEAST_ESS)

    def block(index: int) -> Floats:
        # Drawn again when needed, so that memory does not grow with the number of proposals.
        return proposal.standard_draws(size, stream(seed, index))

    ratios: list[Floats] = []
    for n_blocks in range(1, MAX_BLOCKS + 1):
        ratios.append(proposal.log_ratios(target, block(n_blocks - 1)))
        weights = smoothed_weights(np.concatenate(ratios))
        if weights.passed and weights.ess >= max(n_draws, _LEAST_ESS):
            break
    totals = np.cumsum(np.exp(weights.log_weights))
    chosen = np.searchsorted(totals, (np.arange(n_draws) + rng.random()) / n_draws * totals[-1])
    standard = [block(index)[chosen[chosen // size == index] % size] for index in range(n_blocks)]
    return Approximation(proposal.place(np.concatenate(standard)), float(weights.pareto_k), weight_findings(weights))


def _refine(target: Target, proposal: Proposal, rng: np.random.Generator) -> Proposal:
    """Move the proposal towards the posterior's moments, as far as a pilot sample can tell them."""
    n_dims = len(proposal.centre)
    for _ in range(_PILOTS):
        standard = proposal.standard_draws(_PILOT_SIZE, rng)
        pilot = smoothed_weights(proposal.log_ratios(target, standard))
        weights, effective = np.exp(pilot.log_weights), float(pilot.ess)
        if effective > _CLOSE_ENOUGH * _PILOT_SIZE:
            break
        mean = weights @ standard
        covariance = ((standard - mean).T * weights) @ (standard - mean)
        mean_trust, trust = effective / (effective + n_dims), effective / (effective + 5 * n_dims)
        change = np.linalg.cholesky(trust * covariance + (1 - trust) * np.eye(n_dims))
        proposal = Proposal(proposal.place(mean_trust * mean), proposal.root @ change)
    return proposal
