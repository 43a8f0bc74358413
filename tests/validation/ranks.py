"""One way to run simulation-based calibration, and to judge it."""

import calibrant as cb

N_SIMS, ALPHA = 1000, 0.001
# Ranks need only 99 nearly independent draws, so fits are short and need not pass their own checks.
LENGTHS = {
    "hmc": {"n_chains": 2, "n_draws": 200},
    "gibbs": {"n_chains": 1, "n_draws": 300},
    "nuts": {"n_chains": 1, "n_draws": 800, "n_warmup": 200},
    "laplace": {"n_chains": 1, "n_draws": 400},
    "vb": {"n_chains": 1, "n_draws": 200},
}


def calibrate(case, fit, quantities=None, n_sims=N_SIMS):
    options = {"n_sims": n_sims, "alpha": ALPHA, "quantities": quantities, "progress": False, "rng": 0}
    result = cb.sbc(case.simulate, fit, case.log_likelihood, **options)
    assert result.n_sims == n_sims, result
    return result


def calibrate_survey(survey, engine, inspect=lambda fit: fit, n_sims=N_SIMS, **options):
    """``inspect`` sees each fit, and returns what is to be ranked."""

    def fit(catalogue, rng):
        return inspect(survey.infer(catalogue, rng, engine=engine, **LENGTHS[engine] | options))

    return calibrate(survey, fit, {"mean_value": survey.mean_value}, n_sims)


def rejecting_tests(result):
    """Each of the two tests has the whole of ``ALPHA``, shared between the quantities."""
    return {test for test in ("chisquare", "ecdf") if result.pvalues(test).min() <= ALPHA / len(result.names)}


def coverage_error(result):
    """The worst miss of a 68% or 95% interval, of a bin or the mean value, in binomial standard errors."""
    result = result.coverage((0.68, 0.95))
    shares = result.coverage.filter(regex="^(fractions|rates|mean_value)", axis=0)
    return ((shares - list(result.levels)) / result.stderr).abs().to_numpy().max()


def assert_calibrated(result):
    assert result.passed, result
    assert not rejecting_tests(result), result
    assert coverage_error(result) < 4
    assert result.typical_kept == result.n_draws  # chains that hardly moved would be ranked among few draws
