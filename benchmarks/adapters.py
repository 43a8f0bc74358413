"""SBC of the eight schools, through the adapters and through simuk. Both sides run the same sampler and settings."""

import numpy as np

import calibrant as cb
from benchmarks.harness import Race, target, timed

ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
N_CHAINS, N_DRAWS, N_WARMUP = 4, 1000, 400


@target()
def pymc(run):
    import pymc as pm
    import simuk

    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        pm.Normal("y", mu + tau * pm.Normal("z", shape=8), ERRORS, observed=EFFECTS)
    settings = {"chains": N_CHAINS, "draws": N_DRAWS, "tune": N_WARMUP, "cores": 1, "nuts_sampler": "nutpie"}
    return race(
        run,
        "PyMC",
        lambda: cb.from_pymc(model, n_chains=N_CHAINS, n_draws=N_DRAWS, n_warmup=N_WARMUP),
        lambda n_sims, seed: simuk.SBC(model, num_simulations=n_sims, sample_kwargs=settings, seed=seed),
        goal=20,
    )


@target()
def numpyro(run):
    import simuk
    from numpyro import distributions, infer, plate, sample

    def model(errors, y=None):
        mu, tau = sample("mu", distributions.Normal(0, 5)), sample("tau", distributions.HalfCauchy(5))
        with plate("schools", 8):
            sample("y", distributions.Normal(mu + tau * sample("z", distributions.Normal()), errors), obs=y)

    data = {"errors": ERRORS, "y": EFFECTS}
    # simuk cannot repeat a simulation with vectorised chains.
    settings = {"num_chains": N_CHAINS, "num_samples": N_DRAWS, "num_warmup": N_WARMUP, "chain_method": "sequential"}
    return race(
        run,
        "NumPyro",
        lambda: cb.from_numpyro(model, data, n_chains=N_CHAINS, n_draws=N_DRAWS, n_warmup=N_WARMUP),
        lambda n_sims, seed: simuk.SBC(
            infer.NUTS(model), num_simulations=n_sims, sample_kwargs=settings, seed=seed, data_dir=data
        ),
        goal=50,
    )


def race(run, tool, make_pipeline, make_peer, goal):
    n_sims, n_timed = (10, 1) if run.quick else (200, 10)
    seed = int(run.rng.integers(2**31))
    cb.diagnose(run.rng.normal(size=(N_CHAINS, N_DRAWS)))  # our own kernels are compiled once, not once a model
    ours, result = timed(lambda: cb.sbc(*make_pipeline(), n_sims=n_sims, alpha=0.001, progress=False, rng=seed))
    assert result.verdict != "fail", result
    assert not result.failures
    make_peer(1, seed).run_simulations()
    theirs, _ = timed(lambda: make_peer(n_timed, seed).run_simulations())
    work = f"SBC of eight schools in {tool}, {n_sims} simulations, compilation included"
    note = f"simuk timed on {n_timed} simulations, after an untimed one, and scaled; our verdict: {result.verdict}"
    return Race(work, ours, theirs * n_sims / n_timed, "s", "simuk", goal, note)
