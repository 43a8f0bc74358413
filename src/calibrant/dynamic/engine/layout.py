"""Turn a prior, a model and a series into the engine's arrays, and the engine's output back into named draws."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from calibrant.core.arrays import Array, Floats, Ints
from calibrant.core.densities import unconstrain
from calibrant.core.distributions import Beta, Distribution, Normal
from calibrant.dynamic import markov
from calibrant.dynamic.engine import records
from calibrant.dynamic.engine.records import NO_LAW, Model, Point, Processes, Scratch, System, carve
from calibrant.dynamic.observations.base import Observation
from calibrant.dynamic.observations.series import Series
from calibrant.dynamic.prior import JointPrior
from calibrant.dynamic.recursion import form_of
from calibrant.dynamic.smooth import GaussianProcess, Polynomial
from calibrant.dynamic.transition import Hyper, Transition

_ONE_SD = (0.15865525393145707, 0.8413447460685429)
_KINDS = {
    markov.RandomWalk: records.WALK,
    markov.AutoRegression: records.AUTOREGRESSION,
    markov.OrnsteinUhlenbeck: records.REVERSION,
    markov.LevyFlight: records.STABLE,
}


class _Constant(NamedTuple):
    """A state that never moves: a shared parameter, a polynomial's coefficient or a process's mean."""

    name: str
    state: int
    mean: float
    sd: float
    law: int
    readout: Floats | float


class Record(NamedTuple):
    """Where a chain writes its draws."""

    paths: Floats  # (varying parameter, draw, step)
    firsts: Floats  # (draw, column): the values at step 0
    hypers: Floats  # (draw, hyperparameter)
    free: Floats  # (draw, inferred hyperparameter)
    constants: Floats  # (draw, constant): their noise
    changes: Ints  # (draw, Markov parameter): the last step with its last label
    tallies: Floats  # (draw, move, 3): tries, the sum of their chances of acceptance, and impossible ends
    log_weights: Floats  # (draw,), when annealing


class Layout:
    """One model of one series.

    Args:
        scales: Shared parameters to move with the hyperparameters, each with the power of it that every other
            parameter's information is proportional to.
    """

    def __init__(
        self, series: Series, prior: JointPrior, observation: Observation, scales: Mapping[str, Mapping[str, float]]
    ) -> None:
        self.prior, self.n_steps, self._columns = prior, len(series), observation.parameters
        self.scoring_work = observation.work
        self._template = [{**observation.defaults, **prior.fixed}.get(name, np.nan) for name in self._columns]
        self._elapsed = series.times - series.times[0]
        self._hypers: list[Hyper] = []
        self.places: dict[str, int] = {}  # the place of each inferred hyperparameter
        self._laws: list[Floats] = []
        self._rows: dict[str, list[Any]] = {key: [] for key in ("markov", "components", "entries", "noises", "runs")}
        self._owners: list[int] = []
        self._constants: list[_Constant] = []
        self._forms: list[Any] = []
        self.mixtures: dict[str, tuple[range, list[int]]] = {}  # its sticks, and each label's component
        self.label_hypers: set[int] = set()

        def rank(name: str) -> int:
            law = prior.parameters[name]
            return 0 if isinstance(law, markov.Markov) else 1 if isinstance(law, GaussianProcess) else 2

        self.names = sorted([*prior.varying, *(name for name in prior.shared if name not in scales)], key=rank)
        free_laws = [self._add(index, name, prior.parameters[name]) for index, name in enumerate(self.names)]
        scale_rows = [(self._hyper(prior.shared[name], name), self._columns.index(name)) for name in scales]

        inferred = {i: hyper for i, hyper in enumerate(self._hypers) if isinstance(hyper, Distribution)}
        laws = [*self._laws, *(_law_row(law, True) for law in inferred.values())]
        gaps, gap_index = np.unique(np.diff(series.times), return_inverse=True)
        noisy = [(constant.state, constant.state + 1) for constant in self._constants if constant.sd]
        self.model = Model(
            routines=records.Routines(),
            likelihood=observation.likelihood(series),
            gaps=np.append(np.inf, gaps),
            gap_index=np.append(0, gap_index + 1).astype(np.int64),
            laws=np.array(laws).reshape(-1, 9),
            inferred=np.array(list(inferred), dtype=np.int64),
            parameters=_table(list(zip(map(self._columns.index, self.names), free_laws, strict=True)), 2),
            links=np.array([_link_row(prior.parameters[name]) for name in self.names]).reshape(-1, 4),
            owners=np.array(self._owners, dtype=np.int64),
            noises=_table(noisy + self._rows["noises"], 2),
            n_constants=len(noisy),
            entries=_table(self._rows["entries"], 2),
            markov=_table(self._rows["markov"], 3),
            components=_table(self._rows["components"], 7),
            scales=_table(scale_rows, 2),
            powers=np.array([[powers[name] for name in self.names] for powers in scales.values()]).reshape(
                len(scales), len(self.names)
            ),
        )
        self.hyper_laws = self.model.laws[len(self._laws) :]
        self.n_noises = len(noisy) + self.n_steps * len(self._rows["noises"])

    @property
    def switches(self) -> bool:
        """Whether any step has a label or a scale to infer."""
        return bool(np.any(self.model.markov[:, 2] != records.UNLABELLED))

    @property
    def moves_one_state(self) -> bool:
        """Whether one Markov parameter varies, and every other unknown is one number for the whole series."""
        model = self.model
        return len(model.markov) == 1 and len(self.names) == len(model.owners) == 1 + model.n_constants

    def _add(self, index: int, name: str, law: Any) -> int:
        """Lay out one parameter. Return the law whose free coordinate it moves on."""
        free_law, state = NO_LAW, len(self._owners)
        if isinstance(law, markov.Markov):
            free_law = self._add_markov(name, law)
            self._owners.append(index)
            self._rows["entries"].append((state, state))
            self._rows["noises"].append((state, state + 1))
        elif isinstance(law, GaussianProcess):
            self._add_process(index, name, law)
        elif isinstance(law, Polynomial):
            for power, (key, hyper) in enumerate(law.hyperparameters.items()):
                self._add_constant(index, f"{name}_{key}", hyper, (self._elapsed / law.time_scale) ** power)
        else:
            free_law = self._add_constant(index, name, law, 1.0, free=True)
        return free_law

    def _hyper(self, hyper: Hyper, name: str | None = None) -> int:
        if name is not None and isinstance(hyper, Distribution):
            self.places[name] = len(self._hypers)
        self._hypers.append(hyper)
        return len(self._hypers) - 1

    def _law(self, law: Distribution, free: bool) -> int:
        self._laws.append(_law_row(law, free and not isinstance(law, Normal)))
        return len(self._laws) - 1

    def _add_constant(self, owner: int, name: str, hyper: Hyper, readout: Floats | float, free: bool = False) -> int:
        state, law = len(self._owners), NO_LAW
        if isinstance(hyper, Distribution):
            law = self._law(hyper, free)
            mean, sd = self._laws[law][[records.LAW_MEAN, records.LAW_SD]]
            law = NO_LAW if isinstance(hyper, Normal) else law
        else:
            mean, sd = hyper, 0.0
        self._constants.append(_Constant(name, state, mean, sd, law, readout))
        self._owners.append(owner)
        self._rows["entries"].append((state, state))
        return law

    def _add_process(self, owner: int, name: str, process: GaussianProcess) -> None:
        form, state = form_of(process.kernel), len(self._owners)
        places = [self._hyper(hyper, f"{name}_{key}") for key, hyper in process.kernel.hyperparameters.items()]
        runs = []
        for part, rows in enumerate((form.factors, form.entries, form.left)):
            start = sum(len(earlier[part]) for earlier in self._forms)
            runs += [start, start + len(rows)]
        self._rows["runs"].append((*runs, places[0], len(self._rows["entries"]), state))
        self._forms.append(form)
        self._rows["entries"].extend((form.entries[:, :2] + state).tolist())
        self._rows["noises"].append((state, state + len(form.left)))
        self._owners += [owner] * len(form.left)
        if process.mean != 0.0:
            self._add_constant(owner, f"{name}_mean", process.mean, 1.0)

    def _add_markov(self, name: str, law: markov.Markov) -> int:
        piecewise, rows = isinstance(law, markov.Piecewise), self._rows["components"]
        one = self._hyper(1.0)
        if isinstance(law, markov.Mixture):
            sticks = [self._hyper(stick) for stick in _sticks(law)]
            self.label_hypers.update(sticks)
            named = zip(law.names, law.components, sticks, strict=True)
            groups = [self._components(f"{name}_{key}", part, sticks[0], own, False) for key, part, own in named]
            self.mixtures[name] = range(sticks[0], sticks[-1] + 1), [i for i, rows in enumerate(groups) for _ in rows]
            later = [row for group in groups for row in group]
        else:
            later = self._components(name, law, one, one, piecewise)
        first: tuple[int, ...]
        if isinstance(law.initial, Distribution):
            first = (records.FRESH, one, 0, 0, one, one, self._law(law.initial, piecewise))
        elif isinstance(law.initial, float):
            first = (records.FIXED, self._hyper(law.initial), 0, 0, one, one, NO_LAW)
        else:
            first = later[0]  # over an infinite gap, it reaches its stationary law
        labelling = records.LABELLED if len(later) > 1 else records.UNLABELLED
        if any(row[records.KIND] == records.STABLE for row in later):
            labelling = records.HEAVY_TAILED
        if isinstance(law, markov.ChangePoint):
            labelling = records.ONE_CHANGE
        self._rows["markov"].append((len(rows), len(rows) + 1 + len(later), labelling))
        rows += [first, *later]
        return first[records.LAW] if piecewise and not isinstance(law.initial, Normal) else NO_LAW

    def _components(self, prefix: str, law: Any, first_stick: int, own_stick: int, free: bool) -> list[tuple[int, ...]]:
        places = [self._hyper(hyper, f"{prefix}_{key}") for key, hyper in law.hyperparameters.items()]
        if not isinstance(law, markov.Piecewise):
            return [(_KINDS[type(law)], *[*places, 0][:3], first_stick, own_stick, NO_LAW)]
        self.label_hypers.update(places)
        chance = places[0] if places else NO_LAW  # a change point has no probability
        return [
            (records.STAY, chance, 0, 0, first_stick, own_stick, NO_LAW),
            (records.FRESH, chance, 0, 0, first_stick, own_stick, self._law(law.initial, free)),
        ]

    def new_processes(self) -> Processes:
        width = max((len(form.factors) for form in self._forms), default=1)

        def joined(part: int, columns: int) -> Ints:
            blocks = [np.pad(form[part], ((0, 0), (0, columns - form[part].shape[1]))) for form in self._forms]
            return np.concatenate([np.empty((0, columns), dtype=np.int64), *blocks])

        table = np.empty(max((form.table_size for form in self._forms), default=0))
        parts = joined(0, 4), joined(1, 2 + width), joined(2, width), joined(3, width)
        return Processes(self._elapsed, _table(self._rows["runs"], 9), *parts, table)

    def new_system(self) -> System:
        """A system with all that never changes filled in."""
        model, by_state = self.model, (self.n_steps, len(self._owners))
        shapes = {
            "totals": (2,),
            "free": (len(model.inferred),),
            "hypers": (len(self._hypers),),
            "factors": (len(self.names),),
            "table": (len(model.gaps), len(model.components), 4),
            "labels": (len(model.markov), self.n_steps),
            "tails": (len(model.markov), self.n_steps, 3),
            "matrix": (self.n_steps, len(model.entries)),
            **dict.fromkeys(("offset", "loading", "readout"), by_state),
            **dict.fromkeys(("laws", "mean", "sd"), (self.n_noises,)),
            "gain": (self.n_noises, len(self._owners)),
        }
        system = System(**carve(shapes, ("labels", "laws")))  # type: ignore[arg-type]
        system.hypers[:] = [hyper if isinstance(hyper, float) else np.nan for hyper in self._hypers]
        system.free[:] = self.hyper_laws[:, records.LAW_MEAN]
        system.labels[:] = model.markov[:, :1] + (np.arange(self.n_steps) > 0)
        system.tails[:] = system.matrix[:] = system.readout[:] = 1.0
        system.laws[:] = NO_LAW
        system.laws[: model.n_constants] = [constant.law for constant in self._constants if constant.sd]
        for _, state, mean, sd, _, readout in self._constants:
            system.offset[0, state], system.loading[0, state], system.readout[:, state] = mean, sd, readout
        return system

    def new_point(self) -> Point:
        shapes = {
            "total": (1,),
            **dict.fromkeys(("white", "noise"), (self.n_noises,)),
            "x": (self.n_steps, len(self.names)),
            "values": (self.n_steps, len(self._columns)),
            "scores": (self.n_steps,),
        }
        point = Point(**carve(shapes))
        point.values[:] = self._template
        return point

    def new_scratch(self) -> Scratch:
        n, size = self.n_steps, len(self._owners)
        shapes = (n, len(self._columns)), (n, len(self.names)), self.n_noises, (2, size, size), (2, size), (8, n + 1)
        return Scratch(*(np.zeros(shape) for shape in shapes))

    def new_record(self, n_draws: int, n_moves: int, paths: bool = True) -> Record:
        return Record(
            np.empty((len(self.prior.varying) * paths, n_draws, self.n_steps)),
            np.empty((n_draws, len(self._columns))),
            np.empty((n_draws, len(self._hypers))),
            np.empty((n_draws, len(self.model.inferred))),
            np.empty((n_draws, self.model.n_constants)),
            np.empty((n_draws, len(self.model.markov)), dtype=np.int64),
            np.zeros((n_draws, n_moves, 3)),
            np.zeros(n_draws),
        )

    def variables(self, record: Record) -> dict[str, Array]:
        """A record's draws under the prior's names, in the prior's order."""
        found: dict[str, Array] = {name: record.hypers[:, place] for name, place in self.places.items()}
        noisy = [constant for constant in self._constants if constant.sd]
        found |= {name: mean + sd * record.constants[:, i] for i, (name, _, mean, sd, _, _) in enumerate(noisy)}
        found |= {name: record.firsts[:, self._columns.index(name)] for name in self.prior.shared}
        for index, name in enumerate(self.names[: len(record.paths)]):
            found[name] = record.paths[index]
            if isinstance(self.prior.varying[name], markov.ChangePoint):
                found[f"{name}_step"] = record.changes[:, index]
        for name, (places, _) in self.mixtures.items():
            sticks = record.hypers[:, places]
            left = np.cumprod(np.insert(1 - sticks[:, :-1], 0, 1.0, axis=1), axis=1)
            found[f"{name}_mixture_weights"] = sticks * left
        return {name: found[name] for name in self._reported}

    @functools.cached_property
    def _reported(self) -> list[str]:
        hypers = [name for group in self.prior.hyper_param_groups.values() for name in group]
        return [*self.prior.varying, *hypers, *self.prior.shared]


