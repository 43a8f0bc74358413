"""A chain of the fast sampler: a position, a generator, and room to work in."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.population import lanes
from calibrant.population.engines.hmc.sparse import sparse_moves
from calibrant.population.engines.hmc.step import MAX_STEPS, N_VECTORS, STATS, Tuning, take_steps
from calibrant.population.posterior.charts import LogisticChart
from calibrant.population.posterior.density import Table
from calibrant.population.posterior.space import Space
from calibrant.samplers.chains import Batch

WORK_BUDGET = 3e11  # for a run without n_draws, and a fifth as much for its warm-up
_TRADE_WORK = 5000
_FIXED_WORK = 3000  # a force's cost beyond its matrices


@dataclass
class HmcChain:
    """Moves on the table ``moving``, and accepts on the table ``judge``.

    With a ``stride`` above 1, a step is that many steps on ``moving`` alone, which ``judge`` then accepts or rejects
    together. That is exact because the series is reversible, and it pays when a pass over ``judge`` is long.
    """

    space: Space
    moving: Table
    judge: Table
    tuning: Tuning
    step_size: float
    position: Floats
    rng: np.random.Generator
    stride: int = 1

    def step(self, n_draws: int, thin: int = 1, gain: float = 0.0) -> Floats:
        """A row for each kept step: the position, then its ``STATS``. A positive ``gain`` adapts the step size."""
        size, tuning, posterior = len(self.position), self.tuning, self.space.posterior(self.moving)
        vectors = lanes.aligned_zeros(N_VECTORS, tuning.covariance.shape[1])
        sparse = tuning.sparse and sparse_moves(tuning.sparse, tuning.covariance, self.moving)

        def run(judge: Table, position: Floats, n_rows: int, steps: int) -> Floats:
            rows, tables = np.empty((n_rows, size + len(STATS))), (posterior, judge, tuning)
            self.step_size = take_steps(*tables, position, self.step_size, gain, steps, self.rng, vectors, sparse, rows)
            return rows

        def gap(position: Floats) -> float:
            return posterior.value(self.judge, position) - posterior.value(self.moving, position)

        if self.stride == 1:
            return run(self.judge, self.position, n_draws, thin)
        kept, present_gap = np.zeros((n_draws, size + len(STATS))), gap(self.position)
        for row in kept:
            for _ in range(thin):
                proposal = self.position.copy()
                acceptance, diverging, energy, n_steps = run(self.moving, proposal, 1, self.stride)[0, size:]
                if -self.rng.standard_exponential() < (proposed_gap := gap(proposal)) - present_gap:
                    self.position, present_gap = proposal, proposed_gap
                row[size:] += acceptance / thin, diverging, energy / thin, n_steps
            row[:size] = self.position
        return kept

    def work(self) -> tuple[float, float]:
        """About how many entries a step visits: to move, and to judge. Budgets count these, not seconds."""
        moving, tuning, chart = self.moving, self.tuning, self.space.chart
        force = 2 * moving.rows.values.size + moving.curvature.values.size + tuning.covariance.size + _FIXED_WORK
        force += 2 * chart.basis.size if isinstance(chart, LogisticChart) else 0
        to_move, n_passes = force * min(tuning.duration / self.step_size + 1, MAX_STEPS), 1
        if tuning.sparse is not None:
            to_move += np.count_nonzero(tuning.sparse.tiny) * tuning.covariance.size / 4
            to_move += tuning.sparse.n_trades * _TRADE_WORK
            n_passes += 2 * (self.stride == 1)
        return float(self.stride * to_move), float(n_passes * self.judge.rows.values.size)

    def advance(self, n_draws: int, thin: int) -> Batch:
        kept = self.step(n_draws, thin)
        stats = dict(zip(STATS, kept[:, len(self.position) :].T, strict=True))
        stats |= {"diverging": stats["diverging"] > 0, "n_steps": stats["n_steps"].astype(np.int64)}
        return Batch(self.space.variables(kept[:, : len(self.position)]), stats)
