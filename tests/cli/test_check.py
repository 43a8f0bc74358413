import json
import subprocess
import sys

import numpy as np
import pytest

from calibrant.cli import main


@pytest.fixture
def check(tmp_path, capsys):
    def run(draws, *options):
        np.savez(tmp_path / "run.npz", **draws)
        with pytest.raises(SystemExit) as stop:
            main(["check", str(tmp_path / "run.npz"), *map(str, options)])
        return stop.value.code, *capsys.readouterr()

    return run


GOOD = np.random.default_rng(0).normal(size=(4, 500))
BAD = GOOD + np.arange(4)[:, None]


@pytest.mark.parametrize(
    ("draws", "options", "code"),
    [
        ({"x": GOOD}, [], 0),
        ({"x": GOOD, "y": BAD}, [], 1),
        ({"x": GOOD.T}, [], 2),
        ({"x": GOOD[:, :3]}, [], 3),
        ({"x": GOOD.T}, ["--axes", "draw,chain"], 0),
        ({"x": GOOD, "y": BAD}, ["--exclude", "y"], 0),
        ({"x": GOOD, "y": BAD}, ["--variable", "x"], 0),
        ({"x": np.hstack([BAD, GOOD])}, ["--warmup", 500], 0),
        ({"x": GOOD}, ["--min-ess", 5000], 1),
        ({"x": BAD}, ["--max-rhat", 9, "--min-ess", 0], 0),
        ({"x": GOOD}, ["--max-rhat", 0], 2),
        ({"x": GOOD, "treedepth__": np.full((4, 500), 7)}, ["--max-tree-depth", 7], 1),
    ],
)
def test_exit_codes(check, draws, options, code):
    assert check(draws, *options)[0] == code


def test_json_and_the_report_tell_the_same_story(check, tmp_path):
    _, printed, _ = check({"<b>y": BAD}, "--json", "--report", tmp_path / "run.html")
    finding, page = json.loads(printed)["findings"][0], (tmp_path / "run.html").read_text()
    assert (finding["code"], finding["variable"]) == ("high-rhat", "<b>y")
    assert page.count("<img") == 3
    assert "high-rhat" in page
    assert "<b>y" not in page


def test_cmdstan_files_load_no_heavy_library(shared_data):
    script = (
        "import atexit, sys; from calibrant.cli import main;"
        "atexit.register(lambda: print({'pandas', 'xarray', 'matplotlib', 'scipy.stats'} & set(sys.modules))); main()"
    )
    files = sorted((shared_data / "blocker").glob("blocker.*.csv"))
    printed = subprocess.run([sys.executable, "-c", script, "check", *files], capture_output=True, text=True).stdout
    assert "sigmasq_delta" in printed
    assert printed.endswith("set()\n")
