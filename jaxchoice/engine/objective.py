"""A likelihood on its data, as a function of the estimated parameters alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchoice.engine.convergence import Point
from jaxchoice.engine.layout import Layout
from jaxchoice.engine.likelihood import Likelihood
from jaxchoice.engine.progress import Progress
from jaxchoice.engine.reducer import Blocks, Result, sweep, total
from jaxchoice.spec.parameters import Parameters

_KEPT_SCORES = 2**23  # numbers; beyond this, scores are computed again when they are needed


@dataclass
class Objective:
    likelihood: Likelihood
    parameters: Parameters
    layout: Layout
    blocks: Blocks
    tables: Any = None
    share: float = 1.0
    progress: Progress = field(default_factory=Progress)
    _last: tuple[Point, list[Result]] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        entries = self.likelihood.entries
        order = np.argsort(entries)
        self._free = order[np.searchsorted(entries[order], self.parameters.free)]

    def rough(self, share: float, tables: Any = None) -> Objective:
        """A cheap approximation for the early steps. It runs the same compiled code."""
        return replace(self, share=share, tables=self.tables if tables is None else tables)

    def __call__(self, x: np.ndarray) -> Point:
        if self._last is not None and np.array_equal(self._last[0].x, x):
            return self._last[0]
        self._last, kept = None, []
        results: Any = self._sweep(self.likelihood.derivatives, x)
        if self.blocks.units.size * len(self.likelihood.entries) <= _KEPT_SCORES:
            results = kept = list(results)
        value, gradient, information = total(results)
        information = information[np.ix_(self._free, self._free)]
        with np.errstate(invalid="ignore", over="ignore"):
            information = (information + information.T) / 2
        self._last = Point(x.copy(), float(value), gradient[self._free], information), kept
        return self._last[0]

    def slope(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = total(self._sweep(self.likelihood.slope, x))
        return float(value), gradient[self._free]

    def scores(self, x: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Units and their unweighted scores (parameters, units), a block at a time."""
        known = self._last[1] if self._last and np.array_equal(self._last[0].x, x) else []
        for result in known or self._sweep(self.likelihood.derivatives, x):
            units, scores = result.by_unit()
            yield units, scores[self._free]

    def _sweep(self, kernel: Any, x: np.ndarray) -> Iterator[Result]:
        shared = self.parameters.expand(x), self.tables
        return self.progress.track(sweep(kernel, self.blocks, shared, self.share), len(self.blocks))

    def as_function(self, factor: float = 1.0) -> Callable[[Any], jax.Array]:
        """The same value as a pure JAX function, which users can differentiate."""
        likelihood, parameters = self.likelihood, self.parameters
        arrays = self.tables, self.blocks.joined()

        @jax.jit
        def summed(x: jax.Array, tables: Any, chunks: Any) -> jax.Array:
            theta = jnp.asarray(parameters.values).at[parameters.free].set(x)
            each = jax.checkpoint(lambda chunk: likelihood.loglik((theta, tables), chunk))
            return factor * jax.lax.map(each, chunks).sum()

        def loglik(params: Any) -> jax.Array:
            with jax.enable_x64(True):
                return summed(parameters.vector(params), *arrays)

        return loglik
