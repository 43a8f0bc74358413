"""What a prior allows: trajectories, the constants that govern them, and both together."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from calibrant.core.arrays import Array
from calibrant.core.errors import InputError, suggestion
from calibrant.diagnostics.bands import aggregate_present
from calibrant.diagnostics.plots import parts
from calibrant.diagnostics.plots.canvas import BASE_COLOR, Fonts, add_legend, label_panel, math_or_literal, panel_grid
from calibrant.diagnostics.shaping import as_numbers, is_repeated, with_axes

Samples: TypeAlias = Mapping[str, ArrayLike]
Bounds: TypeAlias = Mapping[str, tuple[float | None, float | None]]


def plot_time_varying_prior(
    local_params: Samples,
    param_bounds: Bounds | None = None,
    num_cols: int = 2,
    marginal: bool = True,
    alpha: float = 0.5,
    color: str = BASE_COLOR,
    title_fontsize: int = 22,
    label_fontsize: int = 18,
    tick_fontsize: int = 16,
    figsize: tuple[float, float] | None = None,
    *,
    times: ArrayLike | None = None,
) -> Figure:
    """Draw prior trajectories and their mean, in a panel for each parameter.

    Args:
        local_params: Each parameter's trajectories, ``(trajectory, step)``.
        param_bounds: The limits of the vertical axis for any of the parameters. None or an infinity leaves one free.
        num_cols: Panels in a row.
        marginal: Show the distribution over all steps beside each panel.
        alpha: The opacity of a trajectory.
        color: The colour of the trajectories.
        title_fontsize: In points.
        label_fontsize: In points.
        tick_fontsize: In points.
        figsize: Width and height in inches.
        times: The time or date of each step.
    """
    if not local_params:
        raise InputError("local_params is empty, so there are no trajectories to plot.")
    fonts = Fonts(title_fontsize, label_fontsize, tick_fontsize)
    figure, rows = parts.variable_grid(list(local_params), None, num_cols, figsize, fonts)
    for (panel,), name in zip(rows, local_params, strict=True):
        _draw_trajectories(panel, name, local_params[name], param_bounds, times, marginal, color, alpha)
    add_legend(figure, fontsize=fonts.tick)
    return figure


def plot_time_invariant_prior(
    hyper_params: Samples,
    shared_params: Samples,
    mixture_names: parts.MixtureNames | None = None,
    color: str = BASE_COLOR,
    num_cols: int = 2,
    title_fontsize: int = 22,
    label_fontsize: int = 18,
    tick_fontsize: int = 16,
    figsize: tuple[float, float] | None = None,
) -> Figure:
    """Draw the prior of each parameter that does not change over steps.

    Args:
        hyper_params: Samples of the parameters of transitions, ``(sample,)`` or ``(sample, component)``.
        shared_params: Samples of the constant parameters of the observations, likewise.
        mixture_names: The names of a mixture's components, under its parameter's name.
        color: The colour of the histograms.
        num_cols: Panels in a row.
        title_fontsize: In points.
        label_fontsize: In points.
        tick_fontsize: In points.
        figsize: Width and height in inches.
    """
    kinds = {"hyper": hyper_params or {}, "shared": shared_params or {}}
    entries = [(kind, key) for kind, samples in kinds.items() for key in samples]
    if not entries:
        raise InputError("hyper_params and shared_params are both empty, so there is nothing to plot.")
    fonts = Fonts(title_fontsize, label_fontsize, tick_fontsize)
    figure, rows = parts.variable_grid([f"{key} [{kind}]" for kind, key in entries], None, num_cols, figsize, fonts)
    for (panel,), (kind, key) in zip(rows, entries, strict=True):
        _draw_samples(panel, key, kinds[kind][key], mixture_names, color, fonts)
    return figure


def plot_joint_prior(
    local_params: Samples,
    hyper_params: Samples,
    shared_params: Samples,
    param_bounds: Bounds | None = None,
    mixture_names: parts.MixtureNames | None = None,
    hyper_param_groups: Mapping[str, Sequence[str]] | None = None,
    marginal: bool = True,
    color: str = BASE_COLOR,
    title_fontsize: int = 22,
    tick_fontsize: int = 16,
    alpha: float = 0.5,
    figsize: tuple[float, float] | None = None,
    *,
    times: ArrayLike | None = None,
) -> Figure:
    """Draw a row for each parameter: its hyperparameters, then its trajectories or its own distribution.

    Args:
        local_params: Each time-varying parameter's trajectories, ``(trajectory, step)``.
        hyper_params: Samples of the parameters of transitions, under names such as ``"rate_sigma"``.
        shared_params: Samples of the constant parameters of the observations.
        param_bounds: The limits of the vertical axis for any of the time-varying parameters.
        mixture_names: The names of a mixture's components, under its parameter's name.
        hyper_param_groups: The keys of ``hyper_params`` that each parameter owns. By default a key belongs to the
            longest name that it starts with. A key that no parameter owns gets a row of its own.
        marginal: Show the distribution over all steps beside the trajectories.
        color: The colour of the histograms and trajectories.
        title_fontsize: In points.
        tick_fontsize: In points, for axis labels too.
        alpha: The opacity of a trajectory.
        figsize: Width and height in inches.
        times: The time or date of each step.
    """
    local, hyper, shared = local_params or {}, hyper_params or {}, shared_params or {}
    owned = _ownership(list(dict.fromkeys([*local, *shared])), list(hyper), hyper_param_groups)
    rows = [
        [(key, hyper) for key in keys] + [(name, source) for source in (shared, local) if name in source]
        for name, keys in owned.items()
    ]
    rows += [[(key, hyper)] for key in hyper if not any(key in keys for keys in owned.values())]
    if not rows:
        raise InputError("No parameters found: local_params, hyper_params and shared_params are all empty.")
    fonts, width = Fonts(title_fontsize, tick_fontsize, tick_fontsize), max(map(len, rows))
    figure, panels = panel_grid(len(rows) * width, width, panel_size=(5.0, 3.6), figsize=figsize, fonts=fonts)
    for place, panel in enumerate(panels):
        row, column = divmod(place, width)
        if column >= len(rows[row]):
            panel.remove()
            continue
        key, source = rows[row][column]
        label_panel(panel, math_or_literal(key), fonts=fonts)
        if source is local:
            _draw_trajectories(panel, key, local[key], param_bounds, times, marginal, color, alpha)
        else:
            _draw_samples(panel, key, source[key], mixture_names, color, fonts)
    add_legend(figure, fontsize=fonts.tick)
    return figure


def _ownership(
    names: Sequence[str], keys: Sequence[str], groups: Mapping[str, Sequence[str]] | None
) -> dict[str, list[str]]:
    if groups is not None:
        for key in (key for name in names for key in groups.get(name, ()) if key not in keys):
            raise InputError(f"hyper_param_groups names {key!r}, which is not in hyper_params. {suggestion(key, keys)}")
        return {name: list(groups.get(name, ())) for name in names}
    owners = {key: max((name for name in names if key.startswith(f"{name}_")), key=len, default=None) for key in keys}
    return {name: [key for key in keys if owners[key] == name] for name in names}


def _draw_trajectories(
    panel: Axes,
    name: str,
    values: ArrayLike,
    bounds: Bounds | None,
    times: ArrayLike | None,
    marginal: bool,
    color: str,
    alpha: float,
) -> None:
    paths = with_axes(f"local_params[{name!r}]", values, ["trajectory", "step"])
    axis = parts.time_axis(times, paths.shape[1])
    parts.draw_paths(panel, axis.positions, paths, color, alpha, "Trajectories")
    parts.draw_line(panel, axis.positions, aggregate_present(paths, np.mean, 0), color="black", lw=2, label="Mean")
    if marginal:
        parts.draw_marginal(panel, paths, color)
    axis.mark(panel)
    panel.set(xlabel=axis.label, ylabel="Value")
    if (limits := (bounds or {}).get(name)) is not None:
        low, high = (None if limit is None or np.isinf(limit) else float(limit) for limit in limits)
        panel.set_ylim(low, high)


def _draw_samples(
    panel: Axes, key: str, values: ArrayLike, mixture_names: parts.MixtureNames | None, color: str, fonts: Fonts
) -> None:
    samples: Array = np.atleast_1d(as_numbers(repr(key), values))
    if samples.ndim > 1 and not parts.is_mixture(key, mixture_names) and is_repeated(samples, axis=1):
        samples = samples[:, 0]  # a constant that was copied to every step
    samples = samples.reshape(-1, samples.shape[-1] if samples.ndim > 1 else 1)
    names = parts.component_names(key, samples.shape[1], mixture_names)
    parts.draw_components(panel, samples, names, color, fonts.tick, histogram=True)
    panel.set_xlabel("Value")
