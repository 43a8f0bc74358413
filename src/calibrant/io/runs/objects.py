"""What samplers return in Python. Each is known by its methods, so that no sampler has to be installed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from calibrant.core.arrays import Array
from calibrant.core.draws import Draws
from calibrant.core.errors import InputError, listing
from calibrant.core.findings import Finding
from calibrant.io.runs.arrays import run_from_mapping
from calibrant.io.runs.run import Run
from calibrant.io.runs.sampler_stats import sampler_columns, standard_stats


def run_from_xarray(source: Any) -> Run:
    """Read a DataTree or InferenceData, as PyMC, nutpie and ArviZ return, or one Dataset or DataArray."""
    if not hasattr(source, "data_vars") and hasattr(source, "to_dataset") and not hasattr(source, "posterior"):
        source = source.to_dataset(name=source.name or "x")
    posterior = _group(source, "posterior")
    posterior = source if posterior is None else posterior
    variables = _labelled(posterior)
    if not variables:
        raise InputError(
            "There is no group 'posterior' with numbers along a dimension 'draw'. Name the dimensions 'chain' and "
            "'draw', and unstack them if they were combined."
        )
    stats = _labelled(_group(source, "sample_stats"))
    if posterior is source:
        stats |= {name: variables.pop(name) for name in sampler_columns(variables)}
    findings = []
    if skipped := [repr(name) for name in posterior.data_vars if str(name) not in variables | stats]:
        message = f"Variables that hold no draws were left out: {listing(skipped)}."
        findings.append(Finding("not-numbers", "not checked", message))
    draws = Draws(variables, standard_stats(stats), _labelled(_group(source, "warmup_posterior")))
    names = tuple(map(str, posterior["chain"].values)) if "chain" in posterior.dims else ()
    return Run(draws, tuple(findings), names)


def _group(source: Any, name: str) -> Any:
    group = getattr(source, name, None)
    return group if hasattr(group, "data_vars") else None


def _labelled(group: Any) -> dict[str, Array]:
    arrays = {}
    for name, variable in getattr(group, "data_vars", {}).items():
        if "draw" in variable.dims and variable.dtype.kind in "biuf":
            chained = variable if "chain" in variable.dims else variable.expand_dims("chain")
            arrays[str(name)] = np.asarray(chained.variable.transpose("chain", "draw", ...))
    return arrays


def run_from_numpyro(mcmc: Any) -> Run:
    """Read a ``numpyro.infer.MCMC`` that has been run."""
    if mcmc.last_state is None:
        raise InputError("This MCMC has no draws yet. Call its run method first.")
    samples = mcmc.get_samples(group_by_chain=True)
    fields = {"posterior": samples if isinstance(samples, Mapping) else {"x": samples}}
    extra = mcmc.get_extra_fields(group_by_chain=True)
    fields["sample_stats"] = {name: values for name, values in extra.items() if hasattr(values, "shape")}
    draws = run_from_mapping(fields, "chain,draw").draws
    # Only NUTS builds trees. Its limit is one number, or those of the warm-up and of sampling.
    is_nuts = getattr(mcmc.sampler, "_algo", None) == "NUTS"
    stats = standard_stats(draws.sample_stats, int(np.ravel(mcmc.sampler._max_tree_depth)[-1]) if is_nuts else None)
    findings = []
    if is_nuts and not {"energy", "n_steps"} <= stats.keys():
        message = "NumPyro did not record both energy and tree depth, so they were not both checked."
        advice = "Pass extra_fields=('energy', 'num_steps') to MCMC.run."
        findings.append(Finding("not-recorded", "not checked", message, advice))
    return Run(replace(draws, sample_stats=stats), tuple(findings))


def run_from_emcee(sampler: Any) -> Run:
    """Read an ``emcee.EnsembleSampler`` or one of its backends. Each walker is a chain."""
    if not sampler.iteration:
        raise InputError("This sampler has no draws yet. Call its run_mcmc method first.")
    chain = sampler.get_chain().swapaxes(0, 1)
    places = getattr(sampler, "parameter_names", None) or {"x": slice(None)}
    variables = {name: chain[:, :, place] for name, place in places.items()}
    message = "Walkers move by each other's positions, so they agree more readily than independent chains."
    advice = "Compare two ensembles that started apart. emcee keeps its burn-in: set it aside with n_warmup."
    return Run(Draws(variables, {"lp": sampler.get_log_prob().T}), (Finding("walkers", "note", message, advice),))


def run_from_multitrace(trace: Any) -> Run:
    """Read what PyMC returns with ``return_inferencedata=False``."""
    names = [name for name in trace.varnames if not name.endswith("__")]  # those are transformed copies
    variables = {name: trace.get_values(name, combine=False, squeeze=False) for name in names}
    stats = {name: trace.get_sampler_stats(name, combine=False, squeeze=False) for name in sorted(trace.stat_names)}
    stats = {name: chains for name, chains in stats.items() if chains[0].dtype.kind in "biuf"}
    return run_from_mapping({"posterior": variables, "sample_stats": stats}, "chain,draw")


def cmdstanpy_files(fit: Any) -> list[str]:
    """The CSV files behind a CmdStanPy fit. Before version 2 they belong to its ``runset``."""
    if hasattr(fit, "csv_file"):
        return [fit.csv_file]
    return list((fit if hasattr(fit, "csv_files") else fit.runset).csv_files)
