import json
import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import calibrant as cb
from calibrant.diagnostics import Limits


def noise(*shape, seed=0, phi=0.0):
    values = np.random.default_rng(seed).normal(size=shape)
    values[:, 1:] *= np.sqrt(1 - phi**2)
    return signal.lfilter([1], [1, -phi], values, axis=1)


def found(diagnosis):
    return {finding.code: finding for finding in diagnosis.findings}


def test_a_healthy_run_passes_without_a_finding():
    diagnosis = cb.diagnose({"mu": noise(4, 1000), "sigma": noise(4, 1000, 2, 2, seed=1), "none": noise(4, 1000, 0)})
    assert diagnosis.check(strict=True).findings == ()
    assert list(diagnosis.table.index) == ["mu", "sigma[0,0]", "sigma[0,1]", "sigma[1,0]", "sigma[1,1]"]


def test_a_constant_is_not_checked_and_the_run_can_pass():
    shares = np.random.default_rng(0).dirichlet(np.ones(5), (4, 1000))
    diagnosis = cb.diagnose({"mu": noise(4, 1000), "n": np.full((4, 1000), 0.1), "total": shares.sum(axis=2)})
    assert diagnosis.passed
    assert found(diagnosis)["constant"].severity == "not checked"
    assert "n and total" in found(diagnosis)["constant"].message
    assert diagnosis.table.loc["n", ["mean", "sd"]].tolist() == [0.1, 0]
    assert cb.diagnose({"n": np.ones((4, 1000))}).verdict == "inconclusive"


@pytest.mark.parametrize("value", [0.0, 5.0])
def test_a_frozen_chain_is_named(value):
    x = noise(4, 1000)
    x[2] = value
    diagnosis = cb.diagnose({"x": x})
    assert diagnosis.verdict == "fail"
    assert "chain 2" in found(diagnosis)["frozen-chain"].message
    assert np.isfinite(diagnosis.table.loc["x", "ess_tail"])


def test_chains_all_frozen_apart_fail():
    diagnosis = cb.diagnose(np.arange(4.0)[:, None] * np.ones(100))
    assert "chains 0, 1, 2 and 3" in found(diagnosis)["frozen-chain"].message


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_spoils_only_its_variable(bad):
    x = noise(4, 500, 3)
    clean = cb.diagnose({"x": x}).table
    x[1, 7, 1] = bad
    diagnosis = cb.diagnose({"x": x})
    assert not diagnosis.passed
    assert found(diagnosis)["not-finite"].variable == "x[1]"
    assert "draw 7 of chain 1" in found(diagnosis)["not-finite"].message
    assert diagnosis.table.loc["x[1]"].isna().all()
    assert diagnosis.table.drop("x[1]").equals(clean.drop("x[1]"))


def test_masked_draws_are_not_taken_for_numbers():
    assert "not-finite" in found(cb.diagnose(np.ma.masked_greater(noise(4, 500), 3)))


@pytest.mark.parametrize("probability", [0.0005, 0.005, 0.03, 0.5, 0.97, 0.999])
def test_indicators_raise_no_alarm(probability):
    diagnosis = cb.diagnose(np.random.default_rng(1).random((4, 1000, 100)) < probability)
    assert set(found(diagnosis)) <= {"constant"}


def test_counts_do_not_have_heavy_tails():
    rng = np.random.default_rng(2)
    assert cb.diagnose(rng.poisson(np.geomspace(0.01, 300, 300), (4, 1000, 300))).findings == ()


def test_fractions_that_underflow_pass():
    fractions = np.random.default_rng(3).dirichlet([5, 1, 0.1, 0.01, 0.002, 1e-4], (4, 1000))
    assert (fractions == 0).any()
    assert cb.diagnose({"fractions": fractions}).passed


def test_a_heavy_tail_is_a_warning():
    diagnosis = cb.diagnose({"mu": noise(4, 1000), "ratio": noise(4, 1000, seed=1) / noise(4, 1000, seed=2)})
    assert diagnosis.passed
    assert [(item.code, item.variable) for item in diagnosis.findings] == [("heavy-tail", "ratio")]


