"""Compile with the options that suit small chunks, and keep what was compiled."""

import hashlib
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from threading import Lock
from typing import Any

import jax

# Measured on the benchmarks. Each XLA release knows only some of them.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 1,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_use_fusion_emitters": False,
}
_refused: set[str] = set()


class Compiled:
    """Machine code, and a name for what it computes that holds in other processes too."""

    def __init__(self, lowered: Any, platform: str) -> None:
        self._lowered = lowered
        while True:
            options = {
                k: v for k, v in _CPU_OPTIONS.items() if platform == "cpu" and k not in _refused
            }
            try:
                self._code = lowered.compile(options)
                break
            except jax.errors.JaxRuntimeError as error:
                if not (unknown := {name for name in options if name in str(error)}):
                    raise
                _refused.update(unknown)
        self.out_info = self._code.out_info

    def __call__(self, *args: Any) -> Any:
        return self._code(*args)

    @cached_property
    def fingerprint(self) -> bytes:
        return hashlib.sha1(self._lowered.as_text().encode()).digest()


def compiled(function: Callable[..., Any], static: tuple[Any, ...], *args: Any) -> Compiled:
    """``function(*static, *args)``. Equal statics, shapes and devices share their code."""
    leaves, tree = jax.tree.flatten(args)
    shapes = tuple((a.shape, a.dtype, getattr(a, "sharding", None)) for a in leaves)
    with _lock(key := (function, static, tree, shapes)):  # another thread may be compiling it
        return _compile(*key)


@lru_cache(maxsize=128)
def _lock(key: Any) -> Any:
    return Lock()


@lru_cache(maxsize=128)
def _compile(
    function: Callable[..., Any], static: tuple[Any, ...], tree: Any, shapes: Any
) -> Compiled:
    examples = [
        jax.ShapeDtypeStruct(shape, dtype, sharding=place) for shape, dtype, place in shapes
    ]
    platforms = [d.platform for *_, place in shapes if place is not None for d in place.device_set]
    lowered = jax.jit(partial(function, *static)).lower(*jax.tree.unflatten(tree, examples))
    return Compiled(lowered, platforms[0] if platforms else jax.default_backend())
