"""Monte Carlo standard errors: how far an estimate would move if the sampler were run again."""

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.errors import require_share
from calibrant.diagnostics.convergence.blocks import MIN_DRAWS, Block, per_scalar, split, spread_of
from calibrant.diagnostics.convergence.ess import effective_size, quantile_size, squared_deviations

_ONE_SD = np.array([[0.1586553], [0.8413447]])  # the normal probabilities at -1 and +1


def mcse(draws: ArrayLike) -> Floats:
    """The error of the mean of ``(chain, draw, ...)``: the sd over the square root of the mean's ESS."""
    return per_scalar(lambda block: moments(block)[2], draws)


def mcse_sd(draws: ArrayLike) -> Floats:
    """The error of the standard deviation of ``(chain, draw, ...)``, without assuming that it is normal."""

    def error(block: Block) -> Floats:
        squares = squared_deviations(block)
        variance, spread = squares.mean(axis=(1, 2)), squares.var(axis=(1, 2))
        return np.asarray(block.scale * np.sqrt(spread / effective_size(spread_of(split(squares))) / variance / 4))

    return per_scalar(error, draws)


def mcse_quantile(draws: ArrayLike, probability: float) -> Floats:
    """The error of a quantile of ``(chain, draw, ...)``, from the Beta law of its position among the draws."""
    from scipy.special import betaincinv

    require_share("probability", probability)

    def error(block: Block) -> Floats:
        size, count = quantile_size(block, probability), block.ordered.shape[1]
        low, high = count * np.nan_to_num(betaincinv(size * probability + 1, size * (1 - probability) + 1, _ONE_SD))
        positions = np.clip([np.floor(low), np.ceil(high)], 1, count).astype(np.int64) - 1
        ends = np.take_along_axis(block.ordered, positions.T, axis=1)
        return np.where(np.isnan(size), np.nan, (ends[:, 1] - ends[:, 0]) / 2)

    return per_scalar(error, draws)


def moments(block: Block) -> tuple[Floats, Floats, Floats]:
    """Each scalar's mean, standard deviation, and the error of its mean."""
    series = block.standardised()
    _, n_chains, n_draws = series.shape
    # Halves of an odd chain leave out a draw, which the mean and sd must not.
    halves = spread_of(split(series)) if n_draws > 1 else None
    whole = halves if halves and n_draws % 2 == 0 else spread_of(series)
    n_parts, count = whole.deviations.shape[1], n_chains * n_draws
    variance = (whole.within + whole.between * (1 - 1 / n_parts)) * (count / np.float64(count - 1))
    sd = block.scale * np.sqrt(variance)
    size = effective_size(halves) if halves and n_draws >= MIN_DRAWS else np.nan
    return block.median + block.scale * whole.mean, sd, sd / np.sqrt(size)
