import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import norm

import jaxchoice as jc
from tests.helpers import delta_errors, four_choices, logit, long, simulate


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.uniform(0.5, 3, 1000),
            "z": rng.normal(size=1000),
            "d": rng.integers(2, size=1000),
            "zone": rng.choice(["north", "south", "west"], 1000),
            "w": rng.integers(1, 4, 1000),
        }
    )
    latent = frame.x - frame.z + frame.d - 2 + rng.logistic(size=1000)
    return frame.assign(y=(latent > 0) * 1, level=np.digitize(latent, [-1, 1]))


@pytest.fixture(scope="module")
def choices():
    frame = simulate(300, 3, sd=0.8, offered=0.7, alternatives=4)
    rng = np.random.default_rng(5)
    return frame.assign(d=rng.integers(2, size=len(frame)), g=(frame.income > 0) * 1)


def differenced(fit, frame, name, where=True, build=lambda frame: frame):
    up, down = (frame.assign(**{name: frame[name] + step * where}) for step in (1e-5, -1e-5))
    return (fit.predict(build(up)) - fit.predict(build(down))).mean() / 2e-5


def switched(fit, frame, name, values, where=True, build=lambda frame: frame):
    old, new = (
        frame.assign(**{name: frame[name].mask(frame.index.notna() & where, v)}) for v in values
    )
    return (fit.predict(build(new)) - fit.predict(build(old))).mean()


def test_the_multinomial_logits_closed_form(rows):
    fit = jc.MultinomialLogit("zone ~ x + z").fit(rows)
    p, beta = fit.predict().to_numpy(), np.array([0, fit.params["x[south]"], fit.params["x[west]"]])
    effects = fit.marginal_effects()
    assert effects.index.names == ["variable", "outcome"]
    assert_allclose(effects.estimate["x"], (p * (beta - (p @ beta)[:, None])).mean(axis=0))
    assert list(effects.estimate["x"].index) == ["north", "south", "west"]


def test_own_and_cross_effects_are_the_closed_form_and_symmetric(trips):
    fit = jc.ConditionalLogit("cost + time | income", base="car").fit(trips)
    p, effects = fit.predict(), fit.marginal_effects()
    matrix = effects.estimate["cost"].unstack().loc[p.columns, p.columns].to_numpy()
    assert_allclose(matrix, fit.params["cost"] * (np.diag(p.mean()) - p.T @ p / len(p)))
    assert_allclose(matrix, matrix.T)
    assert_allclose(effects.estimate.groupby(level=[0, 1]).sum(), 0, atol=1e-15)
    assert_allclose(effects.loc["income", "all"], fit.marginal_effects("income"))
    diverted = fit.diversion("cost").estimate
    assert_allclose(diverted["air"], -matrix[0, 1:] / matrix[0, 0])


def test_the_ordered_probits_closed_form(rows):
    fit = jc.OrderedProbit("level ~ x + z").fit(rows)
    index = (rows[["x", "z"]] @ fit.params[:2]).to_numpy()
    density = norm.pdf(np.array([-np.inf, *fit.params[2:], np.inf]) - index[:, None])
    expected = -fit.params["x"] * np.diff(density).mean(axis=0)
    assert_allclose(fit.marginal_effects("x").estimate, expected)


def test_an_effect_goes_through_all_of_a_variables_terms(rows):
    fixed = {"x": jc.Fixed(1), "I(x ** 2)": jc.Fixed(-0.5), "x:z": jc.Fixed(2)}
    fit = jc.BinaryLogit("y ~ x + I(x**2) + x:z", params=fixed).fit(rows)
    assert_allclose(fit.marginal_effects("x", at={"x": 1, "z": 0}).estimate, 0, atol=1e-10)
    assert list(fit.marginal_effects().index.unique(0)) == ["x", "z"]


def test_a_dummy_gets_its_discrete_change_however_it_is_held(rows):
    params = {"d": jc.Fixed(2)}
    fit = jc.BinaryLogit("y ~ 0 + d + z", params=params).fit(rows)
    assert_allclose(fit.marginal_effects("d", at={"z": 0}).estimate["d", 1], 0.380797, atol=5e-7)
    p = fit.predict()[1]
    assert_allclose(fit.marginal_effects().estimate["z", 1], (p * (1 - p)).mean() * fit.params["z"])
    clean = jc.BinaryLogit("y ~ d + z").fit(rows).marginal_effects()
    for held in (rows.d == 1, np.where(rows.d, "Yes", "no"), np.where(rows.d, "t", "F")):
        frame = pl.DataFrame(
            {"y": rows.y.to_numpy(), "z": rows.z.to_numpy(), "d": np.asarray(held)}
        )
        pd.testing.assert_frame_equal(
            jc.BinaryLogit("y ~ d + z").fit(frame).marginal_effects(), clean
        )


