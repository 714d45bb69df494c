"""The result of a test."""

from __future__ import annotations

import math
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True, repr=False)
class HypothesisTest:
    """A chi-square test. ``p_value`` is NaN where that distribution does not hold."""

    name: str
    statistic: float
    df: int
    doubt: str | None = None  # why there is no p-value
    clusters: int | None = None  # if few may matter: the p-value is then Hotelling's
    by_variable: pd.DataFrame | None = None

    @property
    def p_value(self) -> float:
        from scipy.special import chdtrc, fdtrc

        if self.clusters is not None:
            left = self.clusters - self.df
            return float(
                fdtrc(self.df, left, self.statistic * left / self.df / (self.clusters - 1))
            )
        return math.nan if self.doubt else float(chdtrc(self.df, self.statistic))

    def describe(self) -> str:
        verdict = f"no p-value: {self.doubt}" if self.doubt else f"p = {self.p_value:.3g}"
        return f"{self.statistic:.4g} on {self.df} df, {verdict}"

    def __repr__(self) -> str:
        details = "" if self.by_variable is None else f"\n\n{self.by_variable}"
        return f"{self.name}: {self.describe()}{details}"
