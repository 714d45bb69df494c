"""What all models of choice data share."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import pandas as pd

from jaxchoice.data.choice_data import ChoiceData, survey_of
from jaxchoice.data.sample import Sample, forecast_sample, select_sample
from jaxchoice.effects.predict import carry_over, probability_table, refuse_new_alternatives
from jaxchoice.errors import DataError, EstimationWarning, SpecificationError
from jaxchoice.inference import covariance
from jaxchoice.inference.utility_checks import refuse_reading_unavailable
from jaxchoice.models.fit import Fit
from jaxchoice.models.problem import Problem
from jaxchoice.models.search import Optimizer, maximize
from jaxchoice.spec.formula import UtilityFormula
from jaxchoice.spec.function import UtilityFunction
from jaxchoice.spec.parameters import Parameters, split_overrides
from jaxchoice.spec.utility import Design, Specification


class ChoiceModel(ABC):
    """A utility, as a formula or a function, and a way to turn it into probabilities."""

    title: str
    _panel = False  # whether a person's choices form one unit

    def __init__(
        self,
        utility: str | Callable[..., Any],
        *,
        params: Mapping[str, Any] | None = None,
        base: Hashable | None = None,
    ) -> None:
        params = {} if params is None else params
        if not isinstance(params, Mapping) or not all(isinstance(name, str) for name in params):
            raise SpecificationError("params must map names to starts, as in {'cost': 0.0}.")
        self._specification: Specification
        if isinstance(utility, str):
            self._specification = UtilityFormula.parse(utility, base)
            self._overrides = dict(params)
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
            own, self._overrides = split_overrides(params)
            self._specification = UtilityFunction(utility, tuple(own.items()))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._specification.description}>"

    def fit(
        self,
        data: ChoiceData,
        *,
        cov: str | None = None,
        cluster: Hashable | None = None,
        weights: Hashable | None = None,
        frequency: Hashable | None = None,
        missing: str = "raise",
        start: Any = None,
        optimizer: Any = "newton",
        max_iterations: int | None = None,
        starts: int | None = None,
        progress: bool | None = None,
    ) -> Fit:
        """Estimate by maximum likelihood.

        Parameters
        ----------
        cov
            ``"hessian"``, ``"robust"``, ``"cluster"`` or ``"opg"``. The default clusters on
            ``cluster``, else on the data's person. Without either it is robust under sampling
            weights, and otherwise the Hessian.
        cluster, weights, frequency
            The columns that hold clusters, sampling weights, and counts of identical cases.
        missing
            ``"raise"``, or ``"drop"`` to drop whole situations and report how many.
        start
            A dict by parameter name, or an earlier fit.
        optimizer
            ``"newton"``, ``"bfgs"`` or an optax optimiser.
        max_iterations
            By default 200 for Newton, 2,000 for BFGS and 10,000 for optax.
        starts
            How many starting points to try. The best optimum is kept.
        progress
            Whether to show a bar. By default, long fits do in a terminal or notebook.
        """
        options = Optimizer.choose(optimizer, max_iterations, starts)
        with jax.enable_x64(True):
            problem = self._prepare(data, weights, frequency, missing, cluster, start)
            recipe = covariance.choose(problem.sample, cov, cluster)
            problem.objective.progress.start(progress)
            try:
                fit = Fit(self, problem, options, *maximize(problem, options), recipe)
            finally:
                problem.objective.progress.stop()
        for message in fit.warnings:
            warnings.warn(message, EstimationWarning, stacklevel=2)
        return fit

    def loglik(
        self,
        data: ChoiceData,
        *,
        weights: Hashable | None = None,
        frequency: Hashable | None = None,
        missing: str = "raise",
    ) -> Callable[[Any], jax.Array]:
        """The log-likelihood as a pure JAX function of a vector ordered as ``fit.params``."""
        with jax.enable_x64(True):
            problem = self._prepare(data, weights, frequency, missing)
            return problem.objective.as_function(problem.sample.weight_scale)

    @abstractmethod
    def _problem(self, sample: Sample, design: Design, parameters: Parameters) -> Problem:
        """Lay the data out for this model's likelihood."""

    def _parameters(self, design: Design) -> Parameters:
        """The utility's parameters, followed by the model's own."""
        return design.parameters

    def _prepare(
        self,
        data: ChoiceData,
        weights: Hashable | None = None,
        frequency: Hashable | None = None,
        missing: str = "raise",
        cluster: Hashable | None = None,
        start: Any = None,
    ) -> Problem:
        survey = survey_of(data)
        specification = self._specification.inspect(survey)
        columns = [*specification.columns, *([] if cluster is None else [cluster])]
        sample = select_sample(
            survey,
            columns,
            panel=self._panel,
            weights=weights,
            frequency=frequency,
            missing=missing,
        )
        if sample.survey.sets.live_rows.size == len(sample.survey):
            raise DataError(
                "No situation offers more than one alternative, so there is no choice to model. "
                "situation= must name the column that a situation's rows share."
            )
        design = specification.design(sample.survey)
        parameters = self._parameters(design).override(self._overrides).start_from(start)
        if not len(parameters.free):
            raise SpecificationError("The model has no parameter to estimate. Add or free one.")
        refuse_reading_unavailable(design, parameters.values)
        return self._problem(sample, design, parameters)

    def _predict(self, fitted: Problem, estimates: Any, data: ChoiceData | None) -> pd.DataFrame:
        problem, theta = fitted, fitted.parameters.expand(estimates)
        with jax.enable_x64(True):
            if data is not None:
                specification = fitted.design.learned
                survey = survey_of(data).align(fitted.design.survey.alternatives)
                sample = forecast_sample(survey, specification.columns, panel=self._panel)
                design = specification.design(survey)
                refuse_new_alternatives(fitted.design, design)
                parameters = carry_over(fitted.parameters, theta, design)
                theta = parameters.values
                refuse_reading_unavailable(design, theta)
                problem = self._problem(sample, design, parameters)
            return probability_table(problem.design, problem.objective, theta)
