"""Mixing distributions: how a coefficient varies from person to person."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxchoice.errors import SpecificationError, quote
from jaxchoice.spec.parameters import Parameters
from jaxchoice.spec.utility import Row, Utility


@dataclass(frozen=True, init=False)
class Normal:
    """A normal coefficient. Its mean keeps its name, and its standard deviation is ``sd[name]``."""

    def __init__(self, *values: Any, **named: Any) -> None:
        if values or named:
            raise SpecificationError(
                "Write jc.Normal() without arguments. Starts go in params, as in "
                "params={'time': -0.1, 'sd[time]': 0.05}."
            )


def check_mixing(random: Any) -> dict[str, Normal]:
    if not isinstance(random, Mapping) or not random:
        raise SpecificationError(
            "random must map at least one parameter to its distribution, as in "
            "random={'time': jc.Normal()}."
        )
    for name, distribution in random.items():
        if not isinstance(distribution, Normal):
            raise SpecificationError(
                f"random[{quote(name)}] is {distribution!r}. Write jc.Normal(), with brackets."
            )
    return dict(random)


def random_places(random: Mapping[str, Normal], parameters: Parameters) -> tuple[int, ...]:
    """The random entries in the utility's order. A group's name stands for all its entries."""
    places: set[int] = set()
    for name in random:
        if name in parameters.labels and name not in parameters.places:
            span = parameters.groups[parameters.labels.index(name)].span
            places |= {i for i in range(span.start, span.stop) if parameters.entries[i].reported}
        else:
            places.add(parameters.place(name, "random"))
    return tuple(sorted(places))


@dataclass(frozen=True)
class MixedUtility:
    """A utility as a function of a draw too. The standard deviations end the flat vector."""

    utility: Utility
    random: tuple[int, ...]  # the places of the means

    def unpack(self, theta: Any) -> list[jax.Array]:
        """The utility's groups, and then each standard deviation."""
        return [*self.utility.unpack(theta), *(theta[i] for i in self._deviation_places)]

    def __call__(self, params: Sequence[Any], row_and_draw: tuple[Row, jax.Array]) -> jax.Array:
        row, z = row_and_draw
        count = len(self.utility.groups)
        coefficients = list(params[:count])
        for k, (place, owner) in enumerate(zip(self.random, self._owners, strict=True)):
            group, deviation = self.utility.groups[owner], params[count + k] * z[k]
            if group.shape:
                deviation *= (np.arange(group.size) == place - group.start).reshape(group.shape)
            coefficients[owner] += deviation
        return self.utility(coefficients, row)

    @property
    def varying(self) -> tuple[int, ...]:
        return self._with_deviations(self.utility.varying)

    @property
    def curved(self) -> tuple[int, ...]:
        return self._with_deviations(self.utility.curved)

    @property
    def entries(self) -> np.ndarray:
        return np.append(self.utility.entries(self.utility.varying), self._deviation_places)

    @property
    def _deviation_places(self) -> range:
        first = self.utility.groups[-1].span.stop
        return range(first, first + len(self.random))

    @property
    def _owners(self) -> list[int]:
        starts = [group.start for group in self.utility.groups]
        return (np.searchsorted(starts, self.random, side="right") - 1).tolist()

    def _with_deviations(self, groups: tuple[int, ...]) -> tuple[int, ...]:
        owners = enumerate(self._owners, len(self.utility.groups))
        return (*groups, *(i for i, owner in owners if owner in groups))
