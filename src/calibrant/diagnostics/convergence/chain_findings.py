"""What the statistics of the chains mean, in words. Each kind of trouble is one finding, worst variable first."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.errors import counted, listing
from calibrant.core.findings import Finding
from calibrant.diagnostics.convergence.blocks import MIN_DRAWS, Block
from calibrant.diagnostics.convergence.limits import Limits
from calibrant.diagnostics.convergence.rhat import rhat
from calibrant.diagnostics.convergence.summary import Summary

_CHANCE_LEVEL = 0.01  # the most often that healthy chains fail on R-hat, whatever the number of variables
_MOVES_THAT_RULE_OUT_CHANCE = 40  # 20 trips away from a value, of which a healthy chain makes none once in 5e8
_HEAVY_TAIL = 0.7
_MIN_DRAWS_FOR_TAILS = 400
_N_FARTHEST, _TAIL_STRETCH = 6, 1.5  # at k = 0.7, the farthest draw is 1.5 times as far as the sixth in 98% of runs
_PILED_UP = 1e-6  # half of the draws lie within this share of their range from one end
_SPARE_DRAWS = 1.3  # an estimated ESS is noisy, so aim above the limit
_HOPELESS_RHAT, _HOPELESS_CHANCE = 1.2, 1e-9  # past either, ESS no longer grows in step with the draws


def chain_findings(summary: Summary, limits: Limits) -> Iterator[Finding]:
    """Everything that the draws themselves show to be wrong."""
    yield from _not_finite(summary)
    if summary.draws.n_draws < MIN_DRAWS:
        yield _too_short(summary)
        return
    yield from _frozen(summary)
    yield from _identical(summary)
    ess = np.fmin(summary.statistics["ess_bulk"], summary.statistics["ess_tail"])
    least = limits.ess_per_chain * summary.draws.n_chains
    low = _largest_first(-ess, -least)
    yield from _high_rhat(summary, limits.rhat, ess_holds=not low.size)
    if low.size:
        yield _low_ess(summary, low, ess[low[0]], least)
    yield from _heavy_tails(summary)
    yield from _constant(summary)
    if summary.draws.n_chains == 1:
        message = "There is one chain, so R-hat compares only its two halves."
        yield Finding("one-chain", "note", message, "Run four from different starts to reveal other modes.")


def _largest_first(values: Floats, limit: float) -> Ints:
    beyond = (values > limit).nonzero()[0]
    return beyond[np.argsort(-values[beyond], kind="stable")] if beyond.size else beyond


def _among(summary: Summary, numbers: Sequence[int] | Ints) -> str:
    if len(numbers) == 1:
        return summary.label(numbers[0])
    return f"{len(numbers):,} of {summary.finite.size:,} variables ({summary.listing(numbers)})"


def _not_finite(summary: Summary) -> Iterator[Finding]:
    if (numbers := (~summary.finite).nonzero()[0]).size:
        label, places = summary.label(numbers[0]), np.argwhere(~np.isfinite(summary.values(numbers[0])))
        message = (
            f"There are NaN or infinite draws in {_among(summary, numbers)}, so no statistic was computed there. "
            f"{label} has {len(places):,}, the first at draw {places[0, 1]} of {summary.name_chains(places[0, :1])}."
        )
        advice = "Look for an overflow, a division by zero or a value that is never set, or leave the variable out."
        yield Finding("not-finite", "fail", message, advice, label, float(len(places)), 0.0)


def _too_short(summary: Summary) -> Finding:
    n_draws = summary.draws.n_draws
    message = f"With {counted(n_draws, 'draw')} in each chain, convergence cannot be checked."
    advice = "Run several hundred draws in each chain."
    return Finding("too-few-draws", "inconclusive", message, advice, value=float(n_draws), limit=float(MIN_DRAWS))


def _constant(summary: Summary) -> Iterator[Finding]:
    numbers = (summary.finite & ~summary.varies).nonzero()[0]
    if numbers.size:
        message = f"Every draw is the same for {_among(summary, numbers)}, so convergence was not checked there."
        advice = "That is expected of a fixed quantity. A parameter that should vary is stuck."
        yield Finding("constant", "not checked", message, advice, summary.label(numbers[0]))
    if not summary.n_checked:
        advice = "Check that the sampler moves, and that these are the variables that it sampled."
        yield Finding("nothing-checked", "inconclusive", "No variable could be checked.", advice)


def _frozen(summary: Summary) -> Iterator[Finding]:
    """A chain that never moves, unless the others move so rarely that it may be chance."""
    enough = min(_MOVES_THAT_RULE_OUT_CHANCE, 0.9 * (summary.draws.n_draws - 1))
    numbers, chains = [], Counter[int]()
    for number in summary.may_be_frozen.nonzero()[0]:
        values = summary.values(number)
        moves = (values[:, 1:] != values[:, :-1]).sum(axis=1)
        if not moves.all() and (not moves.any() or moves[moves > 0].mean() >= enough):
            numbers.append(number)
            chains.update((moves == 0).nonzero()[0].tolist())
    if numbers:
        frozen = summary.name_chains(sorted(chains))
        message = f"The value never changes in {frozen} for {_among(summary, numbers)}."
        advice = "A frozen chain rejects every proposal. Check its starting point and its step size, and run it again."
        yield Finding("frozen-chain", "fail", message, advice, summary.label(numbers[0]))


def _identical(summary: Summary) -> Iterator[Finding]:
    """Copies of one chain agree perfectly, and prove nothing."""
    draws, seen = summary.draws, dict[bytes, int]()
    last_draws = next(iter(draws.variables.values()))[:, -1]
    if not summary.n_checked or len({chain.tobytes() for chain in last_draws}) == len(last_draws):
        return
    for chain, values in enumerate(summary.values(int(summary.varies.argmax()))):
        twin = seen.setdefault(values.tobytes(), chain)
        if twin == chain or np.count_nonzero(np.diff(values)) < min(_MOVES_THAT_RULE_OUT_CHANCE, draws.n_draws - 1):
            continue
        if all(np.array_equal(array[twin], array[chain], equal_nan=True) for array in draws.values()):
            message = f"Every draw is the same in {summary.name_chains([twin, chain])}."
            advice = "Give each chain its own seed, and name each file once."
            yield Finding("identical-chains", "fail", message, advice)
            return


def _high_rhat(summary: Summary, limit: float, ess_holds: bool) -> Iterator[Finding]:
    values = summary.statistics["rhat"]
    if not (high := _largest_first(values, limit)).size:
        return
    label, worst = summary.label(high[0]), float(values[high[0]])
    message = f"R-hat is above {limit:g} for {_among(summary, high)}, and reaches {worst:.3f}."
    # Simes's test holds its level for correlated variables, which a count of the excesses would not.
    chances = np.sort(summary.rhat_chance[high])
    by_chance = np.all(chances > _CHANCE_LEVEL * np.arange(1, high.size + 1) / summary.n_checked)
    if by_chance and ess_holds:
        message += " Healthy chains of this length do that by chance."
        yield Finding("high-rhat", "warning", message, "Longer chains would remove the doubt.", label, worst, limit)
        return
    if by_chance:
        cause, advice = "That may be chance, but the run has too few effective draws to tell.", "Run it for longer."
    else:
        cause, advice = _disagreement(summary, high[0])
    yield Finding("high-rhat", "fail", f"{message} {cause}", advice, label, worst, limit)


def _disagreement(summary: Summary, number: int) -> tuple[str, str]:
    """How the chains of one scalar differ, and what to do about it."""
    values, label, n_chains = summary.values(number), summary.label(number), summary.draws.n_chains
    with np.errstate(all="ignore"):
        block = Block([values[:, :, None]])
        series, ranks = block.standardised()[0], np.searchsorted(block.ordered[0], values)
    whole = float(summary.statistics["rhat"][number])
    if n_chains > 2:
        # The candidates are the chains farthest from the others in centre and in width.
        summaries = np.array([ranks.mean(axis=1), np.abs(ranks - ranks.mean()).mean(axis=1)])
        candidates = np.abs(summaries - np.median(summaries, axis=1, keepdims=True)).argmax(axis=1)
        rests = np.nan_to_num([rhat(np.delete(values, chain, axis=0)) for chain in candidates], nan=1.0)
        rest, odd = rests.min(), int(candidates[rests.argmin()])
        if rest - 1 < (whole - 1) / 3:
            own, others = (
                f"mean {block.median[0] + block.scale[0] * part.mean():.4g} and sd {block.scale[0] * part.std():.3g}"
                for part in (series[odd], np.delete(series, odd, axis=0))
            )
            return (
                f"For {label}, {summary.name_chains([odd])} disagrees: it has {own}, and the others have {others}.",
                "It may be in another mode, or stuck. Find out which before you drop it: try other starting points, "
                "a longer warm-up, or priors that identify the model.",
            )
    early, late = (half.mean(axis=1) for half in np.array_split(ranks, 2, axis=1))
    if n_chains == 1 or np.mean((late - early) ** 2) / 2 > np.var(early + late, ddof=1) / 2:
        return (
            f"For {label}, the first and second halves of a chain differ.",
            "The run has not settled. Lengthen the warm-up, and check that no warm-up draws were kept.",
        )
    means = listing(f"{block.median[0] + block.scale[0] * chain.mean():.4g}" for chain in series)
    sds = listing(f"{block.scale[0] * chain.std():.3g}" for chain in series)
    return (
        f"For {label}, the chains disagree: their means are {means}, and their sds are {sds}.",
        "Look for several modes, or for parameters that the data cannot tell apart. If there are none, run longer.",
    )


def _low_ess(summary: Summary, low: Ints, worst: float, least: float) -> Finding:
    label, statistics = summary.label(low[0]), summary.statistics
    message = (
        f"The effective sample size is below {least:,.0f} for {_among(summary, low)}. "
        f"{label} has a bulk ESS of {statistics['ess_bulk'][low[0]]:,.0f} "
        f"and a tail ESS of {statistics['ess_tail'][low[0]]:,.0f}."
    )
    if statistics["rhat"][low[0]] > _HOPELESS_RHAT or not summary.rhat_chance[low[0]] > _HOPELESS_CHANCE:
        advice = "The chains do not agree yet, so there is no telling how many draws would be enough."
    else:
        needed = summary.draws.n_draws * _SPARE_DRAWS * least / worst
        more = needed - summary.draws.n_draws
        step = 10 ** max(0, int(math.log10(more)) - 1)
        advice = f"About {math.ceil(more / step) * step:,} more draws in each chain would reach the limit."
    return Finding("low-ess", "fail", message, advice, label, float(worst), float(least))


def _heavy_tails(summary: Summary) -> Iterator[Finding]:
    if summary.draws.n_chains * summary.draws.n_draws < _MIN_DRAWS_FOR_TAILS:
        return
    shapes = summary.statistics["pareto_k"]
    heavy = [number for number in _largest_first(shapes, _HEAVY_TAIL) if _has_open_tail(summary.values(number))]
    if heavy:
        worst = float(shapes[heavy[0]])
        message = (
            f"A few extreme draws dominate the mean of {_among(summary, heavy)}: Pareto k reaches {worst:.2f}. "
            "The mean, sd and MCSE cannot be trusted there."
        )
        advice = "Report the median and quantiles, which are unaffected."
        yield Finding("heavy-tail", "warning", message, advice, summary.label(heavy[0]), worst, _HEAVY_TAIL)


def _has_open_tail(values: Floats) -> bool:
    """False for two shapes whose Pareto k is large though their means are sound: a sparse fraction, a second mode."""
    ordered = np.sort(values, axis=None)
    low, median, high = ordered[0], ordered[ordered.size // 2], ordered[-1]
    if low >= 0 and high <= 1 and min(median - low, high - median) < _PILED_UP * (high - low):
        return False
    distances = np.unique(np.abs(ordered / 2 - median / 2))  # a chain that sticks repeats its extremes
    return bool(distances[-1] / _TAIL_STRETCH > distances[-_N_FARTHEST:][0])
