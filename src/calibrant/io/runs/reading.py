"""From anything that holds draws to ``Draws``."""

import os
import warnings
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile

import numpy as np

from calibrant.core.draws import Draws
from calibrant.core.errors import CalibrantWarning, InputError, require_choice, require_count, suggestion
from calibrant.io.numbers import require_numbers
from calibrant.io.runs import objects, tabular
from calibrant.io.runs.arrays import AXES, Axes, run_from_mapping
from calibrant.io.runs.run import Run, join_runs
from calibrant.io.runs.sampler_stats import standard_stats

_MOST_TREE_DEPTH = 60
# What HDF5, zipfile and NumPy's header parser raise on a damaged file.
_SIGNS_OF_DAMAGE = (
    OSError,
    ValueError,
    EOFError,
    KeyError,
    RuntimeError,
    BadZipFile,
    zlib.error,
    TokenError,
    SyntaxError,
)


def read_draws(
    source: object,
    *,
    variables: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] = (),
    axes: Axes | None = None,
    n_warmup: int = 0,
    max_tree_depth: int | None = None,
) -> Draws:
    """Read any sampler's draws, with its statistics.

    Args:
        source: A mapping of arrays, an array, a DataFrame, a DataTree, a fit of CmdStanPy, PyMC, nutpie, NumPyro
            or emcee, or a path or list of paths: CmdStan CSV, a long or wide table, netCDF, ``.npz`` or ``.npy``.
        variables: The variables to keep. By default, all.
        exclude: Variables to leave out.
        axes: What the first axes of bare arrays are: ``"chain,draw"``, ``"draw,chain"``, or ``"draw"`` for one
            chain. By default they are ``"chain,draw"``, and a shape that suggests otherwise is refused.
        n_warmup: Draws at the start of each chain to set aside, beyond any that the source marks as warm-up.
        max_tree_depth: The sampler's limit, if the source does not record it.

    Returns:
        A mapping from names to ``(chain, draw, ...)`` arrays, with ``sample_stats`` and ``warmup``. Chains of
        unequal length keep as many of their last draws as the shortest has, with a ``CalibrantWarning``.

    Raises:
        InputError: If the source cannot be read, or could be read in more than one way.
    """
    run = read_run(source, variables, exclude, axes, n_warmup, max_tree_depth)
    for finding in run.findings:
        if finding.code in ("unequal-chains", "unfinished-run", "not-numbers"):
            warnings.warn(finding.message, CalibrantWarning, stacklevel=2)
    return run.draws


def read_run(
    source: object,
    variables: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] = (),
    axes: Axes | None = None,
    n_warmup: int = 0,
    max_tree_depth: int | None = None,
) -> Run:
    """As ``read_draws``, but with what the source itself shows to be wrong."""
    if axes is not None:
        require_choice("axes", axes, AXES)
    if max_tree_depth is not None:
        require_count("max_tree_depth", max_tree_depth, most=_MOST_TREE_DEPTH)
    n_warmup = require_count("n_warmup", n_warmup, least=0)
    run = _read(source, axes)
    draws = run.draws
    if not draws.n_chains or not draws.n_draws:
        raise InputError(f"There are no draws: the first axes are {draws.n_chains, draws.n_draws}. Run the sampler.")
    if n_warmup >= draws.n_draws:
        raise InputError(f"A warm-up of {n_warmup:,} leaves none of the {draws.n_draws:,} draws. Ask for less.")
    left_out = set(_known(exclude, draws))
    names = [name for name in (draws if variables is None else _known(variables, draws)) if name not in left_out]
    kept = {name: require_numbers(repr(name), draws[name]) for name in names}
    if not any(values.size for values in kept.values()):
        raise InputError("No variable with any entries is left. Keep at least one.")
    stats = standard_stats(draws.sample_stats, max_tree_depth)
    warmup = {name: draws.warmup[name] for name in kept if name in draws.warmup}
    if n_warmup:
        for name, values in kept.items():
            warmup[name] = np.concatenate([warmup.get(name, values[:, :0]), values[:, :n_warmup]], axis=1)
        kept, stats = ({name: values[:, n_warmup:] for name, values in group.items()} for group in (kept, stats))
    return Run(Draws(kept, stats, warmup), run.findings, run.chain_names, run.counts_from_one)


def _known(names: str | Iterable[str], draws: Draws) -> list[str]:
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        if name not in draws:
            raise InputError(f"There is no variable {name!r}. {suggestion(name, list(draws))}")
    return names


