"""From a model on its data to draws from its posterior."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxchoice.data.lazy import is_distributed
from jaxchoice.errors import SpecificationError, listing, require_count
from jaxchoice.estimation.fitted import FittedModel
from jaxchoice.estimation.model import Model
from jaxchoice.estimation.problem import Problem
from jaxchoice.heterogeneity.random_effects import RandomEffects
from jaxchoice.inference.replicates import Replicate
from jaxchoice.likelihood.mixtures.simulated import Mixture
from jaxchoice.sampling import priors, stopping
from jaxchoice.sampling.beginning import Beginning, at_maximum, from_pooled, widened
from jaxchoice.sampling.coordinates import Coordinates
from jaxchoice.sampling.densities import Normal
from jaxchoice.sampling.diagnostics import diagnostics
from jaxchoice.sampling.factors import deviations, factors_of, further_classes
from jaxchoice.sampling.hamiltonian import Chains
from jaxchoice.sampling.hierarchy import Hierarchy
from jaxchoice.sampling.priors import Prior
from jaxchoice.sampling.sampled_model import SampledModel
from jaxchoice.sampling.stopping import Run
from jaxchoice.sampling.target import Target, WholeLikelihood
from jaxchoice.specification.entries import Constraint

_MOST_COPIES = 50_000  # of persons who stand for several. Beyond it, tastes are integrated out
_INTEGRATING_DRAWS = 256
_MARGIN = 1e-3  # by which chains begin inside their bounds
_FROM_PRIOR = 0.3  # a posterior's sd over the prior's, from which the prior matters
_MEANINGLESS = {  # options of a fit
    "weights": (
        "A weighted likelihood is no density, and its intervals would be too narrow. Sample "
        "without, and pass weights= to the forecasts, or use fit. Counts go in frequency=."
    ),
    "market_shares": "Sample without, and then calibrate the constants, or use fit.",
    "cluster": "To let a cluster's cases be alike, put the model in jc.Mixed, or use fit.",
    "cov": "Its draws give the covariance. For a robust one, use fit.",
    "checkpoint": "Chains cannot be resumed. Keep a finished posterior with fit.save.",
    "precision": "All of its steps are in float64.",
    **dict.fromkeys(
        ("optimizer", "max_iterations", "starts", "batch_size"),
        "Set its effort with chains=, draws= and max_draws=.",
    ),
}


@dataclass(frozen=True)
class Options:
    draws: int | None
    chains: int
    prior: object
    seed: int
    max_draws: int
    progress: bool | None

    def __post_init__(self) -> None:
        if self.draws is not None:
            require_count("draws", self.draws, least=4)
        require_count("chains", self.chains)
        require_count("seed", self.seed, least=0)
        require_count("max_draws", self.max_draws, least=4)
        priors.require_prior(self.prior)


class Posterior(NamedTuple):
    fitted: SampledModel  # at the posterior mean
    run: Run
    prior: Prior
    options: Options
    warnings: list[str]


def refuse_options(options: Mapping[str, object]) -> None:
    for name, value in options.items():
        if name not in _MEANINGLESS:
            raise TypeError(f"sample() got an unexpected keyword argument {name!r}")
        if value is not None:
            raise SpecificationError(
                f"{name}= has no meaning for a posterior. {_MEANINGLESS[name]}"
            )


def sample(model: Model, problem: Problem, options: Options) -> Posterior:
    from threadpoolctl import threadpool_limits

    _require_likelihood(problem)
    generator = np.random.default_rng([options.seed, 0x6D636D63])
    beginning, prior, target = _prepared(model, problem, options, generator)
    problem = beginning.problem
    parameters, factors = problem.parameters, factors_of(problem.parameters)
    free, top = parameters.free, beginning.start[problem.parameters.free]

    def report(thetas: np.ndarray) -> np.ndarray:
        x = thetas[:, free]
        if problem.mixes and not target.has_latents:  # classes could swap their names
            relabel = model.heterogeneity.relabelled
            x = np.array([relabel(problem, top, Replicate(row)).x for row in x])
        return x if problem.uncentring is None else x @ problem.uncentring.T

    def judge(draws: np.ndarray) -> pd.DataFrame:
        table = diagnostics(draws, parameters.names)
        if not (implied := deviations(parameters, factors, draws)):
            return table
        return pd.concat([table, diagnostics(np.stack(list(implied.values()), -1), list(implied))])

    chains = _chains(beginning, target, prior, options.chains, generator)
    # BLAS's threads would go on spinning while the next pass needs the cores.
    with threadpool_limits(1, "blas"):
        effort = options.draws, options.max_draws
        run = stopping.run(chains, report, judge, *effort, options.progress)
    points = run.draws.reshape(-1, len(free))
    mean = problem.centred(parameters.expand(points.mean(axis=0)))
    persons = target.draws() if isinstance(target, Hierarchy) else None
    if persons is not None:
        persons = persons._replace(thetas=np.array(list(map(problem.uncentred, persons.thetas))))
    fitted = SampledModel.of(FittedModel(model, problem, mean), points, persons)
    warnings = [*beginning.warnings, *_from_prior(beginning, prior, run)]
    return Posterior(fitted, run, prior, options, warnings)


def _require_likelihood(problem: Problem) -> None:
    sample = problem.sample
    if problem.design.control is not None:
        raise SpecificationError(
            "A control function's two stages are not one likelihood, so they have no posterior. "
            "Use fit, and then bootstrap."
        )
    if sample.markets is not None or np.ptp(sample.weights) > 0:
        raise SpecificationError(
            "Shares do not say how many chose, so they give no posterior. Pass whole counts as "
            "counts=, or use fit."
        )


def _prepared(
    model: Model, problem: Problem, options: Options, generator: np.random.Generator
) -> tuple[Beginning, Prior, Target]:
    heterogeneity, frequency = model.heterogeneity, problem.sample.frequency
    is_few = frequency.sum() <= max(_MOST_COPIES, len(frequency))
    is_here = not is_distributed(problem.dataset.table.pieces)
    if isinstance(heterogeneity, RandomEffects) and is_few and is_here:
        heterogeneity.require_identified(problem)
        # The pooled model lacks any indicators, and any integral within persons.
        if _mixture(problem).family == problem.setup.family:
            beginning = from_pooled(problem, _mixture(problem).mixed)
        else:
            beginning = at_maximum(model, problem)
        beginning, prior = _with_prior(beginning, options)
        mixture = _mixture(beginning.problem)
        return beginning, prior, Hierarchy(beginning, mixture, options.chains, generator)
    beginning = at_maximum(model, problem)
    problem = beginning.problem
    if problem.mixes and problem.draws:
        heterogeneity = heterogeneity.redrawn(max(problem.draws, _INTEGRATING_DRAWS), None)
        setup = problem.setup._replace(parameters=problem.parameters.holding(beginning.start))
        problem = replace(
            heterogeneity.problem(setup, model.outcome), uncentring=problem.uncentring
        )
    beginning, prior = _with_prior(beginning._replace(problem=problem), options)
    return beginning, prior, WholeLikelihood(heterogeneity.free_standing(problem))


def _with_prior(beginning: Beginning, options: Options) -> tuple[Beginning, Prior]:
    prior = priors.laid_out(options.prior, beginning)
    return widened(beginning, prior), prior


def _mixture(problem: Problem) -> Mixture:
    likelihood = problem.objective.parts[0].likelihood
    assert isinstance(likelihood, Mixture)
    return likelihood


def _chains(
    beginning: Beginning, target: Target, prior: Prior, count: int, generator: np.random.Generator
) -> Chains:
    problem, start = beginning.problem, beginning.start
    parameters, free = problem.parameters, problem.parameters.free
    orders = [list(b.positions) for b in parameters.blocks if b.constraint is Constraint.ORDER]
    if problem.setup.family.may_cross and problem.design.program.size > 1:
        orders = []  # with slopes of their own, the cuts at x = 0 may be in any order
    copies = further_classes(parameters)
    orders += [[c[i] for i in cuts] for c in copies for cuts in orders if c.keys() >= set(cuts)]
    orders = [cuts for cuts in orders if (np.diff(start[cuts]) > 0).all()]
    factors = [factor.rows for factor in factors_of(parameters)]
    persons = problem.sample.frequency.sum()
    coordinates = Coordinates(parameters, beginning.errors, orders, factors, persons)
    start = _allowed_start(start, parameters.values, prior, coordinates)
    x = coordinates.of(np.tile(start, (count, 1)), _MARGIN)
    precision, block = np.zeros_like(beginning.covariance), np.ix_(free, free)
    precision[block] = Normal(free, start[free], beginning.covariance[block]).precision
    least = coordinates.least_precision(x[0], precision)
    chains = Chains(target, prior, coordinates, x, least, generator)
    chains.require_finite(parameters.describe(problem.uncentred(start)))
    return chains


def _allowed_start(
    best: np.ndarray, given: np.ndarray, prior: Prior, coordinates: Coordinates
) -> np.ndarray:
    """The best start. Where the prior rules that out, parameters keep their given values."""

    def is_allowed(theta: np.ndarray) -> bool:
        with np.errstate(all="ignore"):
            inside = coordinates(coordinates.of(theta[None], _MARGIN)).theta
            return bool(np.isfinite(prior(inside)[0]).all())

    if is_allowed(best):
        return best
    start = given
    for place in coordinates.free:
        if is_allowed(trial := np.where(np.arange(len(best)) == place, best, start)):
            start = trial
    return start


def _from_prior(beginning: Beginning, prior: Prior, run: Run) -> list[str]:
    """A warning of parameters whose posterior is much like the default prior."""
    problem = beginning.problem
    free, points = problem.parameters.free, run.draws.reshape(-1, run.draws.shape[2])
    if problem.uncentring is not None:
        points = np.linalg.solve(problem.uncentring, points.T).T
    ratios = points.std(axis=0) / np.sqrt(np.diag(beginning.covariance)[free])
    limits = np.where(problem.parameters.deviations, math.sqrt(_FROM_PRIOR), _FROM_PRIOR)
    if not (vague := np.isin(free, prior.weak) & (ratios > limits)).any():
        return []
    return [
        f"The data says little of {listing(np.array(problem.parameters.names)[vague])}, as under "
        "separation, so the default prior decides much of its posterior. Give a prior= that you "
        "believe, or simplify the model."
    ]
