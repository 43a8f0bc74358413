"""Are posteriors of trajectories right: at each step, and as whole paths?

Per-step metrics cannot see the second. Draws that are shuffled separately at each step keep every one of them,
while the uncertainty of any mean over time is then far too small.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from calibrant.calibration.trajectories_ranks import feature_names, rank_paths
from calibrant.calibration.trajectories_tests import (
    BIASES,
    Evidence,
    faulty_steps,
    gather_evidence,
    path_findings,
    step_findings,
)
from calibrant.core.arrays import Bools, Floats
from calibrant.core.errors import counted, listing
from calibrant.core.findings import Finding, worst_first
from calibrant.core.rng import RngLike, as_seed, stream
from calibrant.diagnostics.ranks import MISSING
from calibrant.diagnostics.shaping import Values, columns, require_targets, varying
from calibrant.diagnostics.uniformity import require_alpha
from calibrant.io.archive import Savable
from calibrant.report.document import Document, Judged, Picture, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEAST_SIMS = 20
LEAST_DRAWS = 8
_MOST_PLOTTED = 12


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class TrajectoryResult(Judged, Savable):
    """The outcome of ``check_trajectories``. P-values are adjusted for the whole check: at most ``alpha`` fails.

    Attributes:
        findings: What is wrong, by parameter, steps and kind.
        steps_passed: Whether every step was checked and found calibrated.
        paths_passed: Whether the draws were checked and found right as paths.
        names: The parameters, in the order of the last axis of each array.
        step_pvalues: Of each step on its own, ``(step, parameter)``.
        biased_steps: Where the findings say that the draws are too high or too low, ``(step, parameter)``.
        misshapen_steps: Where they say too narrow, too wide or of the wrong shape, ``(step, parameter)``.
        bias_scores: Z-scores that are positive where the draws are too high, ``(step, parameter)``.
        width_scores: Z-scores that are positive where the draws are too wide, ``(step, parameter)``.
        path_features: What was ranked of each path.
        path_pvalues: ``(feature, parameter)``.
        n_sims: The number of simulations.
        n_draws: For each parameter, the draws that were left after thinning.
        alpha: The chance that a right posterior fails either verdict.
        seed: Pass this as ``rng`` to repeat the check.
    """

    findings: tuple[Finding, ...]
    steps_passed: bool
    paths_passed: bool
    names: tuple[str, ...]
    step_pvalues: Floats
    biased_steps: Bools
    misshapen_steps: Bools
    bias_scores: Floats
    width_scores: Floats
    path_features: tuple[str, ...]
    path_pvalues: Floats
    n_sims: int
    n_draws: tuple[int, ...]
    alpha: float
    seed: int

    def with_findings(self, extra: Iterable[Finding]) -> "TrajectoryResult":
        """The same result with more findings, which count towards ``verdict`` and ``passed``."""
        return dataclasses.replace(self, findings=worst_first([*self.findings, *extra]))

    def plot(self) -> "Figure":
        """The scores of bias and width over steps, for the 12 parameters with the smallest p-values."""
        from calibrant.diagnostics.plots.verification import plot_step_scores

        scores, faulty = (
            np.array([self.bias_scores, self.width_scores]),
            np.array([self.biased_steps, self.misshapen_steps]),
        )
        shown = np.sort(np.lexsort([np.fmin.reduce(self.step_pvalues), ~faulty.any(axis=(0, 1))])[:_MOST_PLOTTED])
        return plot_step_scores(scores[..., shown], faulty[..., shown], [self.names[index] for index in shown])

    def document(self) -> Document:
        """This result, ready to render."""
        n_steps = len(self.step_pvalues)
        steps, paths = ("passed" if passed else "did not pass" for passed in (self.steps_passed, self.paths_passed))
        summary = (
            f"The steps {steps} and the paths {paths}, in {counted(self.n_sims, 'simulation')} of "
            f"{counted(n_steps, 'step')}. A right posterior fails with a chance of at most {self.alpha:g}."
        )
        description = (
            "Z-scores of bias and width at each step. For a right posterior, 19 in 20 lie in the band. "
            "Neighbouring steps move together, so only the marked ones are beyond chance."
        )
        scores = {"bias_score": self.bias_scores, "width_score": self.width_scores}
        return Document(
            "Calibration of trajectories",
            summary,
            self.findings,
            [Picture("step_scores", "Bias and width at each step", description, self.plot)],
            [
                self._table("steps", "step", range(n_steps), self.step_pvalues, scores),
                self._table("paths", "feature", self.path_features, self.path_pvalues, {}),
            ],
            {
                "n_sims": self.n_sims,
                "n_steps": n_steps,
                "n_draws": min(self.n_draws),
                "alpha": self.alpha,
                "seed": self.seed,
            },
        )

    def _table(self, key: str, heading: str, rows: Sequence[object], pvalues: Floats, more: dict[str, Floats]) -> Table:
        row, column = np.unravel_index(np.argsort(pvalues, axis=None, kind="stable"), pvalues.shape)
        labels = {"variable": np.array(self.names)[column], heading: np.array(rows)[row]}
        numbers = {name: values[row, column] for name, values in (more | {"pvalue": pvalues}).items()}
        return Table(key, key.capitalize(), labels | numbers, "Worst first. P-values are adjusted for the whole check.")


def check_trajectories(
    estimates: Values, targets: Values, alpha: float = 0.01, rng: RngLike = None
) -> TrajectoryResult:
    """Test whether posteriors of trajectories are calibrated at each step, and right as whole paths.

    Simulate trajectories from the prior, fit each data set, and pass the draws and the truths. Autocorrelated
    draws are thinned. Findings name the parameter, the steps (counted from 0) and the kind of error.

    Args:
        estimates: Draws, ``(sim, draw, step, parameter)``, or a dict of ``(sim, draw, step)``.
        targets: True trajectories, shaped like ``estimates`` without the draws.
        alpha: The chance that a right posterior fails, over all parameters and steps and both verdicts.
        rng: Breaks ties and resamples the simulations.
    """
    alpha, seed = require_alpha(alpha), as_seed(rng)
    variables = columns(varying(estimates, require_targets(targets)))
    names, generator = tuple(variable.name for variable in variables), stream(seed)
    ranks = [rank_paths(draws, np.asarray(truths), generator) for _, draws, truths in variables]
    evidence = gather_evidence(names, ranks, alpha, generator)
    at_steps = [finding for own in evidence for finding in step_findings(own, alpha)]
    as_paths = [finding for own in evidence for finding in path_findings(own, alpha)]
    gaps = list(_gaps(evidence))
    n_sims, n_steps = ranks[0].steps.shape
    biased, misshapen = np.zeros((2, n_steps, len(names)), bool)
    for index, own in enumerate(evidence):
        for fault in faulty_steps(own, alpha):
            (biased if fault.kind in BIASES else misshapen)[:, index] |= fault.steps
    return TrajectoryResult(
        findings=worst_first([*at_steps, *as_paths, *gaps, *_caveats(evidence)]),
        steps_passed=not (at_steps or gaps),
        paths_passed=not (as_paths or gaps),
        names=names,
        step_pvalues=np.column_stack([own.steps.smallest for own in evidence]),
        biased_steps=biased,
        misshapen_steps=misshapen,
        bias_scores=-np.column_stack([own.steps.scores["shift"] for own in evidence]),
        width_scores=-np.column_stack([own.steps.scores["width"] for own in evidence]),
        path_features=(*feature_names(n_steps), "any increment"),
        path_pvalues=np.column_stack(
            [np.append(own.features.smallest, np.fmin.reduce(own.increments.smallest, initial=1)) for own in evidence]
        ),
        n_sims=n_sims,
        n_draws=tuple(own.n_draws for own in ranks),
        alpha=alpha,
        seed=seed,
    )


def _gaps(evidence: Sequence[Evidence]) -> Iterator[Finding]:
    """What keeps both verdicts from being a pass."""
    if (n_sims := len(evidence[0].ranks.steps)) < LEAST_SIMS:
        message = f"With {counted(n_sims, 'simulation')}, even a large fault would be missed."
        yield Finding("trajectories-too-few", "inconclusive", message, "Run 100 or more.", None, n_sims, LEAST_SIMS)
    for name, ranks, *_ in evidence:
        if ranks.n_draws < LEAST_DRAWS:
            message = f"{name} has only {counted(ranks.n_draws, 'independent draw')} in each simulation."
            advice = "Take more draws, or run the chains for longer."
            yield Finding("trajectories-too-few", "inconclusive", message, advice, name, ranks.n_draws, LEAST_DRAWS)
        if len(sims := np.flatnonzero((ranks.features == MISSING).any(axis=1))):
            message = f"{name} is NaN or infinite in {counted(len(sims), 'simulation')} ({listing(sims)})."
            advice = "Mend those fits. Dropping them can hide a fault, since fits rarely fail at random."
            yield Finding("trajectories-not-finite", "inconclusive", message, advice, name, len(sims), 0)


def _caveats(evidence: Sequence[Evidence]) -> Iterator[Finding]:
    if len(evidence[0].ranks.steps) >= LEAST_SIMS and not any(own.ranks.informed for own in evidence):
        message = (
            "Every simulation has the same posterior, as if the data were ignored. The prior passes any test of ranks."
        )
        yield Finding("trajectories-uninformed", "inconclusive", message, "Check that each fit is given its data.")
    if thinned := [f"{own.name} to {own.ranks.n_draws:,}" for own in evidence if own.ranks.autocorrelated]:
        yield Finding("trajectories-thinned", "note", f"Autocorrelated draws were thinned: {listing(thinned)}.")
