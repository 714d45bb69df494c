"""Parameters: how users declare them, and their places in one flat vector."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxchoice.data.columns import positions
from jaxchoice.data.survey import Survey
from jaxchoice.errors import SpecificationError, counted, listing, quote, suggestion


@dataclass(frozen=True)
class Param:
    """A parameter with a starting value (a number or an array) and optional bounds."""

    start: Any = 0.0
    lower: Any = None
    upper: Any = None


@dataclass(frozen=True)
class Fixed:
    """A parameter that is held at a value and not estimated."""

    value: Any


@dataclass(frozen=True)
class PerAlternative:
    """One parameter for each alternative. That of ``base``, if given, is held at 0."""

    base: Hashable | None = None
    start: float = 0.0


class Entry(NamedTuple):
    """One number in the flat vector, under its reported name."""

    name: str
    value: float = 0.0
    lower: float = -math.inf
    upper: float = math.inf
    free: bool = True
    reported: bool = True  # a base alternative's 0 is not a parameter to the user
    given: bool = False  # the user chose this start, so no default may replace it
    deviation: bool = False  # a standard deviation, whose sign means nothing


class Group(NamedTuple):
    """The run of entries that a utility sees as one ``p.name``."""

    start: int
    shape: tuple[int, ...]
    per_alternative: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    def read(self, theta: Any) -> jax.Array:
        return theta[self.span].reshape(self.shape) if self.shape else theta[self.start]


@dataclass(frozen=True)
class Parameters:
    """The flat vector: the groups of a utility, then any entries that the model adds."""

    entries: tuple[Entry, ...]
    groups: tuple[Group, ...]
    labels: tuple[str, ...]  # one per group

    def __post_init__(self) -> None:
        names = pd.Index([entry.name for entry in self.entries if entry.reported])
        if not names.is_unique:
            raise SpecificationError(
                f"Several parameters would be named {listing(names[names.duplicated()].unique())}"
                ". Use each variable once, or rename it."
            )

    @cached_property
    def places(self) -> dict[str, int]:
        return {entry.name: i for i, entry in enumerate(self.entries) if entry.reported}

    @cached_property
    def free(self) -> np.ndarray:
        """The places of the estimated entries."""
        return np.flatnonzero([entry.free for entry in self.entries])

    @cached_property
    def values(self) -> np.ndarray:
        return np.array([entry.value for entry in self.entries], float)

    @property
    def names(self) -> list[str]:
        return [self.entries[i].name for i in self.free]

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        free = [self.entries[i] for i in self.free]
        return np.array([e.lower for e in free]), np.array([e.upper for e in free])

    @property
    def deviations(self) -> np.ndarray:
        """Which of the estimated entries are standard deviations."""
        return np.array([self.entries[i].deviation for i in self.free], bool)

    @property
    def fixed(self) -> dict[str, float]:
        return {e.name: e.value for e in self.entries if e.reported and not e.free}

    def on_bound(self, estimates: np.ndarray) -> np.ndarray:
        return (estimates <= self.bounds[0]) | (estimates >= self.bounds[1])

    def describe(self, theta: np.ndarray) -> str:
        pairs = list(self.places.items())[:12]
        return ", ".join(f"{name} = {theta[place]:g}" for name, place in pairs)

    def expand(self, estimates: np.ndarray) -> np.ndarray:
        """The whole vector, given the estimated entries."""
        values = self.values.copy()
        values[self.free] = estimates
        return values

    def vector(self, params: Any) -> jax.Array:
        """The estimated entries, from a vector in their order or from values by name."""
        if isinstance(params, Mapping | pd.Series) and set(params.keys()) == set(self.names):
            params = [params[name] for name in self.names]
        if isinstance(params, Mapping) or jnp.asarray(params).shape != self.free.shape:
            raise SpecificationError(
                f"Expected a vector of {counted(len(self.free), 'value')}, for "
                f"{listing(self.names, 20)}."
            )
        return jnp.asarray(params, float)

    def place(self, name: str, role: str) -> int:
        if name not in self.places:
            raise SpecificationError(
                f"{role} names the unknown parameter {quote(name)}. {suggestion(name, self.places)}"
            )
        return self.places[name]

    def extend(self, entries: Iterable[Entry]) -> Parameters:
        return replace(self, entries=(*self.entries, *entries))

    def override(self, declarations: Mapping[str, Any], role: str = "params") -> Parameters:
        """Redeclare single entries by their reported names. Bounds stay unless replaced."""
        entries = list(self.entries)
        for name, declaration in declarations.items():
            place = self.place(name, role)
            (new, *more), shape = _plain_entries(name, declaration)
            if more or shape:
                raise SpecificationError(f"{role}[{quote(name)}] must be one number, not an array.")
            old = entries[place]
            if old.deviation:
                new = new._replace(value=abs(new.value), deviation=True)
            if new.free:
                lower = old.lower if new.lower == -math.inf else new.lower
                upper = old.upper if new.upper == math.inf else new.upper
                new = _checked(new._replace(lower=lower, upper=upper))
            entries[place] = new._replace(given=True)
        return replace(self, entries=tuple(entries))

    def start_from(self, start: Any) -> Parameters:
        """Take starting values from a dict, a Series, a vector or an earlier fit."""
        if start is None:
            return self
        if isinstance(getattr(start, "params", None), pd.Series):
            free = {self.entries[i].name: self.entries[i] for i in self.free}
            values = {
                name: np.clip(value, free[name].lower, free[name].upper)
                for name, value in start.params.items()
                if name in free
            }
            if not values:
                raise SpecificationError(
                    f"The fit given as start has none of the parameters {listing(free)}."
                )
        elif isinstance(start, Mapping | pd.Series):
            values = dict(pair for item in start.items() for pair in self._by_entry(*item))
        elif np.shape(start) == self.free.shape:
            values = dict(zip(self.names, np.asarray(start), strict=True))
        else:
            raise SpecificationError(
                "start must be a dict, an earlier fit, or one value for each of the "
                f"{len(self.free)} parameters {listing(self.names, 20)}."
            )
        if held := [name for name in values if name in self.fixed]:
            raise SpecificationError(f"start names {listing(held)}, which params holds fixed.")
        return self.override(values, "start")

    def _by_entry(self, name: str, value: Any) -> list[tuple[str, Any]]:
        """A value for a whole group, as values for its estimated entries."""
        if name in self.places or name not in self.labels:
            return [(name, value)]
        group = self.groups[self.labels.index(name)]
        if isinstance(value, Mapping):
            return [(f"{name}[{label}]", number) for label, number in value.items()]
        if np.shape(value) not in ((), () if group.per_alternative else group.shape):
            wanted = "a dict by alternative" if group.per_alternative else f"of shape {group.shape}"
            raise SpecificationError(f"start[{quote(name)}] must be a number or {wanted}.")
        pairs = zip(self.entries[group.span], np.broadcast_to(value, group.shape).flat, strict=True)
        return [(entry.name, number) for entry, number in pairs if entry.free]


def declare(
    declarations: Sequence[tuple[str, Any]], survey: Survey, estimating: bool
) -> Parameters:
    """Lay out named declarations. An alternative that is never offered gets no parameters."""
    entries: list[Entry] = []
    groups = []
    for name, declaration in declarations:
        if per_alternative := isinstance(declaration, PerAlternative):
            if not estimating:  # new data may well lack the base
                declaration = PerAlternative()
            new = _alternative_entries(name, declaration, survey)
            shape: tuple[int, ...] = (len(new),)
        else:
            new, shape = _plain_entries(name, declaration)
        groups.append(Group(len(entries), shape, per_alternative))
        entries += new
    return Parameters(tuple(entries), tuple(groups), tuple(name for name, _ in declarations))


def check_params(params: Any, role: str = "params") -> dict[str, Any]:
    params = {} if params is None else params
    if not isinstance(params, Mapping) or not all(isinstance(name, str) for name in params):
        raise SpecificationError(f"{role} must map names to starts, as in {{'cost': 0.0}}.")
    return dict(params)


def split_overrides(params: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A function's own parameters, and redeclarations of entries such as ``asc[air]``."""
    parents = {*params, "sd", "cut", "lambda", "alpha"}
    entries = {n: d for n, d in params.items() if "[" in n and n.partition("[")[0] in parents}
    return {name: d for name, d in params.items() if name not in entries}, entries


