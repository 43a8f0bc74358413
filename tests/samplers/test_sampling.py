import json

import numpy as np
import pytest

import calibrant as cb
from calibrant.samplers import sample
from tests.samplers.densities import Gaussian, gaussian, largest_error

STANDARD = gaussian(np.zeros(2), np.eye(2))


@pytest.mark.slow
def test_a_compiled_target_gives_the_same_draws_on_any_number_of_threads():
    target = Gaussian(np.arange(3.0), np.diag([1.0, 4.0, 100.0]))
    one, two = (sample(target, np.zeros(3), n_jobs=n_jobs, n_draws=20_000, rng=5) for n_jobs in (1, 2))
    np.testing.assert_array_equal(one.draws["x"], two.draws["x"])
    assert largest_error(one.draws["x"], target.mean, np.array([1, 0.5, 0.1])) < 4.5


def test_draws_take_the_users_names_and_the_seed_repeats_them():
    options = {"unpack": lambda x: {"mu": x[:, 0], "sigma": np.exp(x[:, 1])}, "n_chains": 2}
    result = sample(STANDARD, [0, 0], rng=np.random.default_rng(0), **options)
    assert result.diagnosis.names == ("mu", "sigma")
    assert json.loads(result.to_json())["settings"]["seed"] == result.seed
    np.testing.assert_array_equal(sample(STANDARD, [0, 0], rng=result.seed, **options).draws["mu"], result.draws["mu"])


@pytest.mark.parametrize("engine", ["nuts", "laplace", "vb"])
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
@pytest.mark.parametrize("failing_call", [1, 40])
def test_an_exception_in_the_density_reaches_the_caller(engine, error, failing_call):
    calls = []

    def log_density(x):
        calls.append(x)
        if len(calls) == failing_call:
            raise error("mine")
        return STANDARD(x)

    with pytest.raises(error, match="mine"):
        sample(log_density, np.ones(2), engine=engine, rng=0)
    assert len(calls) == failing_call


def exponential(x):
    return (-x[0] if x[0] >= 0 else -np.inf), [-1.0]


@pytest.mark.parametrize(
    ("log_density", "initial", "options", "message"),
    [
        (lambda x: -x @ x, [0, 0], {}, r"must return \(value, gradient\)"),
        (lambda x: (0.0, [0.0]), [0, 0], {}, "length 2"),
        (lambda x: (np.nan, x), [0, 0], {}, "not finite at the initial position"),
        (exponential, [1.0], {"engine": "laplace"}, "Transform bounded"),
        ("model", [0, 0], {}, "must be a function"),
        (STANDARD, [[0, 0]], {}, "one finite position"),
        (STANDARD, [0, np.nan], {}, "one finite position"),
        (STANDARD, [0, 0], {"engine": "nut"}, "Did you mean 'nuts'"),
        (STANDARD, [0, 0], {"target_accept": 80}, "between 0 and 1"),
        (STANDARD, [0, 0], {"n_draws": 10**10}, "past the limit"),
    ],
)
def test_bad_input_is_explained(log_density, initial, options, message):
    with pytest.raises(cb.InputError, match=message):
        sample(log_density, initial, rng=0, **options)
