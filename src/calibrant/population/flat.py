"""What ``optimize`` and ``exact_posterior`` share: both take the population to be flat inside each bin."""

import numpy as np

from calibrant.core.errors import InputError, listing
from calibrant.core.findings import Finding
from calibrant.population.likelihoods import Likelihoods
from calibrant.population.model import Model, choose_within
from calibrant.population.tiles import add_gradient


def require_bounded(model: Model) -> None:
    """Refuse a bin that explains objects although none of its own could be detected."""
    if model.exposure.all():
        return
    pull = np.zeros(len(model.exposure))
    add_gradient(model.tiles, np.ones(len(pull)), 1e-300, pull)
    if wrong := [repr(model.bins.labels[k]) for k in np.flatnonzero((model.exposure == 0) & (pull > 0))]:
        raise InputError(
            f"The selection on the measurement is zero in {listing(wrong)}, yet objects there could have given the "
            "recorded data, so the likelihood has no bound. Correct the selection, or remove those bins."
        )


def flat_findings(data: Likelihoods) -> list[Finding]:
    """A warning if ``infer`` would allow for shape inside the bins."""
    uses_slopes, reason = choose_within(data)
    if not uses_slopes:
        return []
    message = f"This is the model with flat bins. By default infer would give each bin a slope: {reason}."
    return [Finding("flat-bins", "warning", message, "Compare it with infer(..., within='flat').")]
