"""From a problem to its optimum: identification, starts, warm-ups and the optimiser."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxchoice.engine.convergence import Point, Search
from jaxchoice.engine.first_order import bfgs, with_optax
from jaxchoice.engine.newton import newton
from jaxchoice.errors import SpecificationError, require_count, require_option
from jaxchoice.inference.identification import check_linear, is_singular
from jaxchoice.inference.utility_checks import refuse_start
from jaxchoice.models.problem import Problem

_ITERATIONS = {"newton": 200, "bfgs": 2000, "optax": 10_000}
_SAME_OPTIMUM = 0.01  # in log-likelihood


@dataclass(frozen=True)
class Optimizer:
    """The checked search options of a fit."""

    name: str
    transformation: Any
    limit: int
    starts: int

    @classmethod
    def choose(cls, optimizer: Any, max_iterations: int | None, starts: int | None) -> Optimizer:
        if isinstance(optimizer, str):
            require_option("optimizer", optimizer, ("newton", "bfgs"))
        elif not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise SpecificationError(
                "optimizer must be 'newton', 'bfgs' or an optax optimiser such as "
                f"optax.adam(0.05), not {optimizer!r}."
            )
        name = optimizer if isinstance(optimizer, str) else "optax"
        limit = _ITERATIONS[name] if max_iterations is None else max_iterations
        starts = require_count("starts", 1 if starts is None else starts)
        return cls(name, optimizer, require_count("max_iterations", limit, least=0), starts)

    def method(self, problem: Problem) -> Callable[..., Search]:
        if self.name == "optax":
            return with_optax(self.transformation, problem.sample.nobs, problem.linear)
        return newton if self.name == "newton" else bfgs


def maximize(problem: Problem, optimizer: Optimizer) -> tuple[Search, list[float]]:
    """The best search, and the value that each start reached."""
    parameters = problem.parameters
    steps = _natural_steps(problem)
    start = parameters.values[parameters.free]
    unset = parameters.deviations & [not parameters.entries[i].given for i in parameters.free]
    start[unset] = 0.3 * steps[unset]

    searches = [_search(problem, optimizer, start)]
    if not searches[0].point.finite:
        refuse_start(problem.design, parameters, searches[0].point)
    # Few draws can leave a hollow at sd = 0 that hides a higher optimum.
    x = searches[0].point.x
    if (collapsed := parameters.deviations & (x <= 0)).any() and not searches[0].trouble:
        again = _search(problem, optimizer, np.where(collapsed, steps, x))
        if again.point.finite and again.point.value > searches[0].point.value + _SAME_OPTIMUM:
            searches = [again._replace(iterations=again.iterations + searches[0].iterations)]
    generator = np.random.default_rng(0)
    for _ in range(optimizer.starts - 1):
        moved = start + steps * generator.normal(size=len(start))
        lower, upper = parameters.bounds
        moved = np.where(moved < lower, (start + lower) / 2, moved)
        moved = np.where(moved > upper, (start + upper) / 2, moved)
        searches.append(_search(problem, optimizer, moved))
    values = [s.point.value if s.point.finite else -np.inf for s in searches]
    best = [s for s, value in zip(searches, values, strict=True) if value > max(values) - 1e-6]
    return min(best, key=lambda search: search.trouble is not None), values


def agreement(values: list[float]) -> int:
    """How many starts reached the best optimum."""
    return sum(value > max(values) - _SAME_OPTIMUM for value in values)


def _natural_steps(problem: Problem) -> np.ndarray:
    """For each parameter, a change that moves utility differences by about 1.

    A linear utility's identification is checked on the way, where all probabilities are equal.
    """
    parameters, means = problem.parameters, ~problem.parameters.deviations
    start = parameters.values[parameters.free]
    x = np.zeros_like(start) if problem.linear.all() else start * means
    objective = (*problem.warm_ups, problem.objective)[0]
    point = objective(x)
    if problem.linear.all() and point.finite and means.any():
        block = np.ix_(means, means)
        if is_singular(point.information[block]):  # perhaps only in the warm-up's share
            objective = problem.objective
            point = objective(x)
            check_linear(point.information[block], list(np.array(parameters.names, object)[means]))

    # The kernel also differentiates in means that are held fixed, but a point leaves those out.
    variance = np.zeros(len(parameters.entries))
    variance[parameters.free] = np.nan_to_num(abs(np.diag(point.information)), posinf=0)
    if problem.random:
        variance[-len(problem.random) :] = variance[list(problem.random)]
    variance = variance[parameters.free] / (problem.sample.nobs * objective.share)
    usable = (variance > 0) & problem.linear
    return np.where(
        usable, 1 / np.sqrt(np.where(usable, variance, 1)), np.maximum(abs(start), 1) / 2
    )


def _search(problem: Problem, optimizer: Optimizer, start: np.ndarray) -> Search:
    objective, bounds = problem.objective, problem.parameters.bounds
    x, iterations = start, 0
    if optimizer.name == "newton":
        for rough in problem.warm_ups:
            if (point := rough(x)).finite:
                budget = min(40, (optimizer.limit - iterations) // 2)
                search = newton(rough, point, bounds, budget, goal=0.5)
                x, iterations = search.point.x, iterations + search.iterations
    point = _first_finite(objective, x, start)
    if not point.finite:
        return Search(point, 0)
    search = optimizer.method(problem)(objective, point, bounds, optimizer.limit - iterations)
    return search._replace(iterations=search.iterations + iterations)


def _first_finite(objective: Callable[[np.ndarray], Point], *candidates: np.ndarray) -> Point:
    for x in candidates:
        if (point := objective(x)).finite:
            break
    return point
