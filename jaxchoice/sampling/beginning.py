"""Where the chains begin, and the scales on which the default prior is weak.

A parameter's *unit* is what one observation alone would say of it: the root of the number of
observations, times its standard error. That moves with the data's units, and not with their amount.
"""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from jaxchoice.engine.blocks import Blocks
from jaxchoice.estimation.model import Model
from jaxchoice.estimation.problem import Problem
from jaxchoice.estimation.search import maximize
from jaxchoice.heterogeneity.classes import Classes
from jaxchoice.heterogeneity.starts import mixed_starts, require_independent
from jaxchoice.optimize.convergence import Point
from jaxchoice.optimize.optimizer import Optimizer
from jaxchoice.sampling.densities import Density
from jaxchoice.sampling.factors import factors_of, spreads_of
from jaxchoice.specification.distributions import CensoredNormal
from jaxchoice.specification.mixing import MixedUtility
from jaxchoice.specification.parameters import Parameters

MEAN_WIDTH = 10  # units
SPREAD_WIDTH = 2.5  # and on the scale of a log, both are so many times narrower
_GROWTH, _MOST_GROWTHS = 1.25, 200  # of a spread that the prior finds too narrow
_OFF_ZERO = 0.1  # errors. At 0 a prior may be undefined
_NUMPY_CELLS = 2**21  # up to which the few passes of a pooled fit are quicker than compiling


class Beginning(NamedTuple):
    """All are over the whole flat vector."""

    problem: Problem
    start: np.ndarray
    errors: np.ndarray  # roughly, the posterior's standard deviations
    centre: np.ndarray  # of the default prior
    covariance: np.ndarray  # likewise. A spread has the square of its scale
    warnings: tuple[str, ...] = ()


def at_maximum(model: Model, problem: Problem) -> Beginning:
    """For a model whose likelihood is worth maximising first."""
    heterogeneity = model.heterogeneity
    optimizer = Optimizer.choose("newton", None, None, heterogeneity.starts)
    ended, search, _ = heterogeneity.maximize(problem, optimizer)
    beginning, parameters = _around(ended, search.point), ended.parameters
    if not ended.mixes:
        return _about_zero(beginning, ended, parameters.free[ended.checkable][None])
    covariance, start = beginning.covariance, beginning.start
    for i, mean in spreads_of(parameters).items():
        unit = math.sqrt(covariance[mean, mean] or covariance[i, i]) / MEAN_WIDTH
        covariance[i, i] = max(SPREAD_WIDTH * unit, abs(start[i])) ** 2
    if type(heterogeneity) is not Classes:
        return beginning
    pooled = _pooled(ended, ended.setup.common)
    linear = pooled.parameters.free[pooled.checkable].tolist()
    copies = [np.resize(heterogeneity.copies(ended, i), heterogeneity.count) for i in linear]
    return _about_zero(beginning, pooled, np.array(copies, int).T)


