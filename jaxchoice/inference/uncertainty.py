"""Intervals and Wald tests for any function of the parameters."""

from __future__ import annotations

from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd

from jaxchoice.engine.compiler import compiled
from jaxchoice.errors import SpecificationError, listing
from jaxchoice.inference.hypothesis import HypothesisTest
from jaxchoice.inference.intervals import critical_value, if_few, interval_table
from jaxchoice.inference.replicates import Replicates
from jaxchoice.spec.parameters import Parameters
from jaxchoice.spec.program import Program
from jaxchoice.spec.quantity import Quantity

_BATCH = 256


@dataclass(frozen=True)
class Uncertainty:
    """Of the reported parameters."""

    parameters: Parameters
    estimates: np.ndarray
    covariance: np.ndarray  # finite, with unreliable parameters held where they are
    reliable: np.ndarray
    replicates: Replicates | None
    clusters: int | None

    def table(self, quantity: Quantity | None, level: float) -> pd.DataFrame:
        """For the parameters themselves if there is no quantity."""
        estimates, slopes, variance, values = self._spread(quantity)
        table = self._frame(quantity, estimates, variance, level)
        if (replicates := self.replicates) is not None and replicates.interval != "normal":
            own = None
            if replicates.interval == "studentized":
                own = self._at(quantity, replicates.values[replicates.succeeded], slopes=True)
            table[["lower", "upper"]] = replicates.limits(estimates, slopes, values, own, level).T
        return self._masked(table, slopes)

    def simulated_table(
        self, quantity: Quantity, level: float, draws: int, seed: int
    ) -> pd.DataFrame:
        """Krinsky and Robb's: the figures at normal draws of the parameters."""
        estimates, slopes, *_ = self._spread(quantity)
        scale = np.sqrt(np.diag(self.covariance))
        scale = np.where(scale > 0, scale, 1.0)
        variances, axes = np.linalg.eigh(np.nan_to_num(self.covariance / scale / scale[:, None]))
        normals = np.random.default_rng(seed).normal(size=(draws, len(scale)))
        values = self._at(
            quantity,
            self.estimates + (normals * np.sqrt(np.maximum(variances, 0))) @ axes.T * scale,
        )
        _require_defined(values, quantity, "draws")
        table = self._frame(quantity, estimates, np.atleast_2d(np.cov(values.T)), level)
        table[["lower", "upper"]] = np.quantile(
            values, [(1 - level) / 2, (1 + level) / 2], axis=0
        ).T
        return self._masked(table, slopes)

    def wald(self, quantity: Quantity) -> HypothesisTest:
        gaps, slopes, variance, _ = self._spread(quantity)
        name = f"Wald test of {listing(quantity.names, 4)}"
        if (unreliable := slopes.any(axis=0) & ~self.reliable).any() or np.isnan(variance).any():
            names = listing(np.array(self.parameters.names)[unreliable])
            doubt = f"{names or 'a parameter'} has no standard error; on a bound, use jc.lr_test"
            return HypothesisTest(name, np.nan, len(gaps), doubt)
        errors = np.sqrt(np.diag(variance))
        if (
            len(gaps) >= (self.clusters or np.inf)
            or not errors.all()
            or np.linalg.matrix_rank(variance / errors / errors[:, None], 1e-11) < len(gaps)
        ):
            raise SpecificationError(
                f"The restrictions {listing(quantity.names)} repeat one another, concern fixed "
                "parameters, or outnumber the independent groups. Test fewer."
            )
        statistic = (
            gaps / errors @ np.linalg.solve(variance / errors / errors[:, None], gaps / errors)
        )
        few = if_few(self.clusters, len(gaps))
        return HypothesisTest(name, float(statistic), len(gaps), clusters=few)

    def fieller(self, pair: Quantity, name: str, level: float) -> pd.DataFrame:
        """The ratios r that a Wald test of top - r * bottom = 0 does not reject."""
        (top, bottom), slopes, variance, _ = self._spread(pair)
        form = (
            np.outer([top, bottom], [top, bottom])
            - critical_value(level, self.clusters) ** 2 * variance
        )
        discriminant = form[0, 1] ** 2 - form[0, 0] * form[1, 1]
        ends = np.sort((form[0, 1] + np.array([-1, 1]) * np.sqrt(abs(discriminant))) / form[1, 1])
        limits = [ends]
        if form[1, 1] < 0:  # the denominator may be 0
            limits = (
                [[-np.inf, ends[0]], [ends[1], np.inf]] if discriminant > 0 else [[-np.inf, np.inf]]
            )
        gradient = np.array([1, -top / bottom]) / bottom
        table = pd.DataFrame(limits, [name] * len(limits), ["lower", "upper"])
        table.insert(0, "se", np.sqrt(gradient @ variance @ gradient))
        table.insert(0, "estimate", top / bottom)
        return self._masked(table, abs(slopes).sum(axis=0)[None].repeat(len(limits), axis=0))

    def _spread(
        self, quantity: Quantity | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The figures, their slopes, their covariance, and their values in any replicates."""
        estimates, slopes = (self._at(quantity, self.estimates[None], s)[0] for s in (False, True))
        if quantity is not None and (undefined := np.isnan(estimates)).any():
            raise SpecificationError(
                f"{listing(np.array(quantity.names, object)[undefined])} is not finite at the "
                "estimates. Look for a log or root of a negative parameter."
            )
        if (replicates := self.replicates) is None:
            return estimates, slopes, slopes @ self.covariance @ slopes.T, estimates[None]
        values = self._at(quantity, replicates.values[replicates.succeeded])
        _require_defined(values, quantity, "replicates")
        return estimates, slopes, replicates.covariance(estimates, values), values

    def _at(
        self, quantity: Quantity | None, points: np.ndarray, slopes: bool = False
    ) -> np.ndarray:
        if quantity is None:
            return (
                np.broadcast_to(np.eye(points.shape[1]), (*points.shape, points.shape[1]))
                if slopes
                else points
            )
        size, free = 1 if len(points) <= 1 else _BATCH, self.parameters.free
        thetas = np.tile(
            self.parameters.expand(self.estimates), (max(1, -(-len(points) // size)) * size, 1)
        )
        thetas[: len(points), free] = points
        with jax.enable_x64(True):
            function = compiled(_figures, (quantity.program,), thetas[:size])
            found = np.concatenate(
                [function(part)[slopes] for part in np.split(thetas, len(thetas) // size)]
            )
        return found[: len(points), :, free] if slopes else found[: len(points)]

    def _frame(
        self, quantity: Quantity | None, estimates: np.ndarray, variance: np.ndarray, level: float
    ) -> pd.DataFrame:
        index = (
            pd.Index(self.parameters.names, name="parameter")
            if quantity is None
            else pd.Index(quantity.names)
        )
        errors = np.sqrt(np.maximum(np.diag(variance), 0))
        critical = critical_value(level, self.clusters)
        return interval_table(pd.Series(estimates, index), pd.Series(errors, index), critical)

    def _masked(self, table: pd.DataFrame, slopes: np.ndarray) -> pd.DataFrame:
        """A figure that rests on a parameter without a standard error has none either."""
        if (doubtful := slopes[:, ~self.reliable].any(axis=1)).any():
            table.iloc[doubtful, 1:] = np.nan
        return table


def _figures(program: Program, thetas: jax.Array) -> tuple[jax.Array, jax.Array]:
    def figures(theta: jax.Array) -> jax.Array:
        return program([theta])

    return jax.vmap(figures)(thetas), jax.vmap(jax.jacfwd(figures))(thetas)


def _require_defined(values: np.ndarray, quantity: Quantity | None, noun: str) -> None:
    if quantity is not None and (undefined := ~np.isfinite(values)).any():
        raise SpecificationError(
            f"{listing(np.array(quantity.names, object)[undefined.any(axis=0)])} is not finite in "
            f"{undefined.any(axis=1).sum():,} of the {len(values):,} {noun}. Look for a log or "
            "root of a parameter that can change sign, or use method='delta'."
        )
