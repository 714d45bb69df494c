"""Covariances of estimates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jaxchoice.errors import quote
from jaxchoice.inference.dependence import Recipe, Scores, outer_product
from jaxchoice.inference.diagnosis import Diagnosis


@dataclass(frozen=True)
class Covariance:
    recipe: Recipe
    matrix: np.ndarray
    warnings: tuple[str, ...]

    @classmethod
    def checked(cls, recipe: Recipe, matrix: np.ndarray, size: int) -> Covariance:
        """With the doubts about it, for ``size`` estimates."""
        sample, warnings = recipe.sample, [*(recipe.window.warnings if recipe.window else ())]
        if recipe.kind not in ("robust", "cluster", "hac"):
            if np.ptp(sample.weights) > 0:
                warnings.append(
                    f"cov={recipe.kind!r} is not valid under the sampling weights in "
                    f"{quote(sample.weights_column)}. Report cov='robust' or clustered standard "
                    "errors."
                )
        elif recipe.count <= size:
            warnings.append(
                f"There are only {recipe.count} independent groups for {size} parameters, so the "
                "covariance is singular and its standard errors are unreliable."
            )
        if recipe.kind == "opg" and np.isnan(matrix).any():
            warnings.append("The scores' outer product is singular. Use another covariance.")
        return cls(recipe, (matrix + matrix.T) / 2, tuple(warnings))


def sandwich(recipe: Recipe, found: Diagnosis, meat: np.ndarray) -> Covariance:
    matrix = found.bread @ meat @ found.bread.T * recipe.factor
    return Covariance.checked(recipe, matrix, int(found.reliable.sum()))


def of_likelihood(recipe: Recipe, found: Diagnosis, scores: Scores) -> Covariance:
    """``scores`` is read only if it is needed."""
    if recipe.kind == "hessian":
        matrix = found.bread
    elif recipe.kind == "opg":
        matrix = _inverse(outer_product(scores, recipe.sample.total_weights), found.reliable)
    else:
        return sandwich(recipe, found, recipe.meat(scores))
    return Covariance.checked(recipe, matrix, int(found.reliable.sum()))


def _inverse(matrix: np.ndarray, inside: np.ndarray) -> np.ndarray:
    block = np.ix_(inside, inside)
    scale = np.sqrt(np.diag(matrix)[inside])
    outer = np.outer(scale, scale)
    result = np.zeros_like(matrix)
    if inside.any():
        regular = scale.all() and np.linalg.matrix_rank(matrix[block] / outer, 1e-12) == len(scale)
        result[block] = np.linalg.inv(matrix[block] / outer) / outer if regular else np.nan
    return result
