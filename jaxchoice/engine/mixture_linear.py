r"""A mixed logit's terms for each draw, when the utility is linear in its parameters.

The utility's Jacobian :math:`d` is then the same for every draw, so it is taken once and the
draws need only matrix products. A draw's information is :math:`d' (\mathrm{diag}\, P - P P') d`
for the means, times :math:`z_k` for each standard deviation. So it is enough to sum
probabilities, and their products, against :math:`1`, :math:`z_k` and :math:`z_k z_l`.

Axes are q (segment), j (alternative, the chosen one left out), s (situation), k (parameter) and
r (draw). Draws come last, where they vectorise.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchoice.engine import stages
from jaxchoice.engine.layout import Chunk
from jaxchoice.engine.utilities import slopes
from jaxchoice.spec.mixing import MixedUtility

_FEW = 5  # alternatives: beyond this, their pairs cost more than the parameters' pairs


class LinearStage:
    def __init__(self, mixed: MixedUtility, theta: jax.Array, chunk: Chunk) -> None:
        utility, segments = mixed.utility, len(chunk.weights)
        first = slopes(utility, theta, chunk.rows, utility.varying)
        available = chunk.rows.available & chunk.real[:, None]
        values = jnp.concatenate([first.utilities[None], first.dense])
        values = stages.relative_to_chosen(values, available, chunk.chosen)
        values = values.at[0].set(jnp.where(available, values[0], -jnp.inf))
        before = np.arange(values.shape[-1] - 1)[None, None] < chunk.chosen[None, :, None]
        others = jnp.where(before, values[..., :-1], values[..., 1:])
        others = others.reshape(len(values), segments, -1, others.shape[-1]).transpose(1, 3, 2, 0)

        self.random = np.searchsorted(utility.entries(utility.varying), mixed.random)
        self.means, self.jacobian = others[..., 0], others[..., 1:]
        self.loadings = (
            self.jacobian[..., self.random] * theta[-len(self.random) :][None, None, None]
        )
        self.paired = self.means.shape[1] <= _FEW

    def derivatives(self, z: jax.Array) -> tuple[jax.Array, jax.Array, Callable[[jax.Array], Any]]:
        """Each draw's log-likelihood and score, and the sums that the information needs."""
        utilities = self.means[..., None] + jnp.einsum("qjsk,qkr->qjsr", self.loadings, z)
        peak = jnp.maximum(self._across(jnp.maximum, utilities), 0.0)
        odds = jnp.exp(utilities - peak[:, None])
        denominators = jnp.exp(-peak) + self._across(jnp.add, odds)
        loglik = -jnp.log(denominators.prod(axis=1)) - peak.sum(axis=1)
        p = odds * (1 / denominators)[:, None]
        scores = self._with_deviations(-jnp.einsum("qjsk,qjsr->qkr", self.jacobian, p), z)

        def moments(weights: jax.Array) -> Any:
            terms = jnp.concatenate([jnp.ones_like(z[:, :1]), z], axis=1)
            powers = _pair_products(terms, terms * weights[:, None])
            if self.paired:
                left, right = np.triu_indices(p.shape[1])
                pairs = zip(left.tolist(), right.tolist(), strict=True)
                spread = jnp.stack([p[:, i] * ((i == j) - p[:, j]) for i, j in pairs], axis=1)
                return jnp.einsum("qjsr,qmr->qjsm", spread, powers), None
            mean = jnp.einsum("qjsk,qjsr->qskr", self.jacobian, p)
            mean = self._with_deviations(mean * jnp.sqrt(weights)[:, None, None], z[:, None])
            return jnp.einsum("qjsr,qmr->qjsm", p, powers), jnp.einsum("qskr,qslr->qkl", mean, mean)

        return loglik, scores, moments

    def information(self, moments: Any) -> jax.Array:
        sums, outer = moments
        if not self.paired:
            return self._contract(self.jacobian, self.jacobian, sums) - outer.sum(axis=0)
        left, right = np.triu_indices(self.jacobian.shape[1])
        once = np.where(left == right, 0.5, 1.0)[None, :, None, None]
        half = self._contract(self.jacobian[:, left] * once, self.jacobian[:, right], sums)
        return half + half.T

    def _across(self, operation: Any, values: jax.Array) -> jax.Array:
        """Combine the alternatives. Written out, a few of them fuse with their neighbours."""
        if self.paired:
            return reduce(operation, jnp.unstack(values, axis=1))
        return operation.reduce(values, axis=1)

    def _with_deviations(self, by_mean: jax.Array, z: jax.Array) -> jax.Array:
        """Derivatives in the means, followed by those in the standard deviations."""
        return jnp.concatenate([by_mean, by_mean[..., self.random, :] * z], axis=-2)

    def _contract(self, left: jax.Array, right: jax.Array, sums: jax.Array) -> jax.Array:
        left, right, sums = (a.reshape(-1, a.shape[-1]) for a in (left, right, sums))
        size = len(self.random) + 1
        pair = np.zeros((size, size), int)
        pair[np.triu_indices(size)] = np.arange(sums.shape[1])
        pair = np.maximum(pair, pair.T)
        random_left, random_right = left[:, self.random], right[:, self.random]
        by_z = sums[:, 1:size]
        both = (random_left[:, :, None] * random_right[:, None] * sums[:, pair[1:, 1:]]).sum(axis=0)
        top = left.T @ jnp.concatenate([right * sums[:, :1], random_right * by_z], axis=1)
        return jnp.concatenate(
            [top, jnp.concatenate([(random_left * by_z).T @ right, both], axis=1)]
        )


def _pair_products(left: jax.Array, right: jax.Array) -> jax.Array:
    """Products along axis 1, for the pairs of an upper triangle."""
    return jnp.concatenate(
        [left[:, i:] * right[:, i : i + 1] for i in range(left.shape[1])], axis=1
    )
