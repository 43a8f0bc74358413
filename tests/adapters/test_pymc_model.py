"""Each SBC run of a correct model raises a false alarm with probability at most 0.001."""

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import calibrant as cb
from calibrant.adapters import pipeline_from_namespace
from calibrant.cli import app

pytestmark = pytest.mark.peers
pm = pytest.importorskip("pymc")

X = np.linspace(-1, 1, 12)
QUICK = {"n_chains": 2, "n_draws": 400, "n_warmup": 200}


def regression():
    """Two observed variables, a covariate, and vector, positive and simplex parameters."""
    with pm.Model(coords={"row": range(12)}) as model:
        x, y = pm.Data("x", X, dims="row"), pm.Data("y_data", np.zeros(12), dims="row")
        beta = pm.Normal("beta", 0, 1, shape=2, initval=np.ones(2))
        sigma = pm.LogNormal("sigma", 0, 0.3)
        shares = pm.Dirichlet("shares", np.full(3, 2.0))
        pm.Deterministic("end", beta.sum())
        pm.Normal("y", beta[0] + beta[1] * x, sigma, observed=y, dims="row")
        pm.Multinomial("counts", 20, shares, observed=[20, 0, 0])
    return model


def quick_pipeline(model):
    return cb.from_pymc(model, deterministics=["end"], **QUICK)


@pytest.fixture(scope="module")
def pipeline():
    return quick_pipeline(regression())


def test_a_correct_model_passes_and_compiles_once(pipeline, monkeypatch):
    rng = np.random.default_rng(0)
    pipeline.fit(pipeline.simulate(rng)[1], rng)
    monkeypatch.setattr("nutpie.compile_pymc_model", pytest.fail)
    result = cb.sbc(*pipeline, n_sims=100, alpha=0.001, rng=0, progress=False)
    assert result.passed, result
    assert {"beta[1]", "sigma", "shares[2]", "end", "log_likelihood"} <= set(result.ranks)


def test_data_that_are_noisier_than_the_model_says_fail(pipeline):
    def simulate(rng):
        truth, data = pipeline.simulate(rng)
        return truth, data | {"y": data["y"] + rng.normal(size=12)}

    result = cb.sbc(*pipeline._replace(simulate=simulate), n_sims=60, alpha=0.001, stop_early=True, rng=0)
    assert result.verdict == "fail"
    assert not result.failures


def test_the_log_likelihood_matches_scipy(pipeline):
    truth, data = pipeline.simulate(np.random.default_rng(1))
    expected = stats.norm.logpdf(data["y"], truth["beta"] @ [X**0, X], truth["sigma"]).sum()
    expected += stats.multinomial.logpmf(data["counts"], 20, truth["shares"])
    assert pipeline.log_likelihood(truth, data) == pytest.approx(expected)


def test_the_command_finds_a_file_s_model_and_a_worker_gives_the_same_ranks(pipeline, tmp_path, monkeypatch):
    """On a machine that has not compiled this model before, this also sets fresh code against cached code."""
    monkeypatch.setattr("calibrant.adapters.namespace.from_pymc", quick_pipeline)
    (file := tmp_path / "analysis.py").write_text(f"from {__name__} import regression\nmodel = regression()")
    options = ["--sims=8", "--seed=0", "--timeout=600", f"--save={tmp_path / 'run.nc'}"]  # a time limit needs a worker
    done = CliRunner().invoke(app, ["sbc", str(file), *options])
    assert done.exit_code == 3, done.output  # too few simulations for a verdict
    here = cb.sbc(*pipeline, n_sims=8, rng=0, progress=False)
    assert len(here.ranks) == 8
    assert here.ranks.equals(cb.load(tmp_path / "run.nc").ranks)


def test_the_user_s_model_is_found_and_left_alone():
    model = regression()
    before = dict(model.rvs_to_values)
    truth, _ = pipeline_from_namespace({"regression": model, "pm": pm}).simulate(np.random.default_rng(0))
    assert set(truth) == {"beta", "sigma", "shares"}
    assert model.rvs_to_values == before
    with pytest.raises(cb.InputError, match="Name one of them"):
        pipeline_from_namespace({"first": model, "second": regression()})


FAULTS = {
    "flat prior": lambda: pm.HalfFlat("bad"),
    "Potential": lambda: pm.Potential("bad", -(pm.Normal("a") ** 2)),
    "discrete": lambda: pm.Poisson("bad", 3),
    "total_size": lambda: pm.Normal("bad", observed=np.zeros(3), total_size=30),
    "transform": lambda: pm.Normal("bad", shape=3, transform=pm.distributions.transforms.ordered),
    "cannot be simulated": lambda: pm.CustomDist("bad", logp=lambda value: -(value**2)),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_what_cannot_be_simulated_is_refused(reason):
    with pm.Model() as model:
        FAULTS[reason]()
        pm.Normal("y", pm.Normal("mu"), observed=0.0)
    with pytest.raises(cb.InputError, match=reason):
        cb.from_pymc(model)
