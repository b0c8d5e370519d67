"""Random kernels for the vector core."""

from collections.abc import Sequence

from buffers import ACC_LAYOUT, Arena, Form, Slots, alike, allocate, draw_buffers
from generator import DrawnTile, Generator
from writer import Index

from ptopass.target import Arch, Core, Pipe, Space

_KEPT_BYTES = 80 * 1024
_TEMPORARIES = 4
_SEQUENCE_SCRATCH = 2048
_FIFO_ADDRESS, _FIFO_SLOTS = 144 * 1024, 2
_PRODUCER = """
  func.func @producer(%b: !pto.ptr<f32>, %n: index) attributes {{pto.kernel_kind = #pto.kernel_kind<cube>}} {{
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %at = arith.constant 0 : i64
    %ring = pto.import_reserved_buffer {{name = "ring", peer_func = @kernel}} -> i32
    {opening}
    %result = pto.alloc_tile{address} : {type}
    scf.for %i = %c0 to %n step %c1 {{
      pto.tpush_to_aiv(%result : {type}) {{split = 0}}
    }}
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

    def declare(self) -> None:
        self.form = Form(Space.VEC, "f32", self.pick(16, 32), self.pick(16, 32, 64, 128))
        self.declare_views(self.form.cols * self.pick(1, 1, 2))
        self.dynamic = "dynamic shapes" in self.features or self.chance(0.3)
        self.arena = Arena(self, Space.VEC, _KEPT_BYTES)
        self.buffers = draw_buffers(self, self.arena, self.form, self.random.randint(2, 5), self.dynamic)
        self.scalars = [self.out.constant(2, "f32"), self.out.constant(3, "f32")]
        plain = [buffer for buffer in self.buffers if buffer.spelling != "columns"]
        plain = plain or [Slots(self, self.arena, self.form, 1, self.dynamic)]
        self.carriables = alike(self.pick(*plain), plain)
        if self.chance(0.6):
            for buffer in self.buffers:
                buffer.for_each_slot(self.produce)
        if "fifo" in self.features:
            self.declare_fifo()

    def declare_fifo(self) -> None:
        out, size = self.out, self.form.size
        place = f"auto = false, base = {_FIFO_ADDRESS}" if self.placed else "auto = true"
        attributes = f'name = "ring", size = {_FIFO_SLOTS * size}, location = #pto.address_space<vec>, {place}'
        ring = out.define("fifo", f"pto.reserve_buffer {{{attributes}}} -> i32")
        out.line(self.fifo_opening("aiv", ring))

    def fifo_opening(self, end: str, ring: str) -> str:
        buffers, size = f"c2v_consumer_buf = {ring} : i32", self.form.size
        if self.arch is Arch.A3:
            buffers = f"gm_slot_buffer = %b : !pto.ptr<f32>, {buffers}"
        return f"pto.{end}_initialize_pipe {{dir_mask = 1, slot_size = {size}, slot_num = {_FIFO_SLOTS}}} ({buffers})"

    def peers(self) -> str:
        if "fifo" not in self.features:
            return ""
        form = self.form._replace(space=Space.ACC, layout=ACC_LAYOUT)
        return _PRODUCER.format(
            opening=self.fifo_opening("aic", "%ring"),
            address=" addr = %at" * self.placed,
            type=form.type(False),
        )

    # Tiles

    def carriable(self) -> DrawnTile:
        return self.pick(*self.carriables).get()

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
        free = [at for at in range(_KEPT_BYTES, _KEPT_BYTES + _TEMPORARIES * size, size) if at not in taken]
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
        if self.may("scalars", 0.3):
            self.pick(self.through_element, self.through_scalar, self.scalar_store, self.sequence)()
        elif self.may("comm", 0.4):
            self.pick(self.put, self.notify, self.wait)()
        elif self.may("fifo", 0.5):
            self.pop()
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
                self.store(tile, self.form.rows)
            case _:
                self.op("tmov", [tile], tile)

    def produce(self, tile: DrawnTile) -> DrawnTile:
        if self.chance(0.15):
            self.op("texpands", [self.scalar()], tile)
        else:
            self.load(tile, self.form.rows)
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
        self.store(tile, self.form.rows, block)

    def compute(self, tile: DrawnTile) -> DrawnTile:
        whole = tile.rows == self.form.rows
        kinds = ["scale", "binary", "binary", "unary", "copy"] + (
            ["reduce", "convert", "reshape", "columns", "window", "update"] if whole else []
        )
        match self.pick(*kinds):
            case "scale":
                self.op(self.pick("tmuls", "tadds"), [tile, self.scalar()], result := self.destination([tile]))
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
            case "reduce":
                result = self.normalise(tile)
            case "convert":
                narrow = self.temporary([tile], self.form._replace(element="f16"))
                self.op("tcvt", [tile], narrow)
                self.op("tcvt", [narrow], result := self.destination([narrow], in_place=False))
            case "columns":
                self.op("tcolmax", [tile], row := self.temporary([tile], self.form._replace(rows=1)))
                self.op("tcolexpandmul", [tile, row], result := self.destination([tile], live=[row]))
            case "window":
                result = self.windowed(tile)
            case "update":
                result = self.produce(self.destination([tile], in_place=False))
                self.op("taxpy", [tile, self.scalar()], result)
            case _:
                result = self.reshaped(tile)
        return result

    def normalise(self, tile: DrawnTile) -> DrawnTile:
        scratch = self.destination([tile], in_place=False)
        column = self.form._replace(cols=1, layout="blayout=col_major, slayout=none_box, fractal=512")
        sums = self.temporary([tile, scratch], column)
        self.op(self.pick("trowsum", "trowmax"), [tile, scratch], sums)
        self.op("trowexpandmul", [tile, sums], result := self.destination([tile], live=[sums]))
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
            name = self.out.define("flat", f"pto.treshape {copy.name} : {copy.type} -> {flat.type(False)}")
            alias = copy._replace(name=name, type=flat.type(False))
        self.op("tmuls", [alias, self.scalar()], alias)
        return copy

    def prefetch(self) -> None:
        ring = self.pick(*([buffer for buffer in self.buffers if buffer.slots > 1] or self.buffers))
        if ring.slots == 1:
            return self.work()
        self.prefetching(
            ring.slots,
            lambda slot, block: self.load(ring.get(slot), self.form.rows, block),
            lambda slot, block: self.stage(ring.get(slot), block),
        )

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
            self.load(allocate(self, self.form, tile.reach[0][0], True, rows), self.form.rows)
        else:
            self.reshape_valid(tile, rows)
            self.load(tile._replace(rows=rows), self.form.rows)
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

    def scale_by(self, value: str) -> None:
        tile = self.kept()
        if self.chance(0.4):
            self.op("tsetval", [(self.element_offset(), "index"), (value, "f32")], tile)
        else:
            self.op("tmuls", [tile, (value, "f32")], tile := self.destination([tile]))
        if self.chance(0.6):
            self.store(tile, self.form.rows)

    def through_element(self) -> None:
        tile = self.kept()
        operands = f"{tile.name}, {self.element_offset()} : {tile.type}, index"
        self.scale_by(self.out.define("x", f"pto.tgetval ins({operands}) outs : f32"))

    def work_element(self) -> str:
        return f"%work[{self.out.arith('muli', self.position(), self.form.rows * self.width)}]"

    def through_scalar(self) -> None:
        self.scale_by(self.out.define("x", f"pto.load_scalar {self.work_element()} : !pto.ptr<f32> -> f32"))

    def scalar_store(self) -> None:
        self.out.line(f"pto.store_scalar {self.scalar()[0]}, {self.work_element()} : !pto.ptr<f32>, f32")

    def sequence(self) -> None:
        """Integer ops that run on the scalar pipe, or end on it."""
        row = self.form._replace(rows=1)
        integers = self.temporary(form=row._replace(element="i32"))
        three = (self.out.constant(3, "i32"), "i32")
        if self.chance(0.4) and self.form.size >= _SEQUENCE_SCRATCH:
            self.op("tci", [three, self.temporary([integers])], integers)
        else:
            self.op("tci", [three], integers)
        if self.chance(0.6):
            self.op("tdivs", [integers, three], integers)
        self.op("tcvt", [integers], floats := self.temporary([integers], row))
        self.store(floats, self.form.rows)

    # Other cores

    def signal(self) -> tuple[str, str]:
        out, type = self.out, "!pto.partition_tensor_view<1x1xi32>"
        zero, one, whole = out.index(0), out.index(1), "!pto.tensor_view<?x?xi32>"
        extents = f"shape = [{one}, {one}], strides = [{one}, {one}]"
        view = out.define("signals", f"pto.make_tensor_view %signal, {extents} : {whole}")
        place = f"offsets = [{zero}, {zero}], sizes = [{one}, {one}]"
        return out.define("signal", f"pto.partition_view {view}, {place} : {whole} -> {type}"), type

    def notify(self) -> None:
        (signal, type), one = self.signal(), self.out.constant(1, "i32")
        self.out.line(f"pto.comm.tnotify({signal}, {one} : {type}, i32) {{notifyOp = #pto<notify_op atomic_add>}}")

    def wait(self) -> None:
        (signal, type), one = self.signal(), self.out.constant(1, "i32")
        self.out.line(f"pto.comm.twait({signal}, {one} : {type}, i32) {{cmp = #pto<wait_cmp ge>}}")

    def put(self) -> None:
        tile = self.temporary()
        target, type = self.window("out", self.form.rows, tile).split(" : ")
        source, _ = self.window(self.pick("a", "work"), self.form.rows, tile).split(" : ")
        operands = f"{target}, {source}, buf({tile.name}) : {type}, {type}, {tile.type}"
        self.out.line(f"pto.comm.tput({operands}) {{atomicType = #pto<atomic_type atomic_none>}}")

    def pop(self) -> None:
        form = self.form
        name = self.out.define("popped", f"pto.tpop_from_aic {{split = 0}} -> {form.type(False)}")
        popped = DrawnTile(name, form.type(False), ((-2, -1),), name, form.rows, form.cols)
        if self.chance(0.3):
            self.store(popped, form.rows)
        self.op("tmuls", [popped, self.scalar()], result := self.destination([popped], in_place=False))
        self.out.line("pto.tfree_from_aic {split = 0}")
        self.stage(result)
