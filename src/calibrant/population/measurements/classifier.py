"""A classifier's probabilities. They are posteriors whose interim prior is the mix of classes it was trained on."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, require_choice, require_floats
from calibrant.population.bins import Bins
from calibrant.population.measurements.base import Measurements, checked_amounts, checked_weights, refuse_rows
from calibrant.population.measurements.columns import columns_of
from calibrant.population.measurements.table import checked_table, tabulate

_ROUNDING = 1e-3


def classifier_measurements(
    probabilities: Any, bins: Bins, training_shares: ArrayLike | str | None, weights: ArrayLike | None
) -> tuple[Measurements, Floats]:
    """Check class probabilities, and divide out the training shares."""
    shares = _checked_shares(training_shares, bins)
    given = require_floats("probabilities", _in_label_order(probabilities, bins))
    if given.ndim == 1 and bins.n_bins == 2:
        given = np.column_stack([1 - given, given])
    advice = "Give probabilities from 0 to 1, not percentages, logits or scores."
    if given.ndim == 2:
        refuse_rows(~(np.abs(given - 0.5) <= 0.5 + _ROUNDING), "a missing or impossible probability", advice, given)
    columns = columns_of(bins, None)
    given = checked_table("probabilities", np.maximum(given, 0.0), columns)
    counts = checked_weights(weights, len(given))
    totals = given.sum(axis=1)
    slack = min(0.005 * bins.n_bins, 0.1) + _ROUNDING  # each may be rounded to two decimals
    advice = "Give a column for every class that the classifier knows."
    refuse_rows((np.abs(totals - 1) > slack) & (counts > 0), "probabilities that do not add up to 1", advice, totals)
    return tabulate(given, columns, counts, False, lambda start, stop: shares), counts


def _checked_shares(training_shares: Any, bins: Bins) -> Floats:
    if training_shares is None:
        raise InputError(
            "training_shares is required: probabilities carry the mix of classes that the classifier was trained on. "
            "Give the share or count of each class in its training set, or training_shares='equal'."
        )
    if isinstance(training_shares, str):
        require_choice("training_shares", training_shares, ("equal",))
        training_shares = np.ones(bins.n_bins)
    shares = checked_amounts("training_shares", _in_label_order(training_shares, bins))
    if shares.shape != (bins.n_bins,) or not shares.all():
        raise InputError(f"training_shares needs a number above 0 for each of the {bins.n_bins} classes.")
    return np.asarray(shares / shares.sum())


def _in_label_order(values: Any, bins: Bins) -> Any:
    """A mapping, Series or DataFrame whose keys are the labels is read by label: value_counts() sorts by count."""
    if not hasattr(values, "keys"):
        return values
    keys = {str(key): key for key in values.keys()}  # noqa: SIM118
    if set(keys) != set(bins.labels) or (getattr(values, "ndim", 1) == 1 and len(values) != bins.n_bins):
        return values
    return np.array([values[keys[label]] for label in bins.labels]).T
