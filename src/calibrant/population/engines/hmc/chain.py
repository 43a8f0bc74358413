"""A chain of the fast sampler: a position, a generator, and room to work in."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.population import lanes
from calibrant.population.engines.hmc.step import MAX_STEPS, MAX_TRADES, N_VECTORS, STATS, Tuning, take_steps
from calibrant.population.posterior.charts import LogisticChart
from calibrant.population.posterior.density import Table
from calibrant.population.posterior.space import Space
from calibrant.samplers.chains import Batch

WORK_BUDGET = 3e11  # for a run without n_draws, and a fifth as much for its warm-up
_FIXED_WORK = 3000  # a force's cost beyond its matrices


@dataclass
class HmcChain:
    """Moves on the table ``moving``, and accepts on the table ``judge``."""

    space: Space
    moving: Table
    judge: Table
    tuning: Tuning
    step_size: float
    position: Floats
    rng: np.random.Generator

    def step(self, n_draws: int, thin: int = 1, gain: float = 0.0) -> Floats:
        """A row for each kept step: the position, then its ``STATS``. A positive ``gain`` adapts the step size."""
        size, shape = len(self.position), self.tuning.covariance.shape
        kept, vectors = np.empty((n_draws, size + len(STATS))), lanes.aligned_zeros(N_VECTORS, shape[1])
        held = lanes.aligned_zeros(size if self.tuning.walls.tiny.any() else 0, shape[1])
        tables = self.space.posterior(self.moving), self.judge, self.tuning
        self.step_size = take_steps(*tables, self.position, self.step_size, gain, thin, self.rng, vectors, held, kept)
        return kept

    @property
    def work_per_step(self) -> float:
        """About how many entries of a matrix one step visits. Budgets count these, so that seeds repeat anywhere."""
        moving, tuning, chart = self.moving, self.tuning, self.space.chart
        force = 2 * moving.rows.values.size + moving.curvature.values.size + tuning.covariance.size + _FIXED_WORK
        force += 2 * chart.basis.size if isinstance(chart, LogisticChart) else 0
        work = force * min(tuning.duration / self.step_size + 1, MAX_STEPS) + self.judge.rows.values.size
        if n_sparse := np.count_nonzero(tuning.walls.tiny):
            work += 2 * self.judge.rows.values.size + n_sparse * tuning.covariance.size / 4
            work += min(len(tuning.walls.traders), MAX_TRADES) * force
        return float(work)

    def advance(self, n_draws: int, thin: int) -> Batch:
        kept = self.step(n_draws, thin)
        stats = dict(zip(STATS, kept[:, len(self.position) :].T, strict=True))
        stats |= {"diverging": stats["diverging"] > 0, "n_steps": stats["n_steps"].astype(np.int64)}
        return Batch(self.space.variables(kept[:, : len(self.position)]), stats)
