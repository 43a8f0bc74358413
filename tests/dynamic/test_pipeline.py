import pickle

import numpy as np
import pytest
from scipy import stats

import calibrant as cb
from calibrant import dynamic as dyn

PRIOR = dyn.JointPrior(rate=dyn.RandomWalk(bounds=(0, None)), shape=3)
MODEL = dyn.NegativeBinomial()


def test_the_log_likelihood_follows_the_parameters_and_the_data():
    exposure, rng = np.array([1.0, 5, 20]), np.random.default_rng(0)
    pipeline = dyn.pipeline(PRIOR, MODEL, times=[1, 2, 50], context={"exposure": exposure})
    simulations = [pipeline.simulate(rng) for _ in range(2)]
    for _, data in simulations:
        assert data.times.tolist() == [1, 2, 50]
        for truth, _ in simulations:
            expected = stats.nbinom.logpmf(data.responses[:, 0], 3, 3 / (3 + truth["rate"] * exposure)).sum()
            assert pipeline.log_likelihood(truth, data) == pytest.approx(expected)
    assert pickle.loads(pickle.dumps(pipeline)).log_likelihood(truth, data) == pytest.approx(expected)


def test_sbc_ranks_every_step():
    result = cb.sbc(*dyn.pipeline(PRIOR, MODEL, n_steps=2), n_sims=2, rng=0)
    assert (result.n_sims, result.names[:4]) == (2, ("rate[0]", "rate[1]", "rate_sigma", "log_likelihood"))


def test_batches_pair_each_truth_with_its_series():
    truths, data = dyn.simulate(dyn.JointPrior(mean=dyn.Jump(p=0.5), sd=1e-9), dyn.Normal(), 4, 6, rng=0)
    assert data["value"].shape == (4, 6)
    np.testing.assert_allclose(data["value"], truths["mean"], atol=1e-7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dyn.pipeline(PRIOR, MODEL), "Give n_steps"),
        (lambda: dyn.pipeline(PRIOR, dyn.Poisson(), 5), "no parameter 'shape'"),
        (lambda: dyn.pipeline(PRIOR, dyn.NegativeBinomial, 5), "with its brackets"),
        (lambda: dyn.pipeline(PRIOR, MODEL, 2, context={"exposures": [1, 2]}), "Did you mean 'exposure'"),
        (lambda: dyn.pipeline(PRIOR, MODEL, 2, context={"exposure": [1, np.nan]}), "missing"),
        (lambda: dyn.simulate(PRIOR, MODEL, 10**6, 10**6), "past the limit"),
    ],
)
def test_bad_requests_are_refused(call, message):
    with pytest.raises(cb.InputError, match=message):
        call()
