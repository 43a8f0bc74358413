import dataclasses
import json
import pickle
from collections.abc import Mapping

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import calibrant as cb
from calibrant.io.archive import write_archive


def assert_same(first, second):
    if isinstance(first, np.ndarray):
        np.testing.assert_array_equal(first, second, strict=True)
    elif dataclasses.is_dataclass(first):
        assert type(first) is type(second)
        for field in dataclasses.fields(first):
            if field.metadata.get("stored", True):
                assert_same(getattr(first, field.name), getattr(second, field.name))
    elif isinstance(first, Mapping):
        assert_same(list(first.items()), list(second.items()))
    elif isinstance(first, tuple | list):
        assert type(first) is type(second)
        for pair in zip(first, second, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_equal(first, second)


def holding(value):
    """One of our records, with any value in it."""
    return cb.Finding("code", "note", "message", value=value)


def edit_manifest(path, edit):
    with h5py.File(path, "r+") as file:
        manifest = json.loads(file["calibrant/manifest"][()].tobytes())
        edit(manifest)
        del file["calibrant/manifest"]
        file["calibrant/manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)


@pytest.fixture
def draws():
    rng = np.random.default_rng(0)
    variables = {"mu": rng.normal(size=(2, 500)), "theta": rng.normal(size=(2, 500, 40))}
    return cb.Draws(variables, {"diverging": rng.random((2, 500)) < 0.1}, {"mu": rng.normal(size=(2, 7))})


@pytest.fixture
def saved(tmp_path, draws):
    return write_archive(draws, tmp_path / "draws.nc")


DTYPES = st.sampled_from(["f8", "f4", "f2", "i8", "i4", "u1", "u8", "?", "U3", "M8[us]"])
LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    DTYPES.flatmap(lambda dtype: arrays.arrays(dtype, arrays.array_shapes(min_dims=0, min_side=0, max_side=12))),
)
TREES = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(), inner)
)


@given(value=TREES)
def test_any_tree_of_values_comes_back(tmp_path, value):
    assert_same(holding(value), cb.load(write_archive(holding(value), tmp_path / "x.nc")))


@pytest.mark.parametrize("dtype", ["f4", "f2", "?", "M8[us]", "U3", ">f8"])
def test_large_arrays_keep_their_type(tmp_path, dtype):
    record = holding(np.arange(200).reshape(20, 10).T.astype(dtype))
    assert_same(record, cb.load(write_archive(record, tmp_path / "x.nc")))


def test_xarray_finds_the_draws_where_arviz_looks(saved, draws):
    import xarray

    with xarray.open_datatree(saved, engine="h5netcdf") as tree:
        for group, expected in draws.to_datatree().children.items():
            xarray.testing.assert_identical(tree[group].to_dataset(), expected.to_dataset())
        assert tree["sample_stats"]["diverging"].dtype == bool


@pytest.mark.peers
def test_arviz_opens_the_file(saved, draws):
    import arviz

    summary = arviz.summary(arviz.from_netcdf(saved), var_names="mu", round_to="none")
    assert float(summary["mean"].iloc[0]) == pytest.approx(draws["mu"].mean())


def test_awkward_variable_names_survive(tmp_path):
    names = ["a/b", "a%2Fb", "chain", "draw", "x", "x_dim_0", ".", "", "σ [km]"]  # noqa: RUF001
    draws = cb.Draws({name: np.full((1, 4, 3), float(index)) for index, name in enumerate(names)})
    assert_same(draws, cb.load(write_archive(draws, tmp_path / "x.nc")))


def test_draws_are_stored_once_and_return_to_the_diagnosis(tmp_path, draws):
    from calibrant.samplers.sampling import Samples

    samples = Samples(draws, cb.diagnose(draws), "nuts", 2**53 - 1)
    path = write_archive(samples, tmp_path / "x.nc")
    loaded = cb.load(path)
    assert_same(samples, loaded)
    assert loaded.to_json() == samples.to_json()
    assert loaded.diagnosis.draws["theta"] is loaded.draws["theta"]
    assert path.stat().st_size < 1.5 * draws["theta"].nbytes


