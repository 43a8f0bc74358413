"""How much the fractions lean on the prior, by power scaling (Kallioinen et al. 2023).

Raising the prior to a power c moves a posterior mean by Cov(fraction, log prior) for each unit of log c, so the
draws at hand give the answer without a refit. The density is that of the log masses: scaling it scales a Dirichlet's
concentrations. Where the prior has hyperparameters, their own prior is the one that is scaled.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.errors import counted, listing
from calibrant.core.findings import Finding
from calibrant.population.model import Model
from calibrant.population.priors.logistic_form import LogisticForm
from calibrant.report.document import Document, Judged, Table

if TYPE_CHECKING:
    import pandas as pd

LIMIT = 0.3  # posterior sd for each doubling


@dataclass(frozen=True, eq=False, repr=False)
class PriorSensitivity(Judged):
    """The shift of each fraction's mean, in posterior sd, when the prior or the likelihood counts twice.

    Attributes:
        labels: The bins.
        prior_shift: To first order, for the prior.
        likelihood_shift: For the likelihood.
        stderr: The Monte Carlo error of ``prior_shift``.
        findings: A warning for the bins that lean on the prior.
    """

    labels: tuple[str, ...]
    prior_shift: Floats
    likelihood_shift: Floats
    stderr: Floats
    findings: tuple[Finding, ...]

    @property
    def table(self) -> "pd.DataFrame":
        """A row per bin."""
        import pandas as pd

        return pd.DataFrame(dict(self.document().tables[0].columns)).set_index("bin")

    def document(self) -> Document:
        shifts = {name: getattr(self, name) for name in ("prior_shift", "stderr", "likelihood_shift")}
        table = Table("sensitivity", "Shifts in posterior sd", {"bin": self.labels, **shifts})
        summary = f"Doubling the prior's weight moves no fraction by more than {np.abs(self.prior_shift).max():.2f} sd."
        return Document("Sensitivity to the prior", summary, self.findings, tables=[table])


def prior_sensitivity(model: Model, params: Mapping[str, Any], ess: float) -> PriorSensitivity:
    """From ``(draw, ...)`` parameters that are worth ``ess`` independent draws."""
    fractions = params["fractions"]
    scores = (fractions - fractions.mean(axis=0)) / fractions.std(axis=0).clip(1e-300)
    by_prior, by_likelihood = (
        math.log(2) * scores * (values - values.mean())[:, None]
        for values in (_log_prior(model, params), model.log_likelihood(params))
    )
    shifts, stderr = by_prior.mean(axis=0), by_prior.std(axis=0) / math.sqrt(ess)
    findings = []
    if len(leaning := np.flatnonzero((np.abs(shifts) > LIMIT) & (np.abs(shifts) > 4 * stderr))):
        leaning = leaning[np.argsort(-np.abs(shifts[leaning]))]
        worst, labels = float(shifts[leaning[0]]), listing(repr(model.bins.labels[k]) for k in leaning)
        message = (
            f"The prior matters in {counted(len(leaning), 'bin')}: {labels}. "
            f"Doubling its weight would move the first by {worst:+.1f} sd."
        )
        advice = "Nearly empty bins always lean on the prior. If you rely on these, refit with another and compare."
        findings.append(
            Finding("prior-sensitive", "warning", message, advice, f"fractions[{leaning[0]}]", worst, LIMIT)
        )
    return PriorSensitivity(model.bins.labels, shifts, by_likelihood.mean(axis=0), stderr, tuple(findings))


def _log_prior(model: Model, params: Mapping[str, Any]) -> Floats:
    form, masses = model.form, params["rates" if model.has_rates else "fractions"].clip(1e-300)
    if not isinstance(form, LogisticForm):
        return np.asarray(form.log_density(masses) + np.log(masses).sum(axis=1))
    if form.hyperparameters:
        parts = [prior.log_density(params[name]).reshape(len(masses), -1) for name, prior, _ in form.hyperparameters]
        return np.asarray(np.hstack(parts).sum(axis=1))
    # Least squares also serves a prior that has fewer coefficients than bins.
    design, logs = form.fixed_basis - form.fixed_basis.mean(axis=0), np.log(masses) - form.mean
    standard = np.linalg.lstsq(design, (logs - logs.mean(axis=1, keepdims=True)).T, rcond=1e-8)[0]
    return np.asarray(-0.5 * (standard**2).sum(axis=0))
