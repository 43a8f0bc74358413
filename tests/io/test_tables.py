import contextlib
import gzip
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibrant import InputError
from calibrant.io.tables import read_table

CLEAN = "name,z,z_err\nAndré,1.5,0.25\nb,-2.5,0.5\nc,1200.5,0.125\n"
VALUES = [[1.5, 0.25], [-2.5, 0.5], [1200.5, 0.125]]


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name)

    return read


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "grouped": CLEAN.replace("1200.5", '"1,200.5"'),
    "grouped by points": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "padding": CLEAN.replace(",", " , "),
    "header in words": CLEAN.replace("name,z,z_err", "Name,Z,Z Err"),
    "title": "Survey of 2024\n" + CLEAN,
    "padded title": "Survey,,\n,,\n" + CLEAN,
    "title as wide as the table": "Survey, by us, today\n\n" + CLEAN,
    "comments": '# 5" plates, a, b\n# more\n' + CLEAN.replace("b,", "# note\nb,"),
    "commented header": "# about\n# " + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\nb", "\n\n,,\n  \nb") + "\n\n",
    "trailing separator": CLEAN.replace("5\n", "5,\n"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_files_as_people_save_them_read_alike(read, content):
    table = read(content)
    assert table.matrix(["z", "z_err"]).tolist() == VALUES
    assert table.text("name").tolist() == ["André", "b", "c"]
    assert [table.is_numeric(name) for name in table.names] == [False, True, True]


REFUSED = {
    "": "empty",
    "\n \n": "empty",
    "z,z_err\n": "no rows",
    "zz,z_err\n1,2\n": "no column 'z'. Did you mean 'zz'",
    "z,z\n1,2\n": "2 columns named",
    "z,e\n1,2\nabc,3\n": "row 2 of column 'z' holds 'abc'",
    "z,e\n1,2\n,3\n": "row 2 of column 'z' is empty",
    "z,e\n1,2\n3,4\n5,6,7\n": "'5,6,7' has 3 cells",
    "z,e\n1,2\n3\n4,5\n": "'3' has 1 cell",
    "1.5,2\n3,4\n": "holds no names",
    "2024-01-01,2\n2024-01-02,4\n": "holds no names",
    "z\n1,5\n2,25\n": "decimal marks",
    "n,z\na,1,5\nb,2,25\n": "decimal marks",
    "z;n\n1,234;1\n5,678;2\n": "decimals or for thousands",
    "z;n\n1.234;1\n5.678;2\n": "decimals or for thousands",
    "z;n\n1,5;1\n2.5;2\n3,5;3\n": "row 2 .* not a number like the others",
    'z,tags\n1.234,"1,2"\n5.678,"3,4"\n': "decimals or for thousands",
    'z,note\n1,a\n2,"open\n3,c\n4,d\n': "Close its quote",
    "n,z\na,1\nb,2\nTotal,3\n": "'Total', so it is not data",
    "n,z\na,1\nTotal,1\nb,2\nTotal,2\n": "'Total', so it is not data",
    "\x89PNG\0\0\0\1\2\3": "Cannot read",
}


@pytest.mark.parametrize(("content", "message"), REFUSED.items())
def test_what_could_be_misread_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content).numbers("z")


def test_other_columns_settle_the_decimal_mark(read):
    assert read("z;e\n1.234;0,5\n5.678;0,25\n").numbers("z").tolist() == [1234, 5678]
    assert read("z;e\n1.234;0.5\n5.678;0.25\n").numbers("z").tolist() == [1.234, 5.678]
    assert read("z;e\n1,234;0,5\n5,678;0,25\n").numbers("z").tolist() == [1.234, 5.678]


def test_missing_values_keep_their_rows(read):
    np.testing.assert_equal(read('z\n1\n""\nNA\n-\n\n2\n').numbers("z", missing=True), [1, np.nan, np.nan, np.nan, 2])


def test_text_is_as_written_and_exact_names_win(read):
    table = read(",b,B\n007,1,2\n#8,3,4\n")
    assert table.text("column 1").tolist() == ["007", "#8"]
    assert table.matrix(["B", "b"]).tolist() == [[2, 1], [4, 3]]


def test_a_fault_far_down_a_file_is_found(read):
    rows = "z,name\n" + "1.5,a\n" * 50_000
    assert read(rows + "2,Zoë\n").text("name")[-1] == "Zoë"
    with pytest.raises(InputError, match="row 50001"):
        read(rows + "x,b\n").numbers("z")


