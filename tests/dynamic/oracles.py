"""Answers worked out without the engine: dense Gaussian algebra, enumeration, and a grid."""

import itertools
from dataclasses import replace

import numpy as np
from scipy import special, stats

import calibrant as cb
from calibrant.dynamic.posterior import sample_posterior

# One comparison in 1.7 million exceeds this by chance, so a test of 1,000 has a false alarm under once in 1,000 runs.
Z_LIMIT = 5.0


def posterior(data, prior, model, times=None, n_draws=1500, rng=0):
    return sample_posterior(model.read(data, times), prior, model, n_draws=n_draws, rng=rng)


def simulate(prior, model, times, rng):
    """One truth, and a series from it."""
    truth = {name: draws[0] for name, draws in prior.sample(1, times=times, rng=rng).variables.items()}
    return truth, resimulate(truth, prior, model, model.blank(len(times), times=times), rng)


def resimulate(truth, prior, model, series, rng):
    return replace(series, responses=model.simulate(prior.values(truth, model, len(series)), series, rng))


def worst_z(draws, expected):
    """The largest error of the means of ``(chain, draw, ...)`` draws, in standard errors from batch means."""
    batches = draws.reshape(draws.shape[0] * 25, -1, *draws.shape[2:]).mean(axis=1)
    errors = batches.std(axis=0, ddof=1) / np.sqrt(len(batches))
    return np.max(np.abs(batches.mean(axis=0) - expected) / (errors + 1e-9))


def gaussian_z(paths, mean, covariance):
    """``worst_z`` over the mean and every covariance across steps."""
    centred = paths - mean
    return max(worst_z(paths, mean), worst_z(centred[..., :, None] * centred[..., None, :], covariance))


def condition(mean, covariance, data, sd):
    """A Gaussian path given noisy data: its mean, its covariance and the log evidence."""
    seen = ~np.isnan(data)
    marginal = covariance[np.ix_(seen, seen)] + sd**2 * np.eye(seen.sum())
    error = (data - mean)[seen]
    gain = np.linalg.solve(marginal, covariance[seen]).T
    log_evidence = -(error @ np.linalg.solve(marginal, error) + np.linalg.slogdet(2 * np.pi * marginal)[1]) / 2
    return mean + gain @ error, covariance - gain @ covariance[seen], log_evidence


def walk_covariance(times, sigma, initial_sd):
    return initial_sd**2 + sigma**2 * (np.minimum.outer(times, times) - times[0])


def average(cases):
    """From ``(log weight, *values)`` cases, the log of the total weight and the mean of each value."""
    log_weights, *columns = (np.array(column) for column in zip(*cases, strict=True))
    return special.logsumexp(log_weights), *(special.softmax(log_weights) @ column for column in columns)


def local_level(data, times, sigma_law, sd_law, n_nodes=40):
    """A walk from N(0, 1) with unknown sigma and sd, by quadrature: log evidence, mean path, sigma and sd."""
    nodes, weights = special.roots_legendre(n_nodes)
    nodes, log_weights = (nodes + 1) / 2, np.log(weights / 2)
    sigmas, sds = (zip(law.quantile(nodes), log_weights, strict=True) for law in (sigma_law, sd_law))
    cases = []
    for (sigma, first), (sd, second) in itertools.product(sigmas, sds):
        mean, _, log_evidence = condition(0.0, walk_covariance(times, sigma, 1.0), data, sd)
        cases.append((log_evidence + first + second, mean, sigma, sd))
    return average(cases)


def gamma_segments(counts, changes, law):
    """Poisson counts with a fresh Gamma rate at each change: the log evidence and the mean path."""
    log_evidence, means = 0.0, []
    for segment in np.split(counts, np.flatnonzero(changes)):
        seen = segment[~np.isnan(segment)]
        shape, rate = law.shape + seen.sum(), law.rate + len(seen)
        log_evidence += special.gammaln(shape) - special.gammaln(law.shape) - special.gammaln(seen + 1).sum()
        log_evidence += law.shape * np.log(law.rate) - shape * np.log(rate)
        means += [shape / rate] * len(segment)
    return log_evidence, np.array(means)


def enumerate_jumps(counts, times, p_law, rate_law):
    """Every pattern of jumps: the log evidence, the mean path, the change probabilities and the mean of p."""
    nodes, weights = special.roots_legendre(60)
    p, cases = p_law.quantile((nodes + 1) / 2), []
    stays = (1 - p[:, None]) ** np.diff(times)
    for pattern in itertools.product([False, True], repeat=len(counts) - 1):
        changes, mass = np.array([False, *pattern]), np.where(pattern, 1 - stays, stays).prod(axis=1) * weights / 2
        log_evidence, means = gamma_segments(counts, changes, rate_law)
        cases.append((log_evidence + np.log(mass.sum()), means, changes, mass @ p / mass.sum()))
    return average(cases)


