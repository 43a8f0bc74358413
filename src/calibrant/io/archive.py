"""Saved results: netCDF files that hold no code.

Draws lie in the groups where ArviZ looks for them. The group ``calibrant`` holds the other large arrays, and a
manifest in JSON that describes the result as a tree. In it, everything but a plain value or a list is an object
whose ``kind`` says how to rebuild it.
"""

import dataclasses
import json
import os
import re
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from calibrant.core.arrays import Array
from calibrant.core.draws import Draws
from calibrant.core.errors import InputError
from calibrant.core.files import atomic_path
from calibrant.core.version import __version__

FORMAT = 1
FAMILIES = ("core", "diagnostics", "calibration", "samplers", "population", "dynamic")
_GROUP = "calibrant"
_INLINE_SIZE = 64  # an array this small costs less in the manifest than as a variable


class Savable:
    """A result that can be written to a file."""

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a netCDF file that ``calibrant.load`` opens, and return its path. ArviZ opens a fit's file too."""
        return write_archive(self, path)


def stored_name(cls: type) -> str | None:
    """A class's name in files, such as ``population.Bins``, whichever module holds it. None if it cannot be saved."""
    package, family, *_ = [*cls.__module__.split("."), ""]
    frozen = dataclasses.is_dataclass(cls) and cls.__dataclass_params__.frozen  # type: ignore[attr-defined]
    record = frozen or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
    return f"{family}.{cls.__name__}" if record and package == "calibrant" and family in FAMILIES else None


def write_archive(result: object, path: str | os.PathLike[str]) -> Path:
    """Save a result, and return the path. A file that is already there stays whole if this fails."""
    import h5netcdf

    with atomic_path(path) as scratch, h5netcdf.File(scratch, "w") as file:
        file.attrs.update(calibrant_format=FORMAT, calibrant_version=__version__)
        writer = _Writer(file)
        draws = result if isinstance(result, Draws) else _fields(result, writer).get("draws")
        if isinstance(draws, Draws):
            writer.write_draws(draws)
        manifest = json.dumps(writer.describe(result)).encode()
        writer.write_array(_GROUP, "manifest", np.frombuffer(manifest, np.uint8))
    return Path(path)


def read_archive(path: str | os.PathLike[str], find_class: Callable[[str], type | None]) -> Any:
    """Rebuild a saved result from the classes that ``find_class`` gives for their stored names."""
    import h5py

    try:
        with Path(path).expanduser().open("rb") as stream, h5py.File(stream) as file:
            if "calibrant_format" not in file.attrs:
                raise InputError("calibrant did not save it. For the draws in other files, use read_draws.")
            if np.asarray(file.attrs["calibrant_format"]).item() > FORMAT:
                raise _NewerError("a later format")
            return _Reader(file, find_class).rebuild(json.loads(file[_GROUP]["manifest"][()].tobytes()))
    except _NewerError as error:
        raise InputError(f"Cannot load {path}: it has {error}, unknown to calibrant {__version__}. Upgrade.") from None
    except InputError as error:
        raise InputError(f"Cannot load {path}: {error}") from None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(f"Cannot load {path}: {_fault(error)}") from error


def _fault(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}."
    if "signature not found" in str(error):
        return "it is not a netCDF 4 file, so calibrant did not save it."
    state = "truncated" if "truncated" in str(error) else "damaged"
    return f"the file is {state}. Copy it again, or save the result again."


class _NewerError(Exception):
    """The file holds something that only a later release can have written."""


def _fields(record: Any, writer: "_Writer") -> dict[str, Any]:
    """The arguments that rebuild a record.

    A field's metadata may say ``stored: False``, which leaves it out unless it holds draws that the file has anyway,
    or ``stored_from: name``, which saves that attribute's value in its place.
    """
    if stored_name(type(record)) is None:
        raise InputError(
            f"A {type(record).__name__} cannot be saved, because loading it would have to run code. "
            "To keep the draws of a fit alone, use fit.to_datatree().to_netcdf(path)."
        )
    if isinstance(record, tuple):
        return dict(record._asdict())  # type: ignore[attr-defined]
    given = [field for field in dataclasses.fields(record) if field.init]
    values = {field: getattr(record, field.metadata.get("stored_from", field.name)) for field in given}
    return {
        field.name: value for field, value in values.items() if field.metadata.get("stored", True) or writer.has(value)
    }


