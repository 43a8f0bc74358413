import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Seeded, and without deadlines, which the first call's compilation would break.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of reference data beside the checkout. Only CI insists on it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the reference data are not at {folder}")
    return folder
