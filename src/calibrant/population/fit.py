"""The result of ``infer``, and the questions that it can answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats, Ints
from calibrant.core.errors import InputError, require_count
from calibrant.core.findings import Finding
from calibrant.core.rng import RngLike, as_generator
from calibrant.fit import Fit
from calibrant.population.bins import Bins
from calibrant.population.checks import predictive
from calibrant.population.engines.base import Settings
from calibrant.population.likelihoods import Likelihoods
from calibrant.population.model import Model
from calibrant.population.results import functionals, objects
from calibrant.population.results.document import bin_columns, population_document
from calibrant.population.results.functionals import spaced_draws
from calibrant.report.document import Document

if TYPE_CHECKING:
    import pandas as pd
    import xarray
    from matplotlib.figure import Figure

    from calibrant.calibration.result import SBCResult
    from calibrant.population.checks.known_truths import LikelihoodCheck
    from calibrant.population.checks.sensitivity import PriorSensitivity


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PopulationFit(Fit):
    """The posterior of a binned population. ``draws["fractions"]`` is ``(chain, draw, bin)``.

    Attributes:
        model: The data, prior and selection, and whether the bins have slopes.
        settings: The engine and the lengths that were asked for.
        within_reason: Why the bins are flat or have slopes.
        details: What the engine chose or measured.
        axis_names: What figures call the axes.
    """

    model: Model
    settings: Settings
    within_reason: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)
    axis_names: tuple[str, ...] = ()

    @property
    def bins(self) -> Bins:
        """The bins."""
        return self.model.bins

    @property
    def within(self) -> str:
        """``"slopes"`` or ``"flat"``."""
        return "slopes" if self.model.slopes else "flat"

    @property
    def densities(self) -> Floats:
        """``(chain, draw, bin)``: each fraction over its bin's volume."""
        return np.asarray(self.draws["fractions"] / self.bins.volumes)

    def histogram(self) -> "pd.DataFrame":
        """A row per bin, by its label: the mean, sd and quantiles of its fraction, and its mean density."""
        import pandas as pd

        table = pd.DataFrame(bin_columns(self, "fractions")).set_index("bin")
        return table.assign(density=table["mean"] / self.bins.volumes)

    def functional(self, function: Callable[[Floats], ArrayLike]) -> Floats:
        """``(chain, draw, ...)``: any function of one draw of the fractions."""
        values = np.array([function(fractions) for fractions in self.draws.pooled("fractions")], dtype=np.float64)
        return values.reshape(self.draws.n_chains, self.draws.n_draws, *values.shape[1:])

    def expectation(self, function: Callable[[Floats], ArrayLike] | ArrayLike) -> Floats:
        """``(chain, draw)``: the population's mean of a function of the true value, or of a number for each bin."""
        return functionals.expectation(self.model, self.draws, function)

    def quantile(self, share: float, axis: int = 0) -> Floats:
        """``(chain, draw)``: the true value below which this share of the population lies."""
        return functionals.quantile(self.model, self.draws, share, axis)

    def rebin(self, bins: Bins | Mapping[str, Sequence[str]]) -> Floats:
        """``(chain, draw, bin)``: the fractions in other bins, or in groups such as ``{"pets": ["cat", "dog"]}``.

        An edge inside a fitted bin splits it by the fitted shape. Bins that cover less sum to less than 1.
        """
        return functionals.rebinned(self.model, self.draws, bins)

    def totals(self, rng: RngLike = None) -> Floats:
        """``(chain, draw)``: the expected number of objects before selection.

        Under a prior on fractions the total has the prior 1 / total, and is drawn here; by default from the fit's seed.
        """
        return functionals.totals(self.model, self.draws, self._generator(rng))

    def rates(self, rng: RngLike = None) -> Floats:
        """``(chain, draw, bin)``: the expected number in each bin before selection. See ``totals``."""
        return np.asarray(self.totals(rng)[..., None] * self.draws["fractions"])

    def object_posteriors(self, n_draws: int = 1000) -> Floats:
        """``(row, bin)``: where each object lies, given its own measurement and all the others.

        With a background, what a row lacks of 1 is its chance to be background.
        """
        return objects.object_posteriors(self.model, self._some_draws(n_draws))

    def leave_one_out(self, n_draws: int = 1000) -> objects.LeaveOneOut:
        """Each object's posterior and predictive density under the population of the others."""
        return objects.leave_one_out(self.model, self._some_draws(n_draws))

    def predict(self, data: Likelihoods, n_draws: int = 1000) -> objects.Prediction:
        """The posteriors and predictive densities of new objects from this population, under the same selection."""
        return objects.predict(self.model, self._some_draws(n_draws), data)

    def realized_histogram(self, n_draws: int = 1000, rng: RngLike = None) -> Ints:
        """``(draw, bin)``: how many of the catalogue's own objects lie in each bin, rather than of the population."""
        return objects.realized_histogram(self.model, self._some_draws(n_draws), self._generator(rng))

    def prior_sensitivity(self) -> "PriorSensitivity":
        """How far each fraction would move if the prior counted twice."""
        from calibrant.population.checks.sensitivity import prior_sensitivity

        params = self._some_draws(4000)
        ess = np.fmin(np.median(self.diagnosis.statistics["ess_bulk"]), len(params["fractions"]))
        return prior_sensitivity(self.model, params, float(ess))

    def check_likelihoods(self, truths: ArrayLike, alpha: float = 0.01, rng: RngLike = None) -> "LikelihoodCheck":
        """Test the likelihoods on the objects whose true value is known.

        Args:
            truths: A true value or class for each row, with NaN or None where it is unknown.
            alpha: The chance that right likelihoods fail.
            rng: Breaks ties between classes, and inside a cell. By default the fit's seed.
        """
        from calibrant.population.checks.known_truths import check_likelihoods

        return check_likelihoods(self.model, self._some_draws(200), truths, alpha, self._generator(rng))

    def calibrate(
        self,
        n_sims: int = 300,
        *,
        posterior: bool = False,
        n_objects: int | None = None,
        rng: RngLike = None,
        **options: Any,
    ) -> "SBCResult":
        """Simulation-based calibration of this very analysis: its bins, prior, selection, errors and engine.

        A pass shows that the computation is right for this model. It cannot show that the stated errors are true.

        Args:
            n_sims: The number of simulated catalogues.
            posterior: Draw the truths from the posterior rather than the prior, to test populations like this one.
            n_objects: The size of each simulated catalogue, if not that of the real one.
            rng: A seed or a generator.
            **options: ``alpha``, ``n_jobs``, ``progress`` and the other options of ``sbc``.
        """
        from calibrant.population.pipeline import calibrate_fit

        return calibrate_fit(self, n_sims, posterior=posterior, n_objects=n_objects, rng=rng, **options)

    def plot(self, truth: ArrayLike | None = None, names: Sequence[str] | str | None = None) -> "Figure":
        """The population with its 68% and 95% bands.

        Args:
            truth: Known fractions, or rates, to draw beside it.
            names: The labels of the axes.
        """
        from calibrant.population.results.plots import plot_population

        return plot_population(self, self._names(names), truth)

    def plot_predictive(self, names: Sequence[str] | str | None = None) -> "Figure":
        """The measurements, in the band of those that the fitted population would give."""
        from calibrant.population.results.plots import plot_predictive

        params = self._some_draws(100)
        if isinstance(parts := predictive.measured_parts(self.model, params, self.seed), str):
            raise InputError(f"The model cannot be drawn against the data: {parts}. Use plot().")
        return plot_predictive(parts, params, self._names(names), self.seed)

    def document(self) -> Document:
        """The verdict, findings, figures of the population and of the checks, and tables."""
        return population_document(self, self._settings())

    def to_datatree(self) -> "xarray.DataTree":
        """The draws and sampler statistics as ArviZ takes them, with the bins' labels along a ``bin`` axis."""
        tree = super().to_datatree()
        per_bin = [name for name in ("fractions", "rates", "slopes", "selection") if name in self.draws]
        posterior = tree["posterior"].to_dataset().drop_vars([f"{name}_dim_0" for name in per_bin])
        renamed = {name: posterior[name].rename({f"{name}_dim_0": "bin"}) for name in per_bin}
        tree["posterior"] = posterior.drop_vars(per_bin).assign(renamed).assign_coords(bin=list(self.bins.labels))
        return tree

    def _model_findings(self) -> Sequence[Finding]:
        data, params = self.model.data, self._some_draws(predictive.N_DRAWS)
        return [
            *data.findings,
            *data.findings_at(self.draws["fractions"].mean(axis=(0, 1)), self.model.selection),
            *predictive.predictive_findings(self.model, params, self.seed),
        ]

    def _some_draws(self, n_draws: int) -> dict[str, Floats]:
        return spaced_draws(self.draws, require_count("n_draws", n_draws))

    def _generator(self, rng: RngLike) -> np.random.Generator:
        return as_generator(self.seed if rng is None else rng)

    def _names(self, names: Sequence[str] | str | None) -> Sequence[str]:
        unnamed = ["value"] if self.bins.n_dims == 1 else [f"axis {axis}" for axis in range(self.bins.n_dims)]
        return [names] if isinstance(names, str) else names or self.axis_names or unnamed
