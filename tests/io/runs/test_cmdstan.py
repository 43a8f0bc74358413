import gzip

import numpy as np
import pandas as pd
import pytest

import calibrant as cb

HEADER = "lp__,divergent__,treedepth__,mu,m.1.1,m.2.1,m.1.2,m.2.2,m.1.3,m.2.3"


def stan_text(n_draws=10, n_warmup=0, thin=1, saved="false", promised=None, finished=True):
    """Row i holds mu = i, and m[a, b] = 10 a + b counted from 1. Warm-up rows diverge."""
    settings = {"stan_version_major": 2, "method": "sample (Default)", "num_samples": promised or n_draws * thin}
    settings |= {"num_warmup": n_warmup * thin - (thin > 1), "save_warmup": saved, "thin": thin, "max_depth": 4}
    rows = [f"-1,{int(i < n_warmup)},{3 + i % 2},{i},11,21,12,22,13,23" for i in range(n_warmup + n_draws)]
    lines = [*(f"#  {name} = {value}" for name, value in settings.items()), HEADER, *rows[:n_warmup]]
    lines += ["# Adaptation terminated", "# 1, 2", *rows[n_warmup:], *["#  Elapsed Time: 1 seconds"] * finished]
    return "\n".join(lines) + "\n"


@pytest.fixture
def write(tmp_path):
    def write(text, name="output.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(("saved", "thin"), [("1", 1), ("true", 3)])
def test_warm_up_is_kept_apart_and_matrices_have_their_shape(write, saved, thin):
    draws = cb.read_draws(write(stan_text(10, 4, thin, saved)))
    assert draws["mu"].tolist() == [list(range(4, 14))]
    assert draws.warmup["mu"].tolist() == [[0, 1, 2, 3]]
    assert draws["m"][0, 0].tolist() == [[11, 12, 13], [21, 22, 23]]
    assert not draws.sample_stats["diverging"].any()
    assert draws.sample_stats["reached_max_tree_depth"].sum() == 5


def test_windows_lines_a_byte_order_mark_and_gzip(write):
    text = stan_text(10, 4, saved="1")
    for path in (write("\ufeff" + text.replace("\n", "\r\n")), write(gzip.compress(text.encode()), "output.csv.gz")):
        assert cb.read_draws(path)["mu"].tolist() == [list(range(4, 14))]


def test_every_spelling_of_nan_and_infinity(write):
    draws = cb.read_draws(write(stan_text().replace("11,21,12,22,13,23", "nan,-nan,NaN,inf,+inf,-inf")))
    np.testing.assert_array_equal(draws["m"][0, 0].T.ravel(), [np.nan] * 3 + [np.inf, np.inf, -np.inf])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (stan_text(finished=False)[:-2], r"Line 20 of .*output\.csv is cut off"),
        (stan_text().replace(",5,11,21", ",5,11"), r"Line 16 of .*output\.csv has 9 values"),
        (stan_text().replace(",5,11", ",5,oops"), "Line 16 .* holds 'oops'"),
        (stan_text().replace(",5,11", ",5,"), "Line 16 .* holds ''"),
        (stan_text(promised=12), "promise 12"),
        (stan_text(0), "has no draws"),
        (stan_text(0, 5, saved="1"), "no draws after its warm-up"),
        (stan_text().replace(",", ";"), "as CmdStan wrote it"),
        (stan_text().encode("utf-16"), "as CmdStan wrote it"),
        (stan_text().replace("sample (Default)", "optimize"), "makes no draws"),
    ],
    ids=range(10),
)
def test_damage_is_named(write, text, words):
    with pytest.raises(cb.InputError, match=words):
        cb.read_draws(write(text))


def test_an_unfinished_chain_is_not_padded_and_cannot_pass(write):
    paths = [write(stan_text(10), "a.csv"), write(stan_text(7, promised=10, finished=False), "b.csv")]
    diagnosis = cb.diagnose(paths)
    assert diagnosis.draws["mu"].tolist() == [list(range(3, 10)), list(range(7))]
    findings = {finding.code: finding for finding in diagnosis.findings}
    assert findings["unfinished-run"].severity == "inconclusive"
    assert "chain b.csv is the shortest" in findings["unequal-chains"].message


@pytest.mark.parametrize(
    ("name", "n_draws", "n_warmup", "variable", "shape"),
    [
        ("v2.0_matrix", 10, 0, "y", (2, 3)),
        ("v2.18_warmup_matrix_chain1", 100, 100, "Z", (4, 6)),
        ("v2.18_warmup_matrix_chain2", 100, 100, "Z", (4, 6)),
        ("v2.21_dense_metric_one_draw", 1, 0, "theta", (8,)),
        ("v2.21_warmup", 100, 100, "sigma", ()),
        ("v2.26_3d_array", 20, 0, "y_rep", (5, 4, 3)),
        ("v2.32_laplace", 1000, 0, "theta", ()),
        ("v2.32_pathfinder", 1000, 0, "theta", ()),
        ("v2.35_fixed_param", 10, 0, "x_sim", (100,)),
        ("v2.35_nan_stepsize", 100, 0, "eta", (20,)),
        ("v2.35_variational", 1000, 0, "theta", ()),
        ("v2.35_warmup", 1000, 1000, "theta", ()),
    ],
)
def test_files_of_every_version(shared_data, name, n_draws, n_warmup, variable, shape):
    path = shared_data / "cmdstan_formats" / f"{name}.csv"
    draws = cb.diagnose(path).draws
    assert draws[variable].shape == (1, n_draws, *shape)
    assert (draws.warmup[variable].shape[1] if draws.warmup else 0) == n_warmup
    table = pd.read_csv(path, comment="#").tail(n_draws)
    for index in np.ndindex(shape):
        column = ".".join([variable, *(str(i + 1) for i in index)])
        np.testing.assert_allclose(draws[variable][0, :, *index], table[column], rtol=1e-12)


@pytest.mark.parametrize("name", ["v2.19_bad_columns", "v2.19_bad_rows", "v2.21_no_samples", "v2.35_no_draws"])
def test_real_bad_files_are_named_with_a_line(shared_data, name):
    with pytest.raises(cb.InputError, match=r"(?i)line \d+") as error:
        cb.read_draws(shared_data / "cmdstan_formats" / f"{name}.csv")
    assert name in str(error.value)


@pytest.mark.parametrize(
    ("name", "code"), [("v2.35_variational", "high-pareto-k"), ("v2.32_pathfinder", "approximation")]
)
def test_an_approximation_does_not_pass_on_rhat_alone(shared_data, name, code):
    diagnosis = cb.diagnose(shared_data / "cmdstan_formats" / f"{name}.csv")
    assert (diagnosis.passed, diagnosis.findings[0].code) == (False, code)
