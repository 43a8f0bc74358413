"""Family-wise tests of the ranks of trajectories, and the findings that they give.

Ranks at different steps of one simulation are dependent, so they are never pooled as if they were not. Each step
gets the exact tests of uniformity and a Bonferroni share, which holds under any dependence. A fault too weak for
any one step shows in scores averaged over windows, whose null law comes from flipping the signs of whole simulations.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from calibrant.calibration.effects import estimate_effect
from calibrant.calibration.trajectories_ranks import PERSISTENCE, ROUGHNESS, PathRanks, feature_names, windows
from calibrant.core.arrays import Bools, Floats, Ints
from calibrant.core.errors import listing
from calibrant.core.findings import Finding
from calibrant.diagnostics.ranks import MISSING, normal_scores, rank_counts
from calibrant.diagnostics.uniformity import SHARES, uniformity_pvalues

# Shares of alpha. The first two make the verdict on steps, and the others that on paths.
_SINGLE_STEPS, _WINDOWS, _FEATURES, _INCREMENTS = 0.25, 0.25, 0.375, 0.125
_MOST_PARTS = 16
_MOST_FLIPS = 20_000
# These choose the words and steps of a finding. They never change a verdict.
_CLEAR_SCORE = 2.5
_NARROW_SPREAD = 1.1
_SAME_SPREAD = 0.03

# A kind of error, by the test that sees it and the sign of its score. High ranks mean that the draws are too low.
_KINDS = {("shift", 1): "too low", ("shift", -1): "too high", ("width", 1): "too narrow", ("width", -1): "too wide"}
BIASES = ("too low", "too high")
_WRONG_SHAPE = "of the wrong shape"
_OF_FEATURES = {
    "too narrow": "varies too little",
    "too wide": "varies too much",
    _WRONG_SHAPE: "is wrongly distributed",
}


class Tested(NamedTuple):
    """Columns of ranks, tested. A p-value is adjusted for the whole check, so it fails if it is at most alpha."""

    pvalues: dict[str, Floats]  # by test
    scores: dict[str, Floats]  # "shift" and "width": the sum over simulations, over its own standard error
    terms: dict[str, Floats]  # what was summed, (sim, column)

    @property
    def smallest(self) -> Floats:
        return np.asarray(np.fmin.reduce(list(self.pvalues.values())))

    def kind(self, column: int) -> str:
        """What is wrong in a column that failed."""
        test = max(self.scores, key=lambda test: abs(self.scores[test][column]))
        if min(self.pvalues[test][column] for test in self.scores) > max(0.05, self.smallest[column]):
            return _WRONG_SHAPE
        return _KINDS[test, 1 if self.scores[test][column] > 0 else -1]


class Fault(NamedTuple):
    """One kind of error, and the steps where it was seen."""

    kind: str
    steps: Bools
    pvalue: float


class Evidence(NamedTuple):
    """All the tests of one parameter."""

    name: str
    ranks: PathRanks
    steps: Tested
    windows: Tested
    features: Tested
    increments: Tested


def gather_evidence(
    names: Sequence[str], ranks: Sequence[PathRanks], alpha: float, rng: np.random.Generator
) -> list[Evidence]:
    """Run every test, with the parameters sharing each part of alpha equally."""
    evidence = []
    for name, own in zip(names, ranks, strict=True):
        steps, features, increments = (
            _test_columns(columns, own.n_draws, share / len(names), rng)
            for columns, share in [(own.steps, _SINGLE_STEPS), (own.features, _FEATURES), (own.increments, _INCREMENTS)]
        )
        in_windows = _test_windows(steps, _WINDOWS / len(names), alpha, rng)
        evidence.append(Evidence(name, own, steps, in_windows, features, increments))
    return evidence


def faulty_steps(evidence: Evidence, alpha: float) -> list[Fault]:
    """Each kind of error at single steps. There is at least one whenever a test of the steps fails."""
    faults = {kind: fault for kind in _KINDS if (fault := _locate(evidence, kind, alpha)).steps.any()}
    shifts = [kind for kind in faults if kind[0] == "shift"]
    # A shifted posterior misses the truth too often, and a narrow one sways the test of shift. The spread tells which.
    if narrow := faults.get(("width", 1)):
        if _spread(evidence.ranks, narrow.steps) > _NARROW_SPREAD:
            faults |= {kind: _locate(evidence, kind, alpha, doubtful=narrow.steps) for kind in shifts}
        elif any((faults[kind].steps & narrow.steps).any() for kind in shifts):
            del faults["width", 1]
    for kind, fault in faults.items():
        if kind[0] == "width" and abs(_spread(evidence.ranks, fault.steps) - 1) < _SAME_SPREAD:
            faults[kind] = fault._replace(kind=_WRONG_SHAPE)
    if not faults and (rest := evidence.steps.smallest <= alpha).any():
        return [Fault(_WRONG_SHAPE, rest, float(evidence.steps.smallest[rest].min()))]
    return [fault for fault in faults.values() if fault.steps.any()]


def step_findings(evidence: Evidence, alpha: float) -> Iterator[Finding]:
    """A finding for each kind of error at single steps."""
    for kind, steps, pvalue in faulty_steps(evidence, alpha):
        size = _size(kind, evidence.ranks.steps[:, steps], evidence.ranks.n_draws)
        message = f"The posterior of {evidence.name} is {kind} at {_stretches(steps)}{size}."
        if kind in BIASES:
            code, advice = "steps-biased", "Check that fit and simulator share a prior and a time index."
        elif kind == _WRONG_SHAPE:
            code, advice = "steps-wrong-shape", "Look at these steps with plot_calibration, for skew or wrong tails."
        else:
            code = f"steps-{kind.replace(' ', '-')}"
            advice = "Check the noise scales, and that uncertainty in the hyperparameters reaches the path."
        yield Finding(code, "fail", message, advice, evidence.name, pvalue, alpha)


def path_findings(evidence: Evidence, alpha: float) -> Iterator[Finding]:
    """One finding if the draws are wrong as paths, with the features that show it best."""
    features, increments, ranks = evidence.features, evidence.increments, evidence.ranks
    names = feature_names(ranks.steps.shape[1])
    failed = [column for column in np.argsort(features.smallest, kind="stable") if features.smallest[column] <= alpha]
    kinds = {names[column]: features.kind(column) for column in failed}
    # The clearest features come first, but a window's mean is the one that users can relate to their results.
    shown = dict.fromkeys([*failed[:2], *sorted(column for column in failed if names[column].startswith("mean"))[:1]])
    faults = []
    for column in shown:
        kind = kinds[names[column]]
        size = _size(kind, ranks.features[:, [column]], ranks.n_draws) if names[column].startswith("mean") else ""
        faults.append(f"their {names[column]} {_OF_FEATURES.get(kind, f'is {kind}')}{size}")
    if (steps := increments.smallest <= alpha).any():
        kind = increments.kind(int(np.nanargmin(increments.smallest)))
        faults.append(f"their change into {_stretches(np.append(False, steps))} {_OF_FEATURES.get(kind, f'is {kind}')}")
    if not faults:
        return
    code, advice = "paths-miscalibrated", "Do not trust trends, extremes or sums over time from these draws."
    if kinds.get(PERSISTENCE) == "too low" and kinds.get(ROUGHNESS) == "too high":
        code, advice = "paths-too-rough", f"{advice} Draw whole paths jointly, not each step on its own."
    elif kinds.get(PERSISTENCE) == "too high" and kinds.get(ROUGHNESS) == "too low":
        code, advice = "paths-too-smooth", f"{advice} Check the transition, and do not smooth or sort the draws."
    message = f"The draws of {evidence.name} are wrong as paths: {'; '.join(faults)}."
    pvalue = float(np.nanmin(np.concatenate([features.smallest, increments.smallest])))
    yield Finding(code, "fail", message, advice, evidence.name, pvalue, alpha)


def _test_columns(ranks: Ints, n_draws: int, share: float, rng: np.random.Generator) -> Tested:
    factor = ranks.shape[1] / share
    pvalues = {test: np.minimum(1, p * factor / SHARES[test]) for test, p in uniformity_pvalues(ranks, n_draws).items()}
    scores = _rank_scores(ranks, n_draws, rng)
    return Tested(pvalues, {test: _normalised(values).sum(axis=0) for test, values in scores.items()}, scores)


def _test_windows(steps: Tested, share: float, alpha: float, rng: np.random.Generator) -> Tested:
    """The largest of the windows' scores, against its law when whole simulations change sign at random."""
    spans = windows(steps.terms["shift"].shape[1], _MOST_PARTS)
    sums = {test: np.column_stack([own[:, a:b].sum(axis=1) for a, b in spans]) for test, own in steps.terms.items()}
    terms = _normalised(np.hstack(list(sums.values())))
    observed = terms.sum(axis=0)
    # Hoeffding's bound on the same law reaches the levels that are too small to resample.
    pvalues = 2 * len(observed) * np.exp(-(observed**2) / 2)
    if (n_flips := math.ceil(20 / (alpha * share))) <= _MOST_FLIPS:
        batches = (rng.choice([-1.0, 1.0], (200, len(terms))) for _ in range(math.ceil(n_flips / 200)))
        largest = np.sort(np.concatenate([np.abs(signs @ terms).max(axis=1) for signs in batches]))
        n_larger = len(largest) - np.searchsorted(largest, np.abs(observed) - 1e-9)
        pvalues = np.minimum(pvalues, (1 + n_larger) / (1 + len(largest)))
    adjusted, scores = (
        dict(zip(sums, values.reshape(2, -1), strict=True)) for values in (np.minimum(1, pvalues / share), observed)
    )
    return Tested(adjusted, scores, sums)


