"""Geweke's (2004) test that one step of a sampler leaves the posterior unchanged.

There are two ways to draw parameters and data together: from the prior, or by taking turns between the step and
new data. They agree only if the step is exact. Each chain starts from the prior, so it needs no warm-up, and the
chains are independent, so the spread of their means gives standard errors that hold under any autocorrelation.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from calibrant.calibration.experiment import Quantity, checked_quantities, require_function
from calibrant.calibration.posterior import UnusableError, as_numbers, read_truth
from calibrant.calibration.scoring import without_rounding_noise
from calibrant.core.arrays import Array, Floats
from calibrant.core.draws import scalar_names
from calibrant.core.errors import InputError, counted, listing, require_count
from calibrant.core.findings import Finding, Severity, worst_first
from calibrant.core.pipeline import LogLikelihood, Simulate
from calibrant.core.rng import RngLike, as_seed, stream
from calibrant.diagnostics.ranks import centred_ranks
from calibrant.diagnostics.uniformity import require_alpha
from calibrant.io.archive import Savable
from calibrant.report.document import Document, Judged, Table
from calibrant.report.progress import progress_bar

if TYPE_CHECKING:
    import pandas as pd

Resimulate = Callable[[Mapping[str, Any], np.random.Generator], Any]
Step = Callable[[Mapping[str, Any], Any, np.random.Generator], Mapping[str, Any]]

_MOST_PAIRED = 10  # parameters whose pairs are compared too
_MOST_VALUES = 100_000_000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GewekeResult(Judged, Savable):
    """The differences between the chains and the prior.

    Attributes:
        names: The quantity in each comparison.
        features: What is compared, on the quantity's ranks: "location", "spread" or a pair's "dependence".
        differences: The chains' mean less the prior's.
        errors: Their standard errors.
        notes: Findings on the run itself.
        n_chains: The number of chains.
        n_steps: Steps in each.
        alpha: The false-alarm rate of the verdict.
        seed: Passing this as ``rng`` repeats the run.
    """

    names: tuple[str, ...]
    features: tuple[str, ...]
    differences: Floats
    errors: Floats
    notes: tuple[Finding, ...]
    n_chains: int
    n_steps: int
    alpha: float
    seed: int

    @cached_property
    def z_scores(self) -> Floats:
        """Each difference in standard errors; 0 for a constant."""
        return self.differences / np.where(self.errors > 0, self.errors, np.inf)

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """The worst difference that chance does not explain, and what weakens the run."""
        columns, level = self._columns, self.alpha / max(1, len(self.names))
        failed = [name for name, pvalue in zip(columns["quantity"], columns["p"], strict=True) if pvalue <= level]
        if not failed:
            return worst_first(self.notes)
        z_score = float(columns["z"][0])
        message = (
            f"{failed[0]}: its {columns['feature'][0]} in the chains is {abs(z_score):.1f} standard errors "
            f"{'above' if z_score > 0 else 'below'} that in the prior."
        )
        if others := list(dict.fromkeys(failed))[1:]:
            message += f" Also wrong: {listing(others)}."
        advice = "Check the step's conditionals and acceptance ratio, and that resimulate matches simulate."
        wrong = Finding("wrong-step", "fail", message, advice, failed[0], float(columns["p"][0]), level)
        return worst_first([wrong, *self.notes])

    @property
    def table(self) -> "pd.DataFrame":
        """A row per comparison, worst first: difference, stderr, z and an uncorrected p-value."""
        import pandas as pd

        return pd.DataFrame(self._columns).set_index(["quantity", "feature"])

    def document(self) -> Document:
        """The verdict, findings and table."""
        outcome = {"pass": "agree", "fail": "disagree", "inconclusive": "cannot be shown to agree"}[self.verdict]
        summary = f"{counted(self.n_chains, 'chain')} of {counted(self.n_steps, 'step')} {outcome} with the prior."
        tables = [Table("comparisons", "Comparisons, worst first", self._columns)] if self.names else []
        settings = {key: getattr(self, key) for key in ("n_chains", "n_steps", "alpha", "seed")}
        return Document("Geweke test", summary, self.findings, (), tables, settings)

    @cached_property
    def _columns(self) -> dict[str, Any]:
        from scipy.special import stdtr

        order = np.argsort(-np.abs(self.z_scores), kind="stable")
        return {
            "quantity": [self.names[row] for row in order],
            "feature": [self.features[row] for row in order],
            "difference": self.differences[order],
            "stderr": self.errors[order],
            "z": self.z_scores[order],
            "p": 2 * stdtr(self.n_chains - 1, -np.abs(self.z_scores[order])),
        }


def geweke(
    simulate: Simulate,
    resimulate: Resimulate,
    step: Step,
    log_likelihood: LogLikelihood | None = None,
    *,
    n_chains: int = 100,
    n_steps: int = 100,
    alpha: float = 0.01,
    quantities: Mapping[str, Quantity] | None = None,
    progress: bool = True,
    rng: RngLike = None,
) -> GewekeResult:
    """Test that one step of a sampler is exact. Small data sets give the most power.

    Args:
        simulate: ``simulate(rng) -> (params, data)``, from the prior, as in ``sbc``.
        resimulate: ``resimulate(params, rng) -> data``: new data for these parameters.
        step: ``step(params, data, rng) -> params``: one step of the sampler, with its tuning fixed.
        log_likelihood: ``log_likelihood(params, data)``, compared as one more quantity.
        n_chains: Independent chains, at least 20.
        n_steps: Steps in each. As many draws are taken from the prior as from all the chains.
        alpha: The chance that an exact step fails, over all comparisons together.
        quantities: More to compare, as in ``sbc``.
        progress: Show a progress bar.
        rng: The seed.
    """
    require_function(simulate, "simulate", "rng")
    require_function(resimulate, "resimulate", "params", "rng")
    require_function(step, "step", "params", "data", "rng")
    derived, seed = checked_quantities(quantities, log_likelihood), as_seed(rng)
    n_chains, n_steps = require_count("n_chains", n_chains, least=20), require_count("n_steps", n_steps, least=2)
    settings: dict[str, Any] = {"n_chains": n_chains, "n_steps": n_steps, "alpha": require_alpha(alpha), "seed": seed}
    try:
        watch = _Watch(*read_truth(simulate(stream(seed))), derived)
        require_count("n_chains x n_steps x scalars", n_chains * n_steps * len(watch.names), most=_MOST_VALUES)
        prior, chains = np.empty((2, len(watch.names), n_chains, n_steps))
        with progress_bar("Stepping", n_chains, progress) as advance:
            for chain in range(n_chains):
                generator = stream(seed, chain)
                params, data = simulate(generator)
                for turn in range(n_steps):
                    prior[:, chain, turn] = watch.values(*simulate(generator), "simulate")
                    params = step(params, data, generator)
                    chains[:, chain, turn] = watch.values(params, data, "step")
                    data = resimulate(params, generator)
                advance()
    except UnusableError as error:
        note = Finding("step-not-finite", "fail", str(error), "A wrong step can drive a chain to infinity.")
        nothing = np.empty(0)
        return GewekeResult(names=(), features=(), differences=nothing, errors=nothing, notes=(note,), **settings)
    names, features, differences, errors = zip(*_comparisons(watch, prior, chains), strict=True)
    notes = tuple(_movement_findings(watch, prior, chains, scored=log_likelihood is not None))
    return GewekeResult(
        names=names,
        features=features,
        differences=np.array(differences),
        errors=np.array(errors),
        notes=notes,
        **settings,
    )


class _Watch:
    """Turns parameters and data into one vector of the scalars that are compared."""

    def __init__(self, truth: Mapping[str, Array], data: Any, derived: Mapping[str, Quantity]) -> None:
        self._parameters, self._derived = list(truth), derived
        self.n_parameters = sum(value.size for value in truth.values())
        shapes = [(name, value.shape) for name, value in truth.items()]
        params = {name: value[()] for name, value in truth.items()}
        shapes += [(name, np.shape(quantity(params, data))) for name, quantity in derived.items()]
        self.names = [label for name, shape in shapes for label in scalar_names(name, shape)]

    def values(self, params: Any, data: Any, source: str) -> Array:
        if not isinstance(params, Mapping) or any(name not in params for name in self._parameters):
            raise InputError(f"{source} must return the parameters as a dict with {listing(self._parameters)}.")
        parts = [as_numbers(name, params[name]) for name in self._parameters]
        parts += [as_numbers(name, quantity(params, data)) for name, quantity in self._derived.items()]
        values = np.concatenate(parts, axis=None)
        if len(values) != len(self.names):
            raise InputError(f"{source} changed the shape of a variable. Keep the shapes that simulate gives first.")
        if np.isnan(values).any() or np.isinf(values[: self.n_parameters]).any():
            name = self.names[int(np.isfinite(values).argmin())]
            raise UnusableError("not finite", f"After {source}, {name} is NaN or infinite.")
        return values


def _comparisons(watch: _Watch, prior: Floats, chains: Floats) -> Iterator[tuple[str, str, float, float]]:
    """Ranks within both samples together keep heavy tails, and scale, from mattering."""
    paired = {}
    for index, name in enumerate(watch.names):
        both = without_rounding_noise(np.array([prior[index], chains[index]]))
        ranks = centred_ranks(both.ravel()).reshape(both.shape)
        yield name, "location", *_difference(*ranks)
        yield name, "spread", *_difference(*np.abs(ranks))
        if index < watch.n_parameters <= _MOST_PAIRED:
            paired[name] = ranks
    for first, second in combinations(paired, 2):
        yield f"{first} and {second}", "dependence", *_difference(*paired[first] * paired[second])


def _difference(prior: Floats, chains: Floats) -> tuple[float, float]:
    if np.ptp([prior, chains]) < 1e-12:
        return 0.0, 0.0
    # Chains that happen to miss a rare value would understate their own variance, so the prior's is the least.
    share = chains.mean(axis=1).var(ddof=1) / chains.var() if np.ptp(chains) else 1.0
    variance = max(prior.var(), chains.var()) * share / len(chains) + prior.var() / prior.size
    return float(chains.mean() - prior.mean()), math.sqrt(variance)


def _movement_findings(watch: _Watch, prior: Floats, chains: Floats, scored: bool) -> Iterator[Finding]:
    """Two steps pass every comparison of parameters: one that stays put, and one that draws from the prior."""
    parameters = chains[: watch.n_parameters]
    moved = (np.diff(parameters) != 0).any(axis=(1, 2))
    varies = np.ptp(prior[: watch.n_parameters], axis=(1, 2)) > 0
    if still := [watch.names[index] for index in np.flatnonzero(varies & ~moved)]:
        advice = "A step that stays put is exact, so this shows nothing about it."
        severity: Severity = "not checked" if moved.any() else "inconclusive"
        yield Finding("step-never-moves", severity, f"The step never moved {listing(still)}.", advice, still[0])
    if not scored and not any(map(_remembers, parameters[varies])):
        message = "Each step forgets the one before, as a step that ignored the data would."
        yield Finding("step-ignores-data", "inconclusive", message, "Pass log_likelihood, which tells the two apart.")


def _remembers(chains: Floats) -> bool:
    ranks = centred_ranks(chains.ravel()).reshape(chains.shape)
    for series in (ranks, np.abs(ranks) - np.abs(ranks).mean()):
        products = series[:, 1:] * series[:, :-1]
        if abs(products.mean()) > 4.5 * series.var() / math.sqrt(products.size):
            return True
    return False
