import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import calibrant as cb
from calibrant import dynamic as dyn

STEP, NOISE = 0.3, 0.5
LEVEL = dyn.JointPrior(mean=dyn.RandomWalk(sigma=STEP, initial=cb.Normal(0, 1)), sd=NOISE)
RATE = dyn.JointPrior(rate=dyn.RandomWalk(initial=cb.Normal(1, 1), bounds=(0, None)))
TIMES, VALUES = np.array([1.0, 2, 50, 51]), np.array([0.3, np.nan, -1.0, -0.8])
MONTHS = pd.date_range("2023-01-01", periods=12, freq="MS")


def exact_level(times):
    """The mean and covariance of the level at ``times``, the first of which are ``TIMES``."""
    prior, seen = 1 + STEP**2 * (np.minimum.outer(times, times) - 1), np.flatnonzero(~np.isnan(VALUES))
    gain = np.linalg.solve(prior[np.ix_(seen, seen)] + NOISE**2 * np.eye(len(seen)), prior[seen]).T
    return gain @ VALUES[seen], prior - gain @ prior[seen]


def pvalue(draws, mean, covariance):
    """Of the hypothesis that well-thinned draws have this normal law."""
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    return stats.kstest(whitened.ravel(), "norm").pvalue


@pytest.fixture(scope="module")
def level():
    return dyn.infer(VALUES, LEVEL, dyn.Normal(), times=TIMES, rng=0)


@pytest.fixture(scope="module")
def monthly():
    table = pd.DataFrame({"month": MONTHS, "count": [30, 41, 35, 28, None, 33, 45, 50, 38, 42, 36, 47], "exposure": 10})
    return dyn.infer(table, RATE, dyn.Poisson(), times="month", rng=0)


def test_resimulations_keep_gaps_and_fill_in_missing_steps(level):
    """False alarms: 1e-4. The planted bug is a reference that forgets the gap from time 2 to 50."""
    drawn = level.resimulate(1000, rng=0)["value"]
    mean, covariance = exact_level(TIMES)
    assert pvalue(drawn, mean, covariance + NOISE**2 * np.eye(4)) > 1e-4
    mean, covariance = exact_level(np.arange(1.0, 5))
    assert pvalue(drawn, mean, covariance + NOISE**2 * np.eye(4)) < 1e-4


def test_forecasts_of_observations_have_the_exact_joint_law(level):
    """False alarms: 1e-4. The planted bug is to take the parameter's forecast for the observation's."""
    forecast = level.forecast(times=[52, 53, 55], rng=0)
    mean, covariance = exact_level(np.append(TIMES, forecast.times))
    law = mean[4:], covariance[4:, 4:] + NOISE**2 * np.eye(3)
    assert pvalue(forecast.draws.pooled("value")[::4], *law) > 1e-4
    assert pvalue(forecast.draws.pooled("mean")[::4], *law) < 1e-4
    assert forecast.summary().groupby("variable").time.agg(list).to_dict() == {
        "mean": [52, 53, 55],
        "value": [52, 53, 55],
    }


def test_forecasts_follow_the_calendar_and_keep_a_constant_exposure(monthly):
    forecast = monthly.forecast(3, rng=0)
    assert forecast.times.astype("datetime64[D]").astype(str).tolist() == ["2024-01-01", "2024-02-01", "2024-03-01"]
    assert np.median(forecast.draws["count"] / forecast.draws["rate"]) == pytest.approx(10, rel=0.03)
    dated = monthly.forecast(times=pd.to_datetime(["2024-01-01"]), context={"exposure": 1000}, rng=0)
    assert np.median(dated.draws["count"] / dated.draws["rate"]) == pytest.approx(1000, rel=0.03)


def test_forecasts_refuse_to_guess(monthly, level):
    uneven = dataclasses.replace(monthly.series, context={"exposure": np.arange(1.0, 13)})
    for call, message in [
        (lambda: dataclasses.replace(monthly, series=uneven).forecast(2), "future 'exposure'"),
        (lambda: monthly.forecast(times=[400]), "timed by dates"),
        (lambda: level.forecast(times=[3]), "after the last"),
        (level.forecast, "either n_steps or times"),
        (lambda: level.forecast(10**6), "past the limit"),
        (lambda: level.resimulate(10**9), "past the limit"),
    ]:
        with pytest.raises(cb.InputError, match=message):
            call()


def test_evidence_and_filtering_use_the_fits_own_times(level):
    seen = ~np.isnan(VALUES)
    covariance = 1 + STEP**2 * (np.minimum.outer(TIMES[seen], TIMES[seen]) - 1) + NOISE**2 * np.eye(3)
    evidence = level.evidence(rng=0)
    assert evidence.log == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(VALUES[seen]), abs=0.1)
    assert level.filtered(rng=0).draws["mean"][:, -1].mean() == pytest.approx(exact_level(TIMES)[0][-1], abs=0.08)


