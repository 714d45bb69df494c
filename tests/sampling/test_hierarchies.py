"""Hierarchical models, against quadrature and against the maximum of a large sample."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxchoice as jc
from tests.helpers import doubted, long, simulate
from tests.sampling.helpers import assert_means, assert_posterior, grid, normalised

FRAME = simulate(40, [3, 6] * 20, sd=1.0, offered=0.8)
DATA = long(FRAME, person="person")
TASTES = np.linspace(-12, 14, 261)
POINTS = grid(np.linspace(-0.5, 3.5, 61), np.linspace(0.15, 4.5, 88))


def logit(frame):
    """Each row's probability at each of the tastes."""
    odds = pd.DataFrame(np.exp(np.outer(frame.x, TASTES) - 0.5 * frame[["z"]].to_numpy()))
    return odds / odds.groupby(frame.id.to_numpy()).transform("sum")


@pytest.fixture(scope="module")
def fit():
    model = jc.MixedLogit("x + z | 0", random={"x": jc.Normal()}, params={"z": jc.Fixed(-0.5)})
    return model.sample(DATA, prior=jc.NormalInverseWishart(0.5, df=3, scale=2.0), draws=600)


@pytest.fixture(scope="module")
def exact():
    """The log density at the points, and each person's posterior over the tastes."""
    mean, deviation = POINTS.T
    likelihoods = logit(FRAME)[FRAME.chosen].groupby(FRAME.person).prod().to_numpy()
    population = 0.1 * stats.norm.pdf(TASTES[:, None], mean, deviation)
    marginal = likelihoods @ population
    log_density = stats.invgamma.logpdf(deviation**2, 3 / 2, scale=2 / 2) + np.log(deviation)
    log_density += stats.norm.logpdf(mean, 0, deviation / np.sqrt(0.5))
    log_density += np.log(marginal).sum(axis=0)
    weights = normalised(log_density)
    return log_density, likelihoods * ((weights / marginal) @ population.T), population @ weights


def test_the_population_equals_quadrature(fit, exact):
    assert_posterior(fit, POINTS, exact[0])
    assert "inverse Wishart, with df 3" in str(fit.summary())


def test_each_persons_tastes_equal_quadrature(fit, exact):
    means = exact[1] @ TASTES
    deviations, table = np.sqrt(exact[1] @ TASTES**2 - means**2), fit.individual()
    assert_allclose(table.x / deviations, means / deviations, atol=0.2)
    assert_allclose(table["sd[x]"], deviations, rtol=0.15)
    assert_allclose(fit.individual(lambda p: p.x / p.z).iloc[:, 0], -2 * table.x)
    assert_allclose(fit.individual_draws().x.groupby("person").mean(), table.x)


def test_conditional_forecasts_and_scores_use_the_persons_draws(fit, exact):
    given = (logit(FRAME) * exact[1][FRAME.person]).sum(axis=1)
    table = FRAME.assign(p=given).pivot(index="id", columns="alt", values="p").fillna(0)
    assert_allclose(fit.predict(conditional=True), table, atol=0.04)
    assert_allclose(fit.shares(conditional=True).estimate, table.mean(), atol=0.003)
    score = fit.score(DATA, conditional=True).loglik
    assert score == pytest.approx(np.log(given[FRAME.chosen]).sum(), abs=1)


def test_a_market_is_of_the_respondents_or_of_the_population(fit, exact):
    products = pd.DataFrame({"x": [2.0, 0, -1], "z": [2.0, 1, 0]}, ["a0", "a1", "a2"])
    each = logit(products.assign(id=0))
    for conditional, tastes in [(True, exact[1].mean(axis=0)), (False, exact[2])]:
        shares = fit.market(products, conditional=conditional).shares()
        assert_allclose(shares.estimate, each @ tastes, atol=0.01)


def test_an_effect_has_the_spread_of_its_integral_at_each_draw(fit):
    shares = logit(FRAME)
    slopes = (-0.5 * shares * (1 - shares)).groupby(FRAME.alt).sum() / FRAME.id.nunique()
    densities = stats.norm.pdf(TASTES[:, None], fit.replicates.x, fit.replicates["sd[x]"])
    each = slopes @ (densities / densities.sum(axis=0))
    table = fit.marginal_effects("z").query("changed == outcome")
    assert_allclose(table.se, each.std(axis=1), rtol=0.05)


