"""Writing files. A file is built beside its destination and then renamed, so it is either whole or as it was."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from calibrant.core.errors import InputError


@contextlib.contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path, whose file replaces ``path`` if the block ends well. Missing folders are created."""
    require_writable(path)
    target = Path(path).expanduser().resolve()  # write through a symbolic link
    with _naming(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".calibrant-", dir=target.parent) as folder:
            scratch = Path(folder, target.name)
            yield scratch
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)


def require_writable(path: str | os.PathLike[str], folder: bool = False) -> None:
    """Refuse a path where a file, or a folder of files, cannot be written. Nothing is left behind."""
    with _naming(path):
        target = Path(path).expanduser().resolve()
        if target.exists():
            if not (target.is_dir() if folder else target.is_file()):
                kind = "a folder" if folder else "a regular file"
                raise InputError(f"Cannot write {path}: it exists and is not {kind}. Choose another name.")
            if not os.access(target, os.W_OK):
                raise InputError(f"Cannot write {path}: it is read-only. Choose another name.")
        nearest = next(place for place in (target if folder else target.parent, *target.parents) if place.exists())
        # Only a real attempt sees a read-only disk or a network share's own rules.
        tempfile.TemporaryFile(dir=nearest).close()


def same_file(first: Path, second: Path) -> bool:
    """Whether two paths lead to one file, which need not exist yet."""
    first, second = first.expanduser(), second.expanduser()
    return first.samefile(second) if first.exists() and second.exists() else first.resolve() == second.resolve()


@contextlib.contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Report a failure under the user's name for the file, not the scratch name."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno).lower() if error.errno else error
        raise InputError(f"Cannot write {path}: {reason}. Choose another place.") from error
