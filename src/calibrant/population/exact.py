"""The posterior of two or three bins by quadrature, as a reference for any engine.

The fractions are written as logits of stick-breaking shares, which moves the poles of a Dirichlet density to
infinity. Along each logit, ``mode + width * sinh(t)`` puts nodes densely on a sharp peak and sparsely along a long
tail, and the trapezoid rule in t converges geometrically. The inner logit gets its own nodes at each value of the
outer one, so a thin ridge is followed.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.errors import InputError
from calibrant.core.findings import Finding, warn_of, worst_first
from calibrant.population.bins import Bins
from calibrant.population.flat import flat_findings, require_bounded
from calibrant.population.likelihoods import Likelihoods
from calibrant.population.model import Model, checked_model
from calibrant.population.priors.base import Prior
from calibrant.population.priors.rates import RateForm
from calibrant.population.priors.trees import TreeForm
from calibrant.population.selection import Selection
from calibrant.population.tiles import log_likelihoods
from calibrant.report.document import Document, Judged, Table

ERROR_LIMIT = 1e-3  # in posterior standard deviations
LEAST_CONCENTRATION = 1e-6

_TOLERANCE = 1e-6
_NODE_COUNTS = (40, 60, 100, 170, 300, 500)
_REACH = 100 / LEAST_CONCENTRATION  # of a logit
_DROP = 30.0  # how far the log integrand falls before the nodes stop
_MOST_ZOOMS = 40
_LEAST_LOG_FRACTION = -450.0


@dataclass(frozen=True, eq=False, repr=False)
class ExactPosterior(Judged):
    """The moments of the fractions, for bins that are flat inside.

    Attributes:
        bins: The bins.
        mean: The posterior mean of each fraction.
        covariance: Their covariance matrix.
        error: The most that a mean or an sd moved at the last refinement, in posterior standard deviations.
        findings: What to know before comparing this with a fit.
    """

    bins: Bins
    mean: Floats
    covariance: Floats
    error: float
    findings: tuple[Finding, ...]

    @property
    def std(self) -> Floats:
        """The posterior standard deviation of each fraction."""
        return np.sqrt(np.diag(self.covariance))

    def document(self) -> Document:
        """The means and standard deviations."""
        table = Table("bins", "Fractions", {"bin": self.bins.labels, "mean": self.mean, "sd": self.std})
        summary = "The quadrature converged." if self.passed else "The quadrature did not converge."
        return Document("Exact posterior", summary, self.findings, tables=[table], settings={"error": self.error})


def exact_posterior(
    data: Likelihoods, prior: Prior | None = None, *, selection: Selection | None = None
) -> ExactPosterior:
    """Integrate the posterior of two or three flat bins. It warns if ``infer``'s default would use slopes.

    Args:
        data: The likelihoods, with no background or inferred response.
        prior: Any prior with a closed-form density, so no inferred hyperparameter. The default is ``Dirichlet()``.
        selection: A known selection.
    """
    model = checked_model(data, prior, selection)
    if model.bins.n_bins not in (2, 3):
        raise InputError(f"exact_posterior takes two or three bins, not {model.bins.n_bins:,}. Use infer.")
    if data.background is not None or data.response_concentration is not None or model.detection.beta is not None:
        raise InputError(
            "exact_posterior integrates over the fractions alone, so it cannot take a background, or an inferred "
            "selection or response. Use infer."
        )
    form = model.form
    shapes = form.shapes if isinstance(form, RateForm) else form.concentrations if isinstance(form, TreeForm) else 1.0
    if np.min(shapes) < LEAST_CONCENTRATION:
        raise InputError(f"exact_posterior needs concentrations of at least {LEAST_CONCENTRATION:g}. Use infer.")
    if not model.has_rates:
        require_bounded(model)
    mean, covariance, error = *_moments(model, _NODE_COUNTS[0]), np.inf
    for n_nodes in _NODE_COUNTS[1:]:
        before = np.stack([mean, np.sqrt(np.diag(covariance))])
        mean, covariance = _moments(model, n_nodes)
        std = np.sqrt(np.diag(covariance))
        error = float(np.max(np.abs(before - [mean, std]) / np.maximum(std, 1e-12 * mean + 1e-300)))
        if error < _TOLERANCE:
            break
    findings = flat_findings(data)
    if not error <= ERROR_LIMIT:
        message = f"The quadrature still moved by {error:.2g} posterior sd at its finest grid."
        findings.append(Finding("rough-quadrature", "inconclusive", message, "Use infer.", None, error, ERROR_LIMIT))
    warn_of(findings)
    return ExactPosterior(model.bins, mean, covariance, error, worst_first(findings))


def _moments(model: Model, n_nodes: int) -> tuple[Floats, Floats]:
    def inner_rule(outer: Floats) -> tuple[Floats, Floats]:
        """The log fractions at the nodes ``(outer, node, bin)``, and the nodes' log masses."""
        if model.bins.n_bins == 2:
            return _log_fractions(outer[:, None]), _log_posterior(model, _log_fractions(outer[:, None]))
        inner, log_masses = _rule(
            lambda rows, at: _log_posterior(model, _log_fractions(outer[rows, None], at)), len(outer), n_nodes
        )
        return _log_fractions(outer[:, None], inner), log_masses

    def marginal(_: object, outer: Floats) -> Floats:
        return np.asarray(np.logaddexp.reduce(inner_rule(outer[0])[1], axis=1)[None])

    (outer,), (outer_log_masses,) = _rule(marginal, 1, n_nodes)
    logs, log_masses = inner_rule(outer)
    log_masses += (outer_log_masses - np.logaddexp.reduce(log_masses, axis=1))[:, None]
    weights, fractions = np.exp(log_masses - log_masses.max()).ravel(), np.exp(logs).reshape(log_masses.size, -1)
    mean = weights @ fractions / weights.sum()
    return mean, ((fractions - mean).T * weights) @ (fractions - mean) / weights.sum()


