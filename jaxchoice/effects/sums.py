"""A measure summed over situations, with its gradient in the parameters.

Such a sum is an array whose last but one axis runs over points in the parameters. Its last holds
the value, and then any gradient. NumPy can add and index these as they are, and ``times`` and
``over`` apply the product and quotient rules.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from jaxchoice.effects.measures import Market, Measure
from jaxchoice.effects.view import Setting, Shape, View
from jaxchoice.engine.blocks import Blocks
from jaxchoice.engine.layout import Chunk, power_of_two
from jaxchoice.engine.reducer import sweep, total
from jaxchoice.engine.schedules import add
from jaxchoice.likelihood.kernels import Likelihood, Shared
from jaxchoice.likelihood.objective import Objective
from jaxchoice.specification.draws import MAX_DRAWS

if TYPE_CHECKING:
    from jaxtyping import Array, Float, PyTree

_POINTS = 32  # in one pass
_TANGENT_CELLS = 2**19  # a chunk's slopes are taken for so few parameters at a time
# The least draws for a unit and for all together. Errors of simulation cancel between the units.
_SPREAD_DRAWS = 32, 2**14  # for standard errors
_REPLICATE_DRAWS = 8, 2**13  # at each replicate, whose own sampling error is larger
_EFFECT_DRAWS = 256, 2**20  # for effects. Shares take all, and so equal the mean prediction
_FEW_SITUATIONS = 2048  # up to which 128 draws are cheap


@dataclass(frozen=True)
class Kernels:
    likelihood: Likelihood
    measure: Measure
    shape: Shape
    free: tuple[int, ...] = ()  # the entries of the flat vector that need derivatives

    def sums(
        self, shared: tuple[Array, object, Setting], chunk: Chunk
    ) -> tuple[PyTree[Array], None]:
        thetas, tables, settings = shared

        def at(setting: Setting) -> PyTree[Array]:
            return _each(lambda theta: self._with_gradient(theta, tables, setting, chunk), thetas)

        return at(settings) if settings is None else _each(at, settings), None

    def each(
        self, shared: Shared, chunk: Chunk
    ) -> tuple[tuple[()], Float[Array, "situations values"]]:
        """Nothing to sum, and a row for each situation."""
        values = self._value(*shared, None, chunk)
        return (), values.reshape(-1, values.shape[-1]).T

    def _value(
        self, theta: Array, tables: object, setting: PyTree[Array], chunk: Chunk
    ) -> PyTree[Array]:
        def add_up(function: Callable[[View], PyTree[Array]]) -> PyTree[Array]:
            return self.likelihood.over_cases(
                (theta, tables), chunk, lambda cases: function(View(cases, chunk, self.shape))
            )

        return self.measure.over_draws(add_up, chunk, setting)

    def _with_gradient(
        self, theta: Array, tables: object, setting: Setting, chunk: Chunk
    ) -> PyTree[Array]:
        """By reverse mode where the figures are few, and else by forward mode in rounds."""
        value = jax.jit(lambda at: self._value(at, tables, setting, chunk))
        if not self.free:
            return jax.tree.map(lambda a: a[None], value(theta))
        free, simulates = np.array(self.free), self.likelihood.simulates
        size = sum(leaf.size for leaf in jax.tree.leaves(value.eval_shape(theta)))
        if size < min(len(free), 64) and not simulates:
            values = value(theta)
            jacobian = jax.jacrev(value)(theta)
            gradients = jax.tree.map(lambda a: jnp.moveaxis(a[..., free], -1, 0), jacobian)
        else:
            cells = max(size, chunk.rows.available.size * (128 if simulates else 1))
            rounds = math.ceil(len(free) / max(1, _TANGENT_CELLS // cells))
            basis = np.eye(len(theta))[np.resize(free, (rounds, math.ceil(len(free) / rounds)))]
            push = jax.vmap(lambda tangent: jax.jvp(value, (theta,), (tangent,)), 0, (None, 0))
            values, gradients = _each(push, basis)
            values = jax.tree.map(lambda a: a[0], values)
            gradients = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[: len(free)], gradients)
        return jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), values, gradients)


@dataclass(frozen=True)
class Sums:
    """With ``settings``, each sum has a first axis for them."""

    objective: Objective
    measure: Measure
    shape: Shape
    settings: Setting | None
    units: int  # that the tables of draws are padded to
    all_draws: bool = False  # the tables are used as they are

    def __call__(self, thetas: np.ndarray, gradients: bool) -> PyTree[np.ndarray]:
        """In a simulated model, a figure's spread needs far fewer draws than the figure."""
        if self.all_draws or not self.objective.parts[0].likelihood.simulates:
            return self._run(thetas, gradients)
        draws = MAX_DRAWS if isinstance(self.measure, Market) else self._draws(*_EFFECT_DRAWS)
        if len(thetas) == 1 and not gradients:
            return self._run(thetas, False, draws)
        # Figures on few draws are shifted by their error at the estimates, which come last.
        anchor = thetas if len(thetas) == 1 else self.objective.parameters.values[None]
        points = thetas if len(thetas) == 1 else np.vstack([thetas, anchor])
        rough = self._run(points, gradients, self._spread_draws(of_replicates=len(thetas) > 1))

        def corrected(rough: np.ndarray, exact: np.ndarray) -> np.ndarray:
            at_anchor = rough[..., -1:, :1]
            correction = exact - at_anchor
            rough[..., :1] += correction
            return rough[..., : len(thetas), :]

        return jax.tree.map(corrected, rough, self._run(anchor, False, draws))

    def _spread_draws(self, of_replicates: bool) -> int:
        if of_replicates:
            return self._draws(*_REPLICATE_DRAWS)
        is_small = len(self.objective.parts[0].blocks.plan.sets) <= _FEW_SITUATIONS
        return max(self._draws(*_SPREAD_DRAWS), 128 * is_small)

    def _draws(self, each: int, together: int) -> int:
        return max(each, power_of_two(together / self.objective.units))

    def _run(
        self, thetas: np.ndarray, gradients: bool, draws: int = MAX_DRAWS
    ) -> PyTree[np.ndarray]:
        objective = self.objective
        size = 1 if gradients or len(thetas) == 1 else _POINTS
        free = tuple(objective.parameters.free.tolist()) if gradients else ()
        axis = int(self.settings is not None)

        def at(points: np.ndarray) -> PyTree[np.ndarray]:
            results = []
            for likelihood, blocks in objective.parts:
                if self.all_draws:
                    tables = likelihood.trim(objective.tables)
                else:
                    likelihood, tables = likelihood.fewer(objective.tables, draws, self.units)
                kernels = Kernels(likelihood, self.measure, self.shape, free)
                results.append(self._pass(kernels, blocks, (points, tables, self.settings)))
            return add(results)

        def joined(*parts: np.ndarray) -> np.ndarray:
            whole = np.moveaxis(np.concatenate(parts, axis), (axis, axis + 1), (-2, -1))
            return whole[..., : len(thetas), :]

        batches = np.resize(thetas, (math.ceil(len(thetas) / size), size, thetas.shape[1]))
        return jax.tree.map(joined, *map(at, batches))

    def _pass(self, kernels: Kernels, blocks: Blocks, shared: PyTree) -> PyTree[np.ndarray]:
        return total(sweep(kernels.sums, blocks, shared))


def as_sum(thetas: np.ndarray, free: np.ndarray, gradients: bool) -> np.ndarray:
    """The flat vector itself in the form of a sum."""
    result = np.zeros((*thetas.T.shape, 1 + gradients * len(free)))
    result[..., 0] = thetas.T
    if gradients:
        result[free, :, 1 + np.arange(len(free))] = 1
    return result


def times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    small, large = sorted((left, right), key=np.size)
    product = large * small[..., :1]
    # A coefficient has a slope in one parameter, and the table that it scales can be huge.
    moving = 1 + np.flatnonzero(small[..., 1:].any(axis=tuple(range(small.ndim - 1))))
    product[..., moving] += large[..., :1] * small[..., moving]
    return product


def over(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        ratio = top / bottom[..., :1]
        ratio[..., 1:] -= ratio[..., :1] * bottom[..., 1:] / bottom[..., :1]
    return ratio


def _each(function: Callable[..., PyTree[Array]], values: PyTree[Array]) -> PyTree[Array]:
    """``lax.map``, without the loop where there is one value."""
    if len(jax.tree.leaves(values)[0]) > 1:
        return jax.lax.map(function, values)
    return jax.tree.map(lambda a: a[None], function(jax.tree.map(lambda a: a[0], values)))
