"""Findings are data. Warnings, text, JSON, HTML, exit codes and test failures all render the same ones."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from calibrant.core.errors import CalibrantError, CalibrantWarning

Verdict: TypeAlias = Literal["pass", "fail", "inconclusive"]
Severity: TypeAlias = Literal["fail", "inconclusive", "warning", "not checked", "note"]

SEVERITIES: tuple[Severity, ...] = ("fail", "inconclusive", "warning", "not checked", "note")


@dataclass(frozen=True)
class Finding:
    """One thing that a check found. Only the severities "fail" and "inconclusive" change a verdict.

    Attributes:
        code: A stable name in kebab case, such as ``"high-rhat"``.
        severity: How much it matters.
        message: What was seen, in plain words and with the numbers.
        advice: What to do about it.
        variable: The worst variable concerned, if any.
        value: The statistic for that variable.
        limit: The limit that the statistic was held to.
    """

    code: str
    severity: Severity
    message: str
    advice: str = ""
    variable: str | None = None
    value: float | None = None
    limit: float | None = None

    def __str__(self) -> str:
        return f"[{self.severity}] {self.message} {self.advice}".rstrip()


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Sort by severity, keeping the order within each."""
    return tuple(sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)))


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    """The verdict that these findings add up to."""
    severities = {finding.severity for finding in findings}
    if "fail" in severities:
        return "fail"
    return "inconclusive" if "inconclusive" in severities else "pass"


def serious(findings: Iterable[Finding]) -> list[Finding]:
    """Those that keep a verdict from being a pass."""
    return [finding for finding in findings if finding.severity in ("fail", "inconclusive")]


def warn_of(findings: Sequence[Finding], stacklevel: int = 2) -> None:
    """Issue the findings, if there are any, as one warning. By default it points at the line that called the caller."""
    if findings:
        warnings.warn("\n".join(map(str, findings)), CalibrantWarning, stacklevel=stacklevel + 1)


class CheckError(CalibrantError):
    """A strict check did not pass. ``findings`` says why."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__(tuple(findings))
        self.findings = tuple(findings)

    def __str__(self) -> str:
        return "\n".join([f"The verdict is {verdict_of(self.findings)!r}.", *map(str, self.findings)])
