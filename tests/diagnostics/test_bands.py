import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibrant import InputError
from calibrant.diagnostics.bands import BAND_LABELS, aggregate_present, band, smooth


@pytest.fixture
def reference(shared_data):
    return np.load(shared_data / "per_step" / "reference.npz")


@pytest.mark.parametrize("kind", BAND_LABELS)
@pytest.mark.parametrize("aggregation", [np.median, np.mean])
def test_bands_match_the_reference(reference, kind, aggregation):
    paths = reference["estimates"][0, :, :, 0]
    found = band(paths, aggregate_present(paths, aggregation, 0), kind)
    np.testing.assert_allclose(found, reference[f"band_{kind}_{aggregation.__name__}"], rtol=0, atol=1e-12)


@pytest.mark.parametrize("kind", ["sma", "ema"])
def test_smoothers_match_the_reference(reference, kind):
    found = smooth(reference["estimates"][0, :, :, 0], kind, 5)
    np.testing.assert_allclose(found, reference[f"smooth_{kind}_5"], rtol=0, atol=1e-12)


@given(seed=st.integers(0, 10**6), window=st.integers(1, 40))
def test_smoothers_skip_missing_values_as_pandas_does(seed, window):
    rng = np.random.default_rng(seed)
    series = pd.Series(np.where(rng.random(30) < 0.3, np.nan, rng.normal(size=30)))
    expected = {
        "sma": series.rolling(window, min_periods=1).mean(),
        "ema": series.ewm(span=window, adjust=False, ignore_na=True).mean(),
    }
    for kind, values in expected.items():
        np.testing.assert_allclose(smooth(series.to_numpy(), kind, window), values.where(series.notna()), atol=1e-12)


@pytest.mark.parametrize("dtype", [bool, np.int8])
def test_a_binary_series_is_smoothed_to_fractions(dtype):
    choices = np.array([1, 0, 0, 1], dtype)
    np.testing.assert_allclose(smooth(choices, "sma", 2), [1, 0.5, 0, 0.5])
    np.testing.assert_allclose(smooth(choices, "ema", 3), [1, 0.5, 0.25, 0.625])


@pytest.mark.parametrize("kind", BAND_LABELS)
@pytest.mark.parametrize("aggregation", [np.median, np.mean, np.max])
def test_missing_values_are_left_out(kind, aggregation):
    paths = np.random.default_rng(0).normal(size=(50, 3))
    paths[40:, 1] = paths[:, 2] = np.nan
    center = aggregate_present(paths, aggregation, 0)
    np.testing.assert_allclose(center, [aggregation(paths[:, 0]), aggregation(paths[:40, 1]), np.nan])
    edges = np.array(band(paths, center, kind))
    np.testing.assert_allclose(edges[:, 1:2], band(paths[:40, 1:2], center[1:2], kind))
    assert np.isnan(edges[:, 2]).all()


def test_bad_choices_are_explained():
    paths = np.ones((4, 3))
    with pytest.raises(InputError, match="Did you mean '95ci'"):
        band(paths, paths[0], "95cis")
    with pytest.raises(InputError, match=r"must return \(lo, hi\)"):
        band(paths, paths[0], lambda paths: paths[0])
    with pytest.raises(InputError, match="smoothing='loess'"):
        smooth(paths, "loess", 5)
    with pytest.raises(InputError, match="smoothing_window"):
        smooth(paths, "sma", 0)
