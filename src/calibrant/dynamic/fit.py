"""The posterior of one series, and the questions that it can answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Array, Floats
from calibrant.core.errors import InputError, require_count
from calibrant.core.findings import Finding
from calibrant.core.rng import RngLike, as_generator
from calibrant.dynamic.observations.base import Observation
from calibrant.dynamic.observations.series import Series
from calibrant.dynamic.prediction import Forecast, forecast, resimulate
from calibrant.dynamic.prior import JointPrior
from calibrant.fit import Fit
from calibrant.report.document import Document

if TYPE_CHECKING:
    import pandas as pd
    import xarray
    from matplotlib.figure import Figure

    from calibrant.dynamic.calibration import DynamicCalibration
    from calibrant.dynamic.evidence import Evidence
    from calibrant.dynamic.filtering import Filtered


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DynamicFit(Fit):
    """Joint draws of every path, hyperparameter and shared parameter of one series.

    Attributes:
        prior: The prior that was fitted.
        observation: The observation model.
        series: The data, as ``observation.read`` gave them.
        change_probabilities: For each parameter that can jump, the probability that each step has a fresh value.
        component_probabilities: For each mixture, the probability ``(step, component)`` of each transition.
    """

    prior: JointPrior
    observation: Observation
    series: Series
    change_probabilities: Mapping[str, Floats] = field(default_factory=dict)
    component_probabilities: Mapping[str, Floats] = field(default_factory=dict)

    @property
    def times(self) -> Array:
        """Each step's time or date."""
        return self.series.clock

    def paths(self) -> "pd.DataFrame":
        """A row per varying parameter and step: its time, mean, sd, quantiles and convergence statistics."""
        import pandas as pd

        from calibrant.dynamic.reporting import path_columns

        return pd.DataFrame(path_columns(self))

    def resimulate(self, n_resims: int = 200, rng: RngLike = None) -> dict[str, Floats]:
        """Series like the observed one, each from its own posterior draw.

        Returns:
            An array ``(resimulation, step)`` for each response. Missing steps are filled in.
        """
        drawn = resimulate(self, n_resims, as_generator(rng))[1]
        return dict(zip(self.observation.responses, np.moveaxis(drawn, -1, 0), strict=True))

    def forecast(
        self, n_steps: int | None = None, *, times: ArrayLike | None = None, context: Any = None, rng: RngLike = None
    ) -> Forecast:
        """Continue every posterior path, and draw observations from it.

        Args:
            n_steps: How many steps ahead, at the series' usual spacing.
            times: The future times or dates, in place of ``n_steps``.
            context: The future values of exposures, trials, covariates and conditions, as a mapping or a
                DataFrame. An exposure, deadline or number of trials that never changed can be left out.
            rng: A seed or a generator.
        """
        if (n_steps is None) == (times is None):
            raise InputError("Give either n_steps or times, to say how far to forecast.")
        future = self.series.times_ahead(n_steps) if times is None else self.series.on_clock(times)
        return forecast(self, future, context, as_generator(rng))

    def filtered(self, n_draws: int = 1000, rng: RngLike = None) -> "Filtered":
        """Each step's parameters given only the data up to that step."""
        from calibrant.dynamic.filtering import filtered

        return filtered(self.series, self.prior, self.observation, n_draws=n_draws, rng=rng)

    def evidence(self, error: float = 0.02, n_jobs: int = 1, rng: RngLike = None) -> "Evidence":
        """The log probability of the data under this prior and model, to about this standard ``error``."""
        from calibrant.dynamic.evidence import evidence

        return evidence(self.series, self.prior, self.observation, error=error, n_jobs=n_jobs, rng=rng)

    def calibrate(
        self,
        n_sims: int = 300,
        *,
        n_steps: int | None = None,
        alpha: float = 0.01,
        n_jobs: int = 1,
        progress: bool = True,
        rng: RngLike = None,
    ) -> "DynamicCalibration":
        """Simulate series like this one from the prior, fit them, and test steps, paths and constants.

        The simulations keep this series' times, missing steps, exposures and covariates.

        Args:
            n_sims: How many series.
            n_steps: Use only the first steps, to save time.
            alpha: The chance that a right analysis fails.
            n_jobs: Cores to use; -1 for all.
            progress: Show a bar.
            rng: A seed or a generator.
        """
        from calibrant.dynamic.calibration import calibrate

        steps = slice(None if n_steps is None else require_count("n_steps", n_steps))
        return calibrate(self.prior, self.observation, self.series.at(steps), n_sims, alpha, n_jobs, progress, rng)

    def plot(self) -> "Figure":
        """Each path's median and 95% band or, if nothing varies, each parameter's distribution."""
        from calibrant.dynamic import figures

        return figures.draw_paths(self) if self.prior.varying else figures.draw_constants(self)

    def document(self) -> Document:
        """The verdict, findings, figures of the paths and of resimulations, and tables."""
        from calibrant.dynamic.reporting import fit_document

        return fit_document(self, self._settings())

    def to_datatree(self) -> "xarray.DataTree":
        """The draws and sampler statistics as ArviZ takes them, with the data and a ``time`` axis."""
        import xarray

        tree, time = super().to_datatree(), {"time": self.times}
        paths = {name: (("chain", "draw", "time"), self.draws[name]) for name in self.prior.varying}
        posterior = tree["posterior"].to_dataset().drop_dims([f"{name}_dim_0" for name in paths])
        tree["posterior"] = posterior.assign(paths).assign_coords(time)
        observed = zip(self.observation.responses, self.series.responses.T, strict=True)
        tree["observed_data"] = xarray.Dataset({name: ("time", column) for name, column in observed}, time)
        return tree

    def _model_findings(self) -> Sequence[Finding]:
        from calibrant.dynamic.suitability import model_findings

        return model_findings(self)
