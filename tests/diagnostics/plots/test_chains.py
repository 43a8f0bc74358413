import io
from dataclasses import replace

import numpy as np
import pytest

import calibrant as cb
from calibrant import diagnostics as dg

PLOTS = [dg.plot_trace, dg.plot_chain_ranks, dg.plot_autocorrelation, dg.plot_pairs]


@pytest.fixture(scope="module")
def diagnosis():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4, 200, 30))
    x[1, :, 20] += 4
    diverging = np.zeros((4, 200), dtype=bool)
    diverging[1, [5, 50, 150]] = True
    return cb.diagnose({"x": x, "diverging": diverging, "energy": rng.normal(size=(4, 200))})


def lines(panel):
    return np.array(panel.collections[0].get_segments())[:, :, 1]


def test_the_worst_variable_comes_first_with_its_draws_and_divergences(diagnosis):
    panels = dg.plot_trace(diagnosis).axes
    assert len(panels) == 6
    assert panels[0].get_title().startswith("x[20]\n")
    np.testing.assert_array_equal(lines(panels[0]), diagnosis.draws["x"][:, :, 20])
    assert panels[0].lines[0].get_xdata().tolist() == [5, 50, 150]


def test_pairs_mark_the_divergent_draws(diagnosis):
    (panel,) = dg.plot_pairs(diagnosis, ["x[3]", "x[20]"]).axes
    np.testing.assert_array_equal(panel.lines[1].get_xydata(), diagnosis.draws["x"][1, [5, 50, 150]][:, [20, 3]])


def test_ranks_show_a_shifted_chain_and_keep_ties_flat(diagnosis):
    heights = lines(dg.plot_chain_ranks(diagnosis, "x[20]").axes[0])
    assert (heights[1, 0], heights[1, -1]) == (0, 4)
    tied = np.random.default_rng(1).random((4, 5000)) < 0.1
    np.testing.assert_allclose(lines(dg.plot_chain_ranks(tied).axes[0]), 1, atol=0.3)  # five standard errors


def test_autocorrelation_of_a_moving_average():
    steps = np.random.default_rng(2).normal(size=(2, 20_001))
    curves = lines(dg.plot_autocorrelation(steps[:, 1:] + steps[:, :-1]).axes[0])
    np.testing.assert_allclose(curves[:, :3], [[1, 0.5, 0]] * 2, atol=0.04)


def test_a_long_trace_keeps_its_spike():
    x = np.random.default_rng(3).normal(size=(2, 50_000))
    x[1, 12_345] = 99
    assert lines(dg.plot_trace(x).axes[0]).max() == 99


@pytest.mark.parametrize("plot", PLOTS)
def test_awkward_names_and_values_are_drawn(plot):
    x = np.random.default_rng(4).normal(size=(2, 30))
    draws = {r"$\bad{$": x, "gap": np.where(x > 1, np.inf, x), "fixed": np.ones((2, 30))}
    figure = plot(draws, list(draws))
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert len(figure.axes) == 3


def test_the_report_has_all_five_figures(diagnosis):
    pictures = diagnosis.document().pictures
    assert [picture.key for picture in pictures] == ["trace", "chain_ranks", "autocorrelation", "pairs", "energy"]
    assert f"{diagnosis.chains['ebfmi'][3]:.2f}" in pictures[-1].draw().axes[3].get_title()


def test_what_cannot_be_drawn_is_explained(diagnosis):
    with pytest.raises(cb.InputError, match="no variable 'y'"):
        dg.plot_trace(diagnosis, "y")
    with pytest.raises(cb.InputError, match="no energy"):
        dg.plot_energy(diagnosis.draws["x"])
    with pytest.raises(cb.InputError, match="two scalars"):
        dg.plot_pairs(diagnosis, "x[0]")
    with pytest.raises(cb.InputError, match="holds no draws"):
        dg.plot_trace(replace(diagnosis, draws=None))
