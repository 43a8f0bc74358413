import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import calibrant as cb
from calibrant import population as pop
from calibrant.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "galaxies.csv"
GALAXIES = ["--value", "z", "--error", "z_err", "--bins", "0:3:6"]
BINS = pop.Bins.linear(0, 3, 6)


@pytest.fixture
def run(capsys, tmp_path):
    def run(source, *options):
        if not isinstance(source, Path):
            (tmp_path / "in.csv").write_text(source if isinstance(source, str) else source.to_csv(index=False))
            source = tmp_path / "in.csv"
        with pytest.raises(SystemExit) as stop:
            main(["population", str(source), "--seed", "1", "--json", *map(str, options)])
        printed, errors = capsys.readouterr()
        return stop.value.code, json.loads(printed) if printed else errors

    return run


def assert_same(outcome, data, *arguments, **options):
    means = [row["mean"] for row in outcome[1]["tables"]["fractions"]]
    np.testing.assert_allclose(means, pop.infer(data, *arguments, **options, rng=1).histogram()["mean"])


def test_the_example_is_fitted_calibrated_reported_and_saved(run, tmp_path):
    outputs = ["--report", tmp_path / "fit.html", "--save", tmp_path / "fit.nc"]
    code, result = run(EXAMPLE, *GALAXIES, "--calibrate", "--sims", 60, *outputs)
    table = pd.read_csv(EXAMPLE)
    assert (code, result["settings"]["engine"], result["settings"]["calibration"]["n_sims"]) == (0, "hmc", 60)
    assert "calibration-scope" in [finding["code"] for finding in result["findings"]]
    assert_same((code, result), pop.Likelihoods.from_gaussian(table.z, table.z_err, BINS))
    assert (tmp_path / "fit.html").read_text().count("<img") == 8
    assert cb.load(tmp_path / "fit.nc").bins == BINS


def test_a_spreadsheets_version_gives_the_same_result(run):
    saved = "Survey of 2026\n\n" + pd.read_csv(EXAMPLE).rename(columns=str.upper).to_csv(
        index=False, sep=";", decimal=","
    )
    assert run(saved, *GALAXIES)[1]["tables"] == run(EXAMPLE, *GALAXIES)[1]["tables"]


def test_priors_selections_and_weights_reach_the_fit(run):
    table = pd.read_csv(EXAMPLE).query("z > 0.5").head(100).assign(n=2)
    options = ["--prior", "dirichlet:2", "--selection-on-truth", "1,1,.8,.6,.4,.2", "--cut", "0.5:", "--weight", "n"]
    selection = pop.Selection(on_truth=[1, 1, 0.8, 0.6, 0.4, 0.2]) * pop.Selection.from_cut(0.5, errors=0.2)
    outcome = run(table, "--value", "z", "--error", "0.2", "--bins", "0,.5,1,1.5,2,2.5,3", *options)
    assert_same(
        outcome, pop.Likelihoods.from_gaussian(table.z, 0.2, BINS, table.n), pop.Dirichlet(2), selection=selection
    )


def test_chi_squares_on_a_grid(run, tmp_path):
    points, values = np.linspace(0, 3, 31), pd.read_csv(EXAMPLE).z[:50].to_numpy()
    chi2 = ((values[:, None] - points) / 0.2) ** 2
    pd.DataFrame({"z": points}).to_csv(tmp_path / "grid.csv", index=False)
    options = ["--columns", "c*", "--holds", "chi2", "--grid", f"{tmp_path / 'grid.csv'}:z", "--bins", "0:3:6"]
    outcome = run(pd.DataFrame(chi2).add_prefix("c").assign(id=range(50)), *options)
    assert_same(outcome, pop.Likelihoods.from_log_table(-chi2 / 2, BINS, grid=points))


def test_interleaved_samples_with_their_prior(run):
    samples = np.random.default_rng(0).normal([[1.0], [2.0], [1.4]], 0.2, (3, 400))
    table = pd.DataFrame({"name": ["b", "c", "a"] * 400, "x": samples.T.ravel(), "prior": samples.T.ravel() / 4.5})
    outcome = run(table, "--samples", "name", "--value", "x", "--interim", "prior", "--bins", "0:3:6")
    assert_same(outcome, pop.Likelihoods.from_samples(list(samples), BINS, list(samples / 4.5)))


def test_a_classifiers_probabilities(run):
    table = pd.DataFrame(np.random.default_rng(0).dirichlet([0.3, 0.3, 0.3], 60), columns=["cat", "dog", "car"])
    outcome = run(table.assign(id=1), "--classes", "cat,dog,car", "--training-shares", "2,1,1")
    assert_same(outcome, pop.Likelihoods.from_classifier(table, pop.Bins.categories(table.columns), [2, 1, 1]))


def test_overstated_errors_exit_with_a_failure(run):
    assert run(EXAMPLE, "--value", "z", "--error", "1.5", "--bins", "0:3:6")[0] == 1


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("redshift,z_err\n1,0.1\n", GALAXIES, "no column 'z'"),
        ("z,z_err\n1,0.1\n2,-0.1\n", GALAXIES, "negative error: row 2 (-0.1), counting from 1 below the header"),
        ("z,z_err\n1,0.1\n2,\n", GALAXIES, "'z_err'"),
        ("", GALAXIES, "empty"),
        ("z,z_err\n1,0.1\n-99,0.1\n", GALAXIES, "outside the bins: row 2 (-99)"),
        ("z,z_err,n\n1,0.1,1\n2,0.1,1.5\n", [*GALAXIES, "--weight", "n"], "not whole: row 2 (1.5)"),
        (
            "z,id\n1,b\n1.1,b\n7,a\n",
            ["--samples", "id", "--value", "z", "--interim", "flat", "--bins", "0:3:6"],
            "object 'a'",
        ),
        ("z,z_err\n1,0.1\n", GALAXIES[:4], "Give --bins"),
        ("z,z_err\n1,0.1\n", [*GALAXIES[:4], "--bins", "0:3"], "LOW:HIGH:N"),
        ("z,z_err\n1,0.1\n", [*GALAXIES[:4], "--bins", "0:3:1e9"], "past the limit"),
        ("z,z_err\n1,0.1\n", ["--value", "z", "--error=-1", "--bins", "0:3:6"], "--error -1 is negative"),
        ("z,z_err\n1,0.1\n", [*GALAXIES, "--prior", "gamma"], "gamma:SHAPE:RATE"),
        ("z,z_err\n1,0.1\n", [*GALAXIES, "--interim", "flat"], "cannot be used with --value"),
        ("z,z_err\n1,0.1\n", [*GALAXIES, "--cut", "0:2"], "one --error for all"),
    ],
)
def test_bad_input_is_named_without_a_traceback(run, text, options, words):
    code, message = run(text, *options)
    assert code == 2
    assert words in message
    assert "Traceback" not in message


@pytest.mark.parametrize(
    "options", [["--columns", "p*", "--bins", "0:1:2", "--interim"], ["--classes", "p*", "--training-shares"]]
)
def test_a_file_of_prior_shares_is_not_overwritten(run, tmp_path, options):
    shares = tmp_path / "shares.csv"
    shares.write_text("share\n0.4\n0.6\n")
    code, message = run("p0,p1\n0.2,0.8\n0.7,0.3\n", *options, f"{shares}:share", "--report", shares)
    assert shares.read_text() == "share\n0.4\n0.6\n"
    assert code == 2
    assert "is an input" in message
