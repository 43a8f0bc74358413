"""The result of simulation-based calibration: the ranks, what they say, and the simulations that gave none."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from calibrant.calibration.effects import Detectable, Effect, detectable, estimate_effect
from calibrant.calibration.experiment import Experiment, prepare
from calibrant.calibration.records import TARP, Failure, Layout, Outcome, Record
from calibrant.calibration.sequential import EARLY_SHARE, log_evidence
from calibrant.core.arrays import Array, Bools, Floats, Ints
from calibrant.core.errors import InputError, require_choice, require_count, suggestion
from calibrant.core.findings import Finding, worst_first
from calibrant.core.pipeline import Pipeline
from calibrant.diagnostics.ranks import rank_counts, z_and_contraction
from calibrant.diagnostics.uniformity import SHARES, combined_pvalues, uniformity_pvalues
from calibrant.io.archive import Savable
from calibrant.report.document import Document, Judged

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from calibrant.calibration.intervals import CoverageResult

Ending: TypeAlias = Literal["complete", "stopped early", "interrupted"]

PLOTS = ("ecdf", "histogram", "coverage", "recovery", "contraction")
MOST_PANELS = 12


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SBCResult(Judged, Savable):
    """The ranks of the truths among their posterior draws, and the verdict on them.

    Attributes:
        names: The ranked scalars: the parameters, the user's quantities, ``"log_likelihood"`` and ``"tarp"``.
        n_parameters: How many of the first ``names`` are parameters.
        indices: The number of each simulation that gave ranks. The arrays below have a row for each.
        rank_array: Ranks from 0 to ``n_draws``, ``(sim, quantity)``.
        truths: True values, ``(sim, quantity)``.
        means: Posterior means of the ranked draws, ``(sim, quantity)``.
        sds: Their standard deviations.
        ess: Each fit's smallest bulk ESS.
        n_kept: The draws that each truth was ranked among, before the rank was put on the common scale.
        problems: For each fit, the codes of the findings that kept its diagnosis from passing.
        failures: The simulations that gave no ranks.
        n_planned: The number of simulations asked for.
        n_draws: The highest rank.
        alpha: The false-alarm rate of the verdict.
        stop_early: Whether the run could stop early, which uses a tenth of ``alpha``.
        ending: "complete", "stopped early" or "interrupted".
        seed: Passing this as ``rng`` repeats the run.
        extra_findings: What ``with_findings`` added.
        experiment: The user's functions, for ``replay``. They are not saved.
    """

    names: tuple[str, ...]
    n_parameters: int
    indices: Ints
    rank_array: Ints
    truths: Floats
    means: Floats
    sds: Floats
    ess: Floats
    n_kept: Ints
    problems: tuple[str, ...]
    failures: tuple[Failure, ...]
    n_planned: int
    n_draws: int
    alpha: float
    stop_early: bool = False
    ending: Ending = "complete"
    seed: int | None = None
    extra_findings: tuple[Finding, ...] = ()
    experiment: Experiment | None = field(default=None, metadata={"stored": False})

    @classmethod
    def of(cls, outcomes: Sequence[Outcome], **settings: Any) -> "SBCResult":
        """Gather the outcomes of a run, which are in order and share one layout."""
        records = [outcome for outcome in outcomes if isinstance(outcome, Record)]
        layout = records[0].layout if records else Layout((), ())
        names = layout.names
        shape = len(records), len(names)
        truths, means, sds = (np.array([one.moments[row] for one in records]).reshape(shape) for row in range(3))
        return cls(
            names=names,
            n_parameters=layout.n_parameters,
            indices=np.array([record.number for record in records], np.int64),
            rank_array=np.array([record.ranks for record in records], np.int64).reshape(shape),
            truths=truths,
            means=means,
            sds=sds,
            ess=np.array([record.ess for record in records], np.float64),
            n_kept=np.array([record.n_kept for record in records], np.int64),
            problems=tuple(record.problems for record in records),
            failures=tuple(outcome for outcome in outcomes if isinstance(outcome, Failure)),
            **settings,
        )

    @classmethod
    def not_run(cls, reason: Finding) -> "SBCResult":
        """The inconclusive result for an analysis that cannot be simulated. Its one finding is ``reason``."""
        return cls.of([], n_planned=0, n_draws=99, alpha=0.01).with_findings([replace(reason, severity="inconclusive")])

    def with_findings(self, extra: Iterable[Finding]) -> "SBCResult":
        """A copy with more findings, which count towards its verdict."""
        return replace(self, extra_findings=(*self.extra_findings, *extra))

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """What is wrong, in words and worst first. A pass comes with a note on what it is worth."""
        from calibrant.calibration.rank_findings import rank_findings, sensitivity_findings
        from calibrant.calibration.run_findings import run_findings

        found = [*rank_findings(self), *run_findings(self), *self.extra_findings]
        return worst_first([*found, *sensitivity_findings(self, found)])

    @property
    def n_sims(self) -> int:
        """The number of simulations that gave ranks."""
        return len(self.indices)

    @property
    def ranks(self) -> "pd.DataFrame":
        """A row per simulation, and a column per scalar quantity."""
        import pandas as pd

        return pd.DataFrame(self.rank_array, pd.Index(self.indices, name="simulation"), list(self.names), copy=True)

    @property
    def table(self) -> "pd.DataFrame":
        """A row per quantity, worst first: whether it passed, its p-values and its median contraction."""
        import pandas as pd

        return pd.DataFrame(self.columns()).set_index("quantity")

    def pvalues(self, test: str = "ecdf") -> "pd.Series[float]":
        """Each quantity's uncorrected p-value in the "ecdf", "chisquare", "shift" or "width" test."""
        import pandas as pd

        require_choice("test", test, list(SHARES))
        return pd.Series(self._pvalues[test], list(self.names), name=test, copy=True)

    def effect(self, name: str) -> Effect:
        """One quantity's estimated bias, in posterior sd, and width over the right width, with 95% intervals."""
        return estimate_effect(self.counts[:, self._column(name)], self.typical_kept)

    @cached_property
    def detectable(self) -> Detectable:
        """The smallest bias and width errors in one quantity that this run would catch four times in five."""
        if not self.n_sims:
            return Detectable(np.inf, np.inf, np.inf)
        return detectable(self.n_sims, self.n_draws, self.typical_kept, self.level)

    def coverage(self, levels: Sequence[float] = (0.68, 0.95)) -> "CoverageResult":
        """How often central intervals held the truth, from these same fits."""
        from calibrant.calibration.intervals import CoverageResult, require_levels

        return CoverageResult(sbc=self, levels=require_levels(levels))

    def simulation(self, index: int, pipeline: Pipeline | None = None) -> tuple[dict[str, Array], Any]:
        """The truth and the data of one simulation. A loaded result needs its ``pipeline``."""
        return self._experiment(pipeline).simulation(require_count("index", index, least=0))

    def replay(self, index: int, pipeline: Pipeline | None = None) -> Any:
        """Repeat one simulation in this process, and return what ``fit`` returns, or raise what it raises."""
        return self._experiment(pipeline).fitted(index, self.simulation(index, pipeline)[1])

    def plot(
        self, kind: str = "ecdf", quantities: str | Sequence[str] | None = None, max_panels: int = MOST_PANELS
    ) -> "Figure":
        """Draw a panel per quantity, worst first.

        Args:
            kind: "ecdf", "histogram", "coverage", "recovery" or "contraction".
            quantities: Scalars such as ``"theta[0]"``, or whole variables such as ``"theta"``. By default, all.
            max_panels: The most panels to draw.
        """
        from calibrant.diagnostics.plots import calibration as plots

        require_choice("kind", kind, PLOTS)
        columns = self.shown(kind, quantities)[: require_count("max_panels", max_panels)]
        if not columns:
            raise InputError("There are no ranks to draw. The findings of this result say why.")
        names = [self.names[column] for column in columns]
        if kind in ("recovery", "contraction"):
            draw = plots.plot_truth_recovery if kind == "recovery" else plots.plot_z_contraction
            return draw(self.truths[:, columns], self.means[:, columns], self.sds[:, columns], names)
        of_ranks = {"ecdf": plots.plot_rank_ecdf, "coverage": plots.plot_rank_coverage}.get(kind)
        return (of_ranks or plots.plot_rank_histogram)(
            self.rank_array[:, columns], self.n_draws, names, self.alpha / len(self.names)
        )

    def document(self) -> Document:
        """The verdict, findings, figures of the worst quantities, and tables."""
        from calibrant.calibration.documents import sbc_document

        return sbc_document(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"experiment": None}  # lambdas would stop a result from being pickled

    # What the findings and documents are made from.

    @property
    def level(self) -> float:
        """Each quantity's Bonferroni share of ``alpha``."""
        return self.alpha * (1 - EARLY_SHARE * self.stop_early) / max(1, len(self.names))

    @property
    def typical_kept(self) -> int:
        """The median of ``n_kept``."""
        return int(np.median(self.n_kept))

    @cached_property
    def counts(self) -> Ints:
        """How often each rank occurred, ``(n_draws + 1, quantity)``."""
        return rank_counts(self.rank_array, self.n_draws)

    @cached_property
    def combined(self) -> Floats:
        """One p-value per quantity from its four, to compare with ``level``."""
        return combined_pvalues(self._pvalues)

    @cached_property
    def rejected(self) -> Bools:
        """Whether each quantity's ranks are not uniform."""
        rejected = self.combined <= self.level
        if self.ending == "stopped early":
            rejected[log_evidence(self.counts).argmax()] = True
        return rejected

    @cached_property
    def worst(self) -> list[int]:
        """The columns, from the least uniform to the most."""
        return list(np.lexsort((self.combined, ~self.rejected)).tolist())

    @cached_property
    def contraction(self) -> Floats:
        """For each quantity, 1 - the median posterior variance over the variance of the truths."""
        if not self.n_sims:
            return np.empty(0)
        typical = np.broadcast_to(np.median(self.sds, axis=0), self.sds.shape)
        return np.array(z_and_contraction(self.truths, self.means, typical)[1][0])

    def columns(self) -> dict[str, Any]:
        """The columns of ``table``."""
        numbers = {"passed": ~self.rejected} | {f"p_{test}": self._pvalues[test] for test in reversed(SHARES)}
        numbers["contraction"] = np.where(np.array(self.names, str) == TARP, np.nan, self.contraction)
        ordered = {key: values[self.worst] for key, values in numbers.items()}
        return {"quantity": [self.names[column] for column in self.worst], **ordered}

    def shown(self, kind: str, quantities: str | Sequence[str] | None = None) -> list[int]:
        """The columns that a figure of this kind draws, worst first."""
        if quantities is not None:
            wanted = [quantities] if isinstance(quantities, str) else quantities
            chosen = {column for name in wanted for column in self._columns_of(name)}
            return [column for column in self.worst if column in chosen]
        if kind in ("recovery", "contraction"):
            return [column for column in self.worst if column < self.n_parameters]
        return [column for column in self.worst if kind != "coverage" or self.names[column] != TARP]

    @cached_property
    def _pvalues(self) -> dict[str, Floats]:
        return uniformity_pvalues(self.rank_array, self.n_draws)

    def _column(self, name: str) -> int:
        if name not in self.names:
            raise InputError(f"There is no quantity {name!r}. {suggestion(name, self.names)}")
        return self.names.index(name)

    def _columns_of(self, name: str) -> list[int]:
        return [i for i, label in enumerate(self.names) if label.startswith(f"{name}[")] or [self._column(name)]

    def _experiment(self, pipeline: Pipeline | None) -> Experiment:
        if pipeline is not None and self.seed is not None:
            return prepare(pipeline[0], pipeline[1], None, None, self.n_draws, self.seed)
        if self.experiment is None:
            raise InputError("This result does not hold its functions. Pass pipeline=Pipeline(simulate, fit).")
        return self.experiment
