"""The engines against PyMC's stored posteriors, and against each other.

A right engine passes the limit of 4.5 Monte Carlo errors about once in 100,000 numbers, so in under 0.001 of cases.
"""

from itertools import combinations

import pytest

from calibrant import population as pop
from tests.validation.references import analysis, largest_difference, stored_cases, summary

pytestmark = pytest.mark.slow

CASES = stored_cases()
# The exact engines that serve each case. The first is the fastest in benchmarks/engine_choice.py.
ENGINES = {
    "small": "gibbs hmc nuts",
    "large": "hmc gibbs nuts",
    "slopes": "hmc nuts",
    "random walk": "hmc nuts",
    "rates and injections": "hmc gibbs nuts",
    "injections on the measurement": "hmc gibbs nuts",
    "inferred response": "nuts gibbs",
}


@pytest.mark.parametrize("name", CASES)
def test_engines_agree_with_pymc_and_with_each_other(name):
    reference = CASES[name]["posterior"]
    fits = [pop.infer(**analysis(CASES[name]), engine=engine, rng=0) for engine in ENGINES[name].split()]
    for fit in fits:
        assert fit.diagnosis.passed, fit.engine  # a run that has not mixed agrees with anything, through its errors
        assert largest_difference(fit.draws, reference) < 4.5, fit.engine
    for one, other in combinations(fits, 2):
        assert largest_difference(one.draws, {key: summary(other.draws[key]) for key in reference}) < 4.5


@pytest.mark.parametrize("name", CASES)
def test_auto_picks_the_fastest_engine(name):
    assert pop.infer(**analysis(CASES[name]), rng=0).engine == ENGINES[name].split()[0]


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("small", {"concentration": 1.3}),
        ("large", {"error": 0.082}),
        ("injections on the measurement", {"acts_on": "truth"}),
    ],
)
def test_a_slightly_different_model_disagrees(name, mistake):
    fit = pop.infer(**analysis(CASES[name] | mistake), rng=0)
    assert largest_difference(fit.draws, CASES[name]["posterior"]) > 4.5
