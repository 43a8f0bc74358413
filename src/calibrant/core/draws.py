"""The one container for draws: a mapping from names to ``(chain, draw, ...)`` arrays."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import TYPE_CHECKING, Any

from calibrant.core.arrays import Array
from calibrant.core.errors import InputError, suggestion

if TYPE_CHECKING:
    import xarray


@dataclass(frozen=True, eq=False, repr=False)
class Draws(Mapping[str, Array]):
    """Posterior draws by name, each shaped ``(chain, draw, ...)``.

    Attributes:
        variables: The draws after warm-up.
        sample_stats: What the sampler recorded, each ``(chain, draw)``, under the names ``diverging``,
            ``energy``, ``tree_depth``, ``reached_max_tree_depth``, ``n_steps``, ``step_size``,
            ``acceptance_rate`` and ``lp``.
        warmup: The warm-up draws, if the source kept them.
    """

    variables: Mapping[str, Array]
    sample_stats: Mapping[str, Array] = field(default_factory=dict)
    warmup: Mapping[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.variables:
            raise InputError("There are no variables. Give at least one array shaped (chain, draw, ...).")
        first, lead = next((name, values.shape[:2]) for name, values in self.variables.items())
        for name, values in (*self.variables.items(), *self.sample_stats.items()):
            if values.ndim < 2:
                raise InputError(f"{name!r} has shape {values.shape}. Draws are shaped (chain, draw, ...).")
            if values.shape[:2] != lead:
                raise InputError(
                    f"{name!r} has shape {values.shape}, but {first!r} starts with {lead}. "
                    "Give every variable the same (chain, draw) axes first."
                )

    @property
    def n_chains(self) -> int:
        return int(next(iter(self.variables.values())).shape[0])

    @property
    def n_draws(self) -> int:
        """Draws in each chain."""
        return int(next(iter(self.variables.values())).shape[1])

    def pooled(self, name: str) -> Array:
        """One variable with its chains end to end: ``(chain * draw, ...)``."""
        values = self[name]
        return values.reshape(self.n_chains * self.n_draws, *values.shape[2:])

    def to_datatree(self) -> "xarray.DataTree":
        """The groups that ArviZ expects: ``posterior``, ``sample_stats`` and ``warmup_posterior``."""
        import xarray

        groups = {
            "posterior": self.variables,
            "sample_stats": self.sample_stats,
            "warmup_posterior": self.warmup,
        }
        return xarray.DataTree.from_dict({name: _dataset(group) for name, group in groups.items() if group})

    def __getitem__(self, name: str) -> Array:
        if name not in self.variables:
            raise KeyError(f"There are no draws of {name!r}. {suggestion(name, list(self.variables))}")
        return self.variables[name]

    def __contains__(self, name: object) -> bool:
        return name in self.variables

    def __iter__(self) -> Iterator[str]:
        return iter(self.variables)

    def __len__(self) -> int:
        return len(self.variables)

    def __repr__(self) -> str:
        shapes = [f"{name}{list(values.shape[2:]) or ''}" for name, values in self.variables.items()]
        shown = ", ".join(shapes[:10]) + (", ..." if len(shapes) > 10 else "")
        return f"Draws({self.n_chains} x {self.n_draws}: {shown})"


def scalar_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """Labels for a variable's entries in C order: ``"mu"``, or ``"theta[0]"``, or ``"sigma[0,1]"``."""
    if not shape:
        return [name]
    return [f"{name}[{','.join(index)}]" for index in product(*(map(str, range(size)) for size in shape))]


def _dataset(group: Mapping[str, Array]) -> "xarray.Dataset":
    import xarray

    variables: dict[str, Any] = {
        name: (("chain", "draw", *(f"{name}_dim_{axis}" for axis in range(values.ndim - 2))), values)
        for name, values in group.items()
    }
    dataset = xarray.Dataset(variables)
    return dataset.assign_coords({dim: range(size) for dim, size in dataset.sizes.items()})
