import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import calibrant as cb
from calibrant import population as pop
from tests.samplers.densities import codes

BINS = pop.Bins.linear(0, 1, 3)
RESPONSE = np.array([[0.6, 0.2, 0.0], [0.2, 0.5, 0.1], [0.0, 0.1, 0.4]])


def catalogue(n_objects, n_bins):
    rng = np.random.default_rng(0)
    values = rng.normal(rng.beta(2, 5, n_objects), 1 / n_bins)
    return pop.Likelihoods.from_gaussian(values, 1 / n_bins, pop.Bins.linear(0, 1, n_bins))


def exact_objects(counts):
    return pop.Likelihoods.from_table(np.eye(3), BINS, weights=counts)


@settings(max_examples=100)
@given(st.sampled_from([1, 3, 20, 300]), st.sampled_from([2, 3, 10, 60]), st.integers(0, 3), st.integers(0, 2**32))
def test_the_kkt_conditions_hold_on_awkward_tables(n_rows, n_bins, kind, seed):
    rng, shape = np.random.default_rng(seed), (n_rows, n_bins)
    table = [
        rng.random(shape) ** 30,
        (rng.random(shape) < 0.1) | (rng.integers(n_bins, size=(n_rows, 1)) == np.arange(n_bins)),
        np.exp(-0.5 * (rng.normal(size=(n_rows, 1)) - np.linspace(-5, 5, n_bins)) ** 2),
        rng.random(shape)[:, np.arange(n_bins) // 2],  # identical columns
    ][kind].astype(float)
    weights = 10 ** rng.uniform(-3, 5, n_rows) if seed % 2 else np.ones(n_rows)
    on_truth, on_measurement = 10 ** (rng.uniform(-3, 0, (2, n_bins)) * (seed % 3 > 0))
    data = pop.Likelihoods.from_table(table, pop.Bins.linear(0, 1, n_bins), weights=weights)
    best = pop.optimize(data, selection=pop.Selection(on_truth=on_truth, on_measurement=on_measurement))

    rows, exposure = table * on_truth, on_truth * on_measurement
    products, detected = rows @ best.fractions, exposure @ best.fractions
    gap = np.max((weights / products) @ rows / weights.sum() * detected / exposure) - 1
    assert best.fractions.min() >= 0
    assert best.fractions.sum() == pytest.approx(1)
    assert gap <= 1.001e-8
    assert best.kkt_gap == pytest.approx(gap, abs=1e-11)
    assert best.log_likelihood == pytest.approx(weights @ np.log(products / detected), abs=1e-9 * weights.sum())


def test_a_catalogue_takes_few_steps_and_empties_bins_exactly():
    best = pop.optimize(catalogue(5000, 60))
    assert best.check(strict=True).kkt_gap <= 1e-8
    assert best.n_steps <= 12
    assert np.count_nonzero(best.fractions == 0) >= 5
    assert "flat-bins" in codes(best)
    assert json.loads(best.to_json())["settings"]["kkt_gap"] == best.kkt_gap


def test_a_large_gap_fails_the_check():
    with pytest.warns(cb.CalibrantWarning, match="KKT gap"):
        rough = pop.optimize(catalogue(500, 20), tolerance=0.5)
    assert rough.kkt_gap > 1e-6
    assert rough.check().verdict == "fail"
    with pytest.raises(cb.CheckError):
        rough.check(strict=True)


@pytest.mark.parametrize("background", [None, [30.0, 0.0, 5.0]])
def test_noiseless_counts_are_unfolded_exactly(background):
    rates = np.array([100.0, 400.0, 50.0])
    best = pop.optimize(pop.Likelihoods.from_counts(RESPONSE @ rates + (background or 0), RESPONSE, BINS, background))
    np.testing.assert_allclose(best.rates, rates, rtol=1e-6)


@pytest.mark.parametrize("acts_on", ["truth", "measurement"])
def test_what_is_inferred_is_held_at_its_mean(acts_on):
    data = pop.Likelihoods.from_tallies([90, 150, 60], 100 * RESPONSE, BINS, missed=[19, 19, 49], pseudocounts=1e-9)
    best = pop.optimize(data, selection=pop.Selection.from_injections([8, 4, 1], 8, acts_on=acts_on))
    known = pop.Selection(**{f"on_{acts_on}": [0.9, 0.5, 0.2]})
    same = pop.optimize(pop.Likelihoods.from_counts([90, 150, 60], RESPONSE, BINS), selection=known)
    np.testing.assert_allclose(best.rates, same.rates, rtol=1e-6)
    assert "held-at-mean" in codes(best)


def test_a_bin_that_cannot_be_seen_is_set_to_zero_and_named():
    data = pop.Likelihoods.from_table([[1, 0, 1], [0, 1, 1]], BINS)
    best = pop.optimize(data, selection=pop.Selection(on_truth=[1, 0.5, 0]))
    np.testing.assert_allclose(best.fractions, [1 / 3, 2 / 3, 0])
    assert "undetectable-bins" in codes(best)


# From 1,000 resamples an sd has a relative error of 2.2%, so 10% is passed by chance about once in 1e5.
def test_the_bootstrap_of_whole_weights_has_multinomial_errors():
    result = pop.bootstrap(exact_objects([500, 300, 200]), rng=0)
    shares = np.array([0.5, 0.3, 0.2])
    errors = np.sqrt(shares * (1 - shares) / 1000)
    np.testing.assert_allclose(result.std, errors, rtol=0.1)
    np.testing.assert_allclose((result.interval() - shares) / errors, [[-1.96] * 3, [1.96] * 3], atol=0.4)
    assert (result.resampled, result.findings) == ("objects", ())


def test_the_bootstrap_of_survey_weights_has_sandwich_errors_at_any_scale():
    rng = np.random.default_rng(0)
    table, weights = np.eye(3)[rng.integers(3, size=400)], rng.exponential(50.0, 400)
    result = pop.bootstrap(pop.Likelihoods.from_table(table, BINS, weights=weights), rng=0)
    shares = weights @ table / weights.sum()
    np.testing.assert_allclose(result.optimum.fractions, shares)
    np.testing.assert_allclose(result.std, np.sqrt(weights**2 @ (table - shares) ** 2) / weights.sum(), rtol=0.1)
    assert "weighted rows" in repr(result)


def test_the_bootstrap_of_counts_includes_the_noise_of_the_background():
    result = pop.bootstrap(pop.Likelihoods.from_counts([4e4] * 3, np.eye(3), BINS, background=3e4), rng=0)
    np.testing.assert_allclose(result.std, np.sqrt(4e4 * 2 / 3) / 3e4, rtol=0.1)


def test_the_bootstrap_repeats_on_threads_and_warns_of_empty_bins():
    one, two = (pop.bootstrap(catalogue(200, 8), n_resamples=30, n_jobs=n_jobs, rng=1) for n_jobs in (1, 2))
    np.testing.assert_array_equal(one.fractions, two.fractions)
    assert one.passed
    assert "bootstrap-at-zero" in codes(one)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pop.optimize(np.eye(3)), "must be Likelihoods"),
        (lambda: pop.optimize(exact_objects([1, 1, 1]), tolerance=0), "tolerance must be"),
        (lambda: pop.optimize(exact_objects([1, 1, 1]), selection=pop.Selection(on_measurement=[1, 1, 0])), "no bound"),
        (lambda: pop.optimize(pop.Likelihoods.from_counts([0, 0, 0], RESPONSE, BINS)), "no objects"),
        (lambda: pop.optimize(pop.Likelihoods.from_counts([1, 1, 1], RESPONSE, BINS, 9.0)), "background alone"),
        (lambda: pop.bootstrap(exact_objects([1, 1, 1]), n_resamples=1), "n_resamples must be"),
        (lambda: pop.bootstrap(exact_objects([1, 1, 1]), n_resamples=5).interval(95), "between 0 and 1"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(cb.InputError, match=message):
        call()
