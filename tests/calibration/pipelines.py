"""Pipelines with exact posteriors, and dials that plant faults in them."""

import numpy as np

SD = 0.5**0.5  # of the posterior of mu ~ N(0, 1) given y ~ N(mu, 1)


def simulate(rng):
    mu = rng.normal()
    return {"mu": mu}, rng.normal(mu)


def normal_fit(bias=0.0, width=1.0, size=99):
    return lambda y, rng: {"mu": rng.normal(y / 2 + bias * SD, width * SD, size)}


fit = normal_fit()


def log_likelihood(params, y):
    return -0.5 * (y - params["mu"]) ** 2


def simulate_coin(rng):
    heads = rng.random() < 0.3
    return {"heads": heads}, rng.normal(heads)


def fit_coin(y, rng):
    odds = 0.3 / 0.7 * np.exp(y - 0.5)
    return {"heads": rng.random(99) < odds / (1 + odds)}


def codes(result):
    return {finding.code for finding in result.findings}


def finding(result, code):
    return next(found for found in result.findings if found.code == code)
