"""The simulated benchmark cases that PyMC has fitted, and the comparison with its stored posteriors.

The data are stored beside the posteriors, so they do not depend on the version of NumPy's generators.
"""

import json
from pathlib import Path

import numpy as np

import calibrant as cb
from calibrant import population as pop

PATH = Path(__file__).with_name("references.json")


def stored_cases():
    return json.loads(PATH.read_text())["cases"]


def analysis(case):
    """The arguments of ``infer``. ``case`` holds plain numbers, as ``make_references.py`` wrote them."""
    bins = pop.Bins(case["edges"])
    if "tallies" in case:
        data = pop.Likelihoods.from_tallies(case["counts"], case["tallies"], bins, missed=case["missed"])
    else:
        data = pop.Likelihoods.from_gaussian(case["values"], case["error"], bins)
    if case["prior"] == "walk":
        prior = pop.LogisticRandomWalk(order=1, scale=cb.HalfNormal(1.0))
    elif case["prior"] == "rates":
        prior = pop.GammaRates(case["shape"], case["rate"])
    else:
        prior = pop.Dirichlet(case["concentration"])
    selection = None
    if "found" in case:
        selection = pop.Selection.from_injections(case["found"], case["injected"], acts_on=case["acts_on"])
    return {"data": data, "prior": prior, "selection": selection, "within": "slopes" if "cells" in case else "flat"}


def summary(draws):
    """The mean and variance of ``(chain, draw, ...)`` draws, and their Monte Carlo errors."""
    draws = np.reshape(draws, (*np.shape(draws)[:2], -1))
    moments = np.concatenate([draws, (draws - draws.mean(axis=(0, 1))) ** 2], axis=2)
    return {"moments": moments.mean(axis=(0, 1)), "errors": cb.diagnostics.mcse(moments)}


def largest_difference(draws, reference):
    """The worst difference of any variable's mean or variance, in Monte Carlo errors of the two runs together."""
    differences = []
    for name, theirs in reference.items():
        ours = summary(draws[name])
        differences += [*(ours["moments"] - theirs["moments"]) / np.hypot(ours["errors"], theirs["errors"])]
    return np.max(np.abs(differences))
