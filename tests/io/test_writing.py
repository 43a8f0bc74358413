import csv

import numpy as np

from calibrant.io.writing import write_csv


def test_csv_keeps_numbers_whole_and_text_inert(tmp_path):
    columns = {"=name": ["=1+1", " @a", "-x", 'a,"b"'], "value": np.array([-0.1, 1 / 3, np.nan, 1e-300])}
    with write_csv(columns, tmp_path / "x.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    assert [row[0] for row in rows] == ["'=name", "'=1+1", "' @a", "'-x", 'a,"b"']
    assert [row[1] for row in rows[1:]] == ["-0.1", repr(1 / 3), "", "1e-300"]
