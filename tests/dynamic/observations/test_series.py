import numpy as np
import pandas as pd
import pytest

from calibrant import dynamic as dyn
from calibrant.core.errors import InputError

BY_GROUP = dyn.Poisson(depends={"rate": dyn.Condition("group", [1, 2])})


@pytest.mark.parametrize(
    "data",
    [
        [3, None, 0],
        np.array([[3], [np.nan], [0]]),
        np.ma.array([3, 7, 0], mask=[0, 1, 0]),
        pd.Series([3, None, 0], dtype="Int64", index=[9, 4, 1]),
        pd.DataFrame({"count": pd.array([3, None, 0], dtype="Int64"), "note": list("abc")}),
        {"count": [3, np.nan, 0]},
    ],
)
def test_every_container_gives_the_same_series(data):
    np.testing.assert_array_equal(dyn.Poisson().read(data).responses, [[3], [np.nan], [0]])


def test_reading_leaves_the_users_array_alone():
    trials = np.array([[0.5, 6.0], [3.0, 1.0]])
    dyn.CircularDiffusion(deadline=2).read(trials)
    np.testing.assert_array_equal(trials, [[0.5, 6.0], [3.0, 1.0]])


def test_columns_can_have_the_users_names():
    model = dyn.Poisson(columns={"count": "crashes", "exposure": "km"})
    series = model.read({"crashes": [1, 2], "km": [5, 6], "year": [1990, 1995]}, times="year")
    assert (series.context["exposure"].tolist(), series.times.tolist()) == ([5, 6], [1990, 1995])


@pytest.mark.parametrize(
    "convert", [np.asarray, pd.Series, lambda days: days.tz_localize("UTC"), lambda days: days.date]
)
def test_dates_count_in_days(convert):
    series = dyn.Normal().read([1, 2, 3], times=convert(pd.to_datetime(["2020-01-01", "2020-01-02", "2020-02-19"])))
    assert series.times.tolist() == [0, 1, 49]
    assert series.origin.startswith("2020-01-01")


@pytest.mark.parametrize("groups", [[2, 1], [2.0, 1.0], ["2", "1"], pd.Categorical([2, 1])])
def test_levels_match_however_they_are_typed(groups):
    assert BY_GROUP.parameters == ("rate_1", "rate_2")
    series = BY_GROUP.read({"count": [0, 0], "group": groups})
    assert BY_GROUP.score([10, 20], series)[0].tolist() == [-20, -10]


@pytest.mark.parametrize(
    ("model", "data", "times", "message"),
    [
        (dyn.Poisson(), [], None, "0 steps"),
        (dyn.Poisson(), np.zeros(1_000_001), None, "1,000,000"),
        (dyn.Poisson(), [1, -99], None, "negative or not whole at 1 step"),
        (dyn.Poisson(), [1.5], None, "not whole"),
        (dyn.Poisson(), np.ones((3, 4)), None, "infer_many"),
        (dyn.Poisson(), {"counts": [1]}, None, "Did you mean 'counts'"),
        (dyn.Poisson(), {"count": [1], "exposure": [0]}, None, "no exposure"),
        (dyn.Poisson(), {"count": [1], "exposure": [np.nan]}, None, "missing beside an observation"),
        (dyn.Poisson(), {"count": [1, 2], "exposure": [1, 2, 3]}, None, "there are 2 steps"),
        (dyn.Poisson(columns={"exposure": "km"}), {"count": [1]}, None, "'km' is needed"),
        (dyn.Poisson(), {"count": [1], "Exposure": [2]}, None, "would be ignored"),
        (dyn.Poisson(), dyn.Normal().read([1]), None, "its own model's columns"),
        (dyn.Binomial(), [1, 2], None, "'trials' is needed"),
        (dyn.Binomial(), {"successes": [5], "trials": 4}, None, "more successes"),
        (dyn.Bernoulli(), [1, -1], None, "neither 0 nor 1"),
        (dyn.Normal(), [1, np.inf], None, "infinite"),
        (dyn.Normal(), pd.DataFrame({"value": ["1", "high"]}), None, "must be numbers"),
        (dyn.Normal(), [1, 2, 3], [0, 2, 2], "does not increase"),
        (dyn.Normal(), [1, 2], [0, np.nan], "time is missing"),
        (dyn.Normal(), pd.DataFrame({"value": [1], "day": ["2020-01-01"]}), "day", "to_datetime"),
        (dyn.Normal(), [1, 2], 3, "does not increase"),
        (BY_GROUP, {"count": [1], "group": [3]}, None, "not among its levels"),
    ],
)
def test_bad_data_are_refused_with_the_cause(model, data, times, message):
    with pytest.raises(InputError, match=message):
        model.read(data, times)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dyn.Poisson(depends={"rates": dyn.Covariates("x")}), "Did you mean 'rate'"),
        (lambda: dyn.Poisson(depends={"rate": "x"}), "Condition or Covariates"),
        (lambda: dyn.Poisson(depends={"rate": dyn.Covariates("intercept")}), "share a name"),
        (lambda: dyn.Condition("group", [1, 1.0]), "distinct levels"),
        (lambda: dyn.DriftDiffusion(deadline=0), "positive number of seconds"),
    ],
)
def test_bad_models_are_refused_with_the_cause(build, message):
    with pytest.raises(InputError, match=message):
        build()
