"""The exact engine that should be fastest for a model.

A Gibbs sweep is far cheaper than a Hamiltonian step, but Gibbs needs about as many sweeps for each independent draw
as the inverse of the share of information that survives the errors. The constants come from timing both engines over
3 to 200 bins, up to 60 objects a bin and errors of up to a bin. Every candidate is exact, so a poor choice only costs
time.
"""

import numpy as np

from calibrant.population.engines import gibbs
from calibrant.population.engines.base import Settings
from calibrant.population.engines.leaps import can_leap
from calibrant.population.model import Model
from calibrant.population.priors.rates import RateForm
from calibrant.population.priors.trees import TreeForm
from calibrant.population.tiles import dense_rows

# Costs for each draw, in units of labelling one object.
_GIBBS_PER_BIN = 30
_HMC_PER_BIN = 180
_FEW_BINS = 30  # past these, the dense metric makes a step's cost grow as the square
_HMC_WARM_UP = 300_000  # shared between the draws of a chain
_SMALL_RESPONSE = 100  # entries
_WELL_FILLED = 0.75  # of them


def choose_engine(model: Model, settings: Settings) -> tuple[str, str]:
    """An engine's name, and the reason."""
    data, is_conjugate = model.data, gibbs.refusal(model) is None
    if (response := data.response_concentration) is not None:
        if not is_conjugate:
            return "nuts", "the response is inferred, and the prior is not conjugate"
        if response.size <= _SMALL_RESPONSE and np.mean(response >= 1) >= _WELL_FILLED and _sweeps_needed(model) > 3:
            return "nuts", "the response is inferred, small and well filled, and it mixes the bins too much for Gibbs"
        return "gibbs", "the response is inferred, and every update is conjugate"
    if can_leap(model, settings.n_warmup):
        return "gibbs", "the catalogue is small, and the bins are few enough to leap between whole populations"
    if model.hides_a_heavy_tail:
        return "hmc", "a bin is hardly seen, and Gibbs could miss that it may hold most of the population"
    n_bins = model.bins.n_bins
    sweep = np.minimum(data.weights, 10 * n_bins).sum() + _GIBBS_PER_BIN * n_bins
    step = _HMC_PER_BIN * n_bins * max(1, n_bins / _FEW_BINS) + _HMC_WARM_UP / settings.draws_kept
    if is_conjugate and model.detection.beta is None and sweep < step and sweep * _sweeps_needed(model) < step:
        return "gibbs", "the catalogue is small for its bins and errors, and every update is conjugate"
    return "hmc", "it is the fastest exact engine for a model of this kind and size"


def _sweeps_needed(model: Model) -> float:
    """The information that the labels would give over that which the data give, in the worst direction."""
    form, n_bins = model.form, model.bins.n_bins
    assert isinstance(form, TreeForm | RateForm)
    prior = (form.shapes if isinstance(form, RateForm) else form.concentrations[:n_bins]).clip(1)
    observed, counts = np.diag(prior), np.zeros(n_bins)
    for rows in dense_rows(model.tiles):
        shares = rows.values / (rows.values.sum(axis=1) + rows.offsets)[:, None]
        observed[rows.columns, rows.columns] += (shares.T * rows.weights) @ shares
        counts[rows.columns] += rows.weights @ shares
    if not model.has_rates:  # the missed objects are labelled too
        counts *= model.exposure.max() / model.exposure.clip(1e-6 * model.exposure.max())
    scales = 1 / np.sqrt(counts + prior)
    return float(1 / np.linalg.eigvalsh(observed * scales[:, None] * scales)[0])
