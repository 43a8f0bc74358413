"""Geweke tests of single steps. Each has a false-alarm rate of 0.001.

The gradient samplers are tuned once, on a pilot catalogue. The fast sampler even keeps that catalogue's table to move
on, so only its exact correction ever sees the data at hand.
"""

from dataclasses import replace

import numpy as np
import pytest

import calibrant as cb
from calibrant.population.engines import gibbs
from calibrant.population.engines.base import Run, Settings
from calibrant.population.engines.hmc import warmup
from calibrant.population.model import SLOPE_SD
from calibrant.population.posterior.charts import LinearChart
from calibrant.population.posterior.compression import exact_table
from calibrant.population.posterior.space import Space
from calibrant.report.progress import no_progress
from calibrant.samplers import nuts
from tests.population.engines.experiments import Experiment
from tests.validation.surveys import RATES, SLOPED, SPARSE, TREE, WALK, gamma_rates

pytestmark = pytest.mark.slow

# Few objects leave the parameters free to roam, which gives the test its power.
SMALL = {
    "sparse": replace(SPARSE, n_objects=5),
    "rates": replace(RATES, population=gamma_rates(np.array([0.4, 1.0, 3.0, 0.7]), 0.5)),
    "tree": replace(TREE, n_objects=5),
    "walk": replace(WALK, n_objects=5),
    "slopes": replace(SLOPED, n_objects=5),
    "background": Experiment("dirichlet", "background truth injections"),
}


def geweke(case, step, model_of=None):
    def step_on_data(params, data, rng):
        return step((model_of or case.model)(data), params, rng)

    options = {"n_chains": 60, "n_steps": 40, "alpha": 0.001, "progress": False, "rng": 0}
    return cb.geweke(case.simulate, case.observe, step_on_data, case.log_likelihood, **options)


def position_of(space, model, params, rng):
    """The coordinates of these parameters. Those that the parameters leave free are drawn from their exact laws."""
    layout, chart, fractions = space.layout, space.chart, np.maximum(params["fractions"], 1e-300)
    detected = float(model.intensity(params).expected)
    if model.has_rates or model.has_total:
        masses = params["rates"] if model.has_rates else fractions * params["total"]
    else:
        masses = fractions / detected
        detected = rng.gamma(model.data.n_objects + layout.total_power)
        masses = masses * detected
    if isinstance(chart, LinearChart):
        own = masses / chart.units
    elif space.centring is not None:
        form = model.form
        design = np.column_stack([form.fixed_basis, form.basis, np.ones(len(fractions))])
        coefficients = np.linalg.solve(design, np.log(fractions) - form.mean)[:-1]
        own = space.centring.to_chart(np.append(coefficients, form.free_coordinates([params["scale"]]))[None])[0]
    else:
        own = np.log(masses)
        own += 0.0 if model.has_rates else (rng.normal() - chart.level @ own) / chart.level.sum()
    selection = params.get("selection", np.empty(0))
    rest = [params.get("slopes", np.empty(0)) / SLOPE_SD, np.log(selection / (1 - selection))]
    return np.concatenate([own, *rest, [np.log(detected)] * layout.normalised])


def pilot_model(case):
    return case.model(case.simulate(np.random.default_rng(0))[1])


def hmc_step(case, corrected=True):
    run = Run(Settings("hmc", n_chains=1), 0, 1, no_progress)
    (tuned,) = warmup.warm_up(pilot_model(case), run).chains

    def step(model, params, rng):
        judge = exact_table(model.tiles, len(model.exposure)) if corrected else tuned.moving
        chain = replace(tuned, judge=judge, position=position_of(tuned.space, model, params, rng), rng=rng)
        return {name: values[0] for name, values in chain.advance(1, thin=10).variables.items()}

    return step


def nuts_step(case):
    rng = np.random.default_rng(0)
    space = Space.unconstrained(pilot_model(case), rng)
    _, tuning = nuts.warm_up(space.target(), space.start, rng)

    def step(model, params, rng):
        target, position = replace(space, model=model).target(), position_of(space, model, params, rng)
        chain = nuts.NutsChain(target, position, tuning, rng, space.variables)
        return {name: values[0] for name, values in chain.advance(1, thin=3).variables.items()}

    return step


@pytest.mark.parametrize("case", SMALL.values(), ids=SMALL)
@pytest.mark.parametrize("tuned_step", [hmc_step, nuts_step])
def test_a_gradient_step_is_exact(tuned_step, case):
    geweke(case, tuned_step(case)).require_pass()


def test_a_step_without_its_correction_fails():
    assert geweke(SMALL["sparse"], hmc_step(SMALL["sparse"], corrected=False)).verdict == "fail"


def test_a_step_that_never_holds_a_sparse_bin_fails(monkeypatch):
    tune = warmup.tune

    def softened_only(*arguments):
        space, tuning = tune(*arguments)
        return space, tuning._replace(sparse=None)

    monkeypatch.setattr(warmup, "tune", softened_only)
    assert geweke(SMALL["sparse"], hmc_step(SMALL["sparse"])).verdict == "fail"


def test_a_nuts_step_with_a_wrong_selection_fails():
    wrong = replace(SMALL["slopes"], on_truth=(1.0, 1.0, 1.0, 0.1))
    assert geweke(SMALL["slopes"], nuts_step(wrong), wrong.model).verdict == "fail"


@pytest.mark.parametrize(
    "experiment",
    [
        Experiment("dirichlet", "rows"),
        Experiment("rates", "rows"),
        Experiment("tree", "rows truth cut"),
        Experiment("rates", "rows truth cut"),
        Experiment("dirichlet", "injections"),
        Experiment("dirichlet", "background truth"),
        Experiment("tree", "tallies"),
        Experiment("rates", "tallies injections background truth"),
        Experiment("tree", "tallies injections background truth"),
    ],
    ids=lambda experiment: f"{experiment.prior} {experiment.features}",
)
def test_a_gibbs_sweep_is_exact(experiment):
    geweke(experiment, gibbs.step).require_pass()


def test_a_sweep_that_forgets_the_missed_objects_fails(monkeypatch):
    conjugate = gibbs._conjugate
    monkeypatch.setattr(gibbs, "_conjugate", lambda model: conjugate(model)._replace(misses=False))
    assert geweke(Experiment("dirichlet", "rows truth"), gibbs.step).verdict == "fail"


def test_a_sweep_with_a_wrong_prior_on_the_total_fails():
    experiment = Experiment("dirichlet", "background")
    result = geweke(experiment, gibbs.step, lambda counts: replace(experiment.model(counts), expected_signal=16))
    assert result.verdict == "fail"
