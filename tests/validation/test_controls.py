"""Wrong posteriors must fail the very tests that the engines pass."""

import math

import numpy as np
import pytest

from calibrant.population.engines import hmc
from calibrant.population.engines.hmc import warmup
from calibrant.population.posterior import compression
from calibrant.population.tiles import NO_TILES
from tests.validation.ranks import assert_calibrated, calibrate_survey, coverage_error, rejecting_tests
from tests.validation.surveys import BASE

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::calibrant.CalibrantWarning")]


def assert_rejected(result):
    assert result.verdict == "fail", result
    assert rejecting_tests(result) == {"chisquare", "ecdf"}


def test_gibbs_made_too_narrow_fails():
    def narrowed(fit):
        draws = fit.draws.pooled("fractions")
        return {"fractions": draws.mean(axis=0) + 0.82 * (draws - draws.mean(axis=0))}

    result = calibrate_survey(BASE, "gibbs", narrowed)
    assert_rejected(result)
    assert coverage_error(result) > 4
    assert "too-narrow" in {finding.code for finding in result.findings}


def test_mean_field_vb_fails():
    result = calibrate_survey(BASE, "vb")
    assert_rejected(result)
    assert coverage_error(result) > 4


@pytest.fixture
def poor_compression(monkeypatch):
    """Two merged rows, and no quadratic term to make up for them."""

    def compress(tiles, groups, x, floor):
        stand_in = compression.compress(tiles, groups, x, floor)
        return stand_in._replace(table=stand_in.table._replace(curvature=NO_TILES, linear=np.zeros(len(x))))

    def group_rows(tiles, x, exposure, n_groups, rng):
        return compression.group_rows(tiles, x, exposure, 2, rng)

    monkeypatch.setattr(warmup, "compress", compress)
    monkeypatch.setattr(warmup, "group_rows", group_rows)
    monkeypatch.setattr(warmup, "TOLERATED_ERROR", math.inf)


def test_the_fast_sampler_is_exact_on_a_poor_compression(poor_compression):
    assert_calibrated(calibrate_survey(BASE, "hmc", n_draws=800))


def test_without_its_correction_it_fails(poor_compression, monkeypatch):
    def uncorrected(model, run):
        warm = warmup.warm_up(model, run)
        for chain in warm.chains:
            chain.judge = chain.moving
        return warm

    monkeypatch.setattr(hmc, "warm_up", uncorrected)
    assert_rejected(calibrate_survey(BASE, "hmc"))
