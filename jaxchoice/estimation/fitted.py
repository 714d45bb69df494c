"""A model at given values of its parameters: its probabilities, draws and scores on any data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jaxchoice.data.answers.kinds import TALLIES
from jaxchoice.data.columns import positions
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.sample import Sample, forecast_sample
from jaxchoice.effects.predict import crossing, market_table, probabilities
from jaxchoice.effects.simulate import drawn_utilities
from jaxchoice.engine.runtime import Runtime
from jaxchoice.errors import DataError, SpecificationError, listing, require_count, warn
from jaxchoice.estimation.model import Model
from jaxchoice.estimation.parts import Like, Selection, Written
from jaxchoice.estimation.problem import Problem, Setup
from jaxchoice.inference.utility_checks import check_utility
from jaxchoice.likelihood.objective import Objective
from jaxchoice.specification.borrowing import borrowed
from jaxchoice.specification.control import with_residuals
from jaxchoice.specification.entries import Role


@dataclass(frozen=True)
class FittedModel:
    model: Model
    problem: Problem
    theta: np.ndarray  # as the problem has it, which may be for centred columns

    def dataset(self, data: object, like: Like) -> Dataset:
        """To forecast on. None stands for the problem's own data."""
        if data is None:
            dataset = self.problem.observations.unsampled()
        else:
            dataset = self.model.reader.read_new(data, self.problem, like)
        return with_residuals(dataset, self.problem.design)

    def setup_on(self, sample: Sample) -> Setup:
        """The model on other cases, for the columns as the user has them."""
        fitted = self.problem
        design = borrowed(fitted.design.learned.design(sample.dataset), fitted.design)
        parameters = fitted.parameters.holding(fitted.uncentred(self.theta))
        check_utility(design, parameters.values)
        family = self.model.outcome.forecast_family(design, fitted)
        return fitted.setup._replace(
            sample=sample, design=design, parameters=parameters, family=family
        )

    def setup_for(self, data: object, like: Like = None) -> Setup:
        fitted = self.problem
        if data is None and like is None and fitted.observations.unsampled() is fitted.dataset:
            return fitted.setup._replace(parameters=fitted.parameters.holding(self.theta))
        columns = fitted.design.learned.columns
        dataset = self.dataset(data, like)
        return self.setup_on(forecast_sample(dataset, columns, panel=self.model.panel))

    def predictor(self, setup: Setup) -> FittedModel:
        """For a pass or two over a setup, which keeps no copy of its columns."""
        problem = self.model.heterogeneity.predictor(setup, self.model.outcome)
        return _passing(self.model, problem, self.problem.objective)

    def observed(self, data: object, selection: Selection) -> FittedModel:
        """On new data with its outcomes."""
        sample = self.model.reader.read_observed(data, self.problem, self.model.panel, selection)
        self.model.outcome.check_observed(sample.dataset)
        setup = self.setup_on(sample)
        return FittedModel(self.model, self.model.problem(setup), setup.parameters.values)

    def probabilities(self) -> np.ndarray:
        """By situation and slot, under the problem's own draws."""
        return probabilities(self.problem.design, self.problem.objective, self.theta)

    def population_probabilities(self) -> np.ndarray:
        """Likewise, but never on draws that were placed to suit each person's choices."""
        return self.for_population().probabilities()

    def for_population(self) -> FittedModel:
        if not (self.problem.mixes and self.problem.draws):
            return self
        setup = self.problem.setup._replace(parameters=self.problem.parameters.holding(self.theta))
        return self.predictor(setup)

    def drawn_utilities(self) -> tuple[np.ndarray, np.ndarray]:
        """Of a simulator: each situation's utilities, and its family's parameters."""
        problem = self.problem
        count = len(problem.setup.common.positions(Role.FAMILY))
        return drawn_utilities(problem.objective, self.theta, problem.dataset, count)

    def probability_table(self, data: object, like: Like) -> pd.DataFrame:
        if data is None and self.problem.dataset.unsampled() is self.problem.dataset:
            dataset, values = self.problem.dataset, self.population_probabilities()
        else:
            setup = self.setup_for(data, like)
            dataset, values = setup.dataset, self.predictor(setup).probabilities()
        self.model.outcome.check_probabilities(dataset, values)
        for message in crossing(dataset, values):
            warn(message)
            values[values < 0] = np.nan
        return market_table(dataset, self.problem.observations, values)

    def conditional_table(self, data: object, like: Like, evidence: Problem) -> pd.DataFrame:
        setup = self.setup_for(data, like)
        if setup.design is self.problem.design and self.problem.uncentring is not None:
            setup = self.setup_on(setup.sample)
        values = self.conditional_probabilities(setup, evidence)
        return market_table(setup.dataset, self.problem.dataset, values)

    def conditional_probabilities(self, setup: Setup, evidence: Problem) -> np.ndarray:
        theta = setup.parameters.values
        return probabilities(setup.design, self.given_choices(setup, evidence)(theta), theta)

    def given_choices(self, setup: Setup, evidence: Problem) -> Callable[[np.ndarray], Objective]:
        """At any flat vector, what predicts given each person's choices in the evidence.

        The setup and the vector are for the columns as the user has them.
        """
        persons = self.places_of_persons(setup, evidence)

        def at(theta: np.ndarray) -> Objective:
            fitted = FittedModel(self.model, evidence, self.problem.centred(theta))
            moved = setup._replace(parameters=setup.parameters.holding(theta))
            problem = self.model.heterogeneity.given_choices(fitted, moved, persons)
            return problem.objective.streamed()

        return at

    def places_of_persons(self, setup: Setup, evidence: Problem) -> np.ndarray:
        """Where a setup's persons are among those whose choices are known."""
        self.model.heterogeneity.require_differences()
        known = evidence.sample
        if not (known.by_person and setup.sample.by_person):
            raise DataError(
                "Predictions given past choices need persons. Pass person= when you build the "
                "data, both to fit and to forecast."
            )
        ids = setup.sample.ids
        persons = positions(ids.tolist(), known.ids.tolist())
        if (persons < 0).any():
            raise DataError(
                f"The fit has no choices of the persons {listing(ids[persons < 0], 5)}. "
                "Predict for them without conditional=True."
            )
        return persons

    def hits(self) -> np.ndarray | None:
        """Whether each situation's likeliest outcome happened. Ties share the hit."""
        if not (self.model.outcome.has_shares and self.model.outcome.categorical):
            return None
        return best_guesses(self.population_probabilities(), self.problem.dataset.sets.chosen)


