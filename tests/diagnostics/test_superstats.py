"""What a superstats workflow returns goes into the checks and plots as it is."""

import numpy as np
import pytest

import calibrant as cb
from calibrant import diagnostics as dg

VARYING, CONSTANT = ["v", "a"], ["v_sigma", "tau"]
N_SIMS, N_DRAWS, N_STEPS = 24, 30, 10


def imitated():
    """The keys, shapes and types of superstats 0.0.2, with draws that ignore how steps depend on each other."""
    rng = np.random.default_rng(0)
    data = {"response_time": rng.gamma(2, size=(N_SIMS, N_STEPS)), "missing_mask": np.zeros((N_SIMS, N_STEPS), bool)}
    data |= {name: rng.normal(size=(N_SIMS, N_STEPS, 1)).cumsum(axis=1, dtype=np.float32) / 10 for name in VARYING}
    data |= {name: rng.random((N_SIMS, 1), np.float32) for name in CONSTANT}
    return {name: rng.normal(size=(N_SIMS, N_DRAWS, N_STEPS, 1)) for name in VARYING + CONSTANT}, data


def trained():
    sup = pytest.importorskip("superstats")
    walks = {name: sup.transition.RandomWalk() for name in VARYING}
    prior = sup.JointPrior(**walks, tau=sup.Prior(dist="halfnormal", scale=0.15), bias=0.5)
    model = sup.GenerativeModel(prior=prior, model=sup.simulation.sample_ddm, missing="random")
    workflow, data = sup.Workflow(simulator=model), model.sample(batch_size=N_SIMS, num_steps=N_STEPS)
    workflow.fit_online(num_steps=N_STEPS, epochs=1, num_batches_per_epoch=1, batch_size=8, save_history=False)
    return workflow.sample(data=data, num_samples=N_DRAWS, batch_size=N_SIMS), data


@pytest.fixture(scope="module", params=[imitated, pytest.param(trained, marks=pytest.mark.optin)])
def output(request):
    return request.param()


def test_independent_steps_fail_as_paths(output):
    samples, data = output
    result = cb.check_trajectories({name: samples[name] for name in VARYING}, data, rng=0)
    assert result.step_pvalues.shape == (N_STEPS, 2)
    assert "paths-too-rough" in [finding.code for finding in result.findings]


def test_a_constant_among_trajectories_is_named(output):
    with pytest.raises(cb.InputError, match=r"_sigma'\] has shape \(24, 1\), so it does not change over steps"):
        cb.check_trajectories(*output)


@pytest.mark.parametrize(
    ("plot", "keys", "options"),
    [
        ("plot_time_varying_verification", VARYING, {}),
        ("plot_time_varying_posterior", VARYING, {"aggregation": np.mean}),
        ("plot_time_invariant_posterior", CONSTANT, {"aggregation": np.mean}),
        ("plot_calibration", CONSTANT, {}),
        ("plot_recovery", CONSTANT, {}),
    ],
)
def test_plots_have_a_panel_for_each_key(output, plot, keys, options):
    figure = getattr(dg, plot)(*output, keys, **options)
    assert [panel.get_title() for panel in figure.axes if panel.get_title()] == keys
