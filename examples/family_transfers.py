"""Simulated data, after the design of McGarry and Schoeni (1995): which child gets a gift?"""

import numpy as np
import pandas as pd
from matplotlib import pyplot

import jaxchoice as jc

print(__doc__, end="\n\n")
rng, families = np.random.default_rng(0), 4000
family = np.repeat(np.arange(families), rng.integers(2, 6, families))
wealth = rng.normal(size=families)[family]  # not in the data: it raises both gifts and incomes
children = pd.DataFrame({"family": family, "in_school": rng.random(len(family)) < 0.2})
children["log_income"] = 0.8 * wealth + rng.normal(0, 0.7, len(family))

truth = {"log_income": -0.6, "in_school": 0.8}
index = children[list(truth)].astype(float) @ pd.Series(truth) + 2 * wealth - 1
children["gift"] = index > rng.logistic(size=len(family))

formula = "gift ~ log_income + in_school"
fit = jc.FixedEffectsLogit(formula, person="family").fit(children)
pooled = jc.BinaryLogit(formula).fit(children, cluster="family")
print(fit.table().assign(truth=truth))

odds, _, lower, upper = fit.derive(lambda p: 2**p.log_income).iloc[0]
print(
    f"A child who earns twice what a sibling does has {odds:.2f} times the odds of a gift", end=" "
)
print(f"({lower:.2f} to {upper:.2f}).")
print(f"A pooled logit gets even the sign wrong, at {pooled.params['log_income']:+.2f}.")

jc.plot.coefficients({"within families": fit, "pooled": pooled}, names=list(truth))
pyplot.show()
