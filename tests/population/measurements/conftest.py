import numpy as np
import pytest


@pytest.fixture(scope="session")
def cell_table():
    """The true likelihoods on cells, put together from the blocks."""
    return lambda data: np.concatenate([values * np.exp(scale)[:, None] for _, values, scale in data.blocks(True)])
