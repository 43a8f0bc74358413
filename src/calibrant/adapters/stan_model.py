"""Stan programs. A program holds a density but no simulator, so the user supplies one."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from calibrant.adapters.portable import portable_pipeline, require_packages
from calibrant.adapters.sampling import Settings, draw_seed, rankable
from calibrant.core.arrays import Array
from calibrant.core.draws import Draws
from calibrant.core.errors import InputError, listing, require_choice
from calibrant.core.pipeline import LogLikelihood, Pipeline, Simulate

_POINTWISE = "log_lik"  # the name that loo and ArviZ have made usual
_MAX_TREE_DEPTH = 10


def from_stan(
    model: Any,
    simulate: Simulate,
    log_likelihood: LogLikelihood | None = None,
    *,
    n_chains: int = 4,
    n_draws: int = 1000,
    n_warmup: int = 1000,
    target_accept: float = 0.8,
) -> Pipeline:
    """A pipeline that fits a Stan program, through CmdStanPy, to the data of your simulator.

    Args:
        model: The path of a ``.stan`` file, or a ``CmdStanModel``.
        simulate: ``simulate(rng) -> (truth, data)``. The truth has the program's names, and the data are a dict
            for its ``data`` block.
        log_likelihood: ``log_likelihood(params, data) -> float``. Without it, the sum of the program's generated
            quantity ``log_lik`` is ranked under that name, if there is one.
        n_chains: Chains in each fit.
        n_draws: Draws in each chain.
        n_warmup: Tuning steps in each chain.
        target_accept: Stan's ``adapt_delta``.

    Raises:
        InputError: If the program does not compile, or the simulator's names are not the program's.
    """
    require_packages("stan", "cmdstanpy")
    import cmdstanpy

    settings = Settings(n_chains, n_draws, n_warmup, target_accept)
    if isinstance(model, str | os.PathLike):
        try:
            with cmdstanpy.disable_logging():
                model = cmdstanpy.CmdStanModel(stan_file=Path(model).expanduser())
        except (ValueError, RuntimeError) as error:
            raise InputError(f"Cannot compile {model}: {error}") from error
    if not isinstance(model, cmdstanpy.CmdStanModel) or not model.stan_file:
        raise InputError("from_stan takes the path of a .stan file, or a CmdStanModel that was built from one.")

    match simulate(np.random.default_rng(0)):
        case (Mapping() as truth, Mapping() as data):
            declared = model.src_info()
        case _:
            raise InputError("simulate must return (truth, data): two dicts, with the program's names.")
    outputs = [name for block in ("parameters", "transformed parameters") for name in declared[block]]
    for name in truth:
        require_choice("the simulated parameter", name, [*outputs, *declared["generated quantities"]])
    if absent := [name for name in declared["inputs"] if name not in data]:
        raise InputError(f"The simulated data lack {listing(map(repr, absent))}, which the data block declares.")
    scored = log_likelihood is None and _POINTWISE in declared["generated quantities"] and _POINTWISE not in truth
    if scored and (absent := [name for name in declared["parameters"] if name not in truth]):
        raise InputError(
            f"{_POINTWISE} needs the true value of every parameter. Return {listing(map(repr, absent))} from simulate "
            "too, or pass log_likelihood."
        )
    pipeline = portable_pipeline(_StanModel, model, simulate, list(truth), scored, settings)
    return pipeline._replace(log_likelihood=log_likelihood)


class _StanModel:
    """Runs a compiled program. Stan scores the truth and the draws itself, since each call costs a process."""

    def __init__(self, model: Any, simulate: Simulate, ranked: list[str], scored: bool, settings: Settings) -> None:
        self.model, self.simulator, self.ranked, self.scored, self.settings = model, simulate, ranked, scored, settings

    def simulate(self, rng: np.random.Generator) -> tuple[dict[str, Array], Any]:
        truth, data = self.simulator(rng)
        if self.scored:
            at_truth = self._run(data, [], chains=1, inits=dict(truth), fixed_param=True, iter_sampling=1, seed=1)
            truth = {**truth, _POINTWISE: at_truth[_POINTWISE][0, 0]}
        return rankable(truth), data

    def fit(self, data: Mapping[str, Any], rng: np.random.Generator) -> Draws:
        settings = self.settings
        values = self._run(
            data,
            self.ranked,
            chains=settings.n_chains,
            iter_sampling=settings.n_draws,
            iter_warmup=settings.n_warmup,
            adapt_delta=settings.target_accept,
            max_treedepth=_MAX_TREE_DEPTH,
            seed=draw_seed(rng),
        )
        stats = {
            "diverging": values["divergent__"] > 0,
            "energy": values["energy__"],
            "reached_max_tree_depth": values["treedepth__"] >= _MAX_TREE_DEPTH,
        }
        return Draws(rankable({name: array for name, array in values.items() if not name.endswith("__")}), stats)

    def _run(self, data: Mapping[str, Any], names: list[str], **options: Any) -> dict[str, Array]:
        """The named variables, the summed log-likelihood and the sampler's columns, each ``(chain, draw, ...)``."""
        import cmdstanpy

        with tempfile.TemporaryDirectory() as folder, cmdstanpy.disable_logging():
            run = self.model.sample(
                dict(data), output_dir=folder, parallel_chains=1, show_progress=False, sig_figs=17, **options
            )
            table = run.draws().swapaxes(0, 1)
        columns = run.metadata.stan_vars
        values = {name: columns[name].extract_reshape(table) for name in names}
        if self.scored:
            values[_POINTWISE] = columns[_POINTWISE].extract_reshape(table).reshape(*table.shape[:2], -1).sum(axis=2)
        return values | {name: column.extract_reshape(table) for name, column in run.metadata.method_vars.items()}
