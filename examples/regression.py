"""A straight line with unknown noise, fitted by a Gibbs sampler. Check it with

calibrant sbc examples/regression.py --report regression.html
"""

import numpy as np

X = np.linspace(0, 2, 12)
DESIGN = np.column_stack([np.ones_like(X), X])
SHAPE, SCALE = 3.0, 2.0  # the inverse-gamma prior of the noise variance; the coefficients are N(0, 1)


def simulate(rng):
    coefficients = rng.normal(size=2)
    sigma = np.sqrt(SCALE / rng.gamma(SHAPE))
    return {"coefficients": coefficients, "sigma": sigma}, rng.normal(DESIGN @ coefficients, sigma)


def fit(y, rng, n_chains=4, n_warmup=10, n_draws=250):
    # Along the principal axes of the design, the coefficients are independent given the noise.
    strengths, axes = np.linalg.eigh(DESIGN.T @ DESIGN)
    projected = y @ DESIGN @ axes
    coefficients, sigma = np.empty((n_chains, n_draws, 2)), np.empty((n_chains, n_draws))
    variance = SCALE / rng.gamma(SHAPE, size=(n_chains, 1))
    for draw in range(-n_warmup, n_draws):
        precision = 1 + strengths / variance
        line = (projected / variance / precision + rng.normal(size=(n_chains, 2)) / np.sqrt(precision)) @ axes.T
        squares = ((y - line @ DESIGN.T) ** 2).sum(axis=1, keepdims=True)
        variance = (SCALE + squares / 2) / rng.gamma(SHAPE + len(y) / 2, size=(n_chains, 1))
        if draw >= 0:
            coefficients[:, draw], sigma[:, draw] = line, np.sqrt(variance[:, 0])
    return {"coefficients": coefficients, "sigma": sigma}


def log_likelihood(params, y):
    residuals = (y - DESIGN @ params["coefficients"]) / params["sigma"]
    return -0.5 * residuals @ residuals - len(y) * np.log(params["sigma"])


quantities = {"line_at_3": lambda params: params["coefficients"] @ [1, 3]}
