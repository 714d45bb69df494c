"""Simulated data: does income matter equally at each step of self-rated health?"""

import numpy as np
import pandas as pd
from matplotlib import pyplot

import jaxchoice as jc

print(__doc__, end="\n\n")
rng, size, levels = np.random.default_rng(0), 5000, ["poor", "fair", "good"]
people = pd.DataFrame({"age": rng.uniform(20, 80, size), "income": rng.uniform(1, 6, size)})

general = jc.OrderedLogit("health ~ age + income", levels=levels, nonparallel=["income"])
truth = {"age": -0.03, "income[poor|fair]": 0.6, "income[fair|good]": 0.2}
truth |= {"cut[poor|fair]": -1.5, "cut[fair|good]": -0.5}
people = general.simulate(people, truth, seed=1)

parallel = jc.OrderedLogit("health ~ age + income").fit(people)
print(parallel.brant(), end="\n\n")  # it rejects, and names income

fit = general.fit(people)
print(fit.table().assign(truth=truth), jc.lr_test(parallel, fit), sep="\n\n", end="\n\n")
print("Income does more to lift people out of poor health than into good health:")
print(fit.marginal_effects("income"))

jc.plot.shares(fit, "income")
pyplot.show()
