import pickle
import threading

import numpy as np
import pytest

import calibrant as cb
from calibrant.adapters import pipeline_from_namespace
from calibrant.adapters.portable import portable_pipeline
from calibrant.adapters.sampling import Settings, rankable


def test_copies_of_a_pipeline_share_one_build_of_a_snapshot():
    class Model:
        def __init__(self, values):
            self.values, self.lock = values, threading.Lock()  # like compiled code, a lock cannot be pickled

        def simulate(self, rng):
            return self

        fit = simulate

    values = [1]
    pipeline = portable_pipeline(Model, values)
    values.append(2)
    built = pickle.loads(pickle.dumps(pipeline)).simulate(None)
    assert built is pipeline.fit(None)
    assert built.values == [1]
    assert pipeline.log_likelihood is None


def test_only_a_correlation_matrix_s_diagonal_is_rounded():
    noisy = np.array([[1 - 1e-7, 0.3], [0.3, 1]], np.float32)
    values = rankable({"correlation": noisy, "covariance": 2 * noisy})
    np.testing.assert_array_equal(np.diag(values["correlation"]), 1)
    np.testing.assert_array_equal(values["covariance"], 2 * noisy)


def test_a_script_without_a_model_has_no_pipeline():
    assert pipeline_from_namespace({}) is None
    assert pipeline_from_namespace({"model": "linear"}) is None
    with pytest.raises(cb.InputError, match="Define simulate"):
        pipeline_from_namespace({"model": "model.stan"})


@pytest.mark.parametrize("settings", [(0, 1, 1, 0.8), (1, 10**9, 1, 0.8), (1, 1, 1, 80)])
def test_impossible_settings_are_refused(settings):
    with pytest.raises(cb.InputError):
        Settings(*settings)
