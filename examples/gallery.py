"""The six plots, for the travel survey. Give a path to save the picture."""

import sys

from matplotlib import pyplot

import jaxchoice as jc

trips = jc.ChoiceData.from_long(
    jc.datasets.travel_mode(), choice="chosen", situation="trip", alternative="mode"
)
formula = "cost + time + wait"
logit = jc.ConditionalLogit(formula, base="car").fit(trips)
mixed = jc.MixedLogit(formula, base="car", random={"wait": jc.LogNormal(sign=-1)}).fit(trips)
fewer = jc.ConditionalLogit("cost + time", base="car").fit(trips)
print(logit.elasticities("cost"))

figure, axes = pyplot.subplots(3, 2, figsize=(12, 10), layout="constrained")
fits = {"with waits": logit, "without": fewer}
jc.plot.coefficients(fits, names=["cost", "time", "wait"], ax=axes[0, 0])
jc.plot.shares(logit, "cost", alternative="air", ax=axes[0, 1])
jc.plot.elasticities(logit, "cost", ax=axes[1, 0])
jc.plot.tastes(mixed, "wait", ax=axes[1, 1])
jc.plot.replicates(logit.bootstrap(999), "wait", ax=axes[2, 0])
jc.plot.predictions(logit, bins=5, ax=axes[2, 1])
if len(sys.argv) > 1:
    figure.savefig(sys.argv[1], dpi=75)
