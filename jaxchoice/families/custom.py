"""A family whose log-probabilities the user wrote."""

from dataclasses import dataclass
from typing import Any

import jax

from jaxchoice.families.base import Family
from jaxchoice.spec.program import Program


@dataclass(frozen=True)
class Custom(Family):
    program: Program

    def log_probabilities(self, utility: jax.Array, available: jax.Array, own: Any) -> jax.Array:
        return self.program([own], utility, available)
