import numpy as np
import pytest
from scipy.special import digamma, gammaln

from calibrant.dynamic.observations.special import log_one_plus, log_rising


@pytest.mark.parametrize("base", [1e-120, 1e-6, 2e-6, 0.3, 4.0, 11.5, 12.0, 300.0])
def test_the_rising_factorial_matches_scipy_on_both_sides_of_every_switch(base):
    counts = np.array([0.5, 1, 2, 7, 32, 33, 1e4, 1e30])
    values, slopes = np.transpose([log_rising(base, count) for count in counts])
    exact = gammaln(base + counts) - gammaln(base) - counts * np.log(base)
    np.testing.assert_allclose(values, exact, rtol=1e-12, atol=1e-11)
    exact = digamma(base + counts) - digamma(base) - counts / base
    np.testing.assert_allclose(slopes, exact, rtol=1e-12, atol=1e-13 * (1 + 1 / base))


def test_it_vanishes_for_a_huge_base():
    for count in (5.0, 500.0):
        assert log_rising(1e12, count)[0] == pytest.approx(count * (count - 1) / 2e12, abs=1e-12)


def test_log_one_plus_matches_numpy_to_rounding():
    small = np.geomspace(1e-300, 1, 2000)
    points = np.concatenate([small, -small, 1 / small, [0, np.inf]])
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose([log_one_plus(x) for x in points], np.log1p(points), rtol=1e-15)
