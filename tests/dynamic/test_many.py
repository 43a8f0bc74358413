import numpy as np
import pandas as pd
import pytest

import calibrant as cb
from calibrant import dynamic as dyn
from calibrant.dynamic.posterior import sample_posterior

PRIOR = dyn.JointPrior(rate=dyn.RandomWalk(initial=cb.Normal(2, 2), bounds=(0, None)))
RATES, LENGTHS = {"north": 3, "south": 60, "west": 400}, [5, 14, 9]
TABLE = pd.DataFrame(
    [(site, 2000 + 2 * step, RATES[site]) for site, n in zip(RATES, LENGTHS, strict=True) for step in range(n)],
    columns=["site", "year", "count"],
)


def fitted(table=TABLE, **options):
    return dyn.infer_many(table, PRIOR, dyn.Poisson(), **{"by": "site", "times": "year", "rng": 0} | options)


@pytest.fixture(scope="module")
def fits():
    return fitted()


def test_each_series_gets_its_own_posterior(fits):
    assert fits.passed
    assert [len(fit.series) for fit in fits.values()] == LENGTHS
    paths = fits.paths()
    assert paths.time.tolist() == TABLE.year.tolist()
    np.testing.assert_allclose(paths["mean"], TABLE["count"], rtol=0.15)
    assert fits.summary().series.tolist() == list(RATES)


def test_draws_depend_on_neither_row_order_nor_other_series_nor_threads(fits):
    others = fitted(TABLE.query("site != 'north'").sample(frac=1, random_state=0), n_jobs=2)
    for site in ("south", "west"):
        np.testing.assert_array_equal(others[site].draws["rate"], fits[site].draws["rate"])


def test_fits_save_together_under_labels_of_several_columns(tmp_path):
    fits = fitted(TABLE.head(5).assign(wave=np.int64(7)), by=["site", "wave"])
    loaded = cb.load(fits.save(tmp_path / "fits.nc"))
    assert list(loaded) == [("north", 7)]
    assert loaded.to_json() == fits.to_json()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_keeps_the_series_that_are_done(fits, monkeypatch, tmp_path, n_jobs):
    def stopped_at_the_shortest(series, *arguments, **options):
        if len(series) == min(LENGTHS):
            raise KeyboardInterrupt
        return sample_posterior(series, *arguments, **options)

    monkeypatch.setattr("calibrant.dynamic.many.sample_posterior", stopped_at_the_shortest)
    with pytest.warns(cb.CalibrantWarning, match="interrupted after 2 of 3"):
        done = cb.load(fitted(n_jobs=n_jobs).save(tmp_path / "done.nc"))
    assert (list(done), done.unfinished, done.verdict) == (["south", "west"], ("north",), "inconclusive")
    np.testing.assert_array_equal(done["west"].draws["rate"], fits["west"].draws["rate"])
    with pytest.raises(KeyboardInterrupt):
        fitted(TABLE.query("site == 'north'"))


def test_a_series_that_cannot_be_fitted_costs_no_other():
    model = dyn.custom_model(
        ["mean"],
        simulate=lambda rng, mean: rng.normal(mean),
        log_density=lambda value, mean: np.where(value < 100, -0.5 * (value - mean) ** 2, -np.inf),
    )
    table = {"id": [1, 1, 2], "value": [0.1, 0.4, 999]}
    with pytest.warns(cb.CalibrantWarning, match="1 series did not converge or failed: 2"):
        fits = dyn.infer_many(
            table, dyn.JointPrior(mean=cb.Normal(0, 1)), model, by="id", n_chains=2, n_draws=400, rng=0
        )
    assert (list(fits), fits.verdict, fits.findings[0].code) == ([1], "fail", "series-not-fitted")


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE, {"by": "sites"}, "Did you mean 'site'"),
        (TABLE.replace({"count": {400: -1}}), {}, "Series west: The count is negative"),
        (TABLE.replace({"site": {"west": None}}), {}, "no label"),
        (TABLE.head(0), {}, "0 series"),
        (TABLE, {"n_chains": 0}, "n_chains"),
        (TABLE.to_numpy(), {}, "takes a DataFrame"),
    ],
)
def test_bad_tables_are_refused(table, options, message):
    with pytest.raises(cb.InputError, match=message):
        fitted(table, **options)
