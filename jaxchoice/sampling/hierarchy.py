"""The likelihood given each person's residuals, and the moves of persons and population.

Where choices say much of each person, sweeps between the persons' moves and the population step
are the quickest way to mix. Elsewhere the parameters take Hamiltonian moves, with residuals held.
"""

from __future__ import annotations

import math

import numpy as np

from jaxchoice.errors import listing
from jaxchoice.likelihood.mixtures.simulated import Mixture
from jaxchoice.sampling.beginning import Beginning
from jaxchoice.sampling.centring import Centring, Frame, Held, Population
from jaxchoice.sampling.densities import Density
from jaxchoice.sampling.person_chains import PersonChains
from jaxchoice.sampling.person_curvature import Curvatures
from jaxchoice.sampling.person_data import panel_of
from jaxchoice.sampling.person_draws import PersonDraws, Thinned
from jaxchoice.sampling.population_step import PopulationStep
from jaxchoice.sampling.target import Target

_REACH = 0.1  # standard deviations
_SWEEPS = 3  # for each draw
_WORTHWHILE = 0.6  # as the population step's mean chance
_MOST_MISSING = 0.85  # as the missing share. Beyond it, sweeps are the slower way
_FROM_ZERO = 2  # standard errors. A variance that is nearer to 0 could trap the sweeps


