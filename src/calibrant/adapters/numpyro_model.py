"""NumPyro models. A whole fit, warm-up included, is one compiled function of a key and the data."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from calibrant.adapters.portable import portable_pipeline, require_packages
from calibrant.adapters.sampling import Settings, draw_seed, rankable
from calibrant.core.arrays import Array
from calibrant.core.draws import Draws
from calibrant.core.errors import InputError, require_choice
from calibrant.core.pipeline import Pipeline

_MAX_TREE_DEPTH = 10


def from_numpyro(
    model: Callable[..., Any],
    data: Mapping[str, Any] | None = None,
    *,
    observed: Sequence[str] = (),
    deterministics: Sequence[str] = (),
    n_chains: int = 4,
    n_draws: int = 1000,
    n_warmup: int = 400,
    target_accept: float = 0.8,
) -> Pipeline:
    """A pipeline that simulates from a NumPyro model and fits it with NumPyro's NUTS.

    Args:
        model: The model function.
        data: Its arguments by name, as for ``MCMC.run``. Of the observations only the shapes matter; covariates
            stay as they are.
        observed: Names of sites that are data, although ``data`` gives them no value.
        deterministics: Names of ``deterministic`` sites to rank beside the latent ones.
        n_chains: Chains in each fit.
        n_draws: Draws in each chain.
        n_warmup: Tuning steps in each chain.
        target_accept: The acceptance rate that the step size is tuned to.

    Returns:
        A pipeline whose data map the names of the observed sites to arrays.

    Raises:
        InputError: If the model cannot be simulated faithfully, or has discrete parameters.
    """
    require_packages("numpyro", "numpyro")
    import jax

    if not callable(model) or not isinstance(data, Mapping | None):
        raise InputError("from_numpyro takes the model function, and then a dict of its arguments by name.")
    arguments = jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf, dict(data or {}))
    names = [[given] if isinstance(given, str) else list(given) for given in (observed, deterministics)]
    settings = Settings(n_chains, n_draws, n_warmup, target_accept)
    return portable_pipeline(_NumpyroModel, model, arguments, *names, settings, jax.config.jax_enable_x64)


class _NumpyroModel:
    """Simulates, fits and scores a model, in the precision that was set where the pipeline was made."""

    def __init__(
        self,
        model: Callable[..., Any],
        arguments: dict[str, Any],
        observed: list[str],
        deterministics: list[str],
        settings: Settings,
        double: bool,
    ) -> None:
        import jax
        from numpyro import handlers

        self.settings, self.precision = settings, partial(jax.enable_x64, double)
        with self.precision():
            arguments = jax.tree.map(lambda leaf: jax.numpy.asarray(leaf) if _is_numeric(leaf) else leaf, arguments)
            self.model = partial(model, **arguments)
            try:
                sites = handlers.trace(handlers.seed(_with_handler(_require_generative, self.model), 0)).get_trace()
            except (TypeError, NotImplementedError) as error:
                raise InputError(
                    f"The model cannot be simulated: {error!r}. Check that data names each of its arguments, and "
                    "that every distribution can be drawn from."
                ) from error
        random = {name: site for name, site in sites.items() if site["type"] == "sample"}
        for name in observed:
            require_choice("observed", name, list(random))
        for name in deterministics:
            require_choice("deterministics", name, [key for key in sites if sites[key]["type"] == "deterministic"])
        self.observed = [name for name, site in random.items() if site["is_observed"] or name in observed]
        self.latent = [name for name in random if name not in self.observed]
        self.ranked = self.latent + deterministics
        if not self.observed or not self.latent:
            raise InputError(
                "The model needs at least one latent and one observed site. Put observations of the right shape in "
                "data, or name their sites in observed."
            )
        for name in self.latent:
            if random[name]["fn"].support.is_discrete:
                _refuse(name, "NUTS cannot sample a discrete parameter. Marginalise it, or list it in observed")
        self._draw, self._score, self._chain = map(jax.jit, (self._drawn, self._scored, self._one_chain))

    def simulate(self, rng: np.random.Generator) -> tuple[dict[str, Array], dict[str, Array]]:
        with self.precision():
            values = self._draw(draw_seed(rng))
        truth = rankable({name: values[name] for name in self.ranked})
        return truth, {name: np.array(values[name]) for name in self.observed}

    def fit(self, data: Mapping[str, Array], rng: np.random.Generator) -> Draws:
        import jax

        with self.precision():
            chains = [self._chain(draw_seed(rng), dict(data)) for _ in range(self.settings.n_chains)]
        variables, stats = jax.tree.map(lambda *parts: np.stack(parts), *chains)
        return Draws(rankable({name: variables[name] for name in self.ranked}), stats)

    def log_likelihood(self, params: Mapping[str, Any], data: Mapping[str, Array]) -> float:
        with self.precision():
            return float(self._score({name: params[name] for name in self.latent}, dict(data)))

    def _drawn(self, seed: Any) -> dict[str, Any]:
        import jax
        from numpyro import handlers

        unobserved = _with_handler(_forget_observation, self.model)
        sites = handlers.trace(handlers.seed(unobserved, jax.random.key(seed))).get_trace()
        return {name: sites[name]["value"] for name in self.ranked + self.observed}

    def _scored(self, params: dict[str, Any], data: dict[str, Any]) -> Any:
        from numpyro import handlers

        sites = handlers.trace(handlers.seed(handlers.condition(self.model, params | data), 0)).get_trace()
        return sum(sites[name]["fn"].log_prob(sites[name]["value"]).sum() for name in self.observed)

    def _one_chain(self, seed: Any, data: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        import jax
        from numpyro import handlers, infer

        settings = self.settings
        kernel = infer.NUTS(
            handlers.condition(self.model, data),
            target_accept_prob=settings.target_accept,
            max_tree_depth=_MAX_TREE_DEPTH,
        )

        def step(state: Any, _: None) -> tuple[Any, Any]:
            state = kernel.sample(state, (), {})
            saturated = state.num_steps >= 2**_MAX_TREE_DEPTH - 1
            stats = {"diverging": state.diverging, "energy": state.energy, "reached_max_tree_depth": saturated}
            return state, (state.z, stats)

        start = kernel.init(jax.random.key(seed), settings.n_warmup, None, (), {})
        _, steps = jax.lax.scan(step, start, length=settings.n_warmup + settings.n_draws)
        positions, stats = jax.tree.map(lambda values: values[settings.n_warmup :], steps)
        variables = jax.vmap(kernel.postprocess_fn((), {}))(positions)
        return {name: variables[name] for name in self.ranked}, stats


def _is_numeric(leaf: object) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf"


def _with_handler(process: Callable[[dict[str, Any]], None], model: Callable[..., Any]) -> Any:
    """The model, with ``process`` applied to each of its sample sites before a value is drawn."""
    from numpyro.primitives import Messenger

    handler = Messenger(model)
    handler.process_message = lambda site: process(site) if site["type"] == "sample" else None
    return handler


def _forget_observation(site: dict[str, Any]) -> None:
    if site["is_observed"]:
        # Without a plate, one distribution is broadcast over all the observations, and each needs a draw.
        shape = np.shape(site["value"])
        batch = np.broadcast_shapes(site["fn"].batch_shape, shape[: len(shape) - site["fn"].event_dim])
        site.update(fn=site["fn"].expand(batch), value=None, is_observed=False)


def _require_generative(site: dict[str, Any]) -> None:
    from numpyro import distributions

    name, layers = site["name"], [site["fn"]]
    while hasattr(layers[-1], "base_dist"):
        layers.append(layers[-1].base_dist)
    if isinstance(layers[-1], distributions.Unit):
        _refuse(name, "a factor changes the density but not the simulated data. Write it as a distribution")
    masked = any(isinstance(layer, distributions.MaskedDistribution) for layer in layers)
    if isinstance(layers[-1], distributions.ImproperUniform) or (masked and not site["is_observed"]):
        _refuse(name, "a flat or masked prior cannot be drawn from. Use a proper prior")
    if site["scale"] is not None and np.any(np.asarray(site["scale"]) != 1):
        _refuse(name, "a scaled or subsampled density is not that of the simulated data. Use all the data")
    if not site["is_observed"]:
        return
    if site.get("_control_flow_done"):
        _refuse(name, "it is observed inside scan or cond. Give it no value, and list it in observed")
    shape = np.shape(site["value"])
    if np.broadcast_shapes(shape, site["fn"].shape()) != shape:
        _refuse(name, f"its distribution has shape {site['fn'].shape()}, so observations of shape {shape} count twice")


def _refuse(name: str, reason: str) -> None:
    raise InputError(f"Cannot calibrate {name!r}: {reason}.")