def _rule(log_integrand: Callable[[Ints, Floats], Floats], n_rows: int, n_nodes: int) -> tuple[Floats, Floats]:
    """Nodes and their log masses, ``(row, node)``, for several integrands. ``log_integrand`` takes rows and points."""
    rows = np.arange(n_rows)
    mode, width = _peaks(log_integrand, n_rows)

    def place(steps: Floats) -> tuple[Floats, Floats]:
        nodes = mode[:, None] + width[:, None] * np.sinh(steps)
        return nodes, log_integrand(rows, nodes) + np.log(width[:, None] * np.cosh(steps))

    coarse = np.arcsinh(_REACH / width)[:, None] * np.sinh(np.linspace(-3, 3, 25)) / np.sinh(3)
    heights = place(coarse)[1]
    matters = heights >= heights.max(axis=1, keepdims=True) - _DROP
    low = coarse[rows, np.maximum(matters.argmax(axis=1) - 1, 0)]
    high = coarse[rows, -np.maximum(matters[:, ::-1].argmax(axis=1), 1)]
    nodes, log_masses = place(np.linspace(low, high, n_nodes, axis=1))
    return nodes, log_masses + np.log(high - low)[:, None]


def _peaks(log_integrand: Callable[[Ints, Floats], Floats], n_rows: int) -> tuple[Floats, Floats]:
    """Each integrand's mode, and a distance of at most 1 over which it changes little there."""
    mode, width, rows = np.empty(n_rows), np.empty(n_rows), np.arange(n_rows)
    points = np.tile(np.sinh(np.linspace(-1, 1, 21) * np.arcsinh(_REACH)), (n_rows, 1))
    for _ in range(_MOST_ZOOMS):
        heights = log_integrand(rows, points)
        around = np.clip(heights.argmax(axis=1), 1, points.shape[1] - 2)[:, None] + [-1, 0, 1]
        left, middle, right = np.take_along_axis(points, around, axis=1).T
        mode[rows], width[rows] = middle, (right - left) / 2
        drop = np.ptp(np.take_along_axis(heights, around, axis=1), axis=1)
        # Far out in the outer tail, rounding alone can exceed 1.
        unresolved = (width[rows] > 1) | (drop > 1 + 1e-12 * np.abs(heights.max(axis=1)))
        if not unresolved.any():
            break
        rows, points = rows[unresolved], np.linspace(left, right, 7, axis=1)[unresolved]
    return mode, width


def _log_fractions(*logits: Floats) -> Floats:
    """Break a stick at each logit in turn."""
    logs, rest = [], np.zeros(())
    for logit in logits:
        logs.append(rest - np.logaddexp(0, -logit))
        rest = rest - np.logaddexp(0, logit)
    return np.stack(np.broadcast_arrays(*logs, rest), axis=-1)


def _log_posterior(model: Model, logs: Floats) -> Floats:
    """The log density of the logits, from ``(..., bin)`` log fractions, which may be too small to exponentiate."""
    form, exposure, n_objects = model.form, model.exposure, model.data.n_objects
    if isinstance(form, RateForm):
        exposure = exposure + form.rates
        prior = logs @ form.shapes - form.shapes.sum() * np.logaddexp.reduce(logs + np.log(exposure), axis=-1)
    elif isinstance(form, TreeForm):
        masses = np.full((len(form.parents) + 1, *logs.shape[:-1]), -np.inf)
        masses[: form.n_bins] = np.moveaxis(logs, -1, 0)
        for node, parent in enumerate(form.parents):
            masses[parent] = np.logaddexp(masses[parent], masses[node])
        prior = np.tensordot(form.concentrations, masses[:-1] - masses[form.parents], axes=1)
    else:
        prior = form.log_density(np.exp(np.maximum(logs, _LEAST_LOG_FRACTION))) + logs.sum(axis=-1)
    # The likelihood ignores a common factor, so the largest detectable fraction is scaled to 1.
    peaks = logs[..., exposure > 0].max(axis=-1, keepdims=True)
    scaled = np.exp(np.clip(logs - peaks, _LEAST_LOG_FRACTION, 0.0)).reshape(-1, len(exposure))
    likelihood = log_likelihoods(model.tiles, np.ascontiguousarray(scaled)) - n_objects * np.log(scaled @ exposure)
    return np.asarray(prior + likelihood.reshape(prior.shape))
