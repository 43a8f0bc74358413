"""MkDocs hooks that write what is generated: the gallery, the command reference and the API reference."""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parent


def on_startup(**_):
    subprocess.run([sys.executable, DOCS / "make_gallery.py"], check=True)
    reference = ["calibrant.cli", "utils", "docs", "--name", "calibrant", "--title", "Command reference"]
    subprocess.run([sys.executable, "-m", "typer", *reference, "--output", DOCS / "commands.md"], check=True)


def on_page_markdown(markdown, **_):
    """Expand ``::: package.*``, because mkdocstrings cannot see what a package exports lazily."""
    return re.sub(r"^::: (\S+)\.\*$", lambda line: "\n".join(_entries(line[1])), markdown, flags=re.MULTILINE)


def _entries(package_name):
    package = importlib.import_module(package_name)
    for name in sorted(package.__all__, key=str.casefold):
        member = getattr(package, name)
        if inspect.isclass(member) or inspect.isfunction(member):
            options = "{show_root_heading: true, show_root_full_path: false}"
            yield f"::: {member.__module__}.{member.__qualname__}\n    options: {options}\n"
