"""A figure that fits its margins to its labels each time it is drawn.

matplotlib's layout engines draw a figure twice and measure every artist in it, which takes most of the time to
save one. Only text sticks out of a panel, so measuring that once is enough.
"""

import io
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.transforms import Bbox, ScaledTranslation

from calibrant.core.arrays import Floats

_PAD_INCHES = 0.08
_SMALLEST_FONT = 4.0


class FittedFigure(Figure):
    """A figure of one grid of panels, with nothing cut off. Setting margins or a layout engine by hand takes over."""

    def __init__(self, figsize: tuple[float, float]) -> None:
        super().__init__(figsize=figsize, layout="none")  # type: ignore[arg-type]
        FigureCanvasAgg(self)
        self._fits_itself = True
        self._whole = self.bbox  # savefig swaps this out while it crops a figure

    def subplots_adjust(self, *margins: Any, **named: Any) -> None:
        self._fits_itself = False
        super().subplots_adjust(*margins, **named)

    def draw(self, renderer: RendererBase) -> None:
        if self._fits_itself and self.bbox is self._whole and self.get_layout_engine() is None:
            self._fit(renderer)
        super().draw(renderer)

    def show(self, warn: bool = True) -> None:
        """Hand the figure to pyplot, which opens its window."""
        if self.canvas.manager is None:
            import matplotlib.pyplot as plt

            plt.figure(FigureClass=lambda *_, **__: self)  # type: ignore[arg-type]
        super().show(warn)

    def _repr_png_(self) -> bytes:
        """Jupyter shows this when pyplot has not set up its own display."""
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()

    def _fit(self, renderer: RendererBase) -> None:
        cells = {panel: spec.get_topmost_subplotspec() for panel in self.axes if (spec := panel.get_subplotspec())}
        if not cells:
            return
        pad = _PAD_INCHES * self.dpi
        n_rows, n_columns = next(iter(cells.values())).get_gridspec().get_geometry()
        # Pixels needed before and after each column, from the left, and each row, from the bottom.
        across, upward = np.full((n_columns, 2), pad), np.full((n_rows, 2), pad)
        for panel, cell in cells.items():
            if cell.get_gridspec().get_geometry() != (n_rows, n_columns):
                return
            left, bottom, right, top = _overhang(panel, cell.get_position(self).transformed(self.transFigure), renderer)
            np.maximum.at(across, ([cell.colspan[0], cell.colspan[-1]], [0, 1]), [left + pad, right + pad])
            np.maximum.at(upward[::-1], ([cell.rowspan[-1], cell.rowspan[0]], [0, 1]), [bottom + pad, top + pad])
        self._reserve_edges(across, upward, renderer)
        left, right, wspace = _margins(across, self.bbox.width)
        bottom, top, hspace = _margins(upward, self.bbox.height)
        super().subplots_adjust(left, bottom, right, top, wspace, hspace)
        for panel, cell in cells.items():
            if panel.axison:
                self._shrink_long_labels(panel, cell, renderer)
                _separate_ticks(panel, renderer)

    def _reserve_edges(self, across: Floats, upward: Floats, renderer: RendererBase) -> None:
        """Leave room for the figure's own legends and texts, each at the edge where it sits."""
        below = above = beside = 0.0
        artists: list[Artist] = [*self.legends, *self.texts]
        for artist in artists:
            box = artist.get_window_extent(renderer)
            if isinstance(artist, Legend) and box.width > self.bbox.width:  # the figure was made narrower
                for text in artist.get_texts():
                    _shrink(text, box.width, 0.9 * self.bbox.width)
            if isinstance(artist, Text) and artist.get_rotation() == 0:
                _shrink(artist, box.width, 0.98 * self.bbox.width)
                if artist.get_position()[1] < 0.1 and box.y0 < below:  # a shared x label goes above the legend
                    artist.set_y(artist.get_position()[1] + (below - box.y0) / self.bbox.height)
                box = artist.get_window_extent(renderer)
            if box.y1 < 0.5 * self.bbox.height:
                below = max(below, box.y1)
            elif box.y0 > 0.5 * self.bbox.height:
                above = max(above, self.bbox.height - box.y0)
            elif box.x1 < 0.5 * self.bbox.width:
                beside = max(beside, box.x1)
        across[0, 0] += beside
        upward[0, 0] += below
        upward[-1, 1] += above

    def _shrink_long_labels(self, panel: Axes, cell: SubplotSpec, renderer: RendererBase) -> None:
        room = cell.get_position(self).transformed(self.transFigure)
        slack = 2 * _PAD_INCHES * self.dpi
        for text in (panel.title, panel.xaxis.label):
            if text.get_text():
                _shrink(text, text.get_window_extent(renderer).width, min(room.width, panel.bbox.width) + slack)
        if (text := panel.yaxis.label).get_text():
            _shrink(text, text.get_window_extent(renderer).height, room.height + slack)


