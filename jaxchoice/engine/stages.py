r"""The exact Hessian of a log-likelihood, taken in two stages and joined by the chain rule.

With utilities :math:`V(\theta)`, Jacobian :math:`D`, and a log-probability :math:`\ell(V)` whose
gradient is :math:`r`,

.. math:: \nabla^2 = D' \, \nabla^2 \ell \, D + \sum_j r_j \nabla^2 V_j .

The first term is a matrix product. The second is zero for a linear utility, and otherwise has
rows only for the parameters that make it curved.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchoice.engine.jacobian import linearize
from jaxchoice.families.base import Family

Params = Sequence[jax.Array]
# Applies a function of one row to every row. The rows land on the results' second-last axis.
Over = Callable[[Callable[[Any], Any]], Any]


class Slopes(NamedTuple):
    """The first stage: utilities, and their derivatives in the parameters."""

    utilities: jax.Array  # (rows, slots)
    dense: jax.Array  # (entries, rows, slots)
    diagonal: jax.Array  # (groups, rows, slots): the slope of each slot in its own parameter


def slopes(
    utility: Callable[[Params, Any], jax.Array],
    params: Params,
    over: Over,
    dense: Sequence[int],
    diagonal: Sequence[int] = (),
) -> Slopes:
    groups = [*dense, *diagonal]

    def one(row: Any) -> Slopes:
        value, push = linearize(
            lambda *moved: utility(_replace(params, groups, moved), row),
            *(params[i] for i in groups),
        )

        def each_entry(index: int, param: jax.Array) -> jax.Array:
            if not param.shape:
                return push(index, jnp.ones(()))[None]
            basis: Any = np.eye(param.size).reshape(-1, *param.shape)
            return jax.vmap(partial(push, index))(basis)

        def stack(parts: list[jax.Array]) -> jax.Array:
            return jnp.concatenate(parts) if parts else jnp.zeros((0, len(value)))

        own = enumerate(diagonal, len(dense))
        return Slopes(
            value,
            stack([each_entry(index, params[i]) for index, i in enumerate(dense)]),
            stack([push(index, jnp.ones(params[i].shape))[None] for index, i in own]),
        )

    return over(one)


def relative_to_chosen(values: jax.Array, available: jax.Array, chosen: jax.Array) -> jax.Array:
    """Only differences matter, and taking them first keeps large common offsets harmless."""
    index = chosen.reshape((1,) * (values.ndim - 2) + (-1, 1))
    own = jnp.take_along_axis(values, index, axis=-1, mode="promise_in_bounds")
    return jnp.where(available, values - own, 0.0)


class Response(NamedTuple):
    """The second stage: the log-probability, and its derivatives in the utilities."""

    loglik: jax.Array  # (rows,)
    residuals: jax.Array  # (rows, slots)
    jacobian: jax.Array  # (entries, rows, slots)
    bent: jax.Array  # the Hessian in the utilities, times the Jacobian

    @property
    def scores(self) -> jax.Array:
        return (self.jacobian * self.residuals).sum(axis=-1)

    def information(self, weights: jax.Array) -> jax.Array:
        flat = len(self.jacobian), self.residuals.size
        return -self.jacobian.reshape(flat) @ (self.bent * weights[None, :, None]).reshape(flat).T


def response(family: Family, first: Slopes, available: jax.Array, chosen: jax.Array) -> Response:
    def summed(utilities: jax.Array) -> tuple[jax.Array, jax.Array]:
        loglik = jax.vmap(family.log_likelihood)(utilities, available, chosen)
        return loglik.sum(), loglik

    residuals, bend, loglik = jax.linearize(
        jax.grad(summed, has_aux=True), first.utilities, has_aux=True
    )
    jacobian = relative_to_chosen(first.dense, available, chosen)
    return Response(loglik, residuals, jacobian, jax.vmap(bend)(jacobian))


def curvature(
    utility: Callable[[Params, Any], jax.Array],
    params: Params,
    over: Over,
    groups: Sequence[int],
    curved: Sequence[int],
    residuals: jax.Array,
) -> jax.Array:
    """The second term of the Hessian, over the entries of ``groups``, at weighted residuals."""

    def weighted(at: Params, moved: Params) -> jax.Array:
        return (over(partial(utility, _replace(at, groups, moved))) * residuals).sum()

    def gradient(bending: Params) -> jax.Array:
        at = _replace(params, curved, bending)
        parts = jax.grad(weighted, argnums=1)(at, [at[i] for i in groups])
        return jnp.concatenate([part.ravel() for part in parts])

    parts = jax.jacfwd(gradient)([params[i] for i in curved])
    columns = jnp.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)

    owner = np.repeat(groups, [params[i].size for i in groups])
    places = np.concatenate([np.flatnonzero(owner == i) for i in curved])
    # Columns and rows overlap where both parameters are curved, so halve those.
    half = (columns * np.where(np.isin(owner, curved), 0.5, 1.0)[:, None]) @ np.eye(len(owner))[
        places
    ]
    return half + half.T


def _replace(params: Params, groups: Sequence[int], values: Params) -> list[jax.Array]:
    new = dict(zip(groups, values, strict=True))
    return [new.get(i, value) for i, value in enumerate(params)]
