"""Real runs of each engine: the centred eight schools must fail and point at tau, and a plain normal must pass."""

import numpy as np
import pytest

import calibrant as cb

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
STAN = """
data { vector[8] y; vector[8] sigma; int centred; }
parameters { real mu; real<lower=0> tau; vector[8] theta; }
model {
  mu ~ normal(0, 5);
  if (centred) { tau ~ cauchy(0, 5); theta ~ normal(mu, tau); y ~ normal(theta, sigma); }
  else { tau ~ lognormal(0, 0.3); theta ~ std_normal(); y ~ normal(mu + tau * theta, sigma); }
}
"""


def assert_judged(fit, centred):
    diagnosis = cb.diagnose(fit)
    assert {"divergences", "saturated", "ebfmi"} <= set(diagnosis.chains)
    assert diagnosis.draws["theta"].shape == (4, 1000, 8)
    assert diagnosis.verdict == ("fail" if centred else "pass")
    if centred:
        assert diagnosis.findings[0].variable.startswith("tau")
        assert "non-centre" in diagnosis.findings[0].advice
    return diagnosis


def pymc_schools(pm, centred):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 5)
        if centred:
            means = pm.Normal("theta", mu, pm.HalfCauchy("tau", 5), shape=8)
        else:
            means = mu + pm.LogNormal("tau", 0, 0.3) * pm.Normal("theta", shape=8)
        pm.Normal("y", means, ERRORS, observed=EFFECTS)
    return model


@pytest.mark.peers
@pytest.mark.parametrize("centred", [True, False])
def test_pymc(centred, tmp_path):
    pm = pytest.importorskip("pymc")
    with pymc_schools(pm, centred):
        options = {"chains": 4, "cores": 1, "random_seed": 1, "progressbar": False, "compute_convergence_checks": False}
        trace = pm.sample(tune=500, nuts_sampler="pymc", return_inferencedata=False, **options)
        tree = pm.to_inference_data(trace)
    tree["sample_stats"] = tree["sample_stats"].to_dataset().drop_vars("warning", errors="ignore")  # holds objects
    tree.to_netcdf(tmp_path / "run.nc", engine="h5netcdf")
    tables = [assert_judged(source, centred).table.sort_index() for source in (tree, trace, tmp_path / "run.nc")]
    assert tables[0].equals(tables[1])
    assert tables[0].equals(tables[2])


@pytest.mark.peers
def test_nutpie():
    pm, nutpie = pytest.importorskip("pymc"), pytest.importorskip("nutpie")
    tree = nutpie.sample(nutpie.compile_pymc_model(pymc_schools(pm, True)), chains=4, seed=1, progress_bar=False)
    assert assert_judged(tree, True).chains["divergences"].sum() == tree.sample_stats["diverging"].sum()


@pytest.mark.peers
@pytest.mark.parametrize("centred", [True, False])
def test_numpyro(centred):
    numpyro, jax = pytest.importorskip("numpyro"), pytest.importorskip("jax")
    laws = numpyro.distributions

    def model():
        mu = numpyro.sample("mu", laws.Normal(0, 5))
        tau = numpyro.sample("tau", laws.HalfCauchy(5) if centred else laws.LogNormal(0, 0.3))
        theta = numpyro.sample("theta", (laws.Normal(mu, tau) if centred else laws.Normal()).expand([8]))
        numpyro.sample("y", laws.Normal(theta if centred else mu + tau * theta, ERRORS), obs=EFFECTS)

    options = {"num_warmup": 500, "num_samples": 1000, "num_chains": 4, "chain_method": "vectorized"}
    mcmc = numpyro.infer.MCMC(numpyro.infer.NUTS(model), progress_bar=False, **options)
    with pytest.raises(cb.InputError, match="no draws yet"):
        cb.diagnose(mcmc)
    mcmc.run(jax.random.key(1), extra_fields=("energy", "num_steps"))
    assert_judged(mcmc, centred)
    with pytest.raises(cb.InputError, match="axes="):
        cb.diagnose(mcmc.get_samples())


@pytest.mark.peers
def test_emcee():
    emcee, rng = pytest.importorskip("emcee"), np.random.default_rng(1)
    sampler = emcee.EnsembleSampler(12, 2, lambda x: -0.5 * (x**2).sum(axis=1), vectorize=True)
    sampler.run_mcmc(emcee.State(50 + rng.normal(size=(12, 2)), random_state=np.random.RandomState(1).get_state()), 600)
    draws = cb.read_draws(sampler, n_warmup=100)
    np.testing.assert_array_equal(draws["x"][5, :, 1], sampler.get_chain(discard=100)[:, 5, 1])
    assert not cb.diagnose(sampler).passed


@pytest.mark.optin
def test_cmdstan(tmp_path):
    cmdstanpy = pytest.importorskip("cmdstanpy")
    (tmp_path / "schools.stan").write_text(STAN)
    model = cmdstanpy.CmdStanModel(stan_file=tmp_path / "schools.stan")
    for centred in (True, False):
        data = {"y": EFFECTS, "sigma": ERRORS, "centred": int(centred)}
        fit = model.sample(data, chains=4, seed=1, save_warmup=True, thin=3, iter_sampling=2999, show_progress=False)
        draws = assert_judged(fit, centred).draws
        np.testing.assert_array_equal(draws.pooled("theta"), fit.stan_variable("theta"))
        assert draws.warmup["tau"].shape == (4, 334)
    assert cb.read_draws(model.variational(data, seed=1, require_converged=False)).n_draws == 1000
