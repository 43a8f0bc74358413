"""What all ten plots of trajectories have in common."""

import inspect
import re
import runpy
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_hex

from calibrant import check_trajectories
from calibrant import diagnostics as dg
from calibrant.diagnostics.plots.layout import FittedFigure
from tests.diagnostics.plots import reading as read

NAME = "US$_ or AU$"
DRAWS = np.random.default_rng(0).normal(size=(2, 20, 3, 1)).astype(np.float32)
ESTIMATES, TARGETS = {NAME: DRAWS}, {NAME: DRAWS[:, 0] + 0.1}
CONSTANTS = {NAME: DRAWS[:, :, 0]}, {NAME: DRAWS[:, 0, 0]}
CALLS = {
    "plot_calibration": CONSTANTS,
    "plot_recovery": CONSTANTS,
    "plot_time_varying_verification": (ESTIMATES, TARGETS),
    "plot_time_varying_prior": (TARGETS,),
    "plot_time_invariant_prior": ({}, {NAME: DRAWS[0, :, 0]}),
    "plot_joint_prior": (TARGETS, {f"{NAME}_sigma": DRAWS[0, :, 0]}, {}),
    "plot_push_forward": (TARGETS, 0, "trajectory"),
    "plot_time_varying_posterior": (ESTIMATES, TARGETS),
    "plot_time_invariant_posterior": (ESTIMATES, CONSTANTS[1]),
    "plot_posterior_resimulation": (ESTIMATES, TARGETS),
}


def open_figures():
    return sys.modules["matplotlib.pyplot"].get_fignums() if "matplotlib.pyplot" in sys.modules else []


@pytest.mark.parametrize("name", CALLS)
def test_common_options_take_effect_and_nothing_global_changes(name):
    plot, before = getattr(dg, name), (dict.copy(matplotlib.rcParams), open_figures())
    assert plot is getattr(dg.plots, name)
    known = inspect.signature(plot).parameters
    options = {"title_fontsize": 13, "label_fontsize": 11, "tick_fontsize": 7, "times": [1, 2, 50]}
    options |= {"color": "#112233", "colors": "#112233"}
    figure = plot(*CALLS[name], figsize=(9, 8), **{key: value for key, value in options.items() if key in known})
    first, last = read.panels(figure)[0], read.panels(figure)[-1]
    assert figure.get_size_inches().tolist() == [9, 8]
    assert first.title.get_fontsize() == (13 if "title_fontsize" in known else 11)
    assert (
        last.xaxis.label.get_fontsize() == first.yaxis.label.get_fontsize() == (11 if "label_fontsize" in known else 7)
    )
    assert last.xaxis.get_major_ticks()[0].label1.get_fontsize() == 7
    assert all([last.get_xlabel(), first.get_ylabel()])
    colors = [line.get_color() for line in last.lines] + [own for c in last.collections for own in c.get_edgecolor()]
    assert "#112233" in map(to_hex, colors)
    if "times" in known:
        assert (last.lines[0].get_xdata().tolist(), last.get_xlabel()) == ([1, 2, 50], "Time")
    read.assert_readable(figure)
    assert (dict.copy(matplotlib.rcParams), open_figures()) == before


def test_signatures_are_the_documented_ones(shared_data):
    reference = (shared_data.parent / "reference" / "trajectory-diagnostics.txt").read_text()
    documented = re.findall(r"^superstats\.diagnostics\.(\w+)\((.*)\)\[source\]", reference, re.MULTILINE)
    assert len(documented) == 14
    for name, arguments in documented:
        expected = inspect.signature(eval(f"lambda {arguments.replace('<function median>', 'np.median')}: None"))
        ours = [p for p in inspect.signature(getattr(dg, name)).parameters.values() if p.kind != p.KEYWORD_ONLY]
        found = [(p.name, list(p.default) if isinstance(p.default, tuple) else p.default) for p in ours]
        assert found == [(p.name, p.default) for p in expected.parameters.values()], name


@pytest.mark.peers
def test_jax_arrays_go_straight_in():
    jax = pytest.importorskip("jax")
    for name, arguments in CALLS.items():
        converted = [jax.tree.map(jax.numpy.asarray, own) if isinstance(own, dict) else own for own in arguments]
        drawn = [read.panels(getattr(dg, name)(*own))[0].lines[0].get_xydata() for own in (arguments, converted)]
        np.testing.assert_array_equal(*drawn)
    converted = jax.tree.map(jax.numpy.asarray, (ESTIMATES, TARGETS))
    np.testing.assert_array_equal(dg.nrmse_per_step(*converted), dg.nrmse_per_step(ESTIMATES, TARGETS))
    assert check_trajectories(*converted, rng=0).to_json() == check_trajectories(ESTIMATES, TARGETS, rng=0).to_json()


@pytest.mark.slow
def test_the_gallery_shows_every_plot_readably(tmp_path, monkeypatch):
    checked, save = [], FittedFigure.savefig

    def check_and_save(figure, path, **options):
        read.assert_readable(figure)
        checked.append(path)
        save(figure, path, **options)

    monkeypatch.setattr(FittedFigure, "savefig", check_and_save)
    script = runpy.run_path(str(Path(__file__).parents[3] / "docs" / "make_gallery.py"))
    page = script["write_gallery"](tmp_path).read_text(encoding="utf-8")
    assert all(f"dg.{name}(" in page for name in CALLS)
    assert [tmp_path / image for image in re.findall(r"!\[.*\]\((.*)\)", page)] == checked
