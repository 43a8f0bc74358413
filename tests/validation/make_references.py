"""Write references.json: simulated cases, and PyMC's posterior of each.

Run ``python -m tests.validation.make_references`` with the ``peers`` extra. The models are written out here in
PyMC's own terms. Nothing of the package takes part but its estimates of Monte Carlo errors and its convergence checks.
"""

import json

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from scipy.special import ndtr

import calibrant as cb
from tests.validation.references import PATH, summary

N_DRAWS = 5000


def catalogue(n_objects, n_bins, error, rng):
    first = rng.random(n_objects) < 0.6
    true = np.where(first, rng.beta(9, 21, n_objects), rng.beta(10, 4, n_objects))
    values = rng.normal(true, error).round(3)
    return {"edges": np.linspace(0, 1, n_bins + 1).tolist(), "values": values.tolist(), "error": error}


def cases(rng):
    dirichlet, rates = {"prior": "dirichlet", "concentration": 1.0}, {"prior": "rates", "shape": 2.0, "rate": 0.03}
    injections = {"found": [18, 16, 13, 11, 8], "injected": 20, "acts_on": "truth"}
    tallies = rng.poisson(60 * np.exp(-0.5 * (np.subtract.outer(np.arange(5) * 0.75, np.arange(4)) / 0.7) ** 2)) + 1
    response = {"edges": [0, 1, 2, 3, 4], "tallies": tallies.tolist(), "missed": [10, 20, 30, 40]}
    on_measurement = {"found": [90, 80, 70, 50], "injected": 120, "acts_on": "measurement"}
    return {
        "small": catalogue(40, 4, 0.2, rng) | dirichlet,
        "large": catalogue(2000, 12, 0.08, rng) | dirichlet,
        "slopes": catalogue(1000, 6, 0.1, rng) | dirichlet | {"cells": 4},
        "random walk": catalogue(500, 12, 0.08, rng) | {"prior": "walk"},
        "rates and injections": catalogue(300, 5, 0.15, rng) | rates | injections,
        "injections on the measurement": catalogue(60, 4, 0.15, rng) | dirichlet | on_measurement,
        "inferred response": response | {"counts": rng.poisson([60, 70, 50, 40, 20]).tolist()} | dirichlet,
    }


def population(case, n_bins):
    if case["prior"] == "rates":
        return pm.Gamma("rates", case["shape"], case["rate"], shape=n_bins)
    if case["prior"] == "dirichlet":
        return pm.Dirichlet("fractions", np.full(n_bins, case["concentration"]))
    steps = pm.HalfNormal("scale", 1.0) * pm.Normal("_steps", shape=n_bins - 1)
    return pm.Deterministic("fractions", pt.special.softmax(pt.concatenate([[0.0], pt.cumsum(steps)]), axis=0))


def log_likelihood(case, masses, n_bins):
    if "tallies" in case:
        tallies = np.array(case["tallies"])
        columns = pm.Dirichlet("_columns", np.vstack([tallies + 1 / len(tallies), np.add(case["missed"], 1)]).T)
        means = pm.Deterministic("response", columns.T)[:-1] @ masses
        return pt.dot(np.array(case["counts"]), pt.log(means / means.sum()))
    seen = detected = masses
    if "found" in case:
        found = np.array(case["found"])
        detected = masses * pm.Beta("selection", 1 + found, 1 + case["injected"] - found)
        seen = detected if case["acts_on"] == "truth" else masses
    if (n_cells := case.get("cells", 1)) > 1:
        tilts = pm.Normal("slopes", 0, 3, shape=n_bins)[:, None] * ((np.arange(n_cells) + 0.5) / n_cells - 0.5)
        seen = (seen[:, None] * pt.special.softmax(tilts, axis=1)).ravel()
    edges, values = np.linspace(0, 1, n_bins * n_cells + 1), np.array(case["values"])
    table = np.diff(ndtr((edges - values[:, None]) / case["error"]))
    expected = detected.sum() if case["prior"] == "rates" else len(values) * pt.log(detected.sum())
    return pt.log(table @ seen).sum() - expected


def posterior(case):
    n_bins = len(case["edges"]) - 1
    with pm.Model() as model:
        pm.Potential("_likelihood", log_likelihood(case, population(case, n_bins), n_bins))
    options = {"draws": N_DRAWS, "chains": 4, "cores": 1, "target_accept": 0.97, "seed": 1, "progress_bar": False}
    trace = nutpie.sample(nutpie.compile_pymc_model(model), **options)
    draws = {name: trace.posterior[name].to_numpy() for name in model.named_vars if not name.startswith("_")}
    assert not trace.sample_stats["diverging"].any()
    cb.diagnose(cb.Draws(draws)).require_pass()
    return {
        name: {key: [float(f"{number:.6g}") for number in numbers] for key, numbers in summary(values).items()}
        for name, values in draws.items()
    }


def main():
    fitted = {name: case | {"posterior": posterior(case)} for name, case in cases(np.random.default_rng(0)).items()}
    made_by = f"PyMC {pm.__version__} with nutpie {nutpie.__version__}, 4 chains of {N_DRAWS} draws"
    PATH.write_text(json.dumps({"made_by": made_by, "cases": fitted}, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
