"""PyMC models. The observations become shared variables, so nutpie compiles once and each fit swaps the data."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from calibrant.adapters.portable import portable_pipeline, require_packages
from calibrant.adapters.sampling import Settings, draw_seed, rankable
from calibrant.core.arrays import Array
from calibrant.core.draws import Draws
from calibrant.core.errors import InputError, listing, require_choice
from calibrant.core.pipeline import Pipeline

_STATS = {"diverging": "diverging", "energy": "energy", "reached_max_tree_depth": "maxdepth_reached"}
_TRANSFORM_TRIALS = 200


def from_pymc(
    model: Any,
    *,
    deterministics: Sequence[str] = (),
    n_chains: int = 4,
    n_draws: int = 1000,
    n_warmup: int = 400,
    target_accept: float = 0.8,
) -> Pipeline:
    """A pipeline that simulates from a PyMC model and fits it with nutpie.

    Args:
        model: A ``pymc.Model`` with observed variables. Only their shapes matter; covariates stay as they are.
            It is copied, and never changed.
        deterministics: Names of ``Deterministic`` variables to rank beside the free ones.
        n_chains: Chains in each fit.
        n_draws: Draws in each chain.
        n_warmup: Tuning steps in each chain.
        target_accept: The acceptance rate that the step size is tuned to.

    Returns:
        A pipeline whose data map the names of the observed variables to arrays.

    Raises:
        InputError: If the model cannot be simulated faithfully, or has discrete parameters.
    """
    require_packages("pymc", "pymc", "nutpie")
    import pymc as pm

    if not isinstance(model, pm.Model):
        raise InputError(f"from_pymc takes a pymc.Model, not {type(model).__name__}.")
    kept = [deterministics] if isinstance(deterministics, str) else list(deterministics)
    for name in kept:
        require_choice("deterministics", name, [variable.name for variable in model.deterministics])
    _require_generative(model)
    return portable_pipeline(_PymcModel, model, kept, Settings(n_chains, n_draws, n_warmup, target_accept))


class _PymcModel:
    """Simulates, fits and scores its own copy of a model. The two slow compilations wait until they are needed."""

    def __init__(self, model: Any, deterministics: list[str], settings: Settings) -> None:
        import pytensor
        from pymc.model.transform.optimization import freeze_dims_and_data
        from pymc.pytensorf import collect_default_updates

        self.model = model = freeze_dims_and_data(model)
        self.settings = settings
        self.free = [variable.name for variable in model.free_RVs]
        self.ranked = self.free + deterministics
        self.observed = [variable.name for variable in model.observed_RVs]
        for variable in model.observed_RVs:
            values = model.rvs_to_values[variable].eval(mode="FAST_COMPILE").astype(variable.dtype)
            slot = pytensor.shared(values, name=_slot_name(variable.name), shape=values.shape)
            model.rvs_to_values[variable], model.values_to_rvs[slot] = slot, variable

        outputs = [_tensor(model[name]) for name in self.ranked + self.observed]
        updates = collect_default_updates(outputs)
        self.generators = list(updates)
        # One call per simulation does not repay compilation.
        self.draw = pytensor.function([], outputs, updates=updates, mode="FAST_COMPILE")
        try:
            self.simulate(np.random.default_rng(0))
        except NotImplementedError as error:
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"The model cannot be simulated: {reason}. Give every variable a proper distribution that can be "
                "drawn from."
            ) from error
        _require_whole_support(model)

    def simulate(self, rng: np.random.Generator) -> tuple[dict[str, Array], dict[str, Array]]:
        for generator in self.generators:
            generator.set_value(np.random.default_rng(rng.integers(2**63)), borrow=True)
        values = self.draw()
        truth = rankable(dict(zip(self.ranked, values, strict=False)))
        return truth, dict(zip(self.observed, map(np.array, values[len(truth) :]), strict=True))

    def fit(self, data: Mapping[str, Array], rng: np.random.Generator) -> Draws:
        import nutpie

        settings = self.settings
        # The raw trace is Arrow batches: building a DataTree would cost as much as a small fit.
        batches, stats = nutpie.sample(
            self._sampler.with_data(**{_slot_name(name): data[name] for name in self.observed}),
            chains=settings.n_chains,
            draws=settings.n_draws,
            tune=settings.n_warmup,
            target_accept=settings.target_accept,
            cores=1,
            seed=draw_seed(rng),
            progress_bar=False,
            return_raw_trace=True,
        ).get_arrow_trace()
        # nutpie hands back a short trace, not an error, after Ctrl-C.
        if [batch.num_rows for batch in batches] != [settings.n_warmup + settings.n_draws] * settings.n_chains:
            raise KeyboardInterrupt
        variables = {name: self._kept(batches, name, self._sampler.shapes[name]) for name in self.ranked}
        return Draws(rankable(variables), {ours: self._kept(stats, theirs, ()) for ours, theirs in _STATS.items()})

    def log_likelihood(self, params: Mapping[str, Any], data: Mapping[str, Array]) -> float:
        values = [params[name] for name in self.free] + [data[name] for name in self.observed]
        score, dtypes = self._score
        return float(score(*map(np.asarray, values, dtypes)))

    def _kept(self, batches: Sequence[Any], name: str, shape: tuple[int, ...]) -> Array:
        import pyarrow as pa

        columns = [pa.array(batch.column(name))[self.settings.n_warmup :] for batch in batches]
        flat = [column.flatten() if pa.types.is_nested(column.type) else column for column in columns]
        return np.stack([column.to_numpy(zero_copy_only=False).reshape(-1, *shape) for column in flat])

    @cached_property
    def _sampler(self) -> Any:
        import nutpie
        import pytensor

        # With fastmath, fresh and cached code round differently. NUTS amplifies that, and a seed would not repeat.
        with pytensor.config.change_flags(numba__fastmath=False):
            return nutpie.compile_pymc_model(self.model, var_names=self.ranked, freeze_model=False)

    @cached_property
    def _score(self) -> tuple[Any, list[str]]:
        """The log-likelihood as a function of every variable on its own scale, and the types that it takes."""
        from pymc.logprob import conditional_logp
        from pymc.pytensorf import compile

        values = {name: self.model[name].type() for name in self.free + self.observed}
        terms = conditional_logp({self.model[name]: value for name, value in values.items()})
        total = sum(_tensor(terms[values[name]]).sum() for name in self.observed)
        score = compile(list(values.values()), total, on_unused_input="ignore")
        return score, [value.dtype for value in values.values()]


def _slot_name(observed: str) -> str:
    return f"{observed} (simulated)"


def _tensor(variable: Any) -> Any:
    """A variable of ``pymc.dims`` without its labels."""
    return getattr(variable, "values", variable)


def _require_generative(model: Any) -> None:
    import pymc as pm
    from pymc.variational.minibatch_rv import MinibatchRandomVariable

    if not model.observed_RVs or not model.free_RVs:
        raise InputError(
            "The model needs at least one free and one observed variable. Pass observed= any values of the right shape."
        )
    flat = (pm.Flat, pm.HalfFlat)
    faults = {
        "a Potential changes the density but not the simulated data. Write it as a distribution": model.potentials,
        "a flat prior cannot be drawn from. Use a proper prior": [
            variable for variable in model.free_RVs if isinstance(variable.owner.op, flat)
        ],
        "a likelihood scaled by total_size is not that of the simulated data. Use all the data": [
            variable for variable in model.observed_RVs if isinstance(variable.owner.op, MinibatchRandomVariable)
        ],
        "NUTS cannot sample a discrete parameter. Marginalise it, or write the fit function yourself": [
            variable for variable in model.free_RVs if not variable.dtype.startswith("float")
        ],
    }
    for reason, variables in faults.items():
        if variables:
            raise InputError(f"Cannot calibrate {listing(repr(variable.name) for variable in variables)}: {reason}.")


def _require_whole_support(model: Any) -> None:
    """Refuse a transform, such as ``ordered``, that holds the sampler to a part of the prior."""
    import pymc as pm
    from pymc.distributions.transforms import _default_transform

    for variable in model.free_RVs:
        transform, inputs = model.rvs_to_transforms[variable], variable.owner.inputs
        if transform is None or type(transform) is type(_default_transform(variable.owner.op, variable)):
            continue
        restored = transform.backward(transform.forward(variable, *inputs), *inputs)
        with np.errstate(all="ignore"):
            pair = pm.draw([variable, restored], _TRANSFORM_TRIALS, random_seed=0, mode="FAST_COMPILE")
        if not np.allclose(*pair):
            raise InputError(
                f"Cannot calibrate {variable.name!r}: its transform constrains the sampler but not the simulated "
                "values. Build the constraint into the prior, as Truncated or a sum of positive steps does."
            )
