import numpy as np
import pandas as pd
import pytest

from calibrant.core.errors import InputError
from calibrant.population import Bins, Likelihoods

CLASSES = Bins.categories(["cat", "dog"])


@pytest.mark.parametrize(
    ("probabilities", "shares"),
    [
        ([[0.4, 0.6]], [0.2, 0.8]),
        ([0.6], [100, 400]),
        (pd.DataFrame({"dog": [0.6], "cat": [0.4]}), pd.Series(["dog"] * 4 + ["cat"]).value_counts()),
        ([[0.4, 0.6]], {"dog": 4, "cat": 1}),
    ],
)
def test_the_training_shares_are_divided_out(probabilities, shares):
    np.testing.assert_allclose(Likelihoods.from_classifier(probabilities, CLASSES, shares).table, [[2, 0.75]])


def test_rounding_is_accepted():
    table = Likelihoods.from_classifier([[1.00001, -1e-7], [0.33, 0.66]], CLASSES, "equal").table
    np.testing.assert_allclose(table, [[2, 0], [0.66, 1.32]], atol=1e-4)


@pytest.mark.parametrize(
    ("probabilities", "shares", "words"),
    [
        ([[0.5, 0.5]], None, "training_shares is required"),
        ([[0.5, 0.5]], [1, 0], "above 0"),
        ([[40, 60]], "equal", "percentages"),
        ([[0.5, np.nan]], "equal", "missing"),
        ([[0.5, 0.5], [0.2, 0.3]], "equal", r"do not add up to 1: row 1 \(0.5\)"),
    ],
)
def test_bad_probabilities_are_named(probabilities, shares, words):
    with pytest.raises(InputError, match=words):
        Likelihoods.from_classifier(probabilities, CLASSES, shares)
