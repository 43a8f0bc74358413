"""A saved file back into the result that wrote it."""

import functools
import importlib
import os
import pkgutil
from typing import Any

from calibrant.io.archive import FAMILIES, read_archive, stored_name


def load(path: str | os.PathLike[str]) -> Any:
    """Load a fit or another result that ``save`` wrote. Nothing in the file is run as code.

    Raises:
        InputError: If the file is missing, truncated or damaged, is from another program, or is from a later release.
    """
    return read_archive(path, _find_class)


def _find_class(name: str) -> type | None:
    family = name.partition(".")[0]
    return allowed_classes(family).get(name) if family in FAMILIES else None


@functools.cache
def allowed_classes(family: str) -> dict[str, type]:
    """All that a file may ask for from one package: its own frozen records, by stored name."""
    package = importlib.import_module(f"calibrant.{family}")
    allowed = {}
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if ".plots" in module.name:  # they hold no results, and import matplotlib
            continue
        for member in vars(importlib.import_module(module.name)).values():
            if isinstance(member, type) and member.__module__ == module.name and (name := stored_name(member)):
                allowed[name] = member
    return allowed
