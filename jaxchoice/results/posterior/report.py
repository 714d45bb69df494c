"""What a posterior reports, and its summary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd

from jaxchoice.deferred import Deferred
from jaxchoice.errors import SpecificationError, counted
from jaxchoice.inference.credible import Credible
from jaxchoice.inference.quantities import Quantities
from jaxchoice.inference.uncertainty import Uncertainty
from jaxchoice.report.summary import Summary, number_style
from jaxchoice.results.results import Results
from jaxchoice.sampling.posterior import Posterior
from jaxchoice.sampling.priors import BY_BOUNDS
from jaxchoice.sampling.stopping import EFFECTIVE, R_HAT

PROBABILITY = "For a posterior probability, use fit.derive(lambda p: p.time < 0)."
_OF_SIMULATION = "draws", "simulation_error"


@dataclass(frozen=True, repr=False)
class PosteriorSummary(Summary):
    """It has diagnostics where another has tests."""

    diagnostics: pd.DataFrame = field(default_factory=pd.DataFrame)

    def p_value(self, name: str, estimate: float, se: float) -> float:
        raise SpecificationError(
            f"Stars, z and p have no meaning for a posterior. Use below='interval'. {PROBABILITY}"
        )

    def _estimates(self) -> tuple[tuple[str, ...], list[list[str]]]:
        headers, rows = ("", "estimate", "se", "lower 95%", "upper 95%", "r_hat", "ess"), []
        checks = self.diagnostics.reindex(self.table.index)[["r_hat", "ess"]].to_numpy()
        for (name, *figures), (r_hat, size) in zip(self.table.itertuples(), checks, strict=True):
            style = number_style(*figures[:2])
            judged = ["", ""] if np.isnan(size) else [f"{r_hat:.3f}", f"{size:,.0f}"]
            rows.append([name, *(format(value, style) for value in figures), *judged])
        return headers, rows


def results_of(posterior: Posterior) -> Results:
    fitted, run = posterior.fitted, posterior.run
    model, problem, sample = fitted.model, fitted.problem, fitted.problem.sample
    design, given = problem.design, (problem, fitted.theta)
    remarks = model.outcome.remarks(*given, run.converged)
    of_tastes = model.heterogeneity.remarks(*given, run.converged)
    statistics = model.outcome.statistics(*given) | model.heterogeneity.statistics(*given)
    if fitted.persons is not None:  # nothing is integrated
        of_tastes = of_tastes._replace(facts=[f for f in of_tastes.facts if f[0] != "Draws"])
        statistics = {name: f for name, f in statistics.items() if name not in _OF_SIMULATION}
    remarks = remarks.joined(of_tastes)
    warnings = [*design.warnings, *design.program.warnings(), *remarks.warnings]
    warnings = list(dict.fromkeys([*warnings, *posterior.warnings, *_failure(posterior)]))
    statistics |= {
        "nobs": lambda: sample.nobs,
        "converged": lambda: run.converged,
        "iterations": lambda: run.warm_up + run.draws.shape[1],
        "dropped": lambda: sample.dropped,
        "cov_type": lambda: "posterior",
        "divergences": lambda: int(run.divergent.sum()),
    }

    def report() -> Summary:
        chains, draws = run.divergent.shape
        ending = "converged" if run.converged else "FAILED (see the warnings)"
        r_hat, effective = run.r_hat.max(), int(run.effective.min())
        worst = f"R-hat at most {r_hat:.4g}, ess in bulk and tails at least {effective:,}"
        facts = [
            ("Data", sample.describe()),
            *remarks.facts,
            ("Prior", posterior.prior.label),
            (
                "Posterior",
                f"{counted(chains, 'chain')} of {draws:,} draws, after {run.warm_up:,} "
                f"to warm up; seed {posterior.options.seed}",
            ),
            ("Sampling", f"{ending}: {worst}"),
            ("Device", problem.setup.runtime.describe()),
        ]
        notes = [
            "Estimates are posterior means, se is the posterior sd, and intervals are credible."
        ]
        notes += [*posterior.prior.notes, *sample.notes(), *design.notes, *remarks.notes]
        if sample.dataset.persons is not None and not sample.by_person:
            notes.append(
                "This model takes a person's choices as independent. To let persons differ, put "
                "it in jc.Mixed."
            )
        if held := problem.parameters.fixed:
            notes.append(f"Fixed: {', '.join(f'{name} = {v:g}' for name, v in held.items())}.")
        title = f"{model.title}: {model.description}"
        return Summary(title, facts, pd.DataFrame(), notes, warnings, None)

    def implied(uncertainty: Uncertainty) -> pd.DataFrame | None:
        figures = model.heterogeneity.implied(problem)
        return None if figures is None or not run.usable else uncertainty.table(figures, 0.95)

    return Results(
        Credible.of(problem.parameters, run.draws, run.usable),
        sample.dataset.alternatives,
        warnings,
        cache(report),
        Deferred(statistics),
        {"diagnostics": run.table, "divergent": np.flatnonzero(run.divergent).tolist()},
        model.heterogeneity.correlated(problem),
        implied=implied,
    )


def _failure(posterior: Posterior) -> list[str]:
    run, options = posterior.run, posterior.options
    if run.converged:
        return []
    if run.divergent.any() or run.troubles:
        remedy = (
            "Even short steps could not follow the posterior, so part of it may be missing. Give "
            "bounds where the likelihood is undefined, or a tighter prior."
        )
    elif options.draws is not None:
        remedy = "Leave out draws=, and the chains run for as long as they need."
    else:
        is_early = run.draws.shape[1] < options.max_draws
        ending = "are far too slow to converge within" if is_early else "stopped at"
        remedy = (
            f"The chains {ending} max_draws={options.max_draws:,}. Raise it, or if the data "
            "barely identifies that parameter, give it a tighter prior."
        )
        if callable(options.prior):
            remedy += f" Yours is flat in any parameter that it does not read. {BY_BOUNDS}"
    return [f"The sampling did not converge: {'; '.join(run.faults(R_HAT, EFFECTIVE))}. {remedy}"]


def correlation_figures(uncertainty: Uncertainty, names: Sequence[str]) -> Quantities:
    """In NumPy, as tracing hundreds of them would take longer than their draws do."""
    (i, j), (later, earlier) = np.tril_indices(len(names)), np.tril_indices(len(names), -1)
    places = uncertainty.parameters.places
    cells = [places[f"chol[{a},{b}]"] for k, a in enumerate(names) for b in names[: k + 1]]

    def evaluate(thetas: np.ndarray, gradients: bool) -> np.ndarray:
        values = np.empty((len(cells), len(thetas), 1))
        for start in range(0, len(thetas), 256):
            slab = thetas[start : start + 256]
            factors = np.zeros((len(slab), len(names), len(names)))
            factors[:, i, j] = slab[:, cells]
            lengths = np.linalg.norm(factors, axis=2)
            factors /= np.where(lengths > 0, lengths, 1.0)[..., None]
            correlations = (factors @ factors.mT)[:, later, earlier]
            values[:, start : start + 256, 0] = np.hstack([lengths, correlations]).T
        return values

    pairs = [f"corr[{a},{b}]" for k, a in enumerate(names) for b in names[:k]]
    return Quantities([*(f"sd[{name}]" for name in names), *pairs], [None], evaluate)
