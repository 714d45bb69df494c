"""Simulated data: the return to schooling by OLS, IV and efficient GMM, and a score as moments."""

import numpy as np
import pandas as pd
from matplotlib import pyplot

import jaxchoice as jc

print(__doc__, end="\n\n")
rng, size = np.random.default_rng(0), 20_000
truth = {"Intercept": 1.0, "experience": 0.02, "schooling": 0.08}
ability = rng.normal(size=size)  # raises both schooling and pay, and is not in the data
people = pd.DataFrame({"experience": rng.uniform(0, 30, size), "tuition": rng.uniform(1, 5, size)})
people["near_college"] = rng.random(size) < 0.5
people["schooling"] = 13 + people.near_college - 0.3 * people.tuition + ability
spread = np.where(abs(people.tuition - 3) > 1.8, 1.2, 0.05)  # GMM gains where it is uneven
luck = rng.normal(0, spread)
people["wage"] = np.exp(1 + 0.08 * people.schooling + 0.02 * people.experience + ability / 9 + luck)

formula = "log(wage) ~ experience + [schooling ~ near_college + tuition]"
fit = jc.LinearGMM(formula).fit(people)
fits = {
    "OLS": jc.LinearGMM("log(wage) ~ experience + schooling").fit(people),
    "2SLS": jc.LinearGMM(formula, method="2sls").fit(people),
    "GMM": fit,
}
print(jc.compare(fits), fit.endogeneity_test(), fit.table().assign(truth=truth), sep="\n\n")

# A likelihood's score is a set of moments, whose GMM fit is that likelihood's with robust errors.
people["graduate"] = people.schooling > 13
probit = jc.BinaryProbit("graduate ~ near_college + tuition")
same = {"likelihood": probit.fit(people, cov="robust"), "its score": jc.GMM(probit).fit(people)}
rate, _, lower, upper = fit.table().loc["schooling"]
print(f"\n{jc.compare(same)}\n")
print(f"A year of school raises pay by {rate:.1%} ({lower:.1%} to {upper:.1%}).")

jc.plot.coefficients(fits, names=["schooling"])
pyplot.show()
