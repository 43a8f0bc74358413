"""The model that a script defines, for ``calibrant sbc FILE.py``. No tool is imported that the script did not."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from calibrant.adapters.numpyro_model import from_numpyro
from calibrant.adapters.pymc_model import from_pymc
from calibrant.adapters.stan_model import from_stan
from calibrant.core.errors import InputError, listing
from calibrant.core.pipeline import Pipeline


def pipeline_from_namespace(namespace: Mapping[str, Any]) -> Pipeline | None:
    """The pipeline for a script's model, or None if it has none.

    The model is the variable ``model``, or else the script's only PyMC or CmdStanPy model. A NumPyro function takes
    its arguments from ``data`` and ``observed``. A Stan program, or its path, takes ``simulate``.
    """
    name = "model" if "model" in namespace else _only_model(namespace)
    model = namespace[name] if name else None
    if isinstance(model, _model_class("pymc", "Model")):
        return from_pymc(model)
    if isinstance(model, str | os.PathLike) and Path(model).suffix == ".stan":
        beside_script = Path(namespace.get("__file__", "")).parent / model
        return from_stan(beside_script if beside_script.exists() else model, *_stan_functions(namespace))
    if isinstance(model, _model_class("cmdstanpy", "CmdStanModel")):
        return from_stan(model, *_stan_functions(namespace))
    if callable(model) and not inspect.isclass(model) and "numpyro" in sys.modules:
        return from_numpyro(model, namespace.get("data"), observed=namespace.get("observed", ()))
    return None


def _model_class(package: str, name: str) -> Any:
    """The class, or, if its package is not loaded, a stand-in of which nothing is an instance."""
    return getattr(sys.modules.get(package), name, ())


def _only_model(namespace: Mapping[str, Any]) -> str | None:
    classes = (_model_class("pymc", "Model"), _model_class("cmdstanpy", "CmdStanModel"))
    names = list({id(value): name for name, value in namespace.items() if isinstance(value, classes)}.values())
    if len(names) > 1:
        raise InputError(f"The file defines the models {listing(map(repr, names))}. Name one of them 'model'.")
    return names[0] if names else None


def _stan_functions(namespace: Mapping[str, Any]) -> tuple[Callable[..., Any], Callable[..., Any] | None]:
    if not callable(namespace.get("simulate")):
        raise InputError("A Stan program cannot simulate itself. Define simulate(rng) -> (truth, data) in the file.")
    return namespace["simulate"], namespace.get("log_likelihood")
