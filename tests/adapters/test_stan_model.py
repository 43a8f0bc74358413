"""The SBC run of the correct program raises a false alarm with probability at most 0.001."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

import calibrant as cb
from calibrant.adapters import pipeline_from_namespace

pytestmark = pytest.mark.optin
pytest.importorskip("cmdstanpy")

PROGRAM = """
data { int N; vector[N] x; vector[N] y; real prior_sd; }
parameters { vector[2] beta; real<lower=0> sigma; }
model {
  beta ~ normal(0, prior_sd);
  sigma ~ lognormal(0, 0.3);
  y ~ normal(beta[1] + beta[2] * x, sigma);
}
generated quantities {
  vector[N] log_lik;
  for (n in 1:N) log_lik[n] = normal_lpdf(y[n] | beta[1] + beta[2] * x[n], sigma);
}
"""
X = np.linspace(-1, 1, 12)


@pytest.fixture(scope="module")
def simulate():
    def simulate(rng, prior_sd=1.0):
        beta, sigma = rng.normal(size=2), rng.lognormal(0, 0.3)
        data = {"N": 12, "x": X, "y": rng.normal(beta[0] + beta[1] * X, sigma), "prior_sd": prior_sd}
        return {"beta": beta, "sigma": sigma}, data

    return simulate


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("stan") / "regression.stan"
    path.write_text(PROGRAM)
    return path


def test_a_correct_program_passes_in_worker_processes(program, simulate):
    pipeline = cb.from_stan(program, simulate, n_chains=2)
    result = cb.sbc(*pipeline, n_sims=120, alpha=0.001, n_jobs=2, rng=0, progress=False)
    assert result.passed, result
    assert {"beta[1]", "sigma", "log_lik"} <= set(result.ranks)


def test_a_prior_that_is_not_the_simulator_s_fails(program, simulate):
    pipeline = cb.from_stan(program, partial(simulate, prior_sd=0.25), n_chains=2)
    result = cb.sbc(*pipeline, n_sims=50, alpha=0.001, rng=0, progress=False)
    assert result.verdict == "fail"
    assert not result.failures


def test_stan_scores_the_truth(program, simulate):
    script = {"__file__": str(program.with_name("script.py")), "model": program.name, "simulate": simulate}
    truth, data = pipeline_from_namespace(script).simulate(np.random.default_rng(1))
    expected = stats.norm.logpdf(data["y"], truth["beta"] @ [X**0, X], truth["sigma"]).sum()
    assert truth["log_lik"] == pytest.approx(expected, rel=1e-12)


def test_names_that_do_not_match_are_refused(program, simulate):
    truth, data = simulate(np.random.default_rng(0))
    faults = {"Did you mean 'sigma'": ({"sigm": 1}, data), "lack 'N'": (truth, {}), "'beta'": ({"sigma": 1}, data)}
    for message, simulated in faults.items():
        with pytest.raises(cb.InputError, match=message):
            cb.from_stan(program, lambda rng, simulated=simulated: simulated)
