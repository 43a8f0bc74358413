import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from calibrant.cli import app

EXAMPLE = Path(__file__).parents[2] / "examples" / "regression.py"
SOURCE = """
import calibrant as cb
from neighbour_of_model import SD

def draw(rng):
    mu = rng.normal()
    return {"mu": mu}, rng.normal(mu)

print("loading")
pipeline = cb.Pipeline(draw, lambda y, rng: rng.normal(y / 2, WIDTH * SD, 99))
if __name__ == "__main__":
    raise SystemExit(9)
"""


def run(*arguments):
    return CliRunner().invoke(app, ["sbc", *map(str, arguments)])


def model(folder, width):
    (folder / "neighbour_of_model.py").write_text("SD = 0.5**0.5")
    (file := folder / "my model.py").write_text(SOURCE.replace("WIDTH", str(width)))
    return file


@pytest.mark.parametrize(("width", "sims", "code"), [(1, 80, 0), (0.4, 80, 1), (1, 3, 3)])
def test_the_exit_code_is_the_verdict_and_prints_do_not_spoil_the_json(tmp_path, width, sims, code):
    done = run(model(tmp_path, width), "--sims", sims, "--seed", 0, "--json")
    assert done.exit_code == code
    assert json.loads(done.stdout)["settings"]["n_sims"] == sims


def test_an_edited_file_does_not_get_the_stored_verdict(tmp_path):
    options = "--sims", 60, "--seed", 0, "--store", tmp_path / "run.db"
    assert run(model(tmp_path, 0.4), *options).exit_code == 1
    done = run(model(tmp_path, 1.0), *options)
    assert done.exit_code == 2
    assert "comes out differently" in done.stderr


@pytest.mark.parametrize(
    ("source", "message"), [("x = 1", "defines no pipeline"), ("1 / 0", "ZeroDivisionError"), ("def (", "SyntaxError")]
)
def test_a_file_without_a_pipeline_is_bad_input(tmp_path, source, message):
    (file := tmp_path / "json.py").write_text(source)
    done = run(file)
    assert done.exit_code == 2
    assert message in done.stderr


@pytest.mark.slow
def test_the_example_passes_on_two_processes_and_writes_its_report(tmp_path):
    done = run(EXAMPLE, "--sims", 100, "--seed", 0, "--jobs", 2, "--report", tmp_path / "report.html")
    assert done.exit_code == 0, done.output
    page = (tmp_path / "report.html").read_text()
    assert "line_at_3" in page
    assert page.count("<img") == 5