def enumerate_change_point(counts, rate_law):
    """The log evidence, the mean path and the change probabilities."""
    patterns = np.eye(len(counts))[1:]
    found = (gamma_segments(counts, changes, rate_law) for changes in patterns)
    return average(
        (log - np.log(len(patterns)), means, changes) for (log, means), changes in zip(found, patterns, strict=True)
    )


def enumerate_mixture(data, sd, sigma, p, concentration):
    """A walk or a jump to N(0, 1) at each step, with Dirichlet weights.

    Returns the log evidence, the mean path, the probabilities of walking and of a fresh value, and the walk's weight.
    """
    n, cases = len(data), []
    for labels in itertools.product(["walk", "stay", "fresh"], repeat=n - 1):
        root = np.eye(n)
        for t, label in enumerate(labels, 1):
            root[t] = root[t] if label == "fresh" else root[t - 1] + root[t] * sigma * (label == "walk")
        mean, _, log_evidence = condition(0.0, root @ root.T, data, sd)
        walks, fresh = (np.array([False, *(label == kind for label in labels)]) for kind in ("walk", "fresh"))
        shapes = np.add(concentration, [walks.sum(), n - 1 - walks.sum()])
        log_prior = special.betaln(*shapes) - special.betaln(*concentration)
        log_prior += fresh.sum() * np.log(p) + labels.count("stay") * np.log1p(-p)
        cases.append((log_evidence + log_prior, mean, walks, fresh, shapes[0] / shapes.sum()))
    return average(cases)


def stable_grid(data, sd, alpha, sigma, gaussian_share=0.0):
    """A Levy flight from N(0, 1) with normal noise, on a grid: the log evidence and the mean path.

    A share of the steps may be Gaussian instead, with sd ``sigma``.
    """
    grid, width = np.linspace(-8, 8, 801, retstep=True)
    frequencies, weights = special.roots_legendre(2000)
    frequencies, weights = (frequencies + 1) * 8 / sigma, weights * 8 / sigma
    characteristic = (1 - gaussian_share) * np.exp(-((sigma * frequencies) ** alpha))
    characteristic += gaussian_share * np.exp(-((sigma * frequencies) ** 2) / 2)
    density = np.cos(np.outer(grid + 8, frequencies)) @ (characteristic * weights) / np.pi
    steps = np.arange(len(grid))
    move, seen = width * density[np.abs(steps[:, None] - steps)], stats.norm.pdf(data[:, None], grid, sd)
    forward, backward = [width * stats.norm.pdf(grid) * seen[0]], [np.ones(len(grid))]
    for t in range(1, len(data)):
        forward.append(forward[-1] @ move * seen[t])
        backward.insert(0, move @ (backward[0] * seen[-t]))
    joint = np.multiply(forward, backward)
    return np.log(forward[-1].sum()), joint @ grid / joint.sum(axis=1)


TIMES = np.array([0.0, 1, 2, 4, 5, 12, 13, 14, 17, 18])
LEVELS = np.array([0.3, -0.2, np.nan, 0.9, 1.4, -0.8, -0.5, np.nan, 0.4, 1.1])
COUNTS = np.array([1, 0, 2, 9, np.nan, 12, 3, 2, 0, 1])
GAMMA = cb.Gamma(1.5, 0.4)


def jump_grid(scores, masses, chances):
    """A path on a grid of levels that jumps to each with ``masses``: each step's law, and its chance of a jump.

    ``scores`` is ``(step, level)``, and ``chances`` holds the prior chance of a jump at each step but the first.
    """
    likelihoods, chances = np.exp(scores - scores.max(axis=1, keepdims=True)), np.append(1.0, chances)
    pasts, futures = [masses], [np.ones_like(masses)]
    for likelihood, chance in zip(likelihoods, chances, strict=True):
        known = likelihood * ((1 - chance) * pasts[-1] + chance * masses)
        pasts.append(known / known.sum())
    for likelihood, chance in zip(likelihoods[:0:-1], chances[:0:-1], strict=True):
        known = likelihood * futures[-1]
        futures.append((1 - chance) * known / known.sum() + chance * (masses @ known) / known.sum())
    ahead = likelihoods * futures[::-1]
    stays, jumps = (1 - chances[:, None]) * pasts[:-1] * ahead, chances[:, None] * masses * ahead
    totals = (stays + jumps).sum(axis=1)
    return (stays + jumps) / totals[:, None], jumps.sum(axis=1) / totals
