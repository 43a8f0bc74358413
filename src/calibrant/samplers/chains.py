"""Run warmed-up chains on threads, and go on until their checks pass.

A run that does not pass doubles in length and keeps every other draw, so its memory stays the same. The budget
counts steps rather than seconds, so that a seed gives the same result on any machine.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from calibrant.core.arrays import Array
from calibrant.core.draws import Draws
from calibrant.core.findings import Finding
from calibrant.core.threads import map_threads
from calibrant.diagnostics.diagnosis import Diagnosis, diagnose
from calibrant.report.progress import Advance, no_progress

DEFAULT_N_DRAWS = 1000
MAX_EXTENSION = 64
_BATCHES_WITH_A_BAR = 10


class Batch(NamedTuple):
    """One chain's next draws and sampler statistics, each ``(draw, ...)``."""

    variables: Mapping[str, Array]
    sample_stats: Mapping[str, Array]


class Chain(Protocol):
    """A sampler's state, with its own generator."""

    def advance(self, n_draws: int, thin: int) -> Batch:
        """Take ``n_draws * thin`` steps and keep the last of every ``thin``.

        A kept draw is marked as diverging if any of its steps was. Two calls give the same draws as one
        call for their sum.
        """
        ...


def run_chains(
    chains: Sequence[Chain],
    n_draws: int = DEFAULT_N_DRAWS,
    *,
    thin: int = 1,
    max_extension: int = 1,
    is_budgeted: bool = False,
    n_jobs: int = 1,
    progress: Advance = no_progress,
) -> tuple[Draws, Diagnosis]:
    """Draw from each chain, and diagnose the result.

    Args:
        chains: Chains that have finished their warm-up.
        n_draws: Draws to keep from each.
        thin: Steps per kept draw at first.
        max_extension: The longest run allowed, as a multiple of the first. 1 never extends.
        is_budgeted: Whether a budget set the length, even if that leaves no room to extend.
        n_jobs: Threads.
        progress: A bar that counts kept draws; this adds them to its total.
    """
    draws, extension = _advance_all(chains, n_draws, thin, n_jobs, progress), 1
    diagnosis = diagnose(draws)
    while _longer_could_help(draws, diagnosis) and 2 * extension <= max_extension:
        extension *= 2
        later = _advance_all(chains, n_draws - n_draws // 2, thin * extension, n_jobs, progress)
        draws = _join([_every_other(draws), later])
        diagnosis = diagnose(draws)
    if (is_budgeted or max_extension > 1) and _longer_could_help(draws, diagnosis):
        message = f"The run went as far as its budget allows, {n_draws * thin * extension:,} steps in each chain."
        advice = "Set n_draws to run for longer, or simplify the model."
        diagnosis = diagnosis.with_findings([Finding("budget-spent", "note", message, advice)])
    return draws, diagnosis


def _longer_could_help(draws: Draws, diagnosis: Diagnosis) -> bool:
    return not diagnosis.passed and not np.any(draws.sample_stats.get("diverging", False))


def _advance_all(chains: Sequence[Chain], n_draws: int, thin: int, n_jobs: int, progress: Advance) -> Draws:
    n_batches = 1 if progress is no_progress else min(_BATCHES_WITH_A_BAR, n_draws)
    sizes = np.diff(np.arange(n_batches + 1) * n_draws // n_batches).tolist()
    progress(0, more=n_draws * len(chains))
    parts = []
    for size in sizes:
        batches = map_threads(lambda chain: chain.advance(size, thin), chains, n_jobs)  # noqa: B023
        parts.append(Draws(*(_gather(group, 0) for group in zip(*batches, strict=True))))
        progress(size * len(chains))
    return _join(parts)


def _every_other(draws: Draws) -> Draws:
    """This cannot drop a divergence, because a run that has one is never extended."""
    kept = slice(1 + draws.n_draws % 2, None, 2)
    groups = (draws.variables, draws.sample_stats)
    return Draws(*({name: values[:, kept] for name, values in group.items()} for group in groups))


def _join(parts: Sequence[Draws]) -> Draws:
    if len(parts) == 1:
        return parts[0]
    return Draws(_gather([part.variables for part in parts], 1), _gather([part.sample_stats for part in parts], 1))


def _gather(groups: Sequence[Mapping[str, Array]], axis: int) -> dict[str, Array]:
    """Stack chains (axis 0), or put stretches of draws end to end (axis 1)."""
    combine = np.concatenate if axis else np.stack
    return {name: combine([group[name] for group in groups], axis) for name in groups[0]}
