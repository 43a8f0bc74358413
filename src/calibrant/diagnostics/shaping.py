"""Estimates and targets as users hold them, brought to one shape without copying.

An array has its parameters on the last axis. A dict has an entry per variable, with or without a last axis of
components. Either becomes a list of ``Variables``, which always have that axis.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Array
from calibrant.core.errors import InputError, counted, listing, suggestion
from calibrant.io.numbers import require_numbers

Values: TypeAlias = Mapping[str, ArrayLike] | ArrayLike

_BLOCK_VALUES = 2**17  # a block of draws and a copy of it stay in the processor's cache


class Variables(NamedTuple):
    """One array of draws: all parameters of an array, or the components of one entry of a dict."""

    key: str | None  # None for an array
    label: str  # of a dict's entry as a whole
    names: tuple[str, ...]  # one for each place on the last axis
    draws: Array  # (sim, draw, step, name), or (sim, draw, name) for a constant parameter
    truths: Array | None  # the same without the draw axis


class Column(NamedTuple):
    """One scalar variable."""

    name: str
    draws: Array
    truths: Array | None


def as_numbers(name: str, values: ArrayLike) -> Array:
    """An array of real numbers in the type that it came in, so that a memory map stays on disk."""
    array = require_numbers(name, values)
    if array.size == 0:
        raise InputError(f"{name} is empty: its shape is {array.shape}.")
    return array


def with_axes(name: str, values: ArrayLike, axes: Sequence[str]) -> Array:
    """An array with just these axes, after dropping a last one of length 1."""
    array = as_numbers(name, values)
    if array.shape[len(axes) :] == (1,):
        array = array[..., 0]
    if array.ndim != len(axes):
        raise InputError(f"{name} has shape {array.shape}, but it must be ({', '.join(axes)}).")
    return array


def require_targets(targets: Values | None) -> Values:
    """Refuse to go on without the truth."""
    if targets is None:
        raise InputError("targets is None. Pass the true values that the data were simulated from.")
    return targets


def varying(
    estimates: Values, targets: Values | None, keys: Sequence[str] | None = None, names: Sequence[str] | None = None
) -> list[Variables]:
    """Parameters that change over steps, with draws shaped ``(sim, draw, step, name)``."""
    shaped = []
    for key, draws, truths in _pairs(estimates, targets, keys):
        if draws.ndim not in (3, 4):
            raise InputError(
                f"{_entry('estimates', key)} has shape {draws.shape}, but it must be (sim, draw, step) or "
                "(sim, draw, step, parameter). Leave out parameters that do not change over steps."
            )
        full = draws if draws.ndim == 4 else draws[..., None]
        full_truths = truths[..., None] if truths is not None and truths.ndim == 2 else truths
        if truths is not None and full_truths is not None and full_truths.shape != full.shape[:1] + full.shape[2:]:
            if key is not None and truths.shape in ((len(full),), (len(full), 1)):
                raise InputError(
                    f"targets[{key!r}] has shape {truths.shape}, so it does not change over steps. Pass only the "
                    "parameters that do, and check the others with plot_calibration and plot_recovery."
                )
            raise _mismatch(key, draws, truths)
        shaped.append((key, full, full_truths))
    _require_alike(shaped, {0: "simulations", 2: "steps"})
    return _named(shaped, names)


def constant(
    estimates: Values,
    targets: Values | None,
    keys: Sequence[str] | None = None,
    names: Sequence[str] | None = None,
    vectors: Collection[str] | None = None,
) -> list[Variables]:
    """Parameters that stay the same over steps, with draws shaped ``(sim, draw, name)``.

    Networks return such parameters once per step. Those steps are pooled as draws, or dropped if they are copies.
    The third of three axes in a dict is components if the targets say so or its key is in ``vectors``, else steps.
    """
    shaped = []
    for key, draws, truths in _pairs(estimates, targets, keys):
        if not 2 <= draws.ndim <= 4:
            raise InputError(
                f"{_entry('estimates', key)} has shape {draws.shape}, but it must be (sim, draw), "
                "(sim, draw, parameter) or (sim, draw, step, parameter)."
            )
        has_steps = draws.ndim == 4 or (draws.ndim == 3 and key is not None and key not in (vectors or ()))
        flat_truths = None
        if truths is not None:
            if truths.shape[:1] != draws.shape[:1]:
                raise _mismatch(key, draws, truths)
            repeated = has_steps and truths.ndim >= max(2, draws.ndim - 1) and is_repeated(truths, axis=1)
            flat_truths = (truths[:, 0] if repeated else truths).reshape(len(truths), -1)
            has_steps = has_steps and flat_truths.shape[1] != draws[0, 0].size
        if has_steps:
            once = draws[:, :, :1] if is_repeated(draws, axis=2) else draws
            flat = once.reshape(len(draws), once.shape[1] * once.shape[2], -1)
        else:
            flat = draws.reshape(*draws.shape[:2], -1)
        if truths is not None and flat_truths is not None and flat_truths.shape != flat.shape[::2]:
            raise _mismatch(key, draws, truths)
        shaped.append((key, flat, flat_truths))
    _require_alike(shaped, {0: "simulations"})
    return _named(shaped, names)


def columns(groups: Sequence[Variables]) -> list[Column]:
    """Each scalar variable on its own."""
    return [
        Column(name, group.draws[..., index], None if group.truths is None else group.truths[..., index])
        for group in groups
        for index, name in enumerate(group.names)
    ]


def working_type(draws: Array) -> type[np.floating]:
    """Single precision stays single, and all else is worked on in double."""
    return np.float32 if draws.dtype == np.float32 else np.float64


def blocks(draws: Array, kept: Array | None = None) -> Iterator[tuple[slice, Array]]:
    """A few simulations at a time, as contiguous read-only floats shaped ``(sim, draw, cell)``.

    ``kept`` picks some of the draws.
    """
    size = max(1, _BLOCK_VALUES // draws[0].size)
    for start in range(0, len(draws), size):
        sims = slice(start, start + size)
        some = draws[sims] if kept is None else draws[sims].take(kept, axis=1)
        block = np.ascontiguousarray(some, working_type(draws)).reshape(*some.shape[:2], -1)
        block.flags.writeable = False  # so that a kernel compiles once for memory maps and arrays alike
        yield sims, block


def _pairs(
    estimates: Values, targets: Values | None, keys: Sequence[str] | None
) -> Iterator[tuple[str | None, Array, Array | None]]:
    if targets is not None and isinstance(estimates, Mapping) != isinstance(targets, Mapping):
        raise InputError("estimates and targets must both be dicts or both be arrays.")
    if not isinstance(estimates, Mapping):
        assert not isinstance(targets, Mapping)
        yield None, as_numbers("estimates", estimates), None if targets is None else as_numbers("targets", targets)
        return
    chosen = list(estimates) if keys is None else [keys] if isinstance(keys, str) else list(keys)
    if not chosen:
        raise InputError("No variables found: estimates or variable_keys is empty.")
    for key in chosen:
        yield (
            key,
            _take("estimates", estimates, key),
            _take("targets", targets, key) if isinstance(targets, Mapping) else None,
        )


def _take(name: str, values: Mapping[str, ArrayLike], key: str) -> Array:
    if key not in values:
        raise InputError(f"{key!r} is not among the keys of {name}. {suggestion(key, list(map(str, values)))}")
    return as_numbers(_entry(name, key), values[key])


def _entry(name: str, key: str | None) -> str:
    return name if key is None else f"{name}[{key!r}]"


def _mismatch(key: str | None, draws: Array, truths: Array) -> InputError:
    return InputError(
        f"{_entry('estimates', key)} has shape {draws.shape} and {_entry('targets', key)} {truths.shape}. "
        f"Draws go on the second axis, so the targets should be {draws.shape[:1] + draws.shape[2:]}."
    )


def is_repeated(values: Array, axis: int) -> bool:
    """Whether every place along an axis holds a copy of the first."""
    first = values.take([0], axis=axis)
    return bool(((values == first) | (values != values) & (first != first)).all())


def _require_alike(shaped: Sequence[tuple[str | None, Array, Array | None]], axes: Mapping[int, str]) -> None:
    for axis, noun in axes.items():
        lengths = {draws.shape[axis]: key for key, draws, _ in shaped}
        if len(lengths) > 1:
            found = listing(f"{length:,} in {key!r}" for length, key in lengths.items())
            raise InputError(f"The variables have different numbers of {noun}: {found}. Pass them separately.")


def _named(shaped: Sequence[tuple[str | None, Array, Array | None]], names: Sequence[str] | None) -> list[Variables]:
    """Given names stand for the scalar variables or, failing that, for the entries of a dict."""
    given = None if names is None else [names] if isinstance(names, str) else [str(name) for name in names]
    n_columns = sum(draws.shape[-1] for _, draws, _ in shaped)
    by_entry = shaped[0][0] is not None and given is not None and len(given) == len(shaped)
    if given is not None and not by_entry and len(given) != n_columns:
        raise InputError(
            f"variable_names has {counted(len(given), 'name')} for {counted(n_columns, 'variable')}. Give one for each."
        )
    groups, used = [], 0
    for index, (key, draws, truths) in enumerate(shaped):
        width = draws.shape[-1]
        label = given[index] if given and by_entry else str(key)
        if given and not by_entry:
            own = given[used : used + width]
        elif key is None:
            own = [f"param_{place}" for place in range(width)]
        else:
            own = [label] if width == 1 else [f"{label}[{place}]" for place in range(width)]
        groups.append(Variables(key, own[0] if width == 1 else label, tuple(own), draws, truths))
        used += width
    return groups
