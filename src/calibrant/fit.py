"""What every fit can do, whichever model it came from."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from calibrant.core.draws import Draws
from calibrant.core.errors import CalibrantWarning
from calibrant.core.findings import Finding
from calibrant.diagnostics.diagnosis import Diagnosis
from calibrant.report.document import Judged

if TYPE_CHECKING:
    import pandas as pd
    import xarray
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(Judged):
    """A posterior, with the record of how it was computed.

    Attributes:
        draws: The posterior draws, each ``(chain, draw, ...)``.
        diagnosis: The checks of the computation alone. ``check`` adds those of the model.
        engine: The engine that ran.
        engine_reason: Why that engine ran.
        seed: Passing this as ``rng`` repeats the fit.
    """

    draws: Draws
    diagnosis: Diagnosis
    engine: str
    engine_reason: str
    seed: int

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

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a netCDF file that ``calibrant.load`` and ArviZ open."""
        from calibrant.io.archive import write_archive

        return write_archive(self, path)

    def warn_unless_converged(self) -> None:
        """Issue the findings that stop the computation from passing as a warning, on the user's line."""
        serious = [str(found) for found in self.diagnosis.findings if found.severity in ("fail", "inconclusive")]
        if serious:
            warnings.warn("\n".join(serious), CalibrantWarning, stacklevel=3)

    @cached_property
    def _checks(self) -> Diagnosis:
        return self.diagnosis.with_findings(self._model_findings())

    def _model_findings(self) -> Sequence[Finding]:
        return ()

    def _settings(self) -> dict[str, Any]:
        """The settings that every fit's document lists."""
        return {
            "engine": self.engine,
            "engine_reason": self.engine_reason,
            "n_chains": self.draws.n_chains,
            "n_draws": self.draws.n_draws,
            "seed": self.seed,
        }
