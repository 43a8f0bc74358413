import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import calibrant as cb

RNG = np.random.default_rng(0)
VARIABLES = {"mu": RNG.normal(size=(3, 40)), "m": RNG.normal(size=(3, 40, 2, 3))}
DIVERGING = RNG.random((3, 40)) < 0.1
DRAWS = cb.Draws(VARIABLES, {"diverging": DIVERGING})


def wide(label="m[{},{}]", first=0):
    chain, draw = np.indices((3, 40)).reshape(2, -1)
    matrix = {label.format(i + first, j + first): VARIABLES["m"][:, :, i, j].ravel() for j, i in np.ndindex(3, 2)}
    columns = {"chain": chain + 1, "draw": draw, "mu": VARIABLES["mu"].ravel(), **matrix}
    return pd.DataFrame({**columns, "diverging": DIVERGING.ravel()})


def long():
    return wide().melt(["chain", "draw", "diverging"])


def assert_read(source, **options):
    draws = cb.read_draws(source, **options)
    assert set(draws) == {"mu", "m"}
    for name, values in VARIABLES.items():
        np.testing.assert_allclose(draws[name], values, rtol=1e-14)
    np.testing.assert_array_equal(draws.sample_stats["diverging"], DIVERGING)


SOURCES = {
    "mapping": lambda: {**VARIABLES, "diverging": DIVERGING},
    "groups": lambda: {"posterior": VARIABLES, "sample_stats": {"divergent": DIVERGING}},
    "wide": wide,
    "from one": lambda: wide(first=1),
    "dotted": lambda: wide("m.{}.{}", 1).rename(columns={"diverging": "divergent__", "chain": "chain__"}),
    "from R": lambda: wide().rename(columns={"chain": ".chain", "draw": ".iteration"}).assign(**{".draw": range(120)}),
    "index": lambda: wide().set_index(["chain", "draw"]),
    "named chains": lambda: wide().assign(chain=lambda table: table.chain.map({1: "a", 2: "b", 3: "c"})),
    "columns": lambda: wide().to_dict("list"),
    "records": lambda: wide().to_records(index=False),
    "arrow": lambda: pa.Table.from_pandas(wide()),
    "long": long,
    "long without draws": lambda: long().drop(columns="draw"),
    "frame per chain": lambda: [part.drop(columns="chain") for _, part in wide().groupby("chain")],
    "tree": DRAWS.to_datatree,
    "transposed tree": lambda: DRAWS.to_datatree().map_over_datasets(
        lambda group: group.transpose(..., "draw", "chain", missing_dims="ignore")
    ),
    "dataset": lambda: cb.Draws({**VARIABLES, "diverging": DIVERGING}).to_datatree().posterior.to_dataset(),
    "diagnosis": lambda: cb.diagnose(DRAWS),
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_form_gives_the_same_draws(name):
    assert_read(SOURCES[name]())


@given(st.integers(0, 1000), st.sampled_from([wide, long]))
def test_the_order_of_rows_and_columns_does_not_matter(seed, table):
    assert_read(table().sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed))


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("wide.csv", lambda path: wide().to_csv(path)),
        ("european.csv", lambda path: wide().rename(columns={"chain": "Chain"}).to_csv(path, sep=";", decimal=",")),
        ("long.tsv", lambda path: long().to_csv(path, sep="\t")),
        ("wide.parquet", lambda path: wide().to_parquet(path)),
        ("run.npz", lambda path: np.savez(path, **VARIABLES, diverging=DIVERGING)),
        ("run.nc", lambda path: DRAWS.to_datatree().to_netcdf(path, engine="h5netcdf")),
    ],
)
def test_files(tmp_path, name, save):
    save(tmp_path / name)
    assert_read(tmp_path / name)


def test_published_summary_of_a_table(shared_data):
    mu = cb.diagnose(shared_data / "posterior_examples" / "eight_schools.csv").table.loc["mu"]
    assert (round(mu.rhat, 2), round(mu.ess_bulk), round(mu.ess_tail)) == (1.02, 558, 322)


def test_the_chain_axis_is_never_guessed():
    swapped = {name: values.swapaxes(0, 1) for name, values in SOURCES["mapping"]().items()}
    pooled = {name: DRAWS.pooled(name) for name in DRAWS}
    for source in (swapped, pooled, swapped["mu"]):
        with pytest.raises(cb.InputError, match="axes="):
            cb.read_draws(source)
    assert_read(swapped, axes="draw,chain")
    assert cb.read_draws(pooled, axes="draw")["m"].shape == (1, 120, 2, 3)
    assert cb.read_draws(swapped, axes="chain,draw").n_chains == 40
    assert cb.read_draws(xr.DataArray(swapped["mu"], dims=("draw", "chain"), name="mu")).n_chains == 3


def test_unequal_chains_keep_their_last_draws_and_say_so():
    with pytest.warns(cb.CalibrantWarning, match="last 3 draws"):
        draws = cb.read_draws({"x": [np.arange(5), np.arange(3)]})
    assert draws["x"].tolist() == [[2, 3, 4], [0, 1, 2]]


def test_a_divergence_in_draws_that_were_cut_still_fails():
    table = wide().assign(diverging=np.arange(120) == 0)[:-5]
    assert "trouble-left-out" in [finding.code for finding in cb.diagnose(table).findings]


def test_a_models_own_energy_and_depth_stay_variables():
    x = VARIABLES["mu"]
    assert list(cb.read_draws({"energy": x, "depth": x, "divergent__": DIVERGING})) == ["energy", "depth"]
    assert list(cb.read_draws({"energy": x, "depth": x, "diverging": DIVERGING})) == ["depth"]


