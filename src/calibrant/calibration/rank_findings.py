"""What the ranks say, in words: how a posterior is wrong and by how much, or what a pass is worth."""

import math
from collections.abc import Iterator, Sequence

from calibrant.calibration.effects import Estimate
from calibrant.calibration.records import LOG_LIKELIHOOD, TARP
from calibrant.calibration.result import SBCResult
from calibrant.core.errors import counted, listing
from calibrant.core.findings import Finding, verdict_of
from calibrant.diagnostics.ranks import normal_scores

_MOST_DESCRIBED = 5

_ADVICE = {
    "biased": "Look for a prior, a unit or a Jacobian that differs between simulate and fit.",
    "too-narrow": "Look for data used twice, noise that is understated, an approximation, or chains that stick.",
    "too-wide": "Look for noise that is overstated, a tempered likelihood, or a variance given as an sd.",
    "wrong-shape": 'See result.plot("histogram"). Tails, skew or a missed mode can do this.',
    "wrong-joint": "If each parameter passes alone, the fit has wrong correlations or does not use all the data.",
}


def rank_findings(result: SBCResult) -> Iterator[Finding]:
    """A finding for each of the worst quantities that failed, and one for the rest. Parameters come first."""
    failed = sorted((i for i in result.worst if result.rejected[i]), key=lambda i: result.names[i] in _JOINT)
    for column in failed[:_MOST_DESCRIBED]:
        name = result.names[column]
        code, words = _JOINT.get(name, _marginal_fault)(result, column)
        pvalue = float(result.combined[column])
        yield Finding(code, "fail", f"{name}: {words}.", _ADVICE[code], name, pvalue, result.level)
    if rest := [result.names[column] for column in failed[_MOST_DESCRIBED:]]:
        message = f"Ranks are also not uniform for {listing(rest)}."
        yield Finding("more-miscalibrated", "fail", message, "The table lists them, worst first.", rest[0])


def sensitivity_findings(result: SBCResult, others: Sequence[Finding]) -> Iterator[Finding]:
    """The smallest faults that a passing run would probably have caught."""
    if verdict_of(others) != "pass" or not result.n_sims:
        return
    bias, narrow, wide = result.detectable
    faults = [f"biased by {bias:.2g} sd", f"{narrow:.0%} too narrow", f"{wide:.0%} too wide"]
    caught = [fault for fault, size in zip(faults, result.detectable, strict=True) if math.isfinite(size)]
    yield Finding(
        "sensitivity",
        "note",
        f"With {counted(result.n_sims, 'simulation')}, a posterior that is {', or '.join(caught)} would probably "
        "(80%) have been caught."
        if caught
        else "These simulations could not have caught even a large fault.",
        "Smaller faults need more simulations; sbc_power says how many.",
        value=bias,
    )


def _marginal_fault(result: SBCResult, column: int) -> tuple[str, str]:
    counts = result.counts[:, column]
    edge = math.ceil(len(counts) / (result.typical_kept + 1))
    below, above = counts[:edge].sum() / result.n_sims, counts[-edge:].sum() / result.n_sims
    if below + above > 0.9 and result.typical_kept >= 9:  # too far out to measure
        outside = f"the truth lies outside all its draws in {below + above:.0%} of simulations"
        if min(below, above) > 0.15:
            return "too-narrow", f"the posterior is far too narrow, or far off: {outside}"
        return "biased", f"the posterior is far too {'high' if below > above else 'low'}: {outside}"
    bias, width = result.effect(result.names[column])
    log_width = Estimate(*map(math.log, width))
    faults = [
        (_strength(bias), "biased", _bias_words(bias)),
        (_strength(log_width), "too-narrow" if width.value < 1 else "too-wide", _width_words(width)),
    ]
    faults.sort(reverse=True)
    if faults[0][0] < 2.5:
        return "wrong-shape", "the posterior has the wrong shape, though its centre and width are about right"
    return faults[0][1], "the posterior is " + " and ".join(words for strength, _, words in faults if strength >= 2.5)


def _strength(estimate: Estimate) -> float:
    """Standard errors from zero."""
    return 2 * 1.96 * abs(estimate.value) / max(estimate.high - estimate.low, 1e-12)


def _bias_words(bias: Estimate) -> str:
    low, high = sorted((abs(bias.low), abs(bias.high)))
    return f"about {abs(bias.value):.2f} sd too {'high' if bias.value > 0 else 'low'} ({low:.2f} to {high:.2f})"


def _width_words(width: Estimate) -> str:
    low, high = sorted((abs(width.low - 1), abs(width.high - 1)))
    return f"about {abs(width.value - 1):.0%} too {'narrow' if width.value < 1 else 'wide'} ({low:.0%} to {high:.0%})"


def _likelihood_fault(result: SBCResult, column: int) -> tuple[str, str]:
    lean = normal_scores(result.n_draws) @ result.counts[:, column] / math.sqrt(result.n_sims)
    if abs(lean) < 2.5:
        return "wrong-joint", "the draws do not fit the data in the way that the truth does"
    return "wrong-joint", f"the draws fit the data {'worse' if lean > 0 else 'better'} than the truth does"


def _tarp_fault(result: SBCResult, column: int) -> tuple[str, str]:
    return "wrong-joint", "taken together, the parameters' truths do not lie among the draws as a draw would"


_JOINT = {LOG_LIKELIHOOD: _likelihood_fault, TARP: _tarp_fault}
