"""The result of a fit."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Hashable
from functools import cached_property
from typing import Any, Protocol

import jax
import numpy as np
import pandas as pd

from jaxchoice.data.choice_data import ChoiceData
from jaxchoice.engine.convergence import Search
from jaxchoice.errors import EstimationWarning, counted, listing
from jaxchoice.inference import covariance
from jaxchoice.inference.diagnosis import diagnose
from jaxchoice.inference.intervals import interval_table
from jaxchoice.inference.null_models import constants_only, equal_shares
from jaxchoice.models.problem import Problem
from jaxchoice.models.search import Optimizer, agreement
from jaxchoice.report.summary import Summary


class Model(Protocol):
    title: str

    def _predict(
        self, fitted: Problem, estimates: Any, data: ChoiceData | None
    ) -> pd.DataFrame: ...


class Fit:
    """Estimates, their uncertainty, and what follows from them. ``model.fit`` returns one.

    Attributes
    ----------
    loglik
        The log-likelihood, with any weights as they were given.
    nobs
        The number of situations, counting frequency weights.
    converged
        True only at an optimum that the data identifies.
    iterations
        The steps that the optimiser took.
    dropped
        The number of situations that ``missing="drop"`` removed.
    """

    def __init__(
        self,
        model: Model,
        problem: Problem,
        optimizer: Optimizer,
        search: Search,
        reached: list[float],
        recipe: covariance.Recipe,
    ) -> None:
        sample = problem.sample
        self.model, self._problem, self._optimizer = model, problem, optimizer
        self._estimates = search.point.x
        self._reached = [value * sample.weight_scale for value in reached]
        self._agreed = agreement(reached)
        self._diagnosis = diagnose(problem.objective, search, sample.total_weights)
        self._covariance = self._compute(recipe)
        self.loglik: float = search.point.value * sample.weight_scale
        self.nobs: int = sample.nobs
        self.converged: bool = self._diagnosis.converged
        self.iterations: int = search.iterations
        self.dropped: int = sample.dropped

    @property
    def params(self) -> pd.Series:
        """The estimates. Parameters that were held are in :attr:`fixed`."""
        return pd.Series(self._estimates, self._names, name="estimate", copy=True)

    @property
    def fixed(self) -> pd.Series:
        """The parameters that were held at a value."""
        return pd.Series(self._problem.parameters.fixed, dtype=float, name="value")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the estimates. It is NaN for any that cannot be trusted."""
        reliable = self._diagnosis.reliable
        matrix = np.where(np.outer(reliable, reliable), self._covariance.matrix, np.nan)
        return pd.DataFrame(matrix, self._names, self._names)

    @property
    def se(self) -> pd.Series:
        """The standard errors."""
        return pd.Series(np.sqrt(np.maximum(np.diag(self.cov), 0)), self._names, name="se")

    @property
    def cov_type(self) -> str:
        """``"hessian"``, ``"robust"``, ``"cluster"`` or ``"opg"``."""
        return self._covariance.recipe.kind

    @property
    def aic(self) -> float:
        """2k - 2 loglik."""
        return 2 * len(self._estimates) - 2 * self.loglik

    @property
    def bic(self) -> float:
        """k log(nobs) - 2 loglik."""
        return len(self._estimates) * math.log(self.nobs) - 2 * self.loglik

    @property
    def rho2(self) -> float:
        """McFadden's 1 - loglik / :attr:`loglik_equal_shares`."""
        return 1 - self.loglik / self.loglik_equal_shares

    @cached_property
    def loglik_equal_shares(self) -> float:
        """The log-likelihood when all available alternatives are equally likely."""
        return equal_shares(self._problem.sample)

    @cached_property
    def loglik_constants_only(self) -> float:
        """The log-likelihood of a logit with only a constant for each alternative."""
        return constants_only(self._problem.sample)

    @property
    def warnings(self) -> list[str]:
        """Every doubt about this fit."""
        found = [*self._diagnosis.warnings, *self._covariance.warnings]
        if self._agreed < len(self._reached):
            values = sorted({round(value, 2) for value in self._reached}, reverse=True)
            found.append(
                f"Only {self._agreed} of {len(self._reached)} starts reached the best optimum, "
                f"which was kept. The log-likelihoods were {listing(values)}."
            )
        if self._problem.design.program.has_float32_constants:
            found.append(
                "The utility captures a float32 array, which is exact to only 7 digits. Create "
                "it after importing jaxchoice, or with dtype=float."
            )
        return found

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Estimates with standard errors and confidence intervals."""
        return interval_table(self.params, self.se, level)

    def with_cov(self, cov: str | None = None, cluster: Hashable | None = None) -> Fit:
        """The same fit with another covariance, without refitting."""
        if cov == "cluster" and cluster is None:
            cluster = self._covariance.recipe.column
        other = copy.copy(self)
        other._covariance = self._compute(covariance.choose(self._problem.sample, cov, cluster))
        for message in other._covariance.warnings:
            warnings.warn(message, EstimationWarning, stacklevel=2)
        return other

    def predict(self, data: ChoiceData | None = None) -> pd.DataFrame:
        """Probabilities with a row per situation and a column per alternative.

        Without ``data``, they are for the situations of the fit. A mixed logit averages them
        over the population's tastes.
        """
        return self.model._predict(self._problem, self._estimates, data)

    def summary(self) -> Summary:
        """The fit as a report, for ``print`` or for a notebook."""
        problem, sample = self._problem, self._problem.sample
        size = counted(self.nobs, "situation")
        if (persons := sample.survey.persons) is not None:
            count = round(sample.frequency.sum()) if sample.by_person else len(persons.levels)
            size += f", {counted(count, 'person')}"
        verdict = "converged" if self.converged else "FAILED (see the warnings)"
        search = f"{verdict} after {counted(self.iterations, 'iteration')} ({self._optimizer.name})"
        if len(self._reached) > 1:
            search += f"; {self._agreed} of {len(self._reached)} starts agreed"
        facts = [
            ("Data", size),
            *problem.facts,
            ("Log-likelihood", f"{self.loglik:,.3f}"),
            (
                "Rho-squared",
                f"{self.rho2:.4f} against equal shares ({self.loglik_equal_shares:,.3f})",
            ),
            ("AIC, BIC", f"{self.aic:,.2f}, {self.bic:,.2f}"),
            ("Covariance", self._covariance.description),
            ("Search", search),
        ]
        notes = [*problem.design.notes, *sample.notes()]
        if held := problem.parameters.fixed:
            notes.append(f"Fixed: {', '.join(f'{name} = {v:g}' for name, v in held.items())}.")
        title = f"{self.model.title}: {problem.design.learned.description}"
        return Summary(title, facts, self.table(), notes, self.warnings)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    def _names(self) -> pd.Index:
        return pd.Index(self._problem.parameters.names, name="parameter")

    def _compute(self, recipe: covariance.Recipe) -> covariance.Covariance:
        problem, found = self._problem, self._diagnosis
        with jax.enable_x64(True):
            scores = problem.objective.scores(self._estimates)
            return covariance.covariance(
                recipe, problem.sample, found.inverse, scores, found.reliable
            )
