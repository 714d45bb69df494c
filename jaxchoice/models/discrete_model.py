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
from jaxchoice.errors import DataError, EstimationWarning, SpecificationError, require_count
from jaxchoice.inference.null_models import constants_only, equal_shares
from jaxchoice.inference.utility_checks import check_utility
from jaxchoice.models.likelihood_fit import DiscreteFit
from jaxchoice.models.likelihood_model import Forecast, LikelihoodModel
from jaxchoice.models.problem import Problem
from jaxchoice.spec.utility import Design

Result = TypeVar("Result", bound=DiscreteFit)


class DiscreteModel(LikelihoodModel[Result]):
    _result: Any = DiscreteFit

    def simulate(self, data: Any, params: Any, *, seed: int = 0) -> Any:
        """The same data, with outcomes drawn from the model. It need not have any to begin with.

        ``params`` gives every estimated parameter by name, or is a vector in their order.
        """
        with jax.enable_x64(True):
            sample, design = self._blank_forecast(self._blank_survey(data, params))
            if design.control is not None:
                raise SpecificationError("Simulate from the model without its control function.")
            parameters = self._declared(sample, design).at(params)
            check_utility(design, parameters.values)
            return self._draw((sample, design, parameters), _generator(seed))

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
        survey, columns = self._new_survey(data, fitted.design), fitted.design.learned.columns
        for name in [
            n for n in columns if str(n).startswith("residual[") and n not in survey.table.names
        ]:
            raise DataError(
                f"New data needs the column {name!r}, as a changed price must not change it. Take "
                "it from fit.residuals(), or set it to 0 for a market with average unobservables."
            )
        return self._carried(fitted, theta, forecast_sample(survey, columns, panel=self._panel))

    def _hits(self, problem: Problem, theta: np.ndarray) -> np.ndarray | None:
        """Alternatives that tie for likeliest share the hit."""
        values, chosen = (
            self._fitted_probabilities(problem, theta),
            problem.design.survey.sets.chosen,
        )
        best = values >= values.max(axis=1, keepdims=True) - 1e-12
        return best[np.arange(len(best)), chosen] / best.sum(axis=1)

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
