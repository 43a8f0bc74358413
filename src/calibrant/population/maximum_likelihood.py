"""The population of highest likelihood, with no prior, and its bootstrap."""

import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, counted, listing, require_count, require_share
from calibrant.core.findings import Finding, serious, warn_of, worst_first
from calibrant.core.rng import RngLike, as_seed, stream
from calibrant.core.threads import map_threads
from calibrant.population.bins import Bins
from calibrant.population.flat import flat_findings, require_bounded
from calibrant.population.likelihoods import Block, Likelihoods
from calibrant.population.model import Model, checked_model
from calibrant.population.optimum import Problem, descend, first_guess, newton_target
from calibrant.population.selection import Selection
from calibrant.report.document import Document, Judged, Table
from calibrant.report.progress import progress_bar

KKT_LIMIT = 1e-6
MAX_BINS = 5000
MAX_RESAMPLED_VALUES = 10**8

_POLISHING_STEPS = 3
_HELD_ENTRIES = 2**25
_RESAMPLE_TOLERANCE = 1e-7


class _Estimate(Judged):
    def check(self, strict: bool = False) -> Self:
        """Return this result. With ``strict``, raise ``CheckError`` unless its verdict is a pass."""
        if strict:
            self.require_pass()
        return self


@dataclass(frozen=True, eq=False, repr=False)
class Optimum(_Estimate):
    """The maximum-likelihood population, for bins that are flat inside.

    Attributes:
        bins: The bins.
        fractions: Each bin's share of the population before selection.
        rates: Each bin's expected number of objects before selection.
        log_likelihood: The log likelihood of the fractions; with a background, of the rates.
        kkt_gap: How far this is from the maximum. Without a background, the log likelihood can rise by at most
            this much for each object.
        n_steps: The Newton steps taken.
        findings: What is doubtful about the estimate.
    """

    bins: Bins
    fractions: Floats
    rates: Floats
    log_likelihood: float
    kkt_gap: float
    n_steps: int
    findings: tuple[Finding, ...]

    def document(self) -> Document:
        """The verdict and the estimate."""
        table = Table("bins", "Population", {"bin": self.bins.labels, "fraction": self.fractions, "rate": self.rates})
        summary = "This is the maximum of the likelihood." if self.passed else "This estimate cannot be trusted."
        settings = {"log_likelihood": self.log_likelihood, "kkt_gap": self.kkt_gap, "n_steps": self.n_steps}
        return Document("Maximum likelihood", summary, self.findings, tables=[table], settings=settings)


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(_Estimate):
    """Maximum-likelihood populations of resampled catalogues.

    Attributes:
        optimum: The estimate from the catalogue itself.
        fractions: ``(resample, bin)``.
        resampled: ``"objects"``, ``"counts"``, or ``"weighted rows"`` if any weight is fractional.
        seed: Passing this as ``rng`` repeats the resamples.
        findings: What is doubtful about the estimate or its spread.
    """

    optimum: Optimum
    fractions: Floats
    resampled: str
    seed: int
    findings: tuple[Finding, ...]

    @property
    def std(self) -> Floats:
        """The standard error of each fraction."""
        return np.asarray(self.fractions.std(axis=0, ddof=1))

    def interval(self, level: float = 0.95) -> Floats:
        """The lower and upper ends, ``(2, bin)``, of each fraction's percentile interval."""
        level = require_share("level", level)
        return np.asarray(np.quantile(self.fractions, [(1 - level) / 2, (1 + level) / 2], axis=0))

    def document(self) -> Document:
        """The estimate, with its standard errors and 95% intervals."""
        low, high = self.interval()
        columns = {"fraction": self.optimum.fractions, "sd": self.std, "q2.5": low, "q97.5": high}
        table = Table("bins", "Population", {"bin": self.optimum.bins.labels, **columns})
        summary = f"The {self.resampled} were resampled {counted(len(self.fractions), 'time')}."
        settings = {"n_resamples": len(self.fractions), "resampled": self.resampled, "seed": self.seed}
        return Document("Bootstrap", summary, self.findings, tables=[table], settings=settings)


