"""The sampler's parts, on densities that need no data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

import jaxchoice as jc
from jaxchoice.sampling import densities, stopping
from jaxchoice.sampling.centring import Centring
from jaxchoice.sampling.coordinates import Coordinates
from jaxchoice.sampling.diagnostics import diagnostics
from jaxchoice.sampling.factors import factors_of
from jaxchoice.sampling.hamiltonian import Chains
from jaxchoice.sampling.person_draws import Thinned
from jaxchoice.sampling.population_step import PopulationStep
from jaxchoice.sampling.target import Target
from tests.helpers import long, prepared, simulate
from tests.sampling.helpers import assert_means

LOWER = np.tril_indices(3)
UNCORRELATED = [0.0, 0, 0, 1, 0, 1, 0, 0, 1]


@pytest.fixture(scope="module")
def problem():
    """Its flat vector has three means, and then the rows of their factor."""
    random = dict.fromkeys(["x", "z", "x:z"], jc.Normal())
    model = jc.MixedLogit("x + z + x:z | 0", random=random, correlated=True)
    return prepared(model, long(simulate(20, 3), person="person"))


def covariances(thetas):
    factors = np.zeros((*thetas.shape[:-1], 3, 3))
    factors[..., LOWER[0], LOWER[1]] = thetas[..., 3:]
    return factors @ factors.mT


class NoData(Target):
    def __call__(self, theta, like=None):
        return np.zeros(len(theta)), np.zeros_like(theta)


def test_without_data_deviations_are_half_t_and_correlations_lkj(problem):
    rows = [factor.rows for factor in factors_of(problem.parameters)]
    parts = densities.Normal(np.arange(3), 0, np.eye(3)), densities.Spreads(rows, np.full(9, 2.0))

    def prior(theta):
        return tuple(map(np.add, *(part(theta) for part in parts)))

    coordinates = Coordinates(problem.parameters, np.ones(9), [], rows, 20)
    start = coordinates.of(np.tile(UNCORRELATED, (16, 1)))
    chains = Chains(NoData(), prior, coordinates, start, np.eye(12) / 4, np.random.default_rng(0))
    list(chains.warm_up((20, 40, 40), 0.9))
    thetas = np.stack([chains.transition() and chains.state.theta for _ in range(300)], axis=1)
    assert_allclose(coordinates(coordinates.of(chains.theta)).theta, chains.theta, rtol=1e-7)
    matrices = covariances(thetas)
    deviations = np.sqrt(matrices.diagonal(axis1=2, axis2=3))
    correlations = matrices / deviations[..., None] / deviations[..., None, :]
    for share in (0.1, 0.5, 0.9):
        assert_means(deviations < 2 * stats.t.ppf(0.5 + share / 2, 4), share)
        limit = 2 * stats.beta.ppf(share, 2.5, 2.5) - 1  # of LKJ(2) in three dimensions
        assert_means(correlations[..., [1, 2, 2], [0, 0, 1]] < limit, share)


@pytest.mark.parametrize("width", [0.0, 0.3, 1.0])  # at 0, all eigenvalues are equal
def test_the_gradient_through_the_coordinates_is_that_of_their_density(problem, width):
    rng, rows = np.random.default_rng(0), [f.rows for f in factors_of(problem.parameters)]
    coordinates = Coordinates(problem.parameters, np.ones(9), [], rows, 20)
    x = coordinates.of(np.array([UNCORRELATED])) + width * rng.normal(size=(8, 12))
    slopes, step = rng.normal(size=(8, 9)), rng.normal(size=(8, 12))
    up, down = (coordinates(x + h * step) for h in (1e-6, -1e-6))
    rise = ((up.theta - down.theta) * slopes).sum(axis=1) + up.log_jacobian - down.log_jacobian
    assert_allclose(rise / 2e-6, (coordinates(x).pull(slopes) * step).sum(axis=1), rtol=1e-6)


def test_the_population_step_draws_the_conjugate_posterior(problem):
    rng, persons, df, precision = np.random.default_rng(0), 30, 7, 4.0
    tastes = rng.normal(size=(persons, 3)) @ rng.normal(size=(3, 3)) + [1, 0, -2]
    (factor,), scale = factors_of(problem.parameters), np.diag([1.0, 2.0, 3.0])
    prior = densities.Wishart(factor.rows, np.arange(3), 0, np.full(3, precision), df, scale)
    step = PopulationStep(problem.objective.parts[0].likelihood.mixed, persons)
    step.counter(0.45)
    average, kept = tastes.mean(axis=0), []
    theta = np.tile([*average, *np.linalg.cholesky(np.cov(tastes.T))[LOWER]], (64, 1))
    for _ in range(1200):
        gaps = tastes - theta[:, None, :3]
        theta, _ = step(theta, prior, gaps.sum(axis=1), gaps.mT @ gaps, rng)
        kept.append(theta)
    draws, shrunk = np.stack(kept[400:], axis=1), persons / (persons + precision)
    scatter = persons * np.cov(tastes.T, ddof=0) + precision * shrunk * np.outer(average, average)
    expected = (scale + scatter) / (df + persons - 3 - 1)
    assert_means(draws[..., :3], shrunk * average)
    assert_means(covariances(draws)[..., LOWER[0], LOWER[1]], expected[LOWER])
    squares = (draws[..., :3] - shrunk * average) ** 2
    assert_means(squares, expected.diagonal() / (persons + precision))


@pytest.mark.parametrize("columns", [[1, 1, 1], [1, 0, 0]])  # of the factor, that are free
def test_the_gradient_through_the_centring_is_that_of_its_density(columns):
    rng = np.random.default_rng(0)
    roots, features = rng.normal(size=(2, 3, 3)), rng.normal(size=(2, 1, 8, 5))
    slopes, persons = rng.normal(size=(2, 1, 3, 8)), np.array([5.0, 5.0])

    def at(factor, means, moved):
        centring = Centring(factor, means, roots @ roots.mT, moved)
        value, *gradients = centring.pulled(slopes, features @ features.mT, persons)
        return value + (slopes * centring.loadings).sum(), gradients

    point, steps = (
        (
            np.tril(rng.normal(size=(1, 3, 3))) * columns,
            rng.normal(size=(1, 3, 5)),
            rng.normal(size=(2, 1, 3, 5)),
        )
        for _ in range(2)
    )
    up, down = (at(*map(lambda p, s, h=h: p + h * s, point, steps))[0] for h in (1e-6, -1e-6))
    along = sum((gradient * s).sum() for gradient, s in zip(at(*point)[1], steps, strict=True))
    assert_allclose((up - down) / 2e-6, along, rtol=1e-6)


@pytest.mark.parametrize("memory", [-0.3, 0.0, 0.8])
def test_effective_draws_are_those_of_an_autoregression(memory):
    draws = signal.lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(4, 50_000)))
    row = diagnostics(draws[..., None], ["a"]).loc["a"]
    assert row.ess == pytest.approx(200_000 * (1 - memory) / (1 + memory), rel=0.1)
    assert row.r_hat < 1.005


def test_r_hat_sees_a_shifted_chain_a_wider_one_and_a_drift():
    draws = np.random.default_rng(0).normal(size=(4, 1000, 3))
    draws[0, :, 0] += 1
    draws[0, :, 1] *= 3
    draws[..., 2] += np.linspace(0, 2, 1000)
    assert (diagnostics(draws, list("abc")).r_hat > 1.05).all()


class RandomWalks:
    """Chains on an improper posterior."""

    def __init__(self):
        self.target, self.theta, self.rng = NoData(), np.zeros((4, 1)), np.random.default_rng(0)

    def scatter(self):
        pass

    def warm_up(self, windows, acceptance):
        return iter(())

    def transition(self):
        self.theta = self.theta + self.rng.normal(size=(4, 1))
        return np.ones(4), np.zeros(4, bool)


def test_chains_that_cannot_converge_are_given_up_early():
    run = stopping.run(RandomWalks(), np.copy, lambda d: diagnostics(d, ["a"]), None, 10_000, False)
    assert not run.usable and 1000 < run.draws.shape[1] < 3000


def test_thinned_draws_are_even_and_bounded_however_long_the_run():
    thinned = Thinned(2**24)
    for number in range(1000):
        thinned.offer(np.full((1, 1), number), lambda n=number: np.full((1, 2, 2), n))
    thetas, normals = thinned.kept()
    assert thetas.ravel().tolist() == normals[:, 0, 0].tolist() == list(range(0, 1000, 128))
