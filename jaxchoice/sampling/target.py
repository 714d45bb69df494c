"""What chains need of a likelihood, and the one for models without persons' own tastes."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxchoice.engine.layout import Chunk
from jaxchoice.engine.reducer import sweep, total
from jaxchoice.likelihood.kernels import Likelihood
from jaxchoice.likelihood.objective import Objective
from jaxchoice.sampling.densities import Density

if TYPE_CHECKING:
    from jaxtyping import Array, Float, PyTree


class Target:
    """A log-likelihood of flat vectors, with a row for each chain.

    It may be conditional on latent values of each chain, which it then moves itself.
    """

    has_latents = False
    moves_parameters = False  # whether ``move`` mixes those too, so well that nothing else need

    def __call__(self, theta: np.ndarray, like: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The values and gradients. With ``like``, every row has that chain's latent values."""
        raise NotImplementedError

    def move(self, theta: np.ndarray, prior: Density, gain: float) -> np.ndarray:
        """One transition of the latent values, and the flat vectors after it. A gain tunes it."""
        return theta

    def learn(self, theta: np.ndarray, memory: float) -> None:
        """Suit itself to this region. What it knew before keeps the weight ``memory``."""

    def record(self, theta: np.ndarray) -> None:
        """The present state is a draw."""

    def forget(self) -> None:
        """The draws so far are dropped."""

    def troubles(self) -> list[str]:
        """Why its latent values' draws cannot be trusted."""
        return []


@dataclass(frozen=True)
class AtPoints:
    likelihood: Likelihood

    def slopes(
        self, shared: tuple[Float[Array, "chains theta"], PyTree], chunk: Chunk
    ) -> tuple[tuple[Float[Array, " chains"], Float[Array, "chains entries"]], None]:
        def slope(theta: Array) -> tuple[Array, Array]:
            return self.likelihood.slope((theta, shared[1]), chunk)[0]

        return jax.lax.map(slope, shared[0]), None


class WholeLikelihood(Target):
    """One pass of the engine serves all chains, on any device and from files too."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._parts = objective.parts if objective.summed is None else (objective.summed,)

    def __call__(self, theta: np.ndarray, like: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        objective, gradient = self._objective, np.zeros_like(theta)
        shared = theta, objective.placed_tables
        passes = (
            sweep(AtPoints(likelihood).slopes, blocks, shared, per_unit=False)
            for likelihood, blocks in self._parts
        )
        value, slopes = total(chain.from_iterable(passes))
        gradient[:, objective.parameters.free] = slopes[:, objective.free_rows]
        return value, gradient
