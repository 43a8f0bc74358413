"""A network's output needs no adapter."""

import numpy as np
import pytest

import calibrant as cb


@pytest.mark.optin
def test_a_trained_network_is_judged_from_its_own_output(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    bf = pytest.importorskip("bayesflow")
    pytest.importorskip("keras").utils.set_random_seed(0)
    rng = np.random.default_rng(0)

    def simulate(n_sims, noise=0.5):
        theta = rng.normal(size=(n_sims, 2))
        return {"theta": theta, "x": rng.normal(theta, noise)}

    workflow = bf.BasicWorkflow(
        inference_network=bf.networks.CouplingFlow(depth=2, subnet_kwargs={"widths": (32,), "dropout": None}),
        inference_variables=["theta"],
        inference_conditions=["x"],
        initial_learning_rate=5e-3,
    )
    workflow.fit_offline(simulate(20_000), epochs=8, batch_size=128, verbose=0)

    def judge(simulated):
        draws = workflow.sample(conditions=simulated, num_samples=99)
        return cb.sbc_from_draws(draws, simulated, alpha=0.001, rng=0)

    # An exact network would fail once in 1,000 runs.
    trained = judge(simulate(200))
    assert trained.passed, trained
    assert {"theta[0]", "theta[1]"} <= set(trained.ranks)
    assert judge(simulate(200, noise=1.0)).verdict == "fail"
