"""Draws from an approximation, with the importance weights' verdict on it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.draws import Draws
from calibrant.core.errors import InputError
from calibrant.core.findings import Finding
from calibrant.diagnostics.convergence.pareto import pareto_k_limit
from calibrant.diagnostics.convergence.psis import SmoothedWeights, psis
from calibrant.diagnostics.diagnosis import Diagnosis, diagnose
from calibrant.samplers.targets import Unpack

USE_AN_EXACT_ENGINE = "Use an exact engine, such as 'nuts'."


class Approximation(NamedTuple):
    """Positions ``(draw, dimension)``, and what was found about them."""

    positions: Floats
    pareto_k: float
    findings: tuple[Finding, ...]

    def diagnosed(self, n_chains: int, unpack: Unpack) -> tuple[Draws, Diagnosis]:
        """Named draws, cut into chains, and their diagnosis with these findings."""
        named = unpack(self.positions).items()
        draws = Draws({name: values.reshape(n_chains, -1, *values.shape[1:]) for name, values in named})
        return draws, diagnose(draws).with_findings(self.findings)


def smoothed_weights(log_ratios: Floats) -> SmoothedWeights:
    """Pareto-smoothed weights for an approximation's draws."""
    if np.isneginf(log_ratios).all():
        raise InputError("The log density is not finite at any draw around its mode. Use engine='nuts'.")
    return psis(log_ratios)


def weight_findings(weights: SmoothedWeights) -> tuple[Finding, ...]:
    """Whether the weights can be trusted. Pareto k is reported either way."""
    if weights.findings:
        return tuple(replace(found, advice=USE_AN_EXACT_ENGINE) for found in weights.findings)
    pareto_k, n_weights = float(weights.pareto_k), len(weights.log_weights)
    message = (
        f"The {n_weights:,} importance weights have a Pareto k of {pareto_k:.2f} and an ESS of {weights.ess:,.0f}."
    )
    return (Finding("importance-weights", "note", message, value=pareto_k, limit=pareto_k_limit(n_weights)),)
