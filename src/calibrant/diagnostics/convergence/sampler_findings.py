"""What a Hamiltonian sampler's own records say: divergences, energy and tree depth."""

from collections.abc import Iterator, Mapping

import numpy as np

from calibrant.core.arrays import Array, Floats, Ints
from calibrant.core.draws import Draws
from calibrant.core.errors import listing
from calibrant.core.findings import Finding
from calibrant.diagnostics.convergence.blocks import Block, blocks_of
from calibrant.diagnostics.convergence.chain_findings import name_chains
from calibrant.diagnostics.convergence.energy import ebfmi
from calibrant.diagnostics.convergence.limits import Limits
from calibrant.diagnostics.convergence.summary import Scalars

_CLUSTER_LEVEL = 0.01
_MIN_DRAWS_FOR_ENERGY = 20


def sampler_statistics(draws: Draws) -> dict[str, Array]:
    """For each chain, as far as they were recorded: divergences, saturated iterations, E-BFMI and step size."""
    stats, columns = draws.sample_stats, {}
    for column, name in (("divergences", "diverging"), ("saturated", "reached_max_tree_depth")):
        if name in stats:
            columns[column] = (stats[name] > 0).sum(axis=1)
    if "energy" in stats:
        columns["ebfmi"] = ebfmi(stats["energy"])
    if "step_size" in stats:
        columns["step_size"] = stats["step_size"].mean(axis=1)
    return columns


def sampler_findings(scalars: Scalars, chains: Mapping[str, Array], limits: Limits) -> Iterator[Finding]:
    """Everything that the sampler's statistics show to be wrong."""
    draws = scalars.draws
    total = draws.n_chains * draws.n_draws
    if "divergences" in chains and chains["divergences"].any():
        yield _divergences(scalars, chains["divergences"])
    if "ebfmi" in chains and draws.n_draws >= _MIN_DRAWS_FOR_ENERGY:
        yield from _energy(scalars, chains["ebfmi"], limits.ebfmi)
    if "saturated" in chains and (count := int(chains["saturated"].sum())) > limits.saturated_share * total:
        message = f"{count:,} of {total:,} iterations ({count / total:.1%}) stopped at the maximum tree depth."
        advice = "Rescale or decorrelate the parameters, use a dense mass matrix, or raise the maximum depth."
        yield Finding("max-tree-depth", "fail", message, advice, value=count / total, limit=limits.saturated_share)
    if "saturated" not in chains and "tree_depth" in draws.sample_stats:
        message = "The run does not record its maximum tree depth, so saturation was not checked."
        yield Finding("unknown-max-depth", "not checked", message, "Give the sampler's limit as max_tree_depth.")


def divergence_clusters(draws: Draws) -> tuple[Ints, Floats]:
    """The scalars in whose low or high values divergences gather, clearest first, and their mean normal score."""
    diverging = draws.sample_stats["diverging"] > 0
    # A chain that is stuck diverges many times at one place, which is one piece of evidence.
    n_episodes = int(diverging[:, 0].sum() + (diverging[:, 1:] & ~diverging[:, :-1]).sum())
    shifts = _rank_correlations(draws, diverging.astype(np.float64)) * np.sqrt(1 / diverging.mean() - 1)
    # The normal tail beyond z is below exp(-z^2 / 2).
    threshold = np.sqrt(2 * np.log(shifts.size / _CLUSTER_LEVEL) / n_episodes)
    order = np.argsort(-np.abs(shifts), kind="stable")
    order = order[(np.abs(shifts[order]) > threshold) & (np.abs(shifts[order]) > np.abs(shifts[order[0]]) / 2)]
    return order, shifts[order]


def _rank_correlations(draws: Draws, series: Floats) -> Floats:
    """The correlation of each scalar's normal scores with a ``(chain, draw)`` series; 0 if there is none."""
    from calibrant.diagnostics.convergence.blocks import split

    target = split(series[None])[0]
    target = (target - target.mean()) / (target.std() or np.inf) if target.size else target

    def correlations(block: Block) -> Floats:
        return np.where(block.varies, np.tensordot(block.whole_scores(), target, 2) / target.size, 0.0)

    return np.concatenate([correlations(block) for block in blocks_of(draws.variables.values())])


def _divergences(scalars: Scalars, counts: Array) -> Finding:
    count, total = int(counts.sum()), scalars.draws.n_chains * scalars.draws.n_draws
    message = f"{count:,} of {total:,} iterations diverged, in {name_chains(counts.nonzero()[0])}."
    advice = "Raise the target acceptance rate. If they remain, reparametrise."
    return Finding("divergences", "fail", message, advice, None, float(count), 0.0)


def _energy(scalars: Scalars, values: Floats, limit: float) -> Iterator[Finding]:
    if (low := (values < limit).nonzero()[0]).size:
        worst = float(values[low].min())
        message = f"E-BFMI is below {limit:g} in {name_chains(low)}, and falls to {worst:.2f}."
        yield Finding("low-ebfmi", "fail", message, "Reparametrise.", None, worst, limit)
