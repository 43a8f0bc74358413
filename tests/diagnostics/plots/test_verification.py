import numpy as np
import pytest

from calibrant import CalibrantWarning, InputError
from calibrant import diagnostics as dg
from calibrant.diagnostics.metrics_reference import scores_with_reference
from tests.diagnostics.plots import reading as read

METRICS = [dg.correlation_per_step, dg.nrmse_per_step, dg.posterior_contraction_per_step, dg.calibration_error_per_step]


def posterior(shape, width=1.0):
    rng = np.random.default_rng(0)
    means = rng.normal(size=(shape[0], 1, *shape[2:]))
    return means + width * rng.normal(size=shape), means[:, 0] + rng.normal(size=means[:, 0].shape)


def test_each_row_is_a_metric_over_its_shaded_range():
    estimates, targets = posterior((30, 40, 5, 2))
    colors = ["red", "green", "blue", "black"]
    figure = dg.plot_time_varying_verification(estimates, targets, None, ["a", "b"], np.mean, colors)
    assert (read.grid(figure), read.titles(figure)[:2]) == ((4, 2), ["a", "b"])
    assert [panel.get_ylabel() for panel in figure.axes[::2]] == [
        "Correlation",
        "NRMSE",
        "Contraction",
        "Calibration error",
    ]
    _, low, high = scores_with_reference(estimates[..., 1], targets[..., 1], np.mean)
    for row, (panel, metric) in enumerate(zip(figure.axes[1::2], METRICS, strict=True)):
        np.testing.assert_allclose(panel.lines[0].get_ydata(), metric(estimates, targets, aggregation=np.mean)[:, 1])
        np.testing.assert_allclose(read.band(panel, "Exact posterior (95%)"), [low[row], high[row]])
        assert panel.lines[0].get_color() == colors[row]


@pytest.mark.parametrize(("n_sims", "n_draws"), [(30, 40), (100, 100)])
def test_the_range_holds_an_exact_posterior_95_times_in_100(n_sims, n_draws):
    """Over 600 independent cells, 0.035 is four standard errors. Half the right width must stand out in two rows."""
    values, low, high = scores_with_reference(*posterior((n_sims, n_draws, 600)), np.median)
    np.testing.assert_allclose(((low <= values) & (values <= high)).mean(axis=1), 0.95, atol=0.035)
    values, low, high = scores_with_reference(*posterior((n_sims, n_draws, 100), width=0.5), np.median)
    assert (((low <= values) & (values <= high)).mean(axis=1)[[0, 3]] < 0.3).all()


def test_a_gap_is_explained_and_few_draws_are_enough():
    estimates, targets = posterior((30, 4, 5))
    estimates[0, 0, 1] = np.nan
    with pytest.warns(CalibrantWarning, match="a at step 1"):
        figure = dg.plot_time_varying_verification({"b": None, "a": estimates}, {"a": targets}, ["a"], colors="red")
    for panel in figure.axes:
        assert np.flatnonzero(np.isnan(panel.lines[0].get_ydata())).tolist() == [1]
        assert (panel.lines[0].get_color(), panel.lines[0].get_markevery()[0]) == ("red", True)


def test_the_wrong_number_of_colours_is_refused():
    with pytest.raises(InputError, match="colors has 2 entries"):
        dg.plot_time_varying_verification(*posterior((5, 4, 3)), colors=["red", "blue"])
