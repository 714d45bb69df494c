import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxchoice as jc
from tests.reference.cases import Case

MIXED = ["electricity_mixed", "electricity_mixed_correlated", "swissmetro_panel_mixed"]


def mixed(case, **options):
    spec = case.model
    random = dict.fromkeys(spec["random"], jc.Normal())
    return jc.MixedLogit(
        case.utility, random=random, correlated=spec["correlated"], base=spec.get("base"), **options
    )


@pytest.mark.parametrize("name", MIXED)
def test_the_default_is_the_many_draw_limit(name):
    case = Case(name)
    params, errors = (pd.Series(case.expected[key]) for key in ("params", "se"))
    for seed in range(4):
        fit = mixed(case, seed=seed).fit(case.choice_data())
        assert (abs(fit.params - params) / errors).max() < 0.1
        assert abs(fit.loglik - case.expected["loglik"]) < 0.25
        for kind, key in (("hessian", "se"), ("robust", "se_robust")):
            assert abs(fit.with_cov(kind).se / pd.Series(case.expected[key]) - 1).max() < 0.03
    for name, value in case.expected.get("random_sd", {}).items():
        assert_allclose(fit.correlations().estimate[f"sd[{name}]"], value, rtol=0.01)


def test_correlated_on_the_very_draws_of_mlogit():
    case = Case("electricity_mixed_correlated")
    fit = mixed(case, sampler="halton", draws=100).fit(case.choice_data())
    case.check("halton_100", fit.loglik, case.expected["halton_100"]["loglik"])
    case.check("halton_100", fit.params, case.expected["halton_100"]["params"])


def test_latent_classes():
    case = Case("swissmetro_latent_class")
    fit = jc.LatentClassLogit(case.utility, classes=2, base="sm").fit(case.choice_data())
    case.check_likelihood(fit)
    case.check("class_shares", fit.class_shares)
    assert "of 30 starts agreed" in fit.summary() and "-4460.52" in fit.summary()


def test_probit():
    case = Case("mode_probit")
    fit = jc.MultinomialProbit(case.utility, base="bus").fit(case.choice_data())
    case.check_likelihood(fit)
    for label, expected in case.expected["difference_covariance"].items():
        case.check("difference_covariance", fit.difference_covariance[label], expected)
