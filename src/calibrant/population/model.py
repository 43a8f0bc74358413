"""One inference problem, worked out for the engines: data, prior, selection and the shape inside the bins.

Every model has one likelihood. With x the expected number of objects in each column (a bin, or a cell of a bin),

    log likelihood = sum_i w_i log(L_i . x + background_i) - exposure . x.

A prior on fractions leaves the total free. Integrating it out under the prior 1 / total gives the familiar
``prod_i (L_i . fractions)^w_i / (exposure . fractions)^W``.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError
from calibrant.population.bins import Bins
from calibrant.population.likelihoods import Block, Likelihoods
from calibrant.population.measurements.base import Band, RowError, scaled_rows
from calibrant.population.priors.base import Form, Prior, softmax
from calibrant.population.priors.rates import GammaRates, RateForm
from calibrant.population.priors.trees import Dirichlet, TreeForm
from calibrant.population.selection import Detection, Selection
from calibrant.population.tiles import NEGLIGIBLE, Tiles, join_tiles, log_likelihoods, tile_rows

SLOPE_SD = 3.0
WITHIN = ("auto", "flat", "slopes")
# Below this bias, in posterior standard deviations, a 95% interval still covers 93%.
_HARMLESS_BIAS = 0.4
_HARDLY_SEEN = 1e-3  # of the best bin's exposure
_LIGHT_TAIL = 3.0


class Intensity(NamedTuple):
    """Parameters as the likelihood sees them."""

    x: Floats  # (..., column)
    expected: Floats  # exposure . x, with whatever is inferred of the exposure
    rows: Floats | None  # (..., channel, bin), if they are inferred rather than known


@dataclass(frozen=True, eq=False)
class Model:
    """What an engine samples.

    Attributes:
        data: The likelihoods.
        prior: The prior on the fractions or rates.
        selection: The selection, if there is one.
        slopes: Whether each bin has a slope along each axis. Otherwise it is flat inside.
        expected_signal: With a background and a prior on fractions, the prior mean of the number of detected
            objects that are not background. The default is the number counted.
    """

    data: Likelihoods
    prior: Prior
    selection: Selection | None = None
    slopes: bool = False
    expected_signal: float | None = None

    @property
    def bins(self) -> Bins:
        return self.data.bins

    @cached_property
    def form(self) -> Form:
        """The prior on these bins."""
        return self.prior.on(self.bins)

    @property
    def has_rates(self) -> bool:
        """Whether the prior is on rates rather than on fractions."""
        return isinstance(self.form, RateForm)

    @property
    def has_total(self) -> bool:
        """Whether fractions come with a total, which a background makes necessary."""
        return self.data.background is not None and not self.has_rates

    @property
    def signal_scale(self) -> float:
        """With ``has_total``, the mean of the exponential prior on the number of detected signal objects."""
        return self.expected_signal or max(self.data.n_objects, 1.0)

    @property
    def n_cells(self) -> int:
        """Columns for each bin."""
        return self.bins.n_cells if self.slopes else 1

    @cached_property
    def detection(self) -> Detection:
        """The selection on each column."""
        if self.selection is None:
            ones = np.ones(self.bins.n_bins * self.n_cells)
            return Detection(ones, ones)
        return self.selection.resolve(self.bins, self.slopes)

    @cached_property
    def exposure(self) -> Floats:
        """The known part of each column's chance of detection: all but an inferred selection or response."""
        known = self.detection.on_truth * self.detection.on_measurement
        efficiency = self.data.efficiency_on(self.slopes)
        return known if efficiency is None or self.data.response_concentration is not None else known * efficiency

    @property
    def hides_a_heavy_tail(self) -> bool:
        """Whether a bin that is hardly seen could hold nearly everything.

        Its mass has a power-law tail, whose index is the concentration of the bins that are seen.
        """
        if not isinstance(self.form, TreeForm):
            return False
        exposure = self.exposure.reshape(self.bins.n_bins, -1).mean(axis=1)
        is_seen = exposure > _HARDLY_SEEN * exposure.max()
        return not is_seen.all() and bool(self.form.concentrations[: len(is_seen)][is_seen].sum() < _LIGHT_TAIL)

    def blocks(self) -> Iterator[Block]:
        """The rows L_i, which include a known selection on the truth."""
        for start, values, log_scale in self.data.blocks(self.slopes):
            yield Block(start, *self._selected(values, log_scale, slice(None)))

    def _bands(self) -> Iterator[Band]:
        """The same rows, in any order. With many bins most entries are negligible, and are never computed."""
        on_truth = self.detection.on_truth
        bands = self.data.measurements.bands(self.bins, self.slopes, NEGLIGIBLE * on_truth.min() / on_truth.max())
        if bands is None:
            for start, values, log_scale in self.blocks():
                yield Band(np.arange(start, start + len(values)), slice(0, values.shape[1]), values, log_scale)
        for rows, columns, values, log_scale in bands or ():
            yield Band(rows, columns, *self._selected(values, log_scale, columns))

    def _selected(self, values: Floats, log_scale: Floats, columns: slice) -> tuple[Floats, Floats]:
        if self.selection is None or np.all(self.detection.on_truth == 1):
            return values, log_scale
        return scaled_rows(values * self.detection.on_truth[columns], log_scale)

    @property
    def tiles(self) -> Tiles:
        """The rows with a positive weight, scaled and laid out for speed."""
        return self._tiled[0]

    @property
    def log_scale(self) -> float:
        """What the scaling of ``tiles`` leaves out of the log likelihood."""
        return self._tiled[1]

    @cached_property
    def _tiled(self) -> tuple[Tiles, float]:
        parts, log_scale, background, unexplained = [], 0.0, self.data.background, []
        for rows, columns, values, scales in self._bands():
            weights = self.data.weights[rows]
            offsets = np.zeros(len(values)) if background is None else background[rows] * np.exp(-scales)
            if self.selection is not None:
                unexplained += rows[(weights > 0) & (offsets == 0) & ~values.any(axis=1)].tolist()
            parts.append(tile_rows(values, weights, offsets))
            parts[-1].spans[:, 1] += columns.start
            log_scale += float(weights[weights > 0] @ scales[weights > 0])
        if unexplained:
            advice = "Correct the selection, or remove such rows."
            raise RowError("a likelihood only where the selection is zero", advice, sorted(unexplained), [])
        return join_tiles(parts), log_scale

    def cell_fractions(self, params: Mapping[str, Any]) -> Floats:
        """The population's share in each column, ``(..., column)``, for parameters named as in a fit's draws."""
        fractions = np.asarray(params["fractions"], dtype=np.float64)
        if not self.slopes:
            return fractions
        return (fractions[..., None] * cell_shares(params["slopes"], self.bins)).reshape(*fractions.shape[:-1], -1)

    def intensity(self, params: Mapping[str, Any]) -> Intensity:
        """What the likelihood needs of the parameters, which may have leading axes. Bare fractions sum to 1."""
        x = detected = self.cell_fractions(params)
        if self.has_rates or self.has_total:
            x = detected = x * np.asarray(np.sum(params["rates"], -1) if self.has_rates else params["total"])[..., None]
        if self.detection.beta is not None:
            detected = x * np.repeat(params["selection"], self.n_cells, axis=-1)
            x = detected if self.detection.beta_on_truth else x
        response = None
        if self.data.response_concentration is not None:
            # A response too large to keep stands at its mean.
            response = np.asarray(params["response"])[..., :-1, :] if "response" in params else None
            detected = detected * np.asarray(self.data.efficiency if response is None else response.sum(axis=-2))
        return Intensity(x, detected @ self.exposure, None if response is None else response * self.detection.on_truth)

    def log_likelihood(self, params: Mapping[str, Any]) -> Any:
        """The log likelihood of parameters named as in a fit's draws: a number, or an array over any leading axes."""
        x, expected, rows = self.intensity(params)
        if rows is None:
            total = log_likelihoods(self.tiles, np.array(x, order="C").reshape(-1, x.shape[-1])).reshape(x.shape[:-1])
            total += self.log_scale
        else:
            means = np.einsum("...ij,...j->...i", rows, x) + (
                0.0 if self.data.background is None else self.data.background
            )
            seen = self.data.weights > 0
            with np.errstate(divide="ignore"):
                total = np.log(means[..., seen]) @ self.data.weights[seen]
        return total - (expected if self.has_rates or self.has_total else self.data.n_objects * np.log(expected))


