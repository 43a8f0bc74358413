import numpy as np
import pytest

from calibrant import InputError
from calibrant.population import Bins, Likelihoods, Selection, infer, optimize

BINS, FRACTIONS = Bins.linear(0, 1, 2), np.array([0.3, 0.7])


def classified(centres, labels):
    scores = np.random.default_rng(0).normal(np.asarray(centres)[labels])
    odds = np.exp(-0.5 * (scores[:, None] - centres) ** 2)
    return Likelihoods.from_classifier(odds / odds.sum(axis=1, keepdims=True), Bins.categories(list("abcd")), "equal")


def test_classes_that_look_alike_are_named():
    (finding,) = classified([0, 4, 4.01, 8], np.arange(2000) % 4).findings
    assert finding.code == "inseparable-classes"
    assert "'b' and 'c', so only their sum is known" in finding.message


def test_classes_that_are_absent_or_merely_close_are_not():
    assert classified([0, 4, 8, 12], np.arange(2000) % 2).findings == ()
    assert classified([0, 4, 4.25, 8], np.arange(20_000) % 4).findings == ()


def test_a_selection_on_the_measurement_needs_more_injections_than_objects():
    data = Likelihoods.from_table(np.eye(2), BINS, [100, 100])

    def selection(found):
        return Selection.from_injections([found, found], 2 * found, acts_on="measurement")

    with pytest.raises(InputError, match="Only 100 injections were found, for 200 objects"):
        infer(data, selection=selection(50))
    assert optimize(data, selection=selection(50)).fractions == pytest.approx([0.5, 0.5])
    assert "too-few-injections" in [f.code for f in infer(data, selection=selection(300), rng=0).check().findings]
    assert infer(data, selection=selection(1000), rng=0).check().passed


def test_the_noise_of_injections_grows_with_the_square_of_the_objects():
    selection = Selection.from_injections([40, 120], 200, acts_on="truth")

    def findings(n_objects):
        return Likelihoods.from_table([[1, 1]], BINS, [n_objects]).findings_at(FRACTIONS, selection)

    efficiencies = np.random.default_rng(0).beta([41, 121], [161, 81], (100_000, 2))
    assert findings(10) == ()
    assert findings(100)[0].value == pytest.approx(np.var(100 * np.log(efficiencies @ FRACTIONS)), rel=0.04)
    assert findings(1000)[0].value == pytest.approx(100 * findings(100)[0].value)


def test_values_that_the_cut_would_have_dropped_fail():
    (finding,) = Likelihoods.from_gaussian([0.6, 0.1], 0.1, BINS).findings_at(
        FRACTIONS, Selection.from_cut(0.3, errors=0.1)
    )
    assert (finding.code, finding.severity) == ("outside-cut", "fail")


def test_counts_that_only_the_pseudocounts_explain_are_reported():
    (finding,) = Likelihoods.from_tallies([5, 5, 2], [[9, 1], [1, 9], [0, 0]], BINS).findings
    assert (finding.code, "2 events" in finding.message) == ("untallied-channels", True)