def _overhang(panel: Axes, cell: Bbox, renderer: RendererBase) -> Floats:
    """Pixels by which a panel's text passes the left, bottom, right and top of its cell."""
    boxes = [cell]
    if panel.axison and panel.get_visible():
        axes = (panel.xaxis, panel.yaxis)
        boxes += [box for axis in axes if (box := axis.get_tightbbox(renderer, for_layout_only=True))]
    for artist in (*panel.child_axes, panel.get_legend()):
        if artist is not None and (box := artist.get_tightbbox(renderer)):
            boxes.append(box)
    overhang = np.abs(np.subtract(Bbox.union(boxes).extents, cell.extents))
    if (factor := panel.yaxis.get_offset_text()).get_text() and panel.axison:  # the title goes above a "1e-8"
        lift = ScaledTranslation(0, (float(factor.get_fontsize()) + 8) / 72, panel.figure.dpi_scale_trans)
        panel.title.set_transform(panel.transAxes + lift)
    for text in panel.get_children():  # the titles, whose width is fitted later
        if isinstance(text, Text) and text.get_text() and text.get_visible() and text not in panel.texts:
            overhang[3] = max(overhang[3], text.get_window_extent(renderer).y1 - cell.y1)
    return np.asarray(overhang)


def _separate_ticks(panel: Axes, renderer: RendererBase) -> None:
    """Shrink horizontal tick labels that would run into each other."""
    labels = [label for label in panel.get_xticklabels() if label.get_text() and label.get_rotation() == 0]
    boxes = [label.get_window_extent(renderer) for label in labels]
    shown = [box for box in boxes if panel.bbox.padded(1).containsx((box.x0 + box.x1) / 2)]
    room = [abs(b.x0 + b.x1 - a.x0 - a.x1) / (1.1 * (a.width + b.width)) for a, b in pairwise(shown)]
    if min(room, default=1) < 1:
        panel.tick_params("x", labelsize=max(0.97 * min(room) * float(labels[0].get_fontsize()), _SMALLEST_FONT))


def _margins(needed: Floats, length: float) -> tuple[float, float, float]:
    """Where the grid starts and ends along one side, and its gap as a share of a panel."""
    count = len(needed)
    gap = float(np.max(needed[:-1, 1] + needed[1:, 0], initial=0.0))
    spent = needed[0, 0] + needed[-1, 1] + gap * (count - 1)
    scale = min(1.0, 0.85 * length / spent)  # in a figure too small for its text, the panels must still exist
    return (
        scale * needed[0, 0] / length,
        1 - scale * needed[-1, 1] / length,
        scale * gap * count / (length - scale * spent),
    )


def _shrink(text: Text, extent: float, room: float) -> None:
    if extent > room:
        text.set_fontsize(max(0.97 * float(text.get_fontsize()) * room / extent, _SMALLEST_FONT))
