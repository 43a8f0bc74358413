"""Against quadrature: an object's posterior is its likelihood times the mean fractions that the others imply."""

import numpy as np
import pytest

import calibrant as cb
from calibrant import population as pop

BINS = pop.Bins.linear(0, 1, 3)
TABLE = pop.Likelihoods.from_gaussian(np.random.default_rng(0).beta(2, 4, 15), 0.25, BINS).table
# A probability from 4,000 draws errs by about 0.005, and using an object twice shifts it by 0.03.
TOLERANCE = 0.015


@pytest.fixture(scope="module")
def fit():
    return pop.infer(pop.Likelihoods.from_table(TABLE, BINS), rng=0)


@pytest.fixture(scope="module")
def others():
    tables = (np.delete(TABLE, row, axis=0) for row in range(len(TABLE)))
    return np.array([pop.exact_posterior(pop.Likelihoods.from_table(table, BINS)).mean for table in tables])


def normalised(table):
    return table / table.sum(axis=1, keepdims=True)


def test_object_posteriors_use_no_object_twice(fit, others):
    exact = normalised(TABLE * others)
    assert np.abs(fit.object_posteriors(4000) - exact).max() < TOLERANCE
    assert np.abs(normalised(TABLE * fit.draws.pooled("fractions").mean(axis=0)) - exact).max() > TOLERANCE


def test_leave_one_out_matches_refits(fit, others):
    left_out = fit.leave_one_out(4000)
    np.testing.assert_allclose(left_out.fractions, others, atol=TOLERANCE)
    np.testing.assert_allclose(left_out.posteriors, normalised(TABLE * others), atol=TOLERANCE)
    np.testing.assert_allclose(left_out.log_densities, np.log((TABLE * others).sum(axis=1)), atol=2 * TOLERANCE)
    assert not left_out.findings


def test_a_lone_object_is_named_as_too_influential():
    data = pop.Likelihoods.from_table(np.eye(3), BINS, [50, 1, 50])
    assert "row: 1" in pop.infer(data, pop.Dirichlet(0.1), rng=0).leave_one_out(4000).findings[0].message


def test_predictions_weigh_the_likelihood_by_the_mean_population(fit):
    new, mean = pop.Likelihoods.from_gaussian([0.1, 0.8], 0.2, BINS), fit.draws.pooled("fractions").mean(axis=0)
    predicted = fit.predict(new, 4000)
    np.testing.assert_allclose(predicted.posteriors, normalised(new.table * mean))
    np.testing.assert_allclose(predicted.log_densities, np.log(new.table @ mean))
    with pytest.raises(cb.InputError, match="fit's bins"):
        fit.predict(pop.Likelihoods.from_gaussian([0.1], 0.2, pop.Bins.linear(0, 1, 4)))


def test_the_realized_histogram_adds_up_the_objects(fit):
    counts = fit.realized_histogram(4000)
    assert set(counts.sum(axis=1)) == {15}
    np.testing.assert_allclose(counts.mean(axis=0), fit.object_posteriors(4000).sum(axis=0), atol=0.12)


@pytest.mark.parametrize("build", ["from_counts", "from_tallies"])
def test_channels_share_their_events_with_the_background(build):
    response = np.array([[8, 2, 0], [2, 6, 2], [0, 2, 8]]) / (10 if build == "from_counts" else 1)
    fit = pop.infer(getattr(pop.Likelihoods, build)([30, 20, 9], response, BINS, [10, 0, 1]), rng=0)
    shares = fit.object_posteriors().sum(axis=1)
    assert shares[1] == pytest.approx(1)
    assert shares[0] == pytest.approx(2 / 3, abs=0.1)
    assert fit.realized_histogram().sum(axis=1).mean() == pytest.approx(shares @ [30, 20, 9], abs=0.5)
