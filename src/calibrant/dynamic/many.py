"""Many series from one long table, each with a posterior of its own."""

import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from calibrant.core.errors import CalibrantError, CalibrantWarning, InputError, counted, listing, suggestion
from calibrant.core.findings import Finding, worst_first
from calibrant.core.rng import RngLike, as_seed, stream
from calibrant.core.threads import map_threads
from calibrant.dynamic.fit import DynamicFit
from calibrant.dynamic.observations.base import Observation
from calibrant.dynamic.observations.effects import plain_label
from calibrant.dynamic.observations.series import Series, refuse_steps
from calibrant.dynamic.posterior import sample_posterior
from calibrant.dynamic.prior import JointPrior, read_series
from calibrant.dynamic.reporting import constant_columns, path_columns, pictures
from calibrant.io.archive import Savable
from calibrant.report.document import Document, Judged, Table
from calibrant.report.progress import progress_bar

if TYPE_CHECKING:
    import pandas as pd

MAX_SERIES = 100_000
_MOST_PICTURED = 12


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DynamicFits(Judged, Savable, Mapping[Any, DynamicFit]):
    """A fit for each series, by its label.

    Attributes:
        labels: The series that were fitted, in the table's order.
        fits: Their fits.
        failures: A finding for each series that could not be fitted.
        unfinished: The series that Ctrl-C left unfitted.
        seed: Passing this as ``rng`` repeats the fits.
    """

    labels: tuple[Any, ...]
    fits: tuple[DynamicFit, ...]
    failures: tuple[Finding, ...]
    unfinished: tuple[Any, ...] = ()
    seed: int

    @cached_property
    def findings(self) -> Sequence[Finding]:
        """The findings of every fit's ``check``, each with its series."""
        own = [_in_series(label, finding) for label, fit in self.items() for finding in fit.findings]
        if self.unfinished:
            message = f"The run was interrupted before it had fitted {listing(self.unfinished)}."
            advice = f"Fit the series in the result's unfinished, with rng={self.seed}."
            own.append(Finding("interrupted", "inconclusive", message, advice))
        return worst_first([*self.failures, *own])

    def summary(self) -> "pd.DataFrame":
        """A row per series and hyperparameter or shared parameter."""
        import pandas as pd

        return pd.DataFrame(self._stacked(constant_columns))

    def paths(self) -> "pd.DataFrame":
        """A row per series, varying parameter and step."""
        import pandas as pd

        return pd.DataFrame(self._stacked(path_columns))

    def document(self) -> Document:
        """The verdict, findings, the paths of the first series, and tables of all."""
        verdicts = [fit.verdict for fit in self.fits]
        overview = {"series": _shown(self.labels), "steps": [len(fit.series) for fit in self.fits], "verdict": verdicts}
        shown = [
            replace(pictures(self[label])[0], key=f"series-{number}", title=f"Series {label}")
            for number, label in enumerate(self.labels[:_MOST_PICTURED], start=1)
        ]
        n_series = len(self) + len(self.failures) + len(self.unfinished)
        return Document(
            "Time-varying parameters",
            f"{verdicts.count('pass'):,} of {n_series:,} series passed their checks.",
            self.findings,
            shown,
            [
                Table("series", "Series", overview),
                Table("constants", "Hyperparameters and shared parameters", self._stacked(constant_columns)),
                Table("paths", "Paths", self._stacked(path_columns)),
            ],
            {"seed": self.seed},
        )

    def _stacked(self, columns_of: Callable[[DynamicFit], Mapping[str, Any]]) -> dict[str, Any]:
        parts = [columns_of(fit) for fit in self.fits]
        series = np.repeat(np.array(_shown(self.labels), dtype=object), [len(part["variable"]) for part in parts])
        return {"series": series} | {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    @cached_property
    def _by_label(self) -> dict[Any, DynamicFit]:
        return dict(zip(self.labels, self.fits, strict=True))

    def __getitem__(self, label: Any) -> DynamicFit:
        if label not in self._by_label:
            raise KeyError(f"There is no fit for {label!r}. The series are {listing(map(repr, self.labels))}.")
        return self._by_label[label]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.labels)

    def __len__(self) -> int:
        return len(self.labels)


