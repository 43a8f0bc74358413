"""Which objects reach the catalogue.

A selection S divides the likelihood of each object by the detected share of the population, S . fractions. One
that acts on the true value also multiplies each object's likelihoods by S. One that acts on the measured value
does not, because the measurement already settles whether the object is kept. Neither is a safe default.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, listing, require_floats
from calibrant.population.bins import Bins, require_bins
from calibrant.population.cuts import Cut
from calibrant.population.measurements.base import checked_amounts, refuse_rows
from calibrant.population.measurements.gaussian import checked_errors
from calibrant.population.measurements.quadrature import evaluated, smooth_averages

ActsOn: TypeAlias = Literal["truth", "measurement"]
Efficiency: TypeAlias = ArrayLike | Callable[[Floats], ArrayLike]

MAX_CUT_ERRORS = 2000
_WHICH = (
    "It acts on the truth if an object is lost whatever it would have measured, and on the measurement if the "
    "recorded data decide, as in a threshold on signal to noise."
)


class Detection(NamedTuple):
    """A selection on given bins.

    Attributes:
        on_truth: The known factor of each bin or cell that acts on the true value.
        on_measurement: The known factor that acts on the measured value.
        beta: The Beta parameters, ``(2, bin)``, of a further factor that is inferred, or None.
        beta_on_truth: Whether that factor acts on the true value.
    """

    on_truth: Floats
    on_measurement: Floats
    beta: Floats | None = None
    beta_on_truth: bool = False

    @property
    def beta_mean(self) -> Floats | float:
        """The prior mean of the inferred factor in each bin; 1 if there is none."""
        return 1.0 if self.beta is None else np.asarray(self.beta[0] / self.beta.sum(axis=0))


@dataclass(frozen=True, eq=False)
class Factor:
    """One step of a selection: values, a function or a cut, perhaps times a Beta variable in each bin.

    Attributes:
        on_truth: Whether it acts on the true value.
        values: As the user gave them or, with ``bins``, ``(bin, cell)``.
        bins: The bins that the values belong to, once that is known.
    """

    on_truth: bool
    values: Floats | None = None
    bins: Bins | None = None
    beta: Floats | None = None
    cut: Cut | None = None
    function: Callable[[Floats], ArrayLike] | None = field(default=None, metadata={"stored": False})

    @property
    def is_constant(self) -> bool:
        """Whether this factor, once it is on bins, is a mere exposure: known, and the same in every cell."""
        values = np.asarray(self.values)
        return self.beta is None and np.allclose(values, values.max(), atol=0)

    def on(self, bins: Bins) -> Self:
        """This factor with a value for each cell."""
        if self.bins == bins:
            return self
        if self.bins is not None:
            raise InputError(f"The selection was made for {self.bins}, but the data are on {bins}.")
        values = np.broadcast_to(self._cell_values(bins), (bins.n_bins, bins.n_cells)).copy()
        return replace(self, values=values, bins=bins, function=None)

    def _cell_values(self, bins: Bins) -> Floats:
        if (function := self.function) is not None:
            if not bins.n_dims:
                raise InputError("Categories have no positions, so a selection cannot be a function. Give values.")
            averages = smooth_averages(
                lambda at: evaluated("The selection", function, at, bins), *bins.column_boxes(True)
            )
            return averages.reshape(bins.n_bins, -1)
        if self.cut is not None:
            if len(self.cut.limits) != bins.n_dims:
                raise InputError(f"The cut has {len(self.cut.limits)} dimension(s), but the bins are {bins}.")
            return np.asarray(self.cut.chances(*bins.column_boxes(True)).mean(axis=0).reshape(bins.n_bins, -1))
        assert self.values is not None
        if self.values.shape not in ((), (bins.n_bins,), bins.shape):
            raise InputError(f"The selection has shape {self.values.shape}, but there are {bins.n_bins:,} bins.")
        return self.values.reshape(-1, 1)


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Selection:
    """The chance that an object is detected. Selections that act together are multiplied: ``first * second``.

    Give one number, a value per bin, or a function of the true value. Values above 1 are exposures, which turn
    rates into expected counts.

    Args:
        on_truth: For objects that are lost whatever they would have measured.
        on_measurement: For objects that are kept or dropped by their recorded data. This is still given as a
            function of the true value: the chance that such an object's data pass.
    """

    factors: tuple[Factor, ...]

    def __init__(
        self,
        *unnamed: object,
        on_truth: Efficiency | None = None,
        on_measurement: Efficiency | None = None,
        factors: Sequence[Factor] = (),
    ) -> None:
        given = [(True, "on_truth", on_truth), (False, "on_measurement", on_measurement)]
        known = [
            Factor(side, function=part) if callable(part) else Factor(side, checked_amounts(name, part))
            for side, name, part in given
            if part is not None
        ]
        object.__setattr__(self, "factors", (*known, *factors))
        if unnamed or not self.factors:
            raise InputError(f"Write Selection(on_truth=...) or Selection(on_measurement=...). {_WHICH}")
        if sum(factor.beta is not None for factor in self.factors) > 1:
            raise InputError("Only one selection can be inferred. Pass the injections through both steps at once.")
        if sum(factor.cut is not None for factor in self.factors) > 1:
            raise InputError("There can be only one cut. Give from_cut all its limits at once.")

    @classmethod
    def from_injections(cls, found: ArrayLike, injected: ArrayLike, *, acts_on: ActsOn | None = None) -> Self:
        """A selection that is inferred with the population, as Beta(1 + found, 1 + missed) in each bin.

        Args:
            found: The simulated objects of each true bin that were detected.
            injected: The objects simulated in each bin, or one number for all.
            acts_on: "truth" or "measurement". Required.
        """
        hits, trials = checked_amounts("found", found), checked_amounts("injected", injected)
        if hits.ndim == 0 or trials.shape not in ((), hits.shape):
            raise InputError(f"found and injected need a count per bin, not shapes {hits.shape} and {trials.shape}.")
        advice = "found counts the injections that were detected, and injected counts all of them, by true bin."
        refuse_rows((hits > trials).ravel(), "more injections found than made", advice)
        if hits.max() < 1 and hits.any():
            raise InputError(f"These are efficiencies rather than counts. {advice}")
        beta = 1 + np.stack([hits.ravel(), (trials - hits).ravel()])
        return cls(factors=[Factor(_on_truth(acts_on), np.ones(hits.shape), beta=beta)])

    @classmethod
    def from_found_injections(
        cls,
        found: ArrayLike,
        bins: Bins,
        *,
        n_injected: float,
        density: Efficiency,
        assumed: ArrayLike = 1.0,
        acts_on: ActsOn | None = None,
    ) -> Self:
        """A selection that is inferred from injections drawn from any density, of which only the found are listed.

        Args:
            found: The true values of the injections that were detected.
            bins: The bins.
            n_injected: How many were made in all.
            density: The normalised density that they were drawn from: a function, or its value at each one.
            assumed: If ``density`` also covers quantities that are not binned, the population's density in those,
                at each injection. Give ``from_samples`` the same population. It may include an exposure.
            acts_on: "truth" or "measurement". Required.
        """
        on_truth, points = _on_truth(acts_on), require_bins(bins).as_points("found", found)
        refuse_rows(~np.isfinite(points), "a missing or infinite value", "Fix such injections.", points)
        drawn = (
            evaluated("density", density, points, bins) if callable(density) else checked_amounts("density", density)
        )
        population, total = checked_amounts("assumed", assumed), checked_amounts("n_injected", n_injected)
        if not {drawn.shape, population.shape} <= {(), (len(points),)} or not drawn.all():
            raise InputError("density must be above 0, and it and assumed need one number for each found injection.")
        if total.ndim or total < len(points):
            raise InputError(f"n_injected must count all injections, so at least the {len(points):,} that were found.")
        cells = bins.locate(points, cells=True)
        weights = np.broadcast_to(population / drawn, len(points))[cells >= 0]
        sums, squares = (
            np.bincount(cells[cells >= 0], terms, bins.n_bins * bins.n_cells).reshape(bins.n_bins, -1)
            for terms in (weights, weights**2)
        )
        if blind := [repr(bins.labels[k]) for k in np.flatnonzero(~sums.any(axis=1))]:
            raise InputError(f"No injection was found in {listing(blind)}. Merge or drop such bins, or inject more.")
        # The weighted injections of a bin are worth this many equal ones, each of the typical weight.
        typical = (squares.sum(axis=1) / sums.sum(axis=1))[:, None]
        effective = sums.sum(axis=1) / typical[:, 0]
        shape = (sums * bins.n_cells / typical + 1) / (effective[:, None] + 1)
        beta = 1 + np.stack([effective, np.maximum(total - effective, 0.0)])
        return cls(factors=[Factor(on_truth, shape * typical / bins.volumes[:, None], bins, beta)])

    @classmethod
    def from_cut(cls, low: ArrayLike = -np.inf, high: ArrayLike = np.inf, *, errors: ArrayLike) -> Self:
        """Objects were kept if their measured value lay between two limits. Unlike values, this can be simulated.

        Args:
            low: The lowest value kept, or one for each dimension.
            high: The highest.
            errors: The Gaussian error of every object, or a fair sample of the errors before the cut.
        """
        ends = [np.atleast_1d(require_floats(name, end)) for name, end in (("low", low), ("high", high))]
        n_dims = max(map(len, ends))
        if not {end.shape for end in ends} <= {(1,), (n_dims,)} or not (ends[0] < ends[1]).all():
            raise InputError(f"A cut needs low below high in each dimension, not low={ends[0]} and high={ends[1]}.")
        given = require_floats("errors", errors)
        n_rows = len(given) if given.ndim == min(n_dims, 2) else 1
        sds = checked_errors(given, max(n_rows, 1), n_dims)
        if n_rows > MAX_CUT_ERRORS:
            quantiles = ((np.arange(MAX_CUT_ERRORS) + 0.5) * n_rows / MAX_CUT_ERRORS).astype(int)
            sds = sds[np.lexsort(sds.T)[quantiles]]
        return cls(factors=[Factor(False, cut=Cut(np.column_stack(np.broadcast_arrays(*ends)), sds))])

    @property
    def cut(self) -> Cut | None:
        """The cut on measured values, if there is one."""
        return next((factor.cut for factor in self.factors if factor.cut is not None), None)

    def on(self, bins: Bins) -> Self:
        """This selection with its functions evaluated on the bins, as a fit keeps and saves it."""
        return type(self)(factors=[factor.on(bins) for factor in self.factors])

    def resolve(self, bins: Bins, cells: bool = False) -> Detection:
        """The factors of each bin, or each cell."""
        measured, true = np.ones((2, bins.n_bins, bins.n_cells))
        beta, beta_on_truth = None, False
        for factor in self.on(bins).factors:
            side = true if factor.on_truth else measured
            side *= np.asarray(factor.values)
            if factor.beta is not None:
                beta, beta_on_truth = factor.beta, factor.on_truth
        if not (true * measured).any():
            raise InputError("The selection is zero in every bin, so nothing could be detected.")
        if cells:
            return Detection(true.ravel(), measured.ravel(), beta, beta_on_truth)
        return Detection(true.mean(axis=1), measured.mean(axis=1), beta, beta_on_truth)

    def __mul__(self, other: "Selection") -> Self:
        if not isinstance(other, Selection):
            return NotImplemented
        return type(self)(factors=self.factors + other.factors)

    def __repr__(self) -> str:
        steps = [
            f"{'inferred' if factor.beta is not None else 'a cut' if factor.cut else 'known'}, "
            f"on the {'truth' if factor.on_truth else 'measurement'}"
            for factor in self.factors
        ]
        return f"<Selection: {'; '.join(steps)}>"


def _on_truth(acts_on: object) -> bool:
    if acts_on not in ("truth", "measurement"):
        raise InputError(f"Say what the selection acts on: acts_on='truth' or acts_on='measurement'. {_WHICH}")
    return acts_on == "truth"