class _Writer:
    def __init__(self, file: Any) -> None:
        self.file = file
        self.written: dict[int, tuple[Array, dict[str, Any]]] = {}  # holding an array keeps its id from being reused

    def has(self, value: object) -> bool:
        return isinstance(value, Draws) and all(id(array) in self.written for array in value.values())

    def write_draws(self, draws: Draws) -> None:
        groups = {"posterior": draws.variables, "sample_stats": draws.sample_stats, "warmup_posterior": draws.warmup}
        for group, variables in groups.items():
            for name, array in variables.items():
                self.write_array(group, _netcdf_name(name), array, ("chain", "draw"))

    def write_array(self, group_name: str, name: str, array: Array, lead: tuple[str, ...] = ()) -> None:
        group = self.file[group_name] if group_name in self.file.groups else self.file.create_group(group_name)
        dims = (*lead, *(f"{name}_dim_{axis}" for axis in range(array.ndim - len(lead))))
        for dim, size in zip(dims, array.shape, strict=True):
            if dim not in group.dimensions:
                group.dimensions[dim] = size
                if lead:
                    group.create_variable(dim, (dim,), data=np.arange(size))
        kind = array.dtype.kind
        # netCDF has no booleans, dates or half precision.
        plain = np.int8 if kind == "b" else np.int64 if kind in "mM" else np.float32 if array.dtype == "f2" else None
        data = array if plain is None else array.astype(plain)
        # HDF5 guards the manifest, which guards the rest: given a damaged index, HDF5 returns zeros and no error.
        variable = group.create_variable(name, dims, data=data, fletcher32=(group_name, name) == (_GROUP, "manifest"))
        if kind == "b":
            variable.attrs["dtype"] = "bool"  # as xarray marks them
        self.written[id(array)] = array, {"variable": f"{group_name}/{name}", "crc32": _checksum(data)}

    def describe(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return {"kind": "array", "dtype": value.dtype.str, "shape": value.shape, **self._content(value)}
        if isinstance(value, np.generic):
            return self.describe(np.asarray(value) if value.dtype.kind in "mM" else value.item())
        if value is None or isinstance(value, str | int | float):
            return value
        if type(value) is list:
            return [self.describe(item) for item in value]
        if type(value) is tuple:
            return {"kind": "tuple", "items": self.describe(list(value))}
        if isinstance(value, Mapping) and not dataclasses.is_dataclass(value):
            return {"kind": "dict", "items": [self.describe(list(pair)) for pair in value.items()]}
        fields = {name: self.describe(item) for name, item in _fields(value, self).items()}
        return {"kind": "record", "class": stored_name(type(value)), "fields": fields}

    def _content(self, array: Array) -> dict[str, Any]:
        if id(array) not in self.written:
            if array.size <= _INLINE_SIZE or array.dtype.kind in "UO":
                flat = array.ravel().astype(np.int64) if array.dtype.kind in "mM" else array.ravel()
                return {"values": self.describe(flat.tolist())}
            self.write_array(_GROUP, f"array_{len(self.written)}", array)
        return self.written[id(array)][1]


def _checksum(array: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).ravel().data)


def _netcdf_name(name: str) -> str:
    """A variable's own name, with %-escapes only where netCDF forbids it or a dimension has it."""

    def escape(found: re.Match[str]) -> str:
        return f"%{ord(found[0]):02X}"

    return re.sub(r"[%/\x00-\x1f]|^\.|^(?=(chain|draw)$).|_(?=dim_\d+$)", escape, name) or "%"


class _Reader:
    def __init__(self, file: Any, find_class: Callable[[str], type | None]) -> None:
        self.file, self.find_class = file, find_class
        self.arrays: dict[str, Array] = {}

    def rebuild(self, node: Any) -> Any:
        match node:
            case list():
                return [self.rebuild(item) for item in node]
            case {"kind": "tuple", "items": items}:
                return tuple(self.rebuild(items))
            case {"kind": "dict", "items": items}:
                return dict(self.rebuild(items))
            case {"kind": "array", "dtype": dtype, "shape": shape, "values": values}:
                return np.array(self.rebuild(values), dtype).reshape(shape)
            case {"kind": "array", "dtype": dtype, "variable": variable, "crc32": checksum}:
                if variable not in self.arrays:
                    stored = self.file[variable][()]
                    if _checksum(stored) != checksum:
                        raise ValueError(f"The checksum of {variable} is wrong.")
                    self.arrays[variable] = stored.astype(dtype, copy=False)
                return self.arrays[variable]
            case {"kind": "record", "class": name, "fields": fields}:
                return self._record(name, fields)
            case dict():
                raise _NewerError(f"a value of the kind {node.get('kind')!r}")
        return node

    def _record(self, name: str, fields: Mapping[str, Any]) -> Any:
        cls: Any = self.find_class(name)
        if cls is None:
            raise _NewerError(f"a {name!r}")
        known = cls._fields if issubclass(cls, tuple) else [field.name for field in dataclasses.fields(cls)]
        for field in fields:
            if field not in known:
                raise _NewerError(f"a {name!r} with the field {field!r}")
        return cls(**{field: self.rebuild(value) for field, value in fields.items()})
