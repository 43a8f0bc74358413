import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from calibrant.core import jit
from calibrant.core.copying import copy
from calibrant.dynamic.engine import moves

CALLEE = """
from typing import NamedTuple
from calibrant.core.jit import kernel

@kernel
def factor():
    return {factor}

class Model(NamedTuple):
    base: float

    @kernel(allocates=False)
    def score(self, x):
        return self.base + {weight} * x
"""
CALLER = """
from calibrant.core.jit import kernel
from callee import factor
from constants import OFFSET

@kernel
def direct():
    return factor() + OFFSET
"""
GENERIC = """
from calibrant.core.jit import kernel

@kernel
def through(model):
    return model.score(1.0)
"""
MAIN = """
from calibrant.core.compiling import on_compilation
import callee, caller, generic
misses = []
with on_compilation(lambda: misses.append(1)):
    print(caller.direct(), generic.through(callee.Model(0.5)), bool(misses))
"""


@pytest.fixture
def run(tmp_path):
    def run(factor=2, weight=3, offset=10, **environment):
        files = {
            "callee": CALLEE.format(factor=factor, weight=weight),
            "constants": f"OFFSET = {offset}",
            "caller": CALLER,
            "generic": GENERIC,
        }
        for name, text in files.items():
            path = tmp_path / f"{name}.py"
            if not path.exists() or path.read_text() != text:
                path.write_text(text)
        command = [sys.executable, "-B", "-c", MAIN]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run


def test_the_cache_is_used_until_a_callee_method_or_constant_in_another_file_changes(run, tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert run(**cache) == ["12", "3.5", "True"]
    n_files = len(list(tmp_path.rglob("*.nbc")))
    assert run(**cache) == ["12", "3.5", "False"]
    assert run(factor=5, weight=4, **cache) == ["15", "4.5", "True"]
    assert run(factor=5, weight=4, offset=20, **cache) == ["25", "4.5", "True"]
    assert len(list(tmp_path.rglob("*.nbc"))) == n_files


def test_kernels_run_without_a_writable_cache_folder(run, tmp_path):
    # A file in the way stops even root, which permissions do not.
    blocked = tmp_path / "__pycache__"
    blocked.write_text("")
    nowhere = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"), str(blocked / "inside"))
    assert run(**nowhere) == ["12", "3.5", "True"]
    assert not list(tmp_path.rglob("*.nbc"))


def test_the_cache_follows_a_module_of_intrinsics(monkeypatch):
    before = jit._fingerprint({moves.__name__})
    monkeypatch.setitem(jit._source_digests, "calibrant.dynamic.engine.calling", "edited")
    assert jit._fingerprint({moves.__name__}) != before


def test_an_internal_kernel_serves_kernels_and_refuses_python():
    source, target = np.arange(5.0), np.zeros(3)
    numba.njit(lambda source, target: copy(source, target))(source, target)
    assert target.tolist() == [0, 1, 2]
    with pytest.raises(TypeError, match="Only kernels can call copy"):
        copy(source, target)
