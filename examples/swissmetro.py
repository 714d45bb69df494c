"""The Swissmetro study (Bierlaire, Axhausen and Abay 2001). Its argument is the survey's file.

That has a row per choice, with the columns person and choice, and for each of train, sm and car
its _time and _cost, in hundreds of minutes and francs, and its _av.
"""

import sys

import pandas as pd

import jaxchoice as jc

time, cost, av = ({m: f"{m}_{x}" for m in ("train", "sm", "car")} for x in ("time", "cost", "av"))
columns = {"attributes": {"time": time, "cost": cost}, "available": av}
data = jc.ChoiceData.from_wide(
    pd.read_csv(sys.argv[1]), choice="choice", person="person", **columns
)

logit = jc.ConditionalLogit("time + cost", base="sm").fit(data)
nested = jc.NestedLogit("time + cost", base="sm", nests={"old": ["train", "car"]}).fit(data)
mixed = jc.MixedLogit("time + cost", base="sm", random={"time": jc.Normal()}).fit(data)
print(jc.compare({"logit": logit, "nested": nested, "mixed": mixed}))

print(mixed.wtp("time", cost="cost", scale=60))  # francs an hour
print(nested.elasticities("cost"))
print(nested.scenario(data.change("cost", alternative="sm", multiply=1.2), cost="cost"))

bus = data.add_alternative("bus", like="train")
bus = bus.change("time", "bus", multiply=1.3).change("cost", "bus", multiply=0.5)
print(nested.scenario(bus, cost="cost"))
