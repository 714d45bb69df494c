"""Sums for each of any number of groups of situations, in one pass.

The groups share the axis of the points in the parameters, with the points running fastest. So
whatever turns sums into figures does so for all the groups at once.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchoice.effects.sums import Kernels, Sums
from jaxchoice.engine.blocks import Blocks
from jaxchoice.engine.layout import Chunk
from jaxchoice.engine.persons import by_situation
from jaxchoice.engine.reducer import sweep
from jaxchoice.inference.quantities import Quantities
from jaxchoice.specification.utility import Row

if TYPE_CHECKING:
    from jaxtyping import Array, Float, PyTree


class Groups(NamedTuple):
    codes: np.ndarray  # of the situations
    labels: Sequence[Hashable]

    def totals(self, values: np.ndarray) -> np.ndarray:
        """From a row for each situation, a row for each group."""
        return _totals(self.codes, len(self.labels), values)

    def listed(self, figures: Quantities, present: np.ndarray, by: Hashable) -> Quantities:
        """A run of rows for each group, with the figures that ``present`` marks for it."""
        inner = [key if len(figures.levels) > 1 else (key,) for key in figures.keys]
        keys = [(label, *key) for label in self.labels for key in inner]

        def evaluate(thetas: np.ndarray, gradients: bool) -> np.ndarray:
            folded = figures.evaluate(thetas, gradients)
            apart = folded.reshape(len(inner), len(self.labels), len(thetas), -1)
            return apart.swapaxes(0, 1)[present]

        return Quantities(list(compress(keys, present.ravel())), [by, *figures.levels], evaluate)


@dataclass(frozen=True)
class EachSituation:
    kernels: Kernels

    def sums(
        self, shared: PyTree, chunk: Chunk
    ) -> tuple[PyTree[Array], Float[Array, "situations values"]]:
        """The chunk's sums, which show their shapes, and each situation's part of them."""
        each = jax.vmap(lambda single: self.kernels.sums(shared, single)[0])(_singles(chunk))
        rows = [leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(each)]
        return jax.tree.map(lambda leaf: leaf.sum(axis=0), each), jnp.concatenate(rows, axis=1)


@dataclass(frozen=True, kw_only=True)
class GroupSums(Sums):
    groups: Groups

    def __call__(self, thetas: np.ndarray, gradients: bool) -> PyTree[np.ndarray]:
        apart = super().__call__(thetas, gradients)
        return jax.tree.map(lambda a: a.reshape(*a.shape[:-3], -1, a.shape[-1]), apart)

    def _spread_draws(self, of_replicates: bool) -> int:
        """A small group has few units whose errors could cancel, so none takes fewer draws."""
        return super()._spread_draws(of_replicates=False)

    def _pass(self, kernels: Kernels, blocks: Blocks, shared: PyTree) -> PyTree[np.ndarray]:
        """With a last axis for the groups."""
        count, totals, shapes = len(self.groups.labels), np.empty(0), None
        for shapes, values, layout in sweep(EachSituation(kernels).sums, blocks, shared):  # noqa: B007
            situations = layout.situations.ravel()
            real = situations >= 0
            values = values.reshape(-1, values.shape[-1])[: len(real)]
            totals = totals if totals.size else np.zeros((count, values.shape[1]))
            real_situations = situations[real]
            groups = self.groups.codes[real_situations]
            present, codes = np.unique(groups, return_inverse=True)
            totals[present] += _totals(codes, len(present), values if real.all() else values[real])
        leaves, tree = jax.tree.flatten(shapes)
        parts = np.split(totals.T, np.cumsum([leaf.size for leaf in leaves])[:-1])
        pairs = zip(parts, leaves, strict=True)
        return jax.tree.unflatten(tree, [part.reshape(*leaf.shape, count) for part, leaf in pairs])


def _totals(codes: np.ndarray, count: int, values: np.ndarray) -> np.ndarray:
    from scipy.sparse import csc_array

    size = len(codes)
    return np.asarray(
        csc_array((np.ones(size), codes, np.arange(size + 1)), (count, size)) @ values
    )


def _singles(chunk: Chunk) -> Chunk:
    """Along a first axis, each situation as a chunk of its own, with its unit's draws."""
    columns, available, codes = chunk.rows
    singles = chunk._replace(
        rows=Row(None, available, codes),
        weights=by_situation(chunk.weights, chunk),
        units=by_situation(chunk.units, chunk),
        owners=None,
    )
    singles = jax.tree.map(lambda values: values[:, None], singles)
    return singles._replace(rows=singles.rows._replace(columns=columns.swapaxes(0, 1)[:, :, None]))
