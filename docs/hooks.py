"""MkDocs hooks that write the generated pages: the gallery and the command reference."""

import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parent


def on_startup(**_):
    subprocess.run([sys.executable, DOCS / "make_gallery.py"], check=True)
    reference = ["calibrant.cli", "utils", "docs", "--name", "calibrant", "--title", "Command reference"]
    subprocess.run([sys.executable, "-m", "typer", *reference, "--output", DOCS / "commands.md"], check=True)
