"""Assertions for users' own test suites. A failure's message is the list of findings."""

from typing import Any

from calibrant.calibration.driver import sbc
from calibrant.calibration.result import SBCResult
from calibrant.core.errors import InputError
from calibrant.core.findings import CheckError
from calibrant.core.pipeline import Pipeline
from calibrant.diagnostics.diagnosis import Diagnosis, diagnose
from calibrant.report.document import Judged

__tracebackhide__ = True  # pytest then shows the user's line, not ours

_TEST_DEFAULTS: dict[str, Any] = {"alpha": 0.001, "rng": 0, "progress": False, "stop_early": True}


def assert_calibrated(*pipeline: Any, **options: Any) -> SBCResult:
    """Raise ``AssertionError`` unless simulation-based calibration passes. An inconclusive run does not.

    Args:
        *pipeline: ``simulate``, ``fit`` and perhaps ``log_likelihood``; or a ``Pipeline``; or a finished result.
        **options: Any keyword of ``sbc``. So that a test repeats, and rarely fails by chance, the defaults here
            are ``rng=0``, ``alpha=0.001``, ``stop_early=True`` and ``progress=False``.

    Returns:
        The result, for further assertions.
    """
    first: Any = pipeline[0] if len(pipeline) == 1 else None
    if isinstance(first, Judged):
        _refuse_options(options)
        result: Any = first
    else:
        result = sbc(*(first if isinstance(first, Pipeline) else pipeline), **(_TEST_DEFAULTS | options))
    _assert_passed(result)
    return result  # type: ignore[no-any-return]


def assert_converged(source: object, **options: Any) -> Diagnosis:
    """Raise ``AssertionError`` unless a run's diagnosis passes. An inconclusive one does not.

    Args:
        source: Anything that ``diagnose`` takes, a fit of this library, or a ``Diagnosis``.
        **options: Any keyword of ``diagnose``.

    Returns:
        The diagnosis, for further assertions.
    """
    if isinstance(source, Diagnosis):
        _refuse_options(options)
    diagnosis = source if options else getattr(source, "diagnosis", source)
    diagnosis = diagnosis if isinstance(diagnosis, Diagnosis) else diagnose(source, **options)
    _assert_passed(diagnosis)
    return diagnosis


def _refuse_options(options: dict[str, Any]) -> None:
    if options:
        raise InputError(f"A finished result cannot take {', '.join(options)}. Pass that to the call that made it.")


def _assert_passed(result: Judged) -> None:
    if not result.passed:
        raise AssertionError(str(CheckError(result.findings)))
