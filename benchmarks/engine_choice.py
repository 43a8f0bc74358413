"""Whether ``engine="auto"`` picks the fastest exact engine, on the cases that are checked against PyMC."""

import calibrant as cb
from benchmarks.harness import Race, Run, target, timed
from calibrant import population as pop
from calibrant.population.infer import EXACT_ENGINES
from tests.validation.references import analysis, largest_difference, stored_cases


@target()
def auto(run: Run) -> list[Race]:
    cases = list(stored_cases().items())
    return [_race(name, case, 1 if run.quick else 5) for name, case in cases[: 1 if run.quick else None]]


def _race(name, case, repeats):
    """Whole default fits, with their warm-up and checks, by the effective draws of their worst variable."""
    speeds = {}
    for engine in EXACT_ENGINES:

        def work(engine=engine):
            return pop.infer(**analysis(case), engine=engine, progress=False, rng=0)

        try:
            work()  # compile
        except cb.InputError:  # the engine cannot serve this model
            continue
        seconds, fit = timed(work, repeats)
        assert largest_difference(fit.draws, case["posterior"]) < 4.5
        speeds[engine] = float(fit.diagnosis.statistics["ess_bulk"].min()) / seconds
    picked = pop.infer(**analysis(case), progress=False, rng=0).engine
    note = ", ".join(f"{engine} {speed:,.0f}" for engine, speed in speeds.items())
    rival = max(speeds.keys() - {picked}, key=speeds.get)
    return Race(f"`auto` picks `{picked}`: {name}", speeds[picked], speeds[rival], "ESS/s", f"`{rival}`", 1.0, note)
