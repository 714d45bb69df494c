"""What the engine needs to know of a family."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp


class Family(NamedTuple):
    """Functions of one situation's utilities and availability."""

    log_probabilities: Callable[[jax.Array, jax.Array], jax.Array]

    # Optional: vectors d and f such that minus the Hessian of a log-probability in the utilities
    # is diag(d) - f f'. It keeps hundreds of alternative-specific parameters cheap.
    curvature: Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]] | None = None

    def log_likelihood(
        self, utility: jax.Array, available: jax.Array, chosen: jax.Array
    ) -> jax.Array:
        # Indexing would turn into a slow scatter in the derivative, and a one-hot product would
        # give 0 * -inf for unavailable alternatives.
        is_chosen = jnp.arange(len(utility), dtype=chosen.dtype) == chosen
        return jnp.where(is_chosen, self.log_probabilities(utility, available), 0.0).sum()
