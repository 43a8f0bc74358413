"""A small counting experiment with every feature of the model, simulated without the package's own code."""

from dataclasses import dataclass

import numpy as np

from calibrant import population as pop
from calibrant.population.model import Model

BINS = pop.Bins.linear(0.0, 1.0, 3)
RESPONSE = np.array([[0.6, 0.2, 0.05], [0.3, 0.5, 0.15], [0.1, 0.2, 0.3], [0.0, 0.1, 0.5]])
TALLIES, MISSED = np.round(6 * RESPONSE), np.array([1.0, 4.0, 9.0])
BACKGROUND = np.array([2.0, 0.0, 1.0, 3.0])
ON_TRUTH, KEPT = np.array([1.0, 0.5, 0.15]), np.array([0.1, 0.4, 1.0, 1.0])
FOUND, INJECTED = np.array([4, 2, 0]), 4
SHAPES, RATES = np.array([0.5, 2.0, 3.0]), np.array([0.1, 0.5, 0.4])
PRIORS = {
    "dirichlet": pop.Dirichlet(SHAPES),
    "tree": pop.GeneralizedDirichlet([0.7, 2.0], [3.0, 0.6]),
    "rates": pop.GammaRates(SHAPES, RATES),
}


@dataclass(frozen=True)
class Experiment:
    """Features are "rows" (one for each object), "truth", "cut", "injections", "background" and "tallies"."""

    prior: str
    features: str = ""
    n_objects: int = 8

    def simulate(self, rng):
        truth = self._population(rng)
        if "injections" in self.features:
            truth["selection"] = rng.beta(1 + FOUND, 1 + INJECTED - FOUND)
        if "tallies" in self.features:
            columns = np.vstack([TALLIES + 0.25, MISSED + 1]).T
            truth["response"] = np.column_stack([rng.dirichlet(column) for column in columns])
        if "background" in self.features and self.prior != "rates":
            truth["total"] = rng.exponential(self.n_objects) / (self._chances(truth) @ truth["fractions"]).sum()
        return truth, self.observe(truth, rng)

    def observe(self, truth, rng):
        means = self._chances(truth) @ truth.get("rates", truth["fractions"] * truth.get("total", 1.0))
        if "background" in self.features:
            return rng.poisson(means + BACKGROUND)
        return rng.poisson(means) if self.prior == "rates" else rng.multinomial(self.n_objects, means / means.sum())

    def model(self, counts):
        background = BACKGROUND if "background" in self.features else None
        if "tallies" in self.features:
            data = pop.Likelihoods.from_tallies(counts, TALLIES, BINS, background, missed=MISSED)
        elif "rows" in self.features:
            rows = np.append(np.repeat(np.arange(4), counts), 0)
            data = pop.Likelihoods.from_table(RESPONSE[rows], BINS, weights=np.arange(len(rows)) < counts.sum())
        else:
            data = pop.Likelihoods.from_counts(counts, RESPONSE, BINS, background)
        selection = pop.Selection(
            on_truth=ON_TRUTH if "truth" in self.features else 1.0,
            on_measurement=KEPT @ RESPONSE if "cut" in self.features else None,
        )
        if "injections" in self.features:
            selection *= pop.Selection.from_injections(FOUND, INJECTED, acts_on="truth")
        return Model(data, PRIORS[self.prior], selection, expected_signal=self.n_objects)

    def log_likelihood(self, params, counts):
        """Not the whole likelihood, but enough to tie the parameters to the data."""
        means = self._chances(params) @ params["fractions"] + 1e-9
        return counts @ np.log(means / means.sum())

    def _population(self, rng):
        if self.prior == "rates":
            rates = rng.gamma(SHAPES, 1 / RATES)
            return {"fractions": rates / rates.sum(), "rates": rates}
        if self.prior == "dirichlet":
            return {"fractions": rng.dirichlet(SHAPES)}
        first, second = rng.beta([0.7, 2.0], [3.0, 0.6])
        return {"fractions": np.array([first, (1 - first) * second, (1 - first) * (1 - second)])}

    def _chances(self, truth):
        chances = truth.get("response", RESPONSE)[:4] * truth.get("selection", 1.0)
        chances = chances * (ON_TRUTH if "truth" in self.features else 1.0)
        return chances * (KEPT[:, None] if "cut" in self.features else 1.0)
