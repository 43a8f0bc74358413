"""Observations drawn from a posterior: at the fitted steps (resimulation) or after them (forecasts)."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from calibrant.core.arrays import Array, Floats
from calibrant.core.draws import Draws
from calibrant.core.errors import InputError, require_count
from calibrant.diagnostics.bands import aggregate_present, band
from calibrant.dynamic.forecasting import forecast_parameters
from calibrant.dynamic.observations.series import Series

if TYPE_CHECKING:
    import pandas as pd

    from calibrant.dynamic.fit import DynamicFit

MAX_SIMULATED = 10**8  # observations


@dataclass(frozen=True, eq=False)
class Forecast:
    """What comes after a series.

    Attributes:
        times: The future times or dates.
        draws: Each varying parameter and each response, ``(chain, draw, future step)``, joint with the fit's draws.
    """

    times: Array
    draws: Draws

    def summary(self) -> "pd.DataFrame":
        """A row per variable and time, with the mean, the median and a 95% interval."""
        import pandas as pd

        return pd.DataFrame(self.columns())

    def columns(self) -> dict[str, Array]:
        """The columns of ``summary``."""
        paths = np.concatenate([self.draws.pooled(name) for name in self.draws], axis=1)
        median = aggregate_present(paths, np.median, 0)
        low, high = band(paths, median, "95ci")
        return {
            "variable": np.repeat(list(self.draws), len(self.times)),
            "time": np.tile(self.times, len(self.draws)),
            "mean": aggregate_present(paths, np.mean, 0),
            "q2.5": low,
            "q50": median,
            "q97.5": high,
        }


def resimulate(fit: "DynamicFit", n_resims: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Parameters ``(resimulation, step, parameter)`` from evenly spaced draws, and responses simulated from them."""
    n_resims, n_steps = require_count("n_resims", n_resims, most=MAX_SIMULATED // len(fit.series)), len(fit.series)
    n_chains, n_draws = fit.draws.n_chains, fit.draws.n_draws
    chosen = np.divmod(np.arange(n_resims) * (n_chains * n_draws) // n_resims, n_draws)
    values = fit.prior.values({name: draws[chosen] for name, draws in fit.draws.items()}, fit.observation, n_steps)
    drawn = fit.observation.simulate(values, fit.series, rng)
    for column in fit.series.context.values():
        drawn[:, np.isnan(column)] = np.nan
    return values, drawn


def forecast(fit: "DynamicFit", times: Floats, context: Any, rng: np.random.Generator) -> Forecast:
    """Parameters and observations at future times on the series' clock."""
    require_count(
        "The number of steps ahead", len(times), most=MAX_SIMULATED // fit.draws.n_chains // fit.draws.n_draws
    )
    paths = forecast_parameters(fit.draws, fit.prior, fit.series.times, times, rng)
    future = _future(fit, times, context)
    drawn = fit.observation.simulate(fit.prior.values({**fit.draws, **paths}, fit.observation, len(times)), future, rng)
    responses = dict(zip(fit.observation.responses, np.moveaxis(drawn, -1, 0), strict=True))
    return Forecast(future.clock, Draws(paths | responses))


def _future(fit: "DynamicFit", times: Floats, context: Any) -> Series:
    """The steps ahead. A column that the past had is never quietly replaced by the model's default."""
    model, past = fit.observation, fit.series
    columns = {} if context is None else {name: context[name] for name in getattr(context, "columns", context)}
    for name, default in model.context.items():
        label, seen = model.columns.get(name, name), np.unique(past.context[name][~np.isnan(past.context[name])])
        if label not in columns and len(seen) != 1:
            raise InputError(f"A forecast needs the future {label!r}, which varies. Pass context={{{label!r}: ...}}.")
        if label not in columns and (seen[0] != default or name in model.columns):
            columns[label] = seen[0]
    future = model.blank(len(times), columns, times)
    return replace(future, origin=past.origin, signed=past.signed)
