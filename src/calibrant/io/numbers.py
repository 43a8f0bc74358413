"""Arrays of draws keep their own type, so that a large one is never copied whole."""

import numpy as np

from calibrant.core.arrays import Array
from calibrant.core.errors import InputError, require_floats


def require_numbers(name: str, values: object) -> Array:
    """Return real numbers or booleans as an array, with masked entries as NaN, or refuse them."""
    if isinstance(values, np.ma.MaskedArray):
        return require_floats(name, values)
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:  # a tensor may be on a GPU, or carry a gradient
        raise InputError(f"{name} must be numbers in a regular array: {error}") from None
    if array.dtype.kind in "cmM":
        raise InputError(f"{name} must be real numbers, not {array.dtype}. Convert them, or leave them out.")
    if array.dtype == object and array.size and all(item is None for item in array.flat):
        raise InputError(f"{name} must be real numbers, not None.")
    return array if array.dtype.kind in "biuf" else require_floats(name, array)
