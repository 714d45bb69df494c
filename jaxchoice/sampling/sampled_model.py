"""A model at its posterior mean, whose predictions average over the posterior's draws."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING

import jax
import numpy as np
import pandas as pd

from jaxchoice.effects.predict import probabilities
from jaxchoice.estimation.fitted import FittedModel
from jaxchoice.estimation.model import Model
from jaxchoice.estimation.problem import Problem, Setup
from jaxchoice.heterogeneity.random_tastes import RandomTastes
from jaxchoice.likelihood.mixtures.simulated import Mixture
from jaxchoice.likelihood.objective import Objective, Part
from jaxchoice.sampling.centring import Population
from jaxchoice.sampling.person_draws import PersonDraws, spaced

if TYPE_CHECKING:
    from jaxtyping import Array, Float, PyTree

POINTS = 256  # of the posterior, that a prediction averages over
_TASTES = 16  # fresh draws of the population's, at each point
_NODE_NUMBERS = 2**23  # for all persons' draws in one pass


@dataclass(frozen=True)
class Given:
    """A sampler whose keys are the draws themselves."""

    def keys(self, ids: pd.Index, dimensions: int, draws: int, seed: int) -> np.ndarray:
        raise NotImplementedError

    def table(self, dimensions: int, draws: int, batches: int, batch_size: int) -> None:
        return None

    def uniforms(
        self, table: PyTree, keys: Array, batch: Array, batch_size: int
    ) -> Float[Array, "persons tastes draws"]:
        return jax.lax.dynamic_slice_in_dim(keys, batch * batch_size, batch_size, axis=2)


@dataclass(frozen=True)
class SampledModel(FittedModel):
    points: np.ndarray  # like ``theta``
    persons: PersonDraws | None = None  # whose flat vectors are the reported ones

    @classmethod
    def of(
        cls, fitted: FittedModel, draws: np.ndarray, persons: PersonDraws | None
    ) -> SampledModel:
        """``draws`` has rows of the reported estimates."""
        problem = fitted.problem
        points = [problem.centred(problem.parameters.expand(x)) for x in spaced(draws, POINTS)]
        return cls(fitted.model, problem, fitted.theta, np.array(points), persons)

    @property
    def reported_points(self) -> np.ndarray:
        return np.array(list(map(self.problem.uncentred, self.points)))

    def predictor(self, setup: Setup) -> FittedModel:
        plain = super().predictor(setup)
        points = self.points if setup.design is self.problem.design else self.reported_points
        return SampledModel(plain.model, plain.problem, plain.theta, points)

    def probabilities(self) -> np.ndarray:
        design, objectives = self.problem.design, self._objectives()
        each = (probabilities(design, next(objectives), point) for point in self.points)
        return _mean(each)

    def conditional_probabilities(self, setup: Setup, evidence: Problem) -> np.ndarray:
        if self.persons is None:
            thetas = self.reported_points
        else:
            thetas = spaced(self.persons.thetas, 4 * POINTS)
        objective_at = self.given_choices(setup, evidence)
        return _mean(probabilities(setup.design, objective_at(theta), theta) for theta in thetas)

    def given_choices(self, setup: Setup, evidence: Problem) -> Callable[[np.ndarray], Objective]:
        """At a draw of the parameters, each person has the tastes of that draw."""
        if (persons := self.persons) is None:
            return super().given_choices(setup, evidence)
        from scipy.special import ndtr

        members = self.places_of_persons(setup, evidence)
        on_given_draws = cache(partial(_on_given_draws, self.model, setup))

        def at(theta: np.ndarray) -> Objective:
            if (draw := persons.find(theta)) is not None:
                normals = persons.normals[draw, members][None]
            else:
                normals = self._normals_under(theta, members, evidence.objective)
            objective = on_given_draws(len(normals))
            padded = np.resize(normals, (objective.tables.log_weights.size, *normals.shape[1:]))
            tables = objective.tables._replace(keys=ndtr(padded.astype(float)).transpose(1, 2, 0))
            return replace(objective, parameters=setup.parameters.holding(theta), tables=tables)

        return at

    def _normals_under(
        self, theta: np.ndarray, members: np.ndarray, objective: Objective
    ) -> np.ndarray:
        """Those that give the persons' drawn tastes, under other parameters than their own."""
        assert self.persons is not None
        thetas, normals = self.persons
        count = max(1, min(2 * POINTS, _NODE_NUMBERS // (len(members) * normals.shape[2])))
        draws, traits = spaced(np.arange(len(thetas)), count), objective.tables.traits[members]
        likelihood = objective.parts[0].likelihood
        assert isinstance(likelihood, Mixture)
        factors, means = Population(likelihood.mixed, traits.shape[1])(
            np.vstack([theta, thetas[draws]])
        )
        known = np.column_stack([np.ones(len(traits)), traits])
        shifts = known @ (means[1:] - means[0])[..., normals.shape[2] :].mT
        lengths = np.linalg.norm(factors[0], axis=1)
        lengths[lengths == 0] = 1.0
        inverse = np.linalg.pinv(factors[0] / lengths[:, None]) / lengths
        gaps = normals[np.ix_(draws, members)] @ factors[1:].mT + shifts
        return np.clip(gaps @ inverse.T, -8, 8)

    def _objectives(self) -> Iterator[Objective]:
        """For each point. Random tastes take a few fresh draws at each, in place of many at one."""
        if not isinstance(self.model.heterogeneity, RandomTastes):
            yield from [self.problem.objective] * len(self.points)
            return
        objective = on_plain_draws(self.model, self.problem.setup, _TASTES).objective
        keys, generator = objective.tables.keys, np.random.default_rng(0)
        while True:
            shift = generator.integers(2**32, size=keys.shape[1], dtype=keys.dtype)
            yield objective.rough(1.0, objective.tables._replace(keys=keys ^ shift))


def on_plain_draws(model: Model, setup: Setup, draws: int) -> Problem:
    """The problem that forecasts, for a model of random tastes."""
    assert isinstance(model.heterogeneity, RandomTastes)
    return replace(model.heterogeneity, sampler="sobol", draws=draws).predictor(
        setup, model.outcome
    )


def _on_given_draws(model: Model, setup: Setup, draws: int) -> Objective:
    """Its keys are yet to be replaced by so many uniform draws."""
    objective = on_plain_draws(model, setup, draws).objective
    ((likelihood, blocks),) = objective.parts
    assert isinstance(likelihood, Mixture)
    part = Part(replace(likelihood, sampler=Given()), blocks)
    return replace(objective, parts=(part,), tables=objective.tables._replace(points=None))


def _mean(tables: Iterator[np.ndarray]) -> np.ndarray:
    """A row whose probabilities cross in any draw stays negative, as having none."""
    total, crossed, count = np.zeros(()), np.zeros((), bool), 0
    for values in tables:
        total, crossed, count = total + values, crossed | (values < 0), count + 1
    return np.where(crossed, -1.0, total / count)
