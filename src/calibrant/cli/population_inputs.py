"""The options of ``calibrant population``, turned into likelihoods, a prior and a selection."""

import fnmatch
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import mul
from pathlib import Path
from typing import Any

import numpy as np

from calibrant import population as pop
from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, listing, require_choice
from calibrant.io.tables import InputTable, read_table
from calibrant.population.measurements.base import RowError, refuse_rows

# The options that each kind of input needs, and those that it also takes. Its first option selects it.
_KINDS = {
    "classes": (("classes", "training_shares"), ("weight",)),
    "columns": (("columns", "bins"), ("weight", "interim", "grid")),
    "samples": (("samples", "values", "interim", "bins"), ()),
    "values": (("values", "errors", "bins"), ("weight",)),
}
# Each prior's class, and how many numbers may follow its name.
_PRIORS = {
    "dirichlet": ("Dirichlet", (0, 1)),
    "polya": ("PolyaTree", (0, 1)),
    "random-walk": ("LogisticRandomWalk", (0, 1)),
    "gaussian-process": ("LogisticGaussianProcess", (0,)),
    "gamma": ("GammaRates", (2,)),
}


@dataclass(frozen=True)
class Catalogue:
    """A file, and the options that say what is in it."""

    file: Path
    values: Sequence[str]
    errors: Sequence[str]
    bins: Sequence[str]
    weight: str | None
    samples: str | None
    interim: str | None
    columns: str | None
    holds: str
    grid: str | None
    classes: str | None
    training_shares: str | None

    def read(self) -> pop.Likelihoods:
        """The likelihoods."""
        kind = next((kind for kind in _KINDS if getattr(self, kind)), "values")
        needed, optional = _KINDS[kind]
        if missing := [_flag(name) for name in needed if not getattr(self, name)]:
            found = listing(map(repr, self._table.names), 12)
            raise InputError(f"Give {listing(missing)} too. {self.file} has the columns {found}. See --help.")
        every = {name for pair in _KINDS.values() for names in pair for name in names}
        if stray := [_flag(name) for name in sorted(every - {*needed, *optional}) if getattr(self, name)]:
            raise InputError(f"{listing(stray)} cannot be used with {_flag(kind)}. Leave one of them out.")
        if self.holds != "likelihood" and kind != "columns":
            raise InputError("--holds describes --columns. Leave it out.")
        try:
            data: pop.Likelihoods = getattr(self, f"_from_{kind}")()
        except RowError as error:
            if kind == "samples":
                owners = list(dict.fromkeys(self._table.text(str(self.samples)).tolist()))
                message = error.describe(lambda row: repr(owners[row]), "object")
            else:
                message = error.describe(lambda row: row + 1, "row", ", counting from 1 below the header")
            raise InputError(f"In {self.file}, {message}") from None
        return data

    def _from_values(self) -> pop.Likelihoods:
        bins = self._binning(len(self.values))
        if len(self.errors) != len(self.values):
            raise InputError(f"Give one --error for each --value, so {len(self.values)}.")
        errors = [self._error(text) for text in self.errors]
        return pop.Likelihoods.from_gaussian(
            self._table.matrix(self.values), np.column_stack(errors), bins, self._weights
        )

    def _from_samples(self) -> pop.Likelihoods:
        bins, owners = self._binning(len(self.values)), self._table.text(str(self.samples))
        if (owners == "").any():
            raise InputError(f"Row {np.argmax(owners == '') + 1} of {self.file} names no object in {self.samples!r}.")
        _, firsts, numbers, counts = np.unique(owners, return_index=True, return_inverse=True, return_counts=True)
        order, ends = np.argsort(firsts[numbers], kind="stable"), np.cumsum(counts[np.argsort(firsts)])[:-1]
        points = np.split(bins.squeezed(self._table.matrix(self.values))[order], ends)
        interim: Any = self.interim
        if interim != "flat":
            interim = np.split(self._table.numbers(interim)[order], ends)
        return pop.Likelihoods.from_samples(points, bins, interim)

    def _from_columns(self) -> pop.Likelihoods:
        require_choice("--holds", self.holds, ("likelihood", "mass", "log", "chi2"))
        bins, table = self._binning(len(self.bins)), self._table.matrix(self._matching(str(self.columns)))
        options: dict[str, Any] = {"weights": self._weights, "grid": self.grid and _numbers("--grid", self.grid)}
        options["kind"] = "mass" if self.holds == "mass" else None
        if self.holds in ("log", "chi2"):
            table = table if self.holds == "log" else -table / 2
            if not self.interim:
                return pop.Likelihoods.from_log_table(table, bins, **options)
            table = np.exp(table - table.max(axis=1, keepdims=True))
        if not self.interim:
            return pop.Likelihoods.from_table(table, bins, **options)
        interim = "flat" if self.interim == "flat" else _numbers("--interim", self.interim)
        return pop.Likelihoods.from_posteriors(table, bins, interim, **options)

    def _from_classes(self) -> pop.Likelihoods:
        names, shares = self._matching(str(self.classes)), str(self.training_shares)
        table = self._table.matrix(names)
        bins = pop.Bins.categories([f"not {names[0]}", *names] if table.shape[1] == 1 else names)
        training = shares if shares == "equal" else _numbers("--training-shares", shares)
        return pop.Likelihoods.from_classifier(
            table[:, 0] if table.shape[1] == 1 else table, bins, training, self._weights
        )

    @cached_property
    def _table(self) -> InputTable:
        return read_table(self.file)

    @property
    def _weights(self) -> Floats | None:
        if self.weight is None:
            return None
        weights = self._table.numbers(self.weight)
        advice = "--weight counts identical objects. For survey weights, give a selection."
        refuse_rows(np.isfinite(weights) & (weights != weights.round()), "a weight that is not whole", advice, weights)
        return weights

    def _binning(self, n_dims: int) -> pop.Bins:
        if len(self.bins) != n_dims:
            raise InputError(f"Give one --bins for each --value, so {n_dims}.")
        return pop.Bins.grid(*map(parse_bins, self.bins))

    def _error(self, text: str) -> Floats:
        if text in self._table or not _is_number(text):
            return self._table.numbers(text)
        if not 0 <= float(text) < math.inf:
            raise InputError(
                f"--error {text} is negative or not finite. Give a standard deviation, or a column of them."
            )
        return np.full(len(self._table), float(text))

    def _matching(self, patterns: str) -> list[str]:
        """The columns that match any of some comma-separated patterns, in the file's order within each."""
        names: list[str] = []
        for pattern in patterns.split(","):
            alike = [name for name in self._table.names if fnmatch.fnmatchcase(name.casefold(), pattern.casefold())]
            names += [self._table.find(pattern)] if pattern in self._table or not alike else alike
        return [name for name in dict.fromkeys(names) if not self.weight or name != self._table.find(self.weight)]


