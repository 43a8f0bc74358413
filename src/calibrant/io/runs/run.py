"""A run as it was read: the draws, and what the reader learned that the draws cannot hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Array
from calibrant.core.draws import Draws
from calibrant.core.errors import InputError, counted, listing
from calibrant.core.findings import Finding


@dataclass(frozen=True)
class Run:
    """Draws with their provenance.

    Attributes:
        draws: The draws.
        findings: What the source itself shows, such as a run that did not finish.
        chain_names: What the source calls its chains, if it names them.
        counts_from_one: Whether the source calls ``theta[0]`` by the name ``theta[1]``.
    """

    draws: Draws
    findings: tuple[Finding, ...] = ()
    chain_names: tuple[str, ...] = ()
    counts_from_one: bool = False


def join_runs(runs: Sequence[Run], labels: Sequence[str]) -> Run:
    """Set runs side by side as chains. Chains longer than the shortest keep only their last draws."""
    _require_same_variables([run.draws for run in runs], labels)
    names = tuple(
        label if run.draws.n_chains == 1 else f"{chain} of {label}"
        for run, label in zip(runs, labels, strict=True)
        for chain in run.chain_names or range(run.draws.n_chains)
    )
    parts = [run.draws for run in runs]
    findings = dict.fromkeys([*(found for run in runs for found in run.findings), *_losses(parts, labels)])
    variables, warmup = _stack([part.variables for part in parts]), _stack([part.warmup for part in parts])
    stats = _stack([part.sample_stats for part in parts])
    return Run(Draws(variables, stats, warmup), tuple(findings), names, runs[0].counts_from_one)


def _stack(groups: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    stacked = {}
    for name in groups[0]:
        if all(name in group for group in groups):
            length = min(group[name].shape[1] for group in groups)
            stacked[name] = np.concatenate([group[name][:, group[name].shape[1] - length :] for group in groups])
    return stacked


def _require_same_variables(parts: Sequence[Draws], labels: Sequence[str]) -> None:
    first, *others = ({name: values.shape[2:] for name, values in part.items()} for part in parts)
    for shapes, label in zip(others, labels[1:], strict=True):
        if differing := [name for name in first | shapes if first.get(name) != shapes.get(name)]:
            raise InputError(
                f"Chains {labels[0]} and {label} differ in the variables {listing(map(repr, differing))}, "
                "so they are not from one model. Check each run on its own."
            )


def _losses(parts: Sequence[Draws], labels: Sequence[str]) -> list[Finding]:
    """What joining leaves out. A divergence or a NaN among it must not go unseen."""
    lengths = [part.n_draws for part in parts]
    shortest, findings = min(lengths), []
    if shortest == 0:
        raise InputError(f"Chain {labels[lengths.index(0)]} has no draws. Leave it out, or run it again.")
    if shortest < max(lengths):
        message = (
            f"The chains have {shortest:,} to {max(lengths):,} draws, and chain {labels[lengths.index(shortest)]} "
            f"is the shortest. Only the last {counted(shortest, 'draw')} of each were used."
        )
        advice = "Run every chain to the same length, or leave out the short one."
        findings.append(Finding("unequal-chains", "warning", message, advice, value=float(shortest)))
        if any(_is_troubled(part, part.n_draws - shortest) for part in parts):
            message = "The draws that were left out hold a divergence, a NaN or an infinity."
            findings.append(Finding("trouble-left-out", "fail", message, "Check the longer chains on their own."))
    recorded = [set(part.sample_stats) for part in parts]
    if uneven := sorted(set.union(*recorded) - set.intersection(*recorded)):
        message = f"Only some chains record {listing(uneven)}, so that was not checked."
        findings.append(Finding("uneven-sampler-stats", "inconclusive", message, "Check each run on its own."))
    return findings


def _is_troubled(draws: Draws, n_first: int) -> bool:
    diverged = "diverging" in draws.sample_stats and draws.sample_stats["diverging"][:, :n_first].any()
    return bool(diverged) or not all(np.isfinite(values[:, :n_first]).all() for values in draws.values())
