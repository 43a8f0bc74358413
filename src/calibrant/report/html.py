"""A document as one HTML page that needs nothing else: no script, no font, no request."""

import base64
import functools
import io
import os
import sys
from pathlib import Path

import jinja2

from calibrant.core.errors import InputError
from calibrant.core.files import atomic_path
from calibrant.core.version import __version__
from calibrant.report import cells
from calibrant.report.document import Document, Picture

PAGE_ROWS = 500
NOTEBOOK_ROWS = 20


def render_html(document: Document) -> str:
    """The whole page, with its figures drawn."""
    return _templates().get_template("page.html").render(document=document, most_rows=PAGE_ROWS)


def render_fragment(document: Document) -> str:
    """The verdict, findings and tables for a notebook cell. It draws no figure, and styles nothing outside itself."""
    return _templates().get_template("fragment.html").render(document=document, most_rows=NOTEBOOK_ROWS)


def write_html(document: Document, path: str | os.PathLike[str]) -> Path:
    """Write the page, and return its path."""
    with atomic_path(path) as scratch:
        scratch.write_text(render_html(document), encoding="utf-8")
    return Path(path)


def render_png(picture: Picture) -> bytes:
    """Draw a picture, leaving no figure open."""
    figure = picture.draw()
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=150, facecolor="white", metadata={"Software": None})
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close(figure)
    return image.getvalue()


def _drawn(picture: Picture) -> tuple[str, str]:
    """The image in base64, or else why there is none: a loaded fit lacks the user's functions that some need."""
    try:
        return base64.b64encode(render_png(picture)).decode(), ""
    except InputError as error:
        return "", str(error)


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("calibrant.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: cells.printable(value) if type(value) is str else value,
    )
    environment.globals.update(cells=cells, version=__version__)
    environment.filters["drawn"] = _drawn
    return environment
