"""What all models of choice data share."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxchoice.data.choice_data import ChoiceData, survey_of
from jaxchoice.data.sample import Sample
from jaxchoice.data.survey import Survey
from jaxchoice.effects.simulate import draw_order, with_choices
from jaxchoice.errors import DataError, SpecificationError
from jaxchoice.models.discrete_model import DiscreteModel, Result
from jaxchoice.models.likelihood_model import Forecast
from jaxchoice.spec.borrowing import with_donors
from jaxchoice.spec.declarations import check_params
from jaxchoice.spec.formula import UtilityFormula
from jaxchoice.spec.utility import Design


class ChoiceModel(DiscreteModel[Result]):
    """A utility, as a formula or a function, and a way to turn it into probabilities."""

    _allows_sampling = False  # whether McFadden's correction makes it consistent
    _by_label: tuple[str, ...] = ()  # what the family needs to know of each alternative

    def __init__(
        self,
        utility: str | Callable[..., Any],
        *,
        params: Mapping[str, Any] | None = None,
        base: Hashable | None = None,
    ) -> None:
        if isinstance(utility, str):
            self._specification = UtilityFormula.parse(utility, base)
            self._overrides = check_params(params)
        elif not callable(utility):
            raise SpecificationError(
                "The utility must be a formula such as 'cost + time | income', or a function "
                f"utility(p, x), not a {type(utility).__name__}."
            )
        elif base is not None:
            raise SpecificationError(
                "base= is for formulas. With a function, write it in params, as in "
                f"{{'asc': jc.PerAlternative(base={base!r})}}."
            )
        else:
            self._use_function(utility, params, "utility")

    def _survey(self, data: Any) -> Survey:
        if survey_of(data).sampling is not None and not self._allows_sampling:
            raise SpecificationError(
                f"A {self.title.lower()} is not consistent on sampled alternatives: only a "
                "conditional logit is. Fit it to the whole choice sets."
            )
        return survey_of(data).unpack() if self._by_label else survey_of(data)

    def _new_survey(self, data: Any, fitted: Design, like: Any = None) -> Survey:
        survey = self._survey(ChoiceData(survey_of(data).unsampled())).align(
            fitted.survey.alternatives
        )
        return with_donors(survey, fitted, like, self._by_label)

    def _sample(self, survey: Survey, columns: Sequence[Hashable], **options: Any) -> Sample:
        sample = super()._sample(survey, columns, **options)
        if sample.survey.sets.live_rows.size == len(sample.survey):
            raise DataError(
                "No situation offers more than one alternative, so there is no choice to model. "
                "situation= must name the column that a situation's rows share."
            )
        return sample

    def _draw(self, forecast: Forecast, generator: np.random.Generator) -> ChoiceData:
        survey = forecast[0].survey
        keys = draw_order(survey, self._probabilities(forecast), generator)
        return ChoiceData(with_choices(survey, keys.argmin(axis=1)))
