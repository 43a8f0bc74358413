"""Time calibrant beside its peers, and at small and large sizes. Prints Markdown tables."""

import argparse
import contextlib
import fnmatch
import importlib
import importlib.metadata
import json
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import ROWS, Race, Run, Scaling, Target, peak_bytes, timed

HEADERS = {
    Target: "| Work | calibrant | Peer | Advantage | Goal | Met | Note |\n|---|---|---|---|---|---|---|",
    Scaling: "| Work | Small | Large | Ten times large | Time ratio | Peak MB | Memory ratio |\n" + "|---" * 7 + "|",
}
THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
RESULT_MARK = "rows: "


def main() -> int:
    options = parse_options()
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if not module.name.startswith("_"):
            importlib.import_module(f"benchmarks.{module.name}")
    names = [name for name in ROWS if any(fnmatch.fnmatch(name, pattern) for pattern in options.rows)]
    if options.list:
        print("\n".join(names))
        return 0
    if options.here:
        print(f"\n{RESULT_MARK}{json.dumps([line for name in names for line in measure(name, options)])}")
        return 0
    print(f"Seed {options.seed}")
    failures = 0
    for kind in (Target, Scaling):
        chosen = [
            name for name in names if isinstance(ROWS[name], kind) and options.only in (None, kind.__name__.lower())
        ]
        if chosen:
            print(f"\n{HEADERS[kind]}")
        failures += sum(not run_apart(name, options) for name in chosen)
    return int(failures > 0)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", default=["*"], help="patterns such as 'population.*'")
    parser.add_argument("--list", action="store_true", help="name the rows and stop")
    parser.add_argument("--only", choices=["target", "scaling"], help="one kind of row")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that the rows run")
    parser.add_argument("--seed", type=int, default=int(np.random.default_rng().integers(10**6)))
    parser.add_argument("--superstats", metavar="PYTHON", help="an interpreter with superstats and calibrant")
    parser.add_argument("--here", action="store_true", help="run in this process, as a profiler needs")
    return parser.parse_args()


def run_apart(name: str, options: argparse.Namespace) -> bool:
    """Run one row in a fresh process, print its lines, and say whether it ran."""
    row = ROWS[name]
    python = options.superstats if getattr(row, "environment", "") == "superstats" else sys.executable
    if python is None:
        print(f"| {name} | not run: pass --superstats |")
        return True
    cores = getattr(row, "cores", 1)

    def pin() -> None:
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-cores:])

    command = [
        python,
        "-m",
        "benchmarks",
        name,
        "--here",
        f"--seed={options.seed}",
        *["--quick"] * options.quick,
    ]
    environment = os.environ | dict.fromkeys(THREAD_LIMITS, "1")
    done = subprocess.run(command, env=environment, preexec_fn=pin, capture_output=True, text=True)
    if done.returncode:
        print(f"| {name} | failed |\n{done.stderr[-2000:]}", flush=True)
        return False
    print("\n".join(json.loads(done.stdout.rpartition(RESULT_MARK)[2].splitlines()[0])), flush=True)
    return True


def measure(name: str, options: argparse.Namespace) -> list[str]:
    row, rng = ROWS[name], np.random.default_rng(options.seed)
    if isinstance(row, Scaling):
        return [scaling_line(name, row, rng, options.quick)]
    races = row.measure(Run(rng, options.quick))
    return [race_line(race) for race in ([races] if isinstance(races, Race) else races)]


def race_line(race: Race) -> str:
    peer = race.peer
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        peer += f" {importlib.metadata.version(peer)}"
    ours, theirs = (f"{figure(value)} {race.unit}" for value in (race.ours, race.theirs))
    met = "yes" if race.advantage >= race.goal else "**no**"
    cells = [race.work, ours, f"{peer}: {theirs}", f"{figure(race.advantage)}x", f"{race.goal:g}x", met, race.note]
    return f"| {' | '.join(cells)} |"


def scaling_line(name: str, row: Scaling, rng: np.random.Generator, quick: bool) -> str:
    small, large = row.sizes
    sizes = (small, small, small) if quick else (small, large // 10, large)
    row.prepare(small, rng)()  # compile
    seconds, memory, is_long = [], [], False
    for size in sizes:
        work = row.prepare(size, rng)
        time, used = timed(lambda work=work: peak_bytes(work))
        # The two large sizes are timed alike. Long work runs only this once, though tracing slows its Python.
        is_long = is_long if len(seconds) == 2 else time > 0.5
        seconds.append(time if is_long else timed(work, repeats=3)[0])
        memory.append(max(used, 1))
    cells = " | ".join(f"{size:,}: {figure(time)} s" for size, time in zip(sizes, seconds, strict=True))
    ratios = f"{seconds[2] / seconds[1]:.1f} | {figure(memory[2] / 1e6)} | {memory[2] / memory[1]:.1f}"
    return f"| {name} ({row.unit}) | {cells} | {ratios} |"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


if __name__ == "__main__":
    sys.exit(main())