def _rank_scores(ranks: Ints, n_draws: int, rng: np.random.Generator) -> dict[str, Floats]:
    """Scores that are symmetric about 0 for uniform ranks: of the rank, and of its distance from the middle."""
    from scipy.special import ndtri

    distances = np.abs(2 * (ranks + rng.random(ranks.shape)) / (n_draws + 1) - 1).clip(1e-9, 1 - 1e-9)
    present = ranks != MISSING
    return {"shift": normal_scores(n_draws)[ranks] * present, "width": ndtri(distances) * present}


def _normalised(scores: Floats) -> Floats:
    return np.asarray(scores / np.maximum(np.linalg.norm(scores, axis=0), 1e-300))


def _locate(evidence: Evidence, kind: tuple[str, int], alpha: float, doubtful: Bools | None = None) -> Fault:
    """Name the clearest of the steps and windows that fail, and a window around it only if the rest is off too."""
    test, sign = kind
    terms = sign * evidence.steps.terms[test]
    n_steps = terms.shape[1]
    spans = np.concatenate([np.arange(n_steps)[:, None] + [0, 1], windows(n_steps, _MOST_PARTS)])
    pvalues = np.concatenate([evidence.steps.pvalues[test], evidence.windows.pvalues[test]])
    scores = sign * np.concatenate([evidence.steps.scores[test], evidence.windows.scores[test]])
    least_scores = np.zeros(len(spans))
    if doubtful is not None:
        least_scores[:n_steps][doubtful] = math.sqrt(2 * math.log(n_steps / alpha))
    failed, named = np.flatnonzero((pvalues <= alpha) & (scores > least_scores)), np.zeros(n_steps, bool)
    alone = np.isin(np.arange(n_steps), failed)
    for start, stop in spans[failed[np.argsort(-scores[failed])]]:
        seen = named | alone if stop - start > 1 and alone[start:stop].mean() >= 0.5 else named
        rest = start + np.flatnonzero(~seen[start:stop])
        if len(rest) == stop - start or _normalised(terms[:, rest].sum(axis=1)).sum() > _CLEAR_SCORE:
            named[start:stop] = True
    return Fault(_KINDS[kind], named, float(pvalues[failed].min(initial=1)))


