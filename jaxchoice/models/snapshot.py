"""A fit's results apart from the search that found them: what is loaded, or calibrated."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxchoice.engine.runtime import Runtime
from jaxchoice.errors import SpecificationError, warn
from jaxchoice.inference.replicates import Replicates
from jaxchoice.inference.uncertainty import Uncertainty
from jaxchoice.models.correlations import correlations
from jaxchoice.models.estimates import Estimates, as_fitted
from jaxchoice.models.forecasts import Forecasts
from jaxchoice.models.populations import Populations
from jaxchoice.models.validation import held_out
from jaxchoice.report.record import recorded
from jaxchoice.report.summary import Summary

_OF_THE_SEARCH = {
    *("with_cov", "bootstrap", "profile", "cross_validate", "hausman_iia", "brant", "residuals"),
    *("individual", "check_draws", "difference_in_j", "anderson_rubin", "endogeneity_test"),
}


@dataclass(frozen=True)
class Results:
    """All that can be saved."""

    known: Uncertainty
    report: Summary  # without its table
    labels: Sequence[Hashable] | None
    values: dict[str, Any]  # attributes, such as loglik
    calls: dict[str, Any]  # what methods without arguments gave, such as j_test
    correlated: Sequence[str]
    plan: Callable[[], dict[str, Any]]  # to make the model again, or else the reason why not
    market: Any = None  # what it was calibrated on, which is never saved


class Snapshot(Estimates):
    """It has a fit's estimates, uncertainty, summary and figures of fit."""

    _kind = "estimates"

    def __init__(self, results: Results, basis: Callable[[], Any], runtime: Runtime) -> None:
        """``basis`` gives the model and what it predicts from, or says what is missing."""
        self._results, self._basis, self._runtime = results, basis, runtime
        self.converged = results.values["converged"]

    @property
    def model(self) -> Any:
        """The model, which can be fitted again."""
        return self._basis()[0]

    @property
    def warnings(self) -> list[str]:
        """Every doubt about the fit."""
        return list(self._results.report.warnings)

    def summary(self) -> Summary:
        """The fit as a report, for ``print`` or for a notebook."""
        names = self._results.correlated
        tables = [self.table(), *([correlations(self, names)] if names else [])]
        return replace(self._results.report, table=pd.concat(tables))

    def __getattr__(self, name: str) -> Any:
        results = vars(self).get("_results")
        if results and name in results.values:
            return copy.copy(results.values[name])
        if results and name in results.calls:
            return lambda: copy.copy(results.calls[name])
        if results and name == "correlations" and results.correlated:
            return lambda: correlations(self, results.correlated)
        if name in _OF_THE_SEARCH:
            return lambda *given, **named: _refuse(name)
        raise AttributeError(f"This fit has no attribute {name!r}.")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._results.values, *self._results.calls]

    @property
    def _uncertainty(self) -> Uncertainty:
        return self._results.known

    @property
    def _labels(self) -> Sequence[Hashable] | None:
        return self._results.labels

    def _snapshot(self) -> Self:
        return self

    def _content(self) -> dict[str, Any]:
        results, plan = self._results, self._results.plan()
        if "reason" in plan and self._kind != "estimates":
            message = f"The saved fit will give its estimates, but no forecasts. {plan['reason']}"
            warn(message)
        return {
            "kind": self._kind,
            "summary": {
                k: getattr(results.report, k)
                for k in ("title", "facts", "notes", "warnings", "calibration")
            },
            "values": results.values,
            "calls": results.calls,
            "labels": results.labels,
            "correlated": list(results.correlated),
            "estimates": recorded(results.known),
            "model": plan,
        }

    def _with_replicates(self, replicates: Replicates) -> Self:
        results, kind = self._results, f"{replicates.interval} intervals"
        facts = [
            (name, re.sub(r"\w+ intervals$", kind, text)) for name, text in results.report.facts
        ]
        known, report = (
            replace(results.known, replicates=replicates),
            replace(results.report, facts=facts),
        )
        return type(self)(replace(results, known=known, report=report), self._basis, self._runtime)

    def _moved(self, known: Uncertainty, note: str, market: Any = None) -> Self:
        old = self._results
        report = replace(old.report, calibration=note)
        results = replace(old, known=known, report=report, market=market or old.market)
        return type(self)(results, self._basis, self._runtime)


class DiscreteSnapshot(Snapshot, Forecasts):
    """It forecasts too."""

    _kind = "discrete"

    def predict(
        self, data: Any = None, *, like: Any = None, conditional: bool = False
    ) -> pd.DataFrame:
        """As for a fit. It cannot condition on past choices, which it does not hold."""
        if conditional:
            _refuse("A conditional prediction")
        return super().predict(data, like=like)

    @as_fitted
    def score(
        self, data: Any, *, weights: Hashable | None = None, frequency: Hashable | None = None
    ) -> pd.Series:
        """``nobs``, ``loglik``, ``mean_loglik`` and ``hit_rate`` on some data."""
        options = {"weights": weights, "frequency": frequency}
        own = self._populations
        return held_out(self.model, own.problem, own.theta, data, options)

    @cached_property
    def _populations(self) -> Populations:  # type: ignore[override]
        populations: Populations = self._basis()[1]
        problem, x = populations.problem, self._uncertainty.estimates
        x = x if problem.turn is None else np.linalg.solve(problem.turn, x)
        return replace(populations, theta=problem.parameters.expand(x), market=self._results.market)


class LinearSnapshot(Snapshot):
    _kind = "linear"

    def predict(self, data: Any) -> pd.Series:
        """x'b for each row of new data."""
        model, learned = self._basis()
        return model._predict(learned, {**self.fixed, **self.params}, data)


def _refuse(name: str) -> None:
    raise SpecificationError(
        f"{name} needs the search and the rows of the estimation, which a loaded or calibrated fit "
        "lacks. Call it beforehand, or refit with fit.model.fit(data, start=fit)."
    )
