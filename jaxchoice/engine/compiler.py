"""Compile with the options that suit small chunks, and keep what was compiled."""

import hashlib
from collections.abc import Callable
from functools import lru_cache, partial
from threading import Lock
from typing import Any

import jax

# Measured on the benchmarks.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 1,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
}
if jax.__version_info__ < (0, 11):  # later releases have no such choice
    _CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False


def compiled(function: Callable[..., Any], static: tuple[Any, ...], *args: Any) -> Any:
    """``function(*static, *args)`` as machine code. Equal statics, shapes and devices share it."""
    with _lock(key := _key(function, static, args)):  # another thread may be compiling it
        return _compile(key)


def described(
    function: Callable[..., Any], static: tuple[Any, ...], *args: Any
) -> tuple[bytes, Any]:
    """A name for what it computes, which holds in other processes too, and its results' shapes."""
    return _describe(_key(function, static, args))


def _key(function: Callable[..., Any], static: tuple[Any, ...], args: Any) -> Any:
    leaves, tree = jax.tree.flatten(args)
    return (
        function,
        static,
        tree,
        tuple((a.shape, a.dtype, getattr(a, "sharding", None)) for a in leaves),
    )


@lru_cache(maxsize=128)
def _lock(key: Any) -> Any:
    return Lock()


def _lower(function: Callable[..., Any], static: tuple[Any, ...], tree: Any, shapes: Any) -> Any:
    examples = [
        jax.ShapeDtypeStruct(shape, dtype, sharding=place) for shape, dtype, place in shapes
    ]
    return jax.jit(partial(function, *static)).lower(*jax.tree.unflatten(tree, examples))


@lru_cache(maxsize=128)
def _describe(key: Any) -> tuple[bytes, Any]:
    lowered = _lower(*key)
    return hashlib.sha1(lowered.as_text().encode()).digest(), lowered.out_info


@lru_cache(maxsize=256)
def _compile(key: Any) -> Any:
    lowered, places = _lower(*key), [place for *_, place in key[-1] if place is not None]
    platform = next(iter(places[0].device_set)).platform if places else jax.default_backend()
    return lowered.compile(_CPU_OPTIONS if platform == "cpu" else {})
