import importlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import calibrant as cb
from calibrant import dynamic as dyn
from calibrant.cli import main
from calibrant.cli.dynamic import MODELS
from calibrant.dynamic.defaults import TRANSITIONS

EXAMPLE = Path(__file__).parents[2] / "examples" / "incidents.csv"
COUNTS = ["--model", "poisson", "--value", "incidents", "--time", "month"]


@pytest.fixture
def run(capsys):
    def run(file, *options):
        with pytest.raises(SystemExit) as stop:
            main(["dynamic", str(file), "--seed", "1", "--json", *map(str, options)])
        printed, errors = capsys.readouterr()
        return stop.value.code, json.loads(printed) if printed else errors

    return run


def test_the_example_shows_its_change(run, tmp_path):
    """It was simulated with 4 incidents a shift until June 2020, and 2 from July."""
    outputs = ["--report", tmp_path / "fit.html", "--save", tmp_path / "fit.nc"]
    code, result = run(EXAMPLE, *COUNTS, "--exposure", "shifts", "--transition", "change-point", *outputs)
    paths = result["tables"]["paths"]
    assert (code, result["tables"]["changes"][0]["time"]) == (0, "2020-07-01")
    assert paths[0]["q2.5"] < 4 < paths[0]["q97.5"]
    assert paths[-1]["q2.5"] < 2 < paths[-1]["q97.5"]
    assert (tmp_path / "fit.html").read_text().count("<img") == 5
    assert cb.load(tmp_path / "fit.nc").paths()["mean"].tolist() == [row["mean"] for row in paths]


@pytest.mark.parametrize("spelling", ["%d %b %Y", "%Y%m%d", "%Y%m"])
def test_a_spreadsheets_version_in_reverse_order_gives_the_same_result(run, tmp_path, spelling):
    table = pd.read_csv(EXAMPLE, parse_dates=["month"]).head(20)
    table.to_csv(tmp_path / "clean.csv", index=False)
    style = {"sep": ";", "decimal": ",", "date_format": spelling}
    table[::-1].rename(columns=str.title).to_csv(tmp_path / "saved.csv", index=False, **style)
    clean, saved = (run(tmp_path / name, *COUNTS, "--exposure", "shifts")[1] for name in ("clean.csv", "saved.csv"))
    assert clean["tables"] == saved["tables"]


def test_forecast_evidence_and_calibration_share_one_verdict(run, tmp_path):
    (tmp_path / "one.csv").write_text("goals\n3\n1\nNA\n4\n2\n")
    extras = ["--forecast", 2, "--evidence", "--calibrate", "--sims", 3, "--figures", tmp_path / "figures"]
    code, result = run(tmp_path / "one.csv", "--model", "poisson", *extras)
    assert (code, result["verdict"]) == (3, "inconclusive")
    assert [row["time"] for row in result["tables"]["forecast"]] == [5, 6, 5, 6]
    assert -15 < result["tables"]["evidence"][0]["log_evidence"] < -5
    assert {"forecast", "calibration_metrics"} <= {path.stem for path in (tmp_path / "figures").iterdir()}


def test_an_evidence_without_an_error_says_why(run, tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.import_module("calibrant.dynamic.evidence"), "_weigh", lambda *_: -np.arange(200.0))
    (tmp_path / "one.csv").write_text("goals\n3\n1\n4\n2\n")
    _, result = run(tmp_path / "one.csv", "--model", "poisson", "--evidence")
    assert "uncertain-evidence" in [finding["code"] for finding in result["findings"]]


def test_a_model_that_does_not_suit_the_data_fails(run, tmp_path):
    pd.DataFrame({"count": [0, 90] * 15}).to_csv(tmp_path / "wild.csv", index=False)
    code, result = run(tmp_path / "wild.csv", "--model", "poisson", "--transition", "constant")
    assert (code, result["findings"][0]["code"]) == (1, "poor-fit")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "poison"], "Did you mean 'poisson'"),
        (["--model", "poisson"], "Name a column with --value"),
        (["--model", "binomial", "--value", "incidents"], "Name a column with --trials"),
        (["--model", "poisson", "--value", "shifts"], "not whole"),
        (["--model", "normal", "--value", "incidents", "--exposure", "shifts"], "--exposure does not apply"),
        (["--model", "normal", "--value", "incidents", "--time", "shifts"], "repeats the time"),
        ([*COUNTS, "--deadline", 2], "--deadline does not apply"),
        ([*COUNTS, "--transition", "jumps"], "Did you mean 'jump'"),
        ([*COUNTS, "--exposure", "shifts", "--forecast", 3], "Add rows for the steps ahead"),
    ],
)
def test_bad_input_exits_with_2_and_the_way_out(run, options, message):
    code, error = run(EXAMPLE, *options)
    assert code == 2
    assert message in error


def test_help_names_every_transition(capsys):
    with pytest.raises(SystemExit):
        main(["dynamic", "--help"])
    text = "".join(capsys.readouterr().out.split())
    assert ",".join(TRANSITIONS) in text


# The first parameter's values before and after a change, and the fixed ones.
TRUTHS = {
    "poisson": ((2e3, 5e3), {}),
    "negative-binomial": ((20, 80), {"shape": 10}),
    "bernoulli": ((0.1, 0.8), {}),
    "binomial": ((0.01, 0.04), {}),
    "normal": ((1e6, 1e6 + 0.03), {"sd": 0.01}),
    "student-t": ((-300, 0), {"scale": 100, "df": 4}),
    "volatility": ((-10, -7), {}),
    "drift-diffusion": ((0.5, 3), {"threshold": 1.5, "non_decision": 0.3}),
}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "transition"), list(zip(MODELS, TRANSITIONS[:-1] * 2, strict=False)))
def test_default_priors_recover_a_change_in_any_units(run, tmp_path, name, transition):
    model, (levels, fixed) = getattr(dyn, MODELS[name])(), TRUTHS[name]
    first = model.parameters[0]
    values = dyn.JointPrior({first: dyn.RandomWalk()}, **fixed).values({first: np.repeat(levels, 50)}, model, 100)
    drawn = model.simulate(values, model.blank(100, {"trials": 500}), np.random.default_rng(0))
    table = pd.DataFrame(drawn, columns=model.responses).assign(trials=500, second=3600 * np.arange(100))
    table.to_csv(tmp_path / "series.csv", index=False)
    code, result = run(tmp_path / "series.csv", "--model", name, "--time", "second", "--transition", transition)
    assert code == 0, result["findings"]
    for step, level in zip((25, 75), levels, strict=True):  # false alarms: about 1e-4 each
        row = result["tables"]["paths"][step]
        assert abs(row["mean"] - level) < 4 * row["sd"] < 1.5 * np.ptp(levels)
