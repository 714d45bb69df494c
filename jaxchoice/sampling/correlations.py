r"""Free coordinates for a Cholesky factor: its rows' lengths, and a symmetric matrix :math:`Y`.

The lengths stand apart, as the cells would form a funnel where one of them is near 0. The
correlations are those of :math:`M = R^2`, where :math:`R` is :math:`Y` with a softplus of each
eigenvalue. No taste comes last in that, so the posterior keeps its shape when the correlations are
nearly singular. In a factor's own cells, or in partial correlations, it does not.

That makes one *spare* coordinate for each taste. A density of its own holds the diagonal of
:math:`M` near 1, and leaves the parameters' posterior as it is.

Arrays have a row for each chain.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

_WIDTH, _WIDEST = 3.0, 0.3  # of the softplus's bend and of the spares: in errors, and at most
_ALIKE = 1e-4  # eigenvalues that are closer have a derivative for their divided difference


class Correlations:
    def __init__(self, rows: Sequence[range], first_spare: int, persons: float) -> None:
        size, self._width = len(rows), min(_WIDTH / math.sqrt(persons), _WIDEST)
        self._size, self._lower = size, np.tril_indices(size)
        self._cells = np.array([position for row in rows for position in row])
        self._lengths = np.array([row[-1] for row in rows])
        self.places = self._cells.copy()  # of Y's lower triangle, whose diagonal is the spares
        self.places[np.equal(*self._lower)] = first_spare + np.arange(size)
        self._halved = np.tri(size) - np.eye(size) / 2
        self._powers = size - np.arange(size)  # in the Jacobian from a factor to its square

    def apply(self, theta: np.ndarray, log_density: np.ndarray) -> Callable[[np.ndarray], None]:
        """In place, as is the pull that it returns. Both add the Jacobian and the spares' part."""
        (i, j), size, width = self._lower, self._size, self._width
        lengths = theta[:, self._lengths]
        values, axes = np.linalg.eigh(self._triangle(theta[:, self.places]))
        roots, differences, by_value = _softened(values, width)
        rotation, upper = np.linalg.qr(roots[..., None] * axes.mT)
        signs = np.sign(upper.diagonal(axis1=1, axis2=2))[:, None]
        norms = np.linalg.norm(upper, axis=1)
        factor, rotation = upper.mT * signs * (lengths / norms)[..., None], rotation * signs
        theta[:, self._cells] = factor[:, i, j]
        diagonal, logs = theta[:, self._lengths], np.log(norms)
        by_row = size * np.log(lengths) - (size + 1) * logs - (logs / width) ** 2 / 2
        log_density += np.log(differences[:, i, j]).sum(axis=1) + by_row.sum(axis=1)
        log_density -= np.log(diagonal) @ self._powers

        def pull(gradient: np.ndarray) -> None:
            gradient[:, self._lengths] -= self._powers / diagonal
            by_factor = self._triangle(gradient[:, self._cells])
            by_scale = (by_factor * factor).sum(axis=2)
            by_log = -by_scale - (size + 1) - logs / width**2
            half = rotation @ (self._halved * (factor.mT @ by_factor)) @ rotation.mT
            # Twice the gradient in M, on the axes of Y.
            by_square = (half + half.mT) / (roots[..., None] * roots[:, None])
            by_square += (axes.mT * (by_log / norms**2)[:, None]) @ axes
            inner = by_square * differences + 2 * by_value[:, None] * np.eye(size)
            gradient[:, self.places] = (self._halved * (axes @ inner @ axes.mT))[:, i, j]
            gradient[:, self._lengths] = (by_scale + size) / lengths

        return pull

    def invert(self, theta: np.ndarray, least: float) -> None:
        """In place, and with the roots of the correlations' eigenvalues at least so large."""
        i, j = self._lower
        factor = self._triangle(theta[:, self._cells])
        lengths = np.linalg.norm(factor, axis=2)
        factor += (lengths == 0)[..., None] * np.eye(self._size)
        axes, roots, _ = np.linalg.svd(factor / np.linalg.norm(factor, axis=2, keepdims=True))
        values = self._width * inverse_softplus(np.maximum(roots, least) / self._width)
        theta[:, self.places] = ((axes * values[:, None]) @ axes.mT)[:, i, j]
        theta[:, self._lengths] = lengths

    def _triangle(self, cells: np.ndarray) -> np.ndarray:
        matrix = np.zeros((len(cells), self._size, self._size))
        matrix[:, self._lower[0], self._lower[1]] = cells
        return matrix


def inverse_softplus(values: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return values + np.log(-np.expm1(-values))


def _softened(values: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """R's eigenvalues, the divided differences of M's, and the gradient of the log Jacobian.

    That Jacobian, from Y to M, is the product of a triangle of the differences.
    """
    scaled = values / width
    soft = np.logaddexp(0, scaled)
    slopes = np.exp(scaled - soft)[..., None]
    gaps, sums = scaled[..., None] - scaled[:, None], soft[..., None] + soft[:, None]
    alike = abs(gaps) < _ALIKE
    gaps[alike] = 1.0
    chords = np.where(alike, (slopes + slopes.mT) / 2, (soft[..., None] - soft[:, None]) / gaps)
    terms = slopes / sums + np.where(alike, (1 - slopes) / 2, (slopes / chords - 1) / gaps)
    by_value = terms.sum(axis=2) + terms.diagonal(axis1=1, axis2=2)
    return width * soft, width * sums * chords, by_value / width
