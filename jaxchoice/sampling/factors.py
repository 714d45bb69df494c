"""The estimated spreads of random tastes, as Cholesky factors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxchoice.specification.entries import Block, Constraint, Role
from jaxchoice.specification.parameters import Parameters


class Factor(NamedTuple):
    """A standard deviation is a factor of one cell. So is each cell of a restricted factor."""

    rows: tuple[range, ...]  # each one's positions, with the diagonal last
    means: tuple[int, ...]  # of the tastes
    is_covariance: bool = True  # of the tastes between persons


def factors_of(parameters: Parameters) -> list[Factor]:
    runs: list[list[Block]] = []
    correlated: list[Block] = []
    for block in (block for block in parameters.blocks if block.role is Role.SPREAD):
        if block.constraint is not Constraint.CHOLESKY:
            runs.append([block])
        elif len(block.positions) == 1:
            runs.append(correlated := [block])
        else:
            correlated.append(block)
    factors, entries = [], parameters.entries
    seen: set[int] = set()  # a taste's second spread is that within persons
    for run in runs:
        cells = [i for block in run for i in block.positions]
        means, rows = tuple(b.about[0] for b in run), tuple(b.positions for b in run)
        is_triangle = list(map(len, rows)) == list(range(1, len(rows) + 1))
        is_plain = all(
            e.upper == np.inf and e.lower == (0 if e.deviation else -np.inf)
            for e in (entries[i] for i in cells)
        )
        if is_triangle and all(entries[i].free for i in cells) and (is_plain or len(cells) == 1):
            factors.append(Factor(rows, means, seen.isdisjoint(means)))
        else:
            factors += [Factor((range(i, i + 1),), (), False) for i in cells if entries[i].free]
        seen.update(means)
    return factors + [
        copy
        for places in further_classes(parameters)
        for f in factors
        for copy in _copied(f, places)
    ]


def spreads_of(parameters: Parameters) -> dict[int, int]:
    """The position of each spread's cell, in every class, and that of its taste's mean."""
    blocks = [block for block in parameters.blocks if block.role is Role.SPREAD]
    first = {i: mean for b in blocks for i, mean in zip(b.positions, b.about, strict=True)}
    return first | {
        places[i]: places.get(mean, mean)
        for places in further_classes(parameters)
        for i, mean in first.items()
        if i in places
    }


def deviations(
    parameters: Parameters, factors: Sequence[Factor], draws: np.ndarray
) -> dict[str, np.ndarray]:
    """The standard deviations of correlated tastes, by name. The last axis has the estimates."""
    columns = np.searchsorted(parameters.free, np.arange(len(parameters.entries)))
    return {
        f"sd[{parameters.entries[mean].name}]": np.linalg.norm(draws[..., columns[row]], axis=-1)
        for factor in factors
        if len(factor.rows) > 1
        for mean, row in zip(factor.means, factor.rows, strict=True)
    }


def further_classes(parameters: Parameters) -> list[dict[int, int]]:
    """For each further class, where it has its values of the first one's entries."""
    blocks = [block for block in parameters.blocks if block.role is Role.CLASS]
    return [dict(zip(block.about, block.positions, strict=True)) for block in blocks]


def _copied(factor: Factor, places: dict[int, int]) -> list[Factor]:
    """A class that shares some of the cells has a restricted factor."""
    cells = [places[i] for row in factor.rows for i in row if i in places]
    if len(cells) < sum(map(len, factor.rows)):
        return [Factor((range(i, i + 1),), (), False) for i in cells]
    rows = tuple(range(places[row[0]], places[row[-1]] + 1) for row in factor.rows)
    return [Factor(rows, tuple(places.get(i, i) for i in factor.means), factor.is_covariance)]
