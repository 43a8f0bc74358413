"""Mean-field variational Bayes in unconstrained coordinates."""

from calibrant.population.engines.base import Run, Sampled
from calibrant.population.engines.gradients import approximate
from calibrant.population.engines.gradients import refusal as refusal
from calibrant.population.model import Model
from calibrant.samplers.vb import mean_field


def sample(model: Model, run: Run) -> Sampled:
    """Draw from the approximation. Its diagnosis never passes."""
    return approximate(mean_field, model, run)
