"""Geweke tests of the step that ships. Each has a false-alarm rate of 0.001."""

from dataclasses import replace

import numpy as np
import pytest

import calibrant as cb
from calibrant import dynamic as dyn
from calibrant.core.densities import unconstrain
from calibrant.dynamic.engine.records import DECAY, DRIFT, POSTERIOR, PROBABILITY, SPREAD, Heat
from calibrant.dynamic.engine.warmup import warmed_chains

TIMES = np.array([0.0, 1, 3, 4, 5])
POSITIVE = (0, None)
PRIORS = {
    "gaussian": (
        dyn.JointPrior(
            location=dyn.RandomWalk(sigma=cb.HalfNormal(0.5), initial=cb.StudentT(8)),
            scale=cb.LogNormal(0, 0.4),
            df=dyn.OrnsteinUhlenbeck(sigma=0.3, theta=cb.Gamma(4, 8), mu=cb.Normal(1.5, 0.3), bounds=POSITIVE),
        ),
        dyn.StudentT(),
    ),
    "switching": (
        dyn.JointPrior(
            mean=dyn.Mixture([dyn.RandomWalk(sigma=cb.HalfNormal(0.3)), dyn.Jump(p=0.5)], weights=[0.6, 0.4]),
            sd=dyn.Jump(p=cb.Beta(2, 5), initial=cb.LogNormal(0, 0.4)),
        ),
        dyn.Normal(),
    ),
}


class Experiment:
    """A chain tuned once, on other data, that can be put at any parameters."""

    def __init__(self, engine, heat):
        (self.prior, self.model), self.heat = PRIORS[engine], heat
        self.blank, self.pool, self.last = self.model.blank(len(TIMES), times=TIMES), [], None
        series = self.simulate(np.random.default_rng(1))[1]
        (self.chain,) = warmed_chains(series, self.prior, self.model, 1, seed=0)
        self.layout = self.chain.sampler.layout
        self.chain.sampler.tuning.repeats[:] = 1  # every kind of move

    def simulate(self, rng):
        if not self.pool:
            drawn = self.prior.sample(50, times=TIMES, rng=rng).variables
            responses = self.model.simulate(self.prior.values(drawn, self.model, len(TIMES)), self.blank, rng)
            truths = [{name: values[i] for name, values in drawn.items()} for i in range(50)]
            self.pool = [(truth, replace(self.blank, responses=responses[i])) for i, truth in enumerate(truths)]
        return self.pool.pop()

    def resimulate(self, params, rng):
        return self.model.replicate(self.prior.values(params, self.model, len(TIMES)), self.observed, rng)

    def step(self, params, data, rng):
        self.observed, self.layout.model = data, self.layout.model._replace(likelihood=self.model.likelihood(data))
        if params is not self.last:
            self.place(params, rng)
        self.chain.settle(self.heat)
        drawn = self.layout.variables(self.chain.run(1, 1, self.heat))
        self.last = {name: drawn[name][0] for name in params}
        return self.last

    def log_likelihood(self, params, data):
        return self.model.score(self.prior.values(params, self.model, len(TIMES)), data)[0].sum()

    def place(self, params, rng):
        """Put the chain at these parameters, with labels drawn given the paths."""
        model, (system, point, *_) = self.layout.model, self.chain.state
        names = {place: name for name, place in self.layout.places.items()}
        laws = zip(self.layout.hyper_laws, model.inferred, strict=True)
        self.chain.set_hypers(np.array([unconstrain(law, params[names[place]]) for law, place in laws]))
        for k, (name, (first, end, _)) in enumerate(zip(self.layout.names, model.markov, strict=True)):
            x = self.prior.varying[name].unlink(params[name])
            if model.parameters[k, 1] >= 0:
                x = [unconstrain(model.laws[model.parameters[k, 1]], value) for value in x]
            for t, before in enumerate([0, *x[:-1]]):
                labels = np.arange(first + 1, end) if t else np.array([first])
                table = system.table[model.gap_index[t], labels]
                moving, error = table[:, SPREAD] > 0, x[t] - table[:, DECAY] * before - table[:, DRIFT]
                spread = np.where(moving, table[:, SPREAD], 1)
                noise = np.where(moving, error / spread, rng.standard_normal())
                odds = table[:, PROBABILITY] * np.exp(-(noise**2) / 2) / spread * (moving != (x[t] == before))
                chosen = rng.choice(len(labels), p=odds / odds.sum())
                system.labels[k, t], point.noise[t * len(model.markov) + k] = labels[chosen], noise[chosen]

    def test(self, n_steps):
        functions = self.simulate, self.resimulate, self.step, self.log_likelihood
        return cb.geweke(*functions, n_chains=60, n_steps=n_steps, alpha=0.001, progress=False, rng=0)


@pytest.mark.slow
@pytest.mark.parametrize("engine", PRIORS)
def test_the_step_is_exact(engine):
    assert Experiment(engine, POSTERIOR).test(200).passed


@pytest.mark.slow
@pytest.mark.parametrize("engine", PRIORS)
def test_a_step_that_partly_trusts_its_sites_fails(engine):
    assert Experiment(engine, Heat(1.0, 0.8)).test(100).verdict == "fail"
