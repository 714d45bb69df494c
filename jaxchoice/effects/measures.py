"""What effects add up over situations and draws, for any family.

Axes are d (variable), c (the alternative that is changed), i (outcome), n (situation) and r (draw).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from jaxchoice.effects.view import Direction, Setting, View, situation_weights
from jaxchoice.engine.layout import Chunk

if TYPE_CHECKING:
    from jaxtyping import Array, Float, PyTree

    from jaxchoice.effects.view import Slots, Values

    AddUp = Callable[[Callable[[View], PyTree[Array]]], PyTree[Array]]  # over all batches of draws

_EVEN = 1e-6  # slopes this close are equal, as a formula's are differences

Sum = TypeVar("Sum")  # a JAX array in a kernel, and a NumPy array outside


class Paying(NamedTuple, Generic[Sum]):
    """The weighted sum of ratios, and the weights of some kinds of case."""

    ratios: Sum
    hurts: Sum  # the cost lowers utility
    pleases: Sum  # it raises utility
    idle: Sum  # it does nothing
    matters: Sum  # the variable moves utility


class Money(NamedTuple, Generic[Sum]):
    """Of the marginal utility of money: the weights of the cases with each fault, and two sums."""

    uneven: Sum  # it differs between the alternatives
    idle: Sum  # it is 0
    pleasing: Sum  # it is negative
    total: Sum
    squares: Sum


@dataclass(frozen=True)
class Measure:
    """Equal by value, as it keys compiled code."""

    def __call__(self, view: View, setting: Setting) -> PyTree[Array]:
        """Sums over one batch of draws."""
        raise NotImplementedError

    def over_draws(self, add_up: AddUp, chunk: Chunk, setting: Setting) -> PyTree[Array]:
        return add_up(lambda view: self(view, setting))


@dataclass(frozen=True)
class Market(Measure):
    """Shares; with a price's column, revenue; and with its direction, consumer surplus."""

    price: int | None = None
    cost: Direction | None = None

    def __call__(self, view: View, setting: Setting) -> dict[str, Array]:
        weights = view.mixing * view.weights
        demand = (view.probabilities * weights).sum(axis=-1, keepdims=True)
        sums = {"share": view.by_alternative(demand)[:, 0]}
        if self.price is not None:
            prices = view.columns[self.price].T[..., None]
            sums["revenue"] = view.by_alternative(demand * prices)[:, 0]
        if self.cost is None:
            return sums
        push = partial(view.pusher([self.cost]), self.cost)
        derivatives = view.diagonal(push)
        offered = view.cases.offered
        priced = offered & (derivatives != 0)
        money = -jnp.where(priced, derivatives, 0.0).sum(axis=0) / jnp.maximum(
            priced.sum(axis=0), 1
        )
        unequal = jnp.where(priced, abs(derivatives + money[None]), 0.0)
        across = (
            abs(push() - derivatives) * offered
        )  # one alternative's cost moves another's utility
        uneven = (unequal + across > _EVEN * abs(money)[None]).any(axis=0)
        checks = Money(uneven, money == 0, money < 0, money, money**2)
        surplus = view.cases.expected_maximum(view.utilities) / jnp.where(money == 0, 1.0, money)
        return sums | {
            "surplus": (surplus * weights[0]).sum(),
            "money": jax.lax.stop_gradient((jnp.stack(checks) * weights).sum(axis=(1, 2))),
        }


@dataclass(frozen=True)
class ShareDerivatives(Measure):
    """The slopes of probabilities in attributes (d, c, i) and in traits (d, 1, i), and the shares.

    An empty direction moves the utilities themselves.
    """

    each: tuple[Direction, ...] = ()
    whole: tuple[Direction, ...] = ()

    def __call__(self, view: View, setting: Setting) -> dict[str, Array]:
        return self.sums(view, view.weights)

    def sums(self, view: View, factors: Array, keep: str = "") -> dict[str, Array]:
        """``factors`` (1 or i, n, 1) weight the outcomes. ``keep="n"`` leaves situations apart."""
        weights, shares = view.mixing * factors, view.probabilities
        moving = [direction for direction in (*self.each, *self.whole) if direction]
        if moving:
            push = view.pusher(moving)

        def response(tangent: Values) -> Values:
            return jax.jvp(view.probabilities_at, (view.utilities,), (tangent,))[1] * weights

        def total(values: Array) -> Array:
            return values.sum(axis=-1 if keep else (-2, -1))

        def across(direction: Direction) -> Array:
            slots = jnp.eye(view.columns.shape[-1], dtype=bool)
            return jax.vmap(lambda slot: total(response(push(direction, slot))))(slots)

        def whole(direction: Direction) -> Array:
            change = response(push(direction))
            moves = view.mixing_derivative(direction)
            return total(change if moves is None else change + shares * moves * factors)[None]

        sums = {"share": total(shares * weights)}
        if self.whole:
            sums["whole"] = jnp.stack(list(map(whole, self.whole)))
        if self.each and view.shape.across:
            sums["each"] = jnp.stack(list(map(across, self.each)))
        elif self.each:
            ones = jnp.ones_like(view.utilities)
            derivatives = jnp.stack([push(d) if d else ones for d in self.each])
            if view.cases.family.logit:
                direct = total(derivatives * (shares * (1 - shares) * weights)[None])
                if self.each == ((),) and len(factors) == 1 and not keep:
                    cross = _symmetric(shares, weights)[None]
                else:
                    moved = derivatives * shares[None]
                    cross = jnp.einsum(f"dcnr,inr->dci{keep}", moved, shares * weights)
                sums["each"] = _with_diagonal(-cross, direct)
            else:
                responses = jax.vmap(response)(jnp.eye(len(ones))[..., None, None] * ones[None])
                sums["each"] = jnp.einsum(f"dcnr,cinr->dci{keep}", derivatives, responses)
        return sums


