"""The one sum over independent units that every estimator uses.

Units are grouped into chunks, which are small enough for the processor's cache, and chunks into
blocks, which threads take one at a time. A kernel sees one chunk. It returns terms to be summed,
and values for each unit.
"""

from __future__ import annotations

import copy
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, cached_property, partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchoice.engine.compiler import compiled

_BUFFER_CELLS = 2**16

Kernel = Any  # a method (shared, chunk) -> (terms, per_unit) of an object that hashes by value


def thread_count() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


if jax.__version_info__ < (0, 11):
    # There a batched LAPACK call waits for XLA's pool from inside it, and hangs once such calls
    # hold all its threads. The size is read when JAX first computes.
    os.environ.setdefault("PJRT_NPROC", str(8 * thread_count()))


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keyed by process, as threads do not survive a fork."""
    return ThreadPoolExecutor(thread_count(), "jaxchoice")


def _submit(function: Callable[..., Any], *args: Any) -> Future[Any]:
    def run() -> Any:
        with jax.enable_x64(True):  # the setting belongs to the thread
            return function(*args)

    return _pool(os.getpid()).submit(run)


class Blocks:
    """Chunks on the device. All blocks have one shape, so one compiled loop serves them."""

    def __init__(self, units: np.ndarray, build: Callable[[slice, int], Any], most: int) -> None:
        """``build(chunks, capacity)`` gives arrays for some chunks, with room for ``capacity``.

        ``units`` has a line for each chunk, with -1 for padding. A block has at most ``most``.
        """
        self.units, self._build, self._most = units, build, most
        threads, chunks = thread_count(), len(units)
        count = min(chunks, threads * math.ceil(chunks / (most * threads)))
        self.edges = np.arange(count + 1) * chunks // count
        # Rounded up, so that a little more or less data needs no new compilation.
        self._capacity = 1 << int(np.diff(self.edges).max() - 1).bit_length()
        self._streams = False

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, block: int) -> Any:
        return self._made(block) if self._streams else self._kept[block].result()

    @cached_property
    def _kept(self) -> list[Future[Any]]:
        """All are started when the first is asked for, and built while the caller compiles."""
        return [_submit(self._made, block) for block in range(len(self))]

    @cached_property
    def shapes(self) -> Any:
        example = self._build(slice(0, 1), self._capacity) if self._streams else self[0]
        return jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), example)

    def _made(self, block: int) -> Any:
        return jax.device_put(self._build(slice(*self.edges[block : block + 2]), self._capacity))

    def streamed(self) -> Blocks:
        """For a pass or two: each block is built when it is needed, and not kept."""
        other = Blocks(self.units, self._build, self._most)
        other._streams, other._capacity = True, self._most
        return other

    def reweighted(self, weights: np.ndarray) -> Blocks:
        """The columns are shared, not copied."""
        other, padded = copy.copy(self), np.append(weights, 0.0)[self.units]
        other._kept = []
        for block, (start, stop) in enumerate(pairwise(self.edges)):
            chunk, future = self[block], Future[Any]()
            own = np.zeros(chunk.weights.shape)
            own[: stop - start] = padded[start:stop]
            future.set_result(chunk._replace(weights=own))
            other._kept.append(future)
        return other

    def joined(self) -> Any:
        """All chunks in one set of arrays, for functions that users trace."""
        counts = np.diff(self.edges)

        def join(*parts: Any) -> np.ndarray:
            return np.concatenate([np.asarray(a)[:n] for a, n in zip(parts, counts, strict=True)])

        with jax.ensure_compile_time_eval():
            return jax.device_put(jax.tree.map(join, *(self[i] for i in range(len(self)))))


class Result(NamedTuple):
    """What one block gave."""

    terms: Any
    per_unit: Any  # the kernel's values, stacked by chunk
    units: np.ndarray  # (chunks, places), with -1 for padding

    def by_unit(self) -> tuple[np.ndarray, np.ndarray]:
        """The real units, and their values with the units along the last axis."""
        values = self.per_unit.swapaxes(0, 1).reshape(-1, self.units.size)
        real = self.units.ravel() >= 0
        return self.units.ravel()[real], values if real.all() else values[:, real]


def sweep(
    kernel: Kernel, blocks: Blocks, shared: Any, share: float = 1.0, per_unit: bool = True
) -> Iterator[Result]:
    """Run a kernel over the blocks, or over an evenly spread share of their chunks.

    Results come in order, so sums are repeatable. Few are in flight at once, which bounds both
    memory and the wait after Ctrl-C. Without ``per_unit``, only the terms are returned.
    """
    shared = jax.device_put(shared)
    loop = _compiled_loop(kernel, blocks, shared)
    room = [output.shape[0] for output in jax.tree.leaves(loop.out_info[1]) if per_unit]

    def run(block: int, count: int) -> Result:
        arrays, (start, stop) = blocks[block], blocks.edges[block : block + 2]
        stride, step = (stop - start) // count, min(room, default=count)
        pieces = []
        for first in range(0, count, step):
            schedule = np.array([first, min(step, count - first), stride], np.uint32)
            pieces.append(jax.tree.map(np.asarray, loop(shared, arrays, schedule)))
        terms, values = zip(*pieces, strict=True)
        joined = (
            jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *values) if room else None
        )
        return Result(_add(terms), joined, blocks.units[start::stride][:count])

    counts = np.diff(np.ceil(blocks.edges * share).astype(int))
    if len(blocks) == 1:  # handing it to a thread could take longer than the sums
        with jax.enable_x64(True):
            result = run(0, counts[0])
        yield result
        return
    pending: deque[Future[Result]] = deque()
    try:
        for block in np.flatnonzero(counts):
            pending.append(_submit(run, block, counts[block]))
            if len(pending) > 2 * thread_count():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def prepare(kernel: Kernel, blocks: Blocks, shared: Any) -> None:
    """Start compiling a kernel that will be needed later. Any error shows when it is run."""
    blocks.shapes  # noqa: B018  A thread of the pool must not wait for blocks that queue behind it.
    _submit(_compiled_loop, kernel, blocks, shared)


def _compiled_loop(kernel: Kernel, blocks: Blocks, shared: Any) -> Any:
    static = kernel.__func__, kernel.__self__
    return compiled(_loop, static, shared, blocks.shapes, np.zeros(3, np.uint32))


def warm_up_share(units: int, parameters: int) -> float:
    """The share of a large data set on which to take the early steps."""
    share = max(1 / 16, max(4000, 100 * parameters) / units)
    return share if share <= 1 / 4 else 1.0


def total(results: Iterable[Result]) -> Any:
    return _add(result.terms for result in results)


def _add(terms: Iterable[Any]) -> Any:
    with np.errstate(invalid="ignore", over="ignore"):  # callers check that sums are finite
        return reduce(partial(jax.tree.map, np.add), terms)


def _loop(method: Any, owner: Any, shared: Any, block: Any, schedule: jax.Array) -> Any:
    """Values for each unit go round a small buffer. A large one would cost more than the sums."""
    first, count, stride = schedule
    # Tracing the kernel once serves both to learn its shapes and to run it.
    kernel = jax.jit(lambda shared, chunk: method(owner, shared, chunk))

    def chunk(index: Any) -> Any:
        return jax.tree.map(lambda a: jax.lax.dynamic_index_in_dim(a, index, keepdims=False), block)

    def step(index: jax.Array, state: Any) -> Any:
        terms, per_unit = kernel(shared, chunk((first + index) * stride))
        place = jax.lax.rem(index, np.uint32(room))
        stored = jax.tree.map(
            lambda a, b: jax.lax.dynamic_update_index_in_dim(a, b, place, 0), state[1], per_unit
        )
        return jax.tree.map(jnp.add, state[0], terms), stored

    terms, per_unit = kernel.eval_shape(shared, chunk(np.uint32(0)))
    cells = sum(values.size for values in jax.tree.leaves(per_unit))
    room = min(len(jax.tree.leaves(block)[0]), 1 + _BUFFER_CELLS // max(cells, 1))
    start = (
        jax.tree.map(jnp.zeros_like, terms),
        jax.tree.map(lambda a: jnp.zeros((room, *a.shape), a.dtype), per_unit),
    )
    return jax.lax.fori_loop(np.uint32(0), count, step, start)
