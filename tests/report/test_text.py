import io
import re
from dataclasses import replace

import pytest

from calibrant.report.cells import shown_columns
from calibrant.report.document import Table
from calibrant.report.text import print_text, render_text


def test_a_wide_table_fits_and_loses_no_column(document):
    text = render_text(replace(document, tables=document.tables[:1]))
    assert max(map(len, text.splitlines())) <= 80
    assert all(name in text for name in document.tables[0].columns)
    assert "The first 40 of 600 rows" in text
    assert text.index("FAIL") < text.index("Run longer.") < text.index("Wide")


def test_a_terminal_shows_the_same_text_in_colour(document, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    print_text(document, terminal)
    assert "\x1b[1;31mFAIL" in terminal.getvalue()
    plain = re.sub(r"\x1b\[[\d;]*m", "", terminal.getvalue())
    assert plain.split() == render_text(document).split()
    assert "[red]x[/red]" in plain
    assert "\x1b" not in plain


def test_an_ascii_stream_does_not_crash(document):
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    print_text(replace(document, summary="θ"), stream, brief=True)
    assert stream.buffer.getvalue().strip() == rb"FAIL: \u03b8"


@pytest.mark.parametrize(
    ("values", "cells"),
    [
        ([1.0012, 1.0104], ["1.001", "1.010"]),
        ([0.5, 3e-9, float("nan")], ["0.5000", "3e-09", "-"]),
        ([3912.4, 87.6], ["3912", "88"]),
        ([2459000.51, 2459000.76], ["2459000.51", "2459000.76"]),
        ([1.5e-20, float("inf")], ["1.5e-20", "inf"]),
    ],
)
def test_numbers_keep_the_digits_that_matter(values, cells):
    assert shown_columns(Table("key", "Title", {"x": values}), 10)[0].cells == cells