def test_tables_hold_the_draws_statistics_by_date(monthly):
    paths = monthly.paths()
    assert (paths.time == MONTHS).all()
    np.testing.assert_allclose(paths["mean"], monthly.draws.pooled("rate").mean(axis=0))
    tables = json.loads(monthly.to_json())["tables"]
    assert tables["paths"][1]["time"] == "2023-02-01"
    assert tables["constants"][0]["mean"] == pytest.approx(monthly.draws["rate_sigma"].mean())
    tree = monthly.to_datatree()
    assert tree["posterior"]["rate"].dims == ("chain", "draw", "time")
    assert tree["observed_data"]["count"].sel(time="2023-02-01") == 41


def test_the_plot_keeps_the_gap(level):
    times, median = level.plot().axes[0].lines[0].get_data()
    np.testing.assert_array_equal(times, TIMES)
    np.testing.assert_allclose(median, np.median(level.draws.pooled("mean"), axis=0))


def test_a_fit_in_which_nothing_varies_still_reports(tmp_path):
    fit = dyn.infer([3, 5, 4], dyn.JointPrior(rate=cb.Gamma(2, 1)), dyn.Poisson(), rng=0)
    assert fit.forecast(1, rng=0).draws["count"].mean() == pytest.approx(14 / 4, abs=0.2)
    assert fit.plot().axes[0].get_title() == "rate"
    assert "nothing varying" in fit.report(tmp_path / "fit.html").read_text()


def test_a_loaded_fit_does_all_that_the_saved_one_did(monthly, tmp_path):
    loaded = cb.load(monthly.save(tmp_path / "fit.nc"))
    assert loaded.to_json() == monthly.to_json()
    pd.testing.assert_frame_equal(loaded.forecast(2, rng=1).summary(), monthly.forecast(2, rng=1).summary())


def test_a_3_ms_response_and_timeouts_do_not_distort_a_fit():
    model, truth = dyn.DriftDiffusion(deadline=0.8), {"drift": 1.0, "threshold": 1.6, "non_decision": 0.3}
    trials = {name: column[0] for name, column in dyn.simulate(dyn.JointPrior(truth), model, 1, 400, rng=0)[1].items()}
    trials["rt"][0], trials["choice"][0] = 0.003, 1
    assert np.isnan(trials["choice"]).mean() > 0.3
    prior = dyn.JointPrior(drift=cb.Normal(0, 2), threshold=cb.LogNormal(0, 0.5), non_decision=cb.LogNormal(-1, 0.5))
    fit = dyn.infer(trials, prior, model, n_chains=2, n_draws=400, rng=0)
    for name, value in truth.items():  # false alarms: 2e-4
        assert abs(fit.draws[name].mean() - value) < 4 * fit.draws[name].std() < 0.5 * value


@pytest.mark.slow
def test_one_persons_lexical_decisions(shared_data):
    """The tolerances record how close this model comes to a real person, and are no test of significance.

    With one drift for each stimulus type, it makes too few errors on the hard words: 3.6% against 7.1%.
    """
    trials = pd.read_csv(shared_data / "rt_lexical" / "trials.csv").query("id == 1")
    model = dyn.DriftDiffusion(columns={"choice": "resp"}, depends={"drift": dyn.Condition("stim_type", [1, 2, 3, 4])})
    prior = dyn.JointPrior(
        {f"drift_{level}": cb.Normal(0, 4) for level in (1, 2, 3, 4)},
        threshold=dyn.RandomWalk(sigma=cb.HalfNormal(0.05), initial=cb.Normal(0.3, 0.5), bounds=(0, None)),
        bias=cb.Beta(10, 10),
        non_decision=cb.LogNormal(-1, 0.4),
        contaminant=cb.Beta(1, 30),
    )
    fit = dyn.infer(trials, prior, model, n_jobs=2, rng=0)
    assert len(fit.series) == 3200
    fit.check(strict=True)
    drawn, levels = fit.resimulate(200, rng=0), [0.1, 0.3, 0.5, 0.7, 0.9]
    correct = drawn["choice"] == (trials.stim_type <= 2).to_numpy()
    low, high = np.quantile(correct.mean(axis=1), [0.025, 0.975])
    assert low < trials.acc.mean() < high
    np.testing.assert_allclose(np.quantile(drawn["rt"], levels), trials.rt.quantile(levels), rtol=0.03)
    for rows in trials.groupby("stim_type").indices.values():
        assert correct[:, rows].mean() == pytest.approx(trials.acc.iloc[rows].mean(), abs=0.05)
        np.testing.assert_allclose(
            np.quantile(drawn["rt"][:, rows], levels), trials.rt.iloc[rows].quantile(levels), rtol=0.05
        )
    hard_words = (trials.stim_type == 2).to_numpy()
    assert trials.acc[hard_words].mean() < np.quantile(correct[:, hard_words].mean(axis=1), 0.025)
