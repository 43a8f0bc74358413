"""Four tests that ranks are uniform, for many quantities at once.

Most wrong posteriors are shifted, or too narrow or wide. With z the normal score of a rank, the sum of z and the
sum of z squared are the score tests of just those faults, so they get most of a quantity's false-alarm rate. The
chi-square and ECDF tests share the rest, and catch the other shapes.
"""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats, Ints
from calibrant.core.errors import InputError, require_count
from calibrant.diagnostics.ecdf import ecdf_band, ecdf_pvalues
from calibrant.diagnostics.ranks import normal_scores, rank_counts, rank_histogram

__all__ = ["SHARES", "ScoreLaw", "combined_pvalues", "ecdf_band", "require_alpha", "score_law", "uniformity_pvalues"]

SHARES = {"chisquare": 0.1, "ecdf": 0.1, "shift": 0.4, "width": 0.4}  # of a quantity's false-alarm rate

_LATTICE = 64  # scores are rounded to whole 64ths, so that the law of their sum is exact
_ROUNDING = 1e-12  # what a Fourier transform can add to a tail


class ScoreLaw(NamedTuple):
    """The exact law of a sum of scores of uniform ranks."""

    scores: Ints  # of each rank
    first: int
    pvalues: Floats  # two-sided, for the sums first, first + 1, ...


def uniformity_pvalues(ranks: ArrayLike, n_draws: int) -> dict[str, Floats]:
    """Test each quantity's ranks against the uniform law on 0, ..., ``n_draws``.

    Args:
        ranks: ``(sim, ...)``, from independent simulations. Ranks of -1 are left out.
        n_draws: The number of draws that each truth was ranked among.

    Returns:
        P-values shaped ``(...)`` under "chisquare", "ecdf", "shift" and "width"; NaN where there are no ranks.
    """
    values = np.asarray(ranks)
    if values.dtype.kind not in "iu" or values.ndim == 0:
        raise InputError(f"ranks must be whole numbers shaped (sim, ...), not {values.dtype} shaped {values.shape}.")
    counts = rank_counts(
        values.reshape(len(values), np.prod(values.shape[1:], dtype=int)), require_count("n_draws", n_draws)
    )
    totals = counts.sum(axis=0)
    pvalues = {test: np.full(len(totals), np.nan) for test in SHARES}
    for n_sims in np.unique(totals[totals > 0]).tolist():
        alike = totals == n_sims
        some = counts[:, alike]
        pvalues["chisquare"][alike] = _chisquare_pvalues(some, n_sims)
        pvalues["ecdf"][alike] = ecdf_pvalues(some)
        for test in ("shift", "width"):
            pvalues[test][alike] = _score_pvalues(score_law(test, n_sims, n_draws), some, n_sims)
    return {test: column.reshape(values.shape[1:]) for test, column in pvalues.items()}


def combined_pvalues(pvalues: Mapping[str, Floats]) -> Floats:
    """One p-value per quantity from its four. Multiply by the number of quantities to test them all at once."""
    return np.asarray(np.minimum(1, np.min([pvalues[test] / share for test, share in SHARES.items()], axis=0)))


def require_alpha(alpha: float) -> float:
    """Return a usable false-alarm rate, or refuse it."""
    if not isinstance(alpha, int | float | np.floating) or not 1e-8 <= alpha <= 0.5:
        raise InputError(f"alpha is the false-alarm rate, a number from 1e-8 to 0.5 such as 0.01, not {alpha!r}.")
    return float(alpha)


@functools.lru_cache(maxsize=16)
def score_law(test: str, n_sims: int, n_draws: int) -> ScoreLaw:
    """The null law of the "shift" or "width" statistic: one rank's law, convolved ``n_sims`` times."""
    scores = np.rint(_LATTICE * normal_scores(n_draws) ** (1 if test == "shift" else 2)).astype(np.int64)
    # The transform is circular, so it only has to span the sums that have any chance.
    size = 2 ** int(np.ceil(np.log2(20 * scores.std() * np.sqrt(n_sims) + 6 * np.ptp(scores) + 2)))
    first = round(n_sims * scores.mean()) - size // 2
    one = np.bincount(scores % size, minlength=size) / len(scores)
    mass = np.roll(np.fft.irfft(np.fft.rfft(one) ** n_sims, size), -first)
    tails = np.abs(np.minimum(mass.cumsum(), mass[::-1].cumsum()[::-1]))
    return ScoreLaw(scores, first, np.minimum(1, 2 * tails + _ROUNDING))


def _score_pvalues(law: ScoreLaw, counts: Ints, n_sims: int) -> Floats:
    sums = law.scores @ counts
    pvalues: Floats = law.pvalues[np.clip(sums - law.first, 0, len(law.pvalues) - 1)]
    if (far := pvalues < 100 * _ROUNDING).any():  # Chernoff's bound takes over where the transform runs out of digits
        tilts = np.outer([-1, 1], np.geomspace(0.002, 20, 80)).reshape(-1, 1) / _LATTICE
        log_means = np.log(np.exp(tilts * law.scores).mean(axis=1, keepdims=True))
        pvalues[far] = np.minimum(pvalues[far], 2 * np.exp((n_sims * log_means - tilts * sums[far]).min(axis=0)))
    return pvalues


def _chisquare_pvalues(counts: Ints, n_sims: int) -> Floats:
    from scipy.special import bdtr, chdtrc

    histogram = rank_histogram(counts)
    if len(histogram.shares) == 2:  # too few ranks for the chi-square law, but two bins are binomial
        return np.asarray(np.minimum(1, 2 * bdtr(histogram.counts, n_sims, histogram.shares[:, None]).min(axis=0)))
    expected = n_sims * histogram.shares[:, None]
    return np.asarray(chdtrc(len(expected) - 1, ((histogram.counts - expected) ** 2 / expected).sum(axis=0)))
