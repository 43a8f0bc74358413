"""Compiled models cannot be pickled, so a pipeline carries the recipe for one, and each process builds it once."""

import functools
import importlib.util
import pickle
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from calibrant.core.errors import InputError
from calibrant.core.pipeline import Pipeline

# Compilers and compiled functions keep state of their own, which two threads must not share.
_ONE_AT_A_TIME = threading.RLock()


def portable_pipeline(build: Callable[..., Any], *arguments: object) -> Pipeline:
    """A pipeline of the methods of ``build(*arguments)``, on a snapshot of the arguments as they are now."""
    try:
        recipe = cloudpickle.dumps((build, arguments))
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(f"The model cannot be copied: {error}. Keep open files and locks out of it.") from error
    built = _built(recipe)  # now, so that a model is refused before any simulation
    return Pipeline(*(_Method(name, recipe) for name in Pipeline._fields if hasattr(built, name)))


def require_packages(extra: str, *packages: str) -> None:
    """Refuse to go on without the packages of an extra."""
    for package in packages:
        if importlib.util.find_spec(package) is None:
            raise InputError(f"This needs {package}: pip install 'calibrant[{extra}]'.")


@dataclass(frozen=True)
class _Method:
    name: str
    recipe: bytes = field(repr=False)

    def __call__(self, *arguments: Any) -> Any:
        with _ONE_AT_A_TIME:
            return getattr(_built(self.recipe), self.name)(*arguments)


@functools.lru_cache(maxsize=8)
def _built(recipe: bytes) -> Any:
    build, arguments = cloudpickle.loads(recipe)
    return build(*arguments)
