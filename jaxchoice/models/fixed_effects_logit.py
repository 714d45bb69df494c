"""The fixed-effects logit."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.data import outcomes, panel
from jaxchoice.data.columns import Column, Labels, as_labels
from jaxchoice.data.edits import with_columns
from jaxchoice.data.frame import Frame
from jaxchoice.data.rows import read_rows
from jaxchoice.data.sample import Sample, forecast_sample, select_sample
from jaxchoice.data.sets import ChoiceSets, RowSets
from jaxchoice.data.survey import Survey
from jaxchoice.effects.predict import probabilities
from jaxchoice.engine.closed_form import ClosedForm
from jaxchoice.engine.layout import power_of_two
from jaxchoice.errors import DataError, listing, quote
from jaxchoice.families.fixed_effects import FixedEffects
from jaxchoice.families.free_form import FreeForm
from jaxchoice.models.binary import event_note
from jaxchoice.models.likelihood_fit import DiscreteFit
from jaxchoice.models.likelihood_model import Forecast
from jaxchoice.models.outcome_model import OutcomeModel
from jaxchoice.models.problem import Problem
from jaxchoice.spec.formula import UtilityFormula, linear_program
from jaxchoice.spec.parameters import Parameters
from jaxchoice.spec.utility import Design, Specification

_WORTH_COMPILING = 2**22  # steps of the recursion that a separate shape must save


class FixedEffectsFit(DiscreteFit):
    """A fitted fixed-effects logit. ``nobs`` counts all rows, informative or not."""

    _sample: panel.PanelSample
    _saved = (*DiscreteFit._saved, "informative_rows")

    @property
    def _survey(self) -> Survey:
        return self._sample.rows.survey

    @property
    def informative_persons(self) -> pd.Index:
        """The ids of those whose outcome changes. The others carry no information."""
        return self._sample.ids

    @property
    def informative_rows(self) -> int:
        return self._sample.informative_rows


class FixedEffectsLogit(OutcomeModel[FixedEffectsFit]):
    """A binary logit with an effect for each person, which is conditioned out exactly.

    Parameters
    ----------
    formula
        Such as ``"y ~ x1 + x2"``. There is no intercept.
    person
        The column of the persons' ids.
    params
        Overrides by reported name.
    """

    title = "Fixed-effects logit"
    _result = FixedEffectsFit

    def __init__(
        self, formula: str, *, person: Hashable, params: Mapping[str, Any] | None = None
    ) -> None:
        description, part = self._read_formula(formula, params)
        empty = replace(part, text="", terms=[], intercept=False)
        parts = replace(part, intercept=True), empty, empty
        self.person, self._specification = person, UtilityFormula(description, parts, None)

    def _levels(self, column: Column) -> Labels:
        return outcomes.binary(column, self._outcome)

    def _named_levels(self, params: Any) -> list[Hashable]:
        return [0, 1]

    def _survey(self, data: Any) -> Survey:
        survey = read_rows(data)
        assert isinstance(survey.table, Frame)
        survey.table.groups(self.person)
        return survey

    def _sample(self, survey: Survey, columns: Sequence[Hashable], **options: Any) -> Sample:
        return self._by_person(super()._sample(survey, columns, **options), **options)

    def _by_person(self, rows: Sample, **options: Any) -> panel.PanelSample:
        persons = panel.by_person(rows.survey, self.person)
        if not (changing := panel.informative(persons)).any():
            raise DataError(
                f"The outcome {quote(self._outcome)} never changes within a person of column "
                f"{quote(self.person)}, so the fixed effects explain it all. Use jc.BinaryLogit."
            )
        everyone = round(select_sample(persons, [], panel=True, **options).frequency.sum())
        kept = select_sample(persons.take(changing), [], panel=True, **options)
        values = {field.name: getattr(kept, field.name) for field in fields(kept)}
        return replace(
            panel.PanelSample(**values, rows=rows, everyone=everyone), dropped=rows.dropped
        )

    def _design(self, specification: Specification, sample: Sample) -> Design:
        """Categories and transforms such as scale(x) are learned from everyone."""
        assert isinstance(sample, panel.PanelSample)
        design = specification.design(panel.by_person(sample.rows.survey, self.person))
        return replace(design, survey=sample.survey)

    def _on_made_up_data(self, survey: Survey) -> Problem:
        """Made-up rows come in pairs, each a person whose outcome changes."""
        persons, events = np.divmod(np.arange(len(survey)), 2)
        survey = replace(with_columns(survey, {self.person: persons}), has_choice=True)
        survey = outcomes.with_outcomes(survey, survey.alternatives or (), events)
        sample = self._by_person(forecast_sample(survey, [], panel=False))
        design = self._design(self._specification.inspect(survey), sample)
        return self._problem(sample, design, self._declared(sample, design))

    def _probe(self, fitted: Problem, learned: Specification, survey: Survey) -> np.ndarray:
        return super()._probe(fitted, learned, _alone(survey))

    def _family(self, design: Design) -> FixedEffects:
        return _family(*panel.totals(design.survey))

    def _problem(self, sample: Sample, design: Design, parameters: Parameters) -> Problem:
        """Persons of very different lengths get different shapes, so that none pays for padding."""
        sets, (periods, ones) = design.survey.sets, panel.totals(design.survey)
        assert sets.marks is not None
        parts = []
        for members in _by_length(periods, np.minimum(ones, periods - ones)):
            width = periods[members].max()
            narrow = ChoiceSets(
                sets.rows[:, :width].copy(), None, sets.chosen, sets.marks[:, :width]
            )
            program = linear_program(parameters.groups, False, narrow)
            utility = replace(design, program=program).utility(parameters.free)
            family = _family(periods[members], ones[members])
            likelihood = ClosedForm(utility, family)
            parts.append(
                likelihood.on(
                    replace(design.survey, sets=narrow),
                    design.all_columns,
                    sample.total_weights,
                    members,
                )
            )
        return Problem.of_parts(self._family(design), sample, design, parameters, parts)

    def _notes(self, problem: Problem, theta: np.ndarray) -> list[str]:
        return [event_note(self._outcome, _rows(problem).alternatives)]

    def _equal_shares(self, sample: Sample) -> float:
        pairs, inverse = np.unique(
            np.dot([2**32, 1], panel.totals(sample.survey)), return_inverse=True
        )
        ways = np.array([math.log(math.comb(*divmod(pair, 2**32))) for pair in pairs.tolist()])
        return float(-sample.total_weights @ ways[inverse]) * sample.weight_scale

    def _constants_only(self, problem: Problem) -> float:
        return self._equal_shares(problem.sample)

    def _predict(self, fitted: Problem, theta: np.ndarray, data: Any, like: Any) -> pd.DataFrame:
        """Given each person's number of events, which is all that the model speaks of."""
        rows, problem = _rows(fitted), fitted
        if data is not None:
            rows = self._with_known_outcomes(self._survey(data), fitted)
        chance = np.zeros(len(rows.table))
        chance[rows.sets.first_rows] = rows.sets.chosen
        persons = panel.by_person(rows, self.person)
        if (changing := panel.informative(persons)).any():
            if data is not None:
                survey = persons.take(changing)
                design = fitted.design.learned.design(survey)
                sample = forecast_sample(survey, [], panel=True)
                problem = self._problem(sample, design, fitted.parameters)
            sets = problem.design.survey.sets
            chance[sets.live_rows] = probabilities(problem.design, problem.objective, theta)[
                sets.available
            ]
        chance = np.minimum(chance[rows.sets.first_rows], 1)
        return rows.table_of(np.column_stack([1 - chance, chance]))

    def _with_known_outcomes(self, survey: Survey, fitted: Problem) -> Survey:
        needed = self._outcome_columns(survey)
        if absent := [name for name in needed if name not in survey.table.names]:
            raise DataError(
                "A person's effect is not estimated, so probabilities are given each person's "
                f"number of events. The data needs the outcome {listing(absent)} for that."
            )
        forecast_sample(survey, [*needed, *fitted.design.learned.columns], panel=False)
        return self._with_fitted_levels(survey, _rows(fitted))

    def _observed(self, data: Any, fitted: Problem, options: dict[str, Any]) -> Sample:
        return self._sample(self._survey(data), fitted.design.learned.columns, **options)

    def _hits(self, problem: Problem, theta: np.ndarray) -> None:
        """The outcome is a whole sequence."""

    def _forecast_survey(self, fitted: Problem, theta: np.ndarray, data: Any, like: Any) -> Survey:
        """Only the index has a meaning without the persons' effects, so each row stands alone."""
        return _alone(_rows(fitted) if data is None else read_rows(data))

    def _predictor(self, forecast: Forecast) -> Problem:
        return Problem.closed_form(FreeForm(), *forecast)

    def _forecast(
        self, fitted: Problem, theta: np.ndarray, data: Any, like: Any = None
    ) -> Forecast:
        rows = _rows(fitted)
        if data is not None:
            rows = outcomes.with_outcomes(self._survey(data), rows.alternatives or ())
        sample = forecast_sample(rows, fitted.design.learned.columns, panel=False)
        design = fitted.design.learned.design(panel.by_person(rows, self.person))
        return sample, design, fitted.parameters.holding(theta)

    def _blank_forecast(self, survey: Survey) -> tuple[Sample, Design]:
        specification = self._specification.inspect(survey)
        sample = forecast_sample(survey, [*specification.columns, self.person], panel=False)
        return sample, specification.design(panel.by_person(survey, self.person))

    def _draw(self, forecast: Forecast, generator: np.random.Generator) -> pd.DataFrame:
        """The model leaves the effects open, so each is set to cancel the person's mean index."""
        sample, design, parameters = forecast
        rows = sample.survey.sets.first_rows
        index = sum(
            b * column[rows] for b, column in zip(parameters.values, design.columns, strict=True)
        )
        persons = as_labels(sample.survey.table.column(self.person)[rows]).codes
        index -= (np.bincount(persons, index) / np.bincount(persons))[persons]
        return self._as_frame(
            sample.survey, (index > generator.logistic(size=len(rows))).astype(int)
        )


def _alone(rows: Survey) -> Survey:
    return replace(
        rows, sets=RowSets(rows.sets.rows, None, 0 * rows.sets.chosen), alternatives=None
    )


def _rows(problem: Problem) -> Survey:
    assert isinstance(problem.sample, panel.PanelSample)
    return problem.sample.rows.survey


def _family(periods: np.ndarray, ones: np.ndarray) -> FixedEffects:
    # Rounded up, so that similar data needs no new compilation.
    return FixedEffects(
        min(power_of_two(np.minimum(ones, periods - ones).max()), int(periods.max()) // 2)
    )


def _by_length(periods: np.ndarray, rarer: np.ndarray) -> list[np.ndarray]:
    """Groups of persons, longest first."""
    classes = np.ceil(np.log2(periods))
    groups: list[np.ndarray] = []
    cost = 0
    for size in np.unique(classes)[::-1]:
        members = np.flatnonzero(classes == size)
        own = periods[members].max() * (rarer[members].max() + 1)
        if groups and len(members) * (cost - own) < _WORTH_COMPILING:
            groups[-1] = np.union1d(groups[-1], members)
        else:
            groups.append(members)
            cost = own
    return groups
