"""Simulated data: the return to schooling, with distance to a college as the instrument."""

import numpy as np
import pandas as pd

import jaxchoice as jc

RETURN = 0.08

rng, size = np.random.default_rng(0), 20_000
ability = rng.normal(size=size)  # raises both schooling and pay, and is not in the data
people = pd.DataFrame(
    {
        "experience": rng.uniform(0, 30, size),
        "near_college": rng.random(size) < 0.5,
        "tuition": rng.uniform(1, 5, size),
    }
)
people["schooling"] = (
    13 + people.near_college - 0.3 * people.tuition + ability + rng.normal(size=size)
).round()
luck = rng.normal(size=size) * (0.2 + people.experience / 100)
people["wage"] = np.exp(
    1 + RETURN * people.schooling + 0.02 * people.experience + 0.15 * ability + luck
)

ols = jc.LinearGMM("np.log(wage) ~ experience + schooling").fit(people)
iv = jc.LinearGMM("np.log(wage) ~ experience + [schooling ~ near_college + tuition]").fit(people)

print(iv.summary(), iv.endogeneity_test(), sep="\n\n", end="\n\n")
print(f"The true return is {RETURN}. OLS, which credits schooling with ability, says", end=" ")
print(f"{ols.params['schooling']:.3f}.\nThe Anderson-Rubin 95% set:\n{iv.anderson_rubin()}")