@pytest.mark.parametrize("repeats", [1, 5])
def test_heavy_tails_are_found_in_any_units_and_in_chains_that_stick(repeats):
    """A large k is wrongly excused in under 2% of runs, so 9 times in 100 has a chance of 0.0002."""
    x = 1e-9 / np.random.default_rng(0).exponential(size=(4, 1000 // repeats, 100)).repeat(repeats, axis=1)
    diagnosis = cb.diagnose(x)
    n_warned = int(re.search(r"(\d+) of 100", found(diagnosis)["heavy-tail"].message)[1])
    assert n_warned >= (diagnosis.statistics["pareto_k"] > 0.7).sum() - 8 > 50


def test_a_second_mode_and_a_sparse_fraction_are_not_heavy_tails():
    rng = np.random.default_rng(0)
    steps = noise(4, 1000, 60) + 50 * (rng.random((4, 1000, 60)) < np.geomspace(0.004, 0.996, 60))
    sparse = rng.beta(np.geomspace(0.002, 0.3, 60), 20, (4, 1000, 60))
    for values in (steps, sparse, 1 - sparse):
        diagnosis = cb.diagnose(values)
        assert (diagnosis.statistics["pareto_k"] > 0.7).sum() > 5
        assert "heavy-tail" not in found(diagnosis)


def test_one_chain_is_split():
    assert cb.diagnose(noise(1, 1001)[0]).passed
    drifting = cb.diagnose({"x": noise(1, 1001)[0] + np.linspace(0, 2, 1001)})
    assert "halves" in found(drifting)["high-rhat"].message


@pytest.mark.parametrize("n_draws", [1, 2, 3, 5])
def test_too_short_is_inconclusive_and_said_once(n_draws):
    diagnosis = cb.diagnose(cb.Draws({"x": noise(4, n_draws, 7)}, {"energy": noise(4, n_draws)}))
    assert (diagnosis.verdict, list(found(diagnosis))) == ("inconclusive", ["too-few-draws"])
    assert repr(diagnosis).count("too-few-draws") == 1


@pytest.mark.parametrize("change", [lambda x: x + 0.35, lambda x: x + 5, lambda x: 0.6 * x, lambda x: 1e-200 + 3 * x])
def test_the_chain_that_disagrees_is_named(change):
    x = noise(4, 1000, 50)
    x[1, :, 17] = change(x[1, :, 17])
    finding = found(cb.diagnose({"x": x}))["high-rhat"]
    assert (finding.severity, finding.variable) == ("fail", "x[17]")
    assert "chain 1 disagrees" in finding.message


def test_two_modes_blame_no_single_chain():
    findings = found(cb.diagnose(noise(4, 1000) + np.array([[0], [0], [9], [9]])))
    assert "the chains disagree" in findings["high-rhat"].message
    assert "no telling" in findings["low-ess"].advice


def test_copies_of_one_chain_fail():
    assert "chains 0 and 3" in found(cb.diagnose(noise(3, 1000, 2)[[0, 1, 2, 0]]))["identical-chains"].message


def test_an_excess_that_chance_explains_is_reported_and_passes():
    diagnosis = cb.diagnose(noise(4, 1000, 300, phi=0.6))
    assert diagnosis.passed
    assert found(diagnosis)["high-rhat"].severity == "warning"


@pytest.mark.slow
@pytest.mark.parametrize(("n_variables", "is_path"), [(1, False), (30, False), (100, True)])
def test_healthy_runs_rarely_fail_on_rhat(n_variables, is_path):
    """Over 9 failures in 300 at the promised 1% has chance 0.001. A shift of 0.6 sd must be caught."""
    failures = caught = 0
    for seed in range(300):
        x = noise(4, 1000, n_variables, seed=seed, phi=0.6)
        diagnosis = cb.diagnose(x.cumsum(axis=2) if is_path else x)
        failures += not diagnosis.passed and "low-ess" not in found(diagnosis)
        if seed < 20:
            x[0, :, 0] += 0.6
            caught += not cb.diagnose(x).passed
    assert failures <= 9
    assert caught == 20


@pytest.mark.slow
def test_a_faint_slow_wander_rarely_fails_on_rhat():
    """Hierarchical posteriors mix on two time scales. Over 5 failures in 80 at the promised 1% has chance 0.0002."""
    failures = 0
    for seed in range(80):
        diagnosis = cb.diagnose(
            3 * noise(4, 1000, 100, seed=seed, phi=0.2) + noise(4, 1000, 100, seed=99 + seed, phi=0.95)
        )
        failures += not diagnosis.passed and "low-ess" not in found(diagnosis)
    assert failures <= 5


def test_the_advised_number_of_draws_is_about_right():
    x = noise(4, 20_000, 5, phi=0.95)
    advice = found(cb.diagnose(x[:, :1000]))["low-ess"].advice
    total = 1000 + int(advice.split()[1].replace(",", ""))
    assert cb.diagnose(x[:, :total]).passed
    assert not cb.diagnose(x[:, : total // 4]).passed


def test_ten_thousand_bad_variables_give_a_few_findings():
    x = noise(4, 30, 10_000)
    x[0] += 2
    x[0, :, 9876] += 50
    x[0, 15:, 9876] += 50
    x[1, :, 9876] -= 50
    diagnosis = cb.diagnose({"x": x})
    assert len(diagnosis.findings) <= 3
    assert all(len(finding.message) < 400 for finding in diagnosis.findings)
    assert found(diagnosis)["high-rhat"].variable == "x[9876]"
    assert diagnosis.document().tables[0].columns["variable"][0] == "x[9876]"
    with pytest.raises(cb.CheckError, match=r"x\[9876\]"):
        diagnosis.check(strict=True)


@pytest.mark.slow
def test_a_hundred_thousand_variables_need_little_memory():
    x = np.random.default_rng(0).standard_normal((4, 250, 100_000), dtype=np.float32)
    cb.diagnose(x[:, :, :10])
    tracemalloc.start()
    diagnosis = cb.diagnose(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.25 * x.nbytes
    assert diagnosis.statistics["ess_bulk"][-1] == pytest.approx(cb.diagnostics.ess_bulk(x[:, :, -1]))


def test_constant_energy_is_not_checked():
    diagnosis = cb.diagnose(cb.Draws({"x": noise(4, 1000)}, {"energy": np.full((4, 1000), 0.3)}))
    assert (diagnosis.verdict, list(found(diagnosis))) == ("pass", ["no-ebfmi"])


def test_divergences_are_traced_to_their_variable():
    x = noise(4, 1000, 200)
    finding = found(cb.diagnose({"x": x, "diverging": x[:, :, 123] > 2.5}))["divergences"]
    assert "gather where x[123] is high." in finding.message
    anywhere = found(cb.diagnose({"x": x, "diverging": noise(4, 1000, seed=5) > 2}))["divergences"]
    assert "They gather where" not in anywhere.message
    assert not cb.diagnose({"x": x, "diverging": np.ones((4, 1000))}).passed


def test_tree_depth_needs_its_limit():
    draws = cb.Draws({"x": noise(4, 1000)}, {"tree_depth": 5 + (noise(4, 1000, seed=1) > 1)})
    assert list(found(cb.diagnose(draws))) == ["unknown-max-depth"]
    assert list(found(cb.diagnose(draws, max_tree_depth=6))) == ["max-tree-depth"]
    assert cb.diagnose(draws, max_tree_depth=6, limits=Limits(saturated_share=0.3)).passed


def test_the_published_pathologies(shared_data):
    schools = found(cb.diagnose(shared_data / "stan_pathologies" / "eight_schools_output.csv"))
    assert (schools["divergences"].value, schools["divergences"].variable) == (7, "tau")
    assert (round(schools["low-ebfmi"].value, 2), schools["low-ebfmi"].variable) == (0.26, "tau")
    gaussian = found(cb.diagnose(shared_data / "stan_pathologies" / "corr_gauss_output_depth8.csv"))
    assert "424 of 1,000" in gaussian["max-tree-depth"].message


def test_extra_findings_change_the_verdict_of_a_copy():
    diagnosis = cb.diagnose(noise(4, 500))
    assert diagnosis.with_findings([cb.Finding("misfit", "fail", "It does not fit.")]).verdict == "fail"
    assert json.loads(diagnosis.to_json())["verdict"] == "pass"


@pytest.mark.parametrize("limits", [{"rhat": 0.9}, {"ess_per_chain": np.nan}, {"ebfmi": "low"}])
def test_senseless_limits_are_refused(limits):
    with pytest.raises(cb.InputError, match="finite number"):
        Limits(**limits)


def test_a_saved_diagnosis_keeps_its_results_and_not_the_draws(tmp_path):
    from calibrant.io.archive import write_archive

    x = noise(4, 2000, 20)
    x[0, :, 3] += 1
    diagnosis = cb.diagnose({"x": x, "diverging": x[:, :, 0] > 3})
    loaded = cb.load(write_archive(diagnosis, tmp_path / "run.nc"))
    assert loaded.to_json() == diagnosis.to_json()
    assert (tmp_path / "run.nc").stat().st_size < x.nbytes / 10


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(1, 5), st.sampled_from([1, 2, 6, 7, 25, 120]))
def test_awkward_runs_get_a_verdict_without_a_numerical_warning(seed, n_chains, n_draws):
    rng = np.random.default_rng(seed)

    def awkward():
        values = rng.normal(size=(n_chains, rng.choice([1, n_draws, n_draws]))) + np.zeros(n_draws)
        values = (values + rng.choice([0, 9]) * rng.normal(size=(n_chains, 1))).clip(-17, 17)
        values = rng.choice([np.round, np.exp, np.sign, np.positive])(values).clip(-17, 17)
        values *= rng.choice([1, 1, 1e-320, 1e307])
        values[rng.random(values.shape) < rng.choice([0, 0, 0.05])] = rng.choice([np.nan, np.inf, 0])
        return values

    stats = {"energy": awkward(), "diverging": awkward() > 0.5, "step_size": np.ones((n_chains, n_draws))}
    draws = cb.Draws({"a": awkward(), "b": awkward()}, stats)
    diagnosis = cb.diagnose(draws)
    assert json.loads(diagnosis.to_json())["verdict"] == diagnosis.verdict
    if stats["diverging"].any() or not all(np.isfinite(values).all() for values in draws.values()):
        assert diagnosis.verdict == "fail"
    assert not any(" nan" in str(finding) for finding in diagnosis.findings)