def find_base(base: Hashable, survey: Survey) -> int:
    (place,) = positions([base], survey.alternatives or ())
    if place < 0 or not survey.offered[place]:
        known = compress(survey.alternatives or (), survey.offered)
        raise SpecificationError(
            f"The base {quote(base)} is not an available alternative. {suggestion(base, known)}"
        )
    return place


def _alternative_entries(name: str, declaration: PerAlternative, survey: Survey) -> list[Entry]:
    if survey.alternatives is None:
        raise SpecificationError(
            f"{quote(name)} has one parameter per alternative, but the options are unlabelled. "
            "Pass alternative= when you build the data, or use one shared parameter."
        )
    estimated = survey.offered.copy()
    if declaration.base is not None:
        estimated[find_base(declaration.base, survey)] = False
    start = _numbers(name, declaration.start)
    if start.shape:
        raise SpecificationError(
            f"The start of {quote(name)} must be one number. To start one alternative elsewhere, "
            f"add an entry such as '{name}[{survey.alternatives[-1]}]': 0.5 to params."
        )
    return [
        Entry(f"{name}[{label}]", float(start) if free else 0.0, free=free, reported=free)
        for label, free in zip(survey.alternatives, estimated.tolist(), strict=True)
    ]


def _plain_entries(name: str, declaration: Any) -> tuple[list[Entry], tuple[int, ...]]:
    free = not isinstance(declaration, Fixed)
    if not isinstance(declaration, Param):
        declaration = Param(declaration if free else declaration.value)
    start = _numbers(name, declaration.start)
    lower, upper = (
        _numbers(name, default if bound is None else bound, start.shape)
        for bound, default in ((declaration.lower, -math.inf), (declaration.upper, math.inf))
    )
    entries = [
        Entry(
            f"{name}[{','.join(map(str, at))}]" if at else name,
            float(start[at]),
            float(lower[at]),
            float(upper[at]),
            free,
        )
        for at in np.ndindex(start.shape)
    ]
    return list(map(_checked, entries)), start.shape


def _numbers(name: str, value: Any, bound_shape: tuple[int, ...] | None = None) -> np.ndarray:
    try:
        array = np.asarray(value, float)
        if bound_shape is not None:
            return np.broadcast_to(array, bound_shape)
        if array.size and np.isfinite(array).all():
            return array
    except (TypeError, ValueError):
        pass
    raise SpecificationError(
        f"Parameter {quote(name)} was given {value!r}. Give a finite number or array, "
        "jc.Param(start, lower=, upper=) with bounds of the same shape, or jc.Fixed(value)."
    )


def _checked(entry: Entry) -> Entry:
    if not entry.lower <= entry.value <= entry.upper or entry.lower == entry.upper:
        raise SpecificationError(
            f"Parameter {quote(entry.name)} starts at {entry.value:g} with bounds "
            f"[{entry.lower:g}, {entry.upper:g}]. Start it between two distinct bounds, or hold "
            "it with jc.Fixed."
        )
    return entry