def best_guesses(probabilities: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    best = probabilities >= probabilities.max(axis=1, keepdims=True) - 1e-12
    return best[np.arange(len(best)), chosen] / best.sum(axis=1)


def outcome_generator(seed: int) -> np.random.Generator:
    """Not the stream that a user's own default_rng(seed) gave to the regressors."""
    return np.random.default_rng([require_count("seed", seed, least=0), 0x6A6178])


def simulate(model: Model, setup: Setup, seed: int) -> Written:
    """The setup's data, with outcomes drawn at the values that its parameters hold."""
    generator = outcome_generator(seed)
    # Those who are counted together have tastes of their own, unless they are one person.
    if setup.dataset.answers.kind in TALLIES and not setup.sample.by_person:
        problem = model.heterogeneity.predictor(setup, model.outcome)
    else:
        problem = model.heterogeneity.simulator(setup, model.outcome, generator)
    drawn = model.outcome.draw(_passing(model, problem), generator)
    return model.reader.write(model.heterogeneity.completed(problem, drawn, generator))


def simulation_setup(model: Model, data: object, params: object, runtime: Runtime) -> Setup:
    """At values that the user gives, on data that may lack outcomes."""
    if not model.outcome.discrete:
        raise SpecificationError("A log-likelihood alone does not say how to draw outcomes.")
    setup = model.blank_setup(model.reader.read_blank(data, params), runtime)
    if setup.design.control is not None:
        raise SpecificationError("Simulate from the model without its control function.")
    parameters = setup.parameters.at(params)
    check_utility(setup.design, parameters.values)
    return setup._replace(parameters=parameters)


def _passing(model: Model, problem: Problem, beside: Objective | None = None) -> FittedModel:
    streamed = replace(problem, objective=problem.objective.streamed(beside))
    return FittedModel(model, streamed, problem.parameters.values)
