import json
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from calibrant import Finding, InputError
from calibrant.cli.options import Figures, Json, Quiet, Report, Save, Seed, Tables
from calibrant.cli.shared import GuardedGroup, Outputs
from calibrant.report.document import Document, Picture, Reportable, Table


def draw():
    from matplotlib.figure import Figure

    return Figure(figsize=(1, 1))


@dataclass
class Result(Reportable):
    severity: str = "note"

    def document(self):
        findings = [Finding("code", self.severity, "Seen.")]
        tables = [Table("../rows", "Rows", {"x": [1.5]})]
        return Document("Title", "Done.", findings, [Picture("plot", "Plot", "Blank", draw)], tables, {"seed": 7})


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command whose work is the given function."""
    monkeypatch.chdir(tmp_path)
    Path("my data.csv").write_text("z\n1\n")

    def run(*arguments, work=Result):
        app = typer.Typer(cls=GuardedGroup, callback=lambda: None)

        @app.command()
        def job(
            file: Path,
            bins: str = "",
            seed: Seed = None,
            json: Json = False,
            quiet: Quiet = False,
            report: Report = None,
            save: Save = None,
            tables: Tables = None,
            figures: Figures = None,
        ):
            files = {"report": report, "save": save, "tables": tables, "figures": figures}
            Outputs(inputs=[file], json=json, quiet=quiet, **files).deliver(work(), Finding("saved", "note", ""))

        return CliRunner().invoke(app, ["job", "my data.csv", *arguments])

    return run


@pytest.mark.parametrize(("severity", "code"), [("warning", 0), ("fail", 1), ("inconclusive", 3)])
def test_verdicts_become_exit_codes(run, severity, code):
    assert run(work=lambda: Result(severity)).exit_code == code


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (InputError("No such column."), 2, "Error: No such column."),
        (FileNotFoundError(2, "No such file", "x.csv"), 2, "Error: Cannot use x.csv: no such file."),
        (MemoryError(), 2, "memory"),
        (KeyboardInterrupt(), 130, "Interrupted"),
        (ZeroDivisionError(), 70, "Traceback"),
        (EOFError(), 70, "Traceback"),
        (SystemExit(0), 70, "no verdict"),
    ],
)
def test_no_error_reads_as_a_verdict(run, error, code, message):
    def work():
        raise error

    result = run(work=work)
    assert (result.exit_code, result.stdout) == (code, "")
    assert message in result.stderr
    assert ("Traceback" in result.stderr) == (code == 70)


def test_a_usage_error_is_bad_input(run):
    assert run("--seed", "-1").exit_code == run("--unknown").exit_code == 2


@pytest.mark.parametrize(
    "arguments",
    [
        ["--report", "my data.csv"],
        ["--save", "new/../my data.csv"],
        ["--tables", "."],
        ["--report", "my data.csv/page.html"],
        ["--figures", "my data.csv"],
        ["--report", "same", "--save", "same"],
    ],
)
def test_outputs_are_checked_before_the_work(run, arguments):
    started = []
    assert run(*arguments, work=lambda: started.append(True)).exit_code == 2
    assert not started
    assert Path("my data.csv").read_text() == "z\n1\n"


def test_every_output_is_written_inside_its_folder(run):
    result = run("--report", "out/a.html", "--save", "out/a.nc", "--tables", "out", "--figures", "out", "--quiet")
    assert (result.exit_code, result.stdout) == (0, "PASS: Done.\n")
    assert {path.name for path in Path("out").iterdir()} == {"a.html", "a.nc", "..%2Frows.csv", "plot.png"}


def test_one_failed_output_spares_the_others(run):
    result = run("--save", "a.nc", "--report", "a.html", work=lambda: Path("a.nc").mkdir() or Result())
    assert result.exit_code == 2
    assert "PASS" in result.stdout
    assert Path("a.html").exists()


def test_json_stays_clean_and_records_a_command_that_repeats_the_run(run):
    command = json.loads(run("--json", "--bins=-6:6:24", work=lambda: print("chatter") or Result()).stdout)["command"]
    assert shlex.split(command) == ["calibrant", "job", "my data.csv", "--json", "--bins=-6:6:24", "--seed=7"]
    assert json.loads(run("--json", "--bins", "-6:6:24", "--seed", "7").stdout)["command"].count("--seed") == 1


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "calibrant", "--help"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numba", "scipy", "pandas", "matplotlib", "xarray", "pyarrow", "jinja2", "h5py"}