def checked_model(data: Likelihoods, prior: Prior | None, selection: Selection | None) -> Model:
    """The flat model of a user's arguments, or an error that says which is wrong."""
    if not isinstance(data, Likelihoods):
        raise InputError(
            f"data must be Likelihoods, not a {type(data).__name__}. Build them with "
            "Likelihoods.from_gaussian(values, errors, bins), from_table(table, bins) or another from_ method."
        )
    if not isinstance(prior, Prior | None):
        raise InputError(f"prior must be a population prior, such as Dirichlet(1.0), not {prior!r}.")
    if not isinstance(selection, Selection | None):
        raise InputError("selection must be Selection(on_truth=...) or Selection(on_measurement=...), to say which.")
    model = Model(data, prior or Dirichlet(), selection and selection.on(data.bins))
    if data.bins.n_bins == 1 and not isinstance(model.prior, GammaRates):
        raise InputError("A single bin holds the whole population. Use at least 2 bins, or GammaRates for its rate.")
    detection = model.detection
    on_measurement = np.any(detection.on_measurement != 1) or (
        detection.beta is not None and not detection.beta_on_truth
    )
    if data.background is not None and on_measurement:
        raise InputError(
            "A selection on the measurement does not scale the response, so the signal would be wrong against the "
            "background. Give an exposure or efficiency as on_truth, and leave cut channels out of the response."
        )
    return model


