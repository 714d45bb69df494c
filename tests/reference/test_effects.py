import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxchoice as jc
from tests.reference.cases import Case


def check(case, key, got):
    """Figures under nested names, against a column of a table."""

    def leaves(tree, path):
        for name, value in tree.items():
            yield from (
                leaves(value, (*path, name))
                if isinstance(value, dict)
                else [((*path, name), value)]
            )

    for path, want in leaves(case.expected[key], ()):
        case.check(key, got(*path), want)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_binary(link):
    case, kind = Case(f"swiss_labor_{link}"), getattr(jc, f"Binary{link.title()}")
    fit = kind(case.model["formula"]).fit(case.frame)
    for key, table in {
        "average_marginal_effects": fit.marginal_effects(),
        "slopes_at_means": fit.marginal_effects(at="means", discrete=False),
    }.items():
        table = table.xs(fit.predict().columns[1], level="outcome")
        case.check(key, table.estimate)
        case.check(f"{key}_se", table.se)
    squared = kind(case.model["formula"].replace("age_sq", "I(age**2)")).fit(case.frame)
    case.check("average_total_effect_of_age", squared.marginal_effects("age").iloc[1])


def test_multinomial():
    case = Case("anes96_logit")
    model = jc.MultinomialLogit(case.model["formula"], base=case.model["base"])
    table = model.fit(case.frame).marginal_effects()
    check(case, "average_marginal_effects", lambda *key: table.estimate[key])
    check(case, "average_marginal_effects_se", lambda *key: table.se[key])


@pytest.mark.parametrize("name", ["fishing", "travel_mode"])
def test_conditional(name):
    case = Case(f"{name}_logit")
    fit = jc.ConditionalLogit(case.utility, base=case.model["base"]).fit(case.choice_data())
    for key, at in {"effects_at_means": "means", "average_marginal_effects": "observed"}.items():
        if key in case.expected:
            found = {x: fit.marginal_effects(x, at).estimate for x in case.expected[key]}
            check(case, key, lambda *path, found=found: found[path[0]][path])
    for key, at in {"elasticities_at_means": "means", "average_elasticities": "average"}.items():
        found = pd.concat(
            {x: fit.elasticities(x, at).estimate for x in case.expected[key]}
        ).to_dict()
        check(case, key, lambda *path, found=found: found[path])
    for x in case.expected["average_elasticities"]:
        assert_allclose(fit.elasticities(x, "each").mean(), fit.elasticities(x, "average").estimate)


def test_the_swissmetro_study():
    case = Case("swissmetro_logit")
    case.model["person"] = "person"
    data = case.choice_data()
    fit = jc.ConditionalLogit(case.utility, base="sm").fit(data)
    for cov, se in {"hessian": 4.170, "robust": 6.104, "cluster": 13.844}.items():
        found = fit.with_cov(cov).wtp("time", cost="cost", scale=60).iloc[0]
        assert_allclose([found.estimate, found.se], [70.744, se], atol=5e-4)
    assert_allclose(
        fit.elasticities("cost").estimate["sm"], [0.54040, -0.37794, 0.59609], atol=5e-6
    )
    rise = fit.scenario(data.change("cost", alternative="sm", multiply=1.2), cost="cost").estimate
    assert_allclose(
        [*rise[:3], rise["welfare"]], [0.149034, 0.558735, 0.292231, -0.104241], atol=5e-7
    )
    bus = data.add_alternative("bus", like="train")
    bus = bus.change("time", "bus", multiply=1.3).change("cost", "bus", multiply=0.5)
    assert_allclose(fit.shares(bus).estimate, [0.117837, 0.543248, 0.236605, 0.102311], atol=5e-7)
