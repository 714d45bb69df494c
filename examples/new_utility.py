"""Simulated data: try loss aversion, a scale by group and a neural network on held-out choices."""

import warnings

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from matplotlib import pyplot

import jaxchoice as jc

print(__doc__, end="\n\n")
rng, size = np.random.default_rng(0), 8000
frame = pd.DataFrame({"offer": range(size), "online": rng.random(size) < 0.5})
frame = frame.loc[frame.index.repeat(3)]
frame["saving"], frame["quality"] = rng.normal(size=(2, len(frame)))  # against the usual purchase


def averse(p, x):
    return p.saving * jnp.where(x.saving < 0, p.aversion, 1) * x.saving + p.quality * x.quality


def scaled(p, x):
    return jnp.where(x.online, p.online_scale, 1) * averse(p, x)


def network(p, x):
    return jnp.tanh(jnp.stack([x.saving, x.quality, x.online], 1) @ p.inner + p.bias) @ p.outer


start = {"saving": 0.5, "quality": 0.5, "aversion": 1.0}
weights = {"inner": rng.normal(size=(3, 8)), "bias": np.zeros(8), "outer": np.zeros(8)}
model = jc.ConditionalLogit(scaled, params=start | {"online_scale": 1.0})
truth = {"saving": 0.6, "quality": 0.8, "aversion": 2.25, "online_scale": 0.6}
train, test = (
    model.simulate(jc.ChoiceData.from_long(part, situation="offer"), truth, seed=seed)
    for seed, part in frame.groupby(frame.offer % 2)
)

fit = model.fit(train).bootstrap(499)
fits = {
    "linear": jc.ConditionalLogit("saving + quality").fit(train),
    "loss aversion": jc.ConditionalLogit(averse, params=start).fit(train),
    "loss aversion with a scale": fit,
}
with warnings.catch_warnings(action="ignore", category=jc.EstimationWarning):
    # A network's weights are not identified, so it is flagged. Only its predictions are used.
    flexible = jc.ConditionalLogit(network, params=weights)
    fits["network"] = flexible.fit(train, optimizer=optax.adam(0.01), batch_size=100)

scores = pd.DataFrame({name: own.score(test) for name, own in fits.items()}).T
print(fit.table().assign(truth=truth), scores[["loglik", "hit_rate"]], sep="\n\n")
print(f"\nOn held-out choices, the best model is {scores.loglik.idxmax()}.")

jc.plot.replicates(fit, "aversion")
pyplot.show()