def cell_shares(slopes: Floats, bins: Bins) -> Floats:
    """Each cell's share of its bin, ``(..., bin, cell)``, from slopes ``(..., bin)`` or ``(..., bin, dimension)``."""
    slopes = np.asarray(slopes)
    return softmax((slopes[..., None] if bins.n_dims == 1 else slopes) @ (bins.cell_offsets.T))


def slope_shape(bins: Bins) -> tuple[int, ...]:
    """The shape of one draw of the slopes."""
    return (bins.n_bins,) if bins.n_dims == 1 else (bins.n_bins, bins.n_dims)


def choose_within(data: Likelihoods) -> tuple[bool, str]:
    """Whether the shape inside a bin could matter, and why.

    It rests on the errors, the widths and the number of objects. Using the measured values would make the model
    depend on the data, and calibration would no longer be exact.
    """
    if not data.resolves_cells:
        return False, "the input has one likelihood per bin, so it cannot show a shape inside one"
    bias = flat_bias(data.relative_errors, data.weights, data.bins.n_bins)
    if bias > _HARMLESS_BIAS:
        return True, f"flat bins could bias a fraction by about {bias:.1f} posterior sd"
    return False, f"flat bins bias a fraction by less than {_HARMLESS_BIAS} posterior sd for these errors and objects"


def flat_bias(relative_errors: Floats | None, weights: Floats, n_bins: int) -> float:
    """About how far, in posterior sd, flat bins bias the fractions of a smooth population.

    Small errors move few objects across an edge, and large ones leave the fractions too uncertain for it to show.
    Unknown errors are taken to be the worst, 0.4 of a bin. The constants are fitted to simulations.
    """
    squared = np.full((len(weights), 1), 0.16) if relative_errors is None else relative_errors**2
    per_object = 0.6 * squared / (1 + 2.2 * squared) ** 4
    return float(np.sqrt(np.max(weights @ per_object, initial=0.0) / n_bins))
