"""Hamiltonian Monte Carlo for the parameters, with all chains in step.

The posterior is whitened by its curvature, so a trajectory of about a quarter of a period gives a
nearly independent draw in a few steps. The loop is in NumPy, and only the passes over the data are
compiled. So they can use the engine's threads, devices and files.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxchoice.errors import SpecificationError
from jaxchoice.sampling.coordinates import Coordinates
from jaxchoice.sampling.densities import Density
from jaxchoice.sampling.target import Target

_DIVERGENT = 1000.0  # as an error in the energy
_TIME = 1.5  # of a trajectory, in standard deviations: near a quarter of a period
_OVERSHOOT = 2.5  # between moves of latent values, a longer one counters their drag
_LONGEST_STEP = 1.8
_SHORT_STEP = 0.3  # which meets an undefined value only at an edge, and not by flying off
_OFTEN = 0.3  # as the share of a window's moves that met an edge
_MOST_STEPS = 128
_DIFFERENCE = 1e-5  # standard deviations, for the curvature
_TRIES = 40  # halvings of a chain's distance from the start


class State(NamedTuple):
    """With a row for each chain."""

    x: np.ndarray
    theta: np.ndarray
    value: np.ndarray  # -inf where the prior rules a point out, and NaN where it is undefined
    gradient: np.ndarray

    def where(self, mask: np.ndarray, other: State) -> State:
        if mask.all():
            return self
        pairs = zip(self, other, strict=True)
        return State(*(np.where(mask, mine.T, theirs.T).T for mine, theirs in pairs))


class Chains:
    def __init__(
        self,
        target: Target,
        prior: Density,
        coordinates: Coordinates,
        start: np.ndarray,
        least_precision: np.ndarray,
        generator: np.random.Generator,
    ) -> None:
        """``start`` has a row for each chain. No curvature counts as below the least precision."""
        self.target, self._prior, self._coordinates = target, prior, coordinates
        self._generator, self._windows = generator, 0
        scale = np.sqrt(np.diag(least_precision))
        values, axes = np.linalg.eigh(least_precision / scale / scale[:, None])
        self._base = axes / np.sqrt(np.maximum(values, 1e-15)) / scale[:, None]
        # The precision and its root are relative to the base. The factor whitens x.
        self._precision, self._root = np.zeros_like(axes), np.eye(len(axes))
        self._factor, self.step = self._base, 1.0
        self._time = _OVERSHOOT if target.has_latents else _TIME
        self._is_near_edge = False
        self.state = self._at(start)
        self.theta = self.state.theta  # if the target moves this, the state is out of date

    def scatter(self) -> None:
        """Chains that begin apart show by their agreement that they have forgotten it."""
        self.target.learn(self.theta, 0.0)
        self.state = start = self._at(self.state.x)
        self._whiten(self._curvature())
        moves = self._generator.normal(size=start.x.shape) @ self._factor.T
        moves *= 1.0 if self.target.has_latents else 2.0
        for _ in range(_TRIES):
            moved = self._at(start.x + moves)
            if (near := moved.value > start.value - 50 - 5 * moves.shape[1]).all():
                self.state, self.theta = moved, moved.theta
                return
            moves[~near] /= 2

    def warm_up(self, windows: Sequence[int], acceptance: float) -> Iterator[None]:
        """The metric is learned after each window but the last, and the step size all along."""
        for number, length in enumerate(windows, 1):
            states, logs, edges = [], [], []
            for iteration in range(length):
                gain = 1 / math.sqrt(iteration + 2)
                chances, _ = self.transition(gain)
                if self.target.moves_parameters:
                    yield
                    continue
                # An edge turns back a share of the moves, however short their steps are.
                edges.append(np.isnan(chances))
                chances[edges[-1]] = acceptance - 0.05 * (self.step > _SHORT_STEP)
                change = (chances.mean() - acceptance) * gain / (2 - 2 * acceptance) ** 0.5
                self.step = min(self.step * math.exp(change), _LONGEST_STEP)
                states.append(self.state)
                logs.append(math.log(self.step))
                yield
            if logs:
                self.step = math.exp(np.mean(logs[length // 2 :]))
                self._is_near_edge |= length >= 10 and bool(np.mean(edges) > _OFTEN)
            if number < len(windows):
                self._learn(states[length // 4 :], 0.5 if length > 10 else 0.2)

    def transition(self, gain: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Each chain's chance of accepting its move, or NaN at an edge, and whether it diverged."""
        generator, factor = self._generator, self._factor
        count = len(self.theta)
        if self.target.has_latents:
            self.theta = self.target.move(self.theta, self._prior, gain)
            if self.target.moves_parameters:
                return np.ones(count), np.zeros(count, bool)
            self.state = self._at(self.state.x)
        start = state = self.state
        # Near an edge, every trajectory of one length may cross it.
        time = self._time * (generator.uniform(0.01, 1) if self._is_near_edge else 1)
        steps = min(max(1, round(time / self.step + 0.25)), _MOST_STEPS)
        angles = min(self.step, time / steps) * generator.uniform(0.8, 1.2, (count, 1))
        # With these for the leapfrog's steps, a standard normal's energy has no error at all.
        kicks, drifts = np.tan(angles / 2), np.sin(angles)
        momentum = generator.normal(size=start.x.shape)
        energy = (momentum**2).sum(axis=1) / 2 - start.value
        alive, diverged, error = np.ones(count, bool), np.zeros(count, bool), np.zeros(count)
        at_edge = np.zeros(count, bool)
        kick = start.gradient @ factor * kicks
        for _ in range(steps):
            momentum = momentum + kick
            moved = self._at(state.x + (momentum * drifts) @ factor.T)
            with np.errstate(all="ignore"):
                kick = moved.gradient @ factor * kicks
                momentum = momentum + kick
                error = (momentum**2).sum(axis=1) / 2 - moved.value - energy
            # Far from the bulk, during the warm-up, a large gain in energy is welcome.
            broken = alive & ~(error < _DIVERGENT)
            ruled_out, undefined = moved.value == -np.inf, np.isnan(moved.value)
            diverged |= broken & ~ruled_out
            at_edge |= broken & (ruled_out | (undefined & (self.step < _SHORT_STEP)))
            alive &= ~broken
            state = moved.where(alive, start)
            momentum[~alive], kick[~alive] = 0.0, 0.0
            if not alive.any():
                break
        error[~alive] = np.inf
        chances = np.exp(-error.clip(min=0))
        self.state = state.where(generator.random(count) < chances, start)
        self.theta = self.state.theta
        return np.where(at_edge, np.nan, chances), diverged

    def require_finite(self, described: str) -> None:
        if not (np.isfinite(self.state.value).all() and np.isfinite(self.state.gradient).all()):
            raise SpecificationError(
                f"The posterior is 0, or undefined, where the chains begin: {described}. Pass a "
                "start= that the prior allows, and keep parameters in range by their bounds."
            )

    def _at(self, x: np.ndarray, like: int | None = None) -> State:
        with np.errstate(all="ignore"):
            theta, log_jacobian, pull = self._coordinates(np.where(np.isfinite(x), x, 0.0))
            try:
                log_prior, prior_gradient = self._prior(theta)
                loglik, gradient = self.target(theta, like)
            except np.linalg.LinAlgError:  # a wild step made a covariance singular
                return State(x, theta, np.full(len(x), np.nan), np.full_like(x, np.nan))
            gradient = pull(gradient + prior_gradient)
            value = loglik + log_prior + log_jacobian
        defined = np.isfinite(value) & np.isfinite(x).all(axis=1)
        ruled_out = (log_prior == -np.inf) | ~self._coordinates.allows(theta)
        value = np.where(ruled_out, -np.inf, np.where(defined, value, np.nan))
        return State(x, theta, value, gradient)

    def _learn(self, states: Sequence[State], memory: float) -> None:
        """A gradient's variance is the mean curvature. Few draws need the Hessian's help."""
        self.target.learn(self.theta, memory)
        if self.target.moves_parameters:
            return
        self.state = self._at(states[-1].x if states else self._coordinates.of(self.theta))
        self.theta, memory = self.state.theta, memory * bool(states)
        precision = memory * self._precision + (1 - memory) * self._curvature()
        count, size = len(states) * len(self.theta), len(precision)
        if settled := len(states) >= 15:
            gradients = np.concatenate([state.gradient for state in states]) @ self._base
            share = count / (count + 8 * size)
            gradients -= gradients.mean(axis=0)
            precision = (1 - share) * precision + share * gradients.T @ gradients / count
        self._whiten(precision)
        if settled and not self.target.has_latents:
            # A skewed posterior is wider than its curvature says, and needs longer trajectories.
            positions = np.concatenate([state.x for state in states])
            white = np.linalg.solve(self._factor, (positions - positions.mean(axis=0)).T)
            widest = np.linalg.norm(white, 2) / (math.sqrt(count) + math.sqrt(size))
            self._time = _TIME * max(1.0, float(widest))

    def _curvature(self) -> np.ndarray:
        """At one chain's state, from differences of gradients, as many at a time as chains."""
        count, size = self.state.x.shape
        chain = self._windows % count
        self._windows += 1
        moves = np.zeros((-(-size // count), count, size))
        moves.reshape(-1, size)[:size] = self._factor.T * _DIFFERENCE
        moved = np.concatenate([self._at(self.state.x[chain] + m, chain).gradient for m in moves])
        white = (self.state.gradient[chain] - moved[:size]) @ self._factor / _DIFFERENCE
        white = np.where(np.isfinite(white), white, np.eye(size))
        return self._root @ (white + white.T) / 2 @ self._root.T

    def _whiten(self, precision: np.ndarray) -> None:
        values, axes = np.linalg.eigh(precision)
        roots = np.sqrt(np.maximum(abs(values), 1.0))
        self._precision, self._root = precision, axes * roots
        self._factor = self._base @ (axes / roots)
