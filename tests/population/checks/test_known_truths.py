"""Right likelihoods fail 1 time in 1,000 here. Errors that are wrong by a third, or biased, must be caught."""

import numpy as np
import pandas as pd
import pytest

import calibrant as cb
from calibrant import population as pop


@pytest.mark.parametrize(
    ("factor", "bias", "codes"),
    [
        (1.0, 0.0, []),
        (0.67, 0.0, ["likelihoods-overconfident"]),
        (1.5, 0.0, ["likelihoods-underconfident"]),
        (1.0, 0.03, ["likelihoods-biased"]),
    ],
)
def test_gaussian_errors_are_judged(factor, bias, codes):
    rng = np.random.default_rng(0)
    true = rng.beta(2, 2, 1000)
    data = pop.Likelihoods.from_gaussian(rng.normal(true + bias, 0.06), 0.06 * factor, pop.Bins.linear(0, 1, 8))
    check = pop.infer(data, rng=0).check_likelihoods(np.where(np.arange(1000) < 400, true, np.nan), alpha=1e-3)
    assert [finding.code for finding in check.findings] == codes
    assert len(check.ranks) == 400


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (0.6, "fail")])
def test_errors_far_smaller_than_a_cell_are_judged_and_drawn(factor, verdict):
    rng = np.random.default_rng(0)
    true = 1000 ** rng.beta(2, 2, 400)
    data = pop.Likelihoods.from_gaussian(rng.normal(true, 0.2), 0.2 * factor, pop.Bins.log(1, 1000, 6))
    check = pop.infer(data, rng=0).check_likelihoods(true, alpha=1e-3)
    assert check.verdict == verdict
    assert check.plot().axes[0].lines


def test_counts_have_no_true_values():
    fit = pop.infer(pop.Likelihoods.from_counts([30, 20], np.eye(2), pop.Bins.linear(0, 1, 2)), rng=0)
    with pytest.raises(cb.InputError, match="Counts in channels"):
        fit.check_likelihoods([0.2, 0.7])


@pytest.mark.parametrize(("sharpness", "verdict"), [(1, "pass"), (3, "fail")])
def test_a_classifier_is_judged_by_its_labels(sharpness, verdict):
    rng, names = np.random.default_rng(0), np.array(["cat", "dog", "car"])
    labels = rng.choice(3, 600, p=[0.5, 0.3, 0.2])
    table = np.exp(sharpness * (rng.standard_normal((600, 3)) + np.eye(3)[labels]))
    fit = pop.infer(pop.Likelihoods.from_table(table, pop.Bins.categories(names)), rng=0)
    assert fit.check_likelihoods(names[labels], alpha=1e-3).verdict == verdict
    with pytest.raises(cb.InputError, match="Did you mean 'cat'"):
        fit.check_likelihoods(["cats"] * 600)


def test_the_hdfn_likelihoods_are_overconfident(shared_data):
    folder = shared_data / "photoz_hdfn"
    chi2, known = pd.read_csv(folder / "chi2.csv", index_col="id"), pd.read_csv(folder / "catalogue.csv").z_spec
    data = pop.Likelihoods.from_log_table(
        -chi2 / 2, pop.Bins.linear(0, 6, 30), grid=pd.read_csv(folder / "z_grid.csv").z
    )
    check = pop.infer(data, rng=0).check_likelihoods(known.where(known >= 0))
    assert (len(check.ranks), check.findings[0].code) == (114, "likelihoods-overconfident")
    # The catalogue's own intervals cover 56% and 82%.
    assert check.coverage[:, 0] == pytest.approx([0.56, 0.82], abs=0.1)
