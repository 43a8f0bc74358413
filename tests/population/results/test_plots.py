import json

import numpy as np
import pytest

from calibrant import population as pop

RNG = np.random.default_rng(0)


def test_the_bands_are_quantiles_of_the_density():
    bins = pop.Bins([0.0, 1.0, 3.0, 4.0])
    fit = pop.infer(pop.Likelihoods.from_gaussian(RNG.uniform(0, 4, 30), 0.3, bins), pop.Dirichlet(1.0), rng=0)
    (panel,) = fit.plot(truth=[0.25, 0.5, 0.25], names="cost in $").axes
    wide, _, median, truth = (patch.get_data() for patch in panel.patches)
    low, middle, high = np.quantile(fit.densities, [0.025, 0.5, 0.975], axis=(0, 1))
    np.testing.assert_allclose([wide.baseline, median.values, wide.values], [low, middle, high])
    np.testing.assert_allclose(truth.values, 0.25)
    assert panel.get_xlabel() == r"cost in \$"
    assert fit.plot_predictive().axes[0].lines[0].get_ydata().sum() == 30


def test_a_grid_is_drawn_as_maps_and_marginals():
    bins = pop.Bins.grid(pop.Bins.linear(0, 1, 2), pop.Bins.log(1, 100, 4))
    fit = pop.infer(
        pop.Likelihoods.from_gaussian(RNG.uniform([0, 1], [1, 100], (40, 2)), 0.1, bins), pop.Dirichlet(1.0), rng=0
    )
    panels = fit.plot().axes
    means = fit.draws["fractions"].mean(axis=(0, 1)).reshape(2, 4)
    np.testing.assert_allclose(panels[0].collections[0].get_array(), means.T / (0.5 * 0.5))
    assert (panels[3].get_xscale(), panels[3].get_ylabel()) == ("log", "Fraction per decade")


def test_many_categories_show_the_largest():
    data = pop.Likelihoods.from_table(np.eye(50), pop.Bins.categories(50), 30 * np.arange(50))
    labels = [label.get_text() for label in pop.infer(data, rng=0).plot().axes[0].get_yticklabels()]
    assert labels == [str(k) for k in range(10, 50)]


def test_the_document_holds_the_fractions_and_the_choices():
    fit = pop.infer(pop.Likelihoods.from_gaussian(RNG.random(30), 0.2, pop.Bins.linear(0, 1, 3)), rng=7)
    shown = json.loads(fit.to_json())
    assert [row["mean"] for row in shown["tables"]["fractions"]] == pytest.approx(fit.draws["fractions"].mean((0, 1)))
    assert (shown["settings"]["seed"], shown["settings"]["within"]) == (7, "slopes")
