"""What effects add up over situations and draws, for any family.

Axes are d (variable), c (the alternative that is changed), i (outcome), n (situation) and r (draw).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxchoice.effects.view import Direction, Setting, View, situation_weights
from jaxchoice.engine.layout import Chunk

_EVEN = 1e-6  # slopes this close are equal, as a formula's are differences


class Paying(NamedTuple):
    """The weighted sum of ratios, and the weights of some kinds of case."""

    ratios: Any
    hurts: Any  # the cost lowers utility
    pleases: Any
    idle: Any
    matters: Any  # the variable moves utility


class Money(NamedTuple):
    """Of the marginal utility of money: the weights of the cases with each fault, and two sums."""

    uneven: Any
    idle: Any
    pleasing: Any
    total: Any
    squares: Any


@dataclass(frozen=True)
class Measure:
    """Equal by value, as it keys compiled code."""

    def __call__(self, view: View, setting: Setting) -> Any:
        """Sums over one batch of draws."""
        raise NotImplementedError

    def over_draws(self, add_up: Callable[..., Any], chunk: Chunk, setting: Setting) -> Any:
        """``add_up`` sums a function of a view over all batches."""
        return add_up(lambda view: self(view, setting))


@dataclass(frozen=True)
class Market(Measure):
    """Shares; with a price's column, revenue; and with its direction, consumer surplus."""

    price: int | None = None
    cost: Direction | None = None

    def __call__(self, view: View, setting: Setting) -> dict[str, jax.Array]:
        weights = view.mixing * view.weights
        demand = (view.probabilities * weights).sum(axis=-1, keepdims=True)
        sums = {"share": view.by_alternative(demand)[:, 0]}
        if self.price is not None:
            sums["revenue"] = view.by_alternative(demand * view.columns[self.price].T[..., None])[
                :, 0
            ]
        if self.cost is None:
            return sums
        push = partial(view.pusher([self.cost]), self.cost)
        slopes, offered = view.own(push), view.cases.offered
        priced = offered & (slopes != 0)
        money = -jnp.where(priced, slopes, 0.0).sum(axis=0) / jnp.maximum(priced.sum(axis=0), 1)
        gaps = jnp.where(priced, abs(slopes + money[None]), 0.0) + abs(push() - slopes) * offered
        checks = Money(
            (gaps > _EVEN * abs(money)[None]).any(axis=0),
            money == 0,
            money < 0,
            money,
            money**2,
        )
        surplus = view.cases.expected_maximum(view.utilities) / jnp.where(money == 0, 1.0, money)
        return sums | {
            "surplus": (surplus * weights[0]).sum(),
            "money": jax.lax.stop_gradient((jnp.stack(checks) * weights).sum(axis=(1, 2))),
        }


@dataclass(frozen=True)
class ShareSlopes(Measure):
    """The slopes of probabilities in attributes (d, c, i) and in traits (d, 1, i), and the shares.

    An empty direction moves the utilities themselves.
    """

    each: tuple[Direction, ...] = ()
    whole: tuple[Direction, ...] = ()

    def __call__(self, view: View, setting: Setting) -> dict[str, jax.Array]:
        return self.sums(view, view.weights)

    def sums(self, view: View, factors: jax.Array, keep: str = "") -> dict[str, jax.Array]:
        """``factors`` (1 or i, n, 1) weight the outcomes. ``keep="n"`` leaves situations apart."""
        weights, shares = view.mixing * factors, view.probabilities
        moving = [direction for direction in (*self.each, *self.whole) if direction]
        push: Any = view.pusher(moving) if moving else None

        def response(tangent: jax.Array) -> jax.Array:
            return jax.jvp(view.probabilities_at, (view.utilities,), (tangent,))[1] * weights

        def total(values: jax.Array) -> jax.Array:
            return values.sum(axis=-1 if keep else (-2, -1))

        def across(direction: Direction) -> jax.Array:
            slots = jnp.eye(view.columns.shape[-1], dtype=bool)
            return jax.vmap(lambda slot: total(response(push(direction, slot))))(slots)

        def whole(direction: Direction) -> jax.Array:
            change, moves = response(push(direction)), view.mixing_slope(direction)
            return total(change if moves is None else change + shares * moves * factors)[None]

        sums = {"share": total(shares * weights)}
        if self.whole:
            sums["whole"] = jnp.stack(list(map(whole, self.whole)))
        if self.each and view.shape.across:
            sums["each"] = jnp.stack(list(map(across, self.each)))
        elif self.each:
            ones = jnp.ones_like(view.utilities)
            slopes = jnp.stack([push(d) if d else ones for d in self.each])
            if view.cases.family.logit:
                own = total(slopes * (shares * (1 - shares) * weights)[None])
                cross = jnp.einsum(f"dcnr,inr->dci{keep}", slopes * shares[None], shares * weights)
                sums["each"] = _with_diagonal(-cross, own)
            else:
                responses = jax.vmap(response)(jnp.eye(len(ones))[..., None, None] * ones[None])
                sums["each"] = jnp.einsum(f"dcnr,cinr->dci{keep}", slopes, responses)
        return sums


