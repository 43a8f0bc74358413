import numpy as np
import pytest
from matplotlib.colors import to_hex

from calibrant import InputError
from calibrant.diagnostics import plot_joint_prior, plot_time_invariant_prior, plot_time_varying_prior
from tests.diagnostics.plots import reading as read

RNG = np.random.default_rng(0)
PATHS = RNG.normal(size=(6, 9))
SCALES = abs(RNG.normal(size=4000))
WEIGHTS = RNG.dirichlet([9, 1], 300)


def test_trajectories_are_drawn_with_their_mean_and_marginal():
    figure = plot_time_varying_prior({"a": PATHS, "b": PATHS[..., None] + 1}, {"b": (0, np.inf)}, 1, alpha=0.2)
    first, second = read.panels(figure)
    assert (read.titles(figure), read.grid(figure)) == (["a", "b"], (2, 1))
    np.testing.assert_allclose(read.paths(second, "Trajectories"), PATHS + 1)
    np.testing.assert_allclose(read.line(first, "Mean"), PATHS.mean(axis=0))
    assert read.artist(first, "Trajectories").get_alpha() == 0.2
    assert read.extent(read.marginals(figure)[0]) == (PATHS.min(), PATHS.max())
    assert second.get_ylim()[0] == 0 < PATHS.max() + 1 < second.get_ylim()[1]


def test_many_trajectories_are_thinned_and_say_so():
    many = np.arange(1000.0)[:, None] + np.zeros(3)
    figure = plot_time_varying_prior({"a": many}, marginal=False)
    (panel,) = figure.axes
    assert len(read.paths(panel, "Trajectories (200 of 1,000)")) == 200
    assert read.line(panel, "Mean").tolist() == [499.5] * 3


def test_a_half_normal_stops_at_zero_with_no_dip():
    figure = plot_time_invariant_prior({"a_sigma": SCALES}, {"b": np.tile(SCALES[:, None], 40)}, num_cols=1)
    assert (read.titles(figure), read.grid(figure)) == (["a_sigma [hyper]", "b [shared]"], (2, 1))
    for panel in figure.axes:
        points, heights = panel.lines[0].get_data()
        assert points[0] >= 0 <= panel.patches[0].get_data().edges[0]
        assert heights[0] == pytest.approx(np.sqrt(2 / np.pi), rel=0.15)  # 4 standard errors


@pytest.mark.parametrize(
    ("names", "shown"), [(None, ["component 0", "component 1"]), ({"a": ["_x", "y"]}, ["_x", "y"])]
)
def test_a_mixture_has_a_named_colour_for_each_component(names, shown):
    (panel,) = plot_time_invariant_prior({"a_mixture_weights": WEIGHTS}, {}, names).axes
    assert read.legend(panel) == shown
    assert [line.get_xdata().max() for line in panel.lines] == WEIGHTS.max(axis=0).tolist()
    assert len({to_hex(line.get_color()) for line in panel.lines}) == 2


def rows(figure):
    found = {}
    for panel in read.panels(figure):
        found.setdefault(panel.get_subplotspec().get_topmost_subplotspec().rowspan[0], []).append(panel.get_title())
    return list(found.values())


def test_each_parameter_has_a_row_with_its_own_hyperparameters():
    local, hyper = {"v_1": PATHS, "v_1_2": PATHS}, {"v_1_2_sigma": SCALES, "v_1_sigma": SCALES, "other": WEIGHTS}
    figure = plot_joint_prior(local, hyper, {"t": SCALES}, {"v_1": (-5, 5)}, {"other": ["x", "y"]}, alpha=0.1)
    assert rows(figure) == [["v_1_sigma", "v_1"], ["v_1_2_sigma", "v_1_2"], ["t"], ["other"]]
    assert (figure.axes[1].get_ylim(), len(read.marginals(figure))) == ((-5, 5), 2)
    assert read.artist(figure.axes[1], "Trajectories").get_alpha() == 0.1
    assert read.legend(read.panels(figure)[-1]) == ["x", "y"]
    figure = plot_joint_prior(local, hyper, {}, hyper_param_groups={"v_1": list(hyper)}, marginal=False)
    assert (rows(figure), read.marginals(figure)) == ([[*hyper, "v_1"], ["v_1_2"]], [])


def test_shared_parameters_alone_are_drawn():
    figure = plot_joint_prior({}, {}, {"t": SCALES, "fixed": 0.5})
    assert rows(figure) == [["t"], ["fixed"]]
    assert figure.axes[0].patches
    assert read.bars(figure.axes[1].collections[0]) == {0.5: 1}
    read.assert_readable(figure)


@pytest.mark.parametrize(
    ("plot", "arguments", "message"),
    [
        (plot_time_varying_prior, [{}], "empty"),
        (plot_time_varying_prior, [{"a": SCALES}], r"must be \(trajectory, step\)"),
        (plot_time_invariant_prior, [{}, {}], "both empty"),
        (plot_time_invariant_prior, [{"a_mixture_weights": WEIGHTS}, {}, {"a": ["x"]}], "1 names for the 2"),
        (plot_time_invariant_prior, [{"a": SCALES.reshape(40, 100)}, {}], "time-varying"),
        (plot_joint_prior, [{}, {}, {}], "No parameters"),
        (plot_joint_prior, [{"a": PATHS}, {"a_sd": SCALES}, {}, None, None, {"a": ["a_s"]}], "Did you mean 'a_sd'"),
    ],
)
def test_bad_input_is_explained(plot, arguments, message):
    with pytest.raises(InputError, match=message):
        plot(*arguments)
