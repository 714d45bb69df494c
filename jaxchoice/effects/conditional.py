"""Sums over each person's own tastes: those that their choices in the fit make likely."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from jaxchoice.data.sample import Sample
from jaxchoice.effects.sums import Sums
from jaxchoice.likelihood.objective import Objective
from jaxchoice.specification.utility import Design

if TYPE_CHECKING:
    from jaxtyping import PyTree


class Posteriors(NamedTuple):
    objectives: Callable[[Sample, Design], Callable[[np.ndarray], Objective]]  # by flat vector
    steps: np.ndarray  # a small change in each estimated parameter


@dataclass(frozen=True)
class ConditionalSums:
    """What a person's choices say depends on the parameters too.

    So it is worked out again at each point, and gradients are forward differences.
    """

    sums: Sums
    objective_at: Callable[[np.ndarray], Objective]
    steps: np.ndarray

    def __call__(self, thetas: np.ndarray, gradients: bool) -> PyTree[np.ndarray]:
        def folded(*points: np.ndarray) -> np.ndarray:
            whole = np.stack(points, axis=-2)
            return whole.reshape(*whole.shape[:-3], -1, whole.shape[-1])

        at = self._with_gradient if gradients else self._value
        return jax.tree.map(folded, *map(at, thetas))

    def _value(self, theta: np.ndarray) -> PyTree[np.ndarray]:
        sums = replace(self.sums, objective=self.objective_at(theta), all_draws=True)
        return sums(theta[None], False)

    def _with_gradient(self, theta: np.ndarray) -> PyTree[np.ndarray]:
        moves = np.eye(len(theta))[self.sums.objective.parameters.free] * self.steps[:, None]

        def differenced(value: np.ndarray, *moved: np.ndarray) -> np.ndarray:
            slopes = [(each - value) / step for each, step in zip(moved, self.steps, strict=True)]
            return np.concatenate([value, *slopes], axis=-1)

        return jax.tree.map(differenced, *map(self._value, [theta, *(theta + moves)]))
