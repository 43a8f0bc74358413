"""Word that a kernel is being compiled, so that a first run can explain its wait without importing numba."""

import contextlib
from collections.abc import Callable, Iterator

_listeners: list[Callable[[], None]] = []


@contextlib.contextmanager
def on_compilation(listener: Callable[[], None]) -> Iterator[None]:
    """Call ``listener`` whenever a kernel misses the cache inside this block."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def announce_compilation() -> None:
    """Tell every listener that compilation is starting."""
    for listener in tuple(_listeners):
        listener()
