"""What all models of discrete outcomes share: their probabilities."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxchoice.data.sample import Sample, forecast_sample
from jaxchoice.data.survey import Survey
from jaxchoice.effects.predict import carry_over, probabilities, probability_table
from jaxchoice.inference.null_models import equal_shares
from jaxchoice.inference.utility_checks import refuse_reading_unavailable
from jaxchoice.models.likelihood_fit import DiscreteFit
from jaxchoice.models.likelihood_model import LikelihoodModel
from jaxchoice.models.problem import Problem
from jaxchoice.spec.utility import Design


class DiscreteModel(LikelihoodModel[DiscreteFit]):
    _result = DiscreteFit

    @abstractmethod
    def _new_survey(self, data: Any, fitted: Design) -> Survey:
        """New data, with its alternatives or outcomes numbered as those of a fit."""

    def _equal_shares(self, sample: Sample) -> float:
        return equal_shares(sample)

    def _forecast(self, fitted: Problem, theta: np.ndarray, data: Any) -> Problem:
        """A fit's problem on new data. Its parameters hold the estimates."""
        specification, survey = fitted.design.learned, self._new_survey(data, fitted.design)
        sample = forecast_sample(survey, specification.columns, panel=self._panel)
        design = specification.design(survey)
        parameters = carry_over(fitted.parameters, theta, design)
        refuse_reading_unavailable(design, parameters.values)
        return self._problem(sample, design, parameters)

    def _predict(self, problem: Problem, theta: np.ndarray, data: Any) -> pd.DataFrame:
        with jax.enable_x64(True):
            if data is not None:
                problem = self._forecast(problem, theta, data)
                theta = problem.parameters.values
            values = probabilities(problem.design, problem.objective, theta)
        return probability_table(problem.design.survey, values)
