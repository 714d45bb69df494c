"""The two compiled passes of a hierarchical model, each over one block of persons.

A person's latent tastes are ``loadings`` times their *features*: first their residuals, which the
chains move, and then their known values, which are their evidence, a 1, and their traits.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp

from jaxchoice.likelihood.mixtures.simulated import Mixture
from jaxchoice.sampling.person_data import Persons
from jaxchoice.sampling.person_likelihood import across, combined, loglik

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int

    Loadings = Float[Array, "strata chains tastes features"]
    Known = Float[Array, "chunks known persons"]
    Residuals = Float[Array, "chunks chains tastes persons"]
    # The log-likelihood's slopes in the latent tastes, its value, and the momenta.
    Remembered = Float[Array, "chunks chains 2*tastes+1 persons"]

_PERSISTENCE = 0.4  # of momenta between moves, which counters the population's drag
_SHORT = 1 / 16  # the share of short steps. They free a person who strayed to where others fail


class Tuning(NamedTuple):
    factors: Float[Array, "chunks tastes tastes persons"]  # roots of the residuals' covariances
    kicks: Float[Array, "chunks persons"]  # the tangent of half the angle of a step


class Moved(NamedTuple):
    residuals: Residuals
    remembered: Remembered
    chances: Float[Array, "chunks chains persons"]  # of accepting
    # The residuals, the slopes and the log-likelihood, times the features, summed over persons.
    sums: Float[Array, "strata chains 2*tastes+1 features"]


def slopes(
    mixture: Mixture,
    theta: Float[Array, "chains theta"],
    loadings: Loadings,
    block: Persons,
    known: Known,
    residuals: Residuals,
) -> tuple[Float[Array, " chains"], Float[Array, "chains theta"], Loadings]:
    """The log-likelihood, and its gradients in the shared parameters and in the loadings."""
    count = residuals.shape[2]

    def add(sums: tuple[Array, Array, Array], given: tuple[Persons, Array, Array]) -> tuple:
        chunk, known, residuals = given
        features = _features(residuals, known)
        values, pull = jax.vjp(
            lambda at, latent: loglik(mixture, at, latent, known[count + 1 :], chunk),
            theta,
            loadings[chunk.stratum] @ features,
        )
        direct, by_latent = pull(jnp.ones_like(values))
        by_loading = sums[2].at[chunk.stratum].add(by_latent @ features.mT)
        return (sums[0] + values.sum(axis=1), sums[1] + direct, by_loading), None

    zeros = jnp.zeros(len(theta)), jnp.zeros_like(theta), jnp.zeros_like(loadings)
    return jax.lax.scan(add, zeros, (block, known, residuals))[0]


def moved(
    mixture: Mixture,
    theta: Float[Array, "chains theta"],
    matrices: Float[Array, "strata chains 2*tastes features"],
    course: Int[Array, " 2"],
    block: Persons,
    known: Known,
    residuals: Residuals,
    remembered: Remembered,
    tuning: Tuning,
    noise: Float[Array, "chunks tastes+2 chains persons"],
) -> Moved:
    """One Hamiltonian transition for each person, under a metric of their own.

    ``matrices`` stacks the loadings, and those that give the pull of the population's density.
    ``course`` has the number of steps, and a 1 if the remembered slopes are those of the start.
    ``noise`` is normal, but for its last two rows, which are uniform.
    """
    count, (steps, has_slopes) = residuals.shape[2], course

    def move(sums: Array, given: tuple[Persons, Array, Array, Array, Tuning, Array]) -> tuple:
        chunk, known, start, remembered, (factor, kick), noise = given
        both = matrices[chunk.stratum]
        first_fit, momentum = jnp.split(remembered, [count + 1], axis=1)
        fresh = math.sqrt(1 - _PERSISTENCE**2) * noise[:count].swapaxes(0, 1)
        jitter = noise[count, :, None]
        kick = kick[None, None] * jnp.minimum(0.8 * jitter / _SHORT, 0.8 + 0.4 * jitter)
        drift = 2 * kick / (1 + kick**2)  # the sine of the angle
        of_residuals, offsets = both[..., :count], both[..., count:] @ known[None]

        def fit_at(latent: Array) -> Array:
            values, back = jax.vjp(
                lambda at: loglik(mixture, theta, at, known[count + 1 :], chunk), latent
            )
            return jnp.concatenate([*back(jnp.ones_like(values)), values[:, None]], axis=1)

        def leap(i: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            position, momentum, first, _ = state
            position += jnp.where(i > 0, drift, 0.0) * combined(factor, momentum, axis=1)
            latent, pull = jnp.split(of_residuals @ position + offsets, 2, axis=1)
            fit = jax.lax.cond(i < has_slopes, lambda _: first_fit, fit_at, latent)
            force = combined(factor, of_residuals[:, :count].mT @ fit[:, :count] - pull)
            kicked = momentum + jnp.where((i == 0) | (i == steps), kick, 2 * kick) * force
            onward = jnp.where(i, kicked, -momentum)  # a move that is refused turns back
            twice = position * (pull + offsets[:, count:]) + onward**2
            energy = across(jnp.add, twice, 1) / 2 - fit[:, count]
            here = jnp.concatenate([position, fit, onward, energy[:, None]], axis=1)
            return position, kicked, jnp.where(i, first, here), here

        blank = jnp.zeros((len(start), 3 * count + 2, start.shape[2]))
        state = start, _PERSISTENCE * momentum + fresh, blank, blank
        first, last = jax.lax.fori_loop(0, steps + 1, leap, state)[2:]
        error = jnp.where(jnp.isnan(last[:, -1]), jnp.inf, last[:, -1] - first[:, -1])
        chances = jnp.exp(-jnp.maximum(error, 0))
        kept = jnp.where((noise[count + 1] < chances)[:, None], last, first)
        counted = kept[:, : 2 * count + 1] * chunk.counted[None, None]
        products = counted @ _features(kept[:, :count], known).mT
        return sums.at[chunk.stratum].add(products), (kept[:, :count], kept[:, count:-1], chances)

    zeros = jnp.zeros((*matrices.shape[:2], 2 * count + 1, matrices.shape[3]))
    each: tuple[Array, Array, Array]
    sums, each = jax.lax.scan(move, zeros, (block, known, residuals, remembered, tuning, noise))
    return Moved(*each, sums)


def _features(residuals: Array, known: Array) -> Float[Array, "chains features persons"]:
    repeated = jnp.broadcast_to(known, (len(residuals), *known.shape))
    return jnp.concatenate([residuals, repeated], axis=1)
