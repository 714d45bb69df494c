"""Three surveys, or simulated data of their shape where they are absent.

Electricity is from Revelt and Train (2000), Swissmetro from Bierlaire, Axhausen and Abay (2001),
and Mode from R's mlogit package.
"""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.simulate import choices, scaled

FOLDER = Path("..", "shared", "reference", "data")  # from the checkout
TARIFF = ["pf", "cl", "loc", "wk", "tod", "seas"]
MODES = {1: "car", 2: "sm", 3: "train"}  # Biogeme needs numbers, and xlogit sorted labels
COMMUTES = ["bus", "car", "carpool", "rail"]


@cache
def _find(name: str, suffix: str = ".csv.gz") -> Path | None:
    path = Path(__file__).resolve().parents[1] / FOLDER / f"{name}{suffix}"
    if path.exists():
        return path
    print(f"{FOLDER / path.name} is absent, so {name} is simulated data of the same shape.")
    return None


def _first_persons(df: pd.DataFrame, scale: float) -> pd.DataFrame:
    # --scale leaves the draws alone, so that the bounds on simulation error still hold.
    persons = df["person"].unique()
    return df[df["person"].isin(persons[: scaled(len(persons), scale, least=60)])]


def electricity(scale: float) -> pd.DataFrame:
    if path := _find("electricity"):
        return _first_persons(pd.read_csv(path), scale)
    person = np.arange(4308) * 361 // 4308
    return _first_persons(choices(4308, 4, TARIFF, person=person, random=6), scale)


def commutes(scale: float) -> pd.DataFrame:
    """The Mode survey. ``scale`` is ignored: fewer trips would not identify a probit."""
    if path := _find("mode", ".csv"):
        return pd.read_csv(path)
    rng, shape = np.random.default_rng(0), (453, len(COMMUTES))
    cost, time = rng.lognormal(0.6, 0.5, shape), rng.normal(35, 12, shape)
    utility = rng.normal(0, np.sqrt(0.5), shape) - 0.4 * cost - 0.05 * time
    situation, alt = np.indices(shape)
    chosen = (alt == utility.argmax(axis=1)[:, None]).astype(int)
    columns = {"situation": situation, "alt": np.take(COMMUTES, alt), "chosen": chosen}
    columns |= {"cost": cost, "time": time}
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


def _swissmetro() -> pd.DataFrame:
    if path := _find("swissmetro"):
        df = pd.read_csv(path)
        return df.assign(choice=df["choice"].map({mode: code for code, mode in MODES.items()}))
    rng, person = np.random.default_rng(0), np.arange(6768) // 9
    df, taste = pd.DataFrame({"person": person}), rng.normal(-2, 1.5, 752)[person]
    utility = rng.gumbel(size=(3, len(df)))
    for row, mode in zip(utility, MODES.values(), strict=True):
        time, cost = rng.lognormal(0, 0.5, (2, len(df)))
        offered = (mode != "car") | (person % 6 > 0)
        df[f"{mode}_time"], df[f"{mode}_cost"], df[f"{mode}_av"] = time, cost, offered.astype(int)
        row += np.where(offered, taste * time - cost, -np.inf)
    return df.assign(choice=utility.argmax(axis=0) + 1)


def swissmetro_wide(scale: float) -> pd.DataFrame:
    return _first_persons(_swissmetro(), scale)


def swissmetro_long(scale: float) -> pd.DataFrame:
    wide = swissmetro_wide(scale)
    parts = [
        wide[["person"]].assign(
            situation=wide.index,
            alt=mode,
            chosen=(wide["choice"] == code).astype(int),
            **{name: wide[f"{mode}_{name}"] for name in ("time", "cost", "av")},
        )
        for code, mode in MODES.items()
    ]
    return pd.concat(parts).sort_values(["situation", "alt"])


def swissmetro_stacked(scale: float) -> pd.DataFrame:
    return pd.concat([_swissmetro()] * scaled(30, scale, least=1))


def swissmetro_choices(jc, df, **options):
    """Our reading of the wide frame."""
    attributes = {name: {m: f"{m}_{name}" for m in MODES.values()} for name in ("time", "cost")}
    available = {mode: f"{mode}_av" for mode in MODES.values()}
    return jc.ChoiceData.from_wide(
        df,
        choice="choice",
        alternatives=MODES,
        attributes=attributes,
        available=available,
        **options,
    )