def parse_bins(text: str) -> pop.Bins:
    """``LOW:HIGH:N``, ``log:LOW:HIGH:N``, or edges separated by commas."""
    parts = text.removeprefix("log:").split(":")
    if len(parts) == 3 and all(map(_is_number, parts)) and float(parts[2]).is_integer():
        build = pop.Bins.log if text.startswith("log:") else pop.Bins.linear
        return build(float(parts[0]), float(parts[1]), int(float(parts[2])))
    if text.count(",") and all(map(_is_number, text.split(","))):
        return pop.Bins(_numbers("--bins", text))
    raise InputError(f"--bins {text} is not understood. Write LOW:HIGH:N, log:LOW:HIGH:N, or edges such as 0,1,2,5.")


def parse_prior(text: str) -> pop.Prior:
    """A name, and its numbers after colons."""
    name, *words = text.split(":")
    require_choice("--prior", name, list(_PRIORS))
    kind, allowed = _PRIORS[name]
    if len(words) not in allowed or not all(map(_is_number, words)):
        forms = "dirichlet[:A], polya[:A], random-walk[:ORDER], gaussian-process or gamma:SHAPE:RATE"
        raise InputError(f"--prior {text} is not understood. Write {forms}.")
    prior: pop.Prior = getattr(pop, kind)(*(int(word) if word.isdigit() else float(word) for word in words))
    return prior


def parse_selection(
    on_truth: str | None, on_measurement: str | None, cut: str | None, errors: Sequence[str]
) -> pop.Selection | None:
    """The product of the selections that were given."""
    parts = []
    if on_truth:
        parts.append(pop.Selection(on_truth=_numbers("--selection-on-truth", on_truth).squeeze()))
    if on_measurement:
        parts.append(pop.Selection(on_measurement=_numbers("--selection-on-measurement", on_measurement).squeeze()))
    if cut:
        ends = [end or default for end, default in zip(cut.split(":"), ("-inf", "inf"), strict=False)]
        if cut.count(":") != 1 or not all(map(_is_number, ends)):
            raise InputError(f"--cut {cut} is not understood. Write LOW:HIGH, LOW: or :HIGH.")
        if len(errors) != 1 or not _is_number(errors[0]):
            raise InputError(
                "--cut needs one --error for all objects, since the errors of those that were cut are unknown. "
                "Otherwise give --selection-on-measurement, or use Selection.from_cut in Python."
            )
        parts.append(pop.Selection.from_cut(float(ends[0]), float(ends[1]), errors=float(errors[0])))
    return reduce(mul, parts) if parts else None


def file_in(text: str | None) -> Path | None:
    """The file of a ``FILE:COLUMN`` option."""
    return Path(text.rpartition(":")[0]) if text and ":" in text else None


def _numbers(option: str, text: str) -> Floats:
    if (file := file_in(text)) is not None:
        return read_table(file).numbers(text.rpartition(":")[2])
    if not all(map(_is_number, text.split(","))):
        raise InputError(f"{option} {text} is not understood. Write numbers separated by commas, or FILE:COLUMN.")
    return np.array([float(word) for word in text.split(",")])


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _flag(name: str) -> str:
    return "--" + {"values": "value", "errors": "error"}.get(name, name).replace("_", "-")