def test_a_field_added_later_takes_its_default(tmp_path):
    path = write_archive(cb.Finding("code", "note", "message", advice="old"), tmp_path / "x.nc")
    edit_manifest(path, lambda manifest: manifest["fields"].pop("advice"))
    assert cb.load(path) == cb.Finding("code", "note", "message")


@pytest.mark.parametrize("name", ["os.system", "subprocess.Popen", "cli.Outputs", "core.InputError", "core.Path", ""])
def test_only_our_own_records_are_built(saved, name):
    edit_manifest(saved, lambda manifest: manifest.update({"class": name, "fields": {}}))
    with pytest.raises(cb.InputError, match="unknown to calibrant"):
        cb.load(saved)


def test_files_from_a_later_release_say_so(saved):
    edit_manifest(saved, lambda manifest: manifest["fields"].update(novelty=1))
    with pytest.raises(cb.InputError, match=r"novelty.*Upgrade"):
        cb.load(saved)
    with h5py.File(saved, "r+") as file:
        file.attrs["calibrant_format"] = 2
    with pytest.raises(cb.InputError, match=r"later format.*Upgrade"):
        cb.load(saved)


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
def test_a_truncated_file_says_so(saved, share):
    saved.write_bytes(saved.read_bytes()[: int(share * saved.stat().st_size)])
    with pytest.raises(cb.InputError, match="truncated"):
        cb.load(saved)


def test_one_flipped_bit_in_the_draws_is_noticed(saved):
    content = bytearray(saved.read_bytes())
    with h5py.File(saved) as file:
        content[file["posterior/theta"].id.get_offset()] ^= 1
    saved.write_bytes(content)
    with pytest.raises(cb.InputError, match="damaged"):
        cb.load(saved)


def test_damage_anywhere_is_refused_or_harmless(tmp_path):
    rng = np.random.default_rng(0)
    draws = cb.Draws({"mu": rng.normal(size=(2, 20))}, {"diverging": rng.random((2, 20)) < 0.5})
    path = write_archive(draws, tmp_path / "draws.nc")
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    refused = 0
    for position in rng.choice(np.flatnonzero(whole), 300):
        damaged = whole.copy()
        damaged[position : position + rng.choice([1, 8, 200])] = rng.choice([0, 255, rng.integers(256)])
        path.write_bytes(damaged)
        try:
            loaded = cb.load(path)
        except cb.InputError:
            refused += 1
        else:
            assert_same(loaded, draws)
    assert refused > 100


def test_draws_that_hdf5_has_lost_are_not_read_as_zeros(saved):
    with h5py.File(saved, "r+") as file:
        del file["posterior/mu"]
        file.create_dataset("posterior/mu", (2, 500), "f8")
    with pytest.raises(cb.InputError, match="damaged"):
        cb.load(saved)


def test_foreign_and_missing_files_say_so(tmp_path, draws):
    draws.to_datatree().to_netcdf(tmp_path / "arviz.nc", engine="h5netcdf")
    (tmp_path / "fit.pkl").write_bytes(pickle.dumps(draws))
    (tmp_path / "empty.nc").touch()
    expected = {"arviz.nc": "read_draws", "fit.pkl": "not a netCDF", "empty.nc": "not a netCDF", "no.nc": "No such"}
    for name, message in expected.items():
        with pytest.raises(cb.InputError, match=message):
            cb.load(tmp_path / name)


def test_a_failed_save_leaves_the_old_file(saved, draws):
    with pytest.raises(cb.InputError, match="function cannot be saved"):
        write_archive(holding(lambda: 0), saved)
    assert_same(draws, cb.load(saved))
    assert list(saved.parent.iterdir()) == [saved]
