"""Random kernels for a whole block, whose cores pass tiles to each other in a loop.

    cube:    for { ...; push; ...; pop; ...; push }         Any statement may stand at the dots.
    vector:  for { ...; pop; ...; push; ...; pop }          Each vector core has half of each tile's rows.

Each core has tensors of its own. The cube core also stores to `up` before a push and the vector cores to `down`, which
the other side loads after the pop.
"""

import re
from collections.abc import Collection, Iterator
from random import Random
from typing import NamedTuple

from buffers import allocate
from cube import CubeGenerator
from fifo import RING_ADDRESS
from generator import Generator
from tiles import DrawnTile, Form
from vector import VectorGenerator
from writer import Index

from ptopass.target import Arch, Core, Space

_UP, _DOWN = "up", "down"
_TURNS = ((_UP, _DOWN, _UP),) * 6 + (
    (_UP,),
    (_DOWN,),
    (_UP, _DOWN),
    (_DOWN, _UP),
    (_UP, _UP, _DOWN),
    (_DOWN, _UP, _DOWN),
    (_DOWN, _UP, _DOWN),
    (_UP, _DOWN, _UP, _DOWN),
)
_POINTERS = {
    **dict.fromkeys(("a", "b", "works", "outs", "cube_out", _UP, "ring"), "f32"),
    **dict.fromkeys(("cube_a", "cube_b", "cube_work", _DOWN), "f16"),
    "table": "i32",
}
_TOTAL_ADDRESS = 136 * 1024
"""Just below the ring."""
_LANE_ELEMENTS = 1 << 21
"""How far apart the vector cores' parts of a tensor start."""


class Exchange(NamedTuple):
    """What the two functions agree on."""

    side: int
    slots: int
    turns: tuple[str, ...]
    """The direction of each tile in one iteration."""
    shared: tuple[bool, ...]
    """Whether another tile goes with it through global memory."""
    trips: tuple[Index, ...]
    """Of the loops around the turns."""
    is_plain: bool
    """Whether to leave out most of what keeps -O2 from skewing the loops."""


class _End(Generator):
    exchange: Exchange
    receives: str
    latest: DrawnTile | None = None
    """What it made of the tile that it popped last."""

    def element_of(self, tensor: str) -> str:
        return _POINTERS[tensor] if tensor in (_UP, _DOWN) else super().element_of(tensor)

    def send(self, block: str | None) -> None:
        raise NotImplementedError

    def receive(self, block: str | None) -> None:
        raise NotImplementedError

    def body(self) -> str:
        self.budget = self.pick(0, 0, 1, 2, 4)
        if self.exchange.is_plain:
            self.features -= {"while", "narrow integers", "carried tiles", "rings", "prefetch", "round trips"}
            self.features -= {"computed addresses", "sections", "overlap"}
            self.budget = self.pick(0, 0, 0, 1)
        self.declare()
        self.open_fifo()
        self.aside()
        self.converse(self.exchange.trips, 0)
        self.aside()
        self.conclude()
        return self.out.body()

    def conclude(self) -> None:
        """Print what follows the loops."""

    def aside(self) -> None:
        if self.budget > 0 and self.chance(0.4):
            self.statement()

    def converse(self, trips: tuple[Index, ...], iteration: Index) -> None:
        if trips:
            with self.loop(0, trips[0]) as loop:
                before = self.out.arith("muli", iteration, trips[0]) if iteration else 0
                return self.converse(trips[1:], self.out.arith("addi", loop.counter, before))
        turns = self.exchange.turns
        for number, (direction, is_shared) in enumerate(zip(turns, self.exchange.shared, strict=True)):
            block = self.out.affine(len(turns), iteration, number) if is_shared else None
            (self.receive if direction == self.receives else self.send)(block)
            self.aside()

    def open_fifo(self) -> None:
        exchange, buffers = self.exchange, ["gm_slot_buffer = %ring : !pto.ptr<f32>"] * (self.arch is Arch.A3)
        size, peer = 4 * exchange.side**2, Core.CUBE if self.core is Core.VECTOR else Core.VECTOR
        for direction, space, name in ((_UP, Space.VEC, "c2v"), (_DOWN, Space.MAT, "v2c")):
            if direction in exchange.turns:
                place = f"auto = false, base = {RING_ADDRESS[space]}" if self.placed else "auto = true"
                own = f"size = {exchange.slots * size}, location = #pto.address_space<{space}>, {place}"
                op, fields = (
                    ("reserve", own) if direction == self.receives else ("import_reserved", f"peer_func = @{peer}")
                )
                self.out.line(f'%{name} = pto.{op}_buffer {{name = "{name}", {fields}}} -> i32')
                buffers.append(f"{name}_consumer_buf = %{name} : i32")
        mask = (_UP in exchange.turns) + 2 * (_DOWN in exchange.turns)
        fields = f"dir_mask = {mask}, slot_size = {size}, slot_num = {exchange.slots}"
        self.out.line(
            f"pto.{'aiv' if peer is Core.CUBE else 'aic'}_initialize_pipe {{{fields}}} ({', '.join(buffers)})"
        )

    def pop(self, other: str, form: Form) -> DrawnTile:
        name = self.out.define("popped", f"pto.tpop_from_{other} {{split = 1}} -> {form.type()}")
        return DrawnTile(name, form.type(), form, ((-2, -1),), name, form.rows, form.cols)

    def shared(self, tensor: str, tile: DrawnTile, block: str) -> tuple[str, str]:
        return self.window(tensor, tile.form, tile.rows, tile.cols, block, dense=True, aligned=True)


