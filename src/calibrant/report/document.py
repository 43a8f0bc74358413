"""What a result has to say, apart from how it is shown. Text, JSON and HTML all render one ``Document``."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from calibrant.core.arrays import Array
from calibrant.core.findings import CheckError, Finding, Verdict, verdict_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Table:
    """Columns of equal length. JSON holds every row; text and HTML show the first rows of a long table."""

    key: str  # its name in JSON
    title: str
    columns: Mapping[str, Sequence[Any] | Array]
    note: str = ""


@dataclass(frozen=True)
class Picture:
    """A figure, drawn only if the document is shown as HTML."""

    key: str  # the stem of its file name
    title: str
    description: str  # what it shows and how to read it: the caption and the alternative text
    draw: Callable[[], "Figure"]


@dataclass(frozen=True)
class Document:
    """A result in reading order: the verdict, findings, figures, tables, and how to reproduce the run."""

    title: str
    summary: str  # the verdict in words
    findings: Sequence[Finding]
    pictures: Sequence[Picture] = ()
    tables: Sequence[Table] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)  # JSON values, under snake_case names
    command: str = ""  # the shell command that repeats the run

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.findings)


class Reportable:
    """A result that can show itself. A subclass supplies ``document``; a dataclass sets ``repr=False``."""

    def document(self) -> Document:
        """This result, ready to render."""
        raise NotImplementedError

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write a self-contained HTML page, and return its path."""
        from calibrant.report.html import write_html

        return write_html(self.document(), path)

    def to_json(self) -> str:
        """The verdict, findings, tables and settings, as the commands print them with ``--json``."""
        from calibrant.report.json import render_json

        return render_json(self.document())

    def __repr__(self) -> str:
        from calibrant.report.text import render_text

        return render_text(self.document())

    def _repr_html_(self) -> str:
        from calibrant.report.html import render_fragment

        return render_fragment(self.document())


class Judged(Reportable):
    """A result whose ``findings`` add up to a verdict."""

    if TYPE_CHECKING:

        @property
        def findings(self) -> Sequence[Finding]: ...

    @property
    def verdict(self) -> Verdict:
        """``"pass"``, ``"fail"`` or ``"inconclusive"``."""
        return verdict_of(self.findings)

    @property
    def passed(self) -> bool:
        """Whether the verdict is ``"pass"``."""
        return self.verdict == "pass"

    def require_pass(self) -> None:
        """Raise ``CheckError``, with the findings, unless the verdict is ``"pass"``."""
        if not self.passed:
            raise CheckError(self.findings)
