"""The Laplace approximation in unconstrained coordinates, corrected by importance sampling."""

from calibrant.population.engines.base import Run, Sampled
from calibrant.population.engines.gradients import approximate
from calibrant.population.engines.gradients import refusal as refusal
from calibrant.population.model import Model
from calibrant.samplers.laplace import laplace


def sample(model: Model, run: Run) -> Sampled:
    """Resample from around the mode. A large Pareto k fails the diagnosis."""
    return approximate(laplace, model, run)
