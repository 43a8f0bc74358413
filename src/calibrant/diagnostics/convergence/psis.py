"""Pareto-smoothed importance sampling (Vehtari et al. 2024).

The largest importance ratios are the noisiest, so they are replaced by the quantiles of a Pareto law fitted to
them. The shape k of that law says whether the weights can be trusted.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Array, Floats
from calibrant.core.draws import scalar_names
from calibrant.core.errors import InputError, counted, listing, require_floats
from calibrant.core.findings import Finding, worst_first
from calibrant.diagnostics.convergence.pareto import MIN_TAIL, fit_pareto, pareto_k_limit, tail_length
from calibrant.report.document import Document, Judged, Table

_EQUAL_WITHIN = 1e-10
_BETTER_PROPOSAL = "Use a proposal that is closer to the target and has heavier tails, or sample the target itself."


@dataclass(frozen=True, eq=False, repr=False)
class SmoothedWeights(Judged):
    """Importance weights after smoothing.

    Attributes:
        log_weights: Shaped like the log ratios. The weights sum to 1 over the draws.
        pareto_k: The shape of the tail of the ratios. It is NaN if none could be fitted, and a finding says why.
        ess: The effective number of draws under the weights.
        findings: Whether the weights can be trusted.
    """

    log_weights: Floats
    pareto_k: Floats
    ess: Floats
    findings: tuple[Finding, ...]

    def document(self) -> Document:
        """The verdict, and k for each set of weights."""
        names = scalar_names("weights", np.shape(self.pareto_k))
        columns = {"name": np.array(names), "pareto_k": np.ravel(self.pareto_k), "ess": np.ravel(self.ess)}
        summary = "The weights can be used." if self.passed else "The weights cannot be trusted."
        return Document("Importance weights", summary, self.findings, tables=[Table("weights", "Weights", columns)])


def psis(log_ratios: ArrayLike, r_eff: ArrayLike = 1.0, *, axis: int = 0) -> SmoothedWeights:
    """Smooth importance ratios, and say whether they are reliable.

    Args:
        log_ratios: The log of target over proposal density, up to a constant, shaped ``(draw, ...)``. Each
            trailing entry is a separate set of weights, so pool chains first. Minus infinity is zero weight.
        r_eff: The draws' effective sample size over their number, for all sets or for each.
        axis: The axis of the draws.
    """
    ratios, efficiency = require_floats("log_ratios", log_ratios), require_floats("r_eff", r_eff)
    if not -ratios.ndim <= axis < ratios.ndim or ratios.size == 0:
        raise InputError(f"log_ratios has shape {ratios.shape}. Give an array with its draws along axis {axis}.")
    ratios = np.moveaxis(ratios, axis, -1)
    shape, n_draws = ratios.shape[:-1], ratios.shape[-1]
    if efficiency.shape not in ((), shape) or not np.all((efficiency > 0) & np.isfinite(efficiency)):
        raise InputError(f"r_eff must be one positive number, or an array of them with shape {shape}.")
    peaks = ratios.max(axis=-1, keepdims=True)
    if not np.isfinite(peaks).all():
        raise InputError(
            "log_ratios holds NaN or +inf, or is -inf for every draw, so it defines no weights. "
            "Check that both densities can be computed at each draw."
        )
    rows = np.subtract(ratios, peaks, order="C").reshape(-1, n_draws)
    lengths = [tail_length(n_draws, value) for value in np.broadcast_to(efficiency, shape).flat]
    shapes, reasons = map(np.array, zip(*map(_smooth, rows, lengths), strict=True))
    totals, squares = np.array([(weights.sum(), weights @ weights) for weights in map(np.exp, rows)]).T
    ess = efficiency * (totals**2 / squares).reshape(shape)
    rows -= np.log(totals)[:, None]
    findings = _findings(shapes, reasons, shape, n_draws)
    return SmoothedWeights(np.moveaxis(rows.reshape(ratios.shape), -1, axis), shapes.reshape(shape)[()], ess, findings)


def _smooth(log_ratios: Floats, length: int) -> tuple[float, str]:
    """Smooth, in place, ratios whose largest is 1. Return k, and the reason if there is none."""
    if length < MIN_TAIL or np.count_nonzero(log_ratios > -np.inf) <= length:
        return np.nan, "short"
    largest = np.argpartition(log_ratios, -length - 1)[-length - 1 :]
    largest = largest[np.argsort(log_ratios[largest], kind="stable")]
    cutoff, tail = np.exp(log_ratios[largest[0]]), largest[1:]
    if log_ratios[tail[0]] > -_EQUAL_WITHIN:
        return np.nan, "flat"
    shape, scale = fit_pareto(np.exp(log_ratios[tail])[None] - cutoff)[:, 0]
    if not np.isfinite(shape):
        # Ratios too small to tell from zero are not ties: a few draws hold all the weight.
        return (np.inf, "") if cutoff < 1e-290 else (np.nan, "tied")
    with np.errstate(over="ignore"):
        quantiles = scale * np.expm1(-shape * np.log1p(-(np.arange(length) + 0.5) / length)) / shape
    log_ratios[tail] = np.minimum(np.log(quantiles + cutoff), 0.0)
    return shape, ""


def _findings(shapes: Floats, reasons: Array, shape: tuple[int, ...], n_draws: int) -> tuple[Finding, ...]:
    def where(rows: Array) -> str:
        names = scalar_names("weights", shape)
        return f" in {counted(len(rows), 'set')} ({listing(names[row] for row in rows)})" if shape else ""

    findings, limit = [], pareto_k_limit(n_draws)
    if (high := np.flatnonzero(shapes > limit)).size:
        high = high[np.argsort(-shapes[high])]
        worst = float(shapes[high[0]])
        message = f"A few draws dominate the weights{where(high)}: Pareto k reaches {worst:.2f}, above {limit:.2f}."
        advice = _BETTER_PROPOSAL if worst > 0.7 else f"About {10 ** (1 / (1 - worst)):,.0f} draws would be enough."
        findings.append(Finding("high-pareto-k", "fail", message, advice, value=worst, limit=limit))
    if (rows := np.flatnonzero(reasons == "short")).size:
        message = f"Too few of the {counted(n_draws, 'draw')} have any weight to fit a tail{where(rows)}."
        advice = "Take more draws, and check that they lie along the first axis, with chains pooled."
        findings.append(Finding("short-weight-tail", "inconclusive", message, advice))
    if (rows := np.flatnonzero(reasons == "tied")).size:
        message = f"Many of the largest weights are tied{where(rows)}, so no tail could be fitted."
        advice = "Remove repeated draws by thinning. If the ratios take only a few values, judge them by their ESS."
        findings.append(Finding("tied-weight-tail", "inconclusive", message, advice))
    if (rows := np.flatnonzero(reasons == "flat")).size:
        message = f"The largest weights are all equal{where(rows)}: the tail is flat, and there is nothing to smooth."
        findings.append(Finding("flat-weight-tail", "not checked", message))
    return worst_first(findings)
