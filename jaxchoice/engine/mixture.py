r"""The simulated likelihood of a mixed logit. A unit is a person.

With posterior weights :math:`w_r` over a person's draws, and each draw's score :math:`g_r` and
Hessian :math:`H_r`, the person's score is :math:`s = \sum_r w_r g_r` and Hessian is
:math:`\sum_r w_r (H_r + g_r g_r') - s s'`. Draws come in batches, and the sums are rescaled as
the largest likelihood so far grows, so nothing underflows and nothing is stored by draw.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchoice.engine.layout import Chunk, chunk_builder, panel_layout, power_of_two, segment_length
from jaxchoice.engine.likelihood import Likelihood, Shared, by_unit
from jaxchoice.engine.mixture_general import GeneralStage
from jaxchoice.engine.mixture_linear import LinearStage
from jaxchoice.engine.objective import Objective, Part
from jaxchoice.engine.reducer import Blocks
from jaxchoice.families.logit import log_probabilities
from jaxchoice.spec.draws import Sampler, normal_quantile
from jaxchoice.spec.mixing import MixedUtility
from jaxchoice.spec.parameters import Parameters
from jaxchoice.spec.utility import Design

_CHUNK_CELLS = 2**14  # utilities, over one batch of draws
_BLOCK_CELLS = 2**24


class Draws(NamedTuple):
    """The tables that all persons share."""

    points: Any
    log_weights: Any  # (batches, batch size); -inf for padding
    batches: Any  # how many to use

    @classmethod
    def plain(cls, sampler: Sampler, dimensions: int, count: int, batch_size: int) -> Draws:
        batches = -(-count // batch_size)
        log_weights = np.where(np.arange(batches * batch_size) < count, -np.log(count), -np.inf)
        points = sampler.table(dimensions, batches, batch_size)
        return cls(points, log_weights.reshape(batches, batch_size), np.uint32(batches))

    def warm_up_batches(self) -> list[int]:
        """How many batches the early steps use, from fewest to most."""
        return [count for count in (1, 8, 64, 512) if 3 * count <= self.batches]

    def first(self, batches: int) -> Draws:
        """Fewer draws, in arrays of the same shape."""
        mass = np.exp(self.log_weights[:batches]).sum()
        return Draws(self.points, self.log_weights - np.log(mass), np.uint32(batches))


@dataclass(frozen=True)
class Mixture(Likelihood):
    mixed: MixedUtility
    sampler: Sampler

    @property
    def entries(self) -> np.ndarray:
        return self.mixed.entries

    def on(
        self,
        design: Design,
        parameters: Parameters,
        weights: np.ndarray,
        lengths: np.ndarray,
        keys: np.ndarray,
        draws: int,
    ) -> Objective:
        """This likelihood on some persons, who have ``lengths`` situations each."""
        length = segment_length(lengths)
        cells = length * design.survey.sets.width * (len(self.entries) if self.mixed.curved else 1)
        longest = cells * math.ceil(lengths.max() / length)
        batch_size = min(128 if longest <= 2048 else 32, power_of_two(draws))
        layout = panel_layout(lengths, length, power_of_two(_CHUNK_CELLS / (cells * batch_size)))
        most = power_of_two(_BLOCK_CELLS / (layout.units.shape[1] * cells * draws))
        build = chunk_builder(design.survey.sets, design.all_columns, layout, weights, keys)
        blocks = Blocks(layout.units, build, most)
        tables = Draws.plain(self.sampler, len(self.mixed.random), draws, batch_size)
        return Objective((Part(self, layout, blocks),), parameters, tables)

    def contributions(self, shared: Shared, chunk: Chunk) -> jax.Array:
        theta, draws = shared
        stage = GeneralStage(self.mixed, theta, chunk)

        @jax.checkpoint  # or reverse mode would store every draw
        def add(total: jax.Array, batch: jax.Array) -> tuple[jax.Array, None]:
            values = by_unit(stage.loglik(self._normals(draws, chunk, batch)), chunk)
            values += jnp.asarray(draws.log_weights)[batch][None]
            return jnp.logaddexp(total, jax.nn.logsumexp(values, axis=1)), None

        start = jnp.full(chunk.weights.shape, np.finfo(float).min)
        return jax.lax.scan(add, start, jnp.arange(len(draws.log_weights)))[0]

    def probabilities(self, shared: Shared, chunk: Chunk) -> tuple[Any, jax.Array]:
        theta, draws = shared
        stage = GeneralStage(self.mixed, theta, chunk)
        available = chunk.rows.available
        by_draw = jax.vmap(jax.vmap(log_probabilities, (0, None)))

        @jax.checkpoint
        def add(batch: jax.Array, total: jax.Array) -> jax.Array:
            values = by_draw(stage.utilities(self._normals(draws, chunk, batch)), available)
            values += jnp.asarray(draws.log_weights)[batch][None, :, None]
            return total + jnp.exp(values).sum(axis=1)

        return (), jax.lax.fori_loop(0, len(draws.log_weights), add, jnp.zeros(available.shape))

    def derivatives(self, shared: Shared, chunk: Chunk) -> tuple[Any, jax.Array]:
        theta, draws = shared
        stage = (GeneralStage if self.mixed.curved else LinearStage)(self.mixed, theta, chunk)

        @jax.jit
        def terms(batch: jax.Array, peak: jax.Array) -> Any:
            loglik, scores, moments = stage.derivatives(self._normals(draws, chunk, batch))
            loglik = by_unit(loglik, chunk) + draws.log_weights[batch][None]
            peak = jnp.maximum(peak, loglik.max(axis=1))
            weights = jnp.exp(loglik - peak[:, None])
            # With a line of ones, one product gives the mass, the mean and the second moment.
            scores = jnp.concatenate([jnp.ones_like(weights)[:, None], by_unit(scores, chunk)], 1)
            products = jnp.einsum("upr,uqr->upq", scores * weights[:, None], scores)
            return peak, products, moments(_by_segment(weights, chunk))

        def add(batch: jax.Array, state: Any) -> Any:
            peak, products, moments = terms(batch, state[0])
            shrink = jnp.exp(state[0] - peak)
            products += _scaled(state[1], shrink)
            earlier = _scaled(state[2], _by_segment(shrink, chunk))
            return peak, products, jax.tree.map(jnp.add, moments, earlier)

        lowest = jnp.full(chunk.weights.shape, np.finfo(float).min, float)
        sums = jax.tree.map(jnp.zeros_like, terms.eval_shape(np.uint32(0), lowest)[1:])
        peak, products, moments = jax.lax.fori_loop(
            np.uint32(0), draws.batches, add, (lowest, *sums)
        )

        mass, weights = products[:, 0, 0], chunk.weights
        scores = products[:, 0, 1:].T / mass[None]
        information = (
            stage.information(_scaled(moments, _by_segment(weights / mass, chunk)))
            - jnp.tensordot(weights / mass, products[:, 1:, 1:], 1)
            + (scores * weights[None]) @ scores.T
        )
        return ((peak + jnp.log(mass)) @ weights, scores @ weights, information), scores

    def _normals(self, draws: Draws, chunk: Chunk, batch: jax.Array) -> jax.Array:
        """Shape (segments, dimensions, draws)."""
        size = draws.log_weights.shape[1]
        return normal_quantile(self.sampler.uniforms(draws.points, chunk.keys, batch, size))


def _by_segment(values: jax.Array, chunk: Chunk) -> jax.Array:
    return values if chunk.owners is None else values[chunk.owners]


def _scaled(tree: Any, factors: jax.Array) -> Any:
    return jax.tree.map(lambda a: a * jnp.expand_dims(factors, range(1, a.ndim)), tree)
