"""`functools.cached_property` without the lock that Python 3.11 takes on each first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")


class cached_property(Generic[_Value]):
    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute, self._key, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        # Asking for `vars(instance)` would slow down all its attributes.
        object.__setattr__(instance, self._key, value := self._compute(instance))
        return value
