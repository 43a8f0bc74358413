import pickle

import numpy as np
import pytest

import calibrant as cb
from calibrant.core.draws import scalar_names


def test_draws_are_a_mapping_with_chains_first():
    draws = cb.Draws({"mu": np.zeros((2, 5)), "theta": np.arange(30.0).reshape(2, 5, 3)})
    assert (list(draws), draws.n_chains, draws.n_draws) == (["mu", "theta"], 2, 5)
    assert draws.pooled("theta")[5].tolist() == [15, 16, 17]
    assert draws.to_datatree()["posterior"]["theta"].dims == ("chain", "draw", "theta_dim_0")
    with pytest.raises(KeyError, match="Did you mean 'theta'"):
        draws["thetas"]


def test_mismatched_axes_are_refused():
    with pytest.raises(cb.InputError, match=r"'b' has shape \(5, 2\)"):
        cb.Draws({"a": np.zeros((2, 5)), "b": np.zeros((5, 2))})


def test_scalar_names_follow_c_order():
    assert scalar_names("mu", ()) == ["mu"]
    assert scalar_names("s", (2, 2)) == ["s[0,0]", "s[0,1]", "s[1,0]", "s[1,1]"]


def test_a_check_error_crosses_processes_with_its_findings():
    error = cb.CheckError([cb.Finding("high-rhat", "fail", "Chains disagree.", "Run longer.")])
    assert "Chains disagree. Run longer." in str(pickle.loads(pickle.dumps(error)))
