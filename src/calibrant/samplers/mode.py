"""The highest point of a target, and its curvature there, from gradients alone."""

from collections.abc import Callable

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError
from calibrant.samplers.targets import Target, evaluate, scattered_start

MAX_DENSE_DIMENSION = 5000

_MAX_ITERATIONS = 2000
_ROUNDS = 6
_DIFFERENCE = 1e-3  # in standard deviations, once those are known
_SETTLED = 0.05  # the Newton step, in standard deviations, below which the mode is found
_MOST_WIDENING = 1e3  # in one round, so that a flat direction stays finite


def find_mode(target: Target, start: Floats) -> tuple[Floats, Floats]:
    """The mode, and a matrix ``root`` such that ``root @ root.T`` is the covariance of the Gaussian that fits there.

    Each round climbs in the coordinates that the last one whitened, so bad scaling does not stop it short.
    """
    if len(start) > MAX_DENSE_DIMENSION:
        raise InputError(
            f"There are {len(start):,} parameters, past the limit of {MAX_DENSE_DIMENSION:,} for an approximation "
            "that needs the curvature. Use engine='nuts'."
        )
    # With no spread this only checks the start.
    mode, root = scattered_start(target, start, np.random.default_rng(0), 0.0), np.eye(len(start))
    for _ in range(_ROUNDS):
        mode = _climb(target, mode, root)
        curvatures, axes = np.linalg.eigh(_curvature(target, mode, root))
        widths = np.maximum(np.abs(curvatures), _MOST_WIDENING**-2) ** -0.5
        root = root @ axes * widths
        newton_step = evaluate(target, mode[None])[1][0] @ root
        if np.linalg.norm(newton_step) < _SETTLED and np.all(np.abs(np.log(widths)) < np.log(30.0)):
            break
    return mode, root


def maximise(objective: Callable[[Floats], tuple[float, Floats]], n_dims: int) -> Floats:
    """Climb from the origin by L-BFGS. The objective returns its value and gradient; -inf is a wall."""
    from scipy.optimize import minimize

    origin = np.zeros(n_dims)
    baseline = objective(origin)[0]
    if not np.isfinite(baseline):
        return origin

    def loss(point: Floats) -> tuple[float, Floats]:
        value, gradient = objective(point)
        # The line search gives up at an infinite value, but backs away from one that is merely worse.
        return (baseline - value, -gradient) if np.isfinite(value) else (1.0, origin)

    options = {"maxiter": _MAX_ITERATIONS, "gtol": 1e-3, "ftol": 1e-13}
    best: Floats = minimize(loss, origin, jac=True, method="L-BFGS-B", options=options).x  # type: ignore[call-overload]
    return best


def _climb(target: Target, start: Floats, root: Floats) -> Floats:
    def objective(whitened: Floats) -> tuple[float, Floats]:
        values, gradients = evaluate(target, (start + root @ whitened)[None])
        return values[0], gradients[0] @ root

    return start + root @ maximise(objective, len(start))


def _curvature(target: Target, mode: Floats, root: Floats) -> Floats:
    """Minus the Hessian in whitened coordinates, by central differences of the gradient."""
    for difference in _DIFFERENCE ** np.arange(1, 5):
        values, gradients = evaluate(target, mode + difference * np.concatenate([-root.T, root.T]))
        if np.isfinite(values).all():
            below, above = np.split(gradients @ root / (2 * difference), 2)
            return np.asarray((below - above + below.T - above.T) / 2)
    raise InputError(
        "The log density is highest on the edge of the region where it is finite, so no Gaussian fits there. "
        "Transform bounded parameters to the whole real line."
    )
