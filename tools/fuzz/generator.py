"""What random vector and cube kernels share: loops, branches, hand-written flags and global memory.

Each kernel first draws which features it may use, since a few features used densely find more than all used thinly.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random
from typing import TypeVar

from tiles import DrawnTile, Form, any_of
from writer import BALLAST, Index, Writer

from ptopass.target import EVENT_IDS, Arch, Core, Pipe, Space, usable

T = TypeVar("T")

FEATURES = (
    "atomics",
    "branches",
    "calls",
    "carried tiles",
    "computed addresses",
    "dynamic shapes",
    "few ids",
    "fifo",
    "flags",
    "idioms",
    "loose ops",
    "narrow integers",
    "odd bounds",
    "overlap",
    "prefetch",
    "rings",
    "round trips",
    "samples",
    "scalars",
    "sections",
    "subviews",
    "tight memory",
    "while",
)
_ODDS = {"samples": 0.7, "idioms": 0.35} | dict.fromkeys(
    ("atomics", "calls", "few ids", "fifo", "flags", "sections"), 0.15
)
_MAX_LOOPS = 3
_GM_ROWS = 1 << 20

Flag = tuple[Pipe, Pipe, int]
Typed = DrawnTile | tuple[str, str]
"""A value and its type."""


@dataclass
class DrawnLoop:
    counter: str
    start: Index
    step: Index
    end: Index
    wrapping: dict[int, str] = field(default_factory=dict)
    """Counters in iter_args, by their period."""


class Generator(ABC):
    core: Core
    element: str
    directions: Sequence[tuple[Pipe, Pipe]]
    """Where flags are written by hand."""

    def __init__(self, random: Random, arch: Arch, placed: bool, avoided: Collection[str] = ()) -> None:
        self.random, self.arch, self.placed = random, arch, placed
        self.out = Writer()
        self.features = {feature for feature in FEATURES if self.chance(_ODDS.get(feature, 0.45))}
        self.features.difference_update(avoided)
        self.budget = random.randint(1, self.pick(4, 8, 14))
        self.loops: list[DrawnLoop] = []
        self.indices = ["%n", "%m", "%k"]
        self.tiles: list[DrawnTile] = []
        """Those that a branch or a loop hands on."""
        self.periods: list[int] = []
        self.held: set[Flag] = set()
        self.views: dict[str, str] = {}
        self.functions: dict[str, None] = {}
        """The others that the kernel needs."""
        self.width = 0
        self.allocated = Counter[Space]()
        self.has_negatives = self.in_section = False

    @abstractmethod
    def declare(self) -> None:
        """Print the views and buffers."""

    @abstractmethod
    def work(self) -> None:
        """Print some tile ops."""

    @abstractmethod
    def prefetch(self) -> None:
        """Print a loop that loads ahead."""

    @abstractmethod
    def carriable(self) -> DrawnTile:
        """A tile to hand on; they all have one type."""

    @abstractmethod
    def renewed(self, tile: DrawnTile) -> DrawnTile:
        """A new, filled tile of that type, to hand on in its place."""

    def chance(self, probability: float) -> bool:
        return self.random.random() > 1 - probability

    def may(self, feature: str, probability: float) -> bool:
        return feature in self.features and self.chance(probability)

    def pick(self, *options: T) -> T:
        return self.random.choice(options)

    def pick_index(self, *options: Index) -> Index:
        return self.random.choice(options)

    def function(self) -> str:
        self.declare()
        flags = []
        if "few ids" in self.features:
            for source, sink in self.directions:
                flags += [(source, sink, id) for id in range(self.pick(0, 1, 1, 2, 3), EVENT_IDS)]
        with self.holding([flag for flag in flags if self.is_free(flag)]):
            while self.budget > 0:
                self.statement()
        pointers = [f"%{name}: !pto.ptr<{self.element}>" for name in ("a", "b", "work")]
        pointers += ["%out: !pto.ptr<f32>", "%table: !pto.ptr<i32>", "%signal: !pto.ptr<i32>"]
        return self.wrapped("kernel", pointers, self.ballast() + self.out.body())

    def ballast(self) -> str:
        space = Space.VEC if self.core is Core.VECTOR else Space.MAT
        room = int(self.allocated[space] * self.pick(0.6, 0.8, 0.95, 1.2)) // 32 * 32
        if self.placed or "tight memory" not in self.features or not 0 < room < usable(self.arch, space):
            return ""
        fields = f"size = {usable(self.arch, space) - room}, location = #pto.address_space<{space}>, auto = true"
        return f'    {BALLAST} = pto.reserve_buffer {{name = "ballast", {fields}}} -> i32\n'

    def wrapped(self, name: str, pointers: Sequence[str], body: str) -> str:
        kind = f"attributes {{pto.kernel_kind = #pto.kernel_kind<{self.core}>}}"
        head = f"  func.func @{name}({', '.join(pointers)}, %n: index, %m: index, %k: index) {kind} {{"
        return f"{head}\n{body}\n    return\n  }}{''.join(self.functions)}"

    # Statements

    def statement(self) -> None:
        self.budget -= 1
        may_loop = len(self.loops) < _MAX_LOOPS
        if may_loop and self.may("prefetch", 0.2):
            self.prefetch()
        elif may_loop and self.chance(0.5 / (1 + len(self.loops)) ** 1.5):
            self.looping()
        elif self.may("branches", 0.25):
            self.branch()
        elif self.may("flags", 0.25):
            with self.holding(self.free_flag()):
                self.block()
        elif self.may("flags", 0.1):
            self.out.line(f"pto.barrier <PIPE_{self.pick('ALL', 'MTE2', 'MTE3')}>")
        elif self.may("scalars", 0.1):
            loaded = self.out.define("s", f"pto.load_scalar %table[{self.position()}] : !pto.ptr<i32> -> i32")
            self.indices.append(self.out.define("s", f"arith.index_cast {loaded} : i32 to index"))
        else:
            self.work()

    def block(self) -> None:
        self.statement()
        while self.budget > 0 and self.chance(0.55):
            self.statement()

    @contextmanager
    def scope(self) -> Iterator[None]:
        indices, tiles = list(self.indices), list(self.tiles)
        yield
        self.indices, self.tiles = indices, tiles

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

    def condition(self) -> str:
        out, value = self.out, self.pick(*self.indices)
        if self.loops and self.chance(0.7):
            loop = self.pick(*self.loops, self.loops[-1])
            match self.pick("parity", "first", "later", "not last", "third"):
                case "parity":
                    return out.compare("eq", out.arith("remsi", self.trip(loop), 2), self.pick(0, 1))
                case "first":
                    return out.compare("eq", loop.counter, loop.start)
                case "later":
                    return out.compare("sgt", loop.counter, loop.start)
                case "not last":
                    return out.compare("slt", out.arith("addi", loop.counter, loop.step), loop.end)
                case _:
                    return out.compare("ne", out.arith("remui", loop.counter, 3), 0)
        return out.compare(self.pick("sgt", "eq", "slt", "ne"), value, self.pick_index(1, 0, 2, *self.indices))

    # Loops

    def bounds(self) -> tuple[Index, Index, Index]:
        start: Index = 0
        step: Index = 1
        if self.may("odd bounds", 0.6):
            start = self.pick_index(0, 1, 2, 3, -2, self.pick(*self.indices))
            self.has_negatives |= start == -2
            step = self.pick(1, 2, 3, 4, 64, self.out.arith("addi", "%k", 1) if self.chance(0.3) else 2)
        if self.chance(0.3):
            trips: Index = self.pick(2, 0, 1, 3, 4, 5)
            if isinstance(start, int) and isinstance(step, int) and isinstance(trips, int):
                return start, start + trips * step, step
        else:
            trips = self.pick("%n", "%m", *self.indices)
            if trips not in ("%n", "%m", "%k"):
                trips = self.out.arith("minsi", trips, 6)
            if step != 64 and self.chance(0.3):
                return start, trips, step
        return start, self.out.arith("addi", self.out.arith("muli", trips, step), start), step

    def looping(self) -> None:
        if not self.in_section and self.may("sections", 0.6):
            with self.out.region(f"pto.section.{self.core} {{"), self.scope():
                self.in_section = True
                self.looping()
                self.in_section = False
            return
        flags = self.free_flag() if self.may("flags", 0.3) else []
        with self.holding(flags), self.loop(*self.bounds()):
            self.flags("wait", flags)
            self.block()
            self.flags("set", flags)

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

    def advance(self, counter: str, period: int) -> str:
        out = self.out
        if period == 2 and self.chance(0.4):
            return out.arith("xori", counter, 1) if self.chance(0.5) else out.arith("subi", 1, counter)
        following = out.arith("addi", counter, 1)
        if self.chance(0.4):
            return out.select(out.compare("eq", following, period), out.constant(0), following)
        return out.arith("remui", following, period)

    def trip(self, loop: DrawnLoop) -> str:
        return self.out.arith("divsi", self.out.arith("subi", loop.counter, loop.start), loop.step)

    def modulo(self, value: Index, period: int) -> str:
        if period & (period - 1) == 0 and self.chance(0.15):
            return self.out.arith("andi", value, period - 1)
        return self.out.arith("remui" if self.has_negatives else self.pick("remui", "remsi"), value, period)

    def slot(self, period: int) -> str:
        """A value in 0..period-1, which most often rotates with the innermost loop."""
        out = self.out
        if not self.loops or self.chance(0.15):
            if self.chance(0.4):
                return self.modulo(self.pick(*self.indices), period)
            return out.constant(self.random.randrange(period))
        loop, ahead = self.pick(*self.loops, *self.loops[-1:] * 3), self.pick(0, 0, 1, 1, 2, period - 1)
        if period in loop.wrapping and self.chance(0.8):
            counter = loop.wrapping[period]
            return self.modulo(out.arith("addi", counter, ahead), period) if ahead else counter
        if self.may("narrow integers", 0.4):
            return self.hashed(loop.counter, period)
        match self.pick("counter", "counter", "trip", "trip", "scaled", "flattened", "halved", "backwards"):
            case "trip":
                value = out.arith("addi", self.trip(loop), ahead)
            case "scaled":
                value = out.affine(self.pick(2, 3), loop.counter, ahead)
            case "flattened":
                value = out.affine(self.pick(1, 2, 3), self.loops[0].counter, self.loops[-1].counter)
            case "halved":
                value = out.arith("divsi", loop.counter, 2)
            case "backwards":
                return out.arith("subi", period - 1, self.modulo(loop.counter, period))
            case _:
                value = out.arith("addi", loop.counter, ahead)
        return self.modulo(value, period)

    def hashed(self, value: str, period: int) -> str:
        """A slot from arithmetic that wraps within a few iterations."""
        out, bits = self.out, self.pick(8, 16, 32)
        type, top = f"i{bits}", (1 << bits - 1) - 1
        op, right = self.pick(
            ("addi", top - 1), ("addi", -2), ("muli", top // 2 + 2), ("muli", top), ("shli", bits - 2)
        )
        mixed = out.arith(op, out.cast(value, "index", type), right, type)
        if self.chance(0.5):
            return out.cast(out.arith("remui", mixed, period, type), type, "index")
        return out.arith("remui", out.cast(mixed, type, "index"), period)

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

    # Hand-written flags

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

    def flags(self, verb: str, flags: Sequence[Flag]) -> None:
        for source, sink, id in flags:
            self.out.line(f"pto.{verb}_flag[<PIPE_{source.name}>, <PIPE_{sink.name}>, <EVENT_ID{id}>]")

    @contextmanager
    def holding(self, flags: Sequence[Flag]) -> Iterator[None]:
        self.flags("set", flags)
        self.held.update(flags)
        yield
        self.held.difference_update(flags)
        self.flags("wait", flags)

    # Global memory

    def declare_views(self, width: int) -> None:
        out, self.width = self.out, width
        extents = f"shape = [{out.index(_GM_ROWS)}, {out.index(width)}], strides = [{out.index(width)}, {out.index(1)}]"
        for name in ("a", "b", "work", "out"):
            type = f"!pto.tensor_view<?x?x{self.element_of(name)}>"
            self.views[name] = out.define(name, f"pto.make_tensor_view %{name}, {extents} : {type}")

        if self.may("round trips", 0.3):
            self.views["work, shifted"] = self.second_view()

    def second_view(self) -> str:
        """Of the same memory as `work`, from another start and perhaps with other strides."""
        out, pointer = self.out, f"!pto.ptr<{self.element}>"
        start = out.arith("muli", self.pick_index(8, 16, "%k"), self.width)
        shifted = out.define("shifted", f"pto.addptr %work, {start} : {pointer} -> {pointer}")
        pitch = out.index(self.width * self.pick(1, 2))
        extents = f"shape = [{out.index(_GM_ROWS)}, {pitch}], strides = [{pitch}, {out.index(1)}]"
        return out.define("work", f"pto.make_tensor_view {shifted}, {extents} : !pto.tensor_view<?x?x{self.element}>")

    def element_of(self, tensor: str) -> str:
        return {"out": "f32", "table": "i32"}.get(tensor, self.element)

    def position(self) -> str:
        """A block number, which most often moves with the loops."""
        if self.loops and self.chance(0.75):
            counter = self.pick(*self.loops, self.loops[-1]).counter
            if len(self.loops) > 1 and self.chance(0.4):
                return self.out.affine(self.pick(8, 2), self.loops[0].counter, self.loops[-1].counter)
            return self.out.arith("addi", counter, self.pick(0, 0, 0, 1, 2))
        return self.out.index(self.pick_index(0, 1, 2, *self.indices))

    def own_view(self, tensor: str, element: str, extents: Sequence[Index], strides: Sequence[Index]) -> str:
        out, pointer, declared = self.out, f"%{tensor}", self.element_of(tensor)
        if element != declared:
            pointer = out.define("cast", f"pto.castptr {pointer} : !pto.ptr<{declared}> -> !pto.ptr<{element}>")
        shape, steps = (", ".join(map(out.index, values)) for values in (extents, strides))
        view = f"pto.make_tensor_view {pointer}, shape = [{shape}], strides = [{steps}]"
        return out.define(tensor, f"{view} : !pto.tensor_view<?x?x{element}>")

    def window(
        self,
        tensor: str,
        form: Form,
        rows: Index,
        cols: Index,
        block: str | None = None,
        dense: bool = False,
        aligned: bool = False,
    ) -> tuple[str, str]:
        """A part of a tensor, which is cut into blocks as large as the form, and its type."""
        out, by_columns = self.out, form.layout in ("DN", "ZN")
        height = form.cols if by_columns else form.rows
        along = out.affine(height, block or self.position(), height // 2 if self.chance(0.1) and not aligned else 0)
        is_cast = form.space is Space.ACC and form.element == "f32"
        element, corner = self.element_of(tensor) if is_cast else form.element, (along, out.index(0))
        if by_columns:
            view, corner = self.own_view(tensor, element, (form.rows, _GM_ROWS), (1, form.rows)), corner[::-1]
        elif dense or tensor not in self.views or element != self.element_of(tensor) or form.cols > self.width:
            pitch = cols if dense else form.cols
            view = self.own_view(tensor, element, (_GM_ROWS, pitch), (pitch, 1))
        else:
            shifted = f"{tensor}, shifted"
            view = self.views[shifted if shifted in self.views and self.chance(0.4) else tensor]
            corner = along, out.index(self.pick(0, 0, self.width - form.cols))
        return self.part(view, element, corner, rows, cols)

    def part(self, view: str, element: str, corner: Sequence[str], rows: Index, cols: Index) -> tuple[str, str]:
        out = self.out
        shape = "x".join(str(extent) if isinstance(extent, int) else "?" for extent in (rows, cols))
        type = f"!pto.partition_tensor_view<{shape}x{element}>"
        place = f"{view}, offsets = [{', '.join(corner)}], sizes = [{out.index(rows)}, {out.index(cols)}]"
        return out.define("part", f"pto.partition_view {place} : !pto.tensor_view<?x?x{element}> -> {type}"), type

    def tensor(self, written: bool) -> str:
        return "work" if self.may("round trips", 0.5) else "out" if written else self.pick("a", "b")

    def load(self, tile: DrawnTile, block: str | None = None, suffix: str = "") -> None:
        self.op("tload", [self.window(self.tensor(False), tile.form, tile.rows, tile.cols, block)], tile, suffix)

    def store(self, tile: DrawnTile, block: str | None = None, suffix: str = "") -> None:
        if not suffix and tile.form.element == "f32" and self.may("atomics", 0.6):
            suffix = " {atomicType = #pto<atomic_type atomic_add>}"
        self.op("tstore", [tile], self.window(self.tensor(True), tile.form, tile.rows, tile.cols, block), suffix)

    def op(self, name: str, sources: Sequence[Typed], destination: Typed, suffix: str = "") -> None:
        names, types = (", ".join(str(source[field]) for source in sources) for field in (0, 1))
        self.out.line(f"pto.{name} ins({names} : {types}) outs({destination[0]} : {destination[1]}){suffix}")
