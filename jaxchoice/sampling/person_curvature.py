"""A quadratic for each person's log-likelihood, from differences of its slopes in all chains."""

from __future__ import annotations

import numpy as np

from jaxchoice.sampling.centring import Centring
from jaxchoice.sampling.person_chains import PersonChains

_DIFFERENCE = 1e-5  # standard deviations
_RIDGE = 2  # persons for each regressor, so that a small stratum fits little but its mean
_LEAST = 1e-6  # curvature, in those units. It keeps a whitener invertible


class Curvatures:
    """Running means, over the places that the chains have been."""

    def __init__(self, persons: PersonChains, count: int, errors: dict[int, float]) -> None:
        """``errors`` has the rough sds of the parameters that act directly, by their places."""
        (blocks, chunks, lanes), strata = persons.panel.units.shape, len(persons.sizes)
        self._persons, self._errors = persons, errors
        self._each = np.zeros((blocks, chunks, lanes, count, count))
        self.whitener = np.zeros((strata, count, count))  # W, where a stratum's curvature is W'W
        # How the direct parameters move a person's slopes, by their known values, and from where.
        self.cross = np.zeros((strata, len(errors), count, persons.known.shape[2]))
        self.origin = np.zeros(len(errors))
        self._anchors = np.zeros((2, blocks, chunks, count, lanes))  # mean slopes, and tastes

    def learn(self, theta: np.ndarray, loadings: np.ndarray, memory: float) -> None:
        """It gives the persons new evidence, so they must then ``settle``."""
        persons, count = self._persons, self.whitener.shape[-1]
        latent = persons.times(loadings)
        spreads = np.linalg.norm(loadings[..., :count], axis=3).mean(axis=(0, 1))
        spreads = np.where(spreads > 0, spreads, 1.0)
        slopes = persons.slopes_at(theta, latent)
        self._each *= memory
        for k, step in enumerate(_DIFFERENCE * spreads):
            moved = persons.slopes_at(theta, latent + step * (np.arange(count) == k)[:, None])
            column = _finite((slopes - moved) / step).mean(axis=2)
            self._each[..., k] += (1 - memory) * column.swapaxes(2, 3)
        means = np.stack([_finite(slopes).mean(axis=2), latent.mean(axis=2)])
        self._anchors = memory * self._anchors + (1 - memory) * means
        totals = np.einsum("sbcn,bcnkl->skl", persons.members, self._each)
        scaled = _positive(totals * np.outer(spreads, spreads) / persons.sizes[:, None, None])
        self.whitener = np.linalg.cholesky(scaled + _LEAST * np.eye(count)).mT / spreads
        # The evidence is the slope where tastes are 0, under the stratum's curvature.
        curvature = (self.whitener.mT @ self.whitener)[persons.panel.strata]
        persons.known[:, :, :count] = self._anchors[0] + curvature @ self._anchors[1]
        if self._errors:
            self._learn_cross(theta, latent, slopes, memory)

    def _learn_cross(
        self, theta: np.ndarray, latent: np.ndarray, slopes: np.ndarray, memory: float
    ) -> None:
        """A loading, for one, moves each person's slope in proportion to their evidence."""
        persons, members = self._persons, self._persons.members > 0
        known = persons.known.swapaxes(2, 3)
        regressions = [_regression(known[each], latent.shape[3]) for each in members]
        self.cross *= memory
        for j, (place, error) in enumerate(self._errors.items()):
            step = _DIFFERENCE * error
            moved = persons.slopes_at(theta + step * (np.arange(theta.shape[1]) == place), latent)
            changes = _finite((moved - slopes) / step).mean(axis=2).swapaxes(2, 3)
            fitted = [changes[each].T @ on for each, on in zip(members, regressions, strict=True)]
            self.cross[:, j] += (1 - memory) * np.array(fitted)
        here = theta[:, list(self._errors)].mean(axis=0)
        self.origin = memory * self.origin + (1 - memory) * here

    def factors(self, centring: Centring) -> tuple[list[np.ndarray], float]:
        """A root of the covariance of each person's residuals, and the *missing share*.

        That is how much of the population's variance a person's choices leave unknown, on average,
        in the direction where it is most.
        """
        persons, root = self._persons, centring.root
        strata, count = persons.panel.strata, root.shape[-1]
        loadings, pull = centring.loadings[..., :count].mean(axis=1), (root.mT @ root).mean(axis=1)

        def of_block(block: int) -> tuple[np.ndarray, np.ndarray]:
            mine = loadings[strata[block], None]
            precision = _positive(mine.mT @ self._each[block] @ mine) + pull[strata[block], None]
            factors = np.linalg.inv(np.linalg.cholesky(precision)).mT
            sums = np.einsum("scn,cnkl->skl", persons.members[:, block], factors @ factors.mT)
            return factors.transpose(0, 2, 3, 1), sums

        factors, sums = zip(*persons.each(of_block), strict=True)
        unknown = (root @ np.sum(sums, axis=0)[:, None] @ root.mT).sum(axis=0) / persons.sizes.sum()
        return list(factors), float(np.linalg.eigvalsh(unknown)[:, -1].mean())


def _regression(known: np.ndarray, constant: int) -> np.ndarray:
    """What gives the coefficients on the known values, from a row of responses of the persons."""
    (persons, size), means = known.shape, known.mean(axis=0)
    scales = np.where(np.ptp(known, axis=0), known.std(axis=0), np.inf)
    standard = (known - means) / scales
    weights = (
        standard @ np.linalg.inv(standard.T @ standard + _RIDGE * size * np.eye(size)) / scales
    )
    weights[:, constant] = 1 / persons - weights @ means
    return weights


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, 0.0)


def _positive(matrices: np.ndarray) -> np.ndarray:
    """Symmetric, and without their negative part."""
    values, axes = np.linalg.eigh(matrices + matrices.mT)
    return (axes * np.maximum(values / 2, 0)[..., None, :]) @ axes.mT
