import io
import pickle

import pytest

from calibrant import InputError
from calibrant.diagnostics.plots.canvas import add_legend, label_panel, literal, math_or_literal, panel_grid
from tests.diagnostics.plots.reading import assert_readable, grid


def crowded():
    figure, panels = panel_grid(3, 2)
    for index, panel in enumerate(panels):
        panel.plot([0, 1e5], [-1e5, 0], label=f"A line with a rather long name, number {index}")
        label_panel(panel, literal("a title that goes on " * 9), "x", literal("a long label " * 4))
    figure.colorbar(panels[1].scatter([0], [0], c=[1]), label="Colour")
    add_legend(figure)
    figure.suptitle("Above")
    figure.supxlabel("Below")
    return figure


def test_nothing_is_cut_off_or_overlaps_even_after_resizing():
    figure = crowded()
    assert_readable(figure)
    figure.set_size_inches(6, 7)
    assert_readable(figure)


def test_a_scale_factor_and_long_tick_labels_find_room():
    figure, (panel,) = panel_grid(1, figsize=(2.6, 2))
    panel.plot([-900_000, -500_000], [0, 1e-8])
    label_panel(panel, "A title as wide as the whole panel")
    assert_readable(figure)


def test_showing_a_figure_hands_it_to_pyplot():
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    figure, _ = panel_grid(1)
    figure.show(warn=False)
    assert plt.gcf() is figure
    plt.close(figure)


def test_margins_set_by_hand_are_kept():
    figure = crowded()
    figure.subplots_adjust(left=0.01)
    with pytest.raises(AssertionError, match="cut off"):
        assert_readable(figure)


def test_a_figure_displays_saves_and_pickles():
    figure = pickle.loads(pickle.dumps(panel_grid(1)[0]))
    assert figure._repr_png_().startswith(b"\x89PNG")
    for kind in ("svg", "pdf"):
        figure.savefig(file := io.BytesIO(), format=kind, bbox_inches="tight")
        assert kind.encode() in file.getvalue()[:400].lower()


@pytest.mark.parametrize("name", ["$a_$", r"$\nonsense$", "US$ per AU$", "$5 to $10", "one $", "tab\tand\0"])
def test_users_text_cannot_break_a_figure(name):
    figure, (panel,) = panel_grid(1)
    label_panel(panel, literal(name), math_or_literal(name))
    assert_readable(figure)
    assert math_or_literal(name) == literal(name)


def test_only_names_for_display_are_typeset():
    assert (math_or_literal(r"$\theta$"), literal(r"$\theta$")) == (r"$\theta$", r"\$\theta\$")


@pytest.mark.parametrize(
    ("count", "options", "shape"),
    [(5, {}, (2, 3)), (4, {}, (1, 4)), (1, {"n_columns": 3}, (1, 1)), (5, {"n_rows": 5}, (5, 1))],
)
def test_the_shape_of_the_grid(count, options, shape):
    figure, panels = panel_grid(count, **options)
    assert (grid(figure), len(panels)) == (shape, count)


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [(401, {}, "401 panels"), (5, {"n_rows": 2, "n_columns": 2}, "cannot hold"), (2, {"n_columns": 0}, "columns")],
)
def test_an_impossible_grid_is_refused(count, options, message):
    with pytest.raises(InputError, match=message):
        panel_grid(count, **options)
