"""Fit the Gaussian sites that stand in for each step's likelihood.

A site has the likelihood's gradient and curvature, averaged over posterior draws: of all Gaussians, that is the
variational best. Curvature comes from differences of the gradient, so a model needs no second derivatives.
"""

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.dynamic.engine.chain import PathChain
from calibrant.dynamic.engine.records import Sites
from calibrant.dynamic.markov import Piecewise
from calibrant.dynamic.observations.base import Observation
from calibrant.dynamic.observations.series import Series
from calibrant.dynamic.prior import JointPrior

_PROBED_STEPS = 32


class SiteSums:
    """Running sums over draws. ``nudges`` is the difference step of each parameter."""

    def __init__(self, nudges: Floats) -> None:
        self._nudges, self._count = nudges, 0
        self._first = self._shift = self._square = self._slope = self._curvature = np.zeros(())

    def add(self, chain: PathChain) -> None:
        """Count the chain's present draw."""
        model, system, x = chain.sampler.layout.model, chain.state.system, chain.state.point.x
        factors = np.prod(system.hypers[model.scales[:, :1]] ** (model.powers / 2), axis=0)
        slopes, columns = chain.slopes_at(x), []
        with np.errstate(all="ignore"):
            for nudge in np.diag(self._nudges * (-1) ** self._count):
                nudged = chain.slopes_at(x + nudge)
                # Beyond the edge of what is possible the gradient is 0, which says nothing about curvature.
                columns.append(np.where(nudged.any(axis=1, keepdims=True), slopes - nudged, 0.0) / nudge.sum())
            curvature = np.stack(columns, axis=-1) / np.outer(factors, factors)
            self._first = self._first if self._count else x.copy()
            self._shift, self._square = self._shift + (x - self._first), self._square + (x - self._first) ** 2
            self._slope = self._slope + _finite(slopes / factors**2)
            self._curvature = self._curvature + _finite(curvature)
        self._count += 1

    def sites(self, balanced: bool = True) -> Sites:
        """The sites. Unless ``balanced``, negative curvature counts as positive, which suits a Newton step."""
        information = _positive((self._curvature + self._curvature.swapaxes(1, 2)) / (2 * self._count), balanced)
        return Sites(
            self._first + self._shift / self._count, self._slope / self._count, information, self._next_nudges()
        )

    def _next_nudges(self) -> Floats:
        """Steps of a third of a posterior sd, which smooth over kinks in the likelihood."""
        variances = self._square / self._count - (self._shift / self._count) ** 2
        sds = np.sqrt(np.maximum(np.median(variances, axis=0), 0))
        return np.where(sds > 0, sds / 3, self._nudges)


def _finite(values: Floats) -> Floats:
    return np.where(np.abs(values) < 1e100, values, 0.0)


def _positive(curvature: Floats, balanced: bool) -> Floats:
    """Positive semi-definite matrices. Dropping negative curvature overstates the total, so all shrink to match it."""
    units = np.sqrt(np.abs(np.einsum("tkk->tk", curvature)).sum(axis=0))
    units = np.where(units > 0, np.outer(units, units), 0.0) + 1e-300
    scaled = np.clip(curvature / units, -1e6, 1e6)
    values, vectors = np.linalg.eigh(scaled) if len(units) > 1 else (scaled[:, 0], np.ones_like(scaled))
    kept = (vectors * (np.maximum(values, 0) if balanced else np.abs(values))[:, None, :]) @ vectors.swapaxes(1, 2)
    if balanced and values.min() < 0:
        ridge = 1e-9 * np.eye(len(units))
        values, vectors = np.linalg.eigh(kept.sum(axis=0) + ridge)
        root, inverse = ((vectors * np.abs(values) ** power) @ vectors.T for power in (0.5, -0.5))
        values, vectors = np.linalg.eigh(inverse @ (scaled.sum(axis=0) + ridge) @ inverse)
        shrink = root @ (vectors * np.sqrt(np.clip(values, 0.1, 1))) @ vectors.T @ inverse
        kept = shrink @ kept @ shrink.T
    return np.ascontiguousarray(kept * units)


def noise_scales(series: Series, prior: JointPrior, model: Observation) -> dict[str, dict[str, float]]:
    """The shared parameters that set the size of the noise, such as a normal's sd.

    A path's posterior is as wide as such a scale, which makes a funnel that no fixed sites can follow. One shows
    itself by a power law in the Fisher information. For each, return every parameter's power.
    """
    candidates = [name for name, law in prior.shared.items() if law.support[0] >= 0]
    steps = np.flatnonzero(series.observed)[:_PROBED_STEPS]
    if not candidates or not prior.varying or not len(steps):
        return {}
    probe = series.at(steps)
    typical = {name: law.quantile(0.5) for name, law in prior.shared.items()}
    for name, law in prior.varying.items():
        typical[name] = law.link(law.initial.quantile([0.5]) if isinstance(law, Piecewise) else np.zeros(1))
    scales = {}
    for name in candidates:
        trials = (prior.values(typical | {name: typical[name] / 2**i}, model, len(steps)) for i in range(3))
        totals = np.array([np.einsum("tkk->k", model.information(values, probe)) for values in trials])
        with np.errstate(all="ignore"):
            upper, lower = np.log2(totals[:-1] / totals[1:])
            powers = dict(zip(model.parameters, np.where(abs(upper - lower) < 0.05, upper, 0.0).tolist(), strict=True))
        if any(powers[varying] < -0.9 for varying in prior.varying):
            scales[name] = powers
    return scales
