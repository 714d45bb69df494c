"""One model applied to one data set: all that a search and its results need."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jaxchoice.data.sample import Sample
from jaxchoice.engine.objective import Objective
from jaxchoice.spec.parameters import Parameters
from jaxchoice.spec.utility import Design, Utility


@dataclass(frozen=True)
class Problem:
    sample: Sample
    design: Design
    utility: Utility
    objective: Objective
    warm_ups: tuple[Objective, ...]  # ever better approximations of the objective
    random: tuple[int, ...] = ()  # the places of the means whose deviations end the vector
    facts: tuple[tuple[str, str], ...] = ()  # for the summary

    @property
    def parameters(self) -> Parameters:
        return self.objective.parameters

    @property
    def linear(self) -> np.ndarray:
        """Which of the estimated parameters leave the utility linear."""
        return ~np.isin(self.parameters.free, self.utility.entries(self.utility.curved))


def warm_up_share(units: int, parameters: int) -> float:
    """The share of a large data set on which to take the early steps."""
    share = max(1 / 16, max(4000, 100 * parameters) / units)
    return share if share <= 1 / 4 else 1.0
