"""What every fit can do, whichever model it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from calibrant.core.draws import Draws
from calibrant.core.findings import Finding, serious, warn_of
from calibrant.diagnostics.diagnosis import Diagnosis
from calibrant.io.archive import Savable
from calibrant.report.document import Judged

if TYPE_CHECKING:
    import pandas as pd
    import xarray
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(Judged, Savable):
    """A posterior, with the record of how it was computed.

    Attributes:
        draws: The posterior draws, each ``(chain, draw, ...)``.
        diagnosis: The checks of the computation alone. ``check`` adds those of the model.
        engine: The engine that ran.
        engine_reason: Why that engine ran.
        seed: Passing this as ``rng`` repeats the fit.
        saved_findings: In a loaded fit, what the checks of the model found before it was saved.
    """

    draws: Draws
    diagnosis: Diagnosis
    engine: str
    engine_reason: str
    seed: int
    # The checks may need the user's functions, which a file does not keep, so they are not run again.
    saved_findings: tuple[Finding, ...] | None = field(default=None, metadata={"stored_from": "_found_in_model"})

    def check(self, strict: bool = False) -> Diagnosis:
        """Check that the run converged and that the model suits the data.

        Args:
            strict: Raise ``CheckError`` unless the verdict is a pass.
        """
        if strict:
            self._checks.require_pass()
        return self._checks

    @property
    def findings(self) -> Sequence[Finding]:
        """The findings of ``check``."""
        return self._checks.findings

    def summary(self) -> "pd.DataFrame":
        """A row per scalar: mean, sd, quantiles and convergence statistics."""
        return self.diagnosis.table

    def calibrate(self) -> Judged:
        """Simulate data like these from the prior, fit them in the same way, and test the results."""
        raise NotImplementedError

    def plot(self) -> "Figure":
        """The posterior, with its bands."""
        raise NotImplementedError

    def to_datatree(self) -> "xarray.DataTree":
        """The draws and sampler statistics, as ArviZ takes them."""
        return self.draws.to_datatree()

    def warn_unless_converged(self) -> None:
        """Issue the findings that stop the computation from passing as a warning, on the user's line."""
        warn_of(serious(self.diagnosis.findings), stacklevel=3)

    @cached_property
    def _checks(self) -> Diagnosis:
        return self.diagnosis.with_findings(self._found_in_model)

    @cached_property
    def _found_in_model(self) -> tuple[Finding, ...]:
        return tuple(self._model_findings()) if self.saved_findings is None else self.saved_findings

    def _model_findings(self) -> Sequence[Finding]:
        return ()

    @property
    def headline(self) -> str:
        """The verdict as the sentence that opens a report."""
        return {
            "pass": "The fit passed its checks.",
            "fail": "Do not rely on this fit yet.",
            "inconclusive": "The checks cannot tell whether this fit is right.",
        }[self.verdict]

    def _settings(self) -> dict[str, Any]:
        """The settings that every fit's document lists."""
        return {
            "engine": self.engine,
            "engine_reason": self.engine_reason,
            "n_chains": self.draws.n_chains,
            "n_draws": self.draws.n_draws,
            "seed": self.seed,
        }
