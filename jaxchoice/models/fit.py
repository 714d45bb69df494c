"""What the result of every fit has."""

from __future__ import annotations

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import jax
import numpy as np

from jaxchoice.engine.optimizer import agreement
from jaxchoice.errors import (
    EstimationWarning,
    SpecificationError,
    counted,
    listing,
    require_option,
)
from jaxchoice.inference.covariance import Covariance
from jaxchoice.inference.dependence import Recipe, Scores
from jaxchoice.inference.replicates import INTERVALS, Replicate
from jaxchoice.inference.resampling import Resampling
from jaxchoice.models import bootstrap
from jaxchoice.models.estimates import Estimates, Solution
from jaxchoice.report.summary import Summary


class Fit(Estimates, ABC):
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
        self._sample = recipe.sample
        self._estimates = solution.estimates
        self.nobs: int = self._sample.nobs
        self.converged: bool = solution.diagnosis.converged
        self.iterations: int = solution.iterations
        self.dropped: int = self._sample.dropped
        self._use(recipe)

    @property
    def warnings(self) -> list[str]:
        """Every doubt about this fit."""
        found = [*self._doubts(), *self._solution.diagnosis.warnings, *self._covariance.warnings]
        if self._replicates:
            found += [*self._replicates.doubts, *self._replicates.failure_warnings()]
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

    def bootstrap(
        self,
        replicates: int | None = None,
        *,
        seed: int = 0,
        method: str = "resample",
        interval: str | None = None,
        strata: Hashable | None = None,
        block: int | None = None,
        replicate_weights: Sequence[Hashable] | None = None,
        scale: float | None = None,
        progress: bool | None = None,
    ) -> Self:
        """The same fit, with its uncertainty taken from replicates (by default 999).

        Clusters are resampled, else persons, else situations or rows; or blocks of time after a
        HAC fit.

        Parameters
        ----------
        method
            ``"resample"``, ``"bayesian"`` for continuous weights, or ``"parametric"``.
        interval
            ``"percentile"`` (the default), ``"basic"``, ``"bca"``, ``"studentized"`` or
            ``"normal"``.
        strata
            The column to resample within.
        block
            After a HAC fit, the periods in a block. By default ``lags + 1``.
        replicate_weights, scale
            A survey's own columns of replicate weights, and the factor of its variance formula.
        """
        other = copy.copy(self)
        other._replicates = None
        with jax.enable_x64(True):
            other._replicates = bootstrap.run(
                other,
                replicates,
                seed,
                method,
                interval,
                strata,
                block,
                replicate_weights,
                scale,
                progress,
            )
        return other._announced(known=self.warnings)

    def with_interval(self, interval: str) -> Self:
        """The same replicates, with another kind of interval."""
        require_option("interval", interval, INTERVALS)
        found, other = self._bootstrapped, copy.copy(self)
        if found.scale and interval != "normal":
            raise SpecificationError("Survey replicate weights give only normal intervals.")
        if interval == "studentized" and found.covariances is None:
            raise SpecificationError(
                f"These replicates cannot give that. Call bootstrap(..., interval={interval!r})."
            )
        other._replicates = replace(found, interval=interval)
        return other

    def summary(self) -> Summary:
        """The fit as a report, for ``print`` or for a notebook."""
        facts = [
            ("Data", self._sample.describe()),
            *self._facts(),
            ("Covariance", self._describe_covariance()),
            ("Search", self._describe_search()),
        ]
        notes = [*self._sample.notes(), *self._notes()]
        if agreement(self._solution.reached) < len(self._solution.reached):
            notes.append(self._describe_optima())
        if self._replicates and self._replicates.causes and not self._replicates.failure_warnings():
            notes.append(self._replicates.describe_failures())
        if held := self._solution.parameters.fixed:
            notes.append(f"Fixed: {', '.join(f'{name} = {v:g}' for name, v in held.items())}.")
        title = f"{self.model.title}: {self.model.description}"
        return Summary(title, facts, self.table(), notes, self.warnings, self._clusters)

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
    def _scores(self) -> Scores:
        """Each unit's scores or moments."""

    @abstractmethod
    def _influence(self) -> np.ndarray:
        """From those to the move in the estimates."""

    @abstractmethod
    def _refit(self, scheme: Resampling, count: int, studentized: bool) -> Iterator[Replicate]: ...

    @abstractmethod
    def _facts(self) -> list[tuple[str, str]]: ...

    @abstractmethod
    def _notes(self) -> list[str]: ...

    @abstractmethod
    def _doubts(self) -> list[str]: ...

    @abstractmethod
    def _reported(self, value: float) -> float:
        """A value that a search reached, as users know it."""

    def _describe_covariance(self) -> str:
        if (found := self._replicates) is None:
            return self._covariance.recipe.description
        count = counted(len(found.values), "replicate")
        return f"bootstrap, {count}, {found.description}; {found.interval} intervals"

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
        self._replicates = None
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
