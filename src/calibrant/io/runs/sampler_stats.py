"""Each engine's names for what its sampler records, and ours."""

from collections.abc import Collection, Mapping

import numpy as np

from calibrant.core.arrays import Array

_SPELLINGS = {
    "diverging": ("diverging", "divergent", "divergent__", "n_divergent__", "is_divergent", "numerical_error"),
    "energy": ("energy", "energy__", "hamiltonian_energy"),
    "tree_depth": ("tree_depth", "treedepth", "treedepth__", "depth"),
    "reached_max_tree_depth": ("reached_max_tree_depth", "reached_max_treedepth", "maxdepth_reached"),
    "n_steps": ("n_steps", "num_steps", "n_leapfrog", "n_leapfrog__"),
    "step_size": ("step_size", "stepsize", "stepsize__", "adapt_state.step_size"),
    "acceptance_rate": ("acceptance_rate", "accept_stat", "accept_stat__", "accept_prob", "mean_tree_accept"),
    "lp": ("lp", "lp__", "logp"),
}
_OUR_NAMES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
_FLAGS = ("diverging", "reached_max_tree_depth")


def is_flag(spelling: str) -> bool:
    """Whether a sampler's statistic is a yes or a no."""
    return _OUR_NAMES.get(spelling.lower()) in _FLAGS


def sampler_columns(names: Collection[str]) -> list[str]:
    """Which names of a flat mapping or table are the sampler's.

    A model may have an ``energy`` or a ``depth`` of its own. So beside Stan's names, which end in two
    underscores, plain ones count only if a plain divergence flag is among them, and ``depth`` only for nutpie.
    """
    known = [name for name in names if name.lower() in _OUR_NAMES]
    plain = any(_OUR_NAMES[name.lower()] == "diverging" and not name.endswith("__") for name in known)
    return [
        name
        for name in known
        if (name.endswith("__") or plain) and (name.lower() != "depth" or "maxdepth_reached" in names)
    ]


def standard_stats(recorded: Mapping[str, Array], max_tree_depth: int | None = None) -> dict[str, Array]:
    """Sampler statistics under our names. Others keep their own, if they have one number for each draw."""
    stats: dict[str, Array] = {}
    for spelling, values in recorded.items():
        name = _OUR_NAMES.get(spelling.lower(), spelling)
        if name in _FLAGS:  # PyMC records one for each step method
            stats[name] = np.logical_or.reduce(values > 0, axis=tuple(range(2, values.ndim)))
        elif values.ndim == 2:
            stats[name] = values
    if max_tree_depth is not None:
        if "tree_depth" in stats:
            stats["reached_max_tree_depth"] = stats["tree_depth"] >= max_tree_depth
        elif "n_steps" in stats:  # a tree of depth d has 2^(d - 1) steps or more
            stats["reached_max_tree_depth"] = stats["n_steps"] >= np.exp2(max_tree_depth - 1)
    return stats
