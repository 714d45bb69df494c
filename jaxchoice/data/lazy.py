"""Columns that stay in their files, and are read a piece at a time.

With several processes, each can read only its own pieces. ``own`` is then local, and so is a slice.
All else is joint work, which every process must ask for together and from its main thread.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

import jax
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from jaxchoice.data.columns import narrowest
from jaxchoice.processes import gathered
from jaxchoice.threads import in_order, submit, thread_count


@dataclass(eq=False)
class Pieces:
    """Runs of a table's rows, each of which is read as one."""

    edges: np.ndarray
    owners: np.ndarray  # the process of each
    files: list[str]  # of each
    memory: float  # the bytes that the data may take
    distributed: bool  # over several processes
    _recent: OrderedDict[int, dict[Any, _Once]] = field(default_factory=OrderedDict)
    _lock: Any = field(default_factory=Lock)

    def of(self, rows: Any) -> np.ndarray:
        return np.searchsorted(self.edges, rows, "right") - 1

    @property
    def mine(self) -> np.ndarray:
        return self.owners == (jax.process_index() if self.distributed else 0)

    def each(self, step: str, function: Callable[[int], Any], wanted: Any = True) -> dict[int, Any]:
        """A function of the pieces, from whichever process holds each."""

        def own() -> dict[int, Any]:
            pieces = np.flatnonzero(self.mine & wanted).tolist()
            return dict(zip(pieces, in_order(function, pieces), strict=True))

        parts = gathered(step, own) if self.distributed else [own()]
        return {piece: value for part in parts for piece, value in part.items()}

    def recent(self, read: Callable[[int], Any], piece: int) -> Any:
        """``read(piece)``, kept while nearby blocks need it. A run of pieces is read ahead."""
        with self._lock:
            running = piece - 1 in self._recent and piece + 1 < len(self.owners)
            entry = self._entry(read, piece)
            following = self._recent.get(piece + 1, {})
            if running and read not in following and self.owners[piece + 1] == self.owners[piece]:
                submit(self._entry(read, piece + 1), job="read")
        return entry()

    def _entry(self, read: Callable[[int], Any], piece: int) -> _Once:
        entries = self._recent.setdefault(piece, {})
        self._recent.move_to_end(piece)
        if len(self._recent) > 4 + thread_count() // 3:
            self._recent.popitem(last=False)
        return entries.setdefault(read, _Once(lambda: read(piece)))


class _Once:
    """Whichever thread comes first computes, so none waits for work that has not begun."""

    def __init__(self, compute: Callable[[], Any]) -> None:
        self._compute, self._lock = compute, Lock()
        self._values: list[Any] = []

    def __call__(self) -> Any:
        with self._lock:
            self._values = self._values or [self._compute()]
        return self._values[0]


class LazyColumn(NDArrayOperatorsMixin):
    """Numbers that act as a NumPy array. ``numpy.asarray`` reads them whole."""

    def __init__(self, pieces: Pieces, read: Callable[[int], np.ndarray], dtype: Any) -> None:
        self.pieces, self.read, self.dtype = pieces, read, np.dtype(dtype)

    def __len__(self) -> int:
        return int(self.pieces.edges[-1])

    def sum(self) -> float:
        def total(piece: int) -> float:
            with np.errstate(all="ignore"):
                return self.read(piece).sum()

        return sum(self.pieces.each("a column's sum", total).values())

    def any(self) -> bool:
        return any(self.pieces.each("a column's check", lambda i: self.read(i).any()).values())

    def astype(self, dtype: Any) -> LazyColumn:
        return LazyColumn(self.pieces, lambda piece: self.read(piece).astype(dtype), dtype)

    def own(self, rows: np.ndarray) -> np.ndarray:
        """Any of this process's rows."""
        homes, values = self.pieces.of(rows), np.empty(rows.shape, self.dtype)
        for piece in np.flatnonzero(np.bincount(homes.ravel())).tolist():
            where = homes == piece
            values[where] = self.pieces.recent(self.read, piece)[
                rows[where] - self.pieces.edges[piece]
            ]
        return values

    def __getitem__(self, rows: Any) -> np.ndarray:
        pieces, edges = self.pieces, self.pieces.edges
        if isinstance(rows, slice):
            first, last = pieces.of([rows.start, rows.stop - 1]).tolist()
            parts = [
                pieces.recent(self.read, i)[max(rows.start - edges[i], 0) : rows.stop - edges[i]]
                for i in range(first, last + 1)
            ]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)
        rows = np.asarray(rows)
        if rows.dtype == bool or rows.size > len(self) // 16:
            return np.asarray(self)[rows]
        rows = rows % len(self)
        homes, values = pieces.of(rows), np.empty(rows.shape, self.dtype)
        wanted = np.bincount(homes.ravel(), minlength=len(edges) - 1) > 0
        found = pieces.each(
            "some rows", lambda i: self.read(i)[rows[homes == i] - edges[i]], wanted
        )
        for piece, part in found.items():
            values[homes == piece] = part
        return values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        parts = self.pieces.each("a whole column", lambda piece: _narrow(self.read(piece)))
        return np.concatenate([parts[piece] for piece in sorted(parts)], dtype=dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or sum(not np.isscalar(value) for value in inputs) > 1:
            arrays = [np.asarray(v) if isinstance(v, LazyColumn) else v for v in inputs]
            return getattr(ufunc, method)(*arrays, **options)

        def applied(values: np.ndarray) -> np.ndarray:
            return ufunc(*(values if value is self else value for value in inputs))

        dtype = applied(np.empty(0, self.dtype)).dtype
        return LazyColumn(self.pieces, lambda piece: applied(self.read(piece)), dtype)


def is_distributed(pieces: Pieces | None) -> bool:
    """Whether other processes hold the rest of the data."""
    return pieces is not None and pieces.distributed


def pieces_of(columns: Iterable[Any]) -> Pieces | None:
    return next((column.pieces for column in columns if isinstance(column, LazyColumn)), None)


def _narrow(values: np.ndarray) -> np.ndarray:
    """Ids and flags are held whole, so their width matters."""
    if values.dtype.kind not in "iu" or not len(values):
        return values
    reach = max(int(values.max()), -int(values.min()))
    return values.astype(narrowest(reach, values.dtype))
