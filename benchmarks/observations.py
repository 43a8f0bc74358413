"""How each observation model, each result of a dynamic fit and the dynamic command grow with the series."""

import dataclasses
import io
from pathlib import Path

import numpy as np
import pandas as pd

import calibrant as cb
from benchmarks.harness import SCRATCH, run_command, scaling
from calibrant import dynamic as dyn

POSITIVE, UNIT, ONSET = (0, None), (0, 1), cb.LogNormal(-1.2, 0.2)


def drifting(centre, bounds=None):
    """A path whose range is the same for any length."""
    return dyn.AutoRegression(sigma=cb.LogNormal(-3, 0.3), phi=0.98, mean=centre, bounds=bounds)


LAPLACE = dyn.custom_model(
    ["location"],
    simulate=lambda rng, location: rng.laplace(location, 0.5),
    log_density=lambda value, location: -2 * np.abs(value - location),
)
DIFFUSION = {"drift": drifting(1.5), "threshold": cb.LogNormal(0.3, 0.2), "non_decision": ONSET}
ANALYSES = {
    "poisson": (dyn.Poisson(), {"rate": drifting(1.5, POSITIVE)}),
    "negative_binomial": (dyn.NegativeBinomial(), {"rate": drifting(2, POSITIVE), "shape": cb.LogNormal(2, 0.5)}),
    "bernoulli": (dyn.Bernoulli(), {"probability": drifting(0, UNIT)}),
    "binomial": (dyn.Binomial(), {"probability": drifting(0, UNIT)}),
    "normal": (dyn.Normal(), {"mean": drifting(0), "sd": cb.LogNormal(-1, 0.3)}),
    "student_t": (dyn.StudentT(), {"location": drifting(0), "scale": cb.LogNormal(-1, 0.3), "df": cb.Gamma(10, 2)}),
    "volatility": (dyn.StochasticVolatility(), {"log_variance": drifting(-9)}),
    "drift_diffusion": (dyn.DriftDiffusion(), DIFFUSION),
    "deadlines": (dyn.DriftDiffusion(deadline=0.9), DIFFUSION),
    "racing_diffusion": (
        dyn.RacingDiffusion(),
        {"drift_0": drifting(1, POSITIVE), "drift_1": 1, "threshold": cb.LogNormal(0, 0.2), "non_decision": ONSET},
    ),
    "circular_diffusion": (dyn.CircularDiffusion(), DIFFUSION | {"drift": 2, "direction": drifting(0)}),
    "covariates": (
        dyn.Poisson(depends={"rate": dyn.Covariates("x")}),
        {"rate_intercept": drifting(1.5), "rate_x": cb.Normal(0, 0.5)},
    ),
    "custom": (LAPLACE, {"location": drifting(0)}),
}


def simulated(analysis, n_steps, rng):
    model, prior = analysis[0], dyn.JointPrior(analysis[1])
    context = {"trials": 20, "x": rng.normal(size=n_steps)}
    truths, responses = dyn.simulate(prior, model, 1, n_steps, context=context, rng=rng)
    data = pd.DataFrame(context | {name: values[0] for name, values in responses.items()})
    return data, prior, model, prior.values(truths, model, n_steps)[0]


@scaling(1_000, 1_000_000, "steps", ANALYSES)
def score(analysis, n_steps, rng):
    data, _, model, values = simulated(analysis, n_steps, rng)
    return lambda: model.score(values, model.read(data), gradient=True)


@scaling(1_000, 1_000_000, "steps", ANALYSES)
def simulate(analysis, n_steps, rng):
    data, _, model, values = simulated(analysis, n_steps, rng)
    series = model.read(data)
    return lambda: model.simulate(values, series, rng)


@scaling(100, 3_000, "steps", ANALYSES)
def infer(analysis, n_steps, rng):
    data, prior, model, _ = simulated(analysis, n_steps, rng)
    return lambda: dyn.infer(data, prior, model, n_draws=1000, progress=False, rng=0)


# A copy of a fit has not yet run its checks.
METHODS = {
    "check": lambda fit: dataclasses.replace(fit).check(),
    "paths": lambda fit: fit.paths(),
    "resimulate": lambda fit: fit.resimulate(rng=0),
    "forecast": lambda fit: fit.forecast(len(fit.series) // 10, rng=0).summary(),
    "filtered": lambda fit: fit.filtered(rng=0),
    "evidence": lambda fit: fit.evidence(rng=0),
    "calibrate": lambda fit: fit.calibrate(10, progress=False, rng=0),
    "plot": lambda fit: fit.plot().savefig(io.BytesIO()),
    "report": lambda fit: fit.report(Path(SCRATCH.name) / "fit.html"),
    "to_datatree": lambda fit: fit.to_datatree(),
    "save_and_load": lambda fit: cb.load(fit.save(Path(SCRATCH.name) / "fit.nc")),
}


@scaling(100, 2_000, "steps", METHODS)
def result(method, n_steps, rng):
    fit = dyn.infer(*simulated(ANALYSES["poisson"], n_steps, rng)[:3], progress=False, rng=0)
    return lambda: method(fit)


@scaling(2, 100, "series of 50 to 150 steps")
def infer_many(n_series, rng):
    parts = [simulated(ANALYSES["poisson"], int(n_steps), rng) for n_steps in rng.integers(50, 151, n_series)]
    table = pd.concat([part[0].assign(series=label) for label, part in enumerate(parts)])
    return lambda: dyn.infer_many(table, *parts[0][1:3], by="series", progress=False, rng=0)


@scaling(100, 10_000, "rows")
def command(n_steps, rng):
    file = Path(SCRATCH.name) / "series.csv"
    simulated(ANALYSES["poisson"], n_steps, rng)[0].to_csv(file, index=False)
    return lambda: run_command("dynamic", file, "--model=poisson", "--seed=0")
