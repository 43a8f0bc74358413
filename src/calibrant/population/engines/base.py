"""What an engine is given, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from calibrant.core.draws import Draws
from calibrant.diagnostics.diagnosis import Diagnosis
from calibrant.population.model import Model
from calibrant.report.progress import Advance
from calibrant.samplers.chains import DEFAULT_N_DRAWS, MAX_EXTENSION


@dataclass(frozen=True)
class Settings:
    """How a model is fitted.

    Attributes:
        engine: An engine's name, or ``"auto"``.
        n_chains: The number of chains.
        n_draws: The draws kept from each chain. With None, a run extends itself until its checks pass.
        n_warmup: The warm-up steps of each chain. With None, the engine decides.
        n_kept: The draws kept from each chain when ``n_draws`` is None.
    """

    engine: str = "auto"
    n_chains: int = 4
    n_draws: int | None = None
    n_warmup: int | None = None
    n_kept: int = DEFAULT_N_DRAWS

    @property
    def draws_kept(self) -> int:
        return self.n_draws or self.n_kept

    @property
    def max_extension(self) -> int:
        """The budget, as ``run_chains`` takes it."""
        return 1 if self.n_draws else MAX_EXTENSION


class Run(NamedTuple):
    """One call of an engine. Its result depends on ``seed``, through ``core.rng.stream``, but not on ``n_jobs``."""

    settings: Settings
    seed: int
    n_jobs: int
    progress: Advance


class Sampled(NamedTuple):
    """An engine's result.

    Attributes:
        draws: ``"fractions"``, and where the model has them: ``"rates"``, ``"total"`` (objects before selection,
            with ``Model.has_total``), ``"slopes"``, ``"selection"`` (the inferred factor), ``"response"`` (shaped
            like ``response_concentration``) and the prior's hyperparameters.
        diagnosis: The checks of the draws, with the engine's own findings.
        details: What the engine chose or measured, as JSON values.
    """

    draws: Draws
    diagnosis: Diagnosis
    details: Mapping[str, Any]


class Engine(Protocol):
    """What an engine's module offers."""

    def refusal(self, model: Model) -> str | None:
        """What this engine cannot do that the model needs, such as "take slopes inside the bins"; else None."""
        ...

    def sample(self, model: Model, run: Run) -> Sampled:
        """Fit a model that it does not refuse."""
        ...
