import numpy as np

import calibrant as cb


def test_a_vectorized_log_likelihood_is_called_once_and_gives_the_same_ranks():
    calls = []

    def simulate(rng):
        mu = rng.normal()
        return {"mu": mu}, rng.normal(mu)

    def log_likelihood(params, y):
        calls.append(1)
        return -((y - params["mu"]) ** 2)

    def run():
        calls.clear()
        fit = lambda y, rng: {"mu": rng.normal(y / 2, np.sqrt(0.5), 99)}  # noqa: E731
        return cb.sbc(simulate, fit, log_likelihood, n_sims=20, rng=0).ranks, len(calls)

    ranks, n_calls = run()
    log_likelihood.vectorized = True
    assert n_calls == 2000
    assert run()[0].equals(ranks)
    assert len(calls) == 20
