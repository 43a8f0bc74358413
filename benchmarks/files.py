"""Reading tables, saving and loading results, and rendering reports."""

from pathlib import Path

import calibrant as cb
from benchmarks.harness import SCRATCH, scaling
from calibrant.io.archive import write_archive
from calibrant.io.tables import read_table
from calibrant.report.document import Document, Table
from calibrant.report.html import render_html
from calibrant.report.json import render_json
from calibrant.report.text import render_text

COLUMNS = [f"p{index}" for index in range(10)]
WRITERS = {
    "csv": ("csv", lambda frame, path: frame.to_csv(path, index=False)),
    "decimal_commas": ("csv", lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=",")),
    "parquet": ("parquet", lambda frame, path: frame.to_parquet(path)),
}


@scaling(1_000, 1_000_000, "rows of 10 numbers", cases=WRITERS)
def read(case, size, rng):
    import pandas as pd

    suffix, write = case
    path = Path(SCRATCH.name, f"{size}.{suffix}")
    write(pd.DataFrame(rng.random((size, len(COLUMNS))).round(8), columns=COLUMNS), path)
    return lambda: read_table(path).matrix(COLUMNS)


@scaling(10, 5_000, "scalars of 4 x 1,000 draws")
def save(size, rng):
    draws = cb.Draws({"theta": rng.normal(size=(4, 1000, size))})
    return lambda: write_archive(draws, Path(SCRATCH.name, f"{size}.nc"))


@scaling(10, 5_000, "scalars of 4 x 1,000 draws")
def load(size, rng):
    path = save(size, rng)()
    return lambda: cb.load(path)


@scaling(100, 100_000, "table rows", cases={"text": render_text, "json": render_json, "html": render_html})
def report(render, size, rng):
    table = Table("rows", "Rows", {name: rng.normal(size=size) for name in COLUMNS})
    return lambda: render(Document("Report", "A long table.", [], tables=[table]))
