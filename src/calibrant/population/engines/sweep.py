"""One sweep of the Gibbs sampler.

With x the expected objects in each bin and E their chance of detection, labels leave the likelihood
``prod x^counts * exp(-E . x)``. That is conjugate to Gamma rates. For anything that lives on a simplex, the
exponential is removed by drawing the objects that were missed, and then forgetting them.
"""

import math
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.copying import copy
from calibrant.core.jit import kernel
from calibrant.population.engines.labels import label_row, label_tiles
from calibrant.population.engines.leaps import Leaps
from calibrant.population.tiles import Tiles

_LARGEST_POISSON_MEAN = 1e15
_LEAST_DETECTED_SHARE = 1e-200
_SWEEPS_AMONG_LEAPS = 0.15  # enough to reach what the proposal misses; a sweep costs about three leaps


class Conjugate(NamedTuple):
    """A model as the sweep reads it. A part that the model lacks is an empty array."""

    parents: Ints  # the prior's tree; Gamma rates are a tree of one level
    concentrations: Floats  # of each node; for rates, the Gamma shapes
    gamma_rates: Floats
    exposure: Floats  # the known part of each bin's chance of detection
    misses: bool  # whether that chance, with what is inferred, can differ between bins
    beta: Floats  # (2, bin), of an inferred selection
    beta_on_truth: bool
    signal_scale: float  # 0 unless fractions come with a total
    dirichlet: Floats  # (channel + 1, bin), of an inferred response. The next four are used only with it.
    on_truth: Floats
    observed: Floats
    background: Floats
    most_penalty: float  # an entry below exp(-most_penalty) is set to zero


class State(NamedTuple):
    """A chain's parameters, and its working memory."""

    fractions: Floats
    masses: Floats  # the rates, or the fractions times the total, or just the fractions
    selection: Floats  # ones unless it is inferred
    response: Floats
    efficiency: Floats  # each bin's response summed over the channels; ones unless it is inferred
    counts: Floats  # of the objects under each node of the tree
    nodes: Floats  # (4, node)
    work: Floats  # see label_tiles


class Trace(NamedTuple):
    """Kept draws, each ``(draw, entry)``. A parameter that is not kept has no entries."""

    fractions: Floats
    masses: Floats
    selection: Floats
    response: Floats


@kernel(allocates=False)
def run_sweeps(
    tiles: Tiles, model: Conjugate, leaps: Leaps | None, state: State, thin: int, trace: Trace, rng: np.random.Generator
) -> None:
    """Fill the trace, with ``thin`` steps for each draw. A step is a sweep or, at random, one of the ``leaps``."""
    weight = math.nan
    for draw in range(len(trace.fractions)):
        for _ in range(thin):
            if leaps is not None:
                if rng.random() > _SWEEPS_AMONG_LEAPS:
                    weight = leaps.log_weight(tiles, state.fractions) if math.isnan(weight) else weight
                    weight = leaps.leap(tiles, state.fractions, weight, state.nodes, rng)
                    continue
                copy(state.fractions, state.masses)
            _sweep(tiles, model, state, rng)
            weight = math.nan
        _record(trace, draw, state)