@pytest.mark.parametrize("name", ["reached_max_treedepth", "reached_max_tree_depth", "maxdepth_reached"])
def test_each_engines_name_for_saturation(name):
    draws = cb.read_draws({"posterior": VARIABLES, "sample_stats": {name: DIVERGING}})
    np.testing.assert_array_equal(draws.sample_stats["reached_max_tree_depth"], DIVERGING)


def test_columns_that_fill_no_array_stay_scalars():
    names = ["a[1]", "a[3]", "b[x]", "c", "c[0]", "d.2020", "e[999999999,999999999]"]
    assert list(cb.read_draws(pd.DataFrame(np.ones((9, 7)), columns=names))) == names


def test_chains_keep_the_names_that_the_source_gave_them():
    table = wide()
    table.loc[table.chain == 3, "mu"] = 0.0
    assert "never changes in chain 3 " in " ".join(map(str, cb.diagnose(table).findings))


def test_choosing_variables_and_setting_warm_up_aside():
    draws = cb.read_draws(DRAWS, exclude="m", n_warmup=15)
    assert list(draws) == list(cb.read_draws(DRAWS, variables="mu")) == ["mu"]
    np.testing.assert_array_equal(np.hstack([draws.warmup["mu"], draws["mu"]]), VARIABLES["mu"])
    np.testing.assert_array_equal(draws.sample_stats["diverging"], DIVERGING[:, 15:])


def test_a_column_of_text_is_reported():
    with pytest.warns(cb.CalibrantWarning, match="'model'"):
        assert_read(wide().assign(model="first"))


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        (None, {}, "holds no draws"),
        ([], {}, "nothing matched"),
        ({}, {}, "no variables"),
        ({"x": np.empty((4, 0))}, {}, "no draws"),
        ({"x": 1.0}, {}, "lacks the axes"),
        ({"x": np.ones((2, 9)), "y": np.ones((2, 8))}, {}, "same"),
        ("missing.csv", {}, "does not exist"),
        (".", {}, "not a file"),
        (DRAWS, {"variables": ["nu"]}, "no variable 'nu'"),
        (DRAWS, {"exclude": ["m", "mu"]}, "Keep at least one"),
        (DRAWS, {"n_warmup": 40}, "leaves none"),
        (DRAWS, {"axes": "chains"}, "not known"),
        (wide().drop(columns="chain"), {}, "add a column 'chain'"),
        (pd.concat([wide(), wide()[:1]]), {}, "Rows 1 and 121 are both draw 0 of chain 1"),
        (wide().assign(diverging=np.nan), {}, "Row 1 of column 'diverging'"),
        (wide().assign(chain=np.nan), {}, "Row 1 of column 'chain'"),
        (wide().assign(mu=["oops", *range(119)]), {}, "'oops'"),
        (long()[:-1], {}, r"'m\[1,2\]' has no value for draw 39 of chain 3"),
        (pd.concat([long(), long()[:1]]), {}, "'mu' has several values"),
        ([wide(), wide().drop(columns="mu")], {}, "not from one model"),
        (xr.DataArray(np.ones((2, 9))), {}, "dimension 'draw'"),
    ],
)
def test_bad_input_is_explained(source, options, words):
    with pytest.raises(cb.InputError, match=words):
        cb.read_draws(source, **options)


@pytest.mark.parametrize("name", ["run.nc", "run.npz", "run.npy", "run.csv.gz"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 not what it says"])
def test_damaged_files_are_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(cb.InputError, match=name):
        cb.read_draws(tmp_path / name)


def test_a_pickle_in_a_file_is_never_loaded(tmp_path):
    np.savez(tmp_path / "run.npz", x=np.array([{}], dtype=object))
    with pytest.raises(cb.InputError, match=r"run\.npz"):
        cb.read_draws(tmp_path / "run.npz")


def test_a_series_keeps_its_name_and_chains():
    np.testing.assert_array_equal(cb.read_draws(wide().set_index(["chain", "draw"]).mu)["mu"], VARIABLES["mu"])


def test_a_counter_is_left_out_and_a_variable_of_the_same_name_is_not():
    with pytest.warns(cb.CalibrantWarning, match="'index' and 'sample'"):
        assert_read(wide().rename(columns={"draw": "sample"}).reset_index())
    assert "index" in cb.read_draws(wide().assign(index=np.arange(120) % 7))


def test_chains_are_never_pooled_or_taken_for_variables_silently():
    with pytest.raises(cb.InputError, match="look like chains"):
        cb.diagnose(pd.DataFrame(VARIABLES["mu"].T, columns=["chain:1", "chain:2", "chain:3"]))
    stacked = pd.concat([pd.DataFrame({"mu": chain}) for chain in VARIABLES["mu"]], keys=range(3))
    with pytest.raises(cb.InputError, match="levels without names"):
        cb.diagnose(stacked)
    np.testing.assert_array_equal(cb.read_draws(stacked.rename_axis(["chain", "draw"]))["mu"], VARIABLES["mu"])


def test_a_long_table_may_end_on_a_variable_named_like_a_total(tmp_path):
    rows = [f"{name},{draw},{draw / 2}" for draw in range(3) for name in ("sd", "mean")]
    (tmp_path / "long.csv").write_text("\n".join(["variable,draw,value", *rows]))
    assert cb.read_draws(tmp_path / "long.csv")["mean"].tolist() == [[0, 0.5, 1]]
