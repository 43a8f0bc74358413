"""Warm-up for the fast sampler: short stages on the stand-in alone, each tuned on the draws of the last."""

from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.rng import stream
from calibrant.core.threads import map_threads
from calibrant.population import lanes
from calibrant.population.engines.base import Run
from calibrant.population.engines.hmc.chain import WORK_BUDGET, HmcChain
from calibrant.population.engines.hmc.metric import tune
from calibrant.population.model import Model
from calibrant.population.posterior.compression import compress, exact_table, group_rows
from calibrant.population.posterior.space import Space
from calibrant.population.priors.trees import TreeForm

STAGES = (8, 16, 40)  # steps of each chain
LAST_STAGE = 16  # only the step size adapts
MAX_EXTRA_STAGES = 4
# The sd of the stand-in's error in the log likelihood that is worth no more rows. It costs 15% of the proposals.
TOLERATED_ERROR = 0.3
_N_ERRORS = 16
_MOST_ROWS = 4096  # beyond this, a stand-in gets no more
_FLOOR = 0.1  # in the masses a lone object's force is 1 / x, so it stops growing at a tenth of the usual x
_FEW_BINS = 30
_LONG_PASS = 100_000  # entries
_VERY_LONG_PASS = 1_000_000
_GOOD_AUTOCORRELATION_TIME = 3.0


class Warm(NamedTuple):
    """Chains that are ready to draw, and what warm-up found."""

    chains: list[HmcChain]
    thin: int
    n_warmup: int
    stand_in_error: float