@kernel(allocates=False, inline=True, internal=True)
def _record(trace: Trace, draw: int, state: State) -> None:
    n_bins = len(state.fractions)
    for k in range(n_bins):
        trace.fractions[draw, k] = state.fractions[k]
    for k in range(trace.masses.shape[1]):
        trace.masses[draw, k] = state.masses[k]
    for k in range(trace.selection.shape[1]):
        trace.selection[draw, k] = state.selection[k]
    for entry in range(trace.response.shape[1]):
        trace.response[draw, entry] = state.response[entry // n_bins, entry % n_bins]


@kernel(allocates=False, inline=True, internal=True)
def _sweep(tiles: Tiles, model: Conjugate, state: State, rng: np.random.Generator) -> None:
    n_bins, has_rates = len(state.fractions), len(model.gamma_rates) > 0
    masses, counts, weighted = state.masses, state.counts, state.nodes[0]
    for node in range(len(counts)):
        counts[node] = 0.0
    for k in range(n_bins):
        weighted[k] = masses[k] * (state.selection[k] if model.beta_on_truth else 1.0)
    if len(model.dirichlet):
        _label_channels(model, state, weighted, rng)
    else:
        label_tiles(tiles, weighted, state.work, counts, rng)
    n_signal = 0.0
    for k in range(n_bins):
        n_signal += counts[k]

    if model.misses and not has_rates:
        # With the total integrated out, the fractions see the selection as they would under a prior of 1 / total.
        _set_masses(model, state, rng.standard_gamma(n_signal) if n_signal else 0.0)
    if len(model.dirichlet):
        _draw_response(model, state, rng)
    if len(model.beta):
        _draw_selection(model, state, rng)
    if model.misses and not has_rates:
        _add_missed(model, state, rng)
    _draw_population(model, state, rng)
    if model.signal_scale:
        _set_masses(model, state, rng.standard_gamma(n_signal + 1) / (1 + 1 / model.signal_scale))


@kernel(allocates=False, inline=True, internal=True)
def _detection(model: Conjugate, state: State, k: int) -> float:
    chance: float = model.exposure[k] * state.selection[k] * state.efficiency[k]
    return chance


@kernel(allocates=False, internal=True)
def _set_masses(model: Conjugate, state: State, n_detected: float) -> None:
    """Scale the fractions so that this many detections are expected."""
    share = 0.0
    for k in range(len(state.fractions)):
        share += _detection(model, state, k) * state.fractions[k]
    for k in range(len(state.fractions)):
        state.masses[k] = state.fractions[k] * (n_detected / max(share, _LEAST_DETECTED_SHARE))


@kernel(allocates=False, internal=True)
def _add_missed(model: Conjugate, state: State, rng: np.random.Generator) -> None:
    """Count the objects that would be seen if every bin were as visible as the best. More would only slow mixing."""
    best = 0.0
    for k in range(len(state.masses)):
        best = max(best, _detection(model, state, k))
    for k in range(len(state.masses)):
        shortfall = best - _detection(model, state, k)
        if shortfall > 0:
            state.counts[k] += _poisson(state.masses[k] * shortfall, rng)


@kernel(allocates=False, inline=True, internal=True)
def _draw_population(model: Conjugate, state: State, rng: np.random.Generator) -> None:
    """Draw the fractions, and the rates if there are any, given the counts."""
    parents, counts, n_bins = model.parents, state.counts, len(state.fractions)
    shares, penalties, least, totals = state.nodes[0], state.nodes[1], state.nodes[2], state.nodes[3]
    for node in range(n_bins, len(counts)):
        least[node], totals[node] = np.inf, 0.0
    for node in range(len(parents)):
        counts[parents[node]] += counts[node]
        shares[node], penalties[node] = _split_gamma(model.concentrations[node] + counts[node], rng)
        least[parents[node]] = min(least[parents[node]], penalties[node])
    for k in range(len(model.gamma_rates)):
        shares[k] /= model.gamma_rates[k] + _detection(model, state, k)
        state.masses[k] = shares[k] * math.exp(-penalties[k])
    for node in range(len(parents)):
        if penalties[node] > least[parents[node]]:
            shares[node] *= math.exp(least[parents[node]] - penalties[node])
        totals[parents[node]] += shares[node]
    shares[len(parents)] = 1.0
    for node in range(len(parents) - 1, -1, -1):
        shares[node] = shares[node] / totals[parents[node]] * shares[parents[node]]
    for k in range(n_bins):
        state.fractions[k] = shares[k]
        if not len(model.gamma_rates):
            state.masses[k] = shares[k]


@kernel(allocates=False, internal=True)
def _draw_selection(model: Conjugate, state: State, rng: np.random.Generator) -> None:
    for k in range(len(state.selection)):
        offered = state.masses[k] * model.exposure[k] * state.efficiency[k]
        # A selection on the measurement is not in the rows' likelihoods, so detections do not count for it.
        found = rng.standard_gamma(model.beta[0, k] + (state.counts[k] if model.beta_on_truth else 0.0))
        missed = rng.standard_gamma(model.beta[1, k] + _poisson(offered * (1 - state.selection[k]), rng))
        state.selection[k] = found / (found + missed)


@kernel(allocates=False, internal=True)
def _label_channels(model: Conjugate, state: State, masses: Floats, rng: np.random.Generator) -> None:
    """Label the events of each channel, and leave those counts in place of its response, which is drawn next."""
    response, work, n_bins = state.response, state.work, len(state.fractions)
    for channel in range(len(model.observed)):
        work[0, 0] = model.background[channel]
        for k in range(n_bins):
            work[k + 1, 0] = work[k, 0] + response[channel, k] * masses[k] * model.on_truth[k]
            response[channel, k] = 0.0
        label_row(work, 0, n_bins, model.observed[channel], response[channel], rng)
        for k in range(n_bins):
            state.counts[k] += response[channel, k]


@kernel(allocates=False, internal=True)
def _draw_response(model: Conjugate, state: State, rng: np.random.Generator) -> None:
    """Every bin has tallied events, so a column's sum cannot underflow."""
    response, missed, seen, n_bins = state.response, len(model.observed), state.nodes[0], len(state.fractions)
    for k in range(n_bins):
        offered = state.masses[k] * model.exposure[k] * state.selection[k]
        response[missed, k], seen[k] = _poisson(offered * response[missed, k], rng), 0.0
    for channel in range(missed + 1):
        for k in range(n_bins):
            shape = model.dirichlet[channel, k] + response[channel, k]
            response[channel, k] = _gamma_or_zero(shape, model.most_penalty, rng)
            seen[k] += response[channel, k] if channel < missed else 0.0
    for k in range(n_bins):
        total = seen[k] + response[missed, k]
        state.efficiency[k], seen[k] = seen[k] / total, 1 / total
    for channel in range(missed + 1):
        for k in range(n_bins):
            response[channel, k] *= seen[k]


@kernel(allocates=False, internal=True)
def _split_gamma(shape: float, rng: np.random.Generator) -> tuple[float, float]:
    """A Gamma variate as ``value * exp(-penalty)``, because a small shape makes the product underflow."""
    if shape >= 1:
        return rng.standard_gamma(shape), 0.0
    return rng.standard_gamma(shape + 1), rng.standard_exponential() / shape


@kernel(allocates=False, inline=True, internal=True)
def _gamma_or_zero(shape: float, most_penalty: float, rng: np.random.Generator) -> float:
    """A Gamma variate, split as above so that a negligible one, as most in a large response are, costs little."""
    if shape >= 1:
        return rng.standard_gamma(shape)
    exponential = rng.standard_exponential()
    if exponential >= most_penalty * shape:
        return 0.0
    return rng.standard_gamma(shape + 1) * math.exp(-exponential / shape)


@kernel  # numba's Poisson builds a list
def _poisson(mean: float, rng: np.random.Generator) -> float:
    if mean > _LARGEST_POISSON_MEAN:
        return mean + math.sqrt(mean) * rng.standard_normal()
    return float(rng.poisson(mean))
