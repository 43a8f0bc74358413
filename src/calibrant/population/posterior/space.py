"""A model's coordinates: where to start, the target at a position, and the named draws at many."""

from dataclasses import dataclass, replace

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.densities import constrain
from calibrant.core.jit import kernel
from calibrant.population.model import SLOPE_SD, Model, slope_shape
from calibrant.population.posterior.centring import Centring, nearest_point
from calibrant.population.posterior.charts import Chart, LinearChart, LogChart
from calibrant.population.posterior.compression import StandIn, compress, exact_table, group_rows, table_gradient
from calibrant.population.posterior.density import MASSES, Layout, Posterior, Table, X, fill_forward, new_posterior
from calibrant.population.posterior.response import Response, ResponsePosterior, with_response
from calibrant.population.priors.logistic_form import LogisticForm
from calibrant.population.priors.rates import RateForm
from calibrant.population.priors.trees import TreeForm

_EM_STEPS = 20


@dataclass(frozen=True, eq=False)
class Space:
    """A model with coordinates.

    Attributes:
        model: The model.
        chart: The coordinates of the bins' masses.
        layout: The rest of a position.
        start: A position of high posterior density.
        centring: For a logistic prior, how the chart was fitted to the data.
        response: An inferred response, whose coordinates follow the layout's.
    """

    model: Model
    chart: Chart
    layout: Layout
    start: Floats
    centring: Centring | None = None
    response: Response | None = None

    @classmethod
    def unconstrained(cls, model: Model, rng: np.random.Generator) -> "Space":
        """Coordinates that may take any real value, with a logistic prior's centred on a rough estimate."""
        space = cls.rough(model, linear=False)
        if space.centring is None:
            return space
        start = space.start[None, : space.layout.size]
        x, tiles = space.intensities(start)[0], model.tiles
        stand_in = compress(tiles, group_rows(tiles, x, model.exposure, 64, rng), x, 0.0)
        return space.recentred(start, x, stand_in)[0]

    @classmethod
    def rough(cls, model: Model, linear: bool) -> "Space":
        """Coordinates from a rough estimate of the masses: the masses themselves if ``linear``, else unconstrained."""
        form, n_bins, centring = model.form, model.bins.n_bins, None
        masses, detected = _rough_masses(model)
        chart: Chart
        if isinstance(form, LogisticForm):
            point = nearest_point(form, np.log(masses), detected + 1)
            centring = Centring.fit(form, np.zeros((n_bins, n_bins)), point[None])
            chart, own = centring.chart, centring.to_chart(point[None])[0]
        elif linear:
            chart, own = _linear_chart(form, masses), np.ones(n_bins)
        else:
            chart, own = _log_chart(form, detected), np.log(masses)
            own -= chart.level @ own / chart.level.sum() if isinstance(form, TreeForm) else 0.0
        layout = _layout(model, len(own), normalised=not linear and not model.has_rates)
        parts = [own, np.zeros(layout.first_logit - layout.first_slope), np.log(layout.beta[0] / layout.beta[1])]
        parts += [np.log([(detected.sum() + layout.total_power) / layout.total_rate])] * layout.normalised
        response = None
        if (concentrations := model.data.response_concentration) is not None:
            response = Response.of(model, concentrations)
            parts.append(np.log(response.concentrations))
        return cls(model, chart, layout, np.concatenate(parts), centring, response)

    def target(self) -> Posterior | ResponsePosterior:
        """The exact posterior, for one chain."""
        posterior = self.posterior(exact_table(self.model.tiles, len(self.layout.exposure)))
        return posterior if self.response is None else with_response(posterior, self.response)

    def posterior(self, table: Table) -> Posterior:
        """The posterior under a table, or a stand-in for it, for one chain."""
        return new_posterior(self.chart, self.layout, table)

    def intensities(self, positions: Floats) -> Floats:
        """x, ``(draw, column)``, at each position."""
        return self._forward(positions, X, len(self.layout.exposure))

    def variables(self, positions: Floats) -> dict[str, Floats]:
        """The named parameters at ``(draw, coordinate)`` positions."""
        model, layout = self.model, self.layout
        masses = self._forward(positions, MASSES, layout.n_bins)
        totals = masses.sum(axis=1)
        named = {"fractions": masses / totals[:, None]}
        if model.has_rates:
            named["rates"] = masses
        if isinstance(form := model.form, LogisticForm):
            values = np.array(positions[:, layout.first_slope - len(form.spectrum.priors) : layout.first_slope])
            _constrain_all(form.spectrum.priors, values)
            named |= form.named(values)
        if model.slopes:
            slopes = SLOPE_SD * positions[:, layout.first_slope : layout.first_logit]
            named["slopes"] = slopes.reshape(-1, *slope_shape(model.bins))
        if layout.beta.size:
            named["selection"] = np.exp(-np.logaddexp(0, -positions[:, layout.first_logit :][:, : layout.n_bins]))
        if self.response is not None:
            named["response"] = self.response.matrices(positions[:, layout.size :])
        if model.has_total:
            named["total"] = totals if self.response is None else self._totals(positions, named)
        return named

    def recentred(self, positions: Floats, x: Floats, stand_in: StandIn) -> tuple["Space", Floats]:
        """Refit a logistic chart to these positions, whose typical x the stand-in matches; and carry them over."""
        if self.centring is None:
            return self, positions
        n_bins, n_cells, end = self.layout.n_bins, self.model.n_cells, self.layout.first_slope
        # Minus the Hessian in the log masses. An empty bin feels the exposure that no object's gradient offsets.
        by_column = x[:, None] * stand_in.information * x
        by_column[np.diag_indices(len(x))] += (x * (_expected_exposure(self.model)[0] - stand_in.gradient)).clip(0)
        information = by_column.reshape(n_bins, n_cells, n_bins, n_cells).sum(axis=(1, 3))
        of_level = information.sum(axis=1)
        information -= np.outer(of_level, of_level) / max(of_level.sum(), 1e-300)
        points = self.centring.to_prior(np.vstack([positions[:, :end], self.start[:end]]))
        centring = Centring.fit(self.centring.form, information, points[:-1])
        moved = centring.to_chart(points)
        space = replace(self, chart=centring.chart, centring=centring, start=np.append(moved[-1], self.start[end:]))
        return space, np.hstack([moved[:-1], positions[:, end:]])

    def _forward(self, positions: Floats, row: int, length: int) -> Floats:
        posterior = self.posterior(exact_table(self.model.tiles, 0))
        positions, out = np.require(positions, np.float64, ["C", "W"]), np.empty((len(positions), length))
        fill_forward(self.chart, self.layout, posterior.chart_work, posterior.work, positions, row, out)
        return out

    def _totals(self, positions: Floats, named: dict[str, Floats]) -> Floats:
        """The totals behind the expected detections, where each draw has its own response."""
        chances = named["response"][:, :-1].sum(axis=1) * self.layout.exposure * named.get("selection", 1.0)
        return np.asarray(np.exp(positions[:, self.layout.size - 1]) / (chances * named["fractions"]).sum(axis=1))