def warm_up(model: Model, run: Run) -> Warm:
    """Tune the sampler to a model. Without ``n_warmup``, stages are added while the chains mix too slowly to tell."""
    planned, tuner = run.settings.n_warmup, _Tuner(model, run)
    lengths = [max(2, length * planned // sum(STAGES)) for length in STAGES] if planned else list(STAGES)
    for length in lengths[:-1]:
        tuner.run_stage(length)
    for extra in range(1 if planned else 1 + MAX_EXTRA_STAGES):
        tuner.improve_stand_in(most_rounds=1)  # the draws may still be on their way, and then exaggerate the error
        chains = tuner.run_stage(length := lengths[-1] * 2**extra)
        time = autocorrelation_time(tuner.draws)
        if length > 8 * time or 4 * length * len(chains) * sum(chains[0].work()) > WORK_BUDGET / 5:
            break
    error = tuner.stand_in_error()
    if error > TOLERATED_ERROR:
        error = tuner.improve_stand_in(most_rounds=4)
    chains, judge = tuner.run_stage(LAST_STAGE, gain=0.4), exact_table(model.tiles, len(tuner.x))
    for chain in chains:
        chain.judge, chain.step_size = judge, tuner.step_size
    to_move, to_judge = chains[0].work()
    stride = 1 if to_judge < _VERY_LONG_PASS else int(np.clip(2 * to_judge / to_move, 1, 2 * time + 1))
    for chain in chains:
        chain.stride = stride
    map_threads(lambda chain: chain.step(3), chains, run.n_jobs)  # from the stand-in's posterior to the exact one
    return Warm(chains, int(np.ceil(time / stride / _GOOD_AUTOCORRELATION_TIME)), tuner.n_steps, error)


def moves_in_masses(model: Model) -> bool:
    """Whether the prior is simple enough in the masses themselves to move in them."""
    is_dirichlet = isinstance(model.form, TreeForm) and model.form.is_dirichlet
    return model.has_rates or (is_dirichlet and not model.hides_a_heavy_tail)


def autocorrelation_time(draws: Floats) -> float:
    """A rough time for the slowest coordinate of ``(chain, draw, coordinate)``, from the jumps of its ranks."""
    flat = draws.reshape(-1, draws.shape[2])
    ranks = np.empty(flat.shape)
    np.put_along_axis(ranks, np.argsort(flat, axis=0), np.linspace(0, 12**0.5, len(flat))[:, None], axis=0)
    jumps = np.mean(np.diff(ranks.reshape(draws.shape), axis=1) ** 2, axis=(0, 1))
    return float(np.clip(4 / jumps.min() - 1, 1, draws.shape[1]))


class _Tuner:
    """The state of a warm-up. ``draws`` are the last stage's, in the coordinates of ``space``."""

    def __init__(self, model: Model, run: Run) -> None:
        self.model, self.n_jobs, self.rng = model, run.n_jobs, stream(run.seed, 0)
        self.generators = [stream(run.seed, 1, chain) for chain in range(run.settings.n_chains)]
        self.space = Space.rough(model, moves_in_masses(model))
        self.draws = np.tile(self.space.start, (len(self.generators), 1, 1))
        self.step_size, self.n_steps = 0.3 / len(self.space.start) ** 0.25, 0
        self.x = self.space.intensities(self.space.start[None])[0].clip(1e-100)
        # Small steps pay where a rejection wastes a long pass over the table, and where logarithms make steep walls.
        is_cheap = moves_in_masses(model) and model.tiles.values.size < _LONG_PASS
        self.target_acceptance = 0.82 if is_cheap else 0.9
        self._compress(max(128, lanes.whole_runs(3 * model.bins.n_bins)))

    def run_stage(self, length: int, gain: float = 1.0) -> list[HmcChain]:
        """Tune on the last stage's draws, and go on from where it ended."""
        settled, table = self._settled(), self.stand_in.table
        space, moved = self.space.recentred(settled, self.x, self.stand_in)
        self.space, tuning = tune(space, table, moved if self.n_steps else moved[:1], self.target_acceptance)
        ends = moved.reshape(len(self.generators), -1, moved.shape[1])[:, -1]
        chains = [
            HmcChain(self.space, table, table, tuning, self.step_size, end.copy(), generator)
            for end, generator in zip(ends, self.generators, strict=True)
        ]
        kept = map_threads(lambda chain: chain.step(length, gain=gain), chains, self.n_jobs)
        self.draws, self.n_steps = np.stack(kept)[..., : moved.shape[1]], self.n_steps + length
        self.step_size = float(np.exp(np.mean(np.log([chain.step_size for chain in chains]))))
        return chains

    def improve_stand_in(self, most_rounds: int) -> float:
        """Centre the stand-in on the draws, and give it rows until it is close to the table. Returns its error."""
        self.x = self.space.intensities(self._settled()).mean(axis=0).clip(1e-100)
        self._compress()
        for rounds_left in range(most_rounds, -1, -1):
            if (error := self.stand_in_error()) <= TOLERATED_ERROR or not rounds_left or self.groups.size > _MOST_ROWS:
                break
            self._compress(3 * self.groups.size)
        return error

    def stand_in_error(self) -> float:
        """The sd, over some of the draws, of the stand-in's error in the log likelihood."""
        if self.groups.size == self.model.tiles.weights.size:
            return 0.0
        settled, work = self._settled(), lanes.aligned_zeros(lanes.whole_runs(len(self.x)))
        exact = exact_table(self.model.tiles, len(self.x))
        points = self.space.intensities(settled[:: -(-len(settled) // _N_ERRORS)])
        return float(np.std([exact.value(x, work) - self.stand_in.table.value(x, work) for x in points]))

    def _compress(self, n_groups: int | None = None) -> None:
        if n_groups is not None:
            self.groups = group_rows(self.model.tiles, self.x, self.model.exposure, n_groups, self.rng)
        # Each lone object that sinks below the floor costs energy, and more bins hold more of them.
        floor = _FLOOR * min(1.0, (_FEW_BINS / self.model.bins.n_bins) ** 0.6) * moves_in_masses(self.model)
        self.stand_in = compress(self.model.tiles, self.groups, self.x, floor)

    def _settled(self) -> Floats:
        return self.draws[:, self.draws.shape[1] // 4 :].reshape(-1, self.draws.shape[2])
