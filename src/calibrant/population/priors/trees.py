"""Dirichlet trees: each node splits its mass among its children by a Dirichlet distribution.

The Dirichlet is a tree of one level, the generalised Dirichlet a cascade, and the Polya tree a repeated halving.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats, Ints
from calibrant.core.errors import InputError, listing
from calibrant.population.bins import Bins
from calibrant.population.priors.base import Prior, log_gamma_draws, per_bin

Subtree = TypeVar("Subtree")
Branches: TypeAlias = Sequence[tuple[float, "int | str | Branches"]]


@dataclass(frozen=True, eq=False)
class TreeForm:
    """A tree whose first nodes are the bins. Children come before their parents, and the root is last.

    Attributes:
        n_bins: The number of leaves.
        parents: The parent of each node but the root.
        concentrations: The Dirichlet parameter of each node but the root, among its siblings.
    """

    n_bins: int
    parents: Ints
    concentrations: Floats

    @property
    def is_dirichlet(self) -> bool:
        """Whether the root holds the bins directly."""
        return len(self.parents) == self.n_bins

    @cached_property
    def _families(self) -> list[Ints]:
        """The children of each inner node, in the order of the nodes."""
        order = np.argsort(self.parents, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.parents[order])) + 1)

    def sample(self, rng: np.random.Generator) -> dict[str, Floats]:
        """One draw of the fractions."""
        log_masses = np.append(log_gamma_draws(self.concentrations, rng), 0.0)
        for children in reversed(self._families):
            log_masses[children] += log_masses[self.parents[children[0]]] - np.logaddexp.reduce(log_masses[children])
        return {"fractions": np.exp(log_masses[: self.n_bins])}

    def log_density(self, fractions: Floats) -> Floats:
        """The normalised density of ``(..., bin)`` fractions, with respect to all of them but the last."""
        from scipy.special import gammaln, xlogy

        masses = list(np.moveaxis(fractions, -1, 0))
        exponents = np.append(self.concentrations, 0.0)
        exponents[: self.n_bins] -= 1
        constant = -gammaln(self.concentrations).sum()
        for children in self._families:
            exponents[len(masses)] -= self.concentrations[children].sum()
            constant += gammaln(self.concentrations[children].sum())
            masses.append(sum(masses[child] for child in children))
        return np.asarray(constant + xlogy(exponents, np.stack(masses, axis=-1)).sum(axis=-1))


@dataclass(frozen=True, eq=False, repr=False)
class Dirichlet(Prior):
    """The Dirichlet prior on the fractions.

    Attributes:
        concentration: One number for all bins, or one for each. The default is proportional to each bin's volume
            with a mean of 1, so it expects a flat density on unequal bins too.
    """

    concentration: ArrayLike | None = None

    def __post_init__(self) -> None:
        if self.concentration is not None:
            self._store_positive("concentration")

    def on(self, bins: Bins) -> TreeForm:
        if self.concentration is None:
            concentrations = bins.volumes / bins.volumes.mean()
            # Equal bins differ in their last digits, and a concentration below 1 is slower to sample.
            concentrations[np.abs(concentrations - 1) < 1e-9] = 1.0
        else:
            concentrations = per_bin("concentration", self.concentration, bins)
        return TreeForm(bins.n_bins, np.full(bins.n_bins, bins.n_bins), concentrations)


@dataclass(frozen=True, eq=False, repr=False)
class GeneralizedDirichlet(Prior):
    """Stick breaking: bin k takes a ``Beta(a[k], b[k])`` share of what the earlier bins left.

    Attributes:
        a: One number, or one for each bin but the last.
        b: Likewise.
    """

    a: ArrayLike
    b: ArrayLike

    def __post_init__(self) -> None:
        self._store_positive("a", "b")

    def on(self, bins: Bins) -> TreeForm:
        a, b = per_bin("a", self.a, bins, fewer=1), per_bin("b", self.b, bins, fewer=1)

        def split(first: int) -> int | list[tuple[float, int]]:
            """A subtree is the bins from ``first`` on, or a single bin written as its complement."""
            if first < 0 or first == bins.n_bins - 1:
                return ~first if first < 0 else first
            return [(a[first], ~first), (b[first], first + 1)]

        return _grow(bins, 0, split)


@dataclass(frozen=True, eq=False, repr=False)
class DirichletTree(Prior):
    """Any Dirichlet tree, for bins that fall into groups.

    Attributes:
        branches: ``(concentration, child)`` pairs. A child is a bin's number or label, or a list of such pairs:
            ``[(2, [(1, "cat"), (1, "dog")]), (1, "car")]``.
    """

    branches: Branches

    def __post_init__(self) -> None:
        object.__setattr__(self, "branches", _checked_branches(self.branches))

    def on(self, bins: Bins) -> TreeForm:
        numbers: dict[Any, int] = {key: k for k, label in enumerate(bins.labels) for key in (k, label)}

        def split(child: Any) -> Any:
            if not isinstance(child, tuple) and child not in numbers:
                raise InputError(f"The tree names the bin {child!r}, which {bins} does not have.")
            return child if isinstance(child, tuple) else numbers[child]

        return _grow(bins, self.branches, split)


@dataclass(frozen=True, eq=False, repr=False)
class PolyaTree(Prior):
    """Repeated halving of the bins, with tighter splits at finer levels, so that neighbours are alike.

    A split at depth m, counted from 1, has a total concentration of ``2 * concentration * m**power``, shared by
    the volumes of its halves. A grid is halved along the side with the most bins.
    """

    concentration: float = 1.0
    power: float = 2.0

    def __post_init__(self) -> None:
        self._store_positive("concentration")
        if np.ndim(self.concentration) or not isinstance(self.power, int | float) or not 0 <= self.power <= 10:
            raise InputError("PolyaTree takes one concentration, and a power from 0 to 10.")

    def on(self, bins: Bins) -> TreeForm:
        def split(subtree: tuple[Ints, int]) -> int | list[tuple[float, tuple[Ints, int]]]:
            box, depth = subtree
            if box.size == 1:
                return int(box.item())
            per_volume = 2 * self.concentration * depth**self.power / bins.volumes[box].sum()
            halves = np.array_split(box, 2, axis=int(np.argmax(box.shape)))
            return [(per_volume * bins.volumes[half].sum(), (half, depth + 1)) for half in halves]

        return _grow(bins, (np.arange(bins.n_bins).reshape(bins.shape), 1), split)


def _grow(bins: Bins, root: Subtree, split: Callable[[Subtree], int | Sequence[tuple[float, Subtree]]]) -> TreeForm:
    """Number the nodes of a tree. ``split`` gives a subtree's branches, or its bin if it is a leaf."""
    leaves: list[tuple[int, int, float]] = []
    inner: list[tuple[int, float]] = []  # breadth first, so that the reverse has children before parents
    waiting: list[tuple[int, float, Subtree]] = [(0, 0.0, root)]
    for parent, concentration, subtree in waiting:
        branches = split(subtree)
        if isinstance(branches, int):
            leaves.append((branches, parent, concentration))
        else:
            waiting.extend((len(inner), *branch) for branch in branches)
            inner.append((parent, concentration))
    uses = np.bincount([leaf[0] for leaf in leaves], minlength=bins.n_bins)
    if np.any(uses != 1):
        wrong = listing(repr(bins.labels[k]) for k in np.flatnonzero(uses != 1))
        raise InputError(f"The tree must hold every bin exactly once, but it misses or repeats {wrong}.")
    nodes = [leaf[1:] for leaf in sorted(leaves)] + inner[:0:-1]
    parents = len(nodes) - np.array([parent for parent, _ in nodes], dtype=np.int64)
    return TreeForm(bins.n_bins, parents, np.array([concentration for _, concentration in nodes], dtype=np.float64))


def _checked_branches(branches: Any) -> Branches:
    try:
        pairs = [(float(concentration), child) for concentration, child in branches]
    except (TypeError, ValueError):
        pairs = []
    if not pairs or not all(0 < concentration < np.inf for concentration, _ in pairs):
        raise InputError(
            f"DirichletTree takes (concentration, child) pairs with positive concentrations, not {branches!r}. "
            "A child is a bin's number or label, or a list of such pairs."
        )

    def checked(child: Any) -> Any:
        if isinstance(child, int | np.integer):
            return int(child)
        return child if isinstance(child, str) else _checked_branches(child)

    return tuple((concentration, checked(child)) for concentration, child in pairs)
