"""Test the likelihoods against objects whose true value is known.

If the likelihoods are right, each true value is a draw from its object's posterior under the population, so its rank
in that posterior is uniform. Calibration assumes this; only real truths can test it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from calibrant.calibration.effects import estimate_effect
from calibrant.core.arrays import Floats, Ints
from calibrant.core.errors import InputError, counted, require_floats, suggestion
from calibrant.core.findings import Finding
from calibrant.diagnostics.ranks import rank_counts, rank_coverage
from calibrant.diagnostics.uniformity import combined_pvalues, require_alpha, uniformity_pvalues
from calibrant.population.bins import Bins
from calibrant.population.likelihoods import Likelihoods
from calibrant.population.measurements.gaussian import GaussianMeasurements
from calibrant.population.model import Model
from calibrant.population.results.objects import column_posteriors
from calibrant.report.document import Document, Judged, Picture, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TOP_RANK = 99
LEVELS = (0.68, 0.95)
_FEWEST = 20


@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodCheck(Judged):
    """How the known true values rank in their objects' posteriors.

    Attributes:
        ranks: ``(object, axis)``, from 0 to 99. Categories are ranked from the likeliest down.
        names: The axes.
        pvalues: For each axis, of the four tests of ``sbc`` together.
        alpha: The chance that right likelihoods fail.
        findings: What is wrong.
    """

    ranks: Ints
    names: tuple[str, ...]
    pvalues: Floats
    alpha: float
    findings: tuple[Finding, ...]

    @property
    def coverage(self) -> Floats:
        """``(level, axis)``: how often the 68% and 95% intervals, or sets of likeliest categories, held the truth."""
        if self.names == ("category",):
            return np.array([(self.ranks < 100 * level).mean(axis=0) for level in LEVELS])
        return rank_coverage(rank_counts(self.ranks, TOP_RANK), LEVELS)

    def plot(self) -> "Figure":
        """The ECDF of the ranks less the uniform one, in its exact band."""
        from calibrant.diagnostics.plots.calibration import plot_rank_ecdf

        return plot_rank_ecdf(self.ranks, TOP_RANK, self.names, self.alpha)

    def document(self) -> Document:
        verdict = {"pass": "agree with", "fail": "disagree with", "inconclusive": "cannot be judged by"}[self.verdict]
        summary = f"The likelihoods {verdict} the known true values of {counted(len(self.ranks), 'object')}."
        columns = {"axis": self.names, "cover_68": self.coverage[0], "cover_95": self.coverage[1], "p": self.pvalues}
        about = "The ranks of the true values against uniform ones. Right likelihoods stay in the grey band."
        pictures, tables = (
            [Picture("known_truths", "Ranks", about, self.plot)],
            [Table("coverage", "Coverage", columns)],
        )
        return Document(
            "Likelihoods against known truths", summary, self.findings, pictures, tables, {"alpha": self.alpha}
        )


def check_likelihoods(
    model: Model, params: Mapping[str, Any], truths: ArrayLike, alpha: float, rng: np.random.Generator
) -> LikelihoodCheck:
    """Rank the truths under ``(draw, ...)`` parameters."""
    bins, alpha = model.bins, require_alpha(alpha)
    if model.data.efficiency is not None:
        raise InputError("Counts in channels have no objects to give true values for. check() tests the response.")
    points = _category_numbers(bins, truths) if not bins.n_dims else bins.as_points("truths", truths)
    if len(points) != model.data.n_rows:
        raise InputError(f"Give a true value for each of the {model.data.n_rows:,} rows, with NaN where it is unknown.")
    known = np.isfinite(points).all(axis=1) & (model.data.weights > 0)
    if not known.any():
        raise InputError("No true value is known: all are NaN, or belong to rows of weight 0.")
    data, points = model.data.take(np.flatnonzero(known)), points[known]
    # On cells if the likelihoods resolve them, whatever the fit did, since a bin may be far wider than an error.
    fine = replace(model, data=data, slopes=data.resolves_cells)
    if fine.slopes and not model.slopes:
        params = {**params, "slopes": bins.squeezed(np.zeros((*params["fractions"].shape, bins.n_dims)))}
    chances, levels = rng.random((max(bins.n_dims, 1), len(points))).T, []
    for place, joint in column_posteriors(fine, params):
        posteriors = joint / joint.sum(axis=1, keepdims=True)
        levels.append(_levels(data.take(np.arange(place.start, place.stop)), posteriors, points[place], chances[place]))
    names = {0: ("category",), 1: ("value",)}.get(bins.n_dims, tuple(f"axis {axis}" for axis in range(bins.n_dims)))
    ranks = np.minimum(np.concatenate(levels) * (TOP_RANK + 1), TOP_RANK).astype(np.int64)
    check = LikelihoodCheck(ranks, names, combined_pvalues(uniformity_pvalues(ranks, TOP_RANK)), alpha, ())
    return replace(check, findings=tuple(_findings(check)))


def _levels(data: Likelihoods, posteriors: Floats, truths: Floats, chances: Floats) -> Floats:
    """How much of each posterior lies below its truth, ``(object, axis)``. Uniform ``chances`` break ties."""
    if data.bins.n_dims:
        below = (_shares_below(data, axis, truths[:, axis], chances[:, axis]) for axis in range(data.bins.n_dims))
        return np.column_stack([(posteriors * share).sum(axis=1) for share in below])
    own = np.take_along_axis(posteriors, truths.astype(np.int64), axis=1)
    return np.asarray((posteriors * ((posteriors > own) + chances * (posteriors == own))).sum(axis=1, keepdims=True))


def _shares_below(data: Likelihoods, axis: int, truths: Floats, shares: Floats) -> Floats:
    """The share of each object's posterior in each column that lies below its truth, ``(object, column)``.

    In the truth's own column a random share keeps the ranks uniform, whatever the likelihood does inside it.
    Independent Gaussian errors give the share itself, which also tests errors far smaller than a column.
    """
    from scipy.special import ndtr

    lows, sides = (part[:, axis] for part in data.bins.column_boxes(data.resolves_cells))
    places, measured = (truths[:, None] - lows) / sides, data.measurements
    inside = (places >= 0) & (places < 1)
    if isinstance(measured, GaussianMeasurements) and measured.correlations is None:
        own, values, errors = inside.argmax(axis=1), measured.values[:, axis], measured.errors[:, axis]
        with np.errstate(divide="ignore", invalid="ignore"):
            low, true, high = ndtr((np.array([lows[own], truths, lows[own] + sides[own]]) - values) / errors)
            exact = (true - low) / (high - low)
        shares = np.where(np.isfinite(exact), exact, shares)
    return np.where(inside, shares[:, None], places >= 1)


def _findings(check: LikelihoodCheck) -> list[Finding]:
    findings, level = [], check.alpha / len(check.names)
    for axis in np.flatnonzero(check.pvalues < level):
        name, (usual, wide) = check.names[axis], check.coverage[:, axis]
        seen = f"their 68% and 95% intervals hold {usual:.0%} and {wide:.0%} of the known true values"
        effect = None if name == "category" else estimate_effect(rank_counts(check.ranks[:, [axis]], TOP_RANK)[:, 0])
        if effect is not None and effect.width.low < 1 < effect.width.high:
            code, fault = "likelihoods-biased", f"biased by about {effect.bias.value:+.1f} sd"
        elif (wide + usual < sum(LEVELS)) if effect is None else effect.width.value < 1:
            code, fault = "likelihoods-overconfident", "overconfident"
        else:
            code, fault = "likelihoods-underconfident", "underconfident"
        message = f"The likelihoods{'' if len(check.names) == 1 else ' on ' + name} are {fault}: {seen}."
        advice = (
            "Correct the errors or allow for outliers, and fit again. Check too that the known objects are typical."
        )
        findings.append(Finding(code, "fail", message, advice, name, float(check.pvalues[axis]), level))
    if not findings and len(check.ranks) < _FEWEST:
        message = f"Only {counted(len(check.ranks), 'true value')} could be tested, too few to show much."
        findings.append(Finding("few-truths", "inconclusive", message, f"Give at least {_FEWEST}."))
    return findings


def _category_numbers(bins: Bins, truths: ArrayLike) -> Floats:
    numbers: dict[Any, float] = {None: np.nan, "": np.nan} | {k: k for k in range(bins.n_bins)}
    numbers |= {label: k for k, label in enumerate(bins.labels)}
    found = []
    for truth in np.asarray(truths, dtype=object).ravel():
        whole = str(round(truth)) if isinstance(truth, Real) and truth % 1 == 0 else truth
        if truth == truth and whole not in numbers and truth not in numbers:
            raise InputError(f"The true class {truth!r} is not a category. {suggestion(truth, bins.labels)}")
        found.append(numbers.get(whole, numbers.get(truth, np.nan)))
    return require_floats("truths", found)[:, None]
