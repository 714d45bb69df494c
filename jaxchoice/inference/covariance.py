"""Covariances of maximum likelihood estimates."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from jaxchoice.data.sample import Sample
from jaxchoice.errors import DataError, SpecificationError, counted, quote, require_option

KINDS = ("hessian", "robust", "cluster", "opg")

Scores = Iterable[tuple[np.ndarray, np.ndarray]]  # units, and their scores (parameters, units)


@dataclass(frozen=True)
class Recipe:
    """A checked choice of covariance."""

    kind: str
    column: Hashable | None = None
    clusters: np.ndarray | None = None  # of each unit; None when every unit is its own
    count: int = 0  # of clusters


@dataclass(frozen=True)
class Covariance:
    recipe: Recipe
    matrix: np.ndarray
    description: str
    warnings: tuple[str, ...]


def choose(sample: Sample, kind: str | None, cluster: Hashable | None) -> Recipe:
    """The default is the safe one: clustered if possible, and robust under sampling weights."""
    person = sample.survey.person_column
    if kind is None:
        grouped = cluster is not None or person is not None
        kind = "cluster" if grouped else "hessian" if sample.weights_column is None else "robust"
    require_option("cov", kind, KINDS)
    if kind != "cluster":
        if cluster is not None:
            raise SpecificationError(
                f"cov={kind!r} would ignore cluster={quote(cluster)}. Leave out one of them."
            )
        return Recipe(kind)

    column = person if cluster is None else cluster
    if column is None:
        raise SpecificationError("cov='cluster' needs cluster='column', or data with a person.")
    if sample.by_person and column == person:  # a frequency then counts separate persons
        recipe = Recipe(kind, column, None, round(sample.frequency.sum()))
    else:
        clusters = sample.clusters(column)
        recipe = Recipe(kind, column, clusters, int(clusters.max()) + 1)
    if recipe.count < 2:
        raise DataError(
            f"Column {quote(column)} forms only one cluster, and clustered standard errors need "
            "several. Cluster on another column, or pass cov='hessian'."
        )
    return recipe


def covariance(
    recipe: Recipe, sample: Sample, inverse: np.ndarray, scores: Scores, inside: np.ndarray
) -> Covariance:
    """``inverse`` is that of the information. ``scores`` is read only if it is needed."""
    warnings = []
    units = round(sample.frequency.sum())
    unit = "person" if sample.by_person else "situation"
    if recipe.kind == "hessian":
        matrix, description = inverse, "inverse Hessian"
    elif recipe.kind == "opg":
        matrix = _inverse(outer_product(scores, sample.total_weights), inside)
        description = f"outer product of the scores, one per {unit}"
        if np.isnan(matrix).any():
            warnings.append("The scores' outer product is singular. Use another covariance.")
    elif recipe.kind == "robust":
        matrix = inverse @ outer_product(scores, sample.total_weights * sample.weights) @ inverse
        description = f"robust, one score per {unit}, no small-sample factor"
    else:
        units = recipe.count
        if recipe.clusters is None:
            middle = outer_product(scores, sample.total_weights * sample.weights)
        else:
            middle = _clustered(scores, sample.total_weights, recipe.clusters, len(inverse))
        matrix = inverse @ middle @ inverse * units / (units - 1)
        description = f"clustered on {recipe.column} ({counted(units, 'cluster')}), factor G/(G-1)"

    if recipe.kind in ("robust", "cluster") and units <= inside.sum():
        warnings.append(
            f"There are only {units} independent groups for {inside.sum()} parameters, so the "
            "covariance is singular and its standard errors are unreliable."
        )
    if recipe.kind in ("hessian", "opg") and np.ptp(sample.weights) > 0:
        warnings.append(
            f"cov={recipe.kind!r} is not valid under the sampling weights in "
            f"{quote(sample.weights_column)}. Report cov='robust' or clustered standard errors."
        )
    return Covariance(recipe, (matrix + matrix.T) / 2, description, tuple(warnings))


def outer_product(scores: Scores, weights: np.ndarray) -> np.ndarray:
    return np.asarray(sum((part * weights[units]) @ part.T for units, part in scores))


def _clustered(scores: Scores, weights: np.ndarray, clusters: np.ndarray, size: int) -> np.ndarray:
    sums = np.zeros((size, clusters.max() + 1))
    for units, part in scores:
        present, local = np.unique(clusters[units], return_inverse=True)
        sums[:, present] += [np.bincount(local, line) for line in part * weights[units]]
    return sums @ sums.T


def _inverse(matrix: np.ndarray, inside: np.ndarray) -> np.ndarray:
    block = np.ix_(inside, inside)
    scale = np.sqrt(np.diag(matrix)[inside])
    outer = np.outer(scale, scale)
    result = np.zeros_like(matrix)
    regular = scale.all() and np.linalg.matrix_rank(matrix[block] / outer, 1e-12) == len(scale)
    result[block] = np.linalg.inv(matrix[block] / outer) / outer if regular else np.nan
    return result
