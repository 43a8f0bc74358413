import numpy as np
import pytest

from calibrant import Finding
from calibrant.report.document import Document, Picture, Table


@pytest.fixture
def markup():
    return '"><b id="planted">[red]x[/red]</b><script>console.error(1)</script>\x1b[2J'


@pytest.fixture
def document(markup):
    """A failed result with a wide, long table, and markup wherever users' text can reach."""

    def draw():
        from matplotlib.figure import Figure

        figure = Figure(figsize=(7, 3))
        figure.subplots().plot([0, 1, 0])
        return figure

    wide = {f"statistic_{index}": np.linspace(0, 10.0**index, 600) for index in range(9)}
    odd = {markup: [markup, "b", "c"], "p": np.array([0.5, 3e-9, np.nan]), "ok": [np.True_, False, None]}
    return Document(
        title=markup,
        summary=f"{markup} did not converge.",
        findings=[Finding("high-rhat", "fail", f"R-hat of {markup} is 1.5.", "Run longer.", markup, np.inf, 1.01)],
        pictures=[Picture("trace", markup, markup, draw)],
        tables=[Table("wide", "Wide", {"row": np.arange(600), **wide}), Table("odd", markup, odd, note=markup)],
        settings={"seed": np.int64(7), markup: (0.1, markup)},
        command=markup,
    )
