"""Hand-written flags in a random kernel. Each is waited for on every path, and orders nothing that matters."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from draft import Draft

from ptopass.target import EVENT_IDS, Pipe

Flag = tuple[Pipe, Pipe, int]


class FlagDraft(Draft):
    directions: Sequence[tuple[Pipe, Pipe]]
    held: tuple[Flag, ...] = ()

    def is_free(self, flag: Flag) -> bool:
        """pto-isa takes the lowest ids of some directions for itself."""
        source, sink, id = flag
        if {source, sink} == {Pipe.MTE2, Pipe.MTE3}:
            taken = 2
        else:
            taken = int("samples" in self.features or Pipe.S in (source, sink))
        return id >= taken and flag not in self.held

    def free_flag(self) -> list[Flag]:
        flag = (*self.pick(*self.directions), self.pick(0, 1, 2, 7))
        return [flag] if self.is_free(flag) else []

    def most_flags(self) -> list[Flag]:
        """Holding these leaves the compiler few ids."""
        flags = ((*pipes, id) for pipes in self.directions for id in range(self.pick(0, 1, 1, 2, 3), EVENT_IDS))
        return list(filter(self.is_free, flags))

    def flags(self, verb: str, flags: Sequence[Flag]) -> None:
        for source, sink, id in flags:
            self.out.line(f"pto.{verb}_flag[<PIPE_{source.name}>, <PIPE_{sink.name}>, <EVENT_ID{id}>]")

    @contextmanager
    def holding(self, flags: Sequence[Flag]) -> Iterator[None]:
        self.flags("set", flags)
        outer, self.held = self.held, (*self.held, *flags)
        yield
        self.held = outer
        self.flags("wait", flags)
