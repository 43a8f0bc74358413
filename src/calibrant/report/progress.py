"""A progress bar on standard error, which also explains the wait while kernels compile."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Protocol

from calibrant.core.compiling import on_compilation


class Advance(Protocol):
    """Move a bar on by ``done``, after adding ``more`` to its total."""

    def __call__(self, done: int = 1, more: int = 0) -> None: ...


def no_progress(done: int = 1, more: int = 0) -> None:
    """The bar of a silent run."""


@contextlib.contextmanager
def progress_bar(description: str, total: int, shown: bool = True) -> Iterator[Advance]:
    """Show a bar while the block runs, if standard error is a terminal or a notebook. It leaves no trace."""
    if not shown:
        yield no_progress
        return
    with explain_compilation():
        if sys.stderr.isatty() or "ipykernel" in sys.modules:
            with _rich_bar(description, total) as advance:
                yield advance
        else:
            yield no_progress


def explain_compilation() -> contextlib.AbstractContextManager[None]:
    """Say so on standard error, once in a process, if a kernel has to be compiled inside this block."""
    return on_compilation(_say_compiling)


@functools.cache
def _say_compiling() -> None:
    print("Compiling for this machine. The code is kept, so later runs start at once.", file=sys.stderr)


@contextlib.contextmanager
def _rich_bar(description: str, total: int) -> Iterator[Callable[..., None]]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)

        def advance(done: int = 1, more: int = 0) -> None:
            nonlocal total
            total += more
            bar.update(task, advance=done, total=total)

        yield advance
