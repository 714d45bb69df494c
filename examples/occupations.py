"""Simulated data, after the design of Card (2001): which occupations do newcomers compete in?"""

import numpy as np
import pandas as pd
from matplotlib import pyplot

import jaxchoice as jc

print(__doc__, end="\n\n")
rng = np.random.default_rng(0)


def workers(size, schooling):
    years = rng.normal(schooling, 3, size).clip(4, 20).round()
    return pd.DataFrame({"schooling": years, "female": rng.random(size) < 0.45})


model = jc.MultinomialLogit("job ~ schooling + female", base="labourer")
effects = {"craft": (-1, 0.1, -1.2), "clerical": (-4, 0.3, 1.3), "professional": (-9.5, 0.7, 0.2)}
truth = {
    f"{term}[{job}]": value
    for job, values in effects.items()
    for term, value in zip(["Intercept", "schooling", "female"], values, strict=True)
}
residents, newcomers = model.simulate(workers(20_000, 13), truth, seed=1), workers(3000, 10)
fit = model.fit(residents)
print(fit.table().assign(truth=truth), fit.marginal_effects(), sep="\n\n")

# Each newcomer is spread over the occupations that a resident with the same traits would hold.
inflow = fit.predict(newcomers).sum() / fit.predict().sum()
print("\nThe newcomers raise each occupation's labour supply by:")
print(inflow.map("{:.0%}".format).to_string())

jc.plot.shares(fit, "schooling")
pyplot.show()
