"""Calibration of a whole dynamic analysis: its steps, its paths and its constants, from one set of fits.

Paths go to ``check_trajectories``, which allows for the dependence between steps. Hyperparameters, shared
parameters, each path's last step and the log-likelihood are ranked as in ``sbc``. Each side gets half of ``alpha``.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from calibrant.calibration.driver import run_experiment
from calibrant.calibration.effects import MAX_SIMS
from calibrant.calibration.experiment import Experiment, prepare
from calibrant.calibration.records import Failure, Layout, Outcome, Record
from calibrant.calibration.result import SBCResult
from calibrant.calibration.runner import Runner
from calibrant.calibration.trajectories import TrajectoryResult, check_trajectories
from calibrant.core.arrays import Array, Floats
from calibrant.core.errors import InputError, counted, require_count
from calibrant.core.findings import Finding, worst_first
from calibrant.core.rng import RngLike, as_seed
from calibrant.diagnostics.uniformity import require_alpha
from calibrant.dynamic.observations.base import Observation
from calibrant.dynamic.observations.series import Series
from calibrant.dynamic.pipeline import pipeline_like
from calibrant.dynamic.prior import JointPrior
from calibrant.io.archive import Savable
from calibrant.report.document import Document, Judged, Picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

N_DRAWS = 99
MAX_KEPT = 4 * 10**8  # values of paths


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DynamicCalibration(Judged, Savable):
    """What ``DynamicFit.calibrate`` found.

    Attributes:
        trajectories: The checks of steps and paths; None if nothing varies or no fit gave draws.
        sbc: The ranks of everything else, and the simulations that failed.
        times: Each step's time or date.
        estimates: Each varying parameter's draws, ``(sim, draw, step)``, for the per-step metrics. Not saved.
        targets: Its truths, ``(sim, step)``. Not saved.
    """

    trajectories: TrajectoryResult | None
    sbc: SBCResult
    times: Array
    estimates: Mapping[str, Floats] | None = field(default=None, metadata={"stored": False})
    targets: Mapping[str, Floats] | None = field(default=None, metadata={"stored": False})

    @property
    def findings(self) -> Sequence[Finding]:
        """What is wrong, worst first."""
        return worst_first([*(self.trajectories.findings if self.trajectories else ()), *self.sbc.findings])

    @property
    def steps_passed(self) -> bool:
        """Whether every simulation was fitted, and every step was found calibrated."""
        return self._complete and self.trajectories is not None and self.trajectories.steps_passed

    @property
    def paths_passed(self) -> bool:
        """Whether every simulation was fitted, and the draws were found right as whole paths."""
        return self._complete and self.trajectories is not None and self.trajectories.paths_passed

    @property
    def failures(self) -> tuple[Failure, ...]:
        """The simulations that gave no draws."""
        return self.sbc.failures

    def replay(self, index: int) -> Any:
        """Repeat one simulation's fit, and return its posterior or raise its error."""
        return self.sbc.replay(index)

    def plot(self) -> "Figure":
        """Correlation, error, contraction and calibration at each step. A loaded result shows bias and width."""
        from calibrant.diagnostics.plots.verification import plot_time_varying_verification

        if not self.estimates or not self.targets or self.sbc.n_sims < 3:
            return (self.trajectories or self.sbc).plot()
        return plot_time_varying_verification(
            self.estimates,
            self.targets,
            title_fontsize=11,
            label_fontsize=10,
            tick_fontsize=9,
            figsize=(max(9, 4 * len(self.targets)), 8),
            times=self.times,
        )

    def document(self) -> Document:
        """The verdict, findings, figures and tables of both checks."""
        ranks = self.sbc.document()
        pictures, tables = [*ranks.pictures[:1]], [*ranks.tables]
        if self.trajectories:
            paths = self.trajectories.document()
            pictures, tables = [*paths.pictures, *pictures], [*paths.tables, *tables]
        if self.estimates and self.sbc.n_sims >= 3:
            about = "How well each step is recovered. The shading holds 95% of what exact posteriors would score."
            pictures.insert(0, Picture("metrics", "Recovery at each step", about, self.plot))
        outcome = {"pass": "found no fault", "fail": "found a fault", "inconclusive": "was inconclusive"}[self.verdict]
        summary = f"Calibration {outcome} in {counted(self.sbc.n_sims, 'simulated series', 'simulated series')}."
        settings = {
            "n_sims": self.sbc.n_planned,
            "n_steps": len(self.times),
            "alpha": 2 * self.sbc.alpha,
            "seed": self.sbc.seed,
        }
        return Document("Calibration of time-varying parameters", summary, self.findings, pictures, tables, settings)

    @property
    def _complete(self) -> bool:
        return self.sbc.n_sims == self.sbc.n_planned


