import numpy as np
import pytest
from scipy import stats

from calibrant.core.errors import InputError
from calibrant.population import Bins, Likelihoods

BINS = Bins([0, 1, 3])


def test_each_sample_counts_by_its_weight_over_its_prior():
    samples = [[0.1, 0.6, 2.0, 9.0], [1.5]]
    plain = Likelihoods.from_samples(samples, BINS, interim=lambda x: x)
    np.testing.assert_allclose(plain.table, [[(10 + 1 / 0.6) / 4, 0.5 / (4 * 2)], [0, 1 / 1.5 / 2]])
    weighted = Likelihoods.from_samples(
        samples, BINS, interim=samples, sample_weights=[[2, 0, 1, 1], [5]], assumed=[[1, 1, 3, 1], [1]]
    )
    np.testing.assert_allclose(weighted.table, [[20 / 4, 1.5 / (4 * 2)], [0, 1 / 1.5 / 2]])


def test_quantiles_of_a_posterior_give_back_its_likelihood(cell_table):
    # A N(0, 2^2) prior and a measurement of 1.5 +- 1 give the posterior N(1.2, 0.8).
    samples = stats.norm(1.2, 0.8**0.5).ppf((np.arange(50_000) + 0.5) / 50_000)
    table = cell_table(Likelihoods.from_samples([samples], BINS, stats.norm(0, 2)))
    expected = cell_table(Likelihoods.from_gaussian([1.5], 1, BINS)) / stats.norm.pdf(1.5, 0, 5**0.5)
    np.testing.assert_allclose(table, expected, rtol=1e-3)


def test_the_stated_variance_is_the_scatter_between_sets_of_samples():
    # 4,000 sets measure a variance to 2.3%, so 12% is five standard errors.
    samples = np.random.default_rng(0).normal(1.2, 0.8, (4000, 200))
    data, fractions = Likelihoods.from_samples(samples, BINS, stats.norm(0, 2)), np.array([0.8, 0.2])
    (finding,) = data.findings_at(fractions)
    assert finding.code == "few-samples"
    assert finding.value / 4000 == pytest.approx(np.log(data.table @ fractions).var(), rel=0.12)
    assert Likelihoods.from_samples(samples[:20], BINS, "flat").findings_at(fractions) == ()


@pytest.mark.parametrize(
    ("samples", "options", "words"),
    [
        ([[1.0]], {"interim": None}, "interim is required"),
        ([[1.0], []], {}, "no samples: row 1"),
        ([[1.0], [1.0, np.nan]], {}, "missing or infinite samples: row 1"),
        ([[1.0], [7.0]], {}, "zero likelihood in every bin: row 1"),
        ([1.0, 2.0], {}, "an array for each object"),
        ([[1.0], [2.0]], {"interim": stats.uniform(0, 1.5)}, "interim prior is zero: row 1"),
        ([[1.0]], {"interim": [[-2.3]]}, "no logarithms"),
        ([[1.0]], {"sample_weights": [[1, 2]]}, "one number for each sample"),
        ([[1.0]], {"sample_weights": [[0]]}, "all zero"),
    ],
)
def test_bad_samples_are_named(samples, options, words):
    with pytest.raises(InputError, match=words):
        Likelihoods.from_samples(samples, BINS, **{"interim": "flat", **options})