class Hierarchy(Target):
    has_latents = True

    def __init__(
        self, beginning: Beginning, mixture: Mixture, chains: int, generator: np.random.Generator
    ) -> None:
        problem, mixed = beginning.problem, mixture.mixed
        plan, parameters = problem.objective.parts[0].blocks.plan, problem.parameters
        copies, traits = problem.sample.frequency.astype(int), problem.objective.tables.traits
        panel = panel_of(mixture, plan, copies, parameters.values, problem.setup.runtime)
        self._persons = PersonChains(mixture, panel, traits, chains, generator, _reach(beginning))
        self._population = Population(mixed, traits.shape[1])
        self._ids, self._count = problem.sample.ids, len(mixed.tastes)
        self._direct = np.setdiff1d(parameters.free, self._population.places)
        self._is_indirect = not (len(self._direct) or mixed.transformed or mixed.has_shape)
        errors = dict(zip(self._direct.tolist(), beginning.errors[self._direct], strict=True))
        self._curvatures = Curvatures(self._persons, self._count, errors)
        suits = PopulationStep.suits(mixed, parameters, copies.sum())
        self._step = PopulationStep(mixed, copies.sum()) if suits else None
        (self._generator,) = generator.spawn(1)
        self._step_chances: list[np.ndarray] = []
        self._latest: tuple[bytes, Frame] | None = None
        self._held: np.ndarray | None = None  # the loadings, for as long as sweeps suffice
        self._fresh: tuple[Frame, np.ndarray] | None = None  # the sums of the last move
        self._firsts = np.unique(panel.units, return_index=True)[1][-len(traits) :]
        self._draws = Thinned(chains * len(traits) * self._count)
        self._persons.compile(parameters.values[None].repeat(chains, axis=0))

    def __call__(self, theta: np.ndarray, like: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        centring, persons, count = self._frame(theta), self._persons, self._count
        assert isinstance(centring, Centring)
        if self._fresh is not None and self._fresh[0] is centring:
            sums, self._fresh = self._fresh[1], None
            loglik, gradient = sums[:, :, -1, 2 * count].sum(axis=0), np.zeros_like(theta)
            by_loading = sums[:, :, count:-1]
        else:
            loglik, gradient, by_loading = persons.slopes(theta, centring.loadings, like)
        squares = persons.squares if like is None else persons.squares[:, like, None]
        value, by_factor, by_mean, by_moved = centring.pulled(by_loading, squares, persons.sizes)
        gradient = np.array(gradient)
        gradient[:, self._direct] += np.einsum("sckf,sdkf->cd", by_moved, self._curvatures.cross)
        self._population.add_gradient(gradient, by_factor, by_mean)
        return loglik + value, gradient

    def move(self, theta: np.ndarray, prior: Density, gain: float) -> np.ndarray:
        if self.moves_parameters:
            for _ in range(_SWEEPS - bool(gain)):  # fewer serve the warm-up
                self._persons.move(theta, self._frame(theta).for_moves(), gain, were_held=True)
                theta = self._stepped(theta, prior, gain)
            return theta
        frame = self._frame(theta)
        sums = self._persons.move(theta, frame.for_moves(), gain, were_held=False)
        # If the parameters act only through the latent tastes, their next pass is already made.
        self._fresh = (frame, sums) if self._is_indirect else None
        if gain and self._step is not None:
            self._stepped(theta, prior, gain)  # only to learn how it would fare
        return theta

    def learn(self, theta: np.ndarray, memory: float) -> None:
        persons, count, old = self._persons, self._count, self._frame(theta)
        normals = persons.times(old.normals)
        self._curvatures.learn(theta, old.loadings, memory)
        new, strata = self._centring(theta), persons.panel.strata
        shifts = new.normals[strata][..., count:] @ persons.known[:, :, None]
        persons.settle(np.linalg.inv(new.root)[strata] @ (normals - shifts))
        factors, missing = self._curvatures.factors(new)
        if self._step is not None:
            self._step.counter(missing)
        chances, self._step_chances = self._step_chances[len(self._step_chances) // 2 :], []
        self.moves_parameters = bool(
            chances
            and np.mean(chances) > _WORTHWHILE
            and missing < min(_MOST_MISSING, 1 - _FROM_ZERO * math.sqrt(2 / persons.sizes.sum()))
        )
        self._held, self._latest = new.loadings if self.moves_parameters else None, None
        # Sweeps need more of the persons' moves to be accepted.
        persons.whiten(factors, 3 if self.moves_parameters else 2)

    def record(self, theta: np.ndarray) -> None:
        def normals() -> np.ndarray:
            by_lane = self._persons.times(self._frame(theta).normals).transpose(2, 0, 1, 4, 3)
            return by_lane.reshape(len(theta), -1, self._count)[:, self._firsts]

        self._draws.offer(theta, normals)

    def forget(self) -> None:
        self._draws.clear()
        self._persons.forget()

    def troubles(self) -> list[str]:
        if not len(stuck := self._persons.stuck()):
            return []
        return [f"the tastes of {listing(self._ids[stuck], 5)} hardly moved in some chain"]

    def draws(self) -> PersonDraws:
        return self._draws.kept()

    def _stepped(self, theta: np.ndarray, prior: Density, gain: float) -> np.ndarray:
        """By the population step."""
        assert self._step is not None
        gaps = self._frame(theta).gaps
        products = gaps @ self._persons.squares
        sums, squares = products[..., 2 * self._count], products @ gaps.mT
        try:
            theta, chances = self._step(theta, prior, sums.sum(0), squares.sum(0), self._generator)
        except np.linalg.LinAlgError:  # the tastes lie in a plane, to within rounding
            chances = np.zeros(len(theta))
        if gain:
            self._step_chances.append(chances)
        return theta

    def _frame(self, theta: np.ndarray) -> Frame:
        if self._latest is None or self._latest[0] != theta.tobytes():
            held = self._held
            frame = self._centring(theta) if held is None else Held(*self._population(theta), held)
            self._latest = theta.tobytes(), frame
        return self._latest[1]

    def _centring(self, theta: np.ndarray) -> Centring:
        curvatures = self._curvatures
        changes = theta[:, self._direct] - curvatures.origin
        moved = np.einsum("cd,sdkf->sckf", changes, curvatures.cross)
        return Centring(*self._population(theta), curvatures.whitener, moved)


def _reach(beginning: Beginning) -> float:
    """How far persons begin from their means. A wide start must not make their choices absurd."""
    parameters = beginning.problem.parameters
    spreads = parameters.free[parameters.deviations]
    errors, starts = beginning.errors[spreads], beginning.start[spreads]
    return float((errors / np.maximum(starts, errors / _REACH)).min(initial=_REACH))
