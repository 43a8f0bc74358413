import pickle

import numpy as np
import pytest

import calibrant as cb
from calibrant.calibration.result import PLOTS
from tests.calibration.pipelines import codes, fit, simulate


@pytest.fixture(scope="module")
def many():
    rng = np.random.default_rng(0)
    targets = rng.normal(size=(60, 120))
    estimates = rng.normal(rng.normal(targets)[:, None] / 2, 0.5**0.5, (60, 49, 120))
    estimates[..., 77] += 1
    return cb.sbc_from_draws({"$x_": estimates}, {"$x_": targets}, rng=0)


@pytest.mark.parametrize("kind", PLOTS)
def test_figures_put_the_worst_first_and_keep_names_as_text(many, kind):
    figure = many.plot(kind, max_panels=1)
    figure.draw_without_rendering()
    assert [panel.get_title() for panel in figure.axes] == [r"\$x_[77]"]


def test_many_quantities_are_capped_and_can_be_chosen(many):
    assert len(many.plot().axes) == 12
    assert many.table.index[0] == "$x_[77]"
    assert "worst 12 of 121" in many.document().pictures[0].description
    assert len(many.shown("ecdf", "$x_")) == 120
    with pytest.raises(cb.InputError, match="Did you mean 'tarp'"):
        many.plot(quantities="tarpp")


def test_added_findings_count_and_a_result_can_stand_for_no_run(many):
    reason = cb.Finding("no-simulator", "not checked", "Nothing can be simulated.")
    assert "no-simulator" in codes(many.with_findings([reason])) - codes(many)
    nothing = cb.SBCResult.not_run(reason)
    assert (nothing.verdict, codes(nothing)) == ("inconclusive", {"no-simulator"})
    assert nothing.ranks.empty
    assert nothing.table.empty
    assert not nothing.document().pictures


def test_results_survive_saving(tmp_path):
    pipeline = cb.Pipeline(simulate, lambda y, rng: fit(y, rng) if y < 1 else 1 / 0)
    ranks = cb.sbc(*pipeline, n_sims=80, rng=0)
    assert pickle.loads(pickle.dumps(ranks)).ranks.equals(ranks.ranks)
    joint = cb.geweke(simulate, lambda p, rng: 0, lambda p, y, rng: p, n_steps=2, rng=0)
    for result in (ranks.coverage(), joint, cb.SBCResult.not_run(cb.Finding("a", "note", "b")), ranks):
        loaded = cb.load(result.save(tmp_path / "result.nc"))
        assert loaded.to_json() == result.to_json()
    with pytest.raises(cb.InputError, match="pipeline="):
        loaded.replay(0)
    assert loaded.simulation(3, pipeline) == ranks.simulation(3)
