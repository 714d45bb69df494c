"""What all models of discrete outcomes share: their probabilities, and draws from them."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from typing import Any, TypeVar

import jax
import numpy as np
import pandas as pd

from jaxchoice.data.sample import Sample, forecast_sample
from jaxchoice.data.survey import Survey
from jaxchoice.effects.predict import carry_over, crossing, probabilities
from jaxchoice.errors import EstimationWarning, require_count
from jaxchoice.inference.null_models import constants_only, equal_shares
from jaxchoice.inference.utility_checks import check_utility
from jaxchoice.models.likelihood_fit import DiscreteFit
from jaxchoice.models.likelihood_model import LikelihoodModel
from jaxchoice.models.problem import Problem
from jaxchoice.spec.parameters import Parameters
from jaxchoice.spec.utility import Design

Result = TypeVar("Result", bound=DiscreteFit)
Forecast = tuple[Sample, Design, Parameters]  # the parameters hold the values to use


class DiscreteModel(LikelihoodModel[Result]):
    _result: Any = DiscreteFit

    def simulate(self, data: Any, params: Any, *, seed: int = 0) -> Any:
        """The same data, with outcomes drawn from the model. It need not have any to begin with.

        ``params`` gives every estimated parameter by name, or is a vector in their order.
        """
        with jax.enable_x64(True):
            sample, design = self._blank_forecast(self._blank_survey(data, params))
            parameters = self._declared(sample, design).at(params)
            check_utility(design, parameters.values)
            return self._draw((sample, design, parameters), _generator(seed))

    @abstractmethod
    def _new_survey(self, data: Any, fitted: Design) -> Survey:
        """New data, with its alternatives or outcomes numbered as those of a fit."""

    @abstractmethod
    def _draw(self, forecast: Forecast, generator: np.random.Generator) -> Any: ...

    def _blank_survey(self, data: Any, params: Any) -> Survey:
        """Data to simulate on, which may lack outcomes."""
        return self._survey(data)

    def _blank_forecast(self, survey: Survey) -> tuple[Sample, Design]:
        specification = self._specification.inspect(survey)
        sample = forecast_sample(survey, specification.columns, panel=self._panel)
        return sample, specification.design(survey)

    def _equal_shares(self, sample: Sample) -> float:
        return equal_shares(sample)

    def _constants_only(self, problem: Problem) -> float:
        return constants_only(problem.sample, problem.family)

    def _forecast(self, fitted: Problem, theta: np.ndarray, data: Any) -> Forecast:
        if data is None:
            return fitted.sample, fitted.design, carry_over(fitted.parameters, theta, fitted.design)
        specification, survey = fitted.design.learned, self._new_survey(data, fitted.design)
        sample = forecast_sample(survey, specification.columns, panel=self._panel)
        design = specification.design(survey)
        parameters = carry_over(fitted.parameters, fitted.uncentred(theta), design)
        check_utility(design, parameters.values)
        return sample, design, parameters

    def _probabilities(self, forecast: Forecast) -> np.ndarray:
        _, design, parameters = forecast
        return probabilities(design, self._problem(*forecast).objective, parameters.values)

    def _fitted_probabilities(self, fitted: Problem, theta: np.ndarray) -> np.ndarray:
        return probabilities(fitted.design, fitted.objective, theta)

    def _predict(self, fitted: Problem, theta: np.ndarray, data: Any) -> pd.DataFrame:
        if data is None:
            survey, values = (
                fitted.design.survey,
                self._fitted_probabilities(fitted, theta),
            )
        else:
            forecast = self._forecast(fitted, theta, data)
            survey, values = forecast[0].survey, self._probabilities(forecast)
        for message in crossing(survey, values):
            warnings.warn(message, EstimationWarning, stacklevel=3)
            values[values < 0] = np.nan
        return survey.table_of(values)

    def _simulate(self, fitted: Problem, theta: np.ndarray, data: Any, seed: int) -> Any:
        return self._draw(self._forecast(fitted, theta, data), _generator(seed))


def _generator(seed: int) -> np.random.Generator:
    # Not the stream that a user's own default_rng(seed) gave to the regressors.
    return np.random.default_rng([require_count("seed", seed, least=0), 0x6A6178])