@given(
    rows=st.lists(st.tuples(*[st.floats(allow_nan=False)] * 2), min_size=1, max_size=20),
    separator=st.sampled_from(",\t|"),
)
def test_every_double_comes_back_exactly(read, rows, separator):
    content = "\n".join(separator.join(map(str, row)) for row in [("a", "b"), *rows])
    assert read(content).matrix(["a", "b"]).tolist() == [list(row) for row in rows]


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%Y/%m/%d", "%Y%m%d"])
def test_dates_in_any_one_spelling(read, spelling):
    dates = pd.to_datetime(["2024-01-02", "2024-05-25"])
    np.testing.assert_array_equal(read("\n".join(["day", *dates.strftime(spelling)])).dates("day"), dates.to_numpy())


def test_ambiguous_dates_are_refused(read):
    with pytest.raises(InputError, match=r"row 2 .* day or the month"):
        read("day\n01/01/2024\n01/02/2024\n").dates("day")


def test_a_file_s_name_is_only_a_name(read):
    read("z\n1\n", "a1.csv")
    assert read("z\n2\n", "a[1].csv").numbers("z").tolist() == [2]
    assert read(gzip.compress(CLEAN.encode()), "a.CSV.gz").matrix(["z", "z_err"]).tolist() == VALUES


def test_parquet_keeps_types_arrays_and_nulls(tmp_path):
    days = pd.to_datetime(["2024-01-02", "2024-01-03"])
    columns = {"z": [1.5, None], "pdf": [[1, 2], [3, 4]], "kind": pd.Categorical(["a", "b"]), "day": days}
    pd.DataFrame(columns).to_parquet(tmp_path / "x.parquet")
    table = read_table(tmp_path / "x.parquet")
    np.testing.assert_equal(table.matrix(["z", "pdf"], missing=True), [[1.5, 1, 2], [np.nan, 3, 4]])
    assert table.text("kind").tolist() == ["a", "b"]
    np.testing.assert_array_equal(table.dates("day"), days.to_numpy())
    with pytest.raises(InputError, match="not numbers"):
        table.numbers("day")


def test_fits_keeps_arrays_and_masks(tmp_path):
    tables = pytest.importorskip("astropy.table")
    count = tables.MaskedColumn([7, 8], mask=[False, True])
    tables.Table({"PDF": [[1.0, 2], [3, 4]], "N": count, "ID": ["a", "bc"]}).write(tmp_path / "x.fits")
    table = read_table(tmp_path / "x.fits")
    np.testing.assert_equal(table.matrix(["pdf", "n"], missing=True), [[1, 2, 7], [3, 4, np.nan]])
    assert table.text("id").tolist() == ["a", "bc"]


def test_excel_with_a_title_and_with_a_second_sheet(tmp_path):
    pytest.importorskip("python_calamine")
    book = pytest.importorskip("openpyxl").Workbook()
    for row in [["Survey"], [], ["z", "z_err"], VALUES[0], [], *VALUES[1:]]:
        book.active.append(row)
    book.save(tmp_path / "x.xlsx")
    assert read_table(tmp_path / "x.xlsx").matrix(["z", "z_err"]).tolist() == VALUES
    book.create_sheet("More").append(["z"])
    book.save(tmp_path / "x.xlsx")
    with pytest.raises(InputError, match="'More'"):
        read_table(tmp_path / "x.xlsx")


@pytest.mark.parametrize("name", ["x.parquet", "x.fits", "x.xlsx", "x.csv.gz"])
def test_a_file_that_is_not_what_its_suffix_says(read, name):
    with pytest.raises(InputError, match=name):
        read(CLEAN, name)


SCRAPS = [
    *(mark.encode() for mark in ",;\t|\"\n\r#.-+e '0"),
    b"\0",
    b"\xff\xfe",
    b"\xe9",
    b"NA",
    b"inf",
    b"1e999",
    b"1,234",
]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_mangled_file_gives_columns_or_a_message_and_nothing_else(read, suffix):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"day": ["2024-01-30", "2024-01-31"], "z": [1.5, -2.25], "name": ["André", "a, b"]})
    whole = frame.to_csv(index=False).encode() if suffix == "csv" else frame.to_parquet()
    n_read = 0
    for _ in range(200):
        content = bytearray(whole)
        for start in rng.integers(len(content), size=rng.integers(1, 4)):
            scrap = SCRAPS[rng.integers(len(SCRAPS))]
            content[start : start + (rng.integers(4) if suffix == "csv" else len(scrap))] = scrap
        with contextlib.suppress(InputError):
            table = read(bytes(content), f"table.{suffix}")
            n_read += 1
            for name, method in product(table.names, (table.text, table.numbers, table.dates)):
                with contextlib.suppress(InputError):
                    assert len(method(name)) == len(table)
    assert 20 < n_read < 200
