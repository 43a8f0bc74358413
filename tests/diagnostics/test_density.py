import numpy as np
import pytest
from scipy import stats

from calibrant.diagnostics.density import estimate_density


@pytest.mark.parametrize(
    "law", [stats.halfnorm(), stats.uniform(2, 3), stats.norm(1e-8, 1e-9), stats.lognorm(0.4, 0.3)]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_density_is_right_up_to_a_bound_and_stops_there(law, dtype):
    """The tolerance is 5 standard errors at a bound, where a plain kernel estimate is 50% too low."""
    density = estimate_density(law.rvs(100_000, random_state=0).astype(dtype))
    low, high = law.support()
    assert low <= density.points[0] < density.points[-1] <= high
    truth = law.pdf(density.points)
    np.testing.assert_allclose(density.heights, truth, atol=0.08 * truth.max())
    assert density.bars @ np.diff(density.edges) == pytest.approx(1, abs=1e-3)


def test_heavy_tails_do_not_flatten_the_bulk():
    density = estimate_density(stats.cauchy.rvs(size=50_000, random_state=0))
    assert density.heights.max() == pytest.approx(1 / np.pi, rel=0.1)


def test_few_whole_numbers_are_discrete_and_only_nan_is_missing():
    density = estimate_density(np.array([-1, -1, 1, np.nan, 0]))
    assert density.discrete
    assert (density.points.tolist(), density.heights.tolist()) == ([-1, 0, 1], [0.5, 0.25, 0.25])
    assert not estimate_density(np.array([-1, 0, 1]), max_discrete_values=2).discrete
    assert not estimate_density(np.array([0.1, 0.5, 0.7])).discrete


def test_many_whole_numbers_make_no_comb():
    density = estimate_density(np.tile(np.arange(50), 10_000))
    np.testing.assert_allclose(density.bars[:-1], 1 / 50)
    np.testing.assert_allclose(density.heights[40:-40], 1 / 50, rtol=0.05)


def test_a_constant_and_an_empty_sample():
    assert estimate_density(np.full(9, 0.3)).heights.tolist() == [1]
    assert len(estimate_density(np.array([np.nan, np.inf])).points) == 0
