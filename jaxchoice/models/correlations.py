"""The standard deviations and correlations that a Cholesky factor implies."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import pandas as pd

from jaxchoice.models.estimates import Estimates


def correlations(fit: Estimates, names: Sequence[str]) -> pd.DataFrame:
    def figures(p: Any) -> dict[str, Any]:
        factor = jnp.array(
            [
                [p[f"chol[{a},{b}]"] if j <= i else 0.0 for j, b in enumerate(names)]
                for i, a in enumerate(names)
            ]
        )
        covariance = factor @ factor.T
        deviations = jnp.sqrt(jnp.diag(covariance))
        scaled = covariance / deviations / deviations[:, None]
        found = {f"sd[{name}]": deviations[i] for i, name in enumerate(names)}
        return found | {
            f"corr[{a},{b}]": scaled[i, j]
            for i, a in enumerate(names)
            for j, b in enumerate(names[:i])
        }

    table = fit.derive(figures)
    table.iloc[len(names) :, 2:] = table.iloc[len(names) :, 2:].clip(-1, 1)
    return table
