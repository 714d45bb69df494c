"""Ordered logit and probit."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxchoice.families.base import Family, pick
from jaxchoice.families.links import Link


@dataclass(frozen=True)
class Ordered(Family):
    r""":math:`P(Y \le j) = F(c_j - \eta_j)`, with one index for all cuts, or one for each."""

    link: Link
    concave = True
    may_cross = True

    def log_probabilities(self, utility: jax.Array, available: jax.Array, own: Any) -> jax.Array:
        each = jax.vmap(self.log_likelihood, (None, None, 0, None))
        return each(utility, available, jnp.arange(len(own) + 1), own)

    def log_likelihood(
        self, utility: jax.Array, available: jax.Array, outcome: jax.Array, own: Any
    ) -> jax.Array:
        limits = own - utility
        lower, upper = pick(limits, outcome - 1), pick(limits, outcome)
        first, last = outcome == 0, outcome == len(own)
        # Reflected to the lower tail, where a difference of probabilities does not cancel.
        reflect = last | (~first & (lower + upper > 0))
        high, low = jnp.where(reflect, -lower, upper), jnp.where(reflect, -upper, lower)
        below_high, below_low = self.link.log_cdf(high), self.link.log_cdf(low)
        gap = jnp.where(first | last, -1.0, below_low - below_high)
        return below_high + jnp.where(first | last, 0.0, jnp.log(-jnp.expm1(gap)))

    def probabilities(
        self, utility: jax.Array, available: jax.Array, outcome: jax.Array, own: Any
    ) -> jax.Array:
        """Negative throughout if the cumulative probabilities cross."""
        crossed = (jnp.diff(own - utility) < 0).any()
        return jnp.where(crossed, -1.0, super().probabilities(utility, available, outcome, own))
