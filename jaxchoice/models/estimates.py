"""Estimates with their uncertainty, and the figures and tests that follow from those alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxchoice.data.sample import Sample
from jaxchoice.errors import (
    SpecificationError,
    require_count,
    require_option,
)
from jaxchoice.inference.covariance import Covariance
from jaxchoice.inference.diagnosis import Diagnosis
from jaxchoice.inference.hypothesis import HypothesisTest
from jaxchoice.inference.replicates import Replicates
from jaxchoice.inference.uncertainty import Uncertainty
from jaxchoice.spec.draws import require_draws
from jaxchoice.spec.parameters import Parameters
from jaxchoice.spec.quantity import Quantity, restrictions, trace_quantity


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


class Estimates:
    _solution: Solution
    _sample: Sample
    _estimates: np.ndarray
    _covariance: Covariance
    _replicates: Replicates | None

    @property
    def params(self) -> pd.Series:
        """The estimates. Parameters that were held are in :attr:`fixed`."""
        return pd.Series(self._turn @ self._estimates, self._names, name="estimate")

    @property
    def fixed(self) -> pd.Series:
        """The parameters that were held at a value."""
        return pd.Series(self._solution.parameters.fixed, dtype=float, name="value")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the estimates. It is NaN for any that cannot be trusted."""
        known = self._uncertainty
        matrix = np.where(np.outer(known.reliable, known.reliable), known.covariance, np.nan)
        return pd.DataFrame(matrix, self._names, self._names)

    @property
    def se(self) -> pd.Series:
        """The standard errors."""
        return pd.Series(np.sqrt(np.maximum(np.diag(self.cov), 0)), self._names, name="se")

    @property
    def cov_type(self) -> str:
        """The kind of covariance, as ``cov=`` names it, or ``"bootstrap"``."""
        return self._covariance.recipe.kind if self._replicates is None else "bootstrap"

    @property
    def replicates(self) -> pd.DataFrame:
        """After a bootstrap, the estimates of each replicate. Those that failed are NaN."""
        return pd.DataFrame(self._bootstrapped.values, columns=self._names, copy=True).rename_axis(
            "replicate"
        )

    @property
    def failures(self) -> pd.Series:
        """After a bootstrap, the cause for each replicate that failed."""
        return pd.Series(self._bootstrapped.causes, dtype=object, name="cause").rename_axis(
            "replicate"
        )

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Estimates with standard errors and confidence intervals."""
        return self._uncertainty.table(None, level)

    def derive(
        self,
        function: Callable[[Any], Any],
        level: float = 0.95,
        *,
        method: str | None = None,
        draws: int = 10_000,
        seed: int = 0,
    ) -> pd.DataFrame:
        """An estimate and interval for a JAX function of the parameters, such as a ratio.

        It returns a number, an array or a dict. ``method`` is ``"delta"``, or ``"krinsky-robb"``
        with ``draws`` and ``seed``. The default is the replicates if there are any, else delta.
        """
        quantity, known = self._quantity(function), self._uncertainty
        if method is None:
            return known.table(quantity, level)
        require_option("method", method, ("delta", "krinsky-robb"))
        known = replace(known, replicates=None)
        if method == "delta":
            return known.table(quantity, level)
        return known.simulated_table(
            quantity, level, require_draws("draws", draws), require_count("seed", seed, least=0)
        )

    def fieller(
        self, numerator: str, denominator: str, level: float = 0.95, *, scale: float = 1.0
    ) -> pd.DataFrame:
        """Fieller's confidence set for ``scale`` times a ratio of parameters.

        If the denominator may be 0 it is unbounded, and can have two rows.
        """
        pair = self._quantity(lambda p: [scale * p[numerator], p[denominator]])
        if len(pair.names) != 2:
            raise SpecificationError("Name two single parameters, as they are reported.")
        return self._uncertainty.fieller(pair, f"{numerator} / {denominator}", level)

    def wald(self, hypothesis: str | Sequence[str] | Callable[[Any], Any]) -> HypothesisTest:
        """Test equations such as ``"time = 0, cost = 2 * wait"``, or that a function is 0."""
        parameters = self._solution.parameters
        function = hypothesis if callable(hypothesis) else restrictions(hypothesis, parameters)
        return self._uncertainty.wald(self._quantity(function))

    @property
    def _names(self) -> pd.Index:
        return pd.Index(self._solution.parameters.names, name="parameter")

    @property
    def _turn(self) -> np.ndarray:
        turn = self._solution.turn
        return np.eye(len(self._estimates)) if turn is None else turn

    @property
    def _clusters(self) -> int | None:
        recipe = self._covariance.recipe
        return recipe.count if recipe.kind == "cluster" else None

    @property
    def _bootstrapped(self) -> Replicates:
        if self._replicates is None:
            raise SpecificationError("This fit has no replicates. Call fit.bootstrap(999) first.")
        return self._replicates

    @property
    def _uncertainty(self) -> Uncertainty:
        solution, found, turn = self._solution, self._replicates, self._solution.turn
        estimates, matrix, reliable = (
            self._estimates,
            self._covariance.matrix,
            solution.diagnosis.reliable,
        )
        if turn is not None:
            estimates, matrix, reliable = (
                turn @ estimates,
                turn @ matrix @ turn.T,
                ~turn[:, ~reliable].any(axis=1),
            )
        if found is not None:
            matrix = found.covariance(estimates, found.values[found.succeeded])
        return Uncertainty(solution.parameters, estimates, matrix, reliable, found, self._clusters)

    def _quantity(self, function: Callable[[Any], Any]) -> Quantity:
        with jax.enable_x64(True):
            return trace_quantity(
                function, self._solution.parameters, self._sample.survey.alternatives
            )
