"""Do the model and the prior suit these data? A converged run of the wrong model is still wrong.

The data are compared with series resimulated from the posterior. Such checks use the data twice, which makes
them cautious: they raise far fewer false alarms than their limits suggest.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, counted, listing
from calibrant.core.findings import Finding
from calibrant.core.rng import stream
from calibrant.dynamic.markov import LevyFlight, OrnsteinUhlenbeck, RandomWalk
from calibrant.dynamic.prediction import resimulate

if TYPE_CHECKING:
    from calibrant.dynamic.fit import DynamicFit

N_RESIMS = 200
_MOST_SDS = 4.0
_MOST_PERSISTENCE = 3.0  # in sd; chance passes it in about 1 of 700 single draws, and far fewer averages
_N_PRIOR_DRAWS = 4000
_FEWEST_PAIRS = 20
_OUTLIER_CHANCE = 1e-4
_RESIMULATING, _DRAWING_PRIOR = 1001, 1002


def standard_resimulations(fit: "DynamicFit") -> tuple[Floats, Floats]:
    """The resimulations behind a fit's findings and figures. They depend only on its seed."""
    values, drawn = resimulate(fit, N_RESIMS, stream(fit.seed, _RESIMULATING))
    drawn[:, ~fit.series.observed] = np.nan
    return values, drawn


def model_findings(fit: "DynamicFit") -> list[Finding]:
    """What the data say against the model and the prior."""
    if not fit.series.observed.any():
        message = "Every observation is missing, so the posterior is the prior."
        return [Finding("no-observations", "warning", message, "Check that the right column was given.")]
    findings = [*_prior_conflicts(fit), *_smooth_paths(fit)]
    try:
        values, drawn = standard_resimulations(fit)
        findings += [*_poor_fit(fit, values, drawn), *_dependence(fit, drawn)]
    except InputError as error:
        message = "The data were not compared with resimulations."
        findings.append(Finding("resimulation-not-checked", "not checked", message, str(error)))
    return findings


def _poor_fit(fit: "DynamicFit", values: Floats, drawn: Floats) -> Iterator[Finding]:
    """At each draw, the data should be about as probable as a series that was simulated from that draw."""
    model, series = fit.observation, fit.series
    resimulated = np.array(
        [model.score(point, replace(series, responses=one))[0] for point, one in zip(values, drawn, strict=True)]
    )
    shortfalls = resimulated - [model.score(point, series)[0] for point in values]
    totals = shortfalls.sum(axis=1)
    if not np.isfinite(totals).all():
        message = "The model's simulator gave observations that its density calls impossible."
        yield Finding("simulator-disagrees", "fail", message, "Make the two functions describe the same law.")
    elif totals.min() > 0 and totals.mean() > _MOST_SDS * totals.std() > 0:
        distance, worst = float(totals.mean() / totals.std()), int(shortfalls.mean(axis=0).argmax())
        yield Finding(
            "poor-fit",
            "fail",
            f"The data are far less probable than the model's own resimulations, by {distance:.1f} standard "
            f"deviations, so the intervals are too narrow. The worst step is {worst:,}, counting from 0.",
            "Look for outliers, let the parameters change faster, or allow more spread, as NegativeBinomial does "
            "for counts and StudentT for measurements.",
            value=distance,
            limit=_MOST_SDS,
        )
    else:
        yield from _outliers(shortfalls.mean(axis=0), resimulated)


def _outliers(surprises: Floats, resimulated: Floats) -> Iterator[Finding]:
    """An inferred spread grows to cover an outlier, which hides it from the total but not from its own step."""
    limit = max(np.log(len(surprises) / _OUTLIER_CHANCE), (resimulated.mean(axis=0) - resimulated).max())
    if len(steps := np.flatnonzero(surprises > limit)):
        yield Finding(
            "outliers",
            "warning",
            f"The model cannot explain {counted(len(steps), 'step')} (counting from 0: {listing(steps)}).",
            "Only NaN means missing, so look for codes such as -99. If the values are real, use a model with heavier "
            "tails.",
            value=float(surprises.max()),
            limit=float(limit),
        )