def test_transforms_categories_and_interactions(rows):
    formula = "y ~ log(x) * C(zone, Treatment('west')) + bs(z, df=4) + d:scale(x) + C(w)"
    fit = jc.BinaryLogit(formula).fit(rows)
    effects = fit.marginal_effects()
    assert list(effects.index.unique(0)) == [
        "x",
        "zone[north]",
        "zone[south]",
        "z",
        "w[2]",
        "w[3]",
        "d",
    ]
    assert_allclose(effects.estimate["x"], differenced(fit, rows, "x"), rtol=1e-7)
    assert_allclose(effects.se["x"], delta_errors(fit, lambda f: differenced(f, rows, "x")), 1e-3)
    inner = rows[rows.z.between(-2, 2)]
    assert_allclose(
        fit.marginal_effects("z", data=inner).estimate, differenced(fit, inner, "z"), 1e-7
    )
    for label, name, values in [
        ("zone[south]", "zone", ["west", "south"]),
        ("d", "d", [0, 1]),
        ("w[3]", "w", [1, 3]),
    ]:
        assert_allclose(effects.estimate[label], switched(fit, rows, name, values))


def test_a_jump_is_not_a_slope(rows):
    frame = rows.assign(x=rows.x.round(1))
    fit = jc.BinaryLogit("y ~ x + I(1.0 * (x >= 2))").fit(frame)
    p = fit.predict()[1]
    with pytest.warns(jc.EstimationWarning, match="moves only in jumps"):
        assert_allclose(
            fit.marginal_effects().estimate["x", 1], (p * (1 - p)).mean() * fit.params["x"]
        )


def test_an_infinite_slope_is_refused_and_its_elasticity_is_not(rows):
    fit = jc.BinaryLogit("y ~ np.sqrt(k)").fit(frame := rows.assign(k=rows.w - 1))
    with pytest.raises(jc.SpecificationError, match="the slope of a root at 0"):
        fit.marginal_effects()
    p = fit.predict()[1]
    slopes = p * (1 - p) * fit.params.iloc[1] * np.sqrt(frame.k) / 2
    assert_allclose(fit.elasticities("k").estimate.iloc[1], slopes.sum() / p.sum(), rtol=1e-8)


def test_at_the_means_and_at_given_values(rows):
    fit = jc.BinaryLogit("y ~ log(x) + zone").fit(rows)
    a, b, south, west = fit.params[["Intercept", "log(x)", "zone[T.south]", "zone[T.west]"]]
    index = a + b * np.log(rows.x.mean())
    p = expit(index + south * (rows.zone == "south").mean() + west * (rows.zone == "west").mean())
    means = fit.marginal_effects(at="means").estimate
    assert_allclose(means["x", 1], p * (1 - p) * b / rows.x.mean(), rtol=1e-8)
    assert_allclose(means["zone[west]", 1], expit(index + west) - expit(index))
    curve = fit.shares(at={"x": [1, 2], "zone": "west"}).estimate
    assert_allclose(curve[:, 1], expit(a + west + b * np.log([1, 2])))


def test_weights_and_groups(rows):
    model = jc.BinaryProbit("y ~ x + z + d")
    counted, repeated = (
        model.fit(rows, frequency="w"),
        model.fit(rows.loc[rows.index.repeat(rows.w)]),
    )
    for at in ("observed", "means"):
        assert_allclose(
            counted.marginal_effects(at=at), repeated.marginal_effects(at=at), rtol=1e-6
        )
    weighted = model.fit(rows, weights="w")
    grouped = weighted.marginal_effects(by="zone")
    assert grouped.index.names == ["zone", "variable", "outcome"]
    assert_allclose(grouped.loc["west"], weighted.marginal_effects(data=rows[rows.zone == "west"]))
    assert_allclose(weighted.shares().estimate, np.average(weighted.predict(), 0, rows.w))
    with pytest.warns(jc.EstimationWarning, match="weighted by 'w', which this data lacks"):
        assert_allclose(weighted.shares(rows.drop(columns="w")), weighted.shares(weights=False))


def test_the_own_elasticity_of_four_choices():
    found = logit(four_choices()).elasticities("x").estimate
    assert_allclose(found["a"], [0.274653, -3 * 0.274653], atol=2e-6)


