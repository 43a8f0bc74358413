"""What a sampler's own records say: divergences, energy, tree depth and importance ratios."""

import math
from collections.abc import Iterator, Mapping
from statistics import NormalDist

import numpy as np

from calibrant.core.arrays import Array, Floats
from calibrant.core.draws import Draws
from calibrant.core.errors import listing
from calibrant.core.findings import Finding
from calibrant.diagnostics.convergence.blocks import Block, blocks_of
from calibrant.diagnostics.convergence.energy import ebfmi
from calibrant.diagnostics.convergence.limits import Limits
from calibrant.diagnostics.convergence.ordering import score_table
from calibrant.diagnostics.convergence.psis import psis
from calibrant.diagnostics.convergence.summary import Scalars

_CLUSTER_LEVELS = (0.02, 0.2)  # how often chance may give a clear cluster, and a hint of one
_MOST_DIVERGENCES_USED = 200
_MOST_PLACES_NAMED = 3
_CLEAR_CORRELATION = 0.5
_CLOSE_APPROXIMATION = 0.8  # the weights' ESS per draw; a mean that is off by half an sd gives 0.78
_MIN_DRAWS_FOR_ENERGY = 20


def sampler_statistics(draws: Draws) -> dict[str, Array]:
    """For each chain, as far as they were recorded: divergences, saturated iterations, E-BFMI and step size."""
    stats, columns = draws.sample_stats, {}
    for column, name in (("divergences", "diverging"), ("saturated", "reached_max_tree_depth")):
        if name in stats:
            columns[column] = stats[name].sum(axis=1)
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
    if "log_importance_ratio" in draws.sample_stats:
        yield from _approximation(draws.sample_stats["log_importance_ratio"])


def divergence_shifts(draws: Draws) -> tuple[Floats, list[float]]:
    """Each scalar's mean normal score at the divergences, and the sizes that make a cluster and a hint."""
    diverging = draws.sample_stats["diverging"]
    # A stuck chain diverges many times at one place, which is one piece of evidence.
    starts = np.flatnonzero(diverging & ~np.pad(diverging[:, :-1], ((0, 0), (1, 0))))
    starts = starts[:: math.ceil(starts.size / _MOST_DIVERGENCES_USED)]
    scores, shifts = score_table(diverging.size), []
    for block in blocks_of(draws.variables.values()):
        for ordered, values in zip(block.ordered, block.values.reshape(block.ordered.shape)[:, starts], strict=True):
            shifts.append(scores[ordered.searchsorted(values) + ordered.searchsorted(values, "right") - 1].mean())
    sizes = [-NormalDist().inv_cdf(level / 2 / len(shifts)) / math.sqrt(starts.size) for level in _CLUSTER_LEVELS]
    return np.array(shifts), sizes


def _divergences(scalars: Scalars, counts: Array) -> Finding:
    count, total = int(counts.sum()), scalars.draws.n_chains * scalars.draws.n_draws
    message = f"{count:,} of {total:,} iterations diverged, in {scalars.name_chains(counts.nonzero()[0])}."
    advice = "Raise the target acceptance rate to 0.95 or more. If they remain, look for a funnel or a hard boundary."
    shifts, (threshold, hint) = divergence_shifts(scalars.draws)
    sizes = np.abs(shifts)
    clearest = np.argsort(-sizes, kind="stable")[:_MOST_PLACES_NAMED]
    clearest = clearest[sizes[clearest] >= max(min(threshold, sizes.max()), 0.75 * sizes.max())]
    places = [f"{scalars.label(number)} is {'high' if shifts[number] > 0 else 'low'}" for number in clearest]
    label = scalars.label(clearest[0])
    if sizes.max() > threshold:
        message += f" They gather where {listing(places)}."
    elif sizes.max() > hint:
        message += f" They lean towards where {places[0]}, though that could be chance."
    else:
        return Finding("divergences", "fail", f"{message} They gather in no one variable.", advice, None, count, 0)
    if shifts[clearest[0]] < 0 and scalars.values(clearest[0]).min() >= 0:
        advice = f"{_non_centre(label)} Otherwise raise the target acceptance rate to 0.95 or more."
    return Finding("divergences", "fail", message, advice, label, count, 0)


def _non_centre(label: str) -> str:
    return f"If {label} is the scale of other parameters, non-centre them: write each as mean + {label} * z."


def _energy(scalars: Scalars, values: Floats, limit: float) -> Iterator[Finding]:
    if (low := (values < limit).nonzero()[0]).size:
        worst, label = float(values[low].min()), None
        message = f"E-BFMI is below {limit:g} in {scalars.name_chains(low)}, and falls to {worst:.2f}."
        advice = "The sampler explores the tails slowly. Reparametrise, or give heavy tails a tighter prior."
        correlations = np.nan_to_num(np.abs(_energy_correlations(scalars.draws)))
        if correlations.max() > _CLEAR_CORRELATION:
            label = scalars.label(number := int(correlations.argmax()))
            message += f" The energy follows {label} most closely."
            advice += f" {_non_centre(label)}" if scalars.values(number).min() >= 0 else ""
        yield Finding("low-ebfmi", "fail", message, advice, label, worst, limit)
    if (unknown := np.isnan(values).nonzero()[0]).size:
        message = f"The energy is constant or not finite in {scalars.name_chains(unknown)}, so E-BFMI was not checked."
        yield Finding("no-ebfmi", "not checked", message)


def _energy_correlations(draws: Draws) -> Floats:
    """Each scalar's rank correlation with the energy, within chains."""
    with np.errstate(all="ignore"):
        energy = Block([np.nan_to_num(draws.sample_stats["energy"])[:, :, None]]).scores[0]
        bulks = (block.scores[0] for block in blocks_of(draws.variables.values()))
        products = [(bulk.deviations * energy.deviations).mean(axis=(1, 2)) / np.sqrt(bulk.within) for bulk in bulks]
        return np.asarray(np.concatenate(products) / np.sqrt(energy.within))


def _approximation(log_ratios: Floats) -> Iterator[Finding]:
    """Draws of an approximation always look converged. Only their importance ratios can judge them."""
    log_ratios = np.where(np.isfinite(log_ratios), log_ratios, -np.inf).ravel()
    weights = psis(log_ratios) if log_ratios.max() > -np.inf else psis([0.0])
    yield from weights.findings
    if weights.passed and np.isfinite(weights.pareto_k):
        share = float(weights.ess) / log_ratios.size
        message = (
            f"These draws come from an approximation, whose importance weights have Pareto k {weights.pareto_k:.2f} "
            f"and an ESS of {share:.0%} of the draws. The table describes the draws without those weights."
        )
        advice = "Weight the draws with calibrant.diagnostics.psis, or compare them with a sampler's."
        yield Finding("approximation", "warning" if share > _CLOSE_APPROXIMATION else "inconclusive", message, advice)