def infer_many(
    table: "pd.DataFrame | Mapping[str, Any]",
    prior: JointPrior,
    model: Observation,
    *,
    by: str | Sequence[str],
    times: str | None = None,
    n_chains: int = 4,
    n_draws: int | None = None,
    n_warmup: int | None = None,
    n_jobs: int = 1,
    progress: bool = True,
    rng: RngLike = None,
) -> DynamicFits:
    """Fit each series of a long table on its own. They share a prior, but no parameters.

    A series' draws depend on the seed and its label, and not on the other series or on ``n_jobs``.
    Ctrl-C returns the series that are done.

    Args:
        table: A row per step, with the model's columns.
        prior: The prior of each series.
        model: The observation model.
        by: The column that names each row's series, or several columns.
        times: The column of times, by which each series is sorted. Without it, rows are steps in order.
        n_chains: Chains for each series.
        n_draws: Draws in each chain. By default a run goes on until its checks pass.
        n_warmup: Warm-up steps.
        n_jobs: Series to fit at once; -1 for one per core.
        progress: Show a bar.
        rng: A seed or a generator.
    """
    seed, everything = as_seed(rng), _split(table, prior, model, [by] if isinstance(by, str) else list(by), times)

    outcomes: dict[Any, DynamicFit | CalibrantError] = {}

    def fit(label: Any) -> None:
        series, own_rng = everything[label], stream(seed, zlib.crc32(ascii(label).encode()))
        try:
            posterior = sample_posterior(
                series, prior, model, n_chains=n_chains, n_draws=n_draws, n_warmup=n_warmup, rng=own_rng
            )
            outcomes[label] = DynamicFit(**posterior._asdict(), series=series, prior=prior, observation=model)
        except CalibrantError as error:
            outcomes[label] = error
        advance()

    longest_first = sorted(everything, key=lambda label: -len(everything[label]))  # so that threads end together
    try:
        with progress_bar("Fitting series", len(everything), progress) as advance:
            map_threads(fit, longest_first, n_jobs)
    except KeyboardInterrupt:
        if not outcomes:
            raise
    return _gather({label: outcomes.get(label) for label in everything}, seed)


def _gather(outcomes: Mapping[Any, DynamicFit | CalibrantError | None], seed: int) -> DynamicFits:
    """Sort fits from failures, and warn of whatever did not pass."""
    fits = {label: outcome for label, outcome in outcomes.items() if isinstance(outcome, DynamicFit)}
    errors = {label: outcome for label, outcome in outcomes.items() if isinstance(outcome, CalibrantError)}
    if not fits:
        raise next(iter(errors.values()))
    if unfinished := tuple(label for label, outcome in outcomes.items() if outcome is None):
        message = f"The run was interrupted after {len(outcomes) - len(unfinished):,} of {len(outcomes):,} series."
        warnings.warn(message, CalibrantWarning, stacklevel=3)
    if doubtful := [*errors, *(label for label, fit in fits.items() if not fit.diagnosis.passed)]:
        message = f"{counted(len(doubtful), 'series', 'series')} did not converge or failed: {listing(doubtful)}."
        warnings.warn(f"{message} The result's findings say why.", CalibrantWarning, stacklevel=3)
    failures = tuple(
        _in_series(label, Finding("series-not-fitted", "fail", "It could not be fitted.", str(error)))
        for label, error in errors.items()
    )
    return DynamicFits(
        labels=tuple(fits), fits=tuple(fits.values()), failures=failures, unfinished=unfinished, seed=seed
    )


def _split(table: Any, prior: JointPrior, model: Observation, by: list[str], times: str | None) -> dict[Any, Series]:
    """Every series, checked before any is fitted."""
    import pandas as pd

    if not isinstance(table, pd.DataFrame | Mapping) or not by or not isinstance(times, str | None):
        raise InputError("infer_many takes a DataFrame with a row per step, and column names for by and times.")
    frame = pd.DataFrame(table).reset_index(drop=True)
    for name in by if times is None else [*by, times]:
        if name not in frame.columns:
            raise InputError(f"The table has no column {name!r}. {suggestion(name, list(map(str, frame.columns)))}")
    refuse_steps(frame[by].isna().any(axis=1).to_numpy(), "The series has no label", "Fill it in or drop the row.")
    groups, everything = frame.groupby(by, sort=False, observed=True), {}
    if not 1 <= groups.ngroups <= MAX_SERIES:
        raise InputError(f"The table has {groups.ngroups:,} series. It can have from 1 to {MAX_SERIES:,}.")
    for key, rows in groups:
        label = plain_label(key[0]) if len(by) == 1 else tuple(map(plain_label, key))
        try:
            everything[label] = read_series(rows if times is None else rows.sort_values(times), prior, model, times)
        except InputError as error:
            raise InputError(f"Series {label}: {error}") from None
    return everything


def _in_series(label: Any, finding: Finding) -> Finding:
    return replace(finding, message=f"Series {label}: {finding.message}")


def _shown(labels: Sequence[Any]) -> list[Any]:
    return [", ".join(map(str, label)) if isinstance(label, tuple) else label for label in labels]
