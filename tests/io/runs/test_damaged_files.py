"""A file with bytes or lines changed at random gives a diagnosis or an ``InputError``, and nothing else."""

import gc

import numpy as np
import pandas as pd
import pytest

import calibrant as cb

RNG = np.random.default_rng(0)
DRAWS = cb.Draws(
    {"mu": RNG.normal(size=(2, 8)), "m": RNG.normal(size=(2, 8, 2))}, {"diverging": RNG.random((2, 8)) < 0.2}
)
STAN = """\
# stan_version_major = 2
# method = sample
#     num_samples = 8
#     num_warmup = 2
#     save_warmup = true
#     thin = 1
#     max_depth = 10
lp__,treedepth__,divergent__,energy__,mu,m.1,m.2
{}# Adaptation terminated
{}#  Elapsed Time: 1 seconds (Warm-up)
"""
WORDS = [
    b"",
    b",",
    b"\n",
    b"#",
    b'"',
    b"\0",
    b"\xff",
    b"nan",
    b"-inf",
    b"1e999",
    b"9" * 30,
    b"x",
    b"[",
    b".",
    b"__",
    b"0",
]


def wide():
    chain, draw = np.indices((2, 8)).reshape(2, -1)
    m, diverging = DRAWS.pooled("m"), DRAWS.sample_stats["diverging"].ravel()
    columns = {"chain": chain, "draw": draw, "diverging": diverging, "m[0]": m[:, 0], "m[1]": m[:, 1]}
    return pd.DataFrame(columns).round(2)


def write_stan(path):
    rows = [
        f"{-a:.2f},3,0,{b:.2f},{c:.2f},{a * b:.2f},{b * c:.2f}\n"
        for a, b, c in np.random.default_rng(1).random((10, 3))
    ]
    path.write_text(STAN.format("".join(rows[:2]), "".join(rows[2:])))


WRITERS = {
    "stan.csv": write_stan,
    "wide.csv": lambda path: wide().to_csv(path, index=False),
    "long.csv": lambda path: wide().melt(["chain", "draw", "diverging"]).to_csv(path, index=False),
    "run.npy": lambda path: np.save(path, DRAWS["m"]),
    "run.npz": lambda path: np.savez(path, **DRAWS),
    "small.npz": lambda path: np.savez_compressed(path, **DRAWS),
    "run.nc": lambda path: DRAWS.to_datatree().to_netcdf(path, engine="h5netcdf"),
}


def damaged(content, rng):
    place, lines = int(rng.integers(len(content))), content.split(b"\n")
    line, other = rng.integers(len(lines), size=2)
    match rng.integers(6):
        case 0:
            return content[:place]
        case 1:
            return content[:place] + WORDS[rng.integers(len(WORDS))] + content[place + rng.integers(5) :]
        case 2:
            return b"\n".join(lines[:line] + lines[other:])  # drops lines, or repeats them
        case 3:
            cells = lines[line].split(b",")
            cells[rng.integers(len(cells))] = WORDS[rng.integers(len(WORDS))]
            lines[line] = b",".join(cells)
            return b"\n".join(lines)
    return content[:place] + rng.bytes(1) + content[place + 1 :]


@pytest.mark.parametrize("n_trials", [20, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", WRITERS)
def test_damage_gives_a_result_or_a_message(tmp_path, name, n_trials):
    path, rng, messages = tmp_path / name, np.random.default_rng(n_trials), []
    WRITERS[name](path)
    assert cb.diagnose(path).n_draws == 8
    content = path.read_bytes()
    for trial in range(n_trials):
        path = tmp_path / f"{trial}-{name}"
        path.write_bytes(damaged(content, rng))
        try:
            cb.diagnose(path).to_json()
        except cb.InputError as error:
            messages.append(str(error).replace(str(path), "FILE"))
    assert messages
    assert [message for message in messages if "FILE" not in message] == []


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_damaged_root_group_prints_no_traceback(tmp_path):
    path = tmp_path / "run.nc"
    WRITERS["run.nc"](path)
    content = bytearray(path.read_bytes())
    content[content.index(b"OHDR") + 20] ^= 0xFF
    path.write_bytes(content)
    with pytest.raises(cb.InputError, match="damaged"):
        cb.diagnose(path)
    gc.collect()
