import sqlite3
from contextlib import closing

import pytest

import calibrant as cb
from calibrant.calibration.store import open_store
from tests.calibration.pipelines import fit, log_likelihood, normal_fit, simulate


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs" / "sbc.db"


def test_a_run_extends_with_the_stored_seed_and_repeats_only_one_fit(store):
    calls = []

    def counting(y, rng):
        calls.append(y)
        return fit(y, rng)

    first = cb.sbc(simulate, counting, log_likelihood, n_sims=20, store=store)
    longer = cb.sbc(simulate, counting, log_likelihood, n_sims=30, store=store)
    assert len(calls) == 31
    assert longer.to_json() == cb.sbc(simulate, fit, log_likelihood, n_sims=30, rng=first.seed).to_json()
    assert cb.sbc(simulate, counting, log_likelihood, n_sims=20, store=store).ranks.equals(first.ranks)


def test_a_fixed_fit_never_gets_the_old_verdict(store):
    old = cb.sbc(simulate, normal_fit(width=0.5), n_sims=60, store=store, rng=0)
    with pytest.raises(cb.InputError, match="now comes out differently"):
        cb.sbc(simulate, fit, n_sims=60, store=store)
    assert cb.sbc(simulate, normal_fit(width=0.5), n_sims=60, store=store).ranks.equals(old.ranks)


def test_a_repair_that_spares_the_most_extreme_simulation_is_noticed_too(store):
    def buggy(y, rng):
        return normal_fit(bias=10 if y > 1 else 0, width=3 if y < 1 else 1)(y, rng)

    def half_repaired(y, rng):
        return normal_fit(bias=10 if y > 1 else 0)(y, rng)

    assert cb.sbc(simulate, buggy, n_sims=100, store=store, rng=0).verdict == "fail"
    with pytest.raises(cb.InputError, match="now comes out differently"):
        cb.sbc(simulate, half_repaired, n_sims=100, store=store)


def test_failures_are_stored_and_tried_again(store):
    broken = cb.sbc(simulate, lambda y, rng: 1 / 0 if y > 1 else fit(y, rng), n_sims=40, store=store, rng=0)
    with closing(sqlite3.connect(store)) as connection:
        count = connection.execute("SELECT count(*) FROM simulations WHERE details LIKE '%ZeroDivision%'").fetchone()[0]
    assert count == len(broken.failures) > 0
    assert cb.sbc(simulate, fit, n_sims=40, store=store).ranks.equals(cb.sbc(simulate, fit, n_sims=40, rng=0).ranks)


def test_an_early_stop_is_the_same_when_resumed(store):
    first, again = (cb.sbc(simulate, normal_fit(width=0.4), stop_early=True, store=store, rng=0) for _ in range(2))
    assert again.ending == "stopped early"
    assert again.ranks.equals(first.ranks)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"rng": 1}, "rng=0"), ({"n_draws": 49}, "n_draws=99"), ({"log_likelihood": log_likelihood}, "differently")],
)
def test_other_settings_are_refused(store, change, message):
    cb.sbc(simulate, fit, n_sims=5, store=store, rng=0)
    with pytest.raises(cb.InputError, match=message):
        cb.sbc(simulate, fit, n_sims=5, store=store, **change)


def test_other_files_are_left_as_they_are(tmp_path):
    text, database = tmp_path / "notes.txt", tmp_path / "other.db"
    text.write_text("my notes")
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("CREATE TABLE mine (x)")
    for path in (text, database):
        before = path.read_bytes()
        with pytest.raises(cb.InputError, match=path.name):
            cb.sbc(simulate, fit, n_sims=5, store=path)
        assert path.read_bytes() == before


def test_two_runs_cannot_share_a_store(store):
    with open_store(store), pytest.raises(cb.InputError, match="Another run"):
        cb.sbc(simulate, fit, n_sims=5, store=store)