def _layout(model: Model, n_own: int, normalised: bool) -> Layout:
    bins, detection, form = model.bins, model.detection, model.form
    offsets = np.ascontiguousarray(SLOPE_SD * bins.cell_offsets.T) if model.slopes else np.empty((0, 1))
    beta = np.empty((2, 0)) if detection.beta is None else np.array(detection.beta)
    first_logit = n_own + bins.n_bins * len(offsets)
    if model.has_rates:
        power, rate = 0.0, 1.0
    elif model.has_total:
        power, rate = 1.0, 1 + 1 / model.signal_scale
    else:
        # Any prior on the total leaves the fractions alone. This one makes a Dirichlet's masses independent.
        power = float(form.concentrations.sum()) if isinstance(form, TreeForm) and not normalised else 10.0
        rate = 1.0
    size, on_truth = first_logit + beta.shape[1] + normalised, bool(beta.size and detection.beta_on_truth)
    shape = (bins.n_bins, n_own, first_logit, size, offsets, bins.cells_per_axis)
    return Layout(*shape, np.array(model.exposure), beta, on_truth, normalised, power, rate)


def _linear_chart(form: TreeForm | RateForm, masses: Floats) -> LinearChart:
    softening = np.full(len(masses), 0.1)
    if isinstance(form, RateForm):
        return LinearChart(masses, form.shapes - 1, softening, np.array(form.rates), 0.0)
    return LinearChart(masses, form.concentrations - 1, softening, 0 * masses, -float(form.concentrations.sum()))


def _log_chart(form: TreeForm | RateForm, detected: Floats) -> LogChart:
    if isinstance(form, RateForm):
        return LogChart(np.array(form.shapes), np.empty(0, np.int64), 0 * detected, np.array(form.rates))
    # Weighted by objects, the level is about as well known as the fullest bins and leaves the emptiest alone.
    level = (detected + 0.01) / np.sqrt(detected.sum() + 1)
    return LogChart(np.array(form.concentrations), np.array(form.parents), level, np.empty(0))


def _expected_exposure(model: Model) -> tuple[Floats, Floats]:
    """The exposure of each unit of x and the x of each unit of mass, with what is inferred at its prior mean."""
    exposure, per_mass = model.exposure, np.full(len(model.exposure), 1 / model.n_cells)
    if model.data.response_concentration is not None and model.data.efficiency is not None:
        exposure = exposure * model.data.efficiency
    if model.detection.beta is None:
        return exposure, per_mass
    selection = np.repeat(model.detection.beta_mean, model.n_cells)
    return (exposure, per_mass * selection) if model.detection.beta_on_truth else (exposure * selection, per_mass)


def _rough_masses(model: Model) -> tuple[Floats, Floats]:
    """Masses, and the detected objects in each bin, from a few EM steps with flat bins and a conjugate prior."""
    form, n_bins, n_objects = model.form, model.bins.n_bins, model.data.n_objects
    exposure, per_mass = _expected_exposure(model)
    per_mass = per_mass.reshape(n_bins, -1)
    chances = (exposure.reshape(n_bins, -1) * per_mass).sum(axis=1)
    if isinstance(form, RateForm):
        shapes = form.shapes
    else:
        shapes = form.concentrations if isinstance(form, TreeForm) and form.is_dirichlet else np.ones(n_bins)
    shapes = shapes.clip(0.3)  # start inside the walls
    masses = np.full(n_bins, (n_objects + shapes.sum()) / chances.sum())
    for _ in range(_EM_STEPS):
        x = (masses[:, None] * per_mass).ravel()
        detected = (x * table_gradient(model.tiles, x)).reshape(n_bins, -1).sum(axis=1)
        if isinstance(form, RateForm):
            masses = (detected + shapes) / (chances + form.rates)
        else:
            # A prior on fractions has no scale, so its rate is the one that suits the present total.
            masses = (detected + shapes) / (chances * detected.sum() / (chances @ masses) + shapes.sum() / masses.sum())
            masses *= (detected.sum() + shapes.sum()) / (chances @ masses)
    return masses, detected


@kernel(allocates=False)
def _constrain_all(priors: Floats, values: Floats) -> None:
    for draw in range(len(values)):
        for h in range(len(priors)):
            values[draw, h] = constrain(priors[h], values[draw, h]).value
