import numpy as np

from calibrant.samplers.chains import Batch, run_chains


class Autoregression:
    def __init__(self, memory, seed):
        self.memory, self.rng, self.value, self.n_steps = memory, np.random.default_rng(seed), 0.0, 0

    def advance(self, n_draws, thin):
        kept, values = self.memory**thin, np.empty(n_draws)
        for draw in range(n_draws):
            self.value = values[draw] = kept * self.value + np.sqrt(1 - kept**2) * self.rng.standard_normal()
        steps, self.n_steps = self.n_steps + thin * np.arange(1, n_draws + 1), self.n_steps + thin * n_draws
        return Batch({"x": values}, {"step": steps})


def run(memory, n_draws=300, **options):
    return run_chains([Autoregression(memory, seed) for seed in range(4)], n_draws, **options)


def test_a_slow_chain_runs_on_until_it_passes_with_evenly_spaced_draws():
    assert not run(0.95)[1].passed
    draws, diagnosis = run(0.95, max_extension=64)
    gaps = np.diff(draws.sample_stats["step"])
    assert diagnosis.passed
    assert draws["x"].shape == (4, 300)
    assert gaps.min() == gaps.max() > 4


def test_an_odd_number_of_draws_stays_evenly_spaced():
    draws = run(0.95, 301, max_extension=64)[0]
    assert draws.n_draws == 301
    assert np.ptp(np.diff(draws.sample_stats["step"])) == 0


def test_a_spent_budget_is_reported():
    draws, diagnosis = run(0.9999, max_extension=4)
    assert draws.sample_stats["step"].max() == 1200
    assert not diagnosis.passed
    assert "budget-spent" in [finding.code for finding in diagnosis.findings]
