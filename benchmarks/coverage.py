"""How often 95% intervals hold the truth: ``python -m benchmarks.coverage [SETS] [STUDY...]``."""

import sys
import warnings
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy import special
from tabulate import tabulate

import jaxchoice as jc

REPLICATES = 199
LAYOUT = {"choice": "chosen", "situation": "situation", "alternative": "alt"}
MODEL = jc.ConditionalLogit("time + cost | 0")


def offers(rng, situations):
    df = pd.DataFrame(rng.normal(size=(3 * situations, 2)), columns=["time", "cost"])
    df["situation"], df["alt"] = np.divmod(df.index, 3)
    return df


def with_choices(df, utility, rng):
    utility = (utility.to_numpy() + rng.gumbel(size=len(df))).reshape(-1, 3)
    return df.assign(chosen=(utility == utility.max(axis=1, keepdims=True)).ravel())


def intervals(fit, seed, table, analytic):
    boot = fit.bootstrap(REPLICATES, seed=seed)
    kinds = {kind: table(boot.with_interval(kind)) for kind in ("percentile", "basic", "bca")}
    return {analytic: table(fit), **kinds}


def coefficient(name):
    return lambda fit: fit.table().loc[[name]]


def logit(rng, seed):
    df = offers(rng, 500)
    df = with_choices(df, -df.time - 0.5 * df.cost, rng)
    fit = MODEL.fit(jc.ChoiceData.from_long(df, **LAYOUT))
    found = intervals(fit, seed, coefficient("time"), "Hessian")
    yield "Logit coefficient", -1, found | {"profile": fit.profile("time")}

    def ratio(p):
        return p.time / p.cost

    found = intervals(fit, seed, lambda fit: fit.derive(ratio), "delta")
    simulated = fit.derive(ratio, method="krinsky-robb", draws=2000, seed=seed)
    yield (
        "Willingness to pay",
        2,
        found | {"Krinsky-Robb": simulated, "Fieller": fit.fieller("time", "cost")},
    )


def panel(rng, seed):
    """A person's errors persist over time, yet each is logistic, so a pooled logit holds."""
    persons, periods = 200, 5

    def persistent():
        return (
            rng.normal(size=persons).repeat(periods) + rng.normal(size=persons * periods)
        ) / 2**0.5

    df = pd.DataFrame({"x": persistent(), "person": np.arange(persons).repeat(periods)})
    df["y"] = 0.5 * df.x > special.logit(special.ndtr(persistent()))
    fit = jc.BinaryLogit("y ~ x").fit(df, cluster="person")
    found = intervals(fit, seed, coefficient("x"), "clustered")
    yield (
        "Panel",
        0.5,
        found | {"Hessian, ignoring the panel": coefficient("x")(fit.with_cov("hessian"))},
    )


def gmm(rng, seed):
    df = pd.DataFrame(rng.normal(size=(500, 4)), columns=["z1", "z2", "z3", "shock"])
    df["w"] = (df.z1 + df.z2 + df.z3) / 2 + df.shock
    df["y"] = df.w + (df.shock + rng.normal(size=len(df))) * np.sqrt(1 + df.z1**2) / 2
    fit = jc.LinearGMM("y ~ [w ~ z1 + z2 + z3]").fit(df)
    yield "Overidentified GMM", 1, intervals(fit, seed, coefficient("w"), "sandwich")


def control_function(rng, seed):
    df = offers(rng, 500).rename(columns={"cost": "instrument"})
    unseen = rng.normal(size=len(df))
    df["cost"] = df.instrument + unseen
    df = with_choices(df, -df.time - 0.5 * df.cost + 2 * unseen, rng)
    fit = jc.control_function(MODEL, "cost ~ instrument + time").fit(
        jc.ChoiceData.from_long(df, **LAYOUT)
    )
    yield "Control function", -0.5, intervals(fit, seed, coefficient("cost"), "stacked moments")


STUDIES = {study.__name__: study for study in (logit, panel, gmm, control_function)}


def main(sets="1000", *names):
    warnings.simplefilter("ignore", jc.EstimationWarning)
    covered = defaultdict(lambda: defaultdict(list))
    for name in names or STUDIES:
        for seed in range(int(sets)):
            for figure, truth, tables in STUDIES[name](
                np.random.default_rng([seed, 1 << 40]), seed
            ):
                for method, table in tables.items():
                    covered[figure][method].append(
                        ((table.lower < truth) & (truth < table.upper)).any()
                    )
    rows = [
        [figure, ", ".join(f"{method} {np.mean(hits):.1%}" for method, hits in methods.items())]
        for figure, methods in covered.items()
    ]
    print(tabulate(rows, ["Figure", "Coverage"], "github"))


if __name__ == "__main__":
    main(*sys.argv[1:])
