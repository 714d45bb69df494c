import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import jaxchoice as jc
from tests.helpers import at_params, logit, long, simulate

SHARES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


@pytest.fixture(scope="module")
def frame():
    frame = simulate(250, 4, sd=0.8)
    return frame.assign(brand=np.random.default_rng(1).choice(["p", "q", "r"], len(frame)))


def mixed(frame, random, **options):
    model = jc.MixedLogit("x + z | 0", random=random, sampler="sobol", draws=64, **options)
    return model.fit(long(frame, person="person"), starts=1)


def test_a_linear_utility_gives_the_ratio_of_coefficients(frame):
    fit = logit(frame, "x + z + brand")
    assert_allclose(fit.wtp("x", cost="z", scale=60), fit.derive(lambda p: 60 * p.x / p.z))
    brands = fit.wtp("brand", cost="z")
    assert_allclose(brands.loc["brand[r]"], fit.derive(lambda p: p["brand[T.r]"] / p.z))
    panel = jc.FixedEffectsLogit("chosen ~ x + z", person="id").fit(frame)
    assert_allclose(panel.wtp("x", cost="z"), panel.derive(lambda p: p.x / p.z))


def test_a_nonlinear_utility_gives_the_mean_ratio_of_slopes(frame):
    frame = frame.assign(w=1 + frame.id % 3)
    fit = logit(frame, "x + log(z)", weights="w")
    mean = np.average(frame.z, weights=frame.w)
    assert_allclose(fit.wtp("x", cost="z"), fit.derive(lambda p: mean * p.x / p["log(z)"]), 1e-8)
    ratio = fit.params["x"] / fit.params["log(z)"]
    assert_allclose(fit.wtp("x", cost="z", at={"z": [1, 2]}).estimate, [ratio, 2 * ratio], 1e-8)


def test_alternatives_without_the_attribute_or_a_price_are_left_out(frame):
    def utility(p, x):
        own = {"a0": p.first * x.x + p.z * x.z, "a1": p.second * x.x + p.z * x.z}
        return own | {"a2": p.second * x.x + p.asc}

    fit = jc.ConditionalLogit(
        utility, params=dict.fromkeys(["first", "second", "z", "asc"], 0)
    ).fit(long(frame))
    assert_allclose(fit.wtp("x", cost="z"), fit.derive(lambda p: (p.first + p.second) / 2 / p.z))
    assert_allclose(fit.wtp("x", cost="z", alternative="a1"), fit.derive(lambda p: p.second / p.z))
    with pytest.raises(jc.SpecificationError, match="No utility here moves with both 'x' and 'z'"):
        fit.wtp("x", cost="z", alternative="a2")


def test_a_normal_taste_has_normal_quantiles(frame):
    fit = mixed(frame, {"x": jc.Normal()})
    z = np.append(0, norm.ppf(SHARES))
    found = fit.wtp("x", cost="z")
    assert list(found.index) == ["mean", "5%", "25%", "50%", "75%", "95%"]
    assert_allclose(found, fit.derive(lambda p: (p.x - p["sd[x]"] * z) / p.z), rtol=3e-3, atol=3e-3)
    assert_allclose(fit.wtp("x", cost="z", scale=-1).estimate[1:], -found.estimate[:0:-1])


def test_a_lognormal_cost_has_a_mean(frame):
    fit = mixed(frame, {"z": jc.LogNormal(sign=-1)}, params={"sd[z]": jc.Fixed(0.7)})
    z = np.append(0.35, -norm.ppf(SHARES))
    assert_allclose(
        fit.wtp("x", cost="z"), fit.derive(lambda p: -p.x * jnp.exp(0.7 * z - p.z)), 3e-3
    )


@pytest.mark.parametrize(
    ("distribution", "sd", "exists"),
    [
        (jc.Normal(), 0.1, False),
        (jc.CensoredNormal(sign=-1), 0.2, False),
        (jc.Uniform(), 0.2, True),
    ],
)
def test_no_mean_is_given_where_the_cost_can_be_near_0(frame, distribution, sd, exists):
    fit = mixed(frame, {"z": distribution}, params={"sd[z]": jc.Fixed(sd)})
    found = fit.wtp("x", cost="z").estimate
    assert ("mean" in found) == exists
    assert_allclose(found["50%"], fit.params["x"] / fit.params["z"], rtol=0.01)
    if exists:
        assert "mean" not in at_params(fit, [1.0, -0.15]).wtp("x", cost="z").index


def test_in_its_own_space_it_is_the_taste(frame):
    fit = mixed(
        frame, {"x": jc.Normal(), "z": jc.Normal()}, wtp_space="z", params={"sd[z]": jc.Fixed(0.1)}
    )
    assert_allclose(fit.wtp("x", cost="z").iloc[:1], fit.derive(lambda p: -p.x))


def test_each_latent_class_has_its_own(frame):
    fit = jc.LatentClassLogit("x + z | 0", classes=2, shared="z").fit(
        long(frame, person="person"), starts=2
    )
    each = fit.derive(lambda p: jnp.array([p["x[class1]"], p["x[class2]"]]) / p.z)
    found = fit.wtp("x", cost="z")
    assert_allclose(found.loc[["class1", "class2"]], each)
    assert_allclose(found.estimate["mean"], fit.class_shares.to_numpy() @ each.estimate)