def calibrate(
    prior: JointPrior,
    model: Observation,
    series: Series,
    n_sims: int,
    alpha: float,
    n_jobs: int,
    progress: bool,
    rng: RngLike,
) -> DynamicCalibration:
    """Test this prior and model on series like this one. Ctrl-C returns what is done."""
    n_sims, share, seed = require_count("n_sims", n_sims, most=MAX_SIMS), require_alpha(alpha) / 2, as_seed(rng)
    if (size := n_sims * N_DRAWS * len(series) * len(prior.varying)) > MAX_KEPT:
        raise InputError(
            f"Calibration would keep {size:,} values, past the limit of {MAX_KEPT:,}. Lower n_steps or n_sims."
        )
    model.likelihood(series)  # a model that cannot be fitted says so once, and not in every simulation
    experiment = prepare(*pipeline_like(prior, model, series), None, N_DRAWS, seed)
    keeper = _PathKeeper(**vars(experiment), varying=tuple(prior.varying))
    paths = np.empty((len(prior.varying), n_sims, 1 + N_DRAWS, len(series)))

    def take_paths(outcome: Outcome) -> Outcome:
        if not isinstance(outcome, _Kept):
            return outcome
        paths[:, outcome.number] = outcome.paths.reshape(paths[:, 0].shape)
        return Record(*outcome)

    sbc = run_experiment(keeper, Runner(n_jobs), n_sims, share, progress, receive=take_paths)
    if not sbc.n_sims or not prior.varying:
        return DynamicCalibration(trajectories=None, sbc=sbc, times=series.clock)
    fitted = dict(zip(prior.varying, paths if sbc.n_sims == n_sims else paths[:, sbc.indices], strict=True))
    estimates = {name: values[:, 1:] for name, values in fitted.items()}
    targets = {name: values[:, 0] for name, values in fitted.items()}
    return DynamicCalibration(
        trajectories=check_trajectories(estimates, targets, share, seed),
        sbc=sbc,
        times=series.clock,
        estimates=estimates,
        targets=targets,
    )


class _Kept(Record):
    """A record that brings its paths back from a worker."""

    paths: Floats  # (parameter, the truth and then the draws, step)


@dataclass(frozen=True)
class _PathKeeper(Experiment):
    """An experiment that returns each path's draws, and the ranks of its last step only."""

    varying: tuple[str, ...]

    def run(self, index: int) -> Outcome:
        fits = []

        def fit(data: Any, rng: np.random.Generator) -> Any:
            fits.append(self.fit(data, rng))
            return fits[0]

        record = Experiment.run(replace(self, fit=fit), index)
        if isinstance(record, Failure):
            return record
        truth, draws = self.simulation(index)[0], fits[0].draws
        chosen = np.arange(N_DRAWS) * (draws.n_chains * draws.n_draws) // N_DRAWS
        kept = _Kept(*self._without_paths(record))
        kept.paths = np.array([[truth[name], *draws.pooled(name)[chosen]] for name in self.varying])
        return kept

    def _without_paths(self, record: Record) -> Record:
        parameters, wanted, start = [], np.ones(len(record.ranks), bool), 0
        for name, shape in record.layout.parameters:
            size = int(np.prod(shape))
            if name in self.varying:
                wanted[start : start + size - 1] = False
            parameters.append((f"{name}[{size - 1}]", ()) if name in self.varying else (name, shape))
            start += size
        layout = Layout(tuple(parameters), record.layout.derived)
        return record._replace(layout=layout, ranks=record.ranks[wanted], moments=record.moments[:, wanted])
