"""Simulated data, after the design of Head, Ries and Swenson (1995): do plants cluster?"""

import numpy as np
import pandas as pd
from matplotlib import pyplot

import jaxchoice as jc

print(__doc__, end="\n\n")
rng, plants = np.random.default_rng(0), 4000
regions = [f"r{number:02}" for number in range(50)]
coast = regions[:10]
frame = pd.DataFrame({"plant": range(plants), "exporter": rng.random(plants) < 0.4})
frame = frame.merge(pd.DataFrame({"region": regions}), how="cross")
frame["coastal"] = frame.region.isin(coast)
frame["peers"] = rng.poisson(rng.gamma(1, 4, len(frame)))  # plants of its industry already there
sites = jc.ChoiceData.from_long(frame, situation="plant", alternative="region")

formula = "log(1 + peers) + exporter:coastal"
nested = jc.NestedLogit(formula, nests={"coast": coast})
truth = {"log(1 + peers)": 0.6, "exporter:coastal": 0.8, "lambda[coast]": 0.5}
constants = {f"Intercept[{region}]": rng.normal(0, 0.2) for region in regions[1:]}
chosen = nested.simulate(sites, truth | constants, seed=1)
fit, logit = nested.fit(chosen), jc.ConditionalLogit(formula).fit(chosen)
print(fit.table().loc[list(truth)].assign(truth=truth))

print("\nOne more peer in r00 draws more from r01, on the same coast, than from r49 inland:")
print(fit.marginal_effects("peers").loc["peers", "r00"].loc[["r00", "r01", "r49"]])

# Under IIA, the estimates would be the same without half of the coast.
print(f"\n{logit.with_cov('robust').hausman_iia(drop=coast[:5])}")
print(
    f"{jc.lr_test(logit, fit)}\nThe first test is weak. The second knows the nest, and rejects IIA."
)
fewer = chosen.drop_alternative(coast[:5])
fits = {"logit": logit, "nested logit": fit}
gains = pd.DataFrame(
    {k: f.shares(fewer).estimate / f.shares().estimate - 1 for k, f in fits.items()}
)
print("\nIf those five regions closed, the others' shares would grow on average by:")
print(gains[5:].groupby(lambda r: "coast" if r in coast else "inland").mean().map("{:.0%}".format))

odds, _, lower, upper = fit.derive(lambda p: 2 ** p["log(1 + peers)"]).iloc[0]
print(f"\nPlants cluster: twice the peers multiply an inland region's odds by {odds:.2f}", end=" ")
print(f"({lower:.2f} to {upper:.2f}).")

gains[5:].plot(style="o", ylabel="Growth of share", xlabel="Region (r05 to r09 are coastal)")
pyplot.show()
