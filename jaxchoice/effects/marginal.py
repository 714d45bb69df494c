"""Marginal effects, elasticities and diversion ratios, as figures of the parameters."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import jax
import numpy as np
import pandas as pd

from jaxchoice.effects.measures import Contrast, Elasticities, LogitContrasts, ShareDerivatives
from jaxchoice.effects.population import Population, stacked
from jaxchoice.effects.sums import as_sum, over, times
from jaxchoice.effects.view import Direction, Setting
from jaxchoice.errors import SpecificationError, quote
from jaxchoice.inference.quantities import Quantities
from jaxchoice.specification.variables import Variable

MAX_CELLS = 2**27  # figures times parameters, or times situations
EVERY = "all"  # the alternatives that a trait of the chooser changes

Effects = Callable[[np.ndarray, bool], dict[Hashable, np.ndarray]]  # each (changed, outcome, ...)


def marginal_effects(
    population: Population, variables: Sequence[Variable], discrete: bool
) -> Quantities:
    stepped = [v for v in variables if v.levels and (discrete or v.flat or not v.numeric)]
    _require_room(population, sum(len(v.levels[1:]) or 1 for v in variables), variables)
    labels, contrasts = _contrasts(population, stepped)
    derivatives = _derivatives(population, [v for v in variables if v not in stepped])
    rows = [(label, v) for v in variables for label in labels.get(v.name, [v.name])]
    outcomes, offered = population.outcomes
    keys = [
        (label, changed, outcome)
        for label, variable in rows
        for changed in (outcomes if variable.attribute else [EVERY])
        for outcome in outcomes
    ]

    def evaluate(thetas: np.ndarray, gradients: bool) -> np.ndarray:
        effects = contrasts(thetas, gradients) | derivatives(thetas, gradients)
        sums = np.concatenate([_flat(effects[label], offered) for label, _ in rows])
        sums[np.isinf(sums)] = np.nan
        return population.mean(sums)

    if any(variable.attribute for variable in variables):
        return Quantities(keys, ["variable", "changed", "outcome"], evaluate)
    return Quantities([key[::2] for key in keys], ["variable", "outcome"], evaluate)


def elasticities(population: Population, variable: Variable, averaged: bool) -> Quantities:
    """Of the aggregate shares, or the average of the situations' own."""
    _require_room(population, 1, [variable])
    extras: list[np.ndarray] = []
    directions = _one_direction(population, variable, extras)
    sums = population.sums((Elasticities if averaged else ShareDerivatives)(*directions), extras)

    def evaluate(thetas: np.ndarray, gradients: bool) -> np.ndarray:
        totals = sums(thetas, gradients)
        key = "each" if variable.attribute else "whole"
        top, bottom = totals if averaged else (totals[key][0], totals["share"])
        # Two alternatives that are never offered together do not affect each other.
        ratios = np.where(bottom[..., :1] == 0, 0.0, over(top, bottom))
        return _flat(ratios, population.outcomes[1])

    return Quantities(_pairs(population, variable), ["changed", "outcome"], evaluate)


def each_elasticity(population: Population, variable: Variable) -> pd.DataFrame:
    """A row for each situation, and a column for each changed alternative and outcome."""
    dataset = population.dataset
    width = dataset.sets.width
    shape = width if variable.attribute else 1, width
    if len(dataset) * np.prod(shape) > 2 * MAX_CELLS:
        raise SpecificationError(
            f"That would be {len(dataset):,} rows of {np.prod(shape):,} elasticities, and the "
            f"limit is {2 * MAX_CELLS:,} numbers. Pass fewer situations as data=, or use "
            "at='average'."
        )
    extras: list[np.ndarray] = []
    each, whole = _one_direction(population, variable, extras)
    measure = Elasticities(each, whole, averaged=False)
    order = np.argsort(dataset.input_position, kind="stable")
    values = population.each(measure, int(np.prod(shape)), extras, np.argsort(order))
    if not (offered := dataset.offered).all():
        values = values[:, np.outer(offered if variable.attribute else [True], offered).ravel()]
    columns = pd.MultiIndex.from_tuples(_pairs(population, variable), names=["changed", "outcome"])
    return pd.DataFrame(values, dataset.situations[order], columns, copy=False)


def diversion(population: Population, variable: Variable) -> Quantities:
    """The part of what one alternative loses that each other gains."""
    if not variable.attribute or len(variable.levels) > 2:
        raise SpecificationError(
            f"Diversion needs a numeric attribute of the alternatives, and {quote(variable.name)} "
            "is not one. For second choices, use fit.scenario(data.drop_alternative(...))."
        )
    effects = marginal_effects(population, [variable], True)
    outcomes, _ = population.outcomes
    diagonal = np.eye(len(outcomes), dtype=bool)
    # An alternative whose utility does not read the variable diverts nothing.
    estimates = effects.evaluate(population.objective.parameters.values[None], False)[..., 0]
    wanted = ~diagonal & estimates[diagonal.ravel()].any(axis=1)[:, None]

    def evaluate(thetas: np.ndarray, gradients: bool) -> np.ndarray:
        flat = effects.evaluate(thetas, gradients)
        matrix = flat.reshape(*diagonal.shape, *flat.shape[1:])
        return over(-matrix, matrix[diagonal][:, None])[wanted]

    keys = [(outcomes[c], outcomes[i]) for c, i in np.argwhere(wanted)]
    return Quantities(keys, ["changed", "outcome"], evaluate)