def from_pooled(problem: Problem, mixed: MixedUtility) -> Beginning:
    """For random tastes, from the fit in which all persons are alike."""
    parameters, common = problem.parameters, problem.setup.common
    size, count = len(parameters.entries), len(common.entries)
    reported = [i for i in mixed.transformed if common.entries[i].reported]
    pooled = _pooled(problem, _freed(common, reported))
    start, errors = parameters.values.copy(), np.zeros(size)
    centre, covariance = np.zeros(size), np.zeros((size, size))
    if len(pooled.parameters.free):
        point = maximize(pooled, Optimizer.choose("newton", 30, 1)).search.point
        alike = _around(pooled, point)
        alike = _about_zero(alike, pooled, pooled.parameters.free[pooled.checkable][None])
        start[:count], errors[:count] = alike.start, alike.errors
        centre[:count], covariance[:count, :count] = alike.centre, alike.covariance
    units, warnings = _units(problem, pooled, mixed, start[:count]), tuple[str, ...]()
    if mixed.transformed:
        blank = replace(
            parameters, entries=tuple(e._replace(given=False) for e in parameters.entries)
        )
        unstarted = replace(problem, setup=problem.setup._replace(parameters=blank))
        (first, steps, _), warnings = mixed_starts(unstarted, mixed)
        natural = np.ones(size)
        natural[parameters.free] = steps
        for place, mean, _ in mixed.terms:
            if parameters.entries[place].deviation and parameters.entries[place].free:
                natural[mean] = natural[place]
        for taste in mixed.tastes:
            if taste.distribution.has_transform and type(taste.distribution) is not CensoredNormal:
                natural[taste.place] /= SPREAD_WIDTH
        changed = list(mixed.transformed)
        units[changed] = natural[changed]
        start[changed] = centre[changed] = parameters.expand(first)[changed]
        covariance[changed], covariance[:, changed] = 0.0, 0.0
        covariance[changed, changed] = (MEAN_WIDTH * units[changed]) ** 2
        errors[changed] = units[changed] / math.sqrt(problem.sample.nobs)

    traits, weights = problem.objective.tables.traits, problem.sample.total_weights
    at_mean_traits = np.eye(size)  # the prior of a mean is for a person who has those
    for taste in mixed.tastes:
        shifts = {}
        for place, variate in taste.terms:
            entry, unit = parameters.entries[place], units[taste.place]
            if variate < len(mixed.tastes):
                covariance[place, place] = (SPREAD_WIDTH * unit) ** 2
                start[place], errors[place] = (
                    entry.deviation * unit / 2,
                    unit / len(weights) ** 0.25,
                )
            elif entry.free:
                shifts[entry.name] = column = traits[:, variate - len(mixed.tastes)]
                unit /= column.std() or 1
                covariance[place, place] = (MEAN_WIDTH * unit) ** 2
                errors[place] = unit / math.sqrt(len(weights))
                at_mean_traits[taste.place, place] = -np.average(column, weights=weights)
        require_independent(shifts)
    if traits.size:
        covariance = at_mean_traits @ covariance @ at_mean_traits.T
    is_kept = [entry.given or not entry.free for entry in parameters.entries]
    start = np.where(is_kept, parameters.values, start)
    return Beginning(problem, start, errors, centre, covariance, warnings)


def widened(beginning: Beginning, prior: Density) -> Beginning:
    """With each spread grown until the prior pulls on its log no harder than the persons can.

    In large units, an inverse Wishart or the like keeps a taste far wider than the data would.
    Chains that began with the data's scales could not get there.
    """
    problem, covariance = beginning.problem, beginning.covariance.copy()
    factors = [factor for factor in factors_of(problem.parameters) if factor.means]
    tastes = [[mean, *row] for f in factors for mean, row in zip(f.means, f.rows, strict=True)]
    if not tastes:
        return beginning
    diagonal, persons = np.array([cells[-1] for cells in tastes]), problem.sample.frequency.sum()
    start, trial = beginning.start.copy(), beginning.start.copy()
    trial[diagonal] = np.maximum(start, _OFF_ZERO * beginning.errors)[diagonal]
    for _ in range(_MOST_GROWTHS):
        with np.errstate(all="ignore"):
            pulls = (trial * prior(trial[None])[1][0])[diagonal]
        if not (is_pulled := pulls > persons).any():
            break
        trial[diagonal[is_pulled]] *= _GROWTH
        for cells in compress(tastes, is_pulled):
            start[cells[-1]] = spread = trial[cells[-1]]
            covariance[cells, cells] = covariance[cells, cells].clip((SPREAD_WIDTH * spread) ** 2)
    return beginning._replace(start=start, covariance=covariance)


