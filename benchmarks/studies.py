"""Small studies that must give the same numbers on any devices, processes and source of data."""

import numpy as np
import pandas as pd

from benchmarks.simulate import choices


def frame() -> pd.DataFrame:
    """An uneven, ragged panel. Its late rows alone have the brand "rare"."""
    rng = np.random.default_rng(1)
    person = np.repeat(np.arange(300), 1 + np.arange(300) % 7)
    df = choices(len(person), 4, ["x1", "x2"], person=person, random=1)
    df = df[(df.chosen == 1) | (rng.random(len(df)) < 0.85)].reset_index(drop=True)
    rare = (df.person > 200) & (rng.random(len(df)) < 0.3)
    brand = np.where(rare, "rare", rng.choice(["p", "q"], len(df)))
    df = df.assign(brand=brand, region=df.person % 60, weight=1.0 + df.person % 3, z=df.x1**3)
    return df.assign(y=df.x1 + df.x2 + rng.normal(size=len(df)), w=rng.uniform(1, 2, len(df)))


def choice_data(jc, source):
    read = (
        jc.ChoiceData.from_long if isinstance(source, pd.DataFrame) else jc.ChoiceData.from_parquet
    )
    options = {} if isinstance(source, pd.DataFrame) else {"memory": "200kB"}
    names = {"situation": "situation", "alternative": "alt", "person": "person"}
    return read(source, choice="chosen", **names, **options)


def logit(jc, source, **options):
    data, model = choice_data(jc, source), jc.ConditionalLogit("x1 + scale(x2) + brand")
    fit = model.fit(data, cluster="region", weights="weight", **options)
    scenario = fit.scenario(data.change("x1", 0, add=1), cost="x1")
    return fit.table(), fit.bootstrap(8).replicates, fit.marginal_effects(), scenario, fit.predict()


def mixed(jc, source, **options):
    model = jc.MixedLogit("x1 + x2 | 0", random={"x1": jc.Normal()})
    fit = model.fit(choice_data(jc, source), **options)
    return fit.table(), fit.individual(), fit.wtp("x1", cost="x2")


def moments(jc, source, **options):
    fit = jc.LinearGMM("y ~ x2 + brand + [x1 ~ z + log(w)]").fit(
        source, cluster="region", **options
    )
    return fit.table(), [fit.j_test().statistic], fit.bootstrap(4).replicates


def nested(jc, source, **options):
    model = jc.NestedLogit(
        "x1 + x2 | 0", nests={"pair": [0, 1]}, params={"lambda[pair]": jc.Fixed(0.8)}
    )
    return [model.fit(choice_data(jc, source), **options).table()]


def classes(jc, source, **options):
    model = jc.LatentClassLogit("x1 + x2 | 0", classes=2, shared="x2")
    return [model.fit(choice_data(jc, source), starts=2, **options).table()]


def probit(jc, source, **options):
    model = jc.MultinomialProbit("x1 + x2 | 0", errors="independent", draws=128)
    return [model.fit(choice_data(jc, source), **options).table()]


def rows(jc, source, **options):
    binary = jc.BinaryProbit("chosen ~ x1 + poly(x2, 2) + C(alt)").fit(source, **options)
    panel = jc.FixedEffectsLogit("chosen ~ x1 + x2", person="situation").fit(source, **options)
    gmm = jc.GMM(lambda p, x: x.y - p.a * x.x1, params={"a": 0}, instruments="z").fit(
        source, **options
    )
    return binary.table(), binary.marginal_effects("x2"), panel.table(), gmm.table()


STUDIES = {
    study.__name__: study for study in (logit, mixed, moments, nested, classes, probit, rows)
}


def numbers(jc, name, source, **options) -> np.ndarray:
    return np.concatenate([np.ravel(part) for part in STUDIES[name](jc, source, **options)])
