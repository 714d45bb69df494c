"""How 210 people travelled between Sydney and Melbourne: a formula, a function, a mixed logit."""

import jaxchoice as jc

trips = jc.ChoiceData.from_long(
    jc.datasets.travel_mode(), choice="chosen", situation="trip", alternative="mode"
)

linear = jc.ConditionalLogit("cost + time + wait | income", base="car").fit(trips)
print(linear.summary(), end="\n\n\n")


def curved(p, x):
    """Each further hour on the way may matter less than the one before."""
    hours = jc.boxcox(x.time / 60, p.power)
    return p.asc + p.income * x.income + p.cost * x.cost + p.wait * x.wait + p.time * hours


params = {
    "asc": jc.PerAlternative(base="car"),
    "income": jc.PerAlternative(base="car"),
    "cost": 0.0,
    "wait": 0.0,
    "time": 0.0,
    "power": 1.0,
}
nonlinear = jc.ConditionalLogit(curved, params=params).fit(trips)
print(nonlinear.summary(), end="\n\n\n")

mixed = jc.MixedLogit("cost + time + wait | income", base="car", random={"wait": jc.Normal()})
varied = mixed.fit(trips)
print(varied.summary(), end="\n\n\n")

print("AIC, lower is better")
for name, fit in {"linear": linear, "curved in time": nonlinear, "mixed": varied}.items():
    print(f"  {name:<15}{fit.aic:7.1f}")
