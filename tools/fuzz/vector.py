"""Random kernels for the vector core."""

from collections.abc import Sequence

from buffers import Arena, Slots, alike, allocate, draw_buffers
from episode import Episode
from fifo import DrawnFifo
from generator import Generator
from idioms import chain, guarded_loads, reload, short_rows, stalling_loop
from nests import vector_gather, vector_nest
from tiles import DrawnTile, Form
from variants import Shaping
from writer import PINNED, Index

from ptopass.target import Arch, Core, Pipe, Space

_TEMPORARIES = 4
_PEEK = """
  func.func private @peek(%address: i64, %at: index) -> f32 {
    %pointer = pto.inttoptr %address : i64 -> !pto.ptr<f32>
    %value = pto.load_scalar %pointer[%at] : !pto.ptr<f32> -> f32
    return %value : f32
  }"""
_SCALE = """
  func.func private @scale(%tile: {type}, %factor: f32) {{
    pto.tmuls ins(%tile, %factor : {type}, f32) outs(%tile : {type})
    return
  }}"""


class VectorGenerator(Generator):
    core = Core.VECTOR
    element = "f32"
    directions = (
        (Pipe.MTE2, Pipe.V),
        (Pipe.V, Pipe.MTE2),
        (Pipe.V, Pipe.MTE3),
        (Pipe.MTE3, Pipe.V),
        (Pipe.MTE3, Pipe.MTE2),
        (Pipe.MTE2, Pipe.MTE3),
        (Pipe.V, Pipe.S),
    )

    def draw_form(self) -> Form:
        if "samples" in self.features:
            return Form(Space.VEC, "f32", *self.pick((16, 64), (16, 64), (8, 96), (8, 160), (32, 16)))
        return Form(Space.VEC, "f32", self.pick(16, 32), self.pick(16, 32, 64, 128))

    def declare(self) -> None:
        self.form, sampled = self.draw_form(), "samples" in self.features
        self.declare_views(self.form.cols * self.pick(1, 1, 2))
        self.dynamic = "dynamic shapes" in self.features or self.chance(0.3)
        self.arena = Arena(self, Space.VEC, (40 if sampled else 80) * 1024)
        self.buffers = draw_buffers(self, self.arena, self.form, self.random.randint(2, 5), self.dynamic)
        self.scalars = [self.out.constant(2, "f32"), self.out.constant(3, "f32")]
        plain = [buffer for buffer in self.buffers if buffer.spelling != "columns"]
        plain = plain or [Slots(self, self.arena, self.form, 1, self.dynamic)]
        self.carriables = alike(self.pick(*plain), plain)
        if self.chance(0.6):
            for buffer in self.buffers:
                buffer.for_each_slot(self.produce)
        if self.form.rows < 16:  # The cube has no such tile.
            self.features.discard("fifo")
        if "fifo" in self.features:
            self.fifo = DrawnFifo(self, self.form, pops=self.arch is Arch.A5 or self.chance(0.5))

    # Tiles

    def carriable(self) -> DrawnTile:
        return self.pick(*self.carriables).get()

    def renewed(self, tile: DrawnTile) -> DrawnTile:
        return self.produce(allocate(self, self.form, 0, "?" in tile.type))

    def kept(self) -> DrawnTile:
        if self.tiles and self.chance(0.6):
            return self.pick(*self.tiles[-3:])
        return self.pick(*self.buffers).get()

    def temporary(
        self, beside: Sequence[DrawnTile] = (), form: Form | None = None, rows: Index | None = None
    ) -> DrawnTile:
        """A tile that lives for a few ops. At level3 these share a few addresses, as PyPTO packs them."""
        form, size = form or self.form, self.form.size
        dynamic = self.dynamic or rows is not None
        if not self.placed:
            return allocate(self, form, self.arena.take(size), dynamic, rows)
        taken = {begin for tile in beside for begin, _ in tile.reach}
        free = [at for at in range(self.arena.size, self.arena.size + _TEMPORARIES * size, size) if at not in taken]
        return allocate(self, form, self.pick(*free, free[0]), dynamic, rows)

    def destination(
        self, sources: Sequence[DrawnTile], in_place: bool = True, live: Sequence[DrawnTile] = ()
    ) -> DrawnTile:
        """A tile that the op may write, given that it reads `sources` and that `live` is still of use."""
        for _ in range(2):
            if in_place and self.chance(0.3):
                tile = self.pick(*sources)
            elif self.chance(0.7 if "loose ops" in self.features else 0.3):
                tile = self.kept()
            else:
                break
            fits = tile.rows == sources[0].rows and all(map(tile.apart_from, live))
            if fits and all(tile.apart_from(other) or (in_place and tile.grid == other.grid) for other in sources):
                return tile
        rows = sources[0].rows
        return self.temporary([*sources, *live], rows=None if rows == self.form.rows else rows)

    def scalar(self) -> tuple[str, str]:
        return self.pick(*self.scalars), "f32"

    def valid_rows(self) -> Index:
        if self.chance(0.3):
            return self.form.rows // 2
        return self.out.arith("minsi", self.out.affine(3, self.pick(*self.indices), 1), self.form.rows)

    # Work

    def work(self) -> None:
        if len(self.loops) < 3 and self.may("idioms", 0.5):
            self.pick(short_rows, reload, guarded_loads, stalling_loop, chain)(self)
        elif self.may("scalars", 0.3):
            self.pick(self.through_element, self.through_scalar, self.scalar_store, self.poll)()
        elif self.may("calls", 0.4):
            self.call()
        elif self.may("fifo", 0.5):
            self.through_fifo()
        elif self.may("samples", 0.6):
            element = self.pick("f32", "f32", "f32", "f16", "i32")
            Episode(self, Shaping(element, self.form.rows, self.form.cols), self.arena.size, self.kept()).play()
        elif self.may("dynamic shapes", 0.35):
            self.pick(self.ragged_stage, self.partly_written)()
        elif self.may("loose ops", 0.6):
            self.loose_op()
        else:
            self.stage(self.produce(self.kept() if self.chance(0.6) else self.temporary()))

    def loose_op(self) -> None:
        tile = self.kept()
        match self.pick("produce", "compute", "compute", "store", "self-copy"):
            case "produce":
                self.produce(tile)
            case "compute":
                self.compute(tile)
            case "store":
                self.store(tile)
            case _:
                self.op("tmov", [tile], tile)

    def produce(self, tile: DrawnTile) -> DrawnTile:
        if self.chance(0.15):
            self.op("texpands", [self.scalar()], tile)
        else:
            self.load(tile)
        return tile

    def stage(self, tile: DrawnTile, block: str | None = None) -> None:
        for _ in range(self.pick(1, 1, 2, 3, 0)):
            tile = self.compute(tile)
        if tile.rows == self.form.rows and self.chance(0.2):
            total = self.kept()
            if total.apart_from(tile):
                self.op("tadd", [total, tile], total)
                if self.chance(0.6):
                    return
                tile = total
        self.store(tile, block)

    def compute(self, tile: DrawnTile) -> DrawnTile:
        whole = tile.rows == self.form.rows
        match self.pick("scale", "binary", "binary", "unary", "copy", *(("reshape", "window") if whole else ())):
            case "scale":
                self.op(self.pick("tmuls", "tadds", "tdivs"), [tile, self.scalar()], result := self.destination([tile]))
            case "binary":
                if whole and self.chance(0.5):
                    other = self.kept()
                else:
                    other = self.produce(self.destination([tile], in_place=False))
                self.op(self.pick("tadd", "tmul", "tsub"), [tile, other], result := self.destination([tile, other]))
            case "unary":
                name = self.pick("texp", "trecip")
                self.op(name, [tile], result := self.destination([tile], in_place=name == "texp"))
            case "copy":
                self.op("tmov", [tile], result := self.destination([tile], in_place=False))
            case "window":
                result = self.windowed(tile)
            case _:
                result = self.reshaped(tile)
        return result

    def windowed(self, tile: DrawnTile) -> DrawnTile:
        """Move half of the rows to either half of the tile."""
        half = self.form.rows // 2
        corners = [[(self.out.arith("muli", self.slot(2), half), "index"), (self.out.index(0), "index")] for _ in "ab"]
        self.op("textract", [tile, *corners[0]], part := self.temporary([tile], self.form._replace(rows=half)))
        self.op("tinsert", [part, *corners[1]], tile)
        return tile

    def reshaped(self, tile: DrawnTile) -> DrawnTile:
        """Scale a copy through an alias of another shape."""
        self.op("tadds", [tile, self.scalar()], copy := self.temporary([tile]))
        flat = self.form._replace(rows=1, cols=self.form.rows * self.form.cols)
        if self.placed:
            alias = allocate(self, flat, copy.reach[0][0], self.dynamic)
        elif self.dynamic:
            return copy
        else:
            name = self.out.define("flat", f"pto.treshape {copy.name} : {copy.type} -> {flat.type()}")
            alias = copy._replace(name=name, type=flat.type())
        self.op("tmuls", [alias, self.scalar()], alias)
        return copy

    def prefetch(self) -> None:
        ring = self.pick(*([buffer for buffer in self.buffers if buffer.slots > 1] or self.buffers))
        if ring.slots == 1:
            return self.work()
        self.prefetching(
            ring.slots,
            lambda slot, block: self.load(ring.get(slot), block),
            lambda slot, block: self.stage(ring.get(slot), block),
        )

    def nest(self) -> None:
        self.pick(vector_nest, vector_gather)(self)

    def ragged_stage(self) -> None:
        self.stage(self.produce(self.temporary(rows=self.valid_rows())))

    def partly_written(self) -> None:
        """Load some rows of a tile, and read all of it."""
        plain = [buffer.tile for buffer in self.buffers if buffer.spelling == "plain" and buffer.tile]
        if plain and self.chance(0.4):
            tile = self.pick(*plain)
        else:
            self.op("texpands", [self.scalar()], tile := self.temporary())
        rows = self.valid_rows()
        if self.placed and self.chance(0.5):
            self.load(allocate(self, self.form, tile.reach[0][0], True, rows))
        else:
            self.reshape_valid(tile, rows)
            self.load(tile._replace(rows=rows))
            self.reshape_valid(tile, self.form.rows)
        self.stage(tile)

    def reshape_valid(self, tile: DrawnTile, rows: Index) -> None:
        out = self.out
        out.line(f"pto.set_validshape {tile.name}, {out.index(rows)}, {out.index(tile.cols)} : {tile.type}")

    # Scalars

    def element_offset(self) -> str:
        if self.chance(0.5):
            return self.out.arith("remui", self.position(), self.form.cols)
        return self.out.constant(self.pick(0, self.form.cols - 1))

    def table_entry(self, at: str) -> str:
        """Sometimes through a tile, which the scalar pipe must wait for."""
        return super().table_entry(at) if self.chance(0.65) else self.entry_through_tile(at)

    def entry_through_tile(self, at: str) -> str:
        out, form = self.out, Form(Space.VEC, "i32", 1, 8)
        tile = allocate(self, form, self.arena.size + _TEMPORARIES * self.form.size, self.dynamic)
        self.op("tload", [self.window("table", form, 1, 8, at)], tile)
        entry = out.define("s", f"pto.tgetval ins({tile.name}, {out.index(0)} : {tile.type}, index) outs : i32")
        return out.cast(entry, "i32", "index")

    def scale_by(self, value: str) -> None:
        tile = self.kept()
        if self.chance(0.4):
            self.op("tsetval", [(self.element_offset(), "index"), (value, "f32")], tile)
        else:
            self.op("tmuls", [tile, (value, "f32")], tile := self.destination([tile]))
        if self.chance(0.6):
            self.store(tile)

    def through_element(self) -> None:
        tile = self.kept()
        operands = f"{tile.name}, {self.element_offset()} : {tile.type}, index"
        self.scale_by(self.out.define("x", f"pto.tgetval ins({operands}) outs : f32"))

    def work_offset(self) -> str:
        return self.out.arith("muli", self.position(), self.form.rows * self.width)

    def through_scalar(self) -> None:
        self.scale_by(self.out.define("x", f"pto.load_scalar %work[{self.work_offset()}] : !pto.ptr<f32> -> f32"))

    def scalar_store(self) -> None:
        self.out.line(f"pto.store_scalar {self.scalar()[0]}, %work[{self.work_offset()}] : !pto.ptr<f32>, f32")

    def poll(self) -> None:
        """Load an element until another core has changed it, or a few times."""
        out, tile = self.out, self.produce(self.temporary())
        read = f"pto.tgetval ins({tile.name}, {out.index(0)} : {tile.type}, index) outs : f32"
        first, tries, tried = out.define("first", read), out.name("tries"), out.name("tried")
        with out.region(f"{out.name('r')} = scf.while ({tries} = {out.index(0)}) : (index) -> index {{", closes=False):
            out.line(f"pto.barrier <PIPE_ALL>{PINNED}")
            self.load(tile, out.index(0), PINNED)
            same = out.define("p", f"arith.cmpf oeq, {out.define('now', read)}, {first} : f32")
            out.line(f"scf.condition({out.arith('andi', same, out.compare('slt', tries, 3), 'i1')}) {tries} : index")
        with out.region(f"}} do {{ ^bb0({tried}: index):"):
            out.yield_([out.arith("addi", tried, 1)], ["index"])

    # Calls and other cores

    def call(self) -> None:
        out = self.out
        if self.chance(0.5):
            self.functions[_PEEK] = None
            address = out.define("address", "pto.ptrtoint %work : !pto.ptr<f32> -> i64")
            self.scale_by(out.define("x", f"func.call @peek({address}, {self.work_offset()}) : (i64, index) -> f32"))
        else:
            tile = self.carriable()
            self.functions[_SCALE.format(type=tile.type)] = None
            out.line(f"func.call @scale({tile.name}, {self.scalar()[0]}) : ({tile.type}, f32) -> ()")

    def through_fifo(self) -> None:
        if not self.fifo.pops:
            return self.fifo.push(self.compute(self.produce(self.temporary())))
        with self.fifo.popped() as popped:
            if self.chance(0.3):
                self.store(popped)
            self.op("tmuls", [popped, self.scalar()], result := self.destination([popped], in_place=False))
        self.stage(result)