@dataclass(frozen=True)
class Elasticities(ShareDerivatives):
    """Each situation's own (c, i, n), for one direction. They are NaN for what is unavailable."""

    averaged: bool = True  # give their weighted sum and its weight instead

    def over_draws(self, add_up: AddUp, chunk: Chunk, setting: Setting) -> PyTree[Array]:
        shares = add_up(lambda view: (view.probabilities * view.mixing).sum(axis=-1))
        defined = shares != 0
        weights = situation_weights(chunk)[None] if self.averaged else 1.0
        factors = (defined * weights / jnp.where(defined, shares, 1.0))[..., None]
        sums = add_up(lambda view: self.sums(view, factors, "" if self.averaged else "n"))
        values = sums["each" if self.each else "whole"][0]
        changed = chunk.rows.available.T if self.each else jnp.ones_like(defined[:1])
        if self.averaged:
            return values, (changed * weights) @ defined.T
        return jnp.where(changed[:, None] & defined[None], values, jnp.nan)


@dataclass(frozen=True)
class Contrast(Measure):
    """For a batch of settings, the change in shares from the first value to the second."""

    def __call__(self, view: View, setting: Setting) -> Float[Array, "settings 1 outcomes"]:
        def shares(setting: Setting, which: int) -> Values:
            columns = view.set_to(setting, which)
            return view.probabilities_at(view.utilities_at(columns)) * view.mixing_at(columns)

        def contrast(setting: Setting) -> Array:
            return ((shares(setting, 1) - shares(setting, 0)) * weights).sum(axis=(1, 2))[None]

        weights = view.weights
        return jax.lax.map(contrast, setting)


@dataclass(frozen=True)
class LogitContrasts(Measure):
    """The same for a change in each alternative by itself (c, i), at the cost of one.

    What one alternative gains, the others lose in proportion to their shares.
    """

    def __call__(self, view: View, setting: Setting) -> Float[Array, "settings changed outcomes"]:
        shares, weights = view.probabilities, view.mixing * view.weights
        others = jnp.tensordot(1 - jnp.eye(len(shares)), shares, 1)  # 1 - P would cancel

        def contrast(setting: Setting) -> tuple[Array, Array]:
            changes = (view.utilities_at(view.set_to(setting, k)) - view.utilities for k in (0, 1))
            before, after = (others + shares * jnp.exp(jnp.clip(c, -300, 300)) for c in changes)
            gains = (1 / before - 1 / after) * weights
            return -jnp.einsum("cnr,inr->ci", gains, shares), (gains * others).sum(axis=(1, 2))

        return _with_diagonal(*jax.lax.map(contrast, setting))


@dataclass(frozen=True)
class Ratios(Measure):
    """Willingness to pay by alternative and class. Without a direction, it is for a setting."""

    variable: Direction | None
    cost: Direction
    pooled: bool = False  # over the draws, which are no classes

    def sides(self, view: View, setting: Setting) -> tuple[Values, Values]:
        """What the variable, and what the cost, do to each alternative's own utility."""
        push = view.pusher([self.variable or (), self.cost])

        def change(slots: Slots) -> Values:
            before, after = (view.utilities_at(view.set_to(setting, k, slots)) for k in (0, 1))
            return after - before

        top = change if self.variable is None else partial(push, self.variable)
        return view.diagonal(top), view.diagonal(partial(push, self.cost))

    def __call__(self, view: View, setting: Setting) -> Paying[Array]:
        top, bottom = self.sides(view, setting)
        weights = view.mixing * view.weights
        weights = weights * (view.cases.offered if view.columns.shape[-1] > 1 else 1.0)
        ratios = jnp.where(bottom == 0, 0.0, top / jnp.where(bottom == 0, 1.0, bottom))
        parts = ratios, bottom < 0, bottom > 0, bottom == 0, top != 0
        sums = [view.by_alternative(part * weights) for part in parts]
        return Paying(*(each.sum(axis=1, keepdims=True) if self.pooled else each for each in sums))


@jax.custom_jvp
def _symmetric(shares: Values, weights: Array) -> Float[Array, "slots slots"]:
    """The weighted products of shares. Their derivative takes one product instead of two."""
    return jnp.einsum("cnr,inr->ci", shares, shares * weights)


@_symmetric.defjvp
def _symmetric_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (shares, weights), (of_shares, of_weights) = primals, tangents
    half = jnp.einsum("cnr,inr->ci", of_shares * weights + shares * of_weights / 2, shares)
    return _symmetric(shares, weights), half + half.T


def _with_diagonal(
    cross: Float[Array, "variables slots slots *rest"],
    direct: Float[Array, "variables slots *rest"],
) -> Float[Array, "variables slots slots *rest"]:
    size, rest = direct.shape[1], [1] * (direct.ndim - 2)
    diagonal = jnp.eye(size, dtype=bool).reshape(1, size, size, *rest)
    return jnp.where(diagonal, direct[:, :, None], cross)
