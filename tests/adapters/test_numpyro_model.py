"""Each SBC run of a correct model raises a false alarm with probability at most 0.001."""

import numpy as np
import pytest
from scipy import stats

import calibrant as cb
from calibrant.adapters import pipeline_from_namespace

pytestmark = pytest.mark.peers
numpyro = pytest.importorskip("numpyro")
dist = pytest.importorskip("numpyro.distributions")

X = np.linspace(-1, 1, 12)
DATA = {"x": X, "y": np.zeros(12), "n_trials": 20}
QUICK = {"n_chains": 2, "n_draws": 400, "n_warmup": 200}


@pytest.fixture(scope="module")
def pipeline():
    def regression(x, y, n_trials):
        beta = numpyro.sample("beta", dist.Normal(0, 1).expand([2]))
        sigma = numpyro.sample("sigma", dist.LogNormal(0, 0.3))
        shares = numpyro.sample("shares", dist.Dirichlet(np.full(3, 2.0)))
        numpyro.deterministic("end", beta.sum())
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", dist.Normal(beta[0] + beta[1] * x, sigma), obs=y)
        numpyro.sample("counts", dist.Multinomial(n_trials, shares))

    return cb.from_numpyro(regression, DATA, observed=["counts"], deterministics=["end"], **QUICK)


def test_a_correct_model_passes_and_compiles_once(pipeline, monkeypatch):
    rng = np.random.default_rng(0)
    pipeline.fit(pipeline.simulate(rng)[1], rng)
    monkeypatch.setattr("numpyro.infer.NUTS", pytest.fail)
    result = cb.sbc(*pipeline, n_sims=100, alpha=0.001, rng=0, progress=False)
    assert result.passed, result
    assert {"beta[1]", "sigma", "shares[2]", "end", "log_likelihood"} <= set(result.ranks)


def test_a_fit_that_ignores_one_variable_fails(pipeline):
    def fit(data, rng):
        return pipeline.fit(data | {"y": pipeline.simulate(rng)[1]["y"]}, rng)

    result = cb.sbc(*pipeline._replace(fit=fit), n_sims=60, alpha=0.001, stop_early=True, rng=0)
    assert result.verdict == "fail"
    assert not result.failures


def test_the_log_likelihood_matches_scipy(pipeline):
    truth, data = pipeline.simulate(np.random.default_rng(1))
    expected = stats.norm.logpdf(data["y"], truth["beta"] @ [X**0, X], truth["sigma"]).sum()
    expected += stats.multinomial.logpmf(data["counts"], 20, truth["shares"] / truth["shares"].sum(dtype=float))
    assert pipeline.log_likelihood(truth, data) == pytest.approx(expected, rel=1e-4)


def test_a_worker_gives_the_same_ranks(pipeline):
    here, apart = (cb.sbc(*pipeline, n_sims=8, rng=0, timeout=limit) for limit in (None, 600))  # 600: in a worker
    assert len(here.ranks) == 8
    assert here.ranks.equals(apart.ranks)


def test_observations_without_a_plate_each_get_a_draw_in_the_precision_that_was_set():
    import jax

    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal()), 1), obs=y)

    with jax.enable_x64():
        pipeline = pipeline_from_namespace({"model": model, "data": {"y": np.zeros(50)}})
    y = pipeline.simulate(np.random.default_rng(0))[1]["y"]
    assert (len(set(y)), y.dtype) == (50, np.float64)


def test_a_series_inside_scan_is_simulated_step_by_step():
    from numpyro.contrib.control_flow import scan

    def model(y=None):
        drift = numpyro.sample("drift", dist.Normal())
        with numpyro.handlers.condition(data={"y": y}):
            scan(lambda last, _: (numpyro.sample("y", dist.Normal(last + drift, 1)), None), 0.0, None, length=30)

    with pytest.raises(cb.InputError, match="inside scan"):
        cb.from_numpyro(model, {"y": np.zeros(30)})
    pipeline = cb.from_numpyro(model, observed=["y"])
    truth, data = pipeline.simulate(np.random.default_rng(0))
    expected = stats.norm.logpdf(np.diff(data["y"], prepend=0), truth["drift"]).sum()
    assert pipeline.log_likelihood(truth, data) == pytest.approx(expected, rel=1e-4)


def subsampled():
    with numpyro.plate("rows", 10, subsample_size=5):
        numpyro.sample("bad", dist.Normal(), obs=np.zeros(5))


FAULTS = {
    "flat": lambda: numpyro.sample("bad", dist.ImproperUniform(dist.constraints.real, (), ())),
    "masked": lambda: numpyro.sample("bad", dist.Normal().mask(False)),
    "factor": lambda: numpyro.factor("bad", 1.0),
    "discrete": lambda: numpyro.sample("bad", dist.Bernoulli(0.5)),
    "subsampled": subsampled,
    "count twice": lambda: numpyro.sample("bad", dist.Normal(np.zeros((3, 1))), obs=np.zeros(3)),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_what_cannot_be_simulated_is_refused(reason):
    fault = FAULTS[reason]

    def model():
        fault()
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal())), obs=0.0)

    with pytest.raises(cb.InputError, match=f"'bad'.*{reason}"):
        cb.from_numpyro(model)
