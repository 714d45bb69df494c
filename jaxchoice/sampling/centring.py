r"""Persons' tastes in coordinates that hardly depend on the population's parameters.

Let latent tastes be :math:`\mu + L z` for standard normal :math:`z`. Holding the tastes while
:math:`\mu` and :math:`L` move is slow where choices say little, and holding :math:`z` is slow where
they say much. So suppose that a person's log-likelihood were :math:`b't - t'Ht/2`, with *evidence*
:math:`b` of their own and a curvature :math:`H = W'W` that their stratum shares. Then

.. math:: z = S S' L' (b - H \mu) + S u, \qquad S S' = (I + L' H L)^{-1},

with a standard normal *residual* :math:`u`, whatever the parameters. It is :math:`u` that is held.
Other parameters move the evidence, by their cross curvature with the tastes.
This is only a change of variables, so the draws are exact however poor the supposition is.

Of all roots :math:`S`, we take the one that makes :math:`W L S` symmetric. Tastes then move about
as little as a change of covariance allows. Under a triangular root they would swing about whenever
the covariance is nearly singular, as it is with many tastes and few tasks.

Arrays have the axes (strata, chains, rows, columns).
"""

from __future__ import annotations

import numpy as np

from jaxchoice.sampling.person_likelihood import stretch
from jaxchoice.specification.mixing import MixedUtility


class Population:
    """Where the flat vector holds L, and the means as loadings on a person's known values."""

    def __init__(self, mixed: MixedUtility, traits: int) -> None:
        self.count = count = len(mixed.tastes)
        self._shape, cells, scales = (count, 2 * count + 1 + traits), [], []
        for k, (place, distribution, terms) in enumerate(mixed.tastes):
            cells.append((place, k, 2 * count))
            cells += [(i, k, j if j < count else count + 1 + j) for i, j in terms]
            scale = float(stretch(distribution))
            scales += [1.0, *(scale if j < count else 1.0 for _, j in terms)]
        self.places, self._rows, self._columns = np.array(cells, int).T
        self._scales = np.array(scales)

    def __call__(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        both = np.zeros((len(theta), *self._shape))
        both[:, self._rows, self._columns] = theta[:, self.places] * self._scales
        return both[..., : self.count], both[..., self.count :]

    def add_gradient(
        self, gradient: np.ndarray, by_factor: np.ndarray, by_mean: np.ndarray
    ) -> None:
        both = np.concatenate([by_factor, by_mean], axis=-1).sum(axis=0)
        gradient[:, self.places] += both[:, self._rows, self._columns] * self._scales


class Frame:
    """Matrices that give something of each person from their features."""

    loadings: np.ndarray  # their latent tastes
    gaps: np.ndarray  # between those and their means
    normals: np.ndarray  # their z

    def for_moves(self) -> np.ndarray:
        """The matrices of ``person_kernels.moved``."""
        root = self.normals[..., : self.normals.shape[2]]
        return np.concatenate([self.loadings, root.mT @ self.normals], axis=2)


class Held(Frame):
    """The tastes stay as some loadings give them, whatever the population."""

    def __init__(self, factor: np.ndarray, means: np.ndarray, loadings: np.ndarray) -> None:
        self.loadings, self.gaps = loadings, loadings.copy()
        self.gaps[..., factor.shape[-1] :] -= means
        self.normals = np.linalg.inv(factor) @ self.gaps


class Centring(Frame):
    def __init__(
        self, factor: np.ndarray, means: np.ndarray, whitener: np.ndarray, moved: np.ndarray
    ) -> None:
        """``moved``, times the known values, is added to the evidence."""
        count = factor.shape[-1]
        self._factor, self._whitener = factor, whitener[:, None]
        self._curvature = self._whitener.mT @ self._whitener
        self._bent = self._curvature @ factor
        self._left, self._signals, self._right = np.linalg.svd(self._whitener @ factor)
        self._shrunk = 1 / np.sqrt(1 + self._signals**2)
        self.root = (self._right.mT * self._shrunk[..., None, :]) @ self._left.mT
        self._covariance = self.root @ self.root.mT
        self._surprise = np.eye(count, means.shape[-1]) - self._curvature @ means + moved
        self._shift = self._covariance @ (factor.mT @ self._surprise)
        self.normals = np.concatenate([self.root, self._shift], axis=-1)
        self.gaps = factor @ self.normals
        self.loadings = self.gaps.copy()
        self.loadings[..., count:] += means

    def pulled(
        self, by_loading: np.ndarray, squares: np.ndarray, persons: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The residuals' log density, and the whole gradient in L, the means and ``moved``.

        ``by_loading`` is the log-likelihood's gradient, and ``squares`` the sums of the products of
        the features, over so many ``persons`` in each stratum.
        """
        factor, count = self._factor, self.root.shape[-1]
        weighted = self.normals @ squares
        log_determinant = np.log(self._shrunk).sum(axis=2)
        value = persons @ log_determinant - np.einsum("sckf,sckf->c", weighted, self.normals) / 2
        by_normal = factor.mT @ by_loading - weighted
        solved = self._covariance @ by_normal[..., count:]
        by_precision = solved @ self._shift.mT + persons[:, None, None, None] / 2 * self._covariance
        by_factor = by_loading @ self.normals.mT + self._surprise @ solved.mT
        by_factor -= self._bent @ (by_precision + by_precision.mT)
        by_factor += self._through_root(by_normal[..., :count])
        by_mean = by_loading[..., count:] - self._bent @ solved
        return value, by_factor, by_mean, factor @ solved

    def _through_root(self, by_root: np.ndarray) -> np.ndarray:
        """The gradient in L, by the divided differences of a function of singular values."""
        by_core = self._left.mT @ by_root.mT @ self._right.mT
        # Where L is singular, the odd part is 0 over 0.
        sums = np.maximum(self._signals[..., None] + self._signals[..., None, :], 1e-8)
        one, other = self._shrunk[..., None], self._shrunk[..., None, :]
        even = (by_core + by_core.mT) * -sums * (one * other) ** 2 / (one + other)
        odd = (by_core - by_core.mT) * (one + other) / sums
        return self._whitener.mT @ self._left @ (even + odd) @ self._right / 2
