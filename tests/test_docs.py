"""The manual says what the product does."""

import ast
import re
import shutil
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M) for page in ROOT.glob("docs/*.md")
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::calibrant.CalibrantWarning")
@pytest.mark.parametrize("page", sorted(page for page, blocks in PAGES.items() if blocks))
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "page.py"
    script.write_text("\n".join(PAGES[page]))
    module = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", module)
    exec(compile(script.read_text(), script, "exec"), vars(module))
    assert "Traceback" not in capsys.readouterr().err


def test_every_finding_code_is_explained():
    calls = [
        node
        for file in ROOT.glob("src/**/*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Call)
    ]
    made = [call.args[0] for call in calls if getattr(call.func, "id", "") in ("Finding", "Misfit") and call.args]
    codes = {code.value for code in made if isinstance(code, ast.Constant)}
    assert len(codes) > 40
    assert not codes - set(re.findall(r"`([a-z-]+)`", (ROOT / "docs/findings.md").read_text()))
