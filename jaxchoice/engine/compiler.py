"""Compile with the options that suit small chunks, and keep what was compiled."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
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


def compiled(function: Callable[..., Any], static: tuple[Any, ...], *args: Any) -> Any:
    """``function(*static, *args)`` as machine code. Equal statics and shapes share it."""
    leaves, tree = jax.tree.flatten(args)
    key = function, static, tree, tuple((a.shape, a.dtype) for a in leaves)
    with _lock(key):  # another thread may be compiling it already
        return _compile(*key)


@lru_cache(maxsize=128)
def _lock(key: Any) -> Any:
    return Lock()


@lru_cache(maxsize=128)
def _compile(function: Callable[..., Any], static: tuple[Any, ...], tree: Any, shapes: Any) -> Any:
    examples = jax.tree.unflatten(tree, [jax.ShapeDtypeStruct(*shape) for shape in shapes])
    lowered = jax.jit(partial(function, *static)).lower(*examples)
    while True:
        options = {k: v for k, v in _CPU_OPTIONS.items() if on_cpu() and k not in _refused}
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:
            if not (unknown := {name for name in options if name in str(error)}):
                raise
            _refused.update(unknown)


@cache
def on_cpu() -> bool:
    return jax.default_backend() == "cpu"
