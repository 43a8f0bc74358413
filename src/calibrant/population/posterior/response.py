"""The posterior when the response is inferred with the population.

Each possible entry of the response has one more coordinate, the logarithm of a Gamma variate. Normalising them
within a true bin gives that bin's Dirichlet.
"""

import math
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.jit import kernel
from calibrant.population.model import Model
from calibrant.population.posterior.density import (
    EFFICIENCY,
    EFFICIENCY_SLOPES,
    MASS_SLOPES,
    MASSES,
    X_SLOPES,
    Posterior,
    X,
    gather_slopes,
    spread_masses,
)


class Response(NamedTuple):
    """The possible entries of a response, and the counts. The channel after the last holds the missed events."""

    channels: Ints
    bins: Ints
    concentrations: Floats
    on_truth: Floats
    counts: Floats
    background: Floats

    @classmethod
    def of(cls, model: Model, concentrations: Floats) -> "Response":
        channels, bins = (np.ascontiguousarray(index) for index in np.nonzero(concentrations))
        background = np.zeros(model.data.n_rows) if model.data.background is None else model.data.background
        known = (np.array(values) for values in (model.detection.on_truth, model.data.weights, background))
        return cls(channels, bins, concentrations[channels, bins], *known)

    def matrices(self, logs: Floats) -> Floats:
        """The responses, ``(draw, channel, bin)``, at these coordinates."""
        matrices = np.zeros((len(logs), len(self.counts) + 1, len(self.on_truth)))
        matrices[:, self.channels, self.bins] = np.exp(logs)
        return np.asarray(matrices / matrices.sum(axis=1, keepdims=True))


class ResponsePosterior(NamedTuple):
    """A target whose position is that of ``inner``, then one coordinate for each entry of the response."""

    inner: Posterior
    response: Response
    work: Floats  # (4, entries or channels or bins)

    @kernel(allocates=False)
    def log_density(self, position: Floats, gradient: Floats) -> float:
        inner, response, n_channels = self.inner, self.response, len(self.response.counts)
        logs, log_slopes, work = position[inner.layout.size :], gradient[inner.layout.size :], inner.work
        entries, sums, means, mean_slopes = self.work[0], self.work[1], self.work[2], self.work[3]
        total = 0.0
        for k in range(len(response.on_truth)):
            sums[k] = work[EFFICIENCY, k] = work[X_SLOPES, k] = mean_slopes[k] = 0.0
        for entry in range(len(logs)):
            entries[entry] = math.exp(logs[entry])
            sums[response.bins[entry]] += entries[entry]
            total += response.concentrations[entry] * logs[entry] - entries[entry]
        for entry in range(len(logs)):
            entries[entry] /= sums[response.bins[entry]]
            work[EFFICIENCY, response.bins[entry]] += entries[entry] * (response.channels[entry] < n_channels)

        inner.chart.fill_masses(position, inner.chart_work, work[MASSES])
        spread_masses(inner.layout, position, work)
        for channel in range(n_channels + 1):
            means[channel] = response.background[channel] if channel < n_channels else 0.0
        for entry in range(len(logs)):
            k = response.bins[entry]
            means[response.channels[entry]] += entries[entry] * response.on_truth[k] * work[X, k]
        ratios = means
        for channel in range(n_channels + 1):
            count = response.counts[channel] if channel < n_channels else 0.0
            total += count * np.log(means[channel]) if count else 0.0
            ratios[channel] = count / means[channel] if count else 0.0

        for entry in range(len(logs)):
            k = response.bins[entry]
            work[X_SLOPES, k] += ratios[response.channels[entry]] * entries[entry] * response.on_truth[k]
        gather_slopes(inner.layout, position, work, gradient)
        inner.chart.pull_back(position, inner.chart_work, work[MASSES], work[MASS_SLOPES], gradient)
        for entry in range(len(logs)):
            k, channel = response.bins[entry], response.channels[entry]
            by_entry = ratios[channel] * response.on_truth[k] * work[X, k]
            log_slopes[entry] = by_entry + work[EFFICIENCY_SLOPES, k] * (channel < n_channels)
            mean_slopes[k] += entries[entry] * log_slopes[entry]
        for entry in range(len(logs)):
            k = response.bins[entry]
            pull = log_slopes[entry] - mean_slopes[k] - sums[k]
            log_slopes[entry] = response.concentrations[entry] + entries[entry] * pull
        return total + inner.log_prior(position)


def with_response(inner: Posterior, response: Response) -> ResponsePosterior:
    """The target, with fresh room to work in."""
    return ResponsePosterior(inner, response, np.zeros((4, len(response.bins) + len(response.counts) + 1)))
