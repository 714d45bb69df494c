"""Each person's log-likelihood at their own tastes, in every chain.

A taste's *latent* value is the normal before any transform. For a taste with a shape of its own,
such as a triangular one, it is a normal of about the same width, whose z is then shaped.
"""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from jaxchoice.likelihood.mixtures.simulated import Mixture
from jaxchoice.sampling.person_data import Persons
from jaxchoice.specification.distributions import Distribution
from jaxchoice.specification.utility import Row

if TYPE_CHECKING:
    from jax.numpy import BinaryUfunc
    from jaxtyping import Array, Float

    Utilities = Float[Array, "chains slots situations segments"]
    Columns = Float[Array, "columns slots situations segments"]
    ByColumn = Float[Array, "chains columns segments"]

_WRITTEN_OUT = 32


def loglik(
    mixture: Mixture,
    theta: Float[Array, "chains theta"],
    latent: Float[Array, "chains tastes persons"],
    traits: Float[Array, "traits persons"],
    chunk: Persons,
) -> Float[Array, "chains persons"]:
    moving = _moving(mixture, theta, latent, traits)
    if chunk.owners is not None:
        moving = moving[..., chunk.owners]
    if chunk.offset is None:
        values = _of_family(mixture, theta, _utilities(mixture, theta, moving, chunk), chunk)
    else:
        utility = mixture.mixed.utility
        coefficients = _among(utility.entries(utility.varying), mixture, theta, moving)
        utilities = chunk.offset[None] + _product(chunk.columns, coefficients)
        is_logit = chunk.outcome is None
        values = _logit(utilities) if is_logit else _of_family(mixture, theta, utilities, chunk)
    if chunk.owners is None:
        return values
    return jnp.zeros_like(values).at[:, chunk.owners].add(values)


def stretch(distribution: Distribution) -> Array | float:
    """How much of the taste, for a spread of 1, goes with one unit of z."""
    if not distribution.has_shape:
        return 1.0
    # By its range, as a shape that turns back may end about where it began.
    values = distribution.shaped(jnp.linspace(-1.5, 1.5, 7))
    slope = jnp.where(values[-1] < values[0], -1, 1) * jnp.ptp(values) / 3
    return jnp.where(slope == 0, 1.0, slope)


def _moving(mixture: Mixture, theta: Array, latent: Array, traits: Array) -> Array:
    """The coefficients that differ between persons: (chains, coefficients, persons)."""
    mixed, count = mixture.mixed, latent.shape[1]
    if not (mixed.transformed or mixed.has_shape):
        return latent

    def read(place: int) -> Array:
        return theta[:, place, None]

    values = {}
    for k, (place, distribution, terms) in enumerate(mixed.tastes):
        value, spread = latent[:, k], read(next(i for i, variate in terms if variate == k))
        if distribution.has_shape:
            shifts = (read(i) * traits[None, j - count] for i, j in terms if j >= count)
            mean, width = sum(shifts, read(place)), spread * stretch(distribution)
            value = mean + spread * distribution.shaped((value - mean) / jnp.where(width, width, 1))
        values[place] = distribution.transformed(value, spread)
    rows = mixed.priced(read, values).values()
    return jnp.stack([jnp.broadcast_to(row, latent[:, 0].shape) for row in rows], axis=1)


def _among(places: np.ndarray, mixture: Mixture, theta: Array, moving: Array) -> Array:
    """The coefficients at some places, with those that persons share repeated for each."""
    rows = {place: row for row, place in enumerate(mixture.mixed.moving)}
    if places.tolist() == list(rows):
        return moving
    shared = jnp.broadcast_to(theta[..., None], (*theta.shape, moving.shape[-1]))
    each = [moving[:, rows[i]] if i in rows else shared[:, i] for i in places.tolist()]
    return jnp.stack(each, axis=1)


def _utilities(mixture: Mixture, theta: Array, moving: Array, chunk: Persons) -> Utilities:
    utility, places = mixture.mixed.utility, np.array(mixture.mixed.moving)
    spans = [np.arange(group.start, group.start + group.size) for group in utility.groups]

    def of_segment(theta: Array, moving: Array, rows: Row) -> Array:
        params = utility.unpack(theta)
        for i, span in enumerate(spans):
            if (matches := span[:, None] == places[None]).any():
                values = jnp.where(matches.any(axis=1), moving[matches.argmax(axis=1)], theta[span])
                params[i] = values.reshape(utility.groups[i].shape)
        return jax.vmap(lambda row: utility(params, row), -1, -1)(rows)

    each = jax.vmap(jax.vmap(of_segment, (None, -1, -1), -1), (0, 0, None))
    return each(theta, moving, Row(chunk.columns, chunk.available, chunk.codes))


def _of_family(mixture: Mixture, theta: Array, utilities: Utilities, chunk: Persons) -> Array:
    assert chunk.real is not None and chunk.available is not None
    axes = -1, -1, -1, None
    each = jax.vmap(jax.vmap(mixture.family.log_likelihood, axes, -1), axes, -1)
    params = jax.vmap(mixture.family_params)(theta)
    values = jax.vmap(each, (0, None, None, 0))(utilities, chunk.available, chunk.outcome, params)
    return across(jnp.add, jnp.where(chunk.real[None], values, 0.0), 1)


def across(operation: BinaryUfunc, values: Array, axis: int) -> Array:
    """Written out, the steps vectorise over persons, which a reduction does not."""
    if values.shape[axis] <= _WRITTEN_OUT:
        return reduce(operation, jnp.unstack(values, axis=axis))
    return operation.reduce(values, axis=axis)


def combined(vectors: Array, weights: Array, axis: int = 0) -> Array:
    """For each person, a sum of the ``vectors`` along an axis, at (chains, terms, persons)."""
    spread = weights.reshape(*weights.shape[:2], *[1] * (vectors.ndim - 2), -1)
    pairs = zip(jnp.unstack(vectors[None], axis=axis + 1), jnp.unstack(spread, axis=1), strict=True)
    return reduce(jnp.add, (vector * weight for vector, weight in pairs))


@jax.custom_vjp
def _product(columns: Columns, coefficients: ByColumn) -> Utilities:
    return combined(columns, coefficients)


def _product_pulled(columns: Columns, residuals: Utilities) -> tuple[None, ByColumn]:
    """Slices are multiplied, as the whole product would be stored, and outgrow the cache."""
    by_slot = zip(jnp.unstack(columns, axis=1), jnp.unstack(residuals, axis=1), strict=True)
    products = (column[None] * residual[:, None] for column, residual in by_slot)
    return None, across(jnp.add, reduce(jnp.add, products), 2)


_product.defvjp(lambda columns, values: (combined(columns, values), columns), _product_pulled)


def _logit_and_shares(utilities: Utilities) -> tuple[Array, Utilities]:
    """It overflows only at a likelihood below 1e-308, where a move is rejected anyway."""
    odds = jnp.exp(utilities)
    totals = 1 + across(jnp.add, odds, 1)
    return -jnp.log(across(jnp.multiply, totals, 1)), odds * (1 / totals)[:, None]


@jax.custom_vjp
def _logit(utilities: Utilities) -> Float[Array, "chains segments"]:
    return _logit_and_shares(utilities)[0]


_logit.defvjp(_logit_and_shares, lambda shares, weights: (-shares * weights[:, None, None],))
