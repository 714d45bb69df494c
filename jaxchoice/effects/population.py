"""A fitted model on some weighted situations, which effects and forecasts average over."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from jaxchoice.data import edits
from jaxchoice.data.columns import as_labels, as_numbers
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.sample import Sample
from jaxchoice.data.sets import RowSets
from jaxchoice.effects.conditional import ConditionalSums, Posteriors
from jaxchoice.effects.groups import Groups, GroupSums
from jaxchoice.effects.means import Means
from jaxchoice.effects.measures import Measure
from jaxchoice.effects.predict import crossing, each_situation, probabilities
from jaxchoice.effects.sums import Kernels, Sums
from jaxchoice.effects.view import Direction, Setting, Shape
from jaxchoice.errors import DataError, SpecificationError, quote, suggestion
from jaxchoice.likelihood.kernels import Likelihood
from jaxchoice.likelihood.objective import Objective
from jaxchoice.specification import variables
from jaxchoice.specification.tracing.patterns import jumps_with
from jaxchoice.specification.utility import Design, Utility
from jaxchoice.specification.variables import Term, Variable

if TYPE_CHECKING:
    from jaxtyping import PyTree


@dataclass(frozen=True)
class Fitted:
    """What a population needs of a model and its fit."""

    design: Callable[[Sample], Design]
    objective: Callable[[Sample, Design], Objective]  # which keeps no copy of the columns
    terms: Callable[[Design], list[Term]]
    names: Sequence[Hashable]  # of the user's columns that it reads
    describe: Callable[[Hashable], Variable]
    dataset: Dataset  # of the fit

    def variable(self, name: object) -> Variable:
        if not isinstance(name, Hashable) or name not in self.names:
            raise SpecificationError(
                f"The model reads no column {quote(name)}. Name a column of the data, and not a "
                f"term or a parameter. {suggestion(name, self.names)}"
            )
        return self.describe(name)


@dataclass(frozen=True)
class Population:
    fitted: Fitted
    sample: Sample
    design: Design
    collapsed: bool = False  # it, or each group, stands for one situation at its columns' means
    units: int = 0  # of the whole, if this is a group: groups then share compiled code
    warnings: list[str] = field(default_factory=list)  # shared with those made from it
    lacks_first_stage: bool = False  # it has estimated residuals, but the fit was loaded
    groups: Groups | None = None
    posteriors: Posteriors | None = None  # to average over each person's own tastes

    @property
    def dataset(self) -> Dataset:
        return self.design.dataset

    @cached_property
    def terms(self) -> list[Term]:
        return self.fitted.terms(self.design)

    @cached_property
    def weights(self) -> np.ndarray:
        """Of the situations."""
        return self.sample.by_situation(self.sample.total_weights)

    @property
    def outcomes(self) -> tuple[list[Hashable], np.ndarray]:
        """The labels of those that are on offer anywhere, and their mask among all."""
        dataset, sets = self.dataset, self.dataset.sets
        offered = np.ones(sets.width, bool) if isinstance(sets, RowSets) else dataset.offered
        return dataset.labels[offered].tolist(), offered

    @cached_property
    def means(self) -> Means:
        return Means(self.dataset, self.weights, self.groups)

    @cached_property
    def offers(self) -> np.ndarray:
        """For each group, that mask."""
        sets, count = self.dataset.sets, len(self.means.masses)
        if self.groups is None or isinstance(sets, RowSets):
            return np.tile(self.outcomes[1], (count, 1))
        offers = np.zeros((count, self.dataset.alternative_count), bool)
        groups = self.groups.codes[np.nonzero(sets.available)[0]]
        offers[groups, sets.alternative_codes()[sets.available]] = True
        return offers

    @cached_property
    def utility(self) -> Utility:
        return self.design.utility(np.array([], int))

    @cached_property
    def shape(self) -> Shape:
        count, dataset = len(self.design.columns), self.dataset
        across = not isinstance(dataset.sets, RowSets) and self.utility.reads_other_alternatives
        edges = tuple(i for i in range(count) if self._has_edge(i))
        return Shape(count, len(self.terms) - count, across, dataset.alternative_count, edges)

    def _has_edge(self, column: int) -> bool:
        """Whether a function may take the root of a column whose least value is 0."""
        term, inputs = self.terms[column], [len(self.utility.groups) + column]
        if not term.reads or variables.is_arithmetic(self.design.program, inputs):
            return False
        return bool(np.min(term.values[self.dataset.sets.live_rows]) == 0)

    @cached_property
    def objective(self) -> Objective:
        return self.fitted.objective(self.sample, self.design)

    @property
    def likelihood(self) -> Likelihood:
        return self.objective.parts[0].likelihood

    def on(self, dataset: Dataset) -> Population:
        """The same situations with other columns or slots."""
        sample = replace(self.sample, dataset=dataset)
        return replace(self, sample=sample, design=self.fitted.design(sample))

    def unpacked(self) -> Population:
        return self if self.dataset.sets.codes is None else self.on(self.dataset.unpack())

    def take(self, keep: np.ndarray) -> Population:
        sample = replace(self.sample, dataset=self.dataset).take(keep)
        design, units = replace(self.design, dataset=sample.dataset), len(self.sample.ids)
        return replace(self, sample=sample, design=design, units=self.units or units, groups=None)

    def grouping(self, by: Hashable) -> Groups:
        if not isinstance(by, Hashable):
            raise DataError("by= takes the name of one column. Combine several into one first.")
        if self.dataset.noun == "situation" and variables.is_attribute(by, self.dataset):
            raise DataError(
                f"by= takes a trait of the chooser, but {quote(by)} differs between alternatives. "
                "Results come by alternative already, and wtp has alternative=."
            )
        labels = as_labels(self.sample.column(by)).compact()
        return Groups(labels.codes.astype(np.intp), labels.levels.tolist())

    def grouped(self, groups: Groups | None) -> Population:
        """So that its sums are those of each group."""
        return replace(self, groups=groups)

    def at_means(self) -> Population:
        """Transforms are of the means. A category's dummies are at their shares."""
        columns = self.means.of_transformed(self.terms, self.fitted.describe)
        moved = self.on(edits.with_columns(self.dataset, columns)) if columns else self
        return replace(moved, collapsed=True)

    def at(self, values: Sequence[tuple[Hashable, Hashable | None, object]]) -> Population:
        """With each (column, alternative or None, value) set for everyone."""
        dataset = self.dataset
        for name, alternative, value in values:
            if name is None or name not in (dataset.answers.price, dataset.answers.budget):
                self.fitted.variable(name)
            dataset = edits.change(dataset, name, alternative, "to", value)
        return self.on(dataset)

    def span(self, variable: Variable, alternative: Hashable | None) -> list[Hashable]:
        """A category's levels, or steps through the middle 95% of a number's values."""
        sets = self.dataset.sets
        if variable.attribute and alternative is None:
            raise SpecificationError(
                f"{quote(variable.name)} differs between the alternatives. Say whose it is, as in "
                f"alternative={quote(self.dataset.labels[0])}."
            )
        if variable.levels and (variable.dummy or not variable.numeric):
            return list(variable.levels)
        rows = sets.live_rows if alternative is None else edits.rows_of(alternative, self.dataset)
        values = as_numbers(self.dataset.table.column(variable.name), variable.name)[rows]
        low, high = np.quantile(values, [0.025, 0.975])
        if low == high:  # as in a market of one situation: the fit's data then gives the range
            fitted = self.fitted.dataset
            seen = as_numbers(fitted.table.column(variable.name), variable.name)
            ends = np.quantile(seen[fitted.sets.live_rows], [0.025, 0.975])
            low, high = min(low, ends[0]), max(high, ends[1])
        return np.unique(np.linspace(low, high, 21)).tolist()

    def direction(
        self, name: Hashable, extras: list[np.ndarray], scaled: bool = False
    ) -> Direction:
        """How the terms move with a column, or with its log. New columns go to ``extras``."""
        variable = self.fitted.describe(name)
        if variable.flat:
            remedy = "marginal_effects" if variable.levels else "fit.scenario"
            raise SpecificationError(
                f"The utility moves only in jumps as {quote(name)} changes, so it has no slope in "
                f"it. For the effect of a whole change, use {remedy}."
            )
        if variable.jumps:
            self.warnings.append(
                f"A part of the utility moves only in jumps, which a slope in {quote(name)} leaves "
                "out. For the effect of a whole change, use fit.scenario."
            )
        moves: list[tuple[int, int | None]] = []
        for i, derivative in variables.derivatives(name, self.dataset, self.terms).items():
            if derivative is None:
                moves.append((i, i if scaled else None))
            else:
                x = np.asarray(as_numbers(self.dataset.table.column(name), name)) if scaled else 1.0
                moves.append((i, self.added(np.where(x == 0, 0.0, derivative) * x, extras)))
        return tuple(moves)

    def jumps_in(self, name: Hashable) -> bool:
        first, columns = len(self.utility.groups), self.terms[: self.shape.columns]
        inputs = [first + i for i, term in enumerate(columns) if name in term.reads]
        return bool(self.fitted.describe(name).jumps) or jumps_with(self.design.program, inputs)

    def settings(
        self, variable: Variable, extras: list[np.ndarray]
    ) -> tuple[list[Hashable], list[Setting]]:
        """The changes from a category's base to each other level, and their labels."""
        name = variable.name
        constants, sources = self._terms_at(name, variable.levels, extras)
        empty = ~constants.any(axis=1) & (sources < 0).all(axis=1)
        base = 0 if variable.dummy or variable.jumps else int(empty.argmax())
        others = [row for row in range(len(variable.levels)) if row != base]
        touched = np.array([name in term.reads for term in self.terms])
        slots = np.ones(self.dataset.sets.rows.shape[1], bool)
        return (
            [name if variable.dummy else f"{name}[{variable.levels[row]}]" for row in others],
            [Setting(touched, constants[[base, k]], sources[[base, k]], slots) for k in others],
        )

    def settings_at(
        self, name: Hashable, values: Sequence[Hashable], extras: list[np.ndarray]
    ) -> list[Setting]:
        """For each of a column's values, a setting that has it on both sides."""
        constants, sources = self._terms_at(name, values, extras)
        touched = np.array([name in term.reads for term in self.terms])
        slots = np.ones(self.dataset.sets.rows.shape[1], bool)
        return [
            Setting(touched, constants[[k, k]], sources[[k, k]], slots) for k in range(len(values))
        ]

    def _terms_at(
        self, name: Hashable, values: Sequence[Hashable], extras: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """With a row for each value: each term as a constant, or else the column that holds it."""
        constants = np.zeros((len(values), len(self.terms)))
        sources = np.full(constants.shape, -1, np.int32)
        for row, level in enumerate(values):
            for i, value in variables.at_level(name, level, self.dataset, self.terms).items():
                if np.ndim(value):
                    sources[row, i] = self.added(np.asarray(value), extras)
                else:
                    constants[row, i] = value
        return constants, sources

    def added(self, column: np.ndarray, extras: list[np.ndarray]) -> int:
        """Append a column to ``extras``, and give its index in a chunk."""
        extras.append(column)
        return len(self.terms) + len(extras) - 1

    def bound(self, extras: Sequence[np.ndarray] = ()) -> tuple[Sample, Design]:
        """The sample and the design, with the traits and the extras among the columns."""
        traits = [term.values for term in self.terms[self.shape.columns :]]
        design = replace(self.design, extra_columns=[*traits, *extras])
        if not self.collapsed:
            return self.sample, design
        return self.means.collapsed(design, self.offers)

    def sums(
        self, measure: Measure, extras: Sequence[np.ndarray] = (), settings: Setting | None = None
    ) -> Callable[[np.ndarray, bool], PyTree[np.ndarray]]:
        sample, design = self.bound(extras)
        units = len(sample.ids) if self.collapsed or not self.units else self.units
        given = self.fitted.objective(sample, design), measure, self.shape, settings
        sums = Sums(*given, units)
        if (groups := self.groups) is not None:
            groups = groups._replace(codes=np.arange(units)) if self.collapsed else groups
            sums = GroupSums(*given, units, groups=groups)
        if self.posteriors is None:
            return sums
        objective_at = self.posteriors.objectives(sample, design)
        return ConditionalSums(sums, objective_at, self.posteriors.steps)

    def each(
        self,
        measure: Measure,
        size: int,
        extras: Sequence[np.ndarray] = (),
        rows: np.ndarray | None = None,
    ) -> np.ndarray:
        """A measure that has so many values for each situation, in its row of ``rows``."""
        sample, design = self.bound(extras)
        objective = self.fitted.objective(sample, design)
        if self.posteriors is not None:
            objective = self.posteriors.objectives(sample, design)(objective.parameters.values)
        return each_situation(
            lambda likelihood: Kernels(likelihood, measure, self.shape).each,
            objective,
            objective.parameters.values,
            np.arange(len(self.dataset)) if rows is None else rows,
            size,
        )

    def mean(self, sums: np.ndarray) -> np.ndarray:
        """Over the situations, or over those of each group."""
        masses = np.ones(1) if self.collapsed else self.means.masses
        return sums / masses.repeat(sums.shape[-2] // len(masses))[:, None]

    def refuse_undefined(self) -> None:
        """Say why a figure is NaN, if the cause lies in the probabilities."""
        theta = self.objective.parameters.values
        for message in crossing(self.dataset, probabilities(self.design, self.objective, theta)):
            raise DataError(message)


def stacked(settings: Sequence[Setting]) -> Setting | None:
    if not settings:
        return None
    whole = Setting(*map(np.array, zip(*settings, strict=True)))
    return (
        whole
        if any((s.sources is not None and (s.sources >= 0).any()) for s in settings)
        else whole._replace(sources=None)
    )
