"""Did this run compute its posterior well? The statistics of every variable, and what they add up to."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from calibrant.core.arrays import Array, Floats
from calibrant.core.draws import Draws, scalar_names
from calibrant.core.findings import Finding, worst_first
from calibrant.diagnostics.convergence.chain_findings import chain_findings
from calibrant.diagnostics.convergence.limits import Limits
from calibrant.diagnostics.convergence.sampler_findings import sampler_findings, sampler_statistics
from calibrant.diagnostics.convergence.summary import Summary
from calibrant.report.document import Document, Judged, Table

if TYPE_CHECKING:
    import pandas as pd

_DEFAULT_LIMITS = Limits()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Diagnosis(Judged):
    """The checks of one run.

    Attributes:
        shapes: Each variable's shape, without its chain and draw axes.
        statistics: An array for each column of ``table``, with an entry for each of ``names``.
        chains: An array for each sampler statistic, with an entry for each chain.
        findings: What is wrong or was not checked, worst first.
        n_chains: The number of chains.
        n_draws: Draws in each chain.
        limits: What the run was held to.
        draws: The draws, for the figures of a report. They are not saved with the diagnosis.
    """

    shapes: Mapping[str, tuple[int, ...]]
    statistics: Mapping[str, Floats]
    chains: Mapping[str, Array]
    findings: tuple[Finding, ...]
    n_chains: int
    n_draws: int
    limits: Limits
    draws: Draws | None = field(default=None, metadata={"stored": False})

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A label for each scalar: ``"mu"``, ``"theta[0]"``, ..."""
        return tuple(label for name, shape in self.shapes.items() for label in scalar_names(name, shape))

    @cached_property
    def table(self) -> "pd.DataFrame":
        """A row per scalar: mean, sd, q2.5, q50, q97.5, rhat, ess_bulk, ess_tail, mcse and pareto_k."""
        import pandas as pd

        return pd.DataFrame(dict(self.statistics), index=pd.Index(self.names, name="variable"))

    def with_findings(self, extra: Iterable[Finding]) -> "Diagnosis":
        """A copy with more findings, which count towards its verdict."""
        return replace(self, findings=worst_first([*self.findings, *extra]))

    def check(self, strict: bool = False) -> "Diagnosis":
        """Return this diagnosis. With ``strict``, raise ``CheckError`` unless its verdict is a pass."""
        if strict:
            self.require_pass()
        return self

    def document(self) -> Document:
        """The verdict, findings, figures of the worst variables, and tables."""
        table = Table("variables", "Variables", {"variable": self.names, **self.statistics})
        return Document("Diagnosis", self.verdict, self.findings, tables=[table], settings=asdict(self.limits))


def diagnose(source: object, *, limits: Limits = _DEFAULT_LIMITS) -> Diagnosis:
    """Check whether a run converged."""
    draws = source if isinstance(source, Draws) else Draws(source)
    summary, chains = Summary(draws, limits.rhat), sampler_statistics(draws)
    findings = [*sampler_findings(summary, chains, limits), *chain_findings(summary, limits)]
    return Diagnosis(
        shapes={name: values.shape[2:] for name, values in draws.variables.items()},
        statistics=summary.statistics,
        chains=chains,
        findings=worst_first(findings),
        n_chains=draws.n_chains,
        n_draws=draws.n_draws,
        limits=limits,
        draws=draws,
    )