def _dependence(fit: "DynamicFit", drawn: Floats) -> Iterator[Finding]:
    """Neighbouring observations should not lie on the same side of their resimulations."""
    observed = fit.series.observed
    if observed.sum() <= _FEWEST_PAIRS:
        return
    for index, name in enumerate(fit.observation.responses):
        gaps = fit.series.responses[observed, index] - drawn[:, observed, index]
        residuals = np.nan_to_num(np.sign(gaps)).mean(axis=0)
        residuals -= residuals.mean()
        products = residuals[1:] * residuals[:-1]
        # Scaled by the products themselves, since rare events make a few residuals far larger than the rest.
        if products.sum() > _MOST_SDS * np.sqrt(products @ products):
            correlation = float(products.sum() / (residuals @ residuals))
            yield Finding(
                "unmodelled-dependence",
                "warning",
                f"Neighbouring values of {name} stray from the fit together (correlation {correlation:.2f}).",
                "Let a parameter vary, or vary faster, or add the covariate that explains the runs.",
                variable=name,
                value=correlation,
            )


def _smooth_paths(fit: "DynamicFit") -> Iterator[Finding]:
    """A walk's steps are independent. One that must follow a smooth curve takes up the noise too, and is too sure."""
    n_steps = len(fit.series)
    for name, transition in fit.prior.varying.items():
        is_stationary = isinstance(transition, OrnsteinUhlenbeck) and transition.initial == "stationary"
        if n_steps <= _FEWEST_PAIRS or not (is_stationary or isinstance(transition, RandomWalk | LevyFlight)):
            continue
        paths = fit.draws[name][:, :: max(1, fit.draws.n_draws // 10)].reshape(-1, n_steps)
        ups = np.sign(np.diff(paths))  # signs do not depend on the bounds or on the gaps in time
        ups -= ups.mean(axis=1, keepdims=True)
        products = sum(np.vecdot(ups[:, lag:], ups[:, :-lag]) for lag in (1, 2, 3))
        persistence = float(np.mean(products / np.vecdot(ups, ups).clip(1)) * np.sqrt(n_steps / 3))
        if persistence > _MOST_PERSISTENCE:
            yield Finding(
                "path-too-smooth",
                "fail",
                f"{name} keeps its direction for longer than a random walk would, by {persistence:.1f} standard "
                "deviations, so its intervals may be too narrow.",
                "Use a GaussianProcess, which is --transition smooth in the command.",
                variable=name,
                value=persistence,
                limit=_MOST_PERSISTENCE,
            )


def _prior_conflicts(fit: "DynamicFit") -> Iterator[Finding]:
    """A posterior median beyond every prior draw happens by chance at most once in 2,000 times."""
    prior, rng = fit.prior, stream(fit.seed, _DRAWING_PRIOR)
    constants = prior.draw_constants(_N_PRIOR_DRAWS, len(fit.series), rng)
    no_past = {name: np.empty((_N_PRIOR_DRAWS, 0)) for name in prior.varying}
    starts = prior.extend(constants | no_past, fit.series.times[:1], rng)
    scalars = {name: (draws, fit.draws[name]) for name, draws in constants.items() if draws.ndim == 1}
    scalars |= {f"{name}[0]": (draws, fit.draws[name][..., 0]) for name, draws in starts.items()}
    for name, (before, after) in scalars.items():
        median, (low, high) = float(np.median(after)), np.quantile(before, [0.025, 0.975])
        if before.dtype.kind == "f" and low < high and not before.min() <= median <= before.max():
            yield Finding(
                "prior-conflict",
                "warning",
                f"The data pull {name} to {median:.3g}, far outside its prior (95% from {low:.3g} to {high:.3g}).",
                "The prior is holding it back. Check the units, and widen or move that prior.",
                variable=name,
                value=median,
            )
