"""A result and the calibration of its analysis, under one verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from calibrant.core.findings import Finding, worst_first
from calibrant.report.document import Document, Judged


@dataclass(frozen=True, eq=False, repr=False)
class Calibrated(Judged):
    """What ``--calibrate`` prints."""

    result: Judged
    calibration: Judged

    @property
    def findings(self) -> Sequence[Finding]:
        return worst_first([*self.result.findings, *self.calibration.findings])

    def document(self) -> Document:
        own, tested = self.result.document(), self.calibration.document()
        return replace(
            own,
            summary=f"{own.summary} {tested.summary}",
            findings=self.findings,
            pictures=[*own.pictures, *(replace(one, key=f"calibration_{one.key}") for one in tested.pictures)],
            tables=[*own.tables, *(replace(one, key=f"calibration_{one.key}") for one in tested.tables)],
            settings={**own.settings, "calibration": dict(tested.settings)},
        )