def optimize(data: Likelihoods, *, selection: Selection | None = None, tolerance: float = 1e-8) -> Optimum:
    """Find the fractions of highest likelihood. Weights may be fractional.

    Args:
        data: The likelihoods.
        selection: The selection. One that is inferred is held at its mean, as an inferred response is.
        tolerance: The KKT gap to reach.
    """
    if not (isinstance(tolerance, numbers.Real) and 1e-12 <= tolerance < np.inf):
        raise InputError(f"tolerance must be a finite number of at least 1e-12, not {tolerance!r}.")
    optimum = _optimum(_task(data, selection), float(tolerance))
    warn_of(serious(optimum.findings))
    return optimum


def bootstrap(
    data: Likelihoods,
    *,
    selection: Selection | None = None,
    n_resamples: int = 1000,
    n_jobs: int = 1,
    progress: bool = True,
    rng: RngLike = None,
) -> Bootstrap:
    """Resample the catalogue, and find the fractions of highest likelihood each time.

    Whole weights count identical objects, which are resampled one by one. If any weight is fractional they are all
    survey weights: rows are resampled with equal chances and keep their weights.

    Args:
        data: The likelihoods.
        selection: As in ``optimize``.
        n_resamples: The number of resampled catalogues.
        n_jobs: Threads.
        progress: Show a bar.
        rng: A seed or a generator.
    """
    task, seed = _task(data, selection), as_seed(rng)
    n_resamples = require_count("n_resamples", n_resamples, least=2, most=MAX_RESAMPLED_VALUES // data.bins.n_bins)
    optimum, problem = _optimum(task, 1e-8), task.problem
    whole = np.allclose(data.weights, np.round(data.weights), rtol=0, atol=1e-6)
    resampled = "counts" if problem.has_background else "objects" if whole else "weighted rows"

    with progress_bar("Resampling", n_resamples, progress) as advance:

        def refit(index: int) -> tuple[Floats, float]:
            weights = _resample(problem.tiles.weights, resampled, stream(seed, index))
            tiles = problem.tiles._replace(weights=weights, plain=np.zeros_like(problem.tiles.plain))
            again = problem._replace(tiles=tiles, n_objects=weights.sum())
            point, _ = descend(again, optimum.rates * task.inferred_factor, _RESAMPLE_TOLERANCE)
            advance()
            return point.masses / task.inferred_factor, again.gap(point.masses, point.pull)

        rates, gaps = map(np.array, zip(*map_threads(refit, range(n_resamples), n_jobs), strict=True))
    totals = rates.sum(axis=1, keepdims=True)
    if not totals.all():
        raise InputError(
            f"The background alone explains {counted(int(np.sum(totals == 0)), 'resample')}, which leaves no "
            "fractions. The signal is too weak for a bootstrap: use infer."
        )
    findings = [*optimum.findings, *_gap_findings(float(gaps.max()), "A resample"), *_edge_findings(rates, data.bins)]
    result = Bootstrap(optimum, rates / totals, resampled, seed, worst_first(findings))
    warn_of(serious(result.findings))
    return result


class _HeldModel(Model):
    """A model that computes its rows once, if they fit in memory, because the optimum is checked against them."""

    def blocks(self) -> Iterator[Block]:
        return iter(self._held) if self.data.n_rows * self.bins.n_bins <= _HELD_ENTRIES else super().blocks()

    @cached_property
    def _held(self) -> list[Block]:
        return list(super().blocks())


class _Task(NamedTuple):
    model: Model
    problem: Problem
    inferred_factor: Floats  # the problem's masses over the rates: the mean of a selection inferred on the truth


def _task(data: Likelihoods, selection: Selection | None) -> _Task:
    model = checked_model(data, None, selection)
    model = _HeldModel(model.data, model.prior, model.selection)
    require_count("The number of bins", model.bins.n_bins, most=MAX_BINS)
    if not data.n_objects:
        raise InputError("There are no objects, so the likelihood has no maximum.")
    exposure, factor, detection = model.exposure, np.ones(model.bins.n_bins), model.detection
    if data.response_concentration is not None and data.efficiency is not None:
        exposure = exposure * data.efficiency
    if detection.beta_on_truth:
        factor = factor * detection.beta_mean
    else:
        exposure = exposure * detection.beta_mean
    require_bounded(model, selection_held=True)
    return _Task(model, Problem(model.tiles, exposure, data.n_objects, data.background is not None), factor)


def _optimum(task: _Task, tolerance: float) -> Optimum:
    model, problem = task.model, task.problem
    # The tiles are rounded to float32, so the last steps and the reported gap use the rows themselves.
    point, n_steps = descend(problem, first_guess(problem), max(tolerance, 1e-9))
    masses = point.masses
    value, pull = _exact_sums(model, masses)
    for _ in range(_POLISHING_STEPS):
        if not tolerance < problem.gap(masses, pull) < 10 * KKT_LIMIT:
            break
        masses, n_steps = problem.at(newton_target(problem, masses, pull)).masses, n_steps + 1
        value, pull = _exact_sums(model, masses)
    gap, rates, expected = problem.gap(masses, pull), masses / task.inferred_factor, float(problem.exposure @ masses)
    if not rates.any():
        raise InputError("The background alone explains the counts best, so there are no fractions. Use infer.")
    value -= expected if problem.has_background else problem.n_objects * np.log(expected)
    findings = [*_gap_findings(gap, "The estimate"), *_model_findings(model)]
    return Optimum(model.bins, rates / rates.sum(), rates, float(value), float(gap), n_steps, worst_first(findings))


def _exact_sums(model: Model, masses: Floats) -> tuple[float, Floats]:
    """The rows' log likelihood and their pull on each bin, in double precision."""
    value, pull, background = model.log_scale, np.zeros(len(masses)), model.data.background
    for start, values, log_scale in model.blocks():
        rows = slice(start, start + len(values))
        weights = model.data.weights[rows]
        products = values @ masses + (0.0 if background is None else background[rows] * np.exp(-log_scale))
        products = np.where(weights > 0, np.maximum(products, 1e-290), 1.0)
        value += float(weights @ np.log(products))
        pull += (weights / products) @ values
    return value, pull


def _resample(weights: Floats, resampled: str, rng: np.random.Generator) -> Floats:
    if resampled == "counts":
        return rng.poisson(weights).astype(np.float64)
    used, drawn = weights > 0, np.zeros(weights.shape)
    sizes = np.round(weights[used]) if resampled == "objects" else np.ones(np.count_nonzero(used))
    drawn[used] = rng.multinomial(int(sizes.sum()), sizes / sizes.sum())
    return drawn if resampled == "objects" else drawn * weights


def _gap_findings(gap: float, subject: str) -> list[Finding]:
    if gap <= KKT_LIMIT:
        return []
    message = f"{subject} stopped short of the maximum: its KKT gap is {gap:.2g}, above {KKT_LIMIT:g}."
    return [Finding("large-kkt-gap", "fail", message, "Lower the tolerance, or use fewer bins.", None, gap, KKT_LIMIT)]


def _model_findings(model: Model) -> Iterator[Finding]:
    yield from model.data.findings
    yield from flat_findings(model.data)
    if blind := [repr(model.bins.labels[k]) for k in np.flatnonzero(model.exposure == 0)]:
        message = f"Nothing could be detected in {listing(blind)}, so the estimate there is set to zero."
        yield Finding("undetectable-bins", "warning", message, "Read the fractions as shares of the other bins.")
    if model.detection.beta is not None or model.data.response_concentration is not None:
        message = "The inferred selection or response is held at its mean, so its uncertainty is left out."
        yield Finding("held-at-mean", "warning", message, "Use infer, which includes it.")


def _edge_findings(rates: Floats, bins: Bins) -> list[Finding]:
    if not (edge := [repr(bins.labels[k]) for k in np.flatnonzero((rates == 0).mean(axis=0) > 0.025)]):
        return []
    message = f"The estimate is often zero in {listing(edge)}. Bootstrap intervals can be too narrow at that edge."
    return [Finding("bootstrap-at-zero", "warning", message, "Use infer for the intervals of nearly empty bins.")]
