"""Whether a run's ranks can be trusted: were there enough, did fits fail or stall, and did they use the data?"""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from calibrant.calibration.records import LOG_LIKELIHOOD
from calibrant.calibration.result import SBCResult
from calibrant.core.arrays import Array
from calibrant.core.errors import counted, listing
from calibrant.core.findings import Finding, Severity
from calibrant.diagnostics.ranks import centred_ranks

_FEWEST_SIMS = 10
_FEWEST_DRAWS = 9
_LEAST_CONTRACTION = 0.05
_CLEAR = 2.8  # standard errors of a rank correlation: chance passes this once in 400


def run_findings(result: SBCResult, from_prior: bool = True) -> Iterator[Finding]:
    """Everything but the uniformity of the ranks."""
    if not result.n_planned:
        return
    yield from _ending_findings(result)
    if result.failures:
        yield _failure_finding(result)
    yield from _unconverged_findings(result)
    yield from few_draws_findings(result)
    if result.n_sims >= _FEWEST_SIMS and from_prior:
        yield from _learning_findings(result)


def truth_is_fixed(result: SBCResult) -> bool:
    """Whether every simulation had the same true parameters."""
    truths = result.truths[:, : result.n_parameters]
    return result.n_sims > 1 and bool((truths == truths[0]).all())


def _ending_findings(result: SBCResult) -> Iterator[Finding]:
    done = f"{result.n_sims + len(result.failures):,} of {counted(result.n_planned, 'simulation')}"
    if result.ending == "stopped early":
        advice = "Sizes estimated from a run that stopped early tend to be overstated."
        yield Finding("stopped-early", "note", f"Failure was certain after {done}.", advice)
    elif result.ending == "interrupted":
        advice = "Run it again. A call of sbc with store= resumes where it stopped."
        yield Finding("interrupted", "inconclusive", f"The run was interrupted after {done}.", advice)
    elif result.n_sims < _FEWEST_SIMS and not result.failures:
        message = f"{counted(result.n_sims, 'simulation')} cannot show that a posterior is right."
        advice = f"Run at least {_FEWEST_SIMS}, and 300 for a good test."
        yield Finding("too-few-simulations", "inconclusive", message, advice, None, result.n_sims, _FEWEST_SIMS)


def _failure_finding(result: SBCResult) -> Finding:
    """Ranks of the survivors can be uniform while the pipeline breaks on the very data that matter."""
    first, n_failed = result.failures[0], len(result.failures)
    kinds = Counter(failure.kind for failure in result.failures)
    message = (
        f"{n_failed:,} of {counted(n_failed + result.n_sims, 'simulation')} gave no ranks "
        f"({', '.join(f'{kind}: {count:,}' for kind, count in kinds.most_common())})."
    )
    name, lean = _where_fits_fail(result)
    if name is not None:
        message += f" They fail when {name} is {'large' if lean > 0 else 'small'}."
    return Finding(
        "failed-fits",
        "inconclusive",
        f"{message} Simulation {first.index}: {first.error.rstrip('.')}.",
        f"The others cannot vouch for these. See result.failures, and repeat one with result.replay({first.index}).",
        name,
        n_failed,
        0,
    )


def _where_fits_fail(result: SBCResult) -> tuple[str | None, float]:
    """The parameter whose truth best tells failures from successes, if any clearly does (Mann-Whitney)."""
    rows = [np.concatenate(list(one.truth.values()), axis=None) for one in result.failures if one.truth]
    rows = [row for row in rows if len(row) == result.n_parameters]
    if not rows or not result.n_sims:
        return None, 0
    truths = np.vstack([rows, result.truths[:, : result.n_parameters]])
    failed = np.arange(len(truths)) < len(rows)
    leans = np.array([_rank_correlation(column, failed) for column in truths.T]) * math.sqrt(len(truths) - 1)
    best = int(np.abs(leans).argmax())
    clear = abs(leans[best]) > math.sqrt(2 * math.log(50 * result.n_parameters))
    return (result.names[best] if clear else None), float(leans[best])


def _unconverged_findings(result: SBCResult) -> Iterator[Finding]:
    if troubled := [index for index, codes in zip(result.indices, result.problems, strict=True) if codes]:
        codes = Counter(code for codes in result.problems for code in codes.split())
        yield Finding(
            "unconverged-fits",
            "warning",
            f"{len(troubled):,} of {counted(result.n_sims, 'fit')} did not pass their own diagnosis "
            f"({', '.join(f'{code}: {count:,}' for code, count in codes.most_common(4))}).",
            f"Their ranks are kept. Diagnose result.replay(i) for i in {listing(troubled, 3)}.",
            value=len(troubled),
        )


def few_draws_findings(result: SBCResult) -> list[Finding]:
    """A finding if some fit had fewer effective draws than its truth was to be ranked among."""
    wanted = result.n_draws
    if not (short := result.ess < wanted).any():
        return []
    least = float(result.ess.min())
    severity: Severity = "warning" if result.typical_kept >= min(wanted, _FEWEST_DRAWS) else "inconclusive"
    message = (
        f"In {short.sum():,} of {counted(result.n_sims, 'fit')} the smallest bulk ESS is below n_draws ({wanted}), "
        f"down to {least:.0f}."
    )
    advice = "They were ranked among fewer draws, which sees less. Run longer chains, or return more draws."
    return [Finding("few-effective-draws", severity, message, advice, value=least, limit=wanted)]


def _learning_findings(result: SBCResult) -> Iterator[Finding]:
    if truth_is_fixed(result):
        yield Finding(
            "fixed-truth",
            "inconclusive",
            "Every simulation has the same truth, and ranks are uniform only for truths drawn from the prior.",
            "Draw the truth with the rng that simulate is given. For a fixed truth, use coverage.",
        )
    elif not any(_learned(result, column) for column in range(result.n_parameters)):
        scored = LOG_LIKELIHOOD in result.names and (result.sds[:, result.names.index(LOG_LIKELIHOOD)] != 0).any()
        yield Finding(
            "no-contraction",
            "warning" if scored else "inconclusive",
            "No parameter's posterior is clearly closer to the truth than the prior is.",
            "The data may say little; check that they reach the fit."
            if scored
            else "A fit that returns the prior has uniform ranks too. Pass log_likelihood, which tells the two "
            "apart, or run more simulations.",
        )


def _learned(result: SBCResult, column: int) -> bool:
    """Whether the posterior shrank, and follows the truth in its centre or, if symmetric, in its spread."""
    if not result.contraction[column] > _LEAST_CONTRACTION:
        return False
    truths, least = result.truths[:, column], _CLEAR / math.sqrt(result.n_sims - 1)
    return (
        _rank_correlation(truths, result.means[:, column]) > least
        or _rank_correlation(np.abs(truths - np.median(truths)), result.sds[:, column]) > least
    )


def _rank_correlation(first: Array, second: Array) -> float:
    one, other = centred_ranks(first), centred_ranks(second)
    return float(one @ other / (math.sqrt((one @ one) * (other @ other)) or 1))