@dataclass(frozen=True)
class Elasticities(ShareSlopes):
    """Each situation's own (c, i, n), for one direction. They are NaN for what is unavailable."""

    averaged: bool = True  # in their place, their weighted sum and its weight

    def over_draws(self, add_up: Callable[..., Any], chunk: Chunk, setting: Setting) -> Any:
        shares = add_up(lambda view: (view.probabilities * view.mixing).sum(axis=-1))
        defined, weights = shares != 0, situation_weights(chunk)[None] if self.averaged else 1.0
        factors = (defined * weights / jnp.where(defined, shares, 1.0))[..., None]
        sums = add_up(lambda view: self.sums(view, factors, "" if self.averaged else "n"))
        values = sums["each" if self.each else "whole"][0]
        changed = chunk.rows.available.T if self.each else jnp.ones_like(defined[:1])
        if self.averaged:
            return values, (changed * weights) @ defined.T
        return jnp.where(changed[:, None] & defined[None], values, jnp.nan)


@dataclass(frozen=True)
class Contrast(Measure):
    """The change in shares (1, i) from a setting's first value to its second."""

    def __call__(self, view: View, setting: Setting) -> jax.Array:
        def shares(which: int) -> jax.Array:
            columns = view.set_to(setting, which)
            return view.probabilities_at(view.utilities_at(columns)) * view.mixing_at(columns)

        return ((shares(1) - shares(0)) * view.weights).sum(axis=(1, 2))[None]


@dataclass(frozen=True)
class LogitContrasts(Measure):
    """The same for a change in each alternative by itself (c, i), at the cost of one.

    What one alternative gains, the others lose in proportion to their shares.
    """

    def __call__(self, view: View, setting: Setting) -> jax.Array:
        shares = view.probabilities
        others = jnp.tensordot(1 - jnp.eye(len(shares)), shares, 1)  # 1 - P would cancel

        changes = [view.utilities_at(view.set_to(setting, k)) - view.utilities for k in (0, 1)]
        before, after = (others + shares * jnp.exp(jnp.clip(c, -300, 300)) for c in changes)
        gains = (1 / before - 1 / after) * view.mixing * view.weights
        losses = jnp.einsum("cnr,inr->ci", gains, shares)
        return _with_diagonal(-losses[None], (gains * others).sum(axis=(1, 2))[None])[0]


@dataclass(frozen=True)
class Ratios(Measure):
    """Willingness to pay by alternative and class. Without a direction, it is for a setting."""

    variable: Direction | None
    cost: Direction

    def sides(self, view: View, setting: Setting) -> tuple[jax.Array, jax.Array]:
        """What the variable, and what the cost, do to each alternative's own utility."""
        push = view.pusher([self.variable or (), self.cost])

        def change(slots: Any) -> jax.Array:
            before, after = (view.utilities_at(view.set_to(setting, k, slots)) for k in (0, 1))
            return after - before

        top = change if self.variable is None else partial(push, self.variable)
        return view.own(top), view.own(partial(push, self.cost))

    def __call__(self, view: View, setting: Setting) -> Paying:
        top, bottom = self.sides(view, setting)
        weights = view.mixing * view.weights
        weights = weights * (view.cases.offered if view.columns.shape[-1] > 1 else 1.0)
        ratios = jnp.where(bottom == 0, 0.0, top / jnp.where(bottom == 0, 1.0, bottom))
        lines = ratios, bottom < 0, bottom > 0, bottom == 0, top != 0
        return Paying(*(view.by_alternative(line * weights) for line in lines))


def _with_diagonal(cross: jax.Array, own: jax.Array) -> jax.Array:
    diagonal = jnp.eye(own.shape[1], dtype=bool).reshape(1, own.shape[1], -1, *[1] * (own.ndim - 2))
    return jnp.where(diagonal, own[:, :, None], cross)
