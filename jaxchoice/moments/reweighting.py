"""Repeat every step of a GMM fit under other weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from jaxchoice.engine.optimizer import Optimizer
from jaxchoice.errors import IdentificationError
from jaxchoice.inference.covariance import sandwich
from jaxchoice.inference.dependence import Recipe
from jaxchoice.inference.replicates import Replicate
from jaxchoice.inference.resampling import Resampling
from jaxchoice.moments.conditions import Conditions
from jaxchoice.moments.steps import EFFICIENT, estimate
from jaxchoice.moments.verdict import diagnose


def refit_each(
    conditions: Conditions,
    x: np.ndarray,
    first_root: Callable[[Conditions], np.ndarray],
    method: str,
    centered: bool,
    weighting: Recipe,
    scheme: Resampling,
    numbers: range,
    studentized: bool,
) -> Iterator[Replicate]:
    """The moments are recentred, so that they hold at the estimates in the world that is resampled.

    Without that, J would have no null distribution here (Hall and Horowitz 1996).
    """
    offset = None
    if (
        conditions.spare
        and scheme.supplied is None
        and (method, weighting.kind) != ("cue", "homoskedastic")
    ):
        offset = conditions.basis @ conditions.total(x) / conditions.sample.total_weights.sum()
    parameters = conditions.parameters.override(
        dict(zip(conditions.parameters.names, x, strict=True))
    )
    optimizer = Optimizer.choose("newton", 100, 1)
    for number in numbers:
        recipe = scheme.replica(scheme.multipliers(number), weighting)
        try:
            replica = replace(conditions, parameters=parameters, offset=offset).reweighted(
                recipe.sample
            )
            found = estimate(
                replica, method, first_root(replica), recipe, centered, optimizer, False
            )
            at, root = found.minimum.x, found.root
            verdict = None
            if found.minimum.searched or studentized:
                verdict = diagnose(replica, root, at, found.minimum.unfinished)
            if found.minimum.unfinished or (verdict and not verdict.converged):
                yield Replicate(None, verdict.cause if verdict else "no convergence")
                continue
            covariance = (
                sandwich(recipe, verdict, replica.variance(at, recipe, centered)).matrix
                if verdict and studentized
                else None
            )
            j = (
                np.sum((root @ replica.total(at)) ** 2)
                if offset is not None and method in EFFICIENT
                else np.nan
            )
            yield Replicate(at, None, covariance, j)
        except IdentificationError:
            yield Replicate(None, "a variable or moment that vanished, or became collinear")
