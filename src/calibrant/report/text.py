"""A document as text. It is laid out once, as lines of styled pieces, which a terminal shows in colour."""

import shutil
import textwrap
from collections.abc import Iterator
from typing import TextIO, TypeAlias

from rich.cells import cell_len

from calibrant.report.cells import Column, printable, rows_left_out, setting, shown_columns
from calibrant.report.document import Document, Table

MOST_ROWS = 40
_GAP = "  "
_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow", "warning": "yellow"}

Line: TypeAlias = list[tuple[str, str]]  # (text, style)


def render_text(document: Document, width: int = 80) -> str:
    """The verdict, findings, tables and settings as plain text."""
    return _plain(_lines(document, width))


def print_text(document: Document, stream: TextIO, brief: bool = False) -> None:
    """Print a document, in colour and at full width on a terminal. ``brief`` prints only the verdict."""
    width = max(shutil.get_terminal_size().columns, 40) if stream.isatty() else 80
    lines = _verdict(document, width) if brief else _lines(document, width)
    encoding = stream.encoding or "utf-8"
    encodable = [
        [(text.encode(encoding, "backslashreplace").decode(encoding), style) for text, style in line] for line in lines
    ]
    if not stream.isatty():
        print(_plain(iter(encodable)), file=stream, flush=True)
        return
    from rich.console import Console
    from rich.text import Text

    # A Text is never parsed as markup.
    Console(file=stream).print(Text("\n").join(Text.assemble(*line) for line in encodable), soft_wrap=True)


def _plain(lines: Iterator[Line]) -> str:
    return "\n".join("".join(text for text, _ in line).rstrip() for line in lines)


def _lines(document: Document, width: int) -> Iterator[Line]:
    yield from _paragraph(document.title, width, style="bold")
    yield from _verdict(document, width)
    for finding in document.findings:
        yield []
        yield [(finding.severity, _STYLES.get(finding.severity, "cyan")), (f" ({printable(finding.code)})", "dim")]
        yield from _paragraph(finding.message, width, indent="  ")
        yield from _paragraph(finding.advice, width, indent="  ")
    for table in document.tables:
        yield []
        yield from _table(table, width)
    if document.settings:
        yield []
        listed = "; ".join(f"{name}={setting(value)}" for name, value in document.settings.items())
        yield from _paragraph(f"Settings: {listed}", width, style="dim")


def _verdict(document: Document, width: int) -> Iterator[Line]:
    label = f"{document.verdict.upper()}:"
    first, *rest = _paragraph(f"{label} {document.summary}", width)
    yield [(label, _STYLES[document.verdict]), (first[0][0].removeprefix(label), "")]
    yield from rest


def _paragraph(text: str, width: int, indent: str = "", style: str = "") -> Iterator[Line]:
    wrapper = textwrap.TextWrapper(width, indent, indent, break_long_words=False, break_on_hyphens=False)
    for part in printable(text).splitlines():
        yield from ([(line, style)] for line in wrapper.wrap(part))


def _table(table: Table, width: int) -> Iterator[Line]:
    yield from _paragraph(table.title, width, style="bold")
    for index, block in enumerate(_blocks(shown_columns(table, MOST_ROWS), width)):
        if index:
            yield []
        header, *rows = map(_GAP.join, zip(*map(_padded, block), strict=True))
        yield [(header, "underline")]
        yield from ([(row, "")] for row in rows)
    yield from _paragraph(f"{table.note} {rows_left_out(table, MOST_ROWS)}".strip(), width, style="dim")


def _blocks(columns: list[Column], width: int) -> Iterator[list[Column]]:
    """Split a wide table into blocks that fit, each led by the first column. No cell is ever cut short."""
    block = columns[:1]
    for column in columns[1:]:
        if len(block) > 1 and sum(_width(shown) + len(_GAP) for shown in block) + _width(column) > width:
            yield block
            block = columns[:1]
        block.append(column)
    if block:
        yield block


def _width(column: Column) -> int:
    return max(map(cell_len, (column.name, *column.cells)))


def _padded(column: Column) -> list[str]:
    width = _width(column)
    pairs = ((cell, " " * (width - cell_len(cell))) for cell in (column.name, *column.cells))
    return [padding + cell if column.numeric else cell + padding for cell, padding in pairs]
