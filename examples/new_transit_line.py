"""Simulated data, after the design of McFadden's BART study: what share will a new line win?"""

import numpy as np
import pandas as pd
from matplotlib import pyplot

import jaxchoice as jc

print(__doc__, end="\n\n")
rng, workers = np.random.default_rng(0), 30_000
modes = pd.DataFrame(
    {
        "mode": ["car", "carpool", "bus", "express"],
        "pace": [1.5, 1.9, 3, 2.2],
        "rate": [20, 9, 5, 9],
    }
)
frame = pd.DataFrame({"worker": range(workers), "miles": rng.gamma(4, 3, workers)})
frame = frame.merge(modes, how="cross")
frame["time"] = frame.miles * frame.pace * rng.lognormal(0, 0.25, len(frame))  # minutes
frame["cost"] = frame.miles * frame.rate * rng.lognormal(0, 0.25, len(frame)) / 100  # dollars
trips = jc.ChoiceData.from_long(frame, situation="worker", alternative="mode")

nested = jc.NestedLogit("time + cost", base="car", nests={"transit": ["bus", "express"]})
truth = {"time": -0.06, "cost": -0.5, "lambda[transit]": 0.4}
truth |= {"Intercept[bus]": -0.6, "Intercept[carpool]": -1.2, "Intercept[express]": -0.7}
before = nested.simulate(trips, truth, seed=1)
fit, logit = nested.fit(before), jc.ConditionalLogit("time + cost", base="car").fit(before)
print(fit.table().assign(truth=truth))

# Rail is like the express bus, but quicker and dearer.
after = before.add_alternative("rail", like="express")
after = after.change("time", "rail", multiply=0.8).change("cost", "rail", multiply=1.2)
forecasts = {"nested logit": fit.scenario(after, "cost"), "logit": logit.scenario(after, "cost")}
for name, forecast in forecasts.items():
    share, _, lower, upper = forecast.loc["share[rail]"]
    print(f"The {name} gives rail {share:.1%} ({lower:.1%} to {upper:.1%}).")

# The true share, from the nested logit's formula.
table = frame.pivot(index="worker", columns="mode")
table["time", "rail"], table["cost", "rail"] = 0.8 * table.time.express, 1.2 * table.cost.express
constants = pd.Series({"bus": -0.6, "car": 0, "carpool": -1.2, "express": -0.7, "rail": -0.7})
odds = np.exp(-0.06 * table.time - 0.5 * table.cost + constants)
within = odds[["bus", "express", "rail"]] ** (1 / 0.4)
transit = within.sum(axis=1) ** 0.4
rail = within.rail / within.sum(axis=1) * transit / (transit + odds.car + odds.carpool)
print(f"The truth is {rail.mean():.1%}. The logit draws on all modes alike, not on transit first.")

changes = pd.concat(forecasts, axis=1).filter(like="change", axis=0).rename(lambda row: row[7:-1])
estimates, errors = (changes.xs(column, axis=1, level=1) for column in ("estimate", "se"))
estimates.plot.bar(yerr=1.96 * errors, rot=0, ylabel="Change in share, with 95% intervals")
pyplot.show()