def _read(source: Any, axes: Axes | None) -> Run:
    if isinstance(source, Draws):
        return Run(source)
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source).expanduser(), axes)
    if type(source).__module__.startswith("cmdstanpy"):
        return _read_files(objects.cmdstanpy_files(source), axes)
    if reader := _object_reader(source):
        return reader(source)
    if isinstance(source, Mapping):
        return run_from_mapping(source, axes)
    if isinstance(getattr(source, "draws", None), Draws):
        return Run(source.draws)
    if hasattr(source, "to_frame") and hasattr(source, "index"):  # a Series, whose index may number the chains
        return tabular.run_from_frame(source.to_frame(source.name or "x"))
    if hasattr(source, "__array__"):
        fields = getattr(getattr(source, "dtype", None), "names", None)
        return run_from_mapping({name: source[name] for name in fields} if fields else {"x": source}, axes)
    if not isinstance(source, Iterable):
        raise InputError(
            f"A {type(source).__name__} holds no draws. Give a mapping of (chain, draw, ...) arrays, a DataFrame, "
            "a DataTree, a sampler's fit, or the paths of files."
        )
    return _read_items(list(source), axes)


def _object_reader(source: Any) -> Callable[[Any], Run] | None:
    kind = type(source)
    if kind.__module__.startswith(("xarray", "arviz")):
        return objects.run_from_xarray
    readers: dict[str, Callable[[Any], Run]] = {
        "iterrows": tabular.run_from_frame,
        "to_pandas": lambda table: tabular.run_from_frame(table.to_pandas()),  # Polars, Arrow and Astropy
        "get_extra_fields": objects.run_from_numpyro,
        "get_chain": objects.run_from_emcee,
        "get_sampler_stats": objects.run_from_multitrace,
    }
    return next((reader for method, reader in readers.items() if hasattr(kind, method)), None)


def _read_items(items: list[Any], axes: Axes | None) -> Run:
    """A list of files, of runs, or of the chains of one variable."""
    if not items:
        raise InputError("The list is empty. If it came from a pattern of file names, nothing matched.")
    if all(isinstance(item, str | os.PathLike) for item in items):
        return _read_files(items, axes)
    if all(isinstance(item, Mapping) or _object_reader(item) for item in items):
        return join_runs([_read(item, axes) for item in items], [str(index) for index in range(len(items))])
    return run_from_mapping({"x": items}, axes)


def _read_files(files: Sequence[str | os.PathLike[str]], axes: Axes | None) -> Run:
    paths = [Path(file).expanduser() for file in files]
    runs = [_read_file(path, axes) for path in paths]
    names = [path.name for path in paths]
    labels = names if len(set(names)) == len(names) else [str(path) for path in paths]
    return runs[0] if len(runs) == 1 else join_runs(runs, labels)


def _read_file(path: Path, axes: Axes | None) -> Run:
    if not path.is_file():
        problem = "is not a file. Name the files themselves" if path.exists() else "does not exist. Check its name"
        raise InputError(f"{path} {problem}.")
    suffix = path.suffix.lower()
    try:
        if suffix in (".npz", ".npy"):
            return _read_numpy(path, axes)
        if suffix in (".nc", ".nc4", ".netcdf", ".h5", ".hdf5"):
            return _read_netcdf(path)
        from calibrant.io.runs import cmdstan

        return cmdstan.read_cmdstan(path) if cmdstan.is_cmdstan(path) else tabular.run_from_file(path)
    except InputError as error:
        raise (error if str(path) in str(error) else InputError(f"Cannot use {path}. {error}")) from None
    except _SIGNS_OF_DAMAGE as error:
        raise InputError(f"Cannot read {path}: it is damaged, or not what its suffix says ({error}).") from error


def _read_netcdf(path: Path) -> Run:
    import h5py
    import xarray

    # If h5netcdf is the first to meet damaged attributes, its half-built file prints a traceback when it is collected.
    with h5py.File(path) as file:
        list(file.attrs)
    with xarray.open_datatree(path, engine="h5netcdf", decode_times=False, phony_dims="access") as tree:
        return objects.run_from_xarray(tree)


def _read_numpy(path: Path, axes: Axes | None) -> Run:
    with path.open("rb") as file:
        content = np.load(file, allow_pickle=False)
        return run_from_mapping({"x": content} if isinstance(content, np.ndarray) else dict(content), axes)
