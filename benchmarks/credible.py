"""How often credible intervals hold a truth that is drawn from the prior.

``python -m benchmarks.credible [SETS] [STUDY...]``. With exact draws, the share is the level.
"""

import sys
import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import stats

import jaxchoice as jc

LEVELS = {"50%": 0.5, "90%": 0.9}


def tasks(rng, persons, each):
    df = pd.DataFrame(rng.normal(size=(3 * persons * each, 2)), columns=["x", "z"])
    df["situation"], df["alt"] = np.divmod(df.index, 3)
    df["person"] = df.situation // each
    return jc.ChoiceData.from_long(df, situation="situation", alternative="alt", person="person")


def logit(rng):
    def prior(p):
        return -(p.x**2 + p.z**2) / 2

    truth = {"x": rng.normal(), "z": rng.normal()}
    return jc.ConditionalLogit("x + z | 0"), tasks(rng, 25, 1), prior, truth


def correlated(rng, persons=50, each=6):
    model = jc.MixedLogit("x + z | 0", random=dict.fromkeys("xz", jc.Normal()), correlated=True)
    factor = np.linalg.cholesky(stats.invwishart.rvs(6, 4 * np.eye(2), random_state=rng))
    names = ["x", "z", "chol[x,x]", "chol[z,x]", "chol[z,z]"]
    values = [*factor @ rng.normal(size=2), *factor[np.tril_indices(2)]]
    prior = jc.NormalInverseWishart(mean_precision=1, df=6, scale=4.0)
    return model, tasks(rng, persons, each), prior, dict(zip(names, values, strict=True))


def long_panel(rng):
    """Its choices say so much of each person that sweeps alone serve."""
    return correlated(rng, 100, 25)


def lognormal(rng):
    """With a coefficient that all persons share."""

    def prior(p):
        return -jnp.sum(jnp.array([p.x, 2 * p.z, 2 * p["sd[z]"]]) ** 2) / 2

    model = jc.MixedLogit("x + z | 0", random={"z": jc.LogNormal(sign=-1)})
    truth = {"x": rng.normal(), "z": rng.normal() / 2, "sd[z]": abs(rng.normal()) / 2}
    return model, tasks(rng, 50, 6), prior, truth


STUDIES = {each.__name__: each for each in (logit, correlated, long_panel, lognormal)}


def study(name: str, sets: int, draws: int | None = None) -> pd.DataFrame:
    """For each parameter, the share of sets whose interval held it, and that converged."""
    rng, rows = np.random.default_rng(0), []
    for seed in range(sets):
        model, blank, prior, truth = STUDIES[name](rng)
        with warnings.catch_warnings(action="ignore", category=jc.EstimationWarning):
            data = model.simulate(blank, truth, seed=seed)
            fit = model.sample(data, prior=prior, seed=seed, draws=draws)
        below = (fit.replicates < pd.Series(truth)[fit.params.index]).mean()
        held = {label: abs(below - 0.5) < level / 2 for label, level in LEVELS.items()}
        rows.append(pd.DataFrame(held).assign(converged=fit.converged))
    return pd.concat(rows).groupby(level=0, sort=False).mean()


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 400
    for name in sys.argv[2:] or STUDIES:
        print(f"{name}, {count} sets\n{study(name, count).round(3)}\n", flush=True)
