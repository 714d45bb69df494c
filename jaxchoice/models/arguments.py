"""A model remembers the arguments that made it, so that a saved fit can make it again."""

from collections.abc import Mapping
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np


class Remembered:
    kinds: ClassVar[dict[str, type]] = {}  # the library's own models, by name
    _made_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith("jaxchoice."):
            Remembered.kinds[cls.__name__] = cls

    def __new__(cls, *given: Any, **named: Any) -> Self:
        model = super().__new__(cls)
        model._made_with = _copied(given), _copied(named)
        return model

    @property
    def _arguments(self) -> dict[str, Any]:
        """By name, with the defaults of today."""
        bound = signature(self.__init__).bind(*self._made_with[0], **self._made_with[1])  # type: ignore[misc]
        bound.apply_defaults()
        return dict(bound.arguments)


def _copied(value: Any) -> Any:
    """Users go on editing their dicts, for the next model."""
    if isinstance(value, Mapping):
        return {key: _copied(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_copied, value))
    if isinstance(value, type({}.keys()) | type({}.values())):
        return list(value)
    return value.copy() if isinstance(value, np.ndarray) else value
