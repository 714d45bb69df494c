r"""A move of the population's means and covariance, while every person's tastes are held.

It needs no pass over the data. Let the tastes' gaps from their means have the average :math:`r`,
and the scatter :math:`C C'` about it. Under a flat prior, the cells of

.. math:: G = L^{-1} [\,C \mid \sqrt{n}\, r\,]

are independent: standard normal, but for a diagonal that is chi (Bartlett). The power 2/3 makes
that very nearly normal too (Wilson and Hilferty). A proposal reflects the cells about their centre,
which counters the drag between persons and population.
The prior's slope shifts that centre, and a Metropolis test makes the step exact for any prior.

Arrays have a row for each chain.
"""

from __future__ import annotations

import math

import numpy as np

from jaxchoice.sampling.densities import Density
from jaxchoice.sampling.factors import factors_of
from jaxchoice.specification.distributions import LogNormal, Normal
from jaxchoice.specification.mixing import MixedUtility
from jaxchoice.specification.parameters import Parameters

_OF_A_NORMAL = Normal, LogNormal  # no other parameter shapes these
_MOST_REFLECTION = 0.99
_PERSONS_A_TASTE = 10  # with fewer, the prior bends the posterior too much


class PopulationStep:
    def __init__(self, mixed: MixedUtility, persons: int) -> None:
        count, self._persons = len(mixed.tastes), persons
        self._reflection = _MOST_REFLECTION  # minus the correlation of a proposal with the present
        cells = [(i, k, j) for k, t in enumerate(mixed.tastes) for i, j in t.terms if j < count]
        cells += [(taste.place, k, count) for k, taste in enumerate(mixed.tastes)]
        self.places, self._rows, self._columns = np.array(cells).T
        pattern = np.zeros((count, count + 1))
        pattern[self._rows, self._columns] = 1
        self._together = (pattern[:, :count] @ pattern[:, :count].T) > 0
        self._diagonal = np.flatnonzero(self._rows == self._columns)
        # Of the diagonal, in the density of G: the persons, less what the Jacobian takes.
        self._powers = 1.5 * (persons - 2 - self._together.sum(axis=1)) + 0.5
        self._modes, self._variances = np.zeros(len(cells)), np.ones(len(cells))
        self._modes[self._diagonal] = modes = (self._powers / 1.5) ** (1 / 3)
        self._variances[self._diagonal] = 1 / (4.5 * modes)
        self._usual, self._stretch = modes**1.5, np.ones(len(cells))
        self._stretch[self._diagonal] = 1.5 * np.sqrt(modes)

    @staticmethod
    def suits(mixed: MixedUtility, parameters: Parameters, persons: int) -> bool:
        """Whether all that is free is means and whole covariances, of normal latent tastes."""
        entries = parameters.entries
        whole = [factor for factor in factors_of(parameters) if factor.is_covariance]
        means = [entries[taste.place] for taste in mixed.tastes]
        spreads = [entries[factor.rows[0][0]] for factor in whole]
        return (
            persons >= _PERSONS_A_TASTE * len(means)
            and all(type(taste.distribution) in _OF_A_NORMAL for taste in mixed.tastes)
            and {i for f in whole for i in f.means} == {taste.place for taste in mixed.tastes}
            and all(e.free and (e.lower, e.upper) == (-math.inf, math.inf) for e in means)
            and all((e.lower, e.upper) == (0, math.inf) for e in spreads)
            and len(parameters.free) == len(means) + sum(len(row) for f in whole for row in f.rows)
        )

    def counter(self, missing: float) -> None:
        """Reflect by as much as undoes the drag of persons with that missing share."""
        self._reflection = min(missing / max(1 - missing, missing), _MOST_REFLECTION)

    def __call__(
        self,
        theta: np.ndarray,
        prior: Density,
        sums: np.ndarray,
        squares: np.ndarray,
        generator: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The next flat vectors, and their chances, from the gaps' sums and sums of products."""
        root, average = math.sqrt(self._persons), sums[..., None] / self._persons
        about_average = squares - sums[..., None] * average.mT
        scatter = np.linalg.cholesky(about_average * self._together)
        present = self._matrix(theta[:, self.places])
        mean = present[..., -1:] + average

        def flat(factor: np.ndarray, mean: np.ndarray) -> np.ndarray:
            moved = theta.copy()
            moved[:, self.places] = self._cells(factor, mean)
            return moved

        # The slope is taken where the tastes alone point to, so it is the same on the way back.
        best = scatter / self._usual
        log_priors, slopes = prior(np.vstack([theta, flat(best, mean)]))
        by_cell = best.mT @ self._matrix(slopes[len(theta) :, self.places])
        pulls = (-by_cell / np.append(self._usual, root))[:, self._rows, self._columns]
        centre = self._modes + self._variances * self._stretch * pulls

        inverse = np.linalg.inv(present[..., :-1])
        old = self._cells(inverse @ scatter, root * inverse @ average)
        old[:, self._diagonal] **= 2 / 3
        deviations = np.sqrt((1 - self._reflection**2) * self._variances)
        noise = deviations * generator.normal(size=old.shape)
        new = centre - self._reflection * (old - centre) + noise
        cells = new.copy()
        cells[:, self._diagonal] = abs(new[:, self._diagonal]) ** 1.5
        cells = self._matrix(cells)
        factor = scatter @ np.linalg.inv(cells[..., :-1])
        proposal = flat(factor, mean - factor @ cells[..., -1:] / root)
        with np.errstate(all="ignore"):  # a negative diagonal gives NaN, and is refused
            gain = prior(proposal)[0] - log_priors[: len(theta)]
            gain += np.subtract(*self._excess(np.array([new, old]), centre))
        gain[np.isnan(gain)] = -np.inf
        chances = np.exp(gain.clip(max=0))
        accepted = generator.random(len(theta)) < chances
        return np.where(accepted[:, None], proposal, theta), chances

    def _excess(self, cells: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """Their log density under a flat prior, less that which the proposal leaves as it is."""
        diagonal = cells[..., self._diagonal]
        squares = (cells - centre) ** 2 / self._variances - cells**2
        squares[..., self._diagonal] += diagonal**2 - diagonal**3
        return np.log(diagonal) @ self._powers + squares.sum(axis=-1) / 2

    def _matrix(self, cells: np.ndarray) -> np.ndarray:
        """A factor, with the means as a last column."""
        matrix = np.zeros((len(cells), len(self._together), len(self._together) + 1))
        matrix[:, self._rows, self._columns] = cells
        return matrix

    def _cells(self, factor: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return np.concatenate([factor, mean], axis=2)[:, self._rows, self._columns]
