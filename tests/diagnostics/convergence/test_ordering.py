import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from calibrant.diagnostics.convergence.ordering import sort_rows


@given(st.integers(1, 3000), st.integers(-16, 0), st.sampled_from([-1.0, 0.0, 1.0]))
@example(200_000, -3, 1.0)
def test_rows_are_sorted_however_close_their_values(size, log_spread, centre):
    values = centre + 10.0**log_spread * np.random.default_rng(size).standard_normal((2, size))
    ordered, order = np.empty(values.shape), np.empty(values.shape, np.int64)
    sort_rows(values, ordered, order)
    np.testing.assert_array_equal(ordered, np.sort(values))
    np.testing.assert_array_equal(np.take_along_axis(values, order, axis=1), ordered)
    np.testing.assert_array_equal(np.sort(order), np.tile(np.arange(size), (2, 1)))
