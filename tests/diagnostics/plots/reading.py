"""Read back what a figure shows."""

from itertools import combinations

import numpy as np
from matplotlib.text import Text


def panels(figure):
    return [panel for panel in figure.axes if panel.get_label() != "marginal"]


def marginals(figure):
    return [panel for panel in figure.axes if panel.get_label() == "marginal"]


def titles(figure):
    return [panel.get_title() for panel in panels(figure)]


def legend(owner):
    legends = getattr(owner, "legends", None) or [getattr(owner, "legend_", None)]
    return [text.get_text().strip() for own in legends if own for text in own.get_texts()]


def grid(figure):
    return figure.axes[0].get_subplotspec().get_topmost_subplotspec().get_gridspec().get_geometry()


def artist(panel, label):
    (found,) = [child for child in panel.get_children() if child.get_label() == label]
    return found


def line(panel, label):
    return np.asarray(artist(panel, label).get_ydata(), dtype=float)


def band(panel, label):
    points = np.concatenate([path.vertices for path in artist(panel, label).get_paths()])
    heights = [points[points[:, 0] == time, 1] for time in np.unique(points[:, 0])]
    return np.array([(own.min(), own.max()) for own in heights]).T


def paths(panel, label):
    return np.array(artist(panel, label).get_segments())[..., 1]


def bars(collection):
    boxes = [path.get_extents() for path in collection.get_paths()]
    return {round((box.x0 + box.x1) / 2, 6): round(box.y1, 6) for box in boxes}


def extent(side):
    return tuple(side.collections[0].get_paths()[0].get_extents().intervaly)


def assert_readable(figure):
    """Every text that is drawn lies inside the figure, and clear of every other."""
    drawn, draw = {}, Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text():
            drawn[text] = text.get_window_extent(renderer)

    Text.draw = record
    try:
        figure.canvas.draw()
    finally:
        Text.draw = draw
    assert drawn
    for text, box in drawn.items():
        assert all(figure.bbox.contains(*corner) for corner in box.corners()), f"{text} is cut off"
    for (first, one), (second, other) in combinations(drawn.items(), 2):
        assert not one.padded(-1).overlaps(other), f"{first} overlaps {second}"
