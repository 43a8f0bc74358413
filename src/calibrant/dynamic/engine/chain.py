"""A chain: the sampler's state, its generator, and the loop that records draws."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.jit import kernel
from calibrant.dynamic.engine.density import observe
from calibrant.dynamic.engine.layout import Layout, Record
from calibrant.dynamic.engine.moves import follow_hypers, settle, step
from calibrant.dynamic.engine.records import (
    HAMILTONIAN,
    POSTERIOR,
    YES,
    Heat,
    Model,
    Point,
    Sites,
    State,
    System,
    Tuning,
)
from calibrant.dynamic.engine.routines import link
from calibrant.dynamic.engine.system import KEEP, REDRAW, tabulate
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
        link(layout, sampler.sites, self.state, blocks=False)

    def set_hypers(self, free: Floats, labels: int = KEEP) -> None:
        """Move the hyperparameters to these free coordinates."""
        model, (system, _, before, _, processes, scratch) = self.sampler.layout.model, self.state
        tabulate(model, system)
        before.memory[:] = system.memory
        system.free[:] = free
        follow_hypers(model, before, system, processes, scratch.squares, labels, self.rng)

    def settle(self, heat: Heat = POSTERIOR, *, from_white: bool = False, refactorise: bool = True) -> float:
        """Recompute the state from its noise, or from its white coordinates. Return the log density of the noise."""
        model, sites, (system, point, *_, scratch) = self.sampler.layout.model, self.sampler.sites, self.state
        settle(model, sites, system, point, scratch, heat, from_white, refactorise)
        return float(point.total[0])

    def slopes_at(self, x: Floats) -> Floats:
        """The gradient of each step's log-likelihood at unbounded values."""
        system, _, _, trial, _, scratch = self.state
        trial.x[:] = x
        observe(self.sampler.layout.model, self.sampler.sites, system, trial, scratch, POSTERIOR, True)
        return scratch.slopes.copy()

    def run(self, n_draws: int, thin: int, heat: Heat = POSTERIOR) -> Record:
        """Draws in the engine's own form."""
        record = self.sampler.layout.new_record(n_draws, len(self.sampler.tuning.sizes))
        return self._fill(record, np.tile(heat, (thin, 1)), np.empty((0, 0)))

    def anneal(self, free: Floats, heats: Floats) -> Floats:
        """Importance weights, in logs, for the joint density of the data and each row of free coordinates.

        Each comes from a prior draw that is led through ``heats``, ``(turn, 2)``, with a step between turns.
        """
        record = self.sampler.layout.new_record(len(free), len(self.sampler.tuning.sizes), paths=False)
        return self._fill(record, heats, free).log_weights

    def advance(self, n_draws: int, thin: int) -> Batch:
        record = self.run(n_draws, thin)
        tries, accepted, _ = record.tallies[:, HAMILTONIAN].T
        return Batch(self.sampler.layout.variables(record), {"acceptance_rate": accepted / tries})

    def _fill(self, record: Record, heats: Floats, starts: Floats) -> Record:
        layout, sites, tuning = self.sampler.layout, self.sampler.sites, self.sampler.tuning
        if not layout.model.routines.move_blocks and tuning.repeats[tuning.first_block :].any():
            link(layout, sites, self.state, blocks=True)
        _run(layout.model, sites, tuning, self.state, heats, starts, record, self.label_counts, self.rng)
        return record


@kernel(allocates=False)
def _run(
    model: Model,
    sites: Sites,
    tuning: Tuning,
    state: State,
    heats: Floats,
    starts: Floats,
    record: Record,
    label_counts: Floats,
    rng: np.random.Generator,
) -> None:
    """Take a step at each heat for every draw. With ``starts``, each draw begins afresh and earns a weight."""
    system, point, annealing = state.system, state.point, len(starts) > 0
    for draw in range(len(record.tallies)):
        if annealing:
            for i in range(len(system.free)):
                system.free[i] = starts[draw, i]
            follow_hypers(model, system, system, state.processes, state.scratch.squares, REDRAW, rng)
            point.total[0], system.totals[1], record.log_weights[draw] = 0.0, 0.0, system.totals[0]
            for i in range(len(point.white)):
                point.white[i] = rng.standard_normal()
                point.total[0] -= point.white[i] ** 2 / 2
        for turn in range(len(heats)):
            heat = Heat(heats[turn, 0], heats[turn, 1])
            if annealing:
                record.log_weights[draw] -= point.total[0] + system.totals[1]
                settle(model, sites, system, point, state.scratch, heat, YES, YES)
                record.log_weights[draw] += point.total[0] + system.totals[1]
                if turn == len(heats) - 1 or not record.log_weights[draw] > -np.inf:
                    break
            step(model, sites, tuning, state, heat, record.tallies[draw], rng)
        _write(model.markov, model.parameters, system, point, record, draw, label_counts)


@kernel(allocates=False, internal=True)
def _write(
    markov: Ints, parameters: Ints, system: System, point: Point, record: Record, draw: int, label_counts: Floats
) -> None:
    for k in range(len(markov)):
        for t in range(len(point.x) if markov[k, 1] - markov[k, 0] > 2 else 0):
            label_counts[t, system.labels[k, t]] += 1
            if system.labels[k, t] == markov[k, 1] - 1:
                record.changes[draw, k] = t
    for k in range(len(record.paths)):
        for t in range(len(point.x)):
            record.paths[k, draw, t] = point.values[t, parameters[k, 0]]
    for i in range(point.values.shape[1]):
        record.firsts[draw, i] = point.values[0, i]
    for i in range(len(system.hypers)):
        record.hypers[draw, i] = system.hypers[i]
    for i in range(len(system.free)):
        record.free[draw, i] = system.free[i]
    for i in range(record.constants.shape[1]):
        record.constants[draw, i] = point.noise[i]
