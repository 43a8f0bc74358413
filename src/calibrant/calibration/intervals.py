"""How often credible intervals hold the truth.

Coverage is read off the randomised ranks, not off interpolated quantiles: the interpolated 95% interval of 99
exact draws covers only 93%. So one set of fits serves both ranks and coverage.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from calibrant.calibration import documents
from calibrant.calibration.driver import sbc
from calibrant.calibration.records import TARP
from calibrant.calibration.result import MOST_PANELS, SBCResult
from calibrant.calibration.run_findings import run_findings, truth_is_fixed
from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, counted, listing, require_floats
from calibrant.core.findings import Finding, worst_first
from calibrant.core.pipeline import FitData, LogLikelihood, Simulate
from calibrant.diagnostics.ranks import rank_coverage
from calibrant.io.archive import Savable
from calibrant.report.document import Document, Judged, Table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def coverage(
    simulate: Simulate,
    fit: FitData,
    log_likelihood: LogLikelihood | None = None,
    *,
    levels: Sequence[float] = (0.68, 0.95),
    **options: Any,
) -> "CoverageResult":
    """Measure how often central credible intervals hold the truth.

    Args:
        simulate: As in ``sbc``. If it draws the truth from the prior, right intervals have their nominal coverage.
            If it always returns the same truth, this measures frequentist coverage at that truth.
        fit: As in ``sbc``.
        log_likelihood: As in ``sbc``.
        levels: The intervals' probabilities.
        **options: Any keyword of ``sbc``, such as ``n_sims``, ``quantities``, ``n_jobs`` or ``rng``. By default
            ``n_draws`` is 99, or as many as the highest level needs.
    """
    checked = require_levels(levels)
    options.setdefault("n_draws", max(99, _draws_needed(max(checked))))
    return CoverageResult(sbc=sbc(simulate, fit, log_likelihood, **options), levels=checked)


def require_levels(levels: Sequence[float] | float) -> tuple[float, ...]:
    """Return the distinct levels, or refuse them."""
    values = require_floats("levels", levels).ravel()
    if not (0 < len(values) <= 1000 and ((values > 0) & (values <= 0.9998)).all()):
        raise InputError(f"levels must be probabilities above 0 and up to 0.9998, as in (0.68, 0.95), not {levels!r}.")
    return tuple(dict.fromkeys(values.tolist()))


def _draws_needed(level: float) -> int:
    """Enough that a draw lies at each end of the interval."""
    return math.ceil(2 / (1 - level) - 1e-6) - 1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CoverageResult(Judged, Savable):
    """The coverage of central intervals.

    Attributes:
        sbc: The ranks of the same fits, with their failures and settings.
        levels: The intervals' probabilities.
    """

    sbc: SBCResult
    levels: tuple[float, ...]

    @property
    def coverage(self) -> "pd.DataFrame":
        """The share of intervals that held the truth: a row per quantity, and a column per level."""
        import pandas as pd

        return pd.DataFrame(self._rates.T, pd.Index(self._names, name="quantity"), list(self.levels), copy=True)

    @property
    def stderr(self) -> "pd.Series[float]":
        """The binomial standard error of each nominal level."""
        import pandas as pd

        return pd.Series(self._errors, list(self.levels), name="stderr")

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """Intervals that miss their level by more than chance allows, and what weakens the run."""
        others = run_findings(self.sbc, from_prior=not truth_is_fixed(self.sbc))
        return worst_first([*self._coverage_findings(), *others, *self.sbc.extra_findings])

    def plot(self, quantities: str | Sequence[str] | None = None, max_panels: int = MOST_PANELS) -> "Figure":
        """Coverage less the level, at every level, with a panel per quantity."""
        return self.sbc.plot("coverage", quantities, max_panels)

    def document(self) -> Document:
        """The verdict, findings, figure and table."""
        outcome = {"pass": "reach their", "fail": "miss their", "inconclusive": "cannot be shown to reach their"}
        where = "at one fixed truth" if truth_is_fixed(self.sbc) else "from the prior"
        summary = (
            f"Intervals {outcome[self.verdict]} nominal coverage in {counted(self.sbc.n_sims, 'simulation')} {where}."
        )
        settings = documents.settings(self.sbc) | {"levels": list(self.levels)}
        tables = documents.failure_tables(self.sbc)
        if not self.sbc.n_sims:
            return Document("Coverage", summary, self.findings, (), tables, settings)
        columns, rows = np.divmod(np.argsort(self._pvalues.T, axis=None, kind="stable"), len(self.levels))
        cells: dict[str, Any] = {
            "quantity": [self._names[column] for column in columns],
            "level": np.array(self.levels)[rows],
            "coverage": self._rates[rows, columns],
            "stderr": self._errors[rows],
            "p": self._pvalues[rows, columns],
        }
        tables.insert(0, Table("coverage", "Coverage, worst first", cells))
        return Document("Coverage", summary, self.findings, [documents.picture(self.sbc, "coverage")], tables, settings)

    @cached_property
    def _names(self) -> list[str]:
        return [name for name in self.sbc.names if name != TARP]  # TARP is last

    @cached_property
    def _rates(self) -> Floats:
        return rank_coverage(self.sbc.counts[:, : len(self._names)], self.levels)

    @property
    def _errors(self) -> Floats:
        levels = np.array(self.levels)
        return np.asarray(np.sqrt(levels * (1 - levels) / (self.sbc.n_sims or np.nan)))

    @cached_property
    def _pvalues(self) -> Floats:
        """Two-sided binomial tests, with a partly covered rank rounded in the interval's favour."""
        from scipy.special import bdtr

        n_sims, levels = self.sbc.n_sims, np.array(self.levels)[:, None]
        held = self._rates * n_sims
        too_few = bdtr(np.ceil(held - 1e-9), n_sims, levels)
        too_many = bdtr(np.ceil(n_sims - held - 1e-9), n_sims, 1 - levels)
        return np.asarray(np.minimum(1, 2 * np.minimum(too_few, too_many)))

    def _coverage_findings(self) -> Iterator[Finding]:
        if not self.sbc.n_sims:
            return
        if self.sbc.ending == "stopped early":
            message = "The run stopped early because its ranks are not uniform, which distorts its coverage."
            yield Finding("stopped-early", "inconclusive", message, "See result.sbc, or run without stop_early.")
        if self.sbc.typical_kept < (needed := _draws_needed(max(self.levels))):
            message = f"The {100 * max(self.levels):g}% interval lies beyond the {self.sbc.typical_kept} ranked draws."
            yield Finding("level-unresolved", "inconclusive", message, f"It needs n_draws, and an ESS, of {needed}.")
        fixed, excess = truth_is_fixed(self.sbc), self._rates - np.array(self.levels)[:, None]
        rejected = self._pvalues <= self.sbc.level * len(self.sbc.names) / self._pvalues.size
        for code, wrong in (("under-coverage", rejected & (excess < 0)), ("over-coverage", rejected & (excess > 0))):
            if not wrong.any():
                continue
            row, column = np.unravel_index(np.where(wrong, self._pvalues, 2).argmin(), wrong.shape)
            name, rate, level = self._names[column], float(self._rates[row, column]), self.levels[row]
            message = f"{name}: the {100 * level:g}% interval held the truth in {rate:.1%} of simulations"
            message += f" (standard error {self._errors[row]:.1%})."
            if others := [self._names[i] for i in np.flatnonzero(wrong.any(axis=0)) if i != column]:
                message += f" The same goes for {listing(others)}."
            advice = _AT_A_FIXED_TRUTH if fixed else "result.sbc says how the posterior is wrong."
            harmless = fixed and code == "over-coverage"
            yield Finding(code, "note" if harmless else "fail", message, advice, name, rate, level)


_AT_A_FIXED_TRUTH = "Even right posteriors reach their level only on average over the prior, not at every truth."
