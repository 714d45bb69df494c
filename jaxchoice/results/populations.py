"""From a fit and the data that a user passes to the population that effects average over."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from jaxchoice.data.answers.kinds import TOTAL
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.edits import with_columns_of
from jaxchoice.data.sample import Sample, forecast_sample
from jaxchoice.effects.conditional import Posteriors
from jaxchoice.effects.population import Fitted, Population
from jaxchoice.effects.scenario import same_situations
from jaxchoice.effects.steps import with_steps
from jaxchoice.effects.tastes import spread_of
from jaxchoice.engine.runtime import in_float64
from jaxchoice.errors import DataError, SpecificationError, quote, require_names
from jaxchoice.estimation.choice_based import WEIGHT, with_fitted_weights
from jaxchoice.estimation.fitted import FittedModel
from jaxchoice.estimation.parts import Like, Selection
from jaxchoice.estimation.problem import Problem, Setup
from jaxchoice.likelihood.objective import Objective
from jaxchoice.results.origin import Market
from jaxchoice.specification.control import lacks_first_stage
from jaxchoice.specification.parameters import Parameters
from jaxchoice.specification.utility import Design
from jaxchoice.specification.variables import Term, Variable, describe, terms_of


@dataclass(frozen=True)
class Populations:
    """In its methods, ``weights`` is a column, None for those of the fit, or False for none."""

    fitted: FittedModel
    weight_columns: tuple[Hashable, ...]
    market: Market | None
    has_rows: bool = True  # a loaded fit's problem is on a few synthetic ones
    variables: dict[Hashable, Variable] = field(default_factory=dict)
    example: Callable[[], Design] | None = None  # real data, to tell what kind each variable is

    def require_rows(self) -> None:
        if not self.has_rows and self.market is None:
            raise DataError("A saved fit holds none of its rows. Pass the data to use as data=.")

    def given(self, data: object, like: Like) -> tuple[object, Like]:
        """The data that a call means, with None for that of the fit, and what it borrows."""
        if data is not None:
            return data, like
        self.require_rows()
        return (None, like) if self.market is None else (self.market.data, like or self.market.like)

    @cached_property
    def theta(self) -> np.ndarray:
        """The flat vector, for the columns as the user has them."""
        return self.fitted.problem.uncentred(self.fitted.theta)

    def given_choices(
        self, population: Population, evidence: Problem, errors: np.ndarray
    ) -> Population:
        """Over each person's own tastes. ``errors`` are the standard errors, which give a scale."""

        def objectives(sample: Sample, design: Design) -> Callable[[np.ndarray], Objective]:
            return self.fitted.given_choices(self._setup(sample, design), evidence)

        self.fitted.model.heterogeneity.require_differences()
        estimates = self.theta[self._estimated.free]
        sizes = np.maximum(abs(estimates), 1e-3)
        steps = 1e-4 * np.where((errors > 0) & (errors < 100 * sizes), errors, sizes)
        return replace(population, posteriors=Posteriors(objectives, steps))

    @cached_property
    def predictor(self) -> Fitted:
        fitted, problem = self.fitted, self.fitted.problem

        def objective(sample: Sample, design: Design) -> Objective:
            return fitted.predictor(self._setup(sample, design)).problem.objective

        return Fitted(
            lambda sample: fitted.setup_on(sample).design,
            objective,
            self._terms_of,
            list(dict.fromkeys(name for term in self._terms for name in term.reads)),
            self.variable,
            problem.dataset,
        )

    def variable(self, name: Hashable) -> Variable:
        """As it was in the data of the fit: a dummy stays one where new data has only zeros."""
        design = self.fitted.problem.design if self.example is None else self.example()
        terms = self._terms if self.example is None else self._terms_of(design)
        variable = self.variables.get(name) or describe(name, design.dataset, terms)
        self.variables[name] = with_steps(variable, design.dataset, terms, design)
        return self.variables[name]

    def of(
        self,
        data: object,
        weights: Hashable,
        like: Like,
        of_utility: bool = False,
        rowless: bool = False,
    ) -> Population:
        """Some figures are of the utility alone, and a few of those need no rows."""
        if not of_utility:
            self._require_shares()
        if data is None and self.market is not None and weights is None:
            weights = self.market.weights
        if self.market is not None or not rowless:
            data, like = self.given(data, like)
        elif not self.has_rows and weights is None:  # made-up rows have none
            weights = False
        population = self.on(self.dataset(data, like), weights)
        return replace(population, lacks_first_stage=False) if of_utility else population

    def dataset(self, data: object, like: Like) -> Dataset:
        if data is None and like is not None:
            raise SpecificationError("like= goes with new data. Pass that too.")
        return self.fitted.dataset(data, like)

    def as_fitted(self, dataset: Dataset) -> Dataset:
        """If this is the fit's data with the cases that it set aside, without those."""
        sample = self.fitted.problem.sample
        fitted = sample.dataset.unsampled()
        if not 0 < len(dataset) - len(fitted) == sample.dropped + sample.weightless:
            return dataset
        kept = dataset.take(dataset.situations.isin(fitted.situations))
        return kept if same_situations(kept, fitted) else dataset

    def on(self, dataset: Dataset, weights: Hashable) -> Population:
        problem, warnings = self.fitted.problem, list[str]()
        dataset = with_fitted_weights(dataset, problem.dataset)
        columns = self.weight_columns if weights is None else () if weights is False else (weights,)
        if TOTAL in columns and TOTAL not in dataset.table.names:
            dataset = self._with_fitted_totals(dataset)
        if weights is not False and TOTAL in dataset.table.names:  # counts stand for their total
            columns = tuple(dict.fromkeys([*columns, TOTAL]))
        if weights is None and (absent := [c for c in columns if c not in dataset.table.names]):
            columns = tuple(name for name in columns if name not in absent)
            warnings += map(_unweighted, absent)
        sample, design = problem.sample, problem.design
        if dataset is not sample.dataset or weights is not None or TOTAL in columns:
            panel = self.fitted.model.panel
            sample = forecast_sample(dataset, design.learned.columns, panel=panel, weights=columns)
        if sample is not problem.sample or problem.uncentring is not None:
            design = self.predictor.design(sample)
        return Population(
            self.predictor,
            replace(sample, dataset=design.dataset),
            design,
            warnings=warnings,
            lacks_first_stage=lacks_first_stage(dataset, problem.design),
        )

    def constants(self, names: str | Sequence[str] | None) -> np.ndarray:
        """A column for each constant, with 1 for the estimated parameters that it is."""
        problem, model = self.fitted.problem, self.fitted.model
        if names is None:
            common = model.outcome.shifts(problem)
            groups = [model.heterogeneity.copies(problem, position) for position in common]
        else:
            wanted = require_names("constants", names)
            groups = [[i] for n in wanted for i in problem.parameters.places_of(n, "constants")]
        moves = np.array([np.isin(self._estimated.free, group) for group in groups], float)
        if not moves.any():
            raise SpecificationError(
                "The model has no estimated constants that are plain to see. Name them, as in "
                f"constants=[{quote(problem.parameters.names[0])}], or fit a model that has some."
            )
        return moves[moves.any(axis=1)].T

    @in_float64
    def grid(
        self, variable: Hashable, alternative: Hashable | None, data: object, like: Like
    ) -> list[object]:
        """For a plot, values that span a variable."""
        return self.of(data, False, like).span(self.predictor.variable(variable), alternative)

    @in_float64
    def spread(self, name: str, data: object) -> tuple[np.ndarray, np.ndarray | None]:
        """For a plot, draws of a coefficient, or its value and share in each class."""
        traits = self.fitted.model.heterogeneity.traits(self.fitted.problem.design)
        rowless = data is None and not traits
        return spread_of(self.of(data, None, None, of_utility=True, rowless=rowless), name)

    @in_float64
    def against_observed(self, data: object) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
        """For a plot: probabilities, whether each outcome happened, and the situations' weights."""
        self._require_shares()
        if not self.fitted.model.outcome.categorical:
            raise SpecificationError("This plot is of probabilities, and the model has amounts.")
        data = self.given(data, None)[0]
        fitted = self.fitted if data is None else self.fitted.observed(data, Selection())
        sample, dataset = fitted.problem.sample, fitted.problem.dataset
        chosen = np.arange(dataset.sets.width) == dataset.sets.chosen[:, None]
        weights = sample.by_situation(sample.total_weights)[np.argsort(dataset.input_position)]
        predicted = fitted.population_probabilities()
        return dataset.table_of(predicted), dataset.table_of(chosen), weights

    def _with_fitted_totals(self, dataset: Dataset) -> Dataset:
        """Without counts, the fit's situations still stand for as many choosers."""
        fitted, kept = self.fitted.problem.dataset.unsampled(), self.as_fitted(dataset)
        if self.has_rows and same_situations(kept, fitted):
            return with_columns_of(kept, fitted, {TOTAL: TOTAL})
        return dataset

    def _setup(self, sample: Sample, design: Design) -> Setup:
        problem = self.fitted.problem
        family = self.fitted.model.outcome.forecast_family(design, problem)
        parameters = self._estimated.holding(self.theta)
        return problem.setup._replace(
            sample=sample, design=design, parameters=parameters, family=family
        )

    @cached_property
    def _terms(self) -> list[Term]:
        return self._terms_of(self.fitted.problem.design)

    def _terms_of(self, design: Design) -> list[Term]:
        return terms_of(design, self.fitted.model.heterogeneity.traits(design))

    @property
    def _estimated(self) -> Parameters:
        """Effects have slopes in a control function's first stage too."""
        control, parameters = self.fitted.problem.design.control, self.fitted.problem.parameters
        return parameters if control is None else control.freed(parameters)

    def _require_shares(self) -> None:
        if not self.fitted.model.outcome.has_shares:
            raise SpecificationError(
                "A fixed-effects logit does not estimate the persons' effects, so it has no shares "
                "or effects on probabilities. Its coefficients give odds ratios, as in "
                "fit.derive(lambda p: jnp.exp(p.x)), and fit.wtp gives their ratios."
            )


def _unweighted(column: Hashable) -> str:
    """Why some data's cases count equally."""
    what, remedy = quote(column), "Pass weights= to name its own, or weights=False."
    if column == TOTAL:
        what = "each situation's total count"
    elif column == WEIGHT:
        what = "market_shares="
        remedy = f"For those shares on it, use fit.calibrate(shares, data). {remedy}"
    return (
        f"The fit is weighted by {what}, which this data lacks, so its cases count equally. "
        + remedy
    )
