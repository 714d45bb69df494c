import warnings

import pytest

import jaxchoice as jc
from tests.reference.cases import Case


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_binary(link):
    case = Case(f"swiss_labor_{link}")
    fit = getattr(jc, f"Binary{link.title()}")(case.model["formula"]).fit(case.frame)
    case.check_likelihood(fit)
    case.check("loglik_constants_only", fit.loglik_constants_only)


def test_multinomial():
    case = Case("anes96_logit")
    model = jc.MultinomialLogit(case.model["formula"], base=case.model["base"])
    case.check_likelihood(model.fit(case.frame))


@pytest.mark.parametrize(
    "name",
    [
        *(f"{data}_ordered_{link}" for data in ("housing", "wine") for link in ("logit", "probit")),
        "housing_generalized_ordered",
        "wine_partial_proportional",
    ],
)
def test_ordered(name):
    case = Case(name)
    spec, kind = case.model, jc.OrderedProbit if "probit" in name else jc.OrderedLogit
    model = kind(spec["formula"], levels=spec["levels"], nonparallel=spec.get("nonparallel", False))
    fit = model.fit(case.frame, frequency=spec.get("weights"))
    case.check_likelihood(fit)
    case.check("probabilities_first_row", fit.predict().iloc[0])
    if expected := case.expected.get("brant"):
        test = fit.brant()
        for key in ("statistic", "df", "p_value"):
            case.check("brant", getattr(test, key), expected[key])
        case.check("brant", test.by_variable["statistic"], expected["by_variable"])


def test_brant_names_a_separated_cut():
    case = Case("wine_ordered_logit")
    with pytest.raises(jc.IdentificationError, match=r"1\|2 has no estimate for 'warm'"):
        jc.OrderedLogit(case.model["formula"]).fit(case.frame).brant()


def test_fixed_effects():
    case = Case("union_fixed_effects")
    fit = jc.FixedEffectsLogit(case.model["formula"], person="person").fit(case.frame)
    case.check_likelihood(fit)
    assert len(fit.informative_persons) == case.expected["n_informative_persons"]
    assert fit.informative_rows == case.expected["n_informative_rows"]


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"{data}_nested"
            for data in ("japanese_fdi", "mode_canada", "swissmetro", "travel_mode")
        ),
        "japanese_fdi_nested_shared",
        "travel_mode_nested_above_one",
        "swissmetro_cross_nested",
    ],
)
def test_nested(name):
    case = Case(name)
    kind = jc.CrossNestedLogit if "cross" in name else jc.NestedLogit
    options = {key: case.model.get(key) for key in ("nests", "shared_lambda", "base")}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The lambda of nest")
        fit = kind(case.utility, **options).fit(case.choice_data())
    case.check_likelihood(fit)
    lambdas = [v for key, v in case.expected["params"].items() if key.startswith("lambda")]
    assert bool(fit.warnings) == (max(lambdas) > 1)


def test_ranked():
    case = Case("game_ranked")
    data = jc.ChoiceData.from_long(
        case.frame, rank="rank", situation="situation", alternative="alt"
    )
    case.check_likelihood(jc.RankedLogit(case.utility, base=case.model["base"]).fit(data))
