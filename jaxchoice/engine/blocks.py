"""Chunks on the devices, in blocks of one shape, so that one compiled program serves them all."""

from __future__ import annotations

import copy
import hashlib
import math
from collections.abc import Iterator
from concurrent.futures import Future
from functools import cached_property
from itertools import pairwise
from threading import Lock
from typing import Any

import jax
import numpy as np

from jaxchoice.engine.dealing import Deal
from jaxchoice.engine.layout import Chunk, Layout, chunk_builder, power_of_two
from jaxchoice.engine.runtime import Runtime
from jaxchoice.errors import SpecificationError
from jaxchoice.threads import in_order, submit, thread_count

_TEMPORARIES = 24  # about how many of its largest a kernel holds at once
_INDEX_BYTES = 16  # for each row of a table in files, which are held whatever else is


class Blocks:
    """Those that fit in the budget are kept once built. The rest are built for each pass."""

    def __init__(self, deal: Deal, runtime: Runtime | None = None, keeps: bool = True) -> None:
        self.deal, self.runtime, self._keeps = deal, runtime or Runtime.current(), keeps
        self._squeezes = 0  # how often a device has run out of memory
        self._kept: dict[int, Future[Chunk] | Chunk] = {}
        self._held, self._lock = 0, Lock()

    def __len__(self) -> int:
        return len(self.layouts)

    def __getitem__(self, block: int) -> Chunk:
        if (kept := self._kept.get(block)) is not None:
            return kept.result() if isinstance(kept, Future) else kept
        chunk = self._made(block)
        with self._lock:
            if self._held + self._bytes(block) <= self._room:
                self._kept[block], self._held = chunk, self._held + self._bytes(block)
        return chunk

    @property
    def shared(self) -> bool:
        """Whether other processes hold the rest of the data."""
        return self.deal.pieces is not None and self.deal.pieces.shared

    @property
    def resident(self) -> bool:
        return self.deal.pieces is None and self._room >= self._total_bytes

    @cached_property
    def layouts(self) -> list[Layout]:
        """One for each block."""
        deal, devices = self.deal, len(self.runtime.devices)
        if self.runtime.sharded:
            fitting = self.runtime.free_bytes()[0] / (8 * _TEMPORARIES * deal.cells)
            # Rounded, so that a little more or less data or free memory needs no new compilation.
            step = max(1, power_of_two(deal.largest / devices) // 8)
            per_chunk = min(
                power_of_two(fitting / 2), step * math.ceil(deal.largest / devices / step)
            )
            return [
                whole.chunks(slice(start, start + devices)).padded(devices)
                for whole in deal.layouts(max(1, per_chunk >> self._squeezes))
                for start in range(0, len(whole.units), devices)
            ]
        layouts = []
        for whole in deal.layouts(deal.per_chunk):
            threads, chunks = thread_count() if deal.pieces is None else 1, len(whole.units)
            count = min(chunks, threads * math.ceil(chunks / (deal.most * threads)))
            edges = np.arange(count + 1) * chunks // count
            layouts += [whole.chunks(slice(*span)) for span in pairwise(edges)]
        return layouts

    @cached_property
    def shapes(self) -> Any:
        """Of a block, or None if this process has none. Ask first, and from the main thread."""
        self._build = chunk_builder(self.deal.sets, self.deal.columns, self.deal.weights)
        if not len(self):
            return None
        place = self.runtime.placement(split=True)
        example = self._build(self.layouts[0].chunks(slice(1)), self._capacity, filled=False)
        shapes = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=place), example
        )
        self._chunk_bytes = sum(a.nbytes for a in jax.tree.leaves(example)) // self._capacity
        self._total_bytes = sum(map(self._bytes, range(len(self))))
        if self.resident:  # built while the caller compiles
            self._kept = {block: submit(self._made, block) for block in range(len(self))}
        return shapes

    @cached_property
    def fingerprint(self) -> bytes:
        def digest(block: int) -> bytes:
            found, count = hashlib.sha1(), len(self.layouts[block].units)
            for array in jax.tree.leaves(self[block]):
                found.update(np.ascontiguousarray(np.asarray(array)[:count]).data)
            return found.digest()

        return hashlib.sha1(b"".join(in_order(digest, range(len(self))))).digest()

    def holds(self, block: int) -> bool:
        return block in self._kept

    def ahead(self, blocks: list[int]) -> Iterator[Chunk]:
        """Each is built while the one before it is at work."""
        following = submit(self.__getitem__, blocks[0])
        for block in [*blocks[1:], None]:
            chunk = following.result()
            following = following if block is None else submit(self.__getitem__, block)
            yield chunk

    def streamed(self) -> Blocks:
        """For a pass or two: none is kept."""
        return Blocks(self.deal, self.runtime, keeps=False)

    def reweighted(self, weights: np.ndarray) -> Blocks:
        """The columns are shared, not copied."""
        return Reweighted(self, weights)

    def squeeze(self) -> bool:
        """After a device ran out of memory: halve the chunks and what is kept, if they can be."""
        before = self.layouts[0].units.shape[1], self._room > 0
        self._squeezes, self._kept, self._held = self._squeezes + 1, {}, 0
        for name in ("layouts", "shapes", "fingerprint", "_room"):
            vars(self).pop(name, None)
        return before[1] or self.layouts[0].units.shape[1] < before[0]

    def joined(self) -> tuple[Chunk, np.ndarray]:
        """All chunks in one set of arrays, for functions that users trace, and their units."""
        if self.shared:
            raise SpecificationError(
                "This needs all the data in one process, and yours is shared among several. Use "
                "Newton's method or BFGS, and read a data frame for model.loglik."
            )
        deal = self.deal
        whole = Layout.joined(deal.layouts(deal.per_chunk))
        block = chunk_builder(deal.sets, deal.columns, deal.weights)(whole, len(whole.units))
        with jax.ensure_compile_time_eval():
            return jax.device_put(block), whole.units

    @cached_property
    def _capacity(self) -> int:
        """Rounded up, so that a little more or less data needs no new compilation."""
        if self.runtime.sharded:
            return len(self.runtime.devices)
        if not self._keeps:
            return self.deal.most
        return power_of_two(max(len(layout.units) for layout in self.layouts))

    @cached_property
    def _room(self) -> float:
        """The bytes that kept blocks may take."""
        pieces, memory = self.deal.pieces, self.runtime.memory
        if not self._keeps or self._squeezes > 3:
            return 0.0
        if self.runtime.devices[0].platform != "cpu":
            return self.runtime.free_bytes()[1] / 2**self._squeezes
        if pieces is None:
            return memory or math.inf
        return max(0.0, ((memory or pieces.memory) - _INDEX_BYTES * pieces.edges[-1]) / 2)

    def _bytes(self, block: int) -> int:
        return self._chunk_bytes * len(self.layouts[block].units)

    def _made(self, block: int) -> Chunk:
        arrays = self._build(self.layouts[block], self._capacity)
        return jax.device_put(arrays, self.runtime.placement(split=True))


class Reweighted(Blocks):
    def __init__(self, base: Blocks, weights: np.ndarray) -> None:
        self._base, self._weights = getattr(base, "_base", base), np.append(weights, 0.0)
        self.deal, self.runtime = copy.copy(base.deal), base.runtime
        vars(self.deal)["weights"] = weights

    def __getitem__(self, block: int) -> Chunk:
        chunk, units = self._base[block], self.layouts[block].units
        own = np.zeros(chunk.weights.shape)
        own[: len(units)] = self._weights[units]
        return chunk._replace(weights=own)

    layouts = property(lambda self: self._base.layouts)
    shapes = property(lambda self: self._base.shapes)
    resident = property(lambda self: self._base.resident)

    def holds(self, block: int) -> bool:
        return self._base.holds(block)

    def squeeze(self) -> bool:
        return self._base.squeeze()
