"""What ``optimize``, ``exact_posterior`` and ``infer`` share: a refusal, and a warning about flat bins."""

import numpy as np

from calibrant.core.errors import InputError, listing
from calibrant.core.findings import Finding
from calibrant.population.input_checks import MIN_INJECTIONS_PER_OBJECT
from calibrant.population.likelihoods import Likelihoods
from calibrant.population.model import Model, choose_within
from calibrant.population.tiles import add_gradient


def require_bounded(model: Model, selection_held: bool = False) -> None:
    """Refuse a selection on the measurement that lets the likelihood grow without bound."""
    beta, n_objects = model.detection.beta, model.data.n_objects
    # Scaling the selection by s multiplies the likelihood by s^-objects, and its prior mass by s^(found + bins).
    if beta is not None and not (selection_held or model.detection.beta_on_truth) and beta[0].sum() <= n_objects:
        raise InputError(
            f"Only {beta[0].sum() - model.bins.n_bins:,.0f} injections were found, for {n_objects:,.0f} objects. A "
            "selection on the measurement that is inferred from so few has no posterior: it runs away to zero. Inject "
            f"until {MIN_INJECTIONS_PER_OBJECT * n_objects:,.0f} are found, or give the selection as known with "
            "Selection(on_measurement=...)."
        )
    if model.exposure.all():
        return
    pull = np.zeros(len(model.exposure))
    add_gradient(model.tiles, np.ones(len(pull)), 1e-300, pull)
    unbounded = ((model.exposure == 0) & (pull > 0)).reshape(model.bins.n_bins, model.n_cells).any(axis=1)
    if wrong := [repr(model.bins.labels[k]) for k in np.flatnonzero(unbounded)]:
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