def _around(problem: Problem, point: Point) -> Beginning:
    """With the prior about the maximum, as only a plain coefficient has a natural 0."""
    parameters, free = problem.parameters, problem.parameters.free
    start, errors = parameters.expand(point.x), np.zeros(len(parameters.entries))
    units = np.maximum(abs(point.x), 1.0)  # where the data says nothing
    root, seen = math.sqrt(problem.sample.nobs), point.scale > 0
    inverse = _inverse(point.information[np.ix_(seen, seen)], point.scale[seen])
    # Beside another that the data cannot tell it from, a unit would be boundless.
    together, most = np.sqrt(inverse.diagonal()), 100 / point.scale[seen]
    bounded = np.minimum(together, most)
    units[seen] = root * bounded
    errors[free] = units / root
    return Beginning(
        problem, start, errors, start.copy(), np.diag((MEAN_WIDTH * root * errors) ** 2)
    )


def _about_zero(beginning: Beginning, plain: Problem, copies: np.ndarray) -> Beginning:
    """Linear coefficients get Zellner's prior, which no change of units, origin or base alters.

    ``copies`` has their positions, in a row for each class.
    """
    if not copies.size:
        return beginning
    parameters, linear = plain.parameters, plain.checkable
    point = plain.objective(parameters.values[parameters.free] * plain.of_family)
    if not (point.finite and point.scale[linear].all()):
        return beginning
    inverse = _inverse(point.information[np.ix_(linear, linear)], point.scale[linear])
    wide = MEAN_WIDTH**2 * plain.sample.nobs * inverse
    centre, covariance = beginning.centre.copy(), beginning.covariance.copy()
    is_shared = len(np.unique(copies)) < copies.size
    for positions in copies:
        centre[positions] = point.x[linear]
        covariance[np.ix_(positions, positions)] = np.diag(np.diag(wide)) if is_shared else wide
    # Under separation the maximum is at infinity, and its errors mean nothing.
    deviations = np.sqrt(np.diag(covariance))
    is_lost = (beginning.errors > deviations).any()
    start = beginning.start.copy()
    if is_lost and not beginning.problem.mixes:
        start[copies] = centre[copies]
    errors = np.minimum(beginning.errors, deviations / MEAN_WIDTH)
    return beginning._replace(start=start, errors=errors, centre=centre, covariance=covariance)


def _units(problem: Problem, pooled: Problem, mixed: MixedUtility, theta: np.ndarray) -> np.ndarray:
    """Of the tastes' means, each with the others held, and also of those that are fixed."""
    parameters = pooled.parameters
    if held := [t.place for t in mixed.tastes if not parameters.entries[t.place].free]:
        entries = [e._replace(free=e.free or i in held) for i, e in enumerate(parameters.entries)]
        pooled = _pooled(problem, replace(parameters, entries=tuple(entries)))
    free = pooled.parameters.free
    x = theta[free] if mixed.utility.curved else parameters.values[free] * pooled.of_family
    information = abs(pooled.objective(x).information.diagonal()) / problem.sample.nobs
    units = np.ones(len(problem.parameters.entries))
    units[free[information > 0]] = information[information > 0] ** -0.5
    return units


def _inverse(information: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Positive definite, even where the log-likelihood is not concave."""
    values, axes = np.linalg.eigh(information / scale / scale[:, None])
    return (axes / np.maximum(abs(values), 1e-12)) @ axes.T / scale / scale[:, None]


def _freed(common: Parameters, positions: list[int]) -> Parameters:
    """With these as plain coefficients."""
    entries = list(common.entries)
    for i in positions:
        entries[i] = entries[i]._replace(value=0.0, lower=-math.inf, upper=math.inf, free=True)
    return replace(common, entries=tuple(entries))


class _InNumPy(Blocks):
    @property
    def small(self) -> bool:
        plan = self.plan
        return plan.pieces is None and len(plan.weights) * plan.cells <= _NUMPY_CELLS


def _pooled(problem: Problem, common: Parameters) -> Problem:
    setup = problem.setup.pooled(common)
    if not len(common.free):
        return replace(problem, setup=setup)
    pooled = Problem.closed_form(setup)
    blocks = pooled.objective.parts[0].blocks
    part = pooled.objective.parts[0]._replace(blocks=_InNumPy(blocks.plan, blocks.runtime))
    return Problem.of_parts(setup, [part]) if part.is_too_small_to_compile else pooled
