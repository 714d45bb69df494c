"""Coordinates in which the parameters have no bounds, so that chains can move freely.

Arrays have a row for each chain. A bound is left by a softplus, which is a log near the bound and
a straight line far from it. Ordered cuts become the first and the gaps. A Cholesky factor has the
coordinates of ``Correlations``, whose spare ones come last.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jaxchoice.sampling.correlations import Correlations, inverse_softplus
from jaxchoice.specification.entries import Constraint
from jaxchoice.specification.parameters import Parameters

_SLAB = 64  # gradients at a time, as each takes several matrices of a factor's size


class Mapped(NamedTuple):
    theta: np.ndarray  # the flat vectors
    log_jacobian: np.ndarray
    pull: Callable[[np.ndarray], np.ndarray]  # a gradient to these coordinates, with the Jacobian's


class Coordinates:
    def __init__(
        self,
        parameters: Parameters,
        scales: np.ndarray,
        ordered: Sequence[Sequence[int]],
        factors: Sequence[Sequence[range]],
        persons: float,
    ) -> None:
        """``scales`` say where the log turns straight. ``factors`` list their rows' positions.

        The more ``persons`` there are, the finer the scale of the factors' correlations.
        """
        self.free, self._size = parameters.free, len(parameters.entries)
        self._ordered = ordered
        self._simplexes = [
            list(b.positions) for b in parameters.blocks if b.constraint is Constraint.SIMPLEX
        ]
        entries = parameters.entries
        lower = np.array([e.lower if e.free else -math.inf for e in entries])
        upper = np.array([e.upper if e.free else math.inf for e in entries])
        self._gaps = [
            (before, cut)
            for cuts in ordered
            for before, cut in pairwise(cuts)
            if entries[cut].free and lower[cut] == -math.inf and upper[cut] == math.inf
        ]
        lower[[cut for _, cut in self._gaps]] = 0.0
        below, above = np.isfinite(lower), np.isfinite(upper)
        self._one, self._two = np.flatnonzero(below ^ above), np.flatnonzero(below & above)
        self._edge = np.where(below, lower, upper)[self._one]
        self._slope = np.where(below, scales, -scales)[self._one]
        self._low, self._width = lower[self._two], upper[self._two] - lower[self._two]
        self._factors, size = [], self._size
        for rows in (rows for rows in factors if len(rows) > 1):
            self._factors.append(Correlations(rows, size, persons))
            size += len(rows)
        self._values = np.pad(parameters.values, (0, size - self._size))
        self._moving = np.append(self.free, np.arange(self._size, size))
        self._curved = np.pad(below | above, (0, size - self._size))
        for factor in self._factors:
            self._curved[factor.places] = True

    def __call__(self, x: np.ndarray) -> Mapped:
        one, two, count = self._one, self._two, len(x)
        theta = self._values[None].repeat(count, axis=0)
        theta[:, self._moving] = x
        slopes, of_bounds = np.ones_like(theta), np.zeros_like(theta)
        log_jacobian = np.zeros(count)
        if len(one):
            soft = np.logaddexp(0, theta[:, one])
            log_share = theta[:, one] - soft
            share = np.exp(log_share)
            theta[:, one], slopes[:, one] = self._edge + self._slope * soft, self._slope * share
            of_bounds[:, one] = 1 - share
            log_jacobian += log_share.sum(axis=1)
        if len(two):
            soft = np.logaddexp(0, theta[:, two])
            log_slope, share = theta[:, two] - 2 * soft, np.exp(theta[:, two] - soft)
            theta[:, two] = self._low + self._width * share
            slopes[:, two], of_bounds[:, two] = self._width * np.exp(log_slope), 1 - 2 * share
            log_jacobian += log_slope.sum(axis=1)
        for before, cut in self._gaps:
            theta[:, cut] += theta[:, before]
        pulls = [factor.apply(theta, log_jacobian) for factor in self._factors]

        def pull(gradient: np.ndarray) -> np.ndarray:
            gradient = self._widened(gradient)
            for of_factor in pulls:
                of_factor(gradient)
            for before, cut in reversed(self._gaps):
                gradient[:, before] += gradient[:, cut]
            return (gradient * slopes + of_bounds)[:, self._moving]

        return Mapped(theta[:, : self._size].copy(), log_jacobian, pull)

    def allows(self, theta: np.ndarray) -> np.ndarray:
        """Whether the constraints hold that these coordinates do not keep by themselves."""
        allowed = np.ones(len(theta), bool)
        for cuts in self._ordered:
            allowed &= (np.diff(theta[:, cuts]) > 0).all(axis=1)
        for shares in self._simplexes:
            allowed &= theta[:, shares].sum(axis=1) < 1
        return allowed

    def of(self, theta: np.ndarray, margin: float = 0.0) -> np.ndarray:
        """The coordinates of flat vectors. A ``margin`` keeps them a little off their bounds."""
        x = self._widened(theta)
        for factor in self._factors:
            factor.invert(x, 100 * margin)
        for before, cut in self._gaps:
            upper, lower = theta[:, cut], theta[:, before]
            gap = upper - lower
            x[:, cut] = gap
        soft = np.maximum((x[:, self._one] - self._edge) / self._slope, 200 * margin)
        share = (x[:, self._two] - self._low) / self._width
        share = np.where(share <= 0, margin, np.where(share >= 1, 1 - margin, share))
        x[:, self._one] = inverse_softplus(soft)
        with np.errstate(divide="ignore"):
            x[:, self._two] = np.log(share / (1 - share))
        return x[:, self._moving]

    def least_precision(self, x: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """At a point, from that of a prior on the flat vector. The Jacobian adds some too."""
        rows = np.eye(self._size + 1, self._size)  # the last is 0, for the Jacobian's own part
        slabs = np.split(rows, range(_SLAB, len(rows), _SLAB))
        pulled = np.vstack([self(x[None].repeat(len(slab), axis=0)).pull(slab) for slab in slabs])
        jacobian = pulled[:-1] - pulled[-1]
        added = self._curved[self._moving] / np.maximum(x, 2) ** 2
        return jacobian.T @ precision @ jacobian + np.diag(added)

    def _widened(self, rows: np.ndarray) -> np.ndarray:
        """A copy, with room for the spare coordinates."""
        return np.hstack([rows, np.zeros((len(rows), len(self._values) - self._size))])
