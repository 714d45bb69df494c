"""From a fit and the data that a user passes to the population that effects average over."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.data.choice_data import ChoiceData
from jaxchoice.data.panel import PanelSample
from jaxchoice.data.sample import Sample, forecast_sample
from jaxchoice.data.survey import Survey
from jaxchoice.effects.population import Fitted, Population
from jaxchoice.effects.scenario import same_situations
from jaxchoice.errors import DataError, SpecificationError, listing, quote
from jaxchoice.models.problem import Problem
from jaxchoice.spec.utility import Design
from jaxchoice.spec.variables import Term, Variable, describe, terms_of


@dataclass(frozen=True)
class Populations:
    model: Any
    problem: Problem
    theta: np.ndarray  # as the problem has it, which may be for centred columns
    weight_columns: tuple[Hashable, ...]
    has_rows: bool = True  # a loaded fit's problem is on a few made-up ones
    known: dict[Hashable, Variable] = field(default_factory=dict)

    def basis(self, data: Any) -> tuple[Problem, np.ndarray]:
        if data is None and not self.has_rows:
            raise DataError("A saved fit holds none of its rows. Pass the data to use as data=.")
        return self.problem, self.theta

    @cached_property
    def terms(self) -> list[Term]:
        return self._terms(self.problem.design)

    @cached_property
    def fitted(self) -> Fitted:
        model, problem = self.model, self.problem
        parameters = problem.parameters.holding(problem.uncentred(self.theta))
        return Fitted(
            lambda sample: model._carried(problem, self.theta, sample)[1],
            lambda sample, design: model._predictor((sample, design, parameters)).objective,
            self._terms,
            list(dict.fromkeys(name for term in self.terms for name in term.reads)),
            self.variable,
        )

    def variable(self, name: Hashable) -> Variable:
        """As it was in the data of the fit: a dummy stays one where new data has only zeros."""
        if name not in self.known:
            self.known[name] = describe(name, self.problem.design, self.terms)
        return self.known[name]

    def of(
        self, data: Any, weights: Any, like: Any, of_utility: bool = False, rowless: bool = False
    ) -> Population:
        """Some figures are of the utility alone, and a few of those need no rows."""
        if not of_utility:
            self._require_probabilities()
        if not rowless:
            self.basis(data)
        return self._population(self._survey(data, like), weights)

    def pair(self, baseline: Any, new: Any, weights: Any, like: Any) -> tuple[Population, ...]:
        """Before and after. The default baseline is the data of the fit, if it has the same
        situations as the new data, and otherwise the data that the new was edited from."""
        if new is None:
            raise DataError("A scenario needs new data, such as data.change('cost', multiply=1.1).")
        survey, own = self._survey(new, like), self.problem.sample
        history = new._history if isinstance(new, ChoiceData) else ()
        left_out = own.dropped + own.weightless
        if self.has_rows and baseline is None and len(survey) == len(own.survey) + left_out:
            kept = (
                survey.take(survey.situations.isin(own.survey.situations)) if left_out else survey
            )
            if same_situations(kept, own.survey):
                survey, history = kept, ()
        done = own.survey.edits
        if baseline is None and history:
            shared = tuple(edit.text for edit in history[: len(done)]) == done
            baseline = history[len(done) if shared and len(history) > len(done) else 0].before
        if baseline is None and not self.has_rows:
            raise DataError("A saved fit holds none of its rows. Pass the old data as baseline=.")
        before, after = self.of(baseline, weights, None), self._population(survey, weights)
        used = {*self.fitted.names, *self.weight_columns, weights, None}
        edits = new._history[len(done) :] if isinstance(new, ChoiceData) else ()
        if unused := [edit.column for edit in edits if edit.column not in used]:
            after.doubts.append(
                f"The scenario changes {listing(unused)}, which the model does not read. It reads "
                f"{listing(self.fitted.names)}."
            )
        return before, after

    def constants(self, names: str | Sequence[str] | None) -> np.ndarray:
        """A column for each constant, with 1 for the estimated parameters that it is."""
        parameters = self.problem.parameters
        if names is None:
            groups = self.model._shifts(self.problem)
        else:
            wanted = [names] if isinstance(names, str) else list(names)
            groups = [[i] for name in wanted for i in parameters.places_of(name, "constants")]
        moves = np.array([np.isin(parameters.free, group) for group in groups], float)
        if not moves.any():
            raise SpecificationError(
                "The model has no estimated constants that are plain to see. Name them, as in "
                f"constants=[{quote(parameters.names[0])}], or fit a model that has some."
            )
        return moves[moves.any(axis=1)].T

    def against_observed(self, data: Any) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
        self._require_probabilities()
        problem, theta = self.basis(data)
        if data is not None:
            problem = self.model._held_out(problem, theta, data, {})
            theta = problem.parameters.values
        sample, survey = problem.sample, problem.design.survey
        chosen = np.arange(survey.sets.width) == survey.sets.chosen[:, None]
        weights = sample.by_situation(sample.total_weights)[np.argsort(survey.input_position)]
        predicted = self.model._fitted_probabilities(problem, theta)
        return survey.table_of(predicted), survey.table_of(chosen), weights

    def _require_probabilities(self) -> None:
        if isinstance(self.problem.sample, PanelSample):
            raise SpecificationError(
                "A fixed-effects logit does not estimate the persons' effects, so it has no shares "
                "or effects on probabilities. Its coefficients give odds ratios, as in "
                "fit.derive(lambda p: jnp.exp(p.x)), and fit.wtp gives their ratios."
            )

    def _terms(self, design: Design) -> list[Term]:
        return terms_of(design, self.model._traits(design))

    def _survey(self, data: Any, like: Any) -> Survey:
        if data is None and like is not None:
            raise SpecificationError("like= goes with new data. Pass that too.")
        return self.model._forecast_survey(self.problem, self.theta, data, like)

    def _population(self, survey: Survey, weights: Any) -> Population:
        columns = self.weight_columns if weights is None else () if weights is False else (weights,)
        doubts = []
        if weights is None and (absent := [c for c in columns if c not in survey.table.names]):
            columns = tuple(name for name in columns if name not in absent)
            doubts.append(
                f"The fit is weighted by {listing(absent)}, which this data lacks, so its cases "
                "count equally. Pass weights= to name its own, or weights=False."
            )
        learned, own = self.problem.design.learned, self.problem.sample
        if survey is own.survey and weights is None:
            sample: Sample = own
        else:
            sample = forecast_sample(
                survey, learned.columns, panel=self.model._panel, weights=columns
            )
        design = self.problem.design
        if sample is not own or self.problem.turn is not None:
            design = self.fitted.design(sample)
        return Population(self.fitted, replace(sample, survey=design.survey), design, doubts=doubts)
