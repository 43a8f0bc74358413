"""Every exact engine gives uniform ranks and honest intervals, on data that the package did not simulate.

A right engine fails a case with probability at most 0.005: 0.001 for the verdict, for the chi-square test and for
the ECDF test, and 0.002 for up to 18 coverages.
"""

import pytest

from calibrant import population as pop
from tests.population.engines.experiments import BINS, Experiment
from tests.validation.ranks import LENGTHS, assert_calibrated, calibrate, calibrate_survey
from tests.validation.surveys import BASE, LARGE, PROCESS, RATES, SLOPED, SPARSE, TREE, WALK

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::calibrant.CalibrantWarning")]

SURVEYS = {
    "base": (BASE, "hmc gibbs nuts laplace"),
    "sparse": (SPARSE, "gibbs"),
    "rates": (RATES, "hmc gibbs nuts"),
    "tree": (TREE, "hmc"),
    "walk": (WALK, "nuts"),
    "process": (PROCESS, "hmc nuts"),
}


@pytest.mark.parametrize(
    ("survey", "engine"),
    [
        pytest.param(survey, engine, id=f"{engine}-{name}")
        for name, (survey, engines) in SURVEYS.items()
        for engine in engines.split()
    ],
)
def test_catalogues(survey, engine):
    assert_calibrated(calibrate_survey(survey, engine))


@pytest.mark.parametrize("survey", [SPARSE, WALK], ids=["sparse", "walk"])
def test_the_fast_samplers_most_intricate_cases(survey):
    assert_calibrated(calibrate_survey(survey, "hmc", n_sims=3000))


@pytest.mark.parametrize(("survey", "n_sims"), [(LARGE, 1000), (SLOPED, 3000)], ids=["hmc-flat", "hmc-slopes"])
def test_compressed_catalogues(survey, n_sims):
    def inspect(fit):
        assert 0 < fit.details["compressed_rows"] < survey.n_objects
        assert ("slopes" in fit.draws) == survey.slopes
        return fit

    assert_calibrated(calibrate_survey(survey, "hmc", inspect, n_sims, within="auto" if survey.slopes else "flat"))


@pytest.mark.parametrize(
    ("engine", "prior", "features"),
    [
        ("hmc", "dirichlet", "background injections truth"),
        ("gibbs", "tree", "tallies background injections truth"),
        ("nuts", "tree", "tallies background truth"),
    ],
)
def test_counts(engine, prior, features):
    """With "tallies" the response is inferred."""
    experiment = Experiment(prior, features, n_objects=40)
    like = experiment.model([10, 10, 10, 10])
    options = {"like": like.data, "selection": like.selection, "engine": engine, **LENGTHS[engine]}
    options["n_draws"] = 500  # a weakly known selection makes the total mix slowly
    fit = pop.pipeline(BINS, like.prior, experiment.n_objects, **options).fit
    assert_calibrated(calibrate(experiment, lambda counts, rng: fit(experiment.model(counts).data, rng)))
