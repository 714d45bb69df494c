"""Normal intervals and p-values."""

import math
from numbers import Real
from statistics import NormalDist

import pandas as pd

from jaxchoice.errors import SpecificationError


def require_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise SpecificationError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")


def interval_table(estimates: pd.Series, errors: pd.Series, level: float) -> pd.DataFrame:
    require_level(level)
    margin = NormalDist().inv_cdf((1 + level) / 2) * errors
    return pd.DataFrame(
        {
            "estimate": estimates,
            "se": errors,
            "lower": estimates - margin,
            "upper": estimates + margin,
        }
    )


def p_value(z: float) -> float:
    """Two-sided. SciPy would take longer to import than a small fit takes to run."""
    return math.erfc(abs(z) / math.sqrt(2))
