"""Catalogues simulated from exactly the model that is fitted.

A population is drawn from the prior, thinned by the selection on the truth, and handed to an instrument, which
measures it. Whatever the fit infers (slopes, a selection, a response) is drawn from its prior too.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError
from calibrant.population.cuts import Cut
from calibrant.population.instruments import (
    CountInstrument,
    CutInstrument,
    GaussianInstrument,
    Instrument,
    TableInstrument,
    Truth,
)
from calibrant.population.likelihoods import Likelihoods
from calibrant.population.measurements.counts import CountMeasurements
from calibrant.population.measurements.gaussian import GaussianMeasurements
from calibrant.population.model import SLOPE_SD, Model, cell_shares, slope_shape
from calibrant.population.priors.base import log_gamma_draws, softmax
from calibrant.population.priors.rates import RateForm

MAX_SIMULATED_OBJECTS = 20_000_000
MAX_SIMULATED_COUNTS = 10**15
MAX_TEMPLATE_ENTRIES = 2**25


class NoSimulatorError(InputError):
    """The analysis does not say how its data arise. ``args`` are the reason and the way out."""

    def __str__(self) -> str:
        return " ".join(self.args)


@dataclass(frozen=True, eq=False)
class Simulator:
    """Draws truths from a model's prior, and data like the model's own from a truth.

    Attributes:
        model: Its data are the template: their errors, response or rows are used, and their measured values are not.
        instrument: What measures the objects.
        n_objects: The size of each catalogue. Under a prior on rates or with a background, the size is random.
    """

    model: Model
    instrument: Instrument
    n_objects: int

    def draw_truth(self, rng: np.random.Generator) -> dict[str, Floats]:
        """Everything that the fit infers, from its prior."""
        model = self.model
        truth = model.form.sample(rng)
        if model.slopes:
            truth["slopes"] = rng.normal(0.0, SLOPE_SD, slope_shape(model.bins))
        if model.detection.beta is not None:
            truth["selection"] = np.asarray(rng.beta(*model.detection.beta))
        if (concentration := model.data.response_concentration) is not None:
            possible = concentration > 0
            log_masses = log_gamma_draws(np.where(possible, concentration, 1.0), rng)
            truth["response"] = softmax(np.where(possible, log_masses, -np.inf).T).T
        if model.has_total:
            detected = np.sum(self._surviving(truth["fractions"], truth) * self.instrument.recorded(truth))
            truth["total"] = np.asarray(rng.exponential(model.signal_scale) / detected)
        return truth

    def observe(self, truth: Truth, rng: np.random.Generator) -> Likelihoods:
        """One catalogue of the population ``truth``."""
        model = self.model
        masses = truth["rates"] if model.has_rates else truth["fractions"] * (truth["total"] if model.has_total else 1)
        masses, n_objects = self._surviving(masses, truth), self.n_objects
        if model.has_rates or model.has_total:
            expected = float(np.sum(masses * self.instrument.recorded(truth)))
            n_objects = int(rng.poisson(self.require_feasible(expected)))
        return self.instrument.observe(truth, masses, n_objects, rng)

    @property
    def typical_size(self) -> float:
        """The size of a catalogue from the prior."""
        model = self.model
        if not isinstance(model.form, RateForm):
            return self.n_objects
        exposure = model.exposure.reshape(model.bins.n_bins, -1).mean(axis=1)
        return float((exposure * model.detection.beta_mean) @ (model.form.shapes / model.form.rates))

    def require_feasible(self, size: float) -> float:
        """Refuse a catalogue too large to simulate."""
        one_by_one = isinstance(self.instrument, GaussianInstrument | CutInstrument)
        if size > (most := MAX_SIMULATED_OBJECTS if one_by_one else MAX_SIMULATED_COUNTS):
            raise NoSimulatorError(
                f"A simulated catalogue would hold about {size:.3g} objects, past the limit of {most:,}.",
                "Simulate fewer objects. Under a wide prior on rates, calibrate with posterior=True.",
            )
        return size

    def _surviving(self, masses: Floats, truth: Truth) -> Floats:
        """What reaches the instrument, in each column."""
        if self.model.detection.beta is not None:
            masses = masses * truth["selection"]
        if self.model.slopes:
            masses = (masses[:, None] * cell_shares(truth["slopes"], self.model.bins)).ravel()
        return masses * self._exposure

    @cached_property
    def _exposure(self) -> Floats:
        factors = () if self.model.selection is None else self.model.selection.on(self.model.bins).factors
        constants = [np.max(np.asarray(one.values)) for one in factors if not one.on_truth and one.cut is None]
        return np.asarray(self.model.detection.on_truth * np.prod(constants))


def simulator_for(model: Model, n_objects: int, fractions: Floats | None = None) -> Simulator:
    """The simulator that a model defines, or a ``NoSimulatorError``.

    Args:
        model: The analysis. Its data are the template.
        n_objects: The size of each catalogue.
        fractions: For a bare table, the population that its rows came from. The default is equal fractions.
    """
    bins, measured = model.bins, model.data.measurements
    cut, boxes = _cut_of(model), bins.column_boxes(model.slopes)
    instrument: Instrument
    if isinstance(measured, CountMeasurements):
        instrument = CountInstrument(measured, bins, model.slopes)
    elif cut is not None:
        instrument = CutInstrument(cut, bins, boxes)
    elif isinstance(measured, GaussianMeasurements):
        instrument = GaussianInstrument(measured, model.data.weights, bins, boxes)
    else:
        instrument = TableInstrument(_row_chances(model, fractions), bins, model.slopes)
    return Simulator(model, instrument, n_objects)


def _cut_of(model: Model) -> Cut | None:
    """The cut to simulate. Any other selection on the measurement must be a mere exposure."""
    if model.selection is None:
        return None
    measured, cut = model.data.measurements, model.selection.cut
    for factor in model.selection.on(model.bins).factors:
        if factor.on_truth:
            continue
        if factor.cut is not None:
            known = isinstance(measured, GaussianMeasurements) and measured.correlations is None
        else:
            known = factor.is_constant and model.data.background is None
        if not known:
            raise NoSimulatorError(
                "The selection on the measurement says how many objects are kept, but not which measurements, "
                "so no catalogue can be simulated from it.",
                "For a threshold on values with independent Gaussian errors, use Selection.from_cut. For counts, "
                "put the selection into the response. Otherwise pass your own simulator to calibrant.sbc.",
            )
    return cut


def _row_chances(model: Model, fractions: Floats | None) -> Floats:
    """Turn a table into a law: divide each row by its likelihood at the fit, and normalise the columns."""
    data, n_columns = model.data, model.bins.n_bins * model.n_cells
    shares = np.repeat(np.ones(model.bins.n_bins) if fractions is None else fractions, model.n_cells)
    shares = np.maximum(shares * model.detection.on_truth / (shares @ model.detection.on_truth), 1e-12)
    rows = np.flatnonzero(data.weights)
    kept = np.zeros(data.n_rows, dtype=bool)
    kept[rows[:: 1 + len(rows) * n_columns // MAX_TEMPLATE_ENTRIES]] = True
    table = np.concatenate(
        [values[kept[start : start + len(values)]] for start, values, _ in data.blocks(model.slopes)]
    )
    table *= (data.weights[kept] / (table @ shares))[:, None]
    # An object in a column that no row reaches gets a row of its own kind.
    if (unreached := table.sum(axis=0) < 1e-250).any():
        table = np.vstack([table, unreached])
    table /= table.sum(axis=0)
    return table
