"""The priors that users choose between, laid out on a model's parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxchoice.errors import SpecificationError, listing
from jaxchoice.sampling import densities
from jaxchoice.sampling.beginning import MEAN_WIDTH, SPREAD_WIDTH, Beginning
from jaxchoice.sampling.densities import Density
from jaxchoice.sampling.factors import Factor, factors_of, spreads_of
from jaxchoice.specification.parameters import Parameters
from jaxchoice.specification.tracing.quantity import trace_quantity

BY_BOUNDS = "To rule values out, give the model bounds, as in params={'b': jc.Param(-1, upper=0)}."


@dataclass(frozen=True, eq=False)
class NormalInverseWishart:
    """The conjugate prior of normal tastes. Its defaults are those of R's bayesm.

    The tastes' covariance is inverse Wishart, and their means are normal with that covariance
    over ``mean_precision``. A taste that is not correlated is a block of its own. Other parameters
    keep the weak default. It depends on the data's units, and keeps variances away from 0.

    Parameters
    ----------
    df
        The degrees of freedom. By default, 3 more than the number of tastes in the block.
    scale
        A number for that multiple of the identity, or a diagonal or a matrix over all the random
        tastes, in the order of ``fit.params``. By default, ``df``.
    mean
        The centre of the means: a number, or one for each random taste.
    """

    mean_precision: float = 0.01
    df: float | None = None
    scale: ArrayLike | None = None
    mean: ArrayLike = 0.0

    def __post_init__(self) -> None:
        numbers = {"mean_precision": self.mean_precision, "df": 1 if self.df is None else self.df}
        for name, value in numbers.items():
            if not (isinstance(value, Real) and 0 < float(value) < np.inf):
                raise SpecificationError(f"{name} must be a positive number, not {value!r}.")


@dataclass(frozen=True, eq=False)
class Prior:
    parts: Sequence[Density]
    label: str  # in a few words
    notes: Sequence[str]
    weak: np.ndarray  # the positions that have the default

    def __call__(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, gradient = self.parts[0](theta)
        for part in self.parts[1:]:
            more, slopes = part(theta)
            value, gradient = value + more, gradient + slopes
        return value, gradient


def require_prior(prior: object) -> None:
    is_function = callable(prior) and not isinstance(prior, type)
    if not (prior is None or is_function or isinstance(prior, NormalInverseWishart)):
        raise SpecificationError(
            "prior must be jc.NormalInverseWishart(...), or a JAX function that gives a log "
            f"density, such as lambda p: -p.time**2 / 2, not {prior!r}."
        )


def laid_out(prior: object, beginning: Beginning) -> Prior:
    problem = beginning.problem
    parameters, factors = problem.parameters, factors_of(problem.parameters)
    if prior is None:
        return _weak(beginning, factors, parameters.free)
    if isinstance(prior, NormalInverseWishart):
        parts, note = _conjugate(prior, parameters, factors)
        covered = [i for f in factors for i in (*f.means, *(i for row in f.rows for i in row))]
        rest = _weak(beginning, [], np.setdiff1d(parameters.free, covered))
        label = "normal inverse Wishart" + ", and the weak default" * bool(rest.parts)
        return Prior([*parts, *rest.parts], label, [note, *rest.notes], rest.weak)
    labels = problem.dataset.alternatives
    program = trace_quantity(prior, parameters, labels, _require_log_density).program
    reported = None
    if problem.uncentring is not None:
        reported = np.column_stack(list(map(problem.uncentred, np.eye(len(parameters.entries)))))
    note = "The prior is your function, and is flat in any parameter that it does not read."
    return Prior([densities.Traced(program, reported)], "your own", [note], np.empty(0, int))


def _require_log_density(result: object) -> None:
    """A condition would be read as a log density of 0 or 1, and so rule nothing out."""
    if result is None:
        raise SpecificationError("The prior returns nothing. It must return a log density.")
    if any(getattr(leaf, "dtype", None) == np.bool_ for leaf in jax.tree.leaves(result)):
        raise SpecificationError(f"The prior gives a condition, and not a log density. {BY_BOUNDS}")


def _weak(beginning: Beginning, factors: Sequence[Factor], positions: np.ndarray) -> Prior:
    parts: list[Density] = []
    notes, spreads = [], list(spreads_of(beginning.problem.parameters))
    if len(normal := np.setdiff1d(positions, spreads)):
        covariance = beginning.covariance[np.ix_(normal, normal)]
        parts.append(densities.Normal(normal, beginning.centre[normal], covariance))
        notes.append(
            f"The default prior is normal, and {MEAN_WIDTH} times as wide as what one observation "
            "alone would say, whatever the units."
        )
    if factors:
        rows = [factor.rows for factor in factors]
        parts.append(densities.Spreads(rows, np.sqrt(np.diag(beginning.covariance))))
        correlations = f", and correlations are LKJ({densities.CORRELATION_SHAPE})"
        notes.append(
            f"Standard deviations are half-t({densities.TAIL}) on {SPREAD_WIDTH} times that scale"
            f"{correlations * any(len(each) > 1 for each in rows)}."
        )
    return Prior(parts, "weak, and free of units", [" ".join(notes)] * bool(notes), positions)


def _conjugate(
    prior: NormalInverseWishart, parameters: Parameters, factors: Sequence[Factor]
) -> tuple[list[Density], str]:
    if not factors:
        raise SpecificationError(
            "jc.NormalInverseWishart is a prior for random tastes, and this model estimates none. "
            "Leave prior= out, or give a JAX function of the parameters."
        )
    entries = parameters.entries
    if odd := [entries[f.rows[0][0]].name for f in factors if not f.is_covariance]:
        raise SpecificationError(
            f"jc.NormalInverseWishart needs whole covariances between persons, and {listing(odd)} "
            "are cells of another kind, or of one that is partly fixed. Give a JAX function."
        )
    means = sorted(mean for factor in factors for mean in factor.means)
    if shared := [a for a, b in pairwise(means) if a == b and entries[a].free]:
        raise SpecificationError(
            "jc.NormalInverseWishart ties each mean to one covariance, and the classes share "
            f"{listing(entries[i].name for i in set(shared))}. Give a JAX function."
        )
    names = [entries[mean].name for mean in means]
    centre = _numbers(prior.mean, "mean", names, 1) * np.ones(len(means))
    scale = _numbers(1.0 if prior.scale is None else prior.scale, "scale", names, 2)
    matrix = scale if scale.ndim == 2 else np.diag(scale * np.ones(len(means)))
    if not np.allclose(matrix, matrix.T) or np.linalg.eigvalsh(matrix)[0] <= 0:
        raise SpecificationError("scale must be positive, or a symmetric positive definite matrix.")
    parts: list[Density] = []
    degrees = set()
    for factor in factors:
        size, places = len(factor.rows), np.searchsorted(means, factor.means)
        df = size + 3 if prior.df is None else prior.df
        if df <= size - 1:
            raise SpecificationError(f"With {size} correlated tastes, df must pass {size - 1}.")
        block = matrix[np.ix_(places, places)] * (df if prior.scale is None else 1)
        precisions = prior.mean_precision * np.array([entries[i].free for i in factor.means])
        given = np.array(factor.means), centre[places], precisions
        parts.append(densities.Wishart(factor.rows, *given, df, block))
        degrees.add(f"{df:g}")
    size_text = "as given" if scale.ndim else "df I" if prior.scale is None else f"{scale:g} I"
    about = "the given values" if np.ptp(centre) else f"{centre[0]:g}"
    listed = " or ".join(sorted(degrees))
    return parts, (
        f"The prior of the tastes' covariance is inverse Wishart, with df {listed} "
        f"and scale {size_text}. Their means are normal about {about}, with that covariance over "
        f"{prior.mean_precision:g}."
    )


def _numbers(given: object, name: str, tastes: Sequence[str], most_axes: int) -> np.ndarray:
    try:
        values = np.asarray(given, float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    fits = values.ndim <= most_axes and set(values.shape) <= {len(tastes)}
    if not (fits and np.isfinite(values).all()):
        raise SpecificationError(
            f"The prior's {name} must be a number, or have one for each of {listing(tastes)}."
        )
    return values
