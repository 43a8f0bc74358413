"""Did this run compute its posterior well? The statistics of every variable, and what they add up to."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from calibrant.core.arrays import Array, Floats, Ints
from calibrant.core.draws import Draws, scalar_names
from calibrant.core.errors import InputError, counted
from calibrant.core.findings import Finding, worst_first
from calibrant.diagnostics.convergence.chain_findings import chain_findings
from calibrant.diagnostics.convergence.limits import Limits
from calibrant.diagnostics.convergence.sampler_findings import sampler_findings, sampler_statistics
from calibrant.diagnostics.convergence.summary import Summary
from calibrant.io.runs.arrays import Axes
from calibrant.io.runs.reading import read_run
from calibrant.report.document import Document, Judged, Picture, Table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_DEFAULT_LIMITS = Limits()
_MOST_ROWS_IN_ORDER = 40  # a longer table is cut short on the screen, so its worst rows go first
_CAPTIONS = {
    "trace": ("Traces", "The worst variables, draw by draw. Healthy chains overlap, and neither drift nor stick."),
    "chain_ranks": (
        "Ranks by chain",
        "Where each chain's draws rank among all the draws. Healthy chains are flat; a slope is a shifted chain, "
        "and a hump or a bowl is a narrow or a wide one.",
    ),
    "autocorrelation": ("Autocorrelation", "How long each chain remembers. Healthy curves soon fall to zero."),
    "pairs": (
        "Pairs",
        "The worst variables against each other. Divergences that gather in one place mark what the sampler "
        "cannot explore, such as the neck of a funnel.",
    ),
    "energy": (
        "Energy",
        "The spread of the energy, and of its change in one draw. If the changes are much narrower, the sampler "
        "is slow to reach the tails.",
    ),
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Diagnosis(Judged):
    """The checks of one run.

    Attributes:
        shapes: Each variable's shape, without its chain and draw axes.
        statistics: An array for each column of ``table``, with an entry for each of ``names``.
        chain_names: What the source calls each chain: a file, a label, or a position counted from 0.
        chains: An array for each sampler statistic, with an entry for each chain.
        findings: What is wrong or was not checked, worst first.
        n_draws: Draws in each chain.
        limits: What the run was held to.
        draws: The draws, for the figures of a report. They are not saved with the diagnosis.
    """

    shapes: Mapping[str, tuple[int, ...]]
    statistics: Mapping[str, Floats]
    chain_names: tuple[str, ...]
    chains: Mapping[str, Array]
    findings: tuple[Finding, ...]
    n_draws: int
    limits: Limits
    draws: Draws | None = field(default=None, metadata={"stored": False})

    @property
    def n_chains(self) -> int:
        """The number of chains."""
        return len(self.chain_names)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A label for each scalar: ``"mu"``, ``"theta[0]"``, ..."""
        return tuple(label for name, shape in self.shapes.items() for label in scalar_names(name, shape))

    @cached_property
    def table(self) -> "pd.DataFrame":
        """A row per scalar: mean, sd, q2.5, q50, q97.5, rhat, ess_bulk, ess_tail, mcse and pareto_k."""
        import pandas as pd

        return pd.DataFrame(dict(self.statistics), index=pd.Index(self.names, name="variable"))

    def estimates(self, variables: Iterable[str]) -> dict[str, Floats]:
        """The columns that a fit's report shows, with a row for each scalar of these variables."""
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes.values()])
        rows = dict(zip(self.shapes, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        chosen = np.concatenate([np.empty(0, int), *(rows[name] for name in variables)])
        shown = ("mean", "sd", "q2.5", "q50", "q97.5", "rhat", "ess_bulk")
        return {statistic: self.statistics[statistic][chosen] for statistic in shown}

    def with_findings(self, extra: Iterable[Finding]) -> "Diagnosis":
        """A copy with more findings, which count towards its verdict."""
        return replace(self, findings=worst_first([*self.findings, *extra]))

    def check(self, strict: bool = False) -> "Diagnosis":
        """Return this diagnosis. With ``strict``, raise ``CheckError`` unless its verdict is a pass."""
        if strict:
            self.require_pass()
        return self

    def worst(self) -> Ints:
        """Positions in ``names``, worst first: those that findings name, then by how far each is from its limits."""
        statistics = self.statistics
        with np.errstate(all="ignore"):
            shortfall = (
                self.limits.ess_per_chain * self.n_chains / np.fmin(statistics["ess_bulk"], statistics["ess_tail"])
            )
            badness = np.fmax(shortfall, (statistics["rhat"] - 1) / (self.limits.rhat - 1))
        positions = {name: position for position, name in enumerate(self.names)}
        blamed = [found.variable for found in self.findings if found.severity in ("fail", "warning")]
        first = [positions[name] for name in blamed if name in positions]
        return np.array(list(dict.fromkeys([*first, *np.argsort(-badness, kind="stable").tolist()])))

    def document(self) -> Document:
        """The verdict, findings, figures of the worst variables, and tables."""
        is_long = len(self.names) > _MOST_ROWS_IN_ORDER
        rows = self.worst() if is_long else np.arange(len(self.names))
        columns = {name: values[rows] for name, values in self.statistics.items()}
        note = "Worst first. " * is_long + "Indices count from 0." * any(self.shapes.values())
        tables = [Table("variables", "Variables", {"variable": [self.names[row] for row in rows], **columns}, note)]
        if self.chains:
            tables.append(Table("chains", "Chains", {"chain": self.chain_names, **self.chains}))
        limits = {f"{name}_limit": value for name, value in asdict(self.limits).items()}
        settings = {"n_chains": self.n_chains, "n_draws": self.n_draws, **limits}
        return Document("Diagnosis of a run", self._summary(), self.findings, self._pictures(), tables, settings)

    def _summary(self) -> str:
        opening = {
            "pass": "Nothing suggests that the run failed to converge.",
            "fail": "Do not rely on these draws yet.",
            "inconclusive": "The checks cannot tell whether the run is right.",
        }[self.verdict]
        rhat, size = self.statistics["rhat"], np.fmin(self.statistics["ess_bulk"], self.statistics["ess_tail"])
        checked = ~np.isnan(rhat)
        extent = f"{counted(self.n_chains, 'chain')} of {counted(self.n_draws, 'draw')}"
        text = f"{opening} Checked {checked.sum():,} of {counted(rhat.size, 'variable')}, in {extent}."
        if checked.any():
            text += (
                f" The largest R-hat is {rhat[checked].max():.3f}, and the smallest ESS {np.fmin.reduce(size):,.0f}."
            )
        return text if "divergences" in self.chains else f"{text} The run has no record of divergences."

    def _pictures(self) -> list[Picture]:
        if self.draws is None or np.isnan(self.statistics["rhat"]).all():
            return []
        keys = ["trace", "chain_ranks", "autocorrelation"]
        keys += ["pairs"] * int(np.count_nonzero(~np.isnan(self.statistics["rhat"])) > 1)
        keys += ["energy"] * int(np.isfinite(self.chains.get("ebfmi", np.nan)).any())
        return [Picture(key, *_CAPTIONS[key], partial(self._draw, key)) for key in keys]

    def _draw(self, key: str) -> "Figure":
        from calibrant.diagnostics.plots import chains

        figure: Figure = getattr(chains, f"plot_{key}")(self)
        return figure


def diagnose(
    source: object,
    *,
    variables: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] = (),
    axes: Axes | None = None,
    n_warmup: int = 0,
    max_tree_depth: int | None = None,
    limits: Limits = _DEFAULT_LIMITS,
) -> Diagnosis:
    """Check whether a run converged, and say in words what is wrong if it did not.

    Args:
        source: Draws from any sampler, in any form that ``read_draws`` takes.
        variables: The variables to check. By default, all.
        exclude: Variables to leave out.
        axes: What the first axes of bare arrays are, if not ``"chain,draw"``: ``"draw,chain"`` or ``"draw"``.
        n_warmup: Draws at the start of each chain to set aside, beyond any that the source marks as warm-up.
        max_tree_depth: The sampler's limit, if the source does not record it.
        limits: What the run must meet.

    Returns:
        The verdict, the findings, and a table of statistics with a row for each scalar.

    Raises:
        InputError: If the source cannot be read, or could be read in more than one way.
    """
    if not isinstance(limits, Limits):
        raise InputError(f"limits must be a calibrant.diagnostics.Limits, such as Limits(rhat=1.05), not {limits!r}.")
    run = read_run(source, variables, exclude, axes, n_warmup, max_tree_depth)
    draws = run.draws
    chain_names = run.chain_names or tuple(map(str, range(draws.n_chains)))
    summary, chains = Summary(draws, chain_names, limits.rhat), sampler_statistics(draws)
    findings = [*run.findings, *sampler_findings(summary, chains, limits), *chain_findings(summary, limits)]
    if run.counts_from_one and any("[" in found.message for found in findings):
        message = "Indices count from 0 here and from 1 in the source, so x[0] is the source's x[1]."
        findings.append(Finding("indices-from-zero", "note", message))
    return Diagnosis(
        shapes={name: values.shape[2:] for name, values in draws.variables.items()},
        statistics=summary.statistics,
        chain_names=chain_names,
        chains=chains,
        findings=worst_first(findings),
        n_draws=draws.n_draws,
        limits=limits,
        draws=draws,
    )
