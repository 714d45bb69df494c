import pytest

import jaxchoice as jc
from tests.reference.cases import Case


@pytest.mark.parametrize(
    "name", ["electricity", "fishing", "japanese_fdi", "mode_canada", "swissmetro", "travel_mode"]
)
def test_formula(name):
    case = Case(f"{name}_logit")
    model = jc.ConditionalLogit(case.utility, base=case.model.get("base"))
    case.check_likelihood(model.fit(case.choice_data()))


@pytest.mark.filterwarnings("ignore:cov='hessian' is not valid")
def test_sampling_weights():
    case = Case("risky_transport_weighted")
    fit = jc.ConditionalLogit(case.utility).fit(case.choice_data(), weights="weight")
    case.check_likelihood(fit)
    case.check("se_robust", fit.se)


def test_boxcox():
    def utility(p, x):
        return p.Intercept + p.time * jc.boxcox(x.time, p.boxcox) + p.cost * x.cost

    case = Case("swissmetro_boxcox")
    params = {"Intercept": jc.PerAlternative(base="sm"), "time": 0, "cost": 0, "boxcox": 1}
    case.check_likelihood(jc.ConditionalLogit(utility, params=params).fit(case.choice_data()))


def test_boxcox_written_out_is_undefined_only_where_unavailable():
    def utility(p, x):
        return p.Intercept + p.time * (x.time**p.boxcox - 1) / p.boxcox + p.cost * x.cost

    case = Case("swissmetro_boxcox")
    params = {"Intercept": jc.PerAlternative(base="sm"), "time": 0, "cost": 0, "boxcox": 1}
    case.check_likelihood(jc.ConditionalLogit(utility, params=params).fit(case.choice_data()))


def test_scale():
    def utility(p, x):
        scale = 1 - x.group3 + p.scale_group3 * x.group3
        return scale * (p.Intercept + p.time * x.time + p.cost * x.cost)

    case = Case("swissmetro_scale")
    params = {"Intercept": jc.PerAlternative(base="sm"), "time": 0, "cost": 0, "scale_group3": 1}
    case.check_likelihood(jc.ConditionalLogit(utility, params=params).fit(case.choice_data()))


def mixed(case, **options):
    random = dict.fromkeys(case.model["random"], jc.Normal())
    return jc.MixedLogit(case.utility, random=random, base=case.model.get("base"), **options)


@pytest.mark.parametrize("name", ["electricity_mixed", "swissmetro_panel_mixed"])
@pytest.mark.parametrize("sampler", ["sobol", "halton"])
def test_mixed(name, sampler):
    case = Case(name)
    case.check_likelihood(mixed(case, sampler=sampler, draws=2048).fit(case.choice_data()))


@pytest.mark.parametrize("name", ["electricity_mixed", "swissmetro_panel_mixed"])
def test_mixed_on_the_very_draws_of_mlogit(name):
    case = Case(name)
    fit = mixed(case, sampler="halton", draws=100).fit(case.choice_data())
    case.check("halton_100", fit.loglik, case.expected["halton_100"]["loglik"])
    case.check("halton_100", fit.params, case.expected["halton_100"]["params"])


def test_hausman_mcfadden():
    case = Case("travel_mode_logit")
    test = jc.ConditionalLogit(case.utility, base="car").fit(case.choice_data()).hausman_iia("air")
    for key in ("statistic", "df", "p_value"):
        case.check("hausman_mcfadden", getattr(test, key), case.expected["hausman_mcfadden"][key])
