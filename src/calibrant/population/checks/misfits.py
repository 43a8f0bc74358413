"""Tests of data against their predictive distributions.

Under the right model, each measurement's place in its predictive distribution is uniform. Each test's p-value is
averaged over posterior draws, which keeps it valid up to a factor of 2, and counts only if the departure is also large
enough to matter.
"""

from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats

LEVEL = 1e-4  # for each of about a dozen tests, so a right model is flagged less than once in 400 fits
_SMALLEST_DEPARTURE = 0.1  # of a score's mean, in its own sd
_HIGHEST_ORDER = 6
_OBJECTS_PER_ORDER = 8  # with fewer, the chi-square law understates how often one far value looks like a shape
_TAILS = np.array([2.0, 3.0, 4.0, 5.0])
_OVERSTATED = "The errors are probably overstated. Check their units, and that they are standard deviations."


class Misfit(NamedTuple):
    """One way in which the measurements depart from the model."""

    code: str
    pvalue: float
    message: str
    advice: str


def value_misfits(levels: Floats, errors: Floats, name: str) -> list[Misfit]:
    """The departures of measured values, from the predictive chance below each, ``(draw, object)``."""
    from scipy.special import ndtri

    scores = ndtri(levels.clip(1e-15, 1 - 1e-15))
    # Outliers distort every other test, and one cause is named once.
    misfits = [*_wrong_shape(levels, scores, name), *_wrong_errors(scores, errors, name)]
    tracking = [misfit for misfit in misfits if misfit.code == "errors-track-values"]
    return [*(_outliers(scores, name) or [misfit for misfit in misfits if misfit not in tracking][:1]), *tracking]


def count_misfits(counts: Floats, means: Floats, jitter: Floats) -> list[Misfit]:
    """The departures of Poisson counts from ``(draw, channel)`` means. ``jitter`` places each within its step."""
    from scipy.special import chdtrc, ndtri, pdtr

    fewer = np.where(counts > 0, pdtr(np.maximum(counts - 1, 0), means), 0.0)
    scores = ndtri((fewer + jitter * (pdtr(counts, means) - fewer)).clip(1e-15, 1 - 1e-15))
    squares = (scores**2).sum(axis=1)
    pvalue = float(min(chdtrc(len(counts), squares).mean(), len(counts) * chdtrc(1, (scores**2).max(axis=1)).mean()))
    gaps = np.abs(counts - means.mean(axis=0))
    worst = int(np.argmax(np.abs(scores).mean(axis=0) + 1e-9 * gaps))
    if pvalue >= LEVEL or not np.any((gaps > 0.02 * counts) & (np.abs(scores).mean(axis=0) > 2)):
        return []
    message = (
        f"The counts scatter more than the model allows. Channel {worst} has {counts[worst]:,.0f} "
        f"where {means[:, worst].mean():.4g} are expected."
    )
    advice = "Check the response and the background, and use finer or wider true bins."
    return [Misfit("counts-unexplained", pvalue, message, advice)]


def _outliers(scores: Floats, name: str) -> list[Misfit]:
    """Too many measurements far out on either side, as true values beyond the bins give."""
    from scipy.special import bdtrc, ndtr

    n_objects, chances, misfits = scores.shape[1], ndtr(-_TAILS), []
    for side, sign in (("low", -1), ("high", 1)):
        counts = (sign * scores[:, :, None] > _TAILS).sum(axis=1)
        pvalues = np.where(counts > 0, bdtrc(np.maximum(counts - 1, 0), n_objects, chances), 1.0).mean(axis=0)
        pvalues[counts.mean(axis=0) < 1.5 * n_objects * chances] = 1.0
        if pvalues[worst := int(np.argmin(pvalues))] < LEVEL:
            message = (
                f"{counts[:, worst].mean():,.0f} of {n_objects:,} {name} are more than {_TAILS[worst]:g} sd too {side} "
                f"for the model, where {n_objects * chances[worst]:.2g} would be expected."
            )
            advice = "Some true values probably lie outside the bins, so widen them. Or the errors are too small."
            misfits.append(Misfit("values-outside-bins", float(pvalues[worst]), message, advice))
    return misfits


def _wrong_shape(levels: Floats, scores: Floats, name: str) -> list[Misfit]:
    """Measurements that are too concentrated, or otherwise of the wrong shape (Neyman's smooth test)."""
    from scipy.special import chdtrc

    n_objects, variance = levels.shape[1], np.mean(scores**2, axis=1)
    narrow = float(np.mean(1 - chdtrc(n_objects, n_objects * variance)))
    if narrow < LEVEL and variance.mean() < 1 - _SMALLEST_DEPARTURE * 2**0.5:
        message = f"The {name} spread about {1 - variance.mean() ** 0.5:.0%} less than the model predicts."
        return [Misfit("errors-overstated", narrow, message, _OVERSTATED)]
    if not (order := min(_HIGHEST_ORDER, n_objects // _OBJECTS_PER_ORDER)):
        return []
    polynomials = np.polynomial.legendre.legvander(2 * levels - 1, order)[..., 1:]
    squares = (polynomials.mean(axis=1) ** 2) @ np.arange(3, 2 * order + 2, 2)
    pvalue = float(chdtrc(order, n_objects * squares).mean())
    if pvalue < LEVEL and squares.mean() > _SMALLEST_DEPARTURE**2:
        message = f"The distribution of the {name} does not have the shape that the model predicts."
        advice = "Peaks sharper than the errors allow mean overstated errors. Also check that the bins are wide enough."
        return [Misfit("measurements-unexplained", pvalue, message, advice)]
    return []


def _wrong_errors(scores: Floats, errors: Floats, name: str) -> list[Misfit]:
    """Objects with large errors that scatter differently from those with small ones."""
    from calibrant.diagnostics.ranks import centred_ranks

    if np.ptp(errors) <= 1e-9 * errors[0]:
        return []
    sizes = centred_ranks(errors)
    sizes /= sizes.std()
    # Squares have a long tail. Dividing by their own size keeps one far value in a small catalogue from deciding.
    terms = (scores**2 - 1) * sizes / 2**0.5
    location, spread = scores @ sizes / len(sizes), terms.mean(axis=1) / np.sqrt((terms**2).mean(axis=1).clip(1))
    shifted, stretched = (_departs(mean, len(sizes)) for mean in (location, spread))
    if shifted is None and stretched is not None and spread.mean() < 0:
        message = f"The {name} with large errors scatter less than those errors imply, compared with the others."
        return [Misfit("errors-overstated", stretched, message, _OVERSTATED)]
    if (pvalue := stretched if shifted is None else shifted) is not None:
        message = f"The {name} with large errors lie elsewhere, or scatter more, than their errors explain."
        advice = (
            "The errors are understated, or they depend on the true value. The fit assumes that they do not; "
            "if they do, give the likelihood as a function of the true value with from_function."
        )
        return [Misfit("errors-track-values", pvalue, message, advice)]
    return []


def _departs(means: Floats, n_objects: int) -> float | None:
    """The p-value of a standardised score's mean under each draw, if it is both significant and large."""
    from scipy.special import ndtr

    pvalue = float(np.mean(2 * ndtr(-np.abs(means) * n_objects**0.5)))
    return pvalue if pvalue < LEVEL and abs(means.mean()) > _SMALLEST_DEPARTURE else None
