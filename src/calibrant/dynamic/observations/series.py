"""One series of observations, and how it is read from an array, a mapping or a DataFrame."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Array, Bools, Floats, Ints
from calibrant.core.errors import InputError, counted, listing, require_count, require_floats, suggestion
from calibrant.dynamic.observations.effects import plain_label

MAX_STEPS = 1_000_000
_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True, eq=False)
class Series:
    """Checked observations with a row per step.

    Attributes:
        responses: ``(step, response)``, with NaN where an observation is missing.
        context: The columns that are given, such as exposures and covariates. A condition holds its level's index.
        times: Each step's time, increasing. Dates count in days.
        origin: If the times were dates, the one that time 0 stands for.
        signed: Whether two choices are coded as -1 and 1.
    """

    responses: Floats
    context: Mapping[str, Floats]
    times: Floats
    origin: str | None = None
    signed: bool = False

    def __len__(self) -> int:
        return len(self.responses)

    @property
    def observed(self) -> Bools:
        """The steps that have an observation. The first response decides."""
        return np.asarray(~np.isnan(self.responses[:, 0]))

    def at(self, steps: Ints | slice) -> "Series":
        """Some of the steps."""
        context = {name: column[steps] for name, column in self.context.items()}
        return replace(self, responses=self.responses[steps], context=context, times=self.times[steps])

    @property
    def clock(self) -> Array:
        """The times as the user gave them: numbers, or dates to the millisecond."""
        if self.origin is None:
            return self.times
        ticks = np.round(self.times * (_DAY / np.timedelta64(1, "ms"))).astype("timedelta64[ms]")
        return np.asarray(np.datetime64(self.origin, "ms") + ticks)

    def on_clock(self, times: ArrayLike) -> Floats:
        """Other times or dates, counted as this series counts them."""
        column: Any = times if np.ndim(times) else [times]
        numbers, origin = Table({}, ("",), {}, len(column)).times(column)
        if (origin is None) != (self.origin is None):
            raise InputError(f"This series is timed by {'dates' if self.origin else 'numbers'}. Give the same here.")
        return numbers if origin is None else numbers + (np.datetime64(origin) - np.datetime64(self.origin)) / _DAY

    def times_ahead(self, n_steps: int | None) -> Floats:
        """The next times: by the calendar for monthly or yearly dates, and otherwise at the median spacing."""
        count, gaps = require_count("n_steps", n_steps, most=MAX_STEPS), np.diff(self.times)
        if self.origin is not None and len(self) > 2:
            import pandas as pd

            if (rule := pd.DatetimeIndex(self.clock, freq="infer").freq) is not None:
                return self.on_clock(pd.date_range(self.clock[-1], periods=count + 1, freq=rule)[1:])
        gap = np.sort(gaps)[(len(gaps) - 1) // 2] if len(gaps) else 1.0
        return np.asarray(self.times[-1] + gap * np.arange(1, count + 1))


class Table:
    """The columns of whatever the user passed."""

    def __init__(
        self, data: Any, responses: Sequence[str], renamed: Mapping[str, str], n_steps: int | None = None
    ) -> None:
        self._renamed = renamed
        first = renamed.get(responses[0], responses[0])
        if isinstance(data, Mapping) or hasattr(data, "columns"):
            self._columns = {name: data[name] for name in getattr(data, "columns", data)}
        else:
            array = require_floats("The data", data)
            if array.shape[1:] != (len(responses),) and (array.ndim, len(responses)) != (1, 1):
                raise InputError(
                    f"The data have shape {array.shape}. Give a row per step and a column for "
                    f"{listing(map(repr, responses))}; for many series, use infer_many."
                )
            names = [renamed.get(name, name) for name in responses]
            self._columns = dict(zip(names, array.reshape(len(array), len(names)).T, strict=True))
        self._n_steps = int(np.size(self._column(first))) if n_steps is None else n_steps
        if not 1 <= self._n_steps <= MAX_STEPS:
            raise InputError(f"The series has {counted(self._n_steps, 'step')}. It needs from 1 to {MAX_STEPS:,}.")

    def numbers(self, name: str, default: float | None = None) -> Floats:
        """A numeric column. One number stands for every step."""
        label = self._renamed.get(name, name)
        if default is not None and name not in self._renamed and label not in self._columns:
            for other in self._columns:
                if difflib.get_close_matches(str(other).casefold(), [label], cutoff=0.85):
                    raise InputError(
                        f"The column {other!r} would be ignored. Did you mean {label!r}? Rename or drop it."
                    )
            return np.full(self._n_steps, float(default))
        return self._finite(label, self._column(label))

    def levels(self, name: str, levels: Sequence[str | float]) -> Floats:
        """The index of each step's level."""
        import pandas as pd

        codes, found = pd.factorize(np.atleast_1d(np.asarray(self._column(name), dtype=object)))
        known, labels = [str(level) for level in levels], [str(plain_label(label)) for label in found]
        for label in labels:
            if label not in known:
                raise InputError(f"{name!r} holds {label!r}, which is not among its levels. {suggestion(label, known)}")
        indices = np.array([*map(known.index, labels), np.nan])[codes]
        return self._finite(name, indices if np.ndim(self._column(name)) else indices[0])

    def times(self, times: ArrayLike | str | None) -> tuple[Floats, str | None]:
        """Increasing times, and the date that 0 stands for if they were dates."""
        if times is None:
            return np.arange(float(self._n_steps)), None
        given: Any = self._column(times) if isinstance(times, str) else times
        kind = getattr(given, "dtype", np.asarray(given).dtype).kind
        origin = None
        if kind == "M" or (kind == "O" and hasattr(np.ravel(given)[0], "isoformat")):
            import pandas as pd

            dates = pd.DatetimeIndex(pd.to_datetime(given, utc=True)).tz_localize(None).to_numpy()
            given, origin = (dates - dates[0]) / _DAY, str(dates[0])
        elif kind == "m":
            given = np.asarray(given) / _DAY
        elif kind in "OUT" and isinstance(first := np.ravel(given)[0], str):
            raise InputError(f"The times are text, such as {str(first)!r}. Parse dates with pandas.to_datetime.")
        numbers = self._finite("times", given)
        refuse_steps(np.isnan(numbers), "The time is missing", "Give every step a time.")
        refuse_steps(
            np.diff(numbers, prepend=-np.inf) <= 0,
            "The time does not increase",
            "Sort the rows by time, and give each time one row.",
        )
        return numbers, origin

    def _column(self, label: str) -> Any:
        if label not in self._columns:
            others = suggestion(label, [str(name) for name in self._columns]) if self._columns else ""
            raise InputError(
                f"The column {label!r} is needed. {others} Pass a table that has it, or give the model your own "
                f"name for it, as in columns={{{label!r}: ...}}.".replace("  ", " ")
            )
        return self._columns[label]

    def _finite(self, label: str, column: Any) -> Floats:
        if hasattr(column, "isna"):  # pandas has its own marks for what is missing
            column = column.to_numpy(dtype=object if column.dtype.kind in "OUT" else float, na_value=np.nan)
        values = require_floats(repr(label), column)
        if values.shape not in ((), (self._n_steps,)):
            raise InputError(f"{label!r} has shape {values.shape}, but there are {counted(self._n_steps, 'step')}.")
        values = np.array(np.broadcast_to(values, self._n_steps))
        refuse_steps(np.isinf(values), f"{label!r} is infinite", "Use NaN for what is missing.")
        return values


def refuse_steps(wrong: Bools, problem: str, advice: str) -> None:
    """Raise if any step is marked, naming the first few."""
    if wrong.any():
        steps = np.flatnonzero(wrong)
        raise InputError(f"{problem} at {counted(len(steps), 'step')} (counting from 0: {listing(steps)}). {advice}")
