"""Makes names unique, for the printer and the emitter."""

from collections.abc import Iterable


class UniqueNames:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._next = dict.fromkeys(taken, 1)

    def __contains__(self, name: str) -> bool:
        return name in self._next

    def take(self, wanted: str) -> str:
        """`wanted` if it is free, and otherwise `wanted_1`, `wanted_2` and so on."""
        name = wanted
        while name in self._next:
            name = f"{wanted}_{self._next[wanted]}"
            self._next[wanted] += 1
        self._next[name] = 1
        return name