def _table(rows: list[Any], width: int) -> Ints:
    return np.array(rows, dtype=np.int64).reshape(-1, width)


def _law_row(law: Distribution, free: bool) -> Floats:
    """A distribution, and the Gaussian that has the same central 68%."""
    with np.errstate(divide="ignore", over="ignore"):
        ends = law.quantile(_ONE_SD).tolist()
    low, high = (unconstrain(law.packed, end) if free else end for end in ends)
    if not math.isfinite(high - low):  # so much mass lies at an edge that a quantile rounds to it
        low, high = np.clip(np.nan_to_num([low, high]), -30, 30) + np.array([-1, 1]) * np.sign(law.packed[4])
    mean, sd = law.packed[3:5] if isinstance(law, Normal) and not free else ((low + high) / 2, (high - low) / 2)
    return np.append(law.packed, [mean, abs(sd), free])


def _link_row(law: Any) -> tuple[float, ...]:
    low, high = law.support
    bounds = law.limits if isinstance(law, Transition) else (-math.inf, math.inf)
    return (*bounds, *Transition(bounds=(low, high)).inner_limits)


def _sticks(mixture: markov.Mixture) -> list[Hyper]:
    """Each component's share of the weight that those before it have left."""
    shares = np.asarray(mixture.concentration if mixture.weights is None else mixture.weights).tolist()
    pairs = [(share, sum(shares[i + 1 :])) for i, share in enumerate(shares[:-1])]
    return [*(Beta(own, rest) if mixture.weights is None else own / (own + rest) for own, rest in pairs), 1.0]
