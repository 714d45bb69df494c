"""The results of maximum likelihood."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
import pandas as pd

from jaxchoice.inference import covariance, dependence
from jaxchoice.models.fit import Fit, Solution
from jaxchoice.models.problem import Problem


class LikelihoodFit(Fit):
    """A fit by maximum likelihood.

    Attributes
    ----------
    loglik
        The log-likelihood, with any weights as they were given.
    """

    def __init__(
        self, model: Any, problem: Problem, solution: Solution, recipe: dependence.Recipe
    ) -> None:
        self._problem = problem
        super().__init__(model, solution, recipe)
        self.loglik: float = self._reported(max(solution.reached))
        self._theta = problem.parameters.expand(self._estimates)
        self._found = [*problem.design.doubts, *problem.design.program.doubts()]
        self._found += model._doubts(problem, self._theta)

    @property
    def aic(self) -> float:
        """2k - 2 loglik."""
        return 2 * len(self._estimates) - 2 * self.loglik

    @property
    def bic(self) -> float:
        """k log(nobs) - 2 loglik."""
        return len(self._estimates) * math.log(self.nobs) - 2 * self.loglik

    def with_cov(self, cov: str | None = None, cluster: Hashable | None = None) -> Self:
        """The same fit with another covariance, without refitting."""
        if cov == "cluster" and cluster is None:
            cluster = self._covariance.recipe.column
        return self._with(dependence.choose(self._sample, cov, cluster))

    def _compute(self, recipe: dependence.Recipe) -> covariance.Covariance:
        scores = self._problem.objective.scores(self._solution.diagnosis.point.x)
        return covariance.of_likelihood(recipe, self._solution.diagnosis, scores)

    def _facts(self) -> list[tuple[str, str]]:
        return [
            *self.model._facts(self._problem),
            ("Log-likelihood", f"{self.loglik:,.3f}"),
            ("AIC, BIC", f"{self.aic:,.2f}, {self.bic:,.2f}"),
        ]

    def _notes(self) -> list[str]:
        notes = [*self._problem.design.notes, *self.model._notes(self._problem, self._theta)]
        if self._sample.weights_column is not None:
            notes.insert(
                0,
                "The log-likelihood uses the weights as given, so it, AIC and BIC are not valid "
                "for testing.",
            )
        return notes

    def _doubts(self) -> list[str]:
        return self._found

    def _yardstick(self) -> tuple[str, np.ndarray] | None:
        """A likelihood of the user's may be on any scale, so its Hessian is no measure."""
        if self.cov_type != "cluster":
            return None
        robust = dependence.choose(self._sample, "robust", None)
        return robust.kind, robust.meat(
            self._problem.objective.scores(self._solution.diagnosis.point.x)
        )

    def _reported(self, value: float) -> float:
        return value * self._sample.weight_scale


class DiscreteFit(LikelihoodFit):
    """A fitted model of choices, or of other discrete outcomes."""

    @property
    def rho2(self) -> float:
        """McFadden's 1 - loglik / :attr:`loglik_equal_shares`."""
        return 1 - self.loglik / self.loglik_equal_shares

    @cached_property
    def loglik_equal_shares(self) -> float:
        """The log-likelihood when all possible outcomes are equally likely."""
        return self.model._equal_shares(self._sample)

    @cached_property
    def loglik_constants_only(self) -> float:
        """The log-likelihood of a logit with only a constant for each alternative or outcome."""
        return self.model._constants_only(self._problem)

    def predict(self, data: Any = None) -> pd.DataFrame:
        """Probabilities with a row per situation or row, and a column per alternative or outcome.

        Without ``data``, they are for the data of the fit. A mixed logit averages them over the
        population's tastes.
        """
        with jax.enable_x64(True):
            return self.model._predict(self._problem, self._theta, data)

    def simulate(self, data: Any = None, *, seed: int = 0) -> Any:
        """The data of the fit, or new data, with outcomes drawn at the estimates."""
        with jax.enable_x64(True):
            return self.model._simulate(self._problem, self._theta, data, seed)

    def _yardstick(self) -> tuple[str, np.ndarray] | None:
        return "hessian", self._solution.diagnosis.point.information

    def _facts(self) -> list[tuple[str, str]]:
        *facts, criteria = super()._facts()
        null = f"against equal shares ({self.loglik_equal_shares:,.3f})"
        return [*facts, ("Rho-squared", f"{self.rho2:.4f} {null}"), criteria]
