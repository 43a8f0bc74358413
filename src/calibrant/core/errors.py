"""Errors, and the small checks that raise them. A message names the cause and the way out."""

import difflib
import numbers
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats


class CalibrantError(Exception):
    """The base of every error that calibrant raises on purpose."""


class InputError(CalibrantError, ValueError):
    """An argument or a file cannot be used. The commands print the message and exit with code 2."""


class CalibrantWarning(UserWarning):
    """A result was returned, but one of its findings needs attention."""


def listing(items: Iterable[object], most: int = 5) -> str:
    """Join items for a sentence: ``"a, b and c"``, or ``"a, b, c, d, e and 7 more"``."""
    words = [str(item) for item in items]
    if len(words) > most:
        words[most:] = [f"{len(words) - most:,} more"]
    return " and ".join([", ".join(words[:-1]), words[-1]]) if len(words) > 1 else "".join(words)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """``"1 chain"`` or ``"4,000 draws"``."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def suggestion(word: object, known: Sequence[str]) -> str:
    """The sentence that follows an unknown name: the nearest known one, or else the choices."""
    close = difflib.get_close_matches(str(word), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"The choices are {listing(map(repr, known), 12)}."


def require_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Refuse a value that is not among the choices."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name}={value!r} is not known. {suggestion(value, choices)}")


def require_count(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    """Return a whole number within its limits, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and int(value) > most:
        raise InputError(f"{name} is {int(value):,}, past the limit of {most:,}. Ask for fewer.")
    return int(value)


def require_share(name: str, value: object) -> float:
    """Return a number strictly between 0 and 1, or refuse it."""
    if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
        raise InputError(f"{name} must be a number between 0 and 1, not {value!r}.")
    return float(value)


def require_floats(name: str, values: ArrayLike) -> Floats:
    """Return the values as float64, with masked entries as NaN, or refuse what is not numbers."""
    try:
        if isinstance(values, np.ma.MaskedArray):
            return np.asarray(np.ma.filled(values.astype(np.float64), np.nan))
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers in a regular array: {error}.") from None