def test_a_pickle_forecasts_but_holds_nothing_of_any_person(fit):
    other = pickle.loads(pickle.dumps(fit))
    assert_allclose(other.predict(DATA), fit.predict())
    with pytest.raises(jc.SpecificationError, match="persons' draws"):
        other.individual()


def test_persons_tastes_from_chains_that_stopped_short_are_doubted(fit):
    short = doubted("did not converge", lambda: fit.model.sample(DATA, draws=8))
    for call in (short.individual, short.individual_draws):
        with pytest.warns(jc.EstimationWarning, match="not to be trusted"):
            call()


@pytest.mark.parametrize(
    ("distribution", "shape"),
    [(jc.Normal(), stats.norm), (jc.Triangular(), stats.triang(0.5, -1, 2))],
)
def test_long_panels_equal_quadrature_under_a_flat_prior(distribution, shape):
    """The normal one takes sweeps alone, and the other has a kink at its mean."""
    frame = simulate(60, 30, sd=1.0)
    model = jc.MixedLogit("x + z | 0", random={"x": distribution}, params={"z": jc.Fixed(-0.5)})
    fit = model.sample(long(frame, person="person"), prior=lambda p: 0 * p.x, draws=600)
    likelihoods = logit(frame)[frame.chosen].groupby(frame.person).prod().to_numpy()
    points = grid(np.linspace(0, 2, 61), np.linspace(0.4, 4, 91))
    cuts = (TASTES[:, None] - points[:, 0] + np.array([0.05, -0.05])[:, None, None]) / points[:, 1]
    population = np.subtract(*shape.cdf(cuts))
    marginal = likelihoods @ population + 1e-300
    log_density = np.log(marginal).sum(axis=0)
    assert_posterior(fit, points, log_density)
    persons = likelihoods * ((normalised(log_density) / marginal) @ population.T)
    assert_allclose(fit.individual().x, persons @ TASTES, atol=0.1)


def assert_recovers(fit, truth, largest_se):
    assert fit.converged and set(fit.params.index) == set(truth)
    assert (abs(fit.params - pd.Series(truth)) / fit.se).max() < 3.5 and fit.se.max() < largest_se


def test_traits_a_lognormal_taste_and_a_shared_coefficient_are_recovered():
    random = {"x": jc.Normal(by="income"), "z": jc.LogNormal(sign=-1)}
    model = jc.MixedLogit("x + z + x:z | 0", random=random)
    truth = {"x": 1, "z": -0.3, "x:z": 0.3, "sd[x]": 0.8, "sd[z]": 0.6, "mean[x,income]": 0.7}
    data = model.simulate(long(simulate(200, 10), person="person"), truth)
    assert_recovers(model.sample(data), truth, 0.25)


def test_tastes_that_move_as_one_converge_in_few_draws():
    model = jc.MixedLogit("x + z | 0", random=dict.fromkeys("xz", jc.Normal()), correlated=True)
    truth = {"x": 1, "z": -0.5, "chol[x,x]": 1.5, "chol[z,x]": -1.5, "chol[z,z]": 0}
    data = model.simulate(long(simulate(200, 10), person="person"), truth)
    fit = model.sample(data, max_draws=1000)
    assert fit.converged and fit.correlations().estimate["corr[z,x]"] < -0.95


def test_precise_indicators_give_their_loadings_in_few_draws():
    frame = pd.DataFrame({"judge": np.arange(200).repeat(2), "x": [0, 1] * 200})
    latent = {"taste": jc.Latent("1", indicators=dict.fromkeys("pqr", "continuous"))}
    model = jc.Hybrid(jc.BinaryLogit("y ~ 0 + x + taste"), latent=latent, person="judge")
    truth = {"x": 1.0, "taste": 0.8}
    for name in "pqr":
        truth |= {f"loading[{name}]": 2.0, f"Intercept[{name}]": 1.0, f"sd[{name}]": 0.7}
    assert_recovers(model.sample(model.simulate(frame, truth), max_draws=1000), truth, 0.3)


def test_another_family_is_recovered_far_from_the_origin():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"judge": np.arange(600) // 6, "x": rng.normal(50, 1, 600)})
    chances = special.expit(frame.x - 50 + rng.normal(size=100)[frame.judge])
    frame["y"] = rng.random(600) < chances
    model = jc.Mixed(jc.BinaryLogit("y ~ x"), random={"Intercept": jc.Normal()}, person="judge")
    assert_recovers(model.sample(frame), {"Intercept": -50, "x": 1, "sd[Intercept]": 1}, 8)