class _CubeEnd(_End, CubeGenerator):
    receives = _DOWN

    def draw_side(self) -> int:
        return self.exchange.side

    def send(self, block: str | None) -> None:
        if (result := self.latest) is None or self.chance(0.2):
            self.pick(self.product, self.reduction)(result := self.tile(Space.ACC))
        if block:
            self.op("tstore", [result], self.shared(_UP, result, block))
        self.out.line(f"pto.tpush_to_aiv({result.name} : {result.type}) {{split = 1}}")
        self.latest = None

    def receive(self, block: str | None) -> None:
        side = self.exchange.side
        operands = self.operands(self.pop("aiv", Form(Space.MAT, "f16", side, side, "NZ")))
        self.out.line("pto.tfree_from_aiv {split = 1}")
        if block:
            staged = self.tile(Space.MAT)
            self.op("tload", [self.shared(_DOWN, staged, block)], staged)
            operands[1] = self.move(staged, Space.RIGHT)
        self.multiply(operands, result := self.tile(Space.ACC), accumulates=False)
        if self.exchange.turns[-1] == _DOWN or self.chance(0.1):
            self.store(result)
        self.latest = result


class _VectorEnd(_End, VectorGenerator):
    receives = _UP

    def draw_form(self) -> Form:
        return Form(Space.VEC, "f32", self.exchange.side // 2, self.exchange.side)

    def declare(self) -> None:
        out, pointer = self.out, "!pto.ptr<f32>"
        self.lane = out.cast(out.define("lane", "pto.get_subblock_idx"), "i64", "index")
        start = out.arith("muli", self.lane, _LANE_ELEMENTS)
        for name in ("work", "out"):
            out.line(f"%{name} = pto.addptr %{name}s, {start} : {pointer} -> {pointer}")
        super().declare()
        self.total = self.produce(allocate(self, self.form, _TOTAL_ADDRESS, self.dynamic))

    def conclude(self) -> None:
        self.store(self.total)

    def send(self, block: str | None) -> None:
        tile = self.latest or self.produce(self.temporary())
        halves, self.latest = self.form._replace(element="f16"), None
        self.op("tcvt", [tile], pushed := self.temporary([tile], halves))
        if block:
            self.op("tstore", [pushed], self.shared(_DOWN, pushed, self.out.affine(2, block, self.lane)))
        if self.arch is Arch.A5:
            self.op("tmov", [pushed], pushed := self.temporary([pushed], halves._replace(layout="NZ")))
        self.out.line(f"pto.tpush_to_aic({pushed.name} : {pushed.type}) {{split = 1}}")

    def receive(self, block: str | None) -> None:
        popped = self.pop("aic", self.form)
        self.op("tmuls", [popped, self.scalar()], tile := self.destination([popped], in_place=False))
        self.out.line("pto.tfree_from_aic {split = 1}")
        if block:
            other = self.temporary([tile])
            self.op("tload", [self.shared(_UP, other, self.out.affine(2, block, self.lane))], other)
            self.op("tadd", [tile, other], tile := self.destination([tile, other]))
        if self.chance(0.4):
            self.op("tadd", [tile, other := self.kept()], tile := self.destination([tile, other]))
        self.latest = tile
        if not self.exchange.is_plain and self.chance(0.6):
            self.store(tile)
        elif self.exchange.turns[-1] == _UP or self.chance(0.2):
            self.op("tadd", [self.total, tile], self.total)


def mixed_functions(random: Random, arch: Arch, placed: bool, avoided: Collection[str]) -> Iterator[str]:
    side, turns, is_plain = random.choice((32, 64)), random.choice(_TURNS), random.random() < 0.7
    shares = random.random() < (0.1 if is_plain else 0.6)
    slots = random.choice((2, 4, 8)) if side == 32 else 2
    shared = tuple(shares and random.random() < 0.5 for _ in turns)
    exchange = Exchange(
        side, slots, turns, shared, random.choice((("%n",), ("%n",), ("%n",), (6,), ("%m", "%n"), ())), is_plain
    )
    parameters = [f"%{name}: !pto.ptr<{element}>" for name, element in _POINTERS.items()]
    for kind in (_CubeEnd, _VectorEnd):
        end = kind(random, arch, placed, {*avoided, "fifo", "calls", "few ids", "flags"})
        end.exchange = exchange
        body = end.body()
        if end.core is Core.CUBE:
            body = re.sub(r"%(a|b|work|out)\b", r"%cube_\1", body)
        yield end.wrapped(end.core, parameters, body)
