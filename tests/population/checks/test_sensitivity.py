import numpy as np
import pytest
from scipy import stats

from calibrant import population as pop


def test_shifts_match_the_conjugate_derivative():
    """Each within 4.5 errors, which chance passes once in 1e5."""
    counts, concentration = np.array([0.0, 3.0, 200.0, 100.0]), 2.0
    data = pop.Likelihoods.from_table(np.eye(4), pop.Bins.linear(0, 1, 4), counts)
    result = pop.infer(data, pop.Dirichlet(concentration), rng=0).prior_sensitivity()
    below, at, above = (stats.dirichlet(counts + concentration * np.exp(step)) for step in (-1e-4, 0, 1e-4))
    exact = np.log(2) * (above.mean() - below.mean()) / 2e-4 / np.sqrt(at.var())
    assert np.all(np.abs(result.prior_shift - exact) < 4.5 * result.stderr)
    assert np.abs(exact[0]) > 9 * result.stderr[0]
    assert (result.findings[0].code, result.findings[0].variable) == ("prior-sensitive", "fractions[0]")


@pytest.mark.parametrize(
    "prior", [pop.Dirichlet(), pop.GammaRates(1, 1e-3), pop.LogisticNormal(), pop.LogisticRandomWalk()], ids=repr
)
def test_plentiful_data_do_not_lean_on_the_prior(prior):
    data = pop.Likelihoods.from_table(np.eye(4), pop.Bins.linear(0, 1, 4), [500, 900, 700, 600])
    assert not pop.infer(data, prior, rng=0).prior_sensitivity().findings
