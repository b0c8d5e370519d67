"""Random kernels for the cube core."""

from functools import partial

from buffers import Arena, Slots, alike, allocate, draw_buffers, subview
from draft import DrawnLoop
from episode import Episode
from fifo import DrawnFifo
from generator import Generator
from nests import cube_nest, gathered_rows
from products import convolution, scaled_product
from tiles import DrawnTile, Form
from variants import Shaping
from writer import PINNED

from ptopass.target import Arch, Core, Pipe, Space, capacity

_BLOCKS = 512
"""So many tiles lie in a tensor that is judged by value."""


class CubeGenerator(Generator):
    core = Core.CUBE
    element = "f16"
    directions = (
        (Pipe.MTE2, Pipe.MTE1),
        (Pipe.MTE1, Pipe.MTE2),
        (Pipe.MTE1, Pipe.M),
        (Pipe.M, Pipe.MTE1),
        (Pipe.M, Pipe.FIX),
        (Pipe.FIX, Pipe.M),
    )

    def draw_side(self) -> int:
        return self.pick(16, 64, 32, 48, 64)

    def declare(self) -> None:
        self.side = side = self.draw_side()
        self.declare_views(side * self.pick(1, 2))
        forms = (
            (Form(Space.MAT, "f16", side, side, "NZ"), self.random.randint(2, 4)),
            (Form(Space.LEFT, "f16", side, side, "NZ" if self.arch is Arch.A5 else "ZZ"), self.pick(1, 2)),
            (Form(Space.RIGHT, "f16", side, side, "ZN"), self.pick(1, 2)),
            (Form(Space.ACC, "f32", side, side, "NZ"), self.pick(1, 2)),
        )
        dynamic = "dynamic shapes" in self.features
        arenas = {form.space: Arena(self, form.space, capacity(self.arch, form.space) // 2) for form, _ in forms}
        self.buffers = {form.space: draw_buffers(self, arenas[form.space], form, n, dynamic) for form, n in forms}
        self.panel = None
        if "subviews" in self.features:
            self.panel = Slots(self, arenas[Space.MAT], forms[0][0]._replace(rows=2 * side), 1, dynamic)
            self.load(self.panel.get())
        self.carried = self.pick(*self.buffers[self.pick(Space.MAT, Space.ACC, Space.LEFT)])
        if self.chance(0.5):
            self.fill_everything()
        if "fifo" in self.features:
            pops = self.chance(0.5)
            self.fifo = DrawnFifo(self, forms[0 if pops else -1][0], pops)

    def fill_everything(self) -> None:
        for space, buffers in self.buffers.items():
            for buffer in buffers:
                buffer.for_each_slot(partial(self.fill, space))

    def fill(self, space: Space, tile: DrawnTile) -> None:
        if space is Space.MAT:
            self.load(tile)
        elif space is Space.ACC:
            self.op("tmatmul", [self.tile(Space.LEFT), self.tile(Space.RIGHT)], tile)
        else:
            self.op("tmov", [self.tile(Space.MAT)], tile)

    def carriable(self) -> DrawnTile:
        return self.pick(*alike(self.carried, self.buffers[self.carried.form.space])).get()

    def renewed(self, tile: DrawnTile) -> DrawnTile:
        self.fill(tile.form.space, new := allocate(self, tile.form, 0, "?" in tile.type))
        return new

    def tile(self, space: Space) -> DrawnTile:
        if self.tiles and space is self.carried.form.space and self.chance(0.7):
            return self.pick(*self.tiles[-3:])
        return self.pick(*self.buffers[space]).get()

    def work(self) -> None:
        if self.may("scalars", 0.1) and "round trips" in self.features:
            offset = self.out.arith("muli", self.position(), self.side * self.width)
            value = self.out.define("x", f"pto.load_scalar %work[{offset}] : !pto.ptr<f16> -> f16")
            self.out.line(f"pto.store_scalar {value}, %b[{offset}] : !pto.ptr<f16>, f16")
        elif self.may("fifo", 0.5):
            self.through_fifo()
        elif self.may("samples", 0.1) and len(self.loops) < 3:
            self.pick(convolution, *[scaled_product] * 4 * (self.arch is Arch.A5))(self)
        elif self.may("samples", 0.4):
            shape = self.pick((16, 64), (16, 64), (16, 128), (16, 256), (48, 64), (48, 128))
            Episode(self, Shaping("f32", *shape), 0).play()
        elif self.may("samples", 0.1):
            self.with_unit_flags()
        elif self.may("subviews", 0.2):
            self.gather_rows()
        elif self.may("loose ops", 0.6):
            self.loose_op()
        else:
            result = self.tile(Space.ACC)
            self.pick(self.product, self.reduction, self.reduction)(result)
            self.drain(result)

    def through_fifo(self) -> None:
        if not self.fifo.pops:
            self.product(result := self.tile(Space.ACC))
            return self.fifo.push(result)
        with self.fifo.popped() as popped:
            operands = self.operands(popped)
        self.finish(operands)

    def finish(self, operands: list[DrawnTile]) -> None:
        self.multiply(operands, result := self.tile(Space.ACC), accumulates=False)
        self.drain(result)

    def with_unit_flags(self) -> None:
        operands, result = self.operands(), self.tile(Space.ACC)
        with self.loop(*self.bounds()):
            self.op("tmatmul", operands, result, f" {{accPhase = #pto<acc_phase final>}}{PINNED}")
            self.store(result, suffix=f" {{stPhase = #pto<st_phase final>}}{PINNED}")

    def gather_rows(self) -> None:
        """Load an NZ tile a few rows at a time."""
        out, side, tile, rows = self.out, self.side, self.tile(Space.MAT), self.pick(1, 1, 2, 16)
        type = tile.form._replace(valid=f"{rows}x{side}").type()
        with gathered_rows(self, side // rows) as (number, block):
            corner = f"{out.arith('muli', number, rows)}, {out.index(0)}"
            window = f"{tile.name}[{corner}] sizes [{side}, {side}] valid [{out.index(rows)}, {out.index(side)}]"
            name = out.define("rows", f"pto.subview {window} : {tile.type} -> {type}")
            self.load(tile._replace(name=name, type=type, rows=rows), out.arith("remui", block, _BLOCKS))
        self.finish(self.operands(tile))

    def loose_op(self) -> None:
        match self.pick("load", "move", "multiply", "accumulate", "drain"):
            case "load":
                self.load(self.tile(Space.MAT))
            case "move":
                self.move(self.tile(Space.MAT), self.pick(Space.LEFT, Space.RIGHT))
            case "drain":
                self.drain(self.tile(Space.ACC))
            case kind:
                operands = [self.tile(Space.LEFT), self.tile(Space.RIGHT)]
                self.multiply(operands, self.tile(Space.ACC), kind == "accumulate")

    def move(self, source: DrawnTile, space: Space) -> DrawnTile:
        tile, zero = self.tile(space), (self.out.index(0), "index")
        if self.chance(0.5):
            self.op("textract", [source, zero, zero], tile)
        else:
            self.op("tmov", [source], tile)
        return tile

    def from_panel(self, panel: DrawnTile, space: Space) -> DrawnTile:
        if self.chance(0.4):
            self.load(panel)
        row = self.out.arith("muli", self.slot(2), self.side)
        self.op("textract", [panel, (row, "index"), (self.out.index(0), "index")], tile := self.tile(space))
        return tile

    def operands(self, left: DrawnTile | None = None) -> list[DrawnTile]:
        operands = []
        for source, space in ((left, Space.LEFT), (None, Space.RIGHT)):
            if source is None and self.panel and self.chance(0.4):
                operands.append(self.from_panel(self.panel.get(), space))
                continue
            if source is None:
                self.load(source := self.tile(Space.MAT))
            operands.append(self.move(source, space))
        return operands

    def multiply(self, operands: list[DrawnTile], result: DrawnTile, accumulates: bool) -> None:
        if accumulates:
            self.op("tmatmul.acc", [result, *operands], result)
        else:
            self.op("tmatmul", operands, result)

    def product(self, result: DrawnTile) -> None:
        self.multiply(self.operands(), result, accumulates=False)

    def reduction(self, result: DrawnTile) -> None:
        """A loop over K, whose first step is peeled or chosen by a branch."""
        peeled = self.chance(0.4)
        if peeled or len(self.loops) > 2:
            self.product(result)
        if len(self.loops) > 2:
            return
        with self.loop(*self.bounds()) as loop:
            operands = self.operands()
            if peeled:
                return self.multiply(operands, result, accumulates=True)
            self.accumulate(operands, result, loop)

    def accumulate(self, operands: list[DrawnTile], result: DrawnTile, loop: DrawnLoop) -> None:
        """The loop's first iteration starts the sum."""
        with self.out.region(f"scf.if {self.out.compare('eq', loop.counter, loop.start)} {{", closes=False):
            self.multiply(operands, result, accumulates=False)
        with self.out.region("} else {"):
            self.multiply(operands, result, accumulates=True)

    def nest(self) -> None:
        if self.chance(0.7):
            return cube_nest(self)
        with self.loop(0, self.pick_index("%n", "%m", 3)):
            self.gather_rows()

    def drain(self, result: DrawnTile) -> None:
        if self.chance(0.2):
            self.op("tmov", [result], staged := self.tile(Space.MAT))
            self.multiply(self.operands(staged), result := self.tile(Space.ACC), accumulates=False)
        if self.side > 16 and self.may("subviews", 0.3):
            result = subview(self, result, self.pick(0, 16), 0, 16, self.side)
        self.store(result)

    def prefetch(self) -> None:
        ring, result = self.buffers[Space.MAT][0], self.tile(Space.ACC)
        self.product(result)
        self.prefetching(
            ring.slots,
            lambda slot, block: self.load(ring.get(slot), block),
            lambda slot, _: self.multiply(self.operands(ring.get(slot)), result, accumulates=True),
        )
        self.drain(result)
