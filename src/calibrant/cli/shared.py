"""How every command ends: its outputs and its exit code.

A command declares the ``options`` that it needs, builds ``Outputs`` before any work, and ends with ``deliver``::

    def command(file: Path, seed: Seed = None, json: Json = False, report: Report = None, quiet: Quiet = False):
        outputs = Outputs(inputs=[file], json=json, report=report, quiet=quiet)
        outputs.deliver(analyse(file, rng=seed, progress=not quiet))

It handles no errors: ``GuardedGroup`` turns them into messages and exit codes.
"""

import contextlib
import shlex
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TextIO
from urllib.parse import quote

import typer
from typer.core import TyperGroup

from calibrant.core.errors import CalibrantWarning, InputError
from calibrant.core.files import atomic_path, require_writable, same_file
from calibrant.report.progress import explain_compilation

if TYPE_CHECKING:
    from calibrant.report.document import Document, Reportable

EXIT_CODES = {"pass": 0, "fail": 1, "bad input": 2, "inconclusive": 3, "crash": 70, "interrupted": 130}

_arguments: ContextVar[tuple[str, ...]] = ContextVar("arguments", default=())
_result_stream: ContextVar[TextIO] = ContextVar("result_stream")


@dataclass(frozen=True, kw_only=True)
class Outputs:
    """Where a result goes. Building this checks every path, so that no work is lost to a mistyped one."""

    inputs: Sequence[Path | None] = ()
    json: bool = False
    quiet: bool = False
    report: Path | None = None
    save: Path | None = None
    tables: Path | None = None
    figures: Path | None = None

    def __post_init__(self) -> None:
        files, folders = (self.report, self.save), (self.tables, self.figures)
        for path in filter(None, files):
            require_writable(self._spare_inputs(path))
        for path in filter(None, folders):
            require_writable(path, folder=True)
        for file, other in (files, *product(files, folders)):
            if file and other and same_file(file, other):
                raise InputError(f"Two outputs are both named {file}. Give each a name of its own.")
        # The files' names are known only after the work, so no input may be among those that they could take.
        for folder, suffix in ((self.tables, ".csv"), (self.figures, ".png")):
            for source in filter(None, self.inputs):
                if folder and same_file(folder / f"{source.resolve().stem}{suffix}", source):
                    raise InputError(
                        f"The folder {folder} holds the input {source.name}, which an output could overwrite. "
                        "Name another folder; it is created if need be."
                    )

    def deliver(self, result: "Reportable", saved: object = None) -> NoReturn:
        """Print the result, write the files and exit with the verdict's code.

        Args:
            result: What to show.
            saved: What ``--save`` stores, if that is not ``result`` itself.
        """
        document = result.document()
        document = replace(document, command=_command_line(document))
        # One failed output must not cost the others.
        failures = []
        for write in self._writers(document, result if saved is None else saved):
            try:
                write()
            except (InputError, OSError) as error:
                failures.append(_describe(error))
        if failures:
            raise InputError("\n".join(failures))
        raise typer.Exit(EXIT_CODES[document.verdict])

    def _writers(self, document: "Document", saved: object) -> Iterator[Callable[[], object]]:
        yield partial(self._print, document)
        if self.save:
            from calibrant.io.archive import write_archive

            yield partial(self._write, write_archive, saved, self.save)
        if self.tables:
            yield partial(self._write, self._write_tables, document, self.tables)
        if self.report:
            from calibrant.report.html import write_html

            yield partial(self._write, write_html, document, self.report)
        if self.figures:
            yield partial(self._write, self._write_figures, document, self.figures)

    def _print(self, document: "Document") -> None:
        stream = _result_stream.get(sys.stdout)
        # A reader that leaves early, such as head, changes neither the files nor the verdict.
        try:
            if self.json:
                from calibrant.report.json import render_json

                print(render_json(document), file=stream, flush=True)
            else:
                from calibrant.report.text import print_text

                print_text(document, stream, brief=self.quiet)
        except BrokenPipeError:
            with contextlib.suppress(BrokenPipeError):
                stream.close()

    def _write(self, writer: Callable[[Any, Path], object], content: object, path: Path) -> None:
        writer(content, path)
        if not self.quiet:
            print(f"Wrote {path}", file=sys.stderr)

    def _write_tables(self, document: "Document", folder: Path) -> None:
        from calibrant.io.writing import write_csv

        for table in document.tables:
            write_csv(table.columns, self._spare_inputs(folder / f"{_file_stem(table.key)}.csv"))

    def _write_figures(self, document: "Document", folder: Path) -> None:
        from calibrant.report.html import render_png

        for picture in document.pictures:
            with atomic_path(self._spare_inputs(folder / f"{_file_stem(picture.key)}.png")) as scratch:
                scratch.write_bytes(render_png(picture))

    def _spare_inputs(self, output: Path) -> Path:
        if any(same_file(output, source) for source in self.inputs if source):
            raise InputError(f"{output} is an input, and writing there would destroy it. Choose another name.")
        return output


class GuardedGroup(TyperGroup):
    """Runs a subcommand so that standard output holds only the result, and only a verdict exits with 0, 1 or 3."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _arguments.set(tuple(args))
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            with _only_the_result_on_stdout(), explain_compilation(), warnings.catch_warnings():
                warnings.simplefilter("ignore", CalibrantWarning)  # the result lists the same findings
                return super().invoke(ctx)
        except (InputError, OSError) as error:
            print(f"Error: {_describe(error)}", file=sys.stderr)
            outcome = "bad input"
        except MemoryError:
            print("Error: this needs more memory than the machine has. Ask for less.", file=sys.stderr)
            outcome = "bad input"
        except (KeyboardInterrupt, typer.Abort):
            print("Interrupted.", file=sys.stderr)
            outcome = "interrupted"
        except (Exception, SystemExit) as error:
            if isinstance(error, typer.Exit) or hasattr(error, "format_message"):  # Typer's own usage errors
                raise
            traceback.print_exc()
            print("calibrant stopped on the error above, and reached no verdict.", file=sys.stderr)
            outcome = "crash"
        raise typer.Exit(EXIT_CODES[outcome])


@contextlib.contextmanager
def _only_the_result_on_stdout() -> Iterator[None]:
    """Send what a user's model prints to standard error, where it cannot spoil the JSON."""
    _result_stream.set(sys.stdout)
    with contextlib.redirect_stdout(sys.stderr) if "--json" in _arguments.get() else contextlib.nullcontext():
        yield


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"Cannot use {error.filename}: {error.strerror.lower()}."
    return str(error)


def _command_line(document: "Document") -> str:
    """The command as typed, with the seed that the run drew if none was given."""
    arguments = list(_arguments.get())
    seed = document.settings.get("seed")
    if seed is not None and not any(argument.partition("=")[0] == "--seed" for argument in arguments):
        arguments.insert(arguments.index("--") if "--" in arguments else len(arguments), f"--seed={seed}")
    return shlex.join(["calibrant", *arguments])


def _file_stem(key: str) -> str:
    """A key may hold a user's variable name, which must not lead out of the folder."""
    return quote(key, safe="[], ")
