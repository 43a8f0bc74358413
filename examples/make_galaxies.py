"""Simulate ``galaxies.csv``: 1,000 redshifts from a smooth population with a cluster, measured with errors."""

from pathlib import Path

import numpy as np

rng = np.random.default_rng(2027)
in_cluster = rng.random(1000) < 0.15
true = np.where(in_cluster, rng.normal(1.9, 0.12, 1000), 3 * rng.beta(2.2, 4.5, 1000))
errors = rng.uniform(0.05, 0.2, 1000)
rows = np.column_stack([rng.normal(true, errors), errors])
np.savetxt(Path(__file__).with_name("galaxies.csv"), rows, "%.4f", ",", header="z,z_err", comments="")
