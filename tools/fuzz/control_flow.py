"""Random branches and loops, and the tiles and counters that they hand on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from draft import DrawnLoop
from indices import IndexDraft
from tiles import DrawnTile, any_of
from writer import Index


class ControlFlowDraft(IndexDraft, ABC):
    @abstractmethod
    def statement(self) -> None:
        """Print anything, and take it from the budget."""

    @abstractmethod
    def work(self) -> None:
        """Print some tile ops."""

    @abstractmethod
    def carriable(self) -> DrawnTile:
        """A tile to hand on; they all have one type."""

    @abstractmethod
    def renewed(self, tile: DrawnTile) -> DrawnTile:
        """A new, filled tile of that type, to hand on in its place."""

    def block(self) -> None:
        self.statement()
        while self.budget > 0 and self.chance(0.55):
            self.statement()

    def branch(self) -> None:
        if self.may("carried tiles", 0.4):
            return self.choice_of_tile()
        condition, two_armed = self.condition(), self.chance(0.5)
        with self.out.region(f"scf.if {condition} {{", closes=not two_armed), self.scope():
            self.block()
        if two_armed:
            with self.out.region("} else {"), self.scope():
                self.block()

    def choice_of_tile(self) -> None:
        first, second, name = self.carriable(), self.carriable(), self.out.name("chosen")
        if self.chance(0.25):
            selected = self.out.select(self.condition(), first.name, second.name, first.type)
            return self.tiles.append(any_of(selected, [first, second]))
        opening = f"{name} = scf.if {self.condition()} -> ({first.type}) {{"
        for tile, line, closes in ((first, opening, False), (second, "} else {", True)):
            with self.out.region(line, closes), self.scope():
                if self.chance(0.5):
                    self.tiles.append(tile)
                    self.work()
                self.out.yield_([tile.name], [tile.type])
        self.tiles.append(any_of(name, [first, second]))

    @contextmanager
    def loop(self, start: Index, end: Index, step: Index = 1) -> Iterator[DrawnLoop]:
        out, loop = self.out, DrawnLoop(self.out.name("i"), start, step, end)
        if self.periods and self.chance(0.4):
            loop.wrapping[self.pick(*self.periods)] = out.name("slot")
        given = [self.carriable() for _ in range(self.pick(2, 1, 3))] if self.may("carried tiles", 0.35) else []
        carried = [any_of(out.name("held"), given) for _ in given]
        names = [*loop.wrapping.values(), *(tile.name for tile in carried)]
        firsts = [out.constant(self.pick(0, 1)) for _ in loop.wrapping] + [tile.name for tile in given]
        types = ["index"] * len(loop.wrapping) + [tile.type for tile in given]
        is_while = self.may("while", 0.4)
        width = (
            self.pick("i8", "i16", "i32") if not is_while and step != 64 and self.may("narrow integers", 0.4) else ""
        )
        if is_while:
            names, firsts, types = [loop.counter, *names], [out.index(start), *firsts], ["index", *types]
        prefix, results = out.results(len(names))
        if is_while:
            opening = self.while_head(prefix, loop, names, firsts, types)
        else:
            pairs = ", ".join(f"{name} = {first}" for name, first in zip(names, firsts, strict=True))
            state = f" iter_args({pairs}) -> ({', '.join(types)})" if names else ""
            first, last, stride = (out.cast(out.index(each), "index", width or "index") for each in (start, end, step))
            counter, suffix = (f"{loop.counter}_{width}", f" : {width}") if width else (loop.counter, "")
            opening = f"{prefix}scf.for {counter} = {first} to {last} step {stride}{state}{suffix} {{"
        with out.region(opening), self.scope():
            if width:
                out.line(f"{loop.counter} = arith.index_cast {counter} : {width} to index")
            self.loops.append(loop)
            self.indices.append(loop.counter)
            self.tiles += carried
            yield loop
            nexts = [out.arith("addi", loop.counter, step)] if is_while else []
            nexts += [self.advance(counter, period) for period, counter in loop.wrapping.items()]
            handed = carried[1:] + carried[:1]
            if handed and not self.placed and self.chance(0.3):
                handed[-1] = self.renewed(handed[-1])
            out.yield_(nexts + [tile.name for tile in handed], types)
            self.loops.pop()
        self.tiles += [any_of(name, given) for name in results[len(results) - len(given) :]]

    def while_head(self, prefix: str, loop: DrawnLoop, names: list[str], firsts: list[str], types: list[str]) -> str:
        """Print the condition region, and return the line that opens the body."""
        out, listed = self.out, ", ".join(types)
        probes = [out.name("probe") for _ in names]
        pairs = ", ".join(f"{probe} = {first}" for probe, first in zip(probes, firsts, strict=True))
        with out.region(f"{prefix}scf.while ({pairs}) : ({listed}) -> ({listed}) {{", closes=False), self.scope():
            self.indices.append(probes[0])
            if self.chance(0.4):
                self.work()
            out.line(f"scf.condition({out.compare('slt', probes[0], loop.end)}) {', '.join(probes)} : {listed}")
        return f"}} do {{ ^bb0({', '.join(f'{name}: {type}' for name, type in zip(names, types, strict=True))}):"

    def prefetching(self, period: int, fill: Callable[[str, str], None], use: Callable[[str, str], None]) -> None:
        """A loop that fills slots some trips before it uses them. The callbacks take a slot and a block number."""
        out, depth, trips = self.out, self.random.randint(1, min(period - 1, 4)), self.pick_index("%n", "%m", 5)
        guarded = self.chance(0.6)

        def fill_block(block: Index) -> None:
            slot = out.constant(block % period) if isinstance(block, int) else self.modulo(block, period)
            if not guarded:
                return fill(slot, out.index(block))
            with out.region(f"scf.if {out.compare('slt', block, trips)} {{"):
                fill(slot, out.index(block))

        for block in range(depth):
            fill_block(block)
        with self.loop(0, trips) as loop:
            steps: list[Callable[[], None]] = [
                lambda: fill_block(out.arith("addi", loop.counter, depth)),
                lambda: use(self.modulo(loop.counter, period), loop.counter),
            ]
            for step in steps[:: self.pick(1, -1)]:
                step()
            if self.budget > 0 and self.chance(0.3):
                self.statement()