def test_each_situations_elasticities(choices):
    shuffled = choices.sample(frac=1, random_state=0)
    fit = logit(shuffled, "x + log(z) | income")
    each, p = fit.elasticities("z", at="each"), fit.predict()
    offered = (p.a0 > 0) & (p.a1 > 0)
    assert_allclose(each["a0", "a1"], (-fit.params["log(z)"] * p.a0).where(offered), rtol=1e-7)
    assert_allclose(each.mean(), fit.elasticities("z", at="average").estimate)


def relative(p, x):
    gap = x.z - jnp.mean(x.z, where=x.available)
    return (
        p.asc
        + p.x * x.x
        + p.d * (x.d == 1)
        + p.z * jnp.tanh(gap)
        + p.by_group[x.g.astype(int)] * x.x**2
    )


MODELS = {
    "formula": jc.ConditionalLogit("x + log(z) + d + x:income | g"),
    "function": jc.ConditionalLogit(
        relative,
        params={"asc": jc.PerAlternative("a0"), "x": 0, "d": 0, "z": 0, "by_group": np.zeros(2)},
    ),
    "mixed": jc.MixedLogit(
        "x + z + d | 0", random={"x": jc.Normal(by="income + g")}, sampler="sobol", draws=64
    ),
    "classes": jc.LatentClassLogit(
        "x + z + d | 0", classes=2, membership="income + g", shared=["z", "d"]
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_attributes_dummies_and_traits_in_choice_models(choices, name):
    def build(frame):
        return long(frame, person="person")

    fit = MODELS[name].fit(build(choices), starts=1)
    effects, own = fit.marginal_effects().estimate, choices.alt == "a2"
    assert_allclose(effects["z", "a2"], differenced(fit, choices, "z", own, build), atol=1e-9)
    assert_allclose(effects["d", "a2"], switched(fit, choices, "d", [0, 1], own, build), atol=1e-12)
    group = "g[1]" if "g[1]" in effects else "g"
    assert_allclose(
        effects[group, "all"], switched(fit, choices, "g", [0, 1], True, build), atol=1e-12
    )
    if "income" in effects:
        assert_allclose(
            effects["income", "all"], differenced(fit, choices, "income", True, build), atol=1e-9
        )
    elasticities = differenced(fit, choices, "z", own * choices.z, build) / fit.predict().mean()
    assert_allclose(fit.elasticities("z").estimate["a2"], elasticities, atol=1e-8)


def test_a_bootstrap_gives_the_spread_of_the_replicates_effects(rows):
    boot = jc.BinaryLogit("y ~ x").fit(rows).bootstrap(49)
    index = boot.replicates.to_numpy() @ [np.ones(len(rows)), rows.x]
    each = (expit(index) * expit(-index)).mean(axis=1) * boot.replicates.x
    found = boot.marginal_effects(level=0.8).loc["x", 1]
    assert_allclose(found[1:], [each.std(), *np.quantile(each, [0.1, 0.9], method="weibull")])


def test_far_off_columns_give_the_same_effects(rows):
    model = jc.BinaryLogit("y ~ x + z")
    assert_allclose(
        model.fit(rows.assign(x=rows.x + 2000)).marginal_effects(),
        model.fit(rows).marginal_effects(),
        rtol=1e-6,
    )


def test_a_failed_fit_gives_no_intervals(rows):
    with pytest.warns(jc.EstimationWarning):
        fit = jc.BinaryLogit("y ~ x").fit(rows, max_iterations=1)
    with pytest.warns(jc.EstimationWarning, match="The fit failed"):
        assert fit.shares()[["se", "lower", "upper"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.marginal_effects("log(x)"), r"no column 'log\(x\)'.*'x'"),
        (lambda fit: fit.marginal_effects(at="mean"), "Did you mean 'means'"),
        (lambda fit: fit.marginal_effects(at={"zone": "east"}), "'east', which the fit never saw"),
        (lambda fit: fit.elasticities("zone"), "'zone' is a category"),
        (lambda fit: fit.diversion("x"), "needs a numeric attribute"),
        (lambda fit: fit.shares(by="nothing"), "no column 'nothing'"),
        (lambda fit: fit.shares(level=95), "level must lie between"),
    ],
)
def test_mistakes_are_named(rows, call, message):
    with pytest.raises(ValueError, match=message):
        call(jc.BinaryLogit("y ~ log(x) + zone").fit(rows))