@pytest.mark.filterwarnings("ignore::jaxchoice.EstimationWarning")  # of too few draws
def test_forecasts_are_the_same_from_any_origin():
    def forecasts(origin):
        years = FRAME.person // 2 % 2 - 0.5  # with a mean of 0, so that the chains are the same
        data = long(FRAME.assign(year=origin + years), person="person")
        fit = jc.MixedLogit("x | year", random={"x": jc.Normal()}).sample(data, draws=10)
        constant = fit.individual(lambda p: p["Intercept[a1]"] + origin * p["year[a1]"])
        return fit.predict(), fit.predict(conditional=True), constant

    for near, far in zip(forecasts(0), forecasts(2000), strict=True):
        assert_allclose(far, near, atol=1e-4)


def conjugate(p):
    """The density of a mean and a standard deviation, under the other prior of the next test."""
    return -6 * jnp.log(p["sd[x]"]) - (4 + p.x**2) / (2 * p["sd[x]"] ** 2)


@pytest.mark.parametrize("prior", [conjugate, jc.NormalInverseWishart(1.0, df=4, scale=4.0)])
def test_a_conjugate_prior_is_reached_when_the_units_are_large(prior):
    """The tastes are all but 0 on the prior's scale, so the variance is inverse gamma."""
    frame = simulate(40, 10, sd=1.0)
    data = long(frame.assign(x=1e4 * frame.x), person="person")
    model = jc.MixedLogit("x + z | 0", random={"x": jc.Normal()}, params={"z": jc.Fixed(-0.5)})
    fit = model.sample(data, prior=prior, max_draws=1500)
    variance = stats.invgamma((4 + 40) / 2, scale=4 / 2).mean()
    draws = fit.replicates.to_numpy().reshape(4, -1, 2)
    assert fit.converged
    assert_means(draws**2, [variance / (1 + 40), variance])


def test_a_shape_that_turns_back_equals_quadrature():
    frame = simulate(40, 4, sd=1.0)
    random = {"x": jc.Mixing(shape=lambda z: z * (z + 0.001))}
    model = jc.MixedLogit("x + z | 0", random=random, params={"z": jc.Fixed(-0.5)})
    fit = model.sample(long(frame, person="person"), prior=lambda p: -(p["sd[x]"] ** 2))
    likelihoods = logit(frame)[frame.chosen].groupby(frame.person).prod().to_numpy()
    points = grid(np.linspace(-1.5, 2.5, 41), np.linspace(0.025, 2.975, 60))
    z = stats.norm.ppf(np.arange(0.5, 200) / 200)
    tastes = points[:, :1] + points[:, 1:] * z * (z + 0.001)
    marginal = [np.interp(tastes, TASTES, each).mean(axis=1) for each in likelihoods]
    assert_posterior(fit, points, np.log(marginal).sum(axis=0) - points[:, 1] ** 2)


def test_a_covariance_that_is_singular_to_within_rounding_follows_its_prior():
    """So near 0 the likelihood is flat in the last cell, whose log is then normal."""
    model = jc.MixedLogit("x + z | 0", random=dict.fromkeys("xz", jc.Normal()), correlated=True)
    truth = {"x": 1, "z": -0.5, "chol[x,x]": 1, "chol[z,x]": 1, "chol[z,z]": 0}
    data = model.simulate(long(simulate(60, 10), person="person"), truth)

    def prior(p):
        log = jnp.log(p["chol[z,z]"])
        return -((log + 20) ** 2) / 8 - log

    gaps = np.log(model.sample(data, prior=prior).replicates["chol[z,z]"].to_numpy()) + 20
    assert_means(gaps.reshape(4, -1, 1) ** [1, 2], [0, 4])


def test_the_prior_of_tastes_holds_in_every_class():
    """It is so tight that the data has next to no say."""
    mixed = jc.MixedLogit("x | 0", random={"x": jc.Normal()}, sampler="sobol", draws=32)
    model = jc.LatentClasses(mixed, classes=2, params={"class_intercept[class2]": jc.Fixed(0)})
    prior = jc.NormalInverseWishart(400, df=400, scale=100.0, mean=0.8)
    data = long(simulate(30, 4, sd=1.0), person="person")
    fit = doubted("did not converge", lambda: model.sample(data, prior=prior, draws=20))
    assert_allclose(fit.params, [0.8, 0.5] * 2, atol=0.04)
