"""What the result of every fit has."""

from __future__ import annotations

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
import pandas as pd

from jaxchoice.data.sample import Sample
from jaxchoice.engine.optimizer import agreement
from jaxchoice.errors import EstimationWarning, counted, listing
from jaxchoice.inference.covariance import Covariance
from jaxchoice.inference.dependence import Recipe
from jaxchoice.inference.diagnosis import Diagnosis
from jaxchoice.inference.intervals import interval_table
from jaxchoice.report.summary import Summary
from jaxchoice.spec.parameters import Parameters


@dataclass(frozen=True)
class Solution:
    """Where a search ended, and the verdict on it."""

    parameters: Parameters
    estimates: np.ndarray
    diagnosis: Diagnosis
    iterations: int
    optimizer: str | None  # None: a closed form
    reached: Sequence[float] = ()  # by each start, on the scale of a log-likelihood
    turn: np.ndarray | None = None  # from the estimates to the reported ones, if they differ
    insisted: bool = True  # the user chose the number of starts


class Fit(ABC):
    """Estimates, their uncertainty, and what follows from them. ``model.fit`` returns one.

    Attributes
    ----------
    nobs
        The number of situations or rows, counting frequency weights.
    converged
        True only at an optimum that the data identifies.
    iterations
        The steps that the optimiser took.
    dropped
        The number of situations or rows that ``missing="drop"`` removed.
    """

    def __init__(self, model: Any, solution: Solution, recipe: Recipe) -> None:
        self.model, self._solution = model, solution
        self._sample: Sample = recipe.sample
        self._estimates = solution.estimates
        self.nobs: int = self._sample.nobs
        self.converged: bool = solution.diagnosis.converged
        self.iterations: int = solution.iterations
        self.dropped: int = self._sample.dropped
        self._use(recipe)

    @property
    def params(self) -> pd.Series:
        """The estimates. Parameters that were held are in :attr:`fixed`."""
        turn = self._solution.turn
        values = self._estimates if turn is None else turn @ self._estimates
        return pd.Series(values, self._names, name="estimate", copy=True)

    @property
    def fixed(self) -> pd.Series:
        """The parameters that were held at a value."""
        return pd.Series(self._solution.parameters.fixed, dtype=float, name="value")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the estimates. It is NaN for any that cannot be trusted."""
        reliable, matrix = self._solution.diagnosis.reliable, self._covariance.matrix
        if (turn := self._solution.turn) is not None:
            reliable, matrix = ~turn[:, ~reliable].any(axis=1), turn @ matrix @ turn.T
        matrix = np.where(np.outer(reliable, reliable), matrix, np.nan)
        return pd.DataFrame(matrix, self._names, self._names)

    @property
    def se(self) -> pd.Series:
        """The standard errors."""
        return pd.Series(np.sqrt(np.maximum(np.diag(self.cov), 0)), self._names, name="se")

    @property
    def cov_type(self) -> str:
        """The kind of covariance, as ``cov=`` names it."""
        return self._covariance.recipe.kind

    @property
    def warnings(self) -> list[str]:
        """Every doubt about this fit."""
        found = [*self._solution.diagnosis.warnings, *self._covariance.warnings, *self._doubts()]
        reached = self._solution.reached
        # Where many starts are the default, several optima are to be expected.
        if (agreed := agreement(reached)) < len(reached) and (
            self._solution.insisted or agreed < 2
        ):
            found.append(
                f"Only {agreed} of {len(reached)} starts reached the best optimum, which was "
                f"kept. {self._describe_optima()} More starts may find a better one."
            )
        return found

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Estimates with standard errors and confidence intervals."""
        return interval_table(self.params, self.se, level)

    def summary(self) -> Summary:
        """The fit as a report, for ``print`` or for a notebook."""
        facts = [
            ("Data", self._sample.describe()),
            *self._facts(),
            ("Covariance", self._covariance.recipe.description),
            ("Search", self._describe_search()),
        ]
        notes = [*self._sample.notes(), *self._notes()]
        if agreement(self._solution.reached) < len(self._solution.reached):
            notes.append(self._describe_optima())
        if held := self._solution.parameters.fixed:
            notes.append(f"Fixed: {', '.join(f'{name} = {v:g}' for name, v in held.items())}.")
        title = f"{self.model.title}: {self.model.description}"
        return Summary(title, facts, self.table(), notes, self.warnings)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @abstractmethod
    def _compute(self, recipe: Recipe) -> Covariance: ...

    @abstractmethod
    def _yardstick(self) -> tuple[str, np.ndarray] | None:
        """A plainer kind of covariance, and its meat."""

    @abstractmethod
    def _facts(self) -> list[tuple[str, str]]: ...

    @abstractmethod
    def _notes(self) -> list[str]: ...

    @abstractmethod
    def _doubts(self) -> list[str]: ...

    @abstractmethod
    def _reported(self, value: float) -> float:
        """A value that a search reached, as users know it."""

    @property
    def _names(self) -> pd.Index:
        return pd.Index(self._solution.parameters.names, name="parameter")

    def _describe_optima(self) -> str:
        values = [round(self._reported(v), 2) for v in sorted(self._solution.reached, reverse=True)]
        return f"The starts ended at {listing(dict.fromkeys(values))}."

    def _describe_search(self) -> str:
        solution = self._solution
        if solution.optimizer is None and self.converged:
            return "none: solved in closed form"
        verdict = "converged" if self.converged else "FAILED (see the warnings)"
        text = f"{verdict} after {counted(self.iterations, 'iteration')}"
        text += f" ({solution.optimizer})" if solution.optimizer else ""
        if len(solution.reached) > 1:
            text += f"; {agreement(solution.reached)} of {len(solution.reached)} starts agreed"
        return text

    def _use(self, recipe: Recipe) -> None:
        self._covariance, found = self._compute(recipe), self._solution.diagnosis
        if recipe.sandwich and found.reliable.any() and (plain := self._yardstick()):
            self._covariance = self._covariance.beside(
                *plain, found, self._solution.parameters.names
            )

    def _with(self, recipe: Recipe) -> Self:
        other = copy.copy(self)
        with jax.enable_x64(True):
            other._use(recipe)
        return other._announced(known=self.warnings, depth=4)

    def _announced(self, known: Sequence[str] = (), depth: int = 3) -> Self:
        for message in self.warnings:
            if message not in known:
                warnings.warn(message, EstimationWarning, stacklevel=depth)
        return self
