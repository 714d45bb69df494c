"""Every person's residuals in every chain, and the passes over the panel that move them.

Arrays over persons have the axes (blocks, chunks, ..., persons).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

import jax
import numpy as np

from jaxchoice.engine.compiler import compiled
from jaxchoice.likelihood.mixtures.simulated import Mixture
from jaxchoice.sampling import person_kernels
from jaxchoice.sampling.person_data import Panel
from jaxchoice.sampling.person_kernels import Moved, Tuning
from jaxchoice.threads import submit

if TYPE_CHECKING:
    from jax.stages import Compiled
    from jaxtyping import PyTree

Value = TypeVar("Value")

_TIME = 1.8  # of a trajectory, in standard deviations. Past a quarter period, it counters drag
_LONGEST_STEP = 1.5
_ACCEPTANCE = 0.8
_STUCK = 0.05  # as a person's mean chance of moving, in one chain
_MOST_STEPS = 16


class PersonChains:
    squares: np.ndarray  # the sums of the products of the features, in each stratum and chain
    _steps: int
    _has_moved: bool  # since the residuals were settled
    _residuals: list[jax.Array]
    _placed_known: list[jax.Array]
    _alike: tuple[int | None, list[jax.Array]]  # a chain, and its residuals in every row

    def __init__(
        self,
        mixture: Mixture,
        panel: Panel,
        traits: np.ndarray,
        chains: int,
        generator: np.random.Generator,
        reach: float,
    ) -> None:
        """``reach`` is the standard deviation of the first residuals."""
        self.panel, self._mixture, self._count = panel, mixture, len(mixture.mixed.tastes)
        (blocks, chunks, lanes), count = panel.units.shape, self._count
        self._generators = generator.spawn(blocks)
        strata = np.arange(panel.strata.max() + 1)[:, None, None, None]
        self.members = 1.0 * ((panel.strata[..., None] == strata) & (panel.units >= 0))
        self.sizes = self.members.sum(axis=(1, 2, 3))  # of the strata
        values = np.column_stack([np.zeros((len(traits), count)), np.ones(len(traits)), traits])
        self.known = values[panel.units].swapaxes(2, 3).copy()
        self._angles = np.full(panel.units.shape, 0.8)  # of each person's steps
        self._chances = np.zeros((blocks, chunks, chains, lanes))
        # Not at 0, where a shape may have a kink that would pass for a huge curvature.
        self.settle(generator.normal(0, reach, (blocks, chunks, chains, count, lanes)))
        self.whiten(np.zeros((blocks, chunks, count, count, lanes)))
        self._remembered = self._placed(np.zeros((blocks, chunks, chains, 2 * count + 1, lanes)))
        self._programs: dict[tuple[Callable[..., object], int], Compiled] = {}
        self.forget()

    def slopes(
        self, theta: np.ndarray, loadings: np.ndarray, like: int | None
    ) -> Sequence[np.ndarray]:
        """Those of ``person_kernels.slopes``. With ``like``, all rows have that chain's persons."""
        residuals = self._residuals
        if like is not None:
            if self._alike[0] != like:
                self._alike = like, self._placed(np.array(residuals)[:, :, [like] * len(theta)])
            residuals = self._alike[1]

        def of_block(block: int) -> list[np.ndarray]:
            arrays = self.panel.blocks[block], self._placed_known[block], residuals[block]
            sums = self._run(person_kernels.slopes, block, theta, loadings, *arrays)
            return list(map(np.asarray, sums))

        return [sum(parts[1:], parts[0]) for parts in zip(*self.each(of_block), strict=True)]

    def move(
        self, theta: np.ndarray, matrices: np.ndarray, gain: float, *, were_held: bool
    ) -> np.ndarray:
        """One transition, and its ``Moved.sums``. Tastes that ``were_held`` spare it a pass."""
        count, course = (
            self._count,
            np.array([self._steps, were_held and self._has_moved], np.int32),
        )

        def of_block(block: int) -> Moved:
            generator = self._generators[block]
            chunks, chains, lanes = self._chances.shape[1:]
            noise = generator.standard_normal((chunks, count + 2, chains, lanes))
            noise[:, count:] = generator.random((chunks, 2, chains, lanes))
            return self._moved(block, theta, matrices, course, self._residuals[block], noise)

        results = self.each(of_block)
        self._residuals, self._alike = [result.residuals for result in results], (None, [])
        self._remembered, self._has_moved = [result.remembered for result in results], True
        sums = np.sum([result.sums for result in results], axis=0)
        products = sums[:, :, :count]
        self.squares[:, :, :count], self.squares[..., :count] = products, products.mT
        chances = np.array([result.chances for result in results])
        self._chances += chances
        self._moves += 1
        if gain:
            grown = self._angles * np.exp(gain * (chances.mean(axis=2) - _ACCEPTANCE))
            self._angles = np.minimum(grown, _LONGEST_STEP)
            self._tune()
        return sums

    def slopes_at(self, theta: np.ndarray, latent: np.ndarray) -> np.ndarray:
        """Of each person's log-likelihood. A trajectory of no steps gives them."""
        (_, chunks, chains, count, lanes), course = latent.shape, np.zeros(2, np.int32)
        matrices = np.zeros((len(self.sizes), chains, 2 * count, self.squares.shape[-1]))
        matrices[:, :, :count, :count] = np.eye(count)
        noise = np.zeros((chunks, count + 2, chains, lanes))

        def of_block(block: int) -> np.ndarray:
            moved = self._moved(block, theta, matrices, course, latent[block], noise)
            return np.asarray(moved.remembered)[:, :, :count]

        return np.array(self.each(of_block))

    def compile(self, theta: np.ndarray) -> None:
        """The two programs at the same time."""
        latent = np.array(self._residuals)
        loadings = np.zeros((*self.squares.shape[:2], self._count, self.squares.shape[-1]))
        slopes = submit(self.slopes, theta, loadings, None, job="compile")
        self.slopes_at(theta, latent)
        slopes.result()

    def times(self, matrices: np.ndarray) -> np.ndarray:
        """Matrices of each stratum and chain, times each person's features."""
        chosen, count = matrices[self.panel.strata], self._count
        moving = chosen[..., :count] @ np.array(self._residuals)
        return moving + chosen[..., count:] @ self.known[:, :, None]

    def settle(self, residuals: np.ndarray) -> None:
        """On other residuals, and on the known values as they now are."""
        self._residuals, self._placed_known = self._placed(residuals), self._placed(self.known)
        self._alike, self._has_moved = (None, []), False
        blocks, chunks, chains, count, lanes = residuals.shape
        size = count + self.known.shape[2]
        self.squares = np.zeros((len(self.sizes), chains, size, size))
        for at in np.ndindex(blocks, chunks):
            known = np.broadcast_to(self.known[at], (chains, size - count, lanes))
            features = np.concatenate([residuals[at], known], axis=1)
            features[..., self.panel.units[at] < 0] = 0.0
            self.squares[self.panel.strata[at]] += features @ features.mT

    def whiten(self, factors: PyTree, fewest_steps: int = 2) -> None:
        """Each person's is a root of the covariance of their residuals."""
        self._factors, self._fewest_steps = self._placed(factors), fewest_steps
        self._tune()

    def forget(self) -> None:
        self._chances[:], self._moves = 0.0, 0

    def stuck(self) -> np.ndarray:
        """The persons who hardly moved in some chain."""
        stuck = (self._chances < _STUCK * self._moves).any(axis=2) & (self.panel.units >= 0)
        return np.unique(self.panel.units[stuck & (self._moves >= 1 / _STUCK)])

    def each(self, function: Callable[[int], Value]) -> list[Value]:
        """For every block. This thread takes one too, which spares small data one wait."""
        others = [submit(function, block) for block in range(1, len(self.panel.blocks))]
        return [function(0), *(other.result() for other in others)]

    def _tune(self) -> None:
        usual = np.median(self._angles[self.panel.units >= 0])
        self._steps = min(max(self._fewest_steps, round(_TIME / usual + 0.25)), _MOST_STEPS)
        kicks = self._placed(np.tan(np.minimum(self._angles, _TIME / self._steps) / 2))
        self._tunings = list(map(Tuning, self._factors, kicks))

    def _moved(
        self,
        block: int,
        theta: np.ndarray,
        matrices: np.ndarray,
        course: np.ndarray,
        residuals: np.ndarray | jax.Array,
        noise: np.ndarray,
    ) -> Moved:
        arrays = self.panel.blocks[block], self._placed_known[block], residuals
        more = self._remembered[block], self._tunings[block], noise
        moved = self._run(person_kernels.moved, block, theta, matrices, course, *arrays, *more)
        moved.sums.block_until_ready()
        return moved

    def _run(self, kernel: Callable[..., Value], block: int, *given: object) -> Value:
        if (kernel, block) not in self._programs:
            self._programs[kernel, block] = compiled(kernel, (self._mixture,), *given)
        return self._programs[kernel, block](*given)

    def _placed(self, by_block: PyTree) -> list[jax.Array]:
        pairs = zip(by_block, self.panel.devices, strict=True)
        return [jax.device_put(np.array(array, order="C"), device) for array, device in pairs]
