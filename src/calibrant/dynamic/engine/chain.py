"""A chain: the sampler's state, its generator, and the loop that records draws."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.jit import kernel
from calibrant.dynamic.engine.density import add_up, observe, trace
from calibrant.dynamic.engine.layout import Layout, Record
from calibrant.dynamic.engine.moves import HAMILTONIAN, State, step
from calibrant.dynamic.engine.records import POSTERIOR, Heat, Model, Sites, Tuning
from calibrant.dynamic.engine.system import KEEP, factorise, fill_processes, relabel, tabulate
from calibrant.samplers.chains import Batch


@dataclass
class Sampler:
    """What all chains of a fit share. Warm-up replaces the sites and the tuning."""

    layout: Layout
    sites: Sites
    tuning: Tuning


class PathChain:
    """One chain. Call ``settle`` after anything but a step changes its state or its sampler."""

    def __init__(self, sampler: Sampler, rng: np.random.Generator) -> None:
        layout = sampler.layout
        self.sampler, self.rng = sampler, rng
        pairs = layout.new_system(), layout.new_point(), layout.new_system(), layout.new_point()
        self.state = State(*pairs, layout.new_processes(), layout.new_scratch())
        self.label_counts = np.zeros((layout.n_steps, len(layout.model.components)))

    def set_hypers(self, free: Floats, labels: int = KEEP) -> None:
        """Move the hyperparameters to these free coordinates."""
        model, (system, _, before, _, processes, scratch) = self.sampler.layout.model, self.state
        tabulate(model, system)
        before.memory[:] = system.memory
        system.free[:] = free
        tabulate(model, system)
        relabel(model.markov, model.components, model.gap_index, before, system, labels, self.rng)
        fill_processes(processes, system, scratch.squares)

    def settle(self, heat: Heat = POSTERIOR, *, from_white: bool = False, refactorise: bool = True) -> float:
        """Recompute the state from its noise, or from its white coordinates. Return the log density of the noise."""
        model, sites, (system, point, *_, scratch) = self.sampler.layout.model, self.sampler.sites, self.state
        if refactorise:
            factorise(model, sites, system, heat.sites, scratch)
        trace(model, system, point, scratch.vectors, from_white)
        observe(model, sites, system, point, scratch, heat, False)
        add_up(model.laws, system.laws, point, heat.exact)
        return float(point.total[0])

    def slopes_at(self, x: Floats) -> Floats:
        """The gradient of each step's log-likelihood at unbounded values."""
        system, _, _, trial, _, scratch = self.state
        trial.x[:] = x
        observe(self.sampler.layout.model, self.sampler.sites, system, trial, scratch, POSTERIOR, True)
        return scratch.slopes.copy()

    def run(self, n_draws: int, thin: int, heat: Heat = POSTERIOR) -> tuple[Record, Floats]:
        """Draws in the engine's own form, and for each a tally ``(move, 2)`` of tries and acceptances."""
        layout, sites, tuning = self.sampler.layout, self.sampler.sites, self.sampler.tuning
        record, tallies = layout.new_record(n_draws), np.zeros((n_draws, len(tuning.sizes), 2))
        _run(layout.model, sites, tuning, self.state, heat, thin, record, tallies, self.label_counts, self.rng)
        return record, tallies

    def advance(self, n_draws: int, thin: int) -> Batch:
        record, tallies = self.run(n_draws, thin)
        tries, accepted = tallies[:, HAMILTONIAN].T
        return Batch(self.sampler.layout.variables(record), {"acceptance_rate": accepted / tries})


@kernel(allocates=False)
def _run(
    model: Model,
    sites: Sites,
    tuning: Tuning,
    state: State,
    heat: Heat,
    thin: int,
    record: Record,
    tallies: Floats,
    label_counts: Floats,
    rng: np.random.Generator,
) -> None:
    system, point = state.system, state.point
    for draw in range(len(tallies)):
        for _ in range(thin):
            step(model, sites, tuning, state, heat, tallies[draw], rng)
            for k in range(len(model.markov)):
                for t in range(len(point.x) if model.markov[k, 1] - model.markov[k, 0] > 2 else 0):
                    label_counts[t, system.labels[k, t]] += 1
                    if system.labels[k, t] == model.markov[k, 1] - 1:
                        record.changes[draw, k] = t
        for k in range(len(record.paths)):
            for t in range(len(point.x)):
                record.paths[k, draw, t] = point.values[t, model.parameters[k, 0]]
        for i in range(point.values.shape[1]):
            record.firsts[draw, i] = point.values[0, i]
        for i in range(len(system.hypers)):
            record.hypers[draw, i] = system.hypers[i]
        for i in range(len(system.free)):
            record.free[draw, i] = system.free[i]
        for i in range(model.n_constants):
            record.constants[draw, i] = point.noise[i]
