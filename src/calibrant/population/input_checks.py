"""What is doubtful about an input: Monte Carlo noise, classes that look alike, and data that defy their cut."""

from typing import TYPE_CHECKING

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.errors import counted, listing
from calibrant.core.findings import Finding
from calibrant.population.measurements.counts import CountMeasurements
from calibrant.population.measurements.gaussian import GaussianMeasurements
from calibrant.population.measurements.samples import SampleMeasurements
from calibrant.population.selection import Detection, Selection

if TYPE_CHECKING:
    from calibrant.population.likelihoods import Likelihoods

MAX_LOG_LIKELIHOOD_VARIANCE = 1.0
MIN_INJECTIONS_PER_OBJECT = 4  # the usual rule in gravitational-wave population studies
MAX_CLASSES_COMPARED = 2000
# Two classes look alike if their columns differ by under 14%, and the data then leave the split between them
# more than half as wide as a flat prior does.
_MAX_RELATIVE_INFORMATION = 0.02
_MIN_INFORMATION = 12.0


def inseparable_classes(data: "Likelihoods") -> list[Finding]:
    """A finding for each group of categories that the measurements cannot tell apart."""
    n_classes = data.bins.n_bins
    if data.bins.n_dims or n_classes > MAX_CLASSES_COMPARED:
        return []
    products = np.zeros((n_classes, n_classes))
    for start, values, _ in data.blocks():
        rows = values if data.efficiency is None else values / np.maximum(data.efficiency, 1e-300)
        shares = rows / np.maximum(rows.sum(axis=1, keepdims=True), 1e-300)
        products += shares.T @ (shares * data.weights[start : start + len(shares), None])
    both = np.add.outer(products.diagonal(), products.diagonal())
    information = both - 2 * products  # Fisher's, about the split of a pair from -1 to 1
    alike = information < np.minimum(_MAX_RELATIVE_INFORMATION * (both + 2 * products), _MIN_INFORMATION)
    if not np.triu(alike, 1).any():
        return []
    from scipy.sparse.csgraph import connected_components

    group_of = connected_components(alike, directed=False)[1]
    groups = [np.flatnonzero(group_of == group) for group in np.flatnonzero(np.bincount(group_of) > 1)]
    return [
        Finding(
            "inseparable-classes",
            "warning",
            f"The measurements cannot separate {listing(repr(data.bins.labels[k]) for k in group)}, "
            "so only their sum is known. The prior decides how it is split.",
            "Report the sum, or merge these classes.",
            f"fractions[{group[0]}]",
        )
        for group in groups
    ]


def untallied_channels(data: "Likelihoods") -> list[Finding]:
    """A finding if some counts are explained only by the prior of an inferred response."""
    measured = data.measurements
    if not isinstance(measured, CountMeasurements) or measured.concentration is None:
        return []
    unexplained = (measured.concentration[:-1].max(axis=1) < 1) & (measured.counts > 0)
    rows = np.flatnonzero(unexplained if measured.background is None else unexplained & (measured.background == 0))
    if not len(rows):
        return []
    events = counted(int(measured.counts[rows].sum()), "event")
    message = f"No tallied event reached the channels {listing(rows)}, which hold {events}."
    advice = "Only the pseudocounts explain them. They may come from a source that is not among the bins."
    return [Finding("untallied-channels", "warning", message, advice)]


def noisy_samples(data: "Likelihoods", fractions: Floats, detection: Detection | None) -> list[Finding]:
    """A finding if too few posterior samples leave the log-likelihood noisy."""
    if not isinstance(data.measurements, SampleMeasurements):
        return []
    shares = np.repeat(fractions, data.bins.n_cells) * (1.0 if detection is None else detection.on_truth)
    variances = data.weights**2 * data.measurements.log_variances(shares)
    if (variance := float(variances.sum())) <= MAX_LOG_LIKELIHOOD_VARIANCE:
        return []
    message = (
        f"The samples give the log-likelihood a Monte Carlo variance of {variance:.3g}, above "
        f"{MAX_LOG_LIKELIHOOD_VARIANCE:g}. One object adds {variances.max():.2g}: "
        f"number {np.argmax(variances) + 1:,} of {len(variances):,}."
    )
    advice = f"The intervals leave this noise out. Use {variance:.2g} times as many samples, or wider bins."
    return [Finding("few-samples", "warning", message, advice, None, variance, MAX_LOG_LIKELIHOOD_VARIANCE)]


def noisy_injections(data: "Likelihoods", fractions: Floats, detection: Detection | None) -> list[Finding]:
    """A finding if too few injections leave the log-likelihood noisy. This grows with the square of the objects."""
    if detection is None or detection.beta is None:
        return []
    found, missed = detection.beta
    known = (detection.on_truth * detection.on_measurement).reshape(len(fractions), -1).mean(axis=1)
    detected = fractions * known * detection.beta_mean * (1.0 if data.efficiency is None else data.efficiency)
    shares = detected / detected.sum()
    effective, needed = 1 / np.sum(shares**2 / found), MIN_INJECTIONS_PER_OBJECT * data.n_objects
    if not detection.beta_on_truth and effective < needed:
        worst = int(np.argmax(shares**2 / found))
        message = (
            f"The found injections are worth {effective:,.0f} for this population, and a selection on the measurement "
            f"needs {MIN_INJECTIONS_PER_OBJECT} for each object, so {needed:,.0f}. With fewer, the fit runs away to a "
            f"low selection and a large population, most of all in the bin {data.bins.labels[worst]!r}."
        )
        advice = "Inject more, or give the selection as known with Selection(on_measurement=...)."
        return [Finding("too-few-injections", "fail", message, advice, f"selection[{worst}]", effective, needed)]
    variances = (data.n_objects * shares) ** 2 * missed / (found * (found + missed + 1))
    if (variance := float(variances.sum())) <= MAX_LOG_LIKELIHOOD_VARIANCE:
        return []
    worst = int(np.argmax(variances))
    message = (
        f"The injections give the log of the detected share, over {data.n_objects:,.0f} objects, a Monte Carlo "
        f"variance of {variance:.3g}, above {MAX_LOG_LIKELIHOOD_VARIANCE:g}. The bin {data.bins.labels[worst]!r} "
        "adds the most."
    )
    advice = (
        f"The selection is inferred, so the intervals widen for this. {variance:.2g} times as many would remove it."
    )
    limit = MAX_LOG_LIKELIHOOD_VARIANCE
    return [Finding("few-injections", "warning", message, advice, f"selection[{worst}]", variance, limit)]


def outside_cut(data: "Likelihoods", selection: Selection | None) -> list[Finding]:
    """A finding if the catalogue holds values that its own cut would have dropped."""
    cut = None if selection is None else selection.cut
    if cut is None or not isinstance(data.measurements, GaussianMeasurements):
        return []
    values = data.measurements.values
    rows = np.flatnonzero(((values < cut.limits[:, 0]) | (values > cut.limits[:, 1])).any(axis=1) & (data.weights > 0))
    if not len(rows):
        return []
    first = listing((", ".join(f"{value:g}" for value in values[row]) for row in rows[:3]), 3)
    message = f"The cut would have dropped {counted(len(rows), 'row')} of the catalogue, such as those at {first}."
    return [Finding("outside-cut", "fail", message, "Apply the cut to the catalogue, or correct its limits.")]
