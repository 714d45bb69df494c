"""The likelihood of a family whose probabilities have a closed form. A unit is a situation."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchoice.engine import stages
from jaxchoice.engine.layout import Chunk, chunk_builder, power_of_two, situation_layout
from jaxchoice.engine.likelihood import ROW_AXES, Likelihood, Shared
from jaxchoice.engine.objective import Objective
from jaxchoice.engine.reducer import Blocks
from jaxchoice.families.base import Family
from jaxchoice.spec.parameters import Parameters
from jaxchoice.spec.utility import Design, Utility

_CHUNK_CELLS = 2**15  # of the Jacobian: a chunk's temporaries stay in the processor's cache
_BLOCK_CELLS = 2**21
_FEW_ENTRIES = 16  # up to here, treating per-alternative parameters apart is not worth compiling


@dataclass(frozen=True)
class ClosedForm(Likelihood):
    utility: Utility
    family: Family

    @property
    def diagonal(self) -> tuple[int, ...]:
        groups = self.utility.diagonal
        many = len(self.utility.entries(groups)) > _FEW_ENTRIES
        return groups if many and self.family.curvature else ()

    @property
    def dense(self) -> tuple[int, ...]:
        diagonal = self.diagonal
        return tuple(i for i in self.utility.varying if i not in diagonal)

    @property
    def entries(self) -> np.ndarray:
        return self.utility.entries(self.dense + self.diagonal)

    def on(self, design: Design, parameters: Parameters, weights: np.ndarray) -> Objective:
        """This likelihood on some data."""
        width = design.survey.sets.width
        entries = len(self.entries)
        cells = width * max(4, len(self.utility.entries(self.dense)) + len(self.diagonal))
        # Every chunk adds to the whole Hessian, so it must bring enough work to pay for that.
        rows = min(entries, 256) if self.diagonal else 4 * entries / width
        per_chunk = power_of_two(max(_CHUNK_CELLS / cells / 1.5, rows, 4))
        most = power_of_two(_BLOCK_CELLS / (per_chunk * max(cells, entries)) / 1.5)
        layout = situation_layout(len(design.survey), per_chunk)
        blocks = Blocks(layout.units, chunk_builder(design, layout, weights), most)
        return Objective(self, parameters, layout, blocks)

    def loglik(self, shared: Shared, chunk: Chunk) -> jax.Array:
        outcome = chunk.rows.available, chunk.chosen
        values = jax.vmap(self.family.log_likelihood)(self._utilities(shared, chunk), *outcome)
        return values @ chunk.weights

    def probabilities(self, shared: Shared, chunk: Chunk) -> tuple[Any, jax.Array]:
        utilities = self._utilities(shared, chunk)
        return (), jnp.exp(jax.vmap(self.family.log_probabilities)(utilities, chunk.rows.available))

    def derivatives(self, shared: Shared, chunk: Chunk) -> tuple[Any, jax.Array]:
        params, weights = self.utility.unpack(shared[0]), chunk.weights

        def over(function: Any) -> Any:
            return jax.vmap(function, (ROW_AXES,), -2)(chunk.rows)

        first = stages.slopes(self.utility, params, over, self.dense, self.diagonal)
        second = stages.response(self.family, first, chunk.rows.available, chunk.chosen)
        scores, information = second.scores, second.information(weights)
        if self.diagonal:
            own_scores, cross, own = self._per_alternative(first, second, chunk)
            scores = jnp.concatenate([scores, own_scores])
            information = jnp.block([[information, cross], [cross.T, own]])
        if curved := self.utility.curved:
            groups, residuals = self.dense + self.diagonal, second.residuals * weights[:, None]
            information -= stages.curvature(self.utility, params, over, groups, curved, residuals)
        return (second.loglik @ weights, scores @ weights, information), scores

    def _utilities(self, shared: Shared, chunk: Chunk) -> jax.Array:
        params = self.utility.unpack(shared[0])
        return jax.vmap(partial(self.utility, params), (ROW_AXES,))(chunk.rows)

    def _per_alternative(
        self, first: stages.Slopes, second: stages.Response, chunk: Chunk
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Scores and information of the diagonal groups, without their mostly empty Jacobian."""
        assert self.family.curvature is not None
        codes, weights = chunk.rows.codes, chunk.weights[:, None]
        slopes = jnp.where(chunk.rows.available, first.diagonal, 0.0)
        groups, size = len(slopes), len(weights)
        count = self.utility.groups[self.diagonal[0]].size
        entries = groups * count
        spike, factor = jax.vmap(self.family.curvature)(first.utilities, chunk.rows.available)
        factor = slopes * (factor * jnp.sqrt(weights))[None]

        def by_alternative(values: jax.Array) -> jax.Array:
            """Products with each group's slopes, summed over situations."""
            if codes is None:
                return jnp.einsum("knj,gnj->kgj", values, slopes)
            sums = jnp.zeros((len(values), groups, count))
            return sums.at[:, :, codes].add(values[:, None] * slopes[None])

        scores = slopes * second.residuals[None]
        if codes is None:
            flat = factor.swapaxes(1, 2).reshape(entries, size)
            outer = (flat @ flat.T).reshape(groups, count, groups, count)
        else:
            scores = (
                jnp.zeros((groups, size, count)).at[:, np.arange(size)[:, None], codes].add(scores)
            )
            outer = jnp.zeros((groups, count, groups, count))
            outer = outer.at[:, codes[:, :, None], :, codes[:, None, :]].add(
                jnp.einsum("gni,hnj->nijgh", factor, factor)
            )
        same = by_alternative(slopes * (spike * weights)[None]).swapaxes(1, 2)
        own = jnp.where(jnp.eye(count, dtype=bool)[None, :, None, :], same[..., None], 0.0) - outer
        cross = -by_alternative(second.bent * weights[None])
        return (
            scores.swapaxes(1, 2).reshape(entries, size),
            cross.reshape(len(cross), entries),
            own.reshape(entries, entries),
        )
