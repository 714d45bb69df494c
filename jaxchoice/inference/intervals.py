"""Intervals and p-values from the normal, or from Student's t if there are few clusters."""

import math
from numbers import Real
from statistics import NormalDist

import numpy as np
import pandas as pd

from jaxchoice.errors import SpecificationError


def require_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise SpecificationError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")


def if_few(clusters: int | None, restrictions: int = 1) -> int | None:
    """The number of clusters, if the noise in their covariance should be allowed for."""
    return clusters if clusters is not None and clusters < max(50, 20 * restrictions) else None


def critical_value(level: float, clusters: int | None) -> float:
    require_level(level)
    if clusters is None or not if_few(clusters):
        return NormalDist().inv_cdf((1 + level) / 2)
    from scipy.special import stdtrit

    return float(stdtrit(clusters - 1, (1 + level) / 2))


def interval_table(estimates: np.ndarray, errors: np.ndarray, critical: float) -> pd.DataFrame:
    margin = critical * errors
    return pd.DataFrame(
        {
            "estimate": estimates,
            "se": errors,
            "lower": estimates - margin,
            "upper": estimates + margin,
        }
    )


def p_value(z: float, clusters: int | None = None) -> float:
    """Two-sided. SciPy would take longer to import than a small fit takes to run."""
    if clusters is None or not if_few(clusters):
        return math.erfc(abs(z) / math.sqrt(2))
    from scipy.special import stdtr

    return float(2 * stdtr(clusters - 1, -abs(z)))