def _spread(ranks: PathRanks, steps: Bools) -> float:
    """The sd of the ranks' normal scores at these steps, over that of uniform ranks. A shift leaves it near 1."""
    scores, chosen = normal_scores(ranks.n_draws), ranks.steps[:, steps]
    return float(np.ma.masked_array(scores[chosen], chosen == MISSING).std(axis=0).mean() / scores.std())


def _size(kind: str, ranks: Ints, n_draws: int) -> str:
    if kind == _WRONG_SHAPE:
        return ""
    effect = estimate_effect(rank_counts(ranks.reshape(-1, 1), n_draws)[:, 0])
    if kind in ("too narrow", "too wide"):
        return f" (about {effect.width.value:.2g} times the right width)"
    bias = abs(effect.bias.value)
    return f" (by about {bias:.2g} sd)" if bias < 3 else " (by 3 sd or more)"


def _stretches(steps: Bools) -> str:
    """``"steps 3, 10 to 14 and 20"``."""
    starts, stops = np.flatnonzero(np.diff(steps, prepend=False, append=False)).reshape(-1, 2).T
    runs = [
        str(start) if stop == start + 1 else f"{start} to {stop - 1}" for start, stop in zip(starts, stops, strict=True)
    ]
    return f"step{'s' if steps.sum() > 1 else ''} {listing(runs, 6)}"