def linear_groups(population: Population, direction: Direction) -> list[int] | None:
    """The groups that add up to the utilities' slope, if that is the same in all situations."""
    terms = population.utility.terms
    columns = [column for column, source in direction if source is None]
    if terms is None or len(columns) < len(direction) or max(columns) >= population.shape.columns:
        return None
    return [group for group, column in enumerate(terms) if column in columns]


def _derivatives(population: Population, variables: Sequence[Variable]) -> Effects:
    """Constant slopes all scale one response to the utilities, which is then taken once."""
    if not variables:
        return lambda thetas, gradients: {}
    extras: list[np.ndarray] = []
    directions = {v: population.direction(v.name, extras) for v in variables}
    objective, spans = population.objective, [group.span for group in population.utility.groups]
    constant = {
        variable: groups
        for variable, direction in directions.items()
        if (groups := linear_groups(population, direction)) is not None
        and all(population.likelihood.is_common(spans[group]) for group in groups)
    }
    each = [v for v in directions if v.attribute and v not in constant]
    whole = [v for v in directions if not v.attribute and v not in constant]
    measure = ShareDerivatives(
        (*(directions[v] for v in each), *[()] * bool(constant)),
        tuple(directions[v] for v in whole),
    )
    sums = population.sums(measure, extras)

    def evaluate(thetas: np.ndarray, gradients: bool) -> dict[Hashable, np.ndarray]:
        totals = sums(thetas, gradients)
        effects = {v.name: totals["each"][d] for d, v in enumerate(each)}
        effects |= {v.name: totals["whole"][d] for d, v in enumerate(whole)}
        points = np.tile(thetas, (len(population.means.masses), 1))  # for each group
        parameters = as_sum(points, objective.parameters.free, gradients)
        for variable, groups in constant.items():
            parts = (parameters[spans[group]] for group in groups)
            coefficient = sum(parts, np.zeros_like(parameters[:1]))
            effect = times(coefficient[:, None], totals["each"][-1])
            effects[variable.name] = effect if variable.attribute else effect.sum(0, keepdims=True)
        return effects

    return evaluate


def _contrasts(
    population: Population, variables: Sequence[Variable]
) -> tuple[dict[Hashable, list[Hashable]], Effects]:
    extras: list[np.ndarray] = []
    labels = {}
    slots = np.eye(population.dataset.sets.rows.shape[1], dtype=bool)
    at_once: dict[Hashable, list[Setting]] = {}
    in_turn: dict[Hashable, list[Setting]] = {}
    logit = population.likelihood.logit and not population.shape.across
    for variable in variables:
        labels[variable.name], settings = population.settings(variable, extras)
        for label, setting in zip(labels[variable.name], settings, strict=True):
            if not variable.attribute:
                in_turn[label] = [setting]
            elif logit:
                at_once[label] = [setting]
            else:
                in_turn[label] = [setting._replace(slots=slot) for slot in slots]
    passes = []
    for measure, by_label in ((Contrast(), in_turn), (LogitContrasts(), at_once)):
        if settings := [setting for some in by_label.values() for setting in some]:
            # Together they share the draws. Apart, their few figures can take reverse mode.
            axis = 0 if population.likelihood.simulates else 1
            batches = jax.tree.map(partial(np.expand_dims, axis=axis), stacked(settings))
            passes.append((by_label, population.sums(measure, extras, batches)))

    def evaluate(thetas: np.ndarray, gradients: bool) -> dict[Hashable, np.ndarray]:
        effects: dict[Hashable, np.ndarray] = {}
        for by_label, sums in passes:
            ends = np.cumsum([len(settings) for settings in by_label.values()])
            parts = np.split(np.concatenate(sums(thetas, gradients)), ends[:-1])
            effects |= zip(by_label, map(np.concatenate, parts), strict=True)
        return effects

    return labels, evaluate


def _one_direction(
    population: Population, variable: Variable, extras: list[np.ndarray]
) -> tuple[tuple[Direction, ...], tuple[Direction, ...]]:
    """The ``each`` and ``whole`` of a measure, for a rise in the variable's log."""
    if not variable.numeric and not variable.flat:
        raise SpecificationError(
            f"{quote(variable.name)} is a category, which cannot rise by one percent. "
            "Use marginal_effects for its discrete change."
        )
    direction = population.direction(variable.name, extras, scaled=True)
    return ((direction,), ()) if variable.attribute else ((), (direction,))


def _pairs(population: Population, variable: Variable) -> list[tuple[Hashable, ...]]:
    outcomes = population.outcomes[0]
    return [(c, i) for c in (outcomes if variable.attribute else [variable.name]) for i in outcomes]


def _flat(effect: np.ndarray, offered: np.ndarray) -> np.ndarray:
    if not offered.all():
        effect = (effect[offered] if len(effect) > 1 else effect)[:, offered]
    return effect.reshape(-1, *effect.shape[2:])


def _require_room(population: Population, count: int, variables: Sequence[Variable]) -> None:
    width, parameters = population.dataset.sets.width, len(population.objective.parameters.free)
    figures = count * width ** (1 + any(variable.attribute for variable in variables))
    if figures * (1 + parameters) > MAX_CELLS:
        raise SpecificationError(
            f"That would be {figures:,} figures with slopes in {parameters:,} parameters, and "
            f"the limit is {MAX_CELLS:,} numbers. Name fewer variables, or use fit.scenario for a "
            "change in one alternative."
        )
