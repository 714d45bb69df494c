"""What the models of one discrete outcome per row share."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.data.columns import Column, Labels, as_labels, is_missing
from jaxchoice.data.frame import Frame
from jaxchoice.data.outcomes import as_known, with_outcomes
from jaxchoice.data.rows import read_rows
from jaxchoice.data.sample import Sample, select_sample
from jaxchoice.data.survey import Survey
from jaxchoice.effects.simulate import draw_order
from jaxchoice.errors import SpecificationError, quote
from jaxchoice.models.discrete_model import DiscreteModel, Result
from jaxchoice.models.likelihood_model import Forecast
from jaxchoice.models.problem import Problem
from jaxchoice.spec.declarations import check_params
from jaxchoice.spec.formula_text import caller_context, columns_named, parse, plain_name, two_sides
from jaxchoice.spec.terms import FormulaPart
from jaxchoice.spec.utility import Design


class OutcomeModel(DiscreteModel[Result]):
    _outcome: Hashable  # a column, or the text of the left side
    _left: FormulaPart | None = None  # if the left side is computed

    def _read_formula(self, formula: Any, params: Any) -> tuple[str, FormulaPart]:
        """Take the outcome and the overrides. Return the description and the right side."""
        left, right = two_sides(formula, "y ~ x1 + x2")
        context = caller_context(formula)
        self._outcome, self._overrides = plain_name(left) or left, check_params(params)
        if plain_name(left) is None:
            self._left = FormulaPart(left, *parse(left), context)
        return f"{left} ~ {right}", FormulaPart(right, *parse(right), context)

    def _read_index(self, index: Callable[..., Any], params: Any, outcome: Hashable | None) -> None:
        if outcome is None:
            raise SpecificationError("With an index function, pass outcome='column' too.")
        self._outcome = outcome
        self._use_function(index, params, "index")

    @abstractmethod
    def _levels(self, column: Column) -> Labels:
        """The outcome, checked and in this model's order."""

    @abstractmethod
    def _named_levels(self, params: Any) -> list[Hashable] | None:
        """The levels to simulate, when the data does not show them."""

    def _survey(self, data: Any) -> Survey:
        return read_rows(data)

    def _sample(self, survey: Survey, columns: Sequence[Hashable], **options: Any) -> Sample:
        sample = super()._sample(survey, [*self._outcome_columns(survey), *columns], **options)
        labels = self._levels(self._outcome_values(sample.survey))
        return replace(
            sample, survey=with_outcomes(sample.survey, labels.levels.tolist(), labels.codes)
        )

    def _outcome_columns(self, survey: Survey) -> list[Hashable]:
        if self._left is None:
            return [self._outcome]
        return columns_named(self._left.text, survey.table, self._left.context)

    def _outcome_values(self, survey: Survey) -> Column:
        rows = survey.sets.live_rows
        if self._left is None:
            return survey.table.column(self._outcome)[rows]
        (values,) = self._left.evaluate_one(survey.table, rows).values()
        return values[rows]

    def _new_survey(self, data: Any, fitted: Design, like: Any = None) -> Survey:
        if like is not None:
            raise SpecificationError("like= is for choice data. These outcomes cannot be added to.")
        return with_outcomes(read_rows(data), fitted.survey.alternatives or ())

    def _observed(self, data: Any, fitted: Problem, options: dict[str, Any]) -> Sample:
        survey = self._survey(data)
        columns = [*self._outcome_columns(survey), *fitted.design.learned.columns]
        sample = select_sample(survey, columns, panel=False, **options)
        return replace(sample, survey=self._with_fitted_levels(sample.survey, fitted.design.survey))

    def _with_fitted_levels(self, survey: Survey, fitted: Survey) -> Survey:
        levels = fitted.alternatives or ()
        codes = as_known(self._outcome_values(survey), levels, self._outcome)
        return with_outcomes(survey, levels, codes)

    def _blank_survey(self, data: Any, params: Any) -> Survey:
        survey = read_rows(data)
        levels = self._named_levels(getattr(params, "params", params))
        if self._outcome in survey.table.names:
            column = survey.table.column(self._outcome)
            column = column if (missing := is_missing(column)) is None else column[~missing]
            seen = len(as_labels(column).levels)
            if seen > 1 and (levels is None or seen == len(levels)):
                levels = self._levels(column).levels.tolist()
        if levels is None:
            raise SpecificationError(
                f"The levels of {quote(self._outcome)} are unknown. Give the data such a column, "
                "with each level at least once. Or pass params by their reported names, and for a "
                "multinomial logit name its base=."
            )
        return with_outcomes(survey, levels)

    def _draw(self, forecast: Forecast, generator: np.random.Generator) -> pd.DataFrame:
        survey = forecast[0].survey
        codes = draw_order(survey, self._probabilities(forecast), generator).argmin(axis=1)
        return self._as_frame(survey, codes)

    def _as_frame(self, survey: Survey, codes: np.ndarray) -> pd.DataFrame:
        if self._left is not None:
            raise SpecificationError(
                f"The left side {self._left.text!r} is not a column, so it cannot be simulated. "
                "Compute it as a column first."
            )
        assert isinstance(survey.table, Frame)
        levels = pd.Index(survey.alternatives)
        values = pd.Categorical.from_codes(codes, levels, ordered=True)
        frame = survey.table.to_pandas().take(survey.sets.first_rows)
        frame[self._outcome] = values if self._keeps_order(levels) else levels[codes].array
        return frame

    def _keeps_order(self, levels: pd.Index) -> bool:
        """Whether plain values would lose the order that this model gives the levels."""
        return not levels.is_monotonic_increasing


def bracketed(params: Any, prefix: str) -> list[str]:
    """The labels in the names of parameters such as ``cut[low|mid]``, once each."""
    names = list(params.keys()) if isinstance(params, Mapping | pd.Series) else []
    matches = [re.fullmatch(rf"{prefix}\[([^\[\]]*)\]", str(name)) for name in names]
    return list(dict.fromkeys(match[1] for match in matches if match))


def typed(labels: Sequence[Any]) -> list[Hashable]:
    """Labels that came from names, as whole numbers if they all are."""
    whole = all(re.fullmatch(r"-?\d+", str(label)) for label in labels)
    return [int(label) if whole else label for label in labels]


def refuse_outcome(outcome: Hashable | None) -> None:
    if outcome is not None:
        raise SpecificationError("outcome= is for an index function. A formula has its left side.")
