"""A few ops drawn from the samples, with what fills their sources and stores their results.

The ops of an episode share one valid shape, so that one's result can be the next one's source:

    scf.if (0 < rows <= 16)                 the guard of a shape that is not always legal
      tload a; tload b; texpands d          sources, and a fill before a write that may be partial
      scf.for { tsub a, b -> c; tsub b, a -> a; ttrans c -> d; tstore d; tstore a }
"""

from contextlib import ExitStack

from buffers import allocate, subview
from draft import Typed
from generator import Generator
from op_samples import type_text
from tiles import DrawnTile, Form
from variants import Parameter, Shaping, Variant, samples_for
from writer import Index

from ptopass.dialects.pto import Role
from ptopass.target import Core, Space

_RAGGED = ("tmov", "ttrans", "tpartadd", "tpartmul", "tpartmax", "tpartmin", "tfillpad")
"""Ops whose first source may be less valid than their result."""
_FAVOURED = ("tmov", "ttrans", "tcvt", "tdivs", "textract", "tinsert", "mgather", "mscatter", "tci")
_SAME_WIDTH = {"f32": "i32", "i32": "f32", "f16": "i16", "i16": "f16"}
_BUDGET = 24 * 1024
"""No op is added once this much of a memory is used."""
_DEPTH = 32
"""Of the products that fill and empty the cube's tiles."""
_INDICES = ("idx", "indices", "indexes", "offsets", "src0Idx", "src1Idx")


def _holds_indices(variant: Variant, parameter: Parameter) -> bool:
    """Such an operand is filled from a table of small integers."""
    name = variant.sample.name
    return parameter.name in _INDICES and ("gather" in name or "scatter" in name or name == "tconcatidx")


def _is_short_vector(form: Form) -> bool:
    """A vector moves to L0A in whole boxes of 512 bytes."""
    return form.space is Space.LEFT and form.rows == 1 and form.size % 512 > 0


class Episode:
    def __init__(self, generator: Generator, shaping: Shaping, base: int, kept: DrawnTile | None = None) -> None:
        """Its tiles lie from `base` on. `kept` is one of the kernel's, which lies below."""
        self.generator, self.shaping, self.out = generator, shaping, generator.out
        self.base = base + generator.pick(0, 0, 1024, 4096)
        self.tops = dict.fromkeys(Space, self.base) | {Space.BIAS: 0, Space.SCALING: 0}
        self.filled = [kept] if kept else []
        self.results: list[DrawnTile] = []
        self.valid: list[Index] = [shaping.rows, shaping.cols]
        self.dynamic = False
        self.regions = ExitStack()

    def play(self) -> None:
        generator = self.generator
        with generator.scope(), self.regions:
            if generator.may("dynamic shapes", 0.7):
                for axis in generator.pick((0,), (0,), (1,), (0, 1)) if generator.core is Core.VECTOR else (0,):
                    self.valid[axis] = self.extent((self.shaping.rows, self.shaping.cols)[axis])
                self.dynamic = generator.chance(0.5)
            for _ in range(generator.pick(1, 2, 3)):
                if max(self.tops.values()) < self.base + _BUDGET and (variant := self.draw()):
                    self.apply(variant)
            for tile in self.results:
                if tile is self.results[-1] or generator.chance(0.7):
                    self.drain(tile)

    @property
    def is_whole(self) -> bool:
        return not self.dynamic and self.valid == [self.shaping.rows, self.shaping.cols]

    def extent(self, size: int) -> Index:
        """One in 1..size, perhaps only under a guard that this opens."""
        generator, out = self.generator, self.out
        if generator.chance(0.3):
            return generator.pick(size // 2, size - 3, 1)
        index = generator.pick(*generator.indices)
        if generator.chance(0.5):
            return out.arith("maxsi", out.arith("minsi", out.affine(size // 3, index, 1), size), 1)
        return self.guarded(out.affine(size // 2, index, -3), 1, size)

    def guarded(self, value: str, low: int, high: int) -> str:
        out = self.out
        inside = out.arith("andi", out.compare("sge", value, low), out.compare("sle", value, high), "i1")
        self.regions.enter_context(out.region(f"scf.if {inside} {{"))
        return value

    # Ops

    def draw(self) -> Variant | None:
        """By preference, one that can read the latest tile."""
        generator, samples = self.generator, samples_for(self.generator.arch, self.generator.core)
        if generator.core is Core.VECTOR and generator.chance(0.3):
            samples = [sample for sample in samples if sample.name in _FAVOURED]
        for attempt in range(8):
            variant = Variant.of(generator.pick(*samples), self.shaping)
            follows = not self.filled or any(self.fits(self.filled[-1], each) for each in variant.parameters)
            if "maskPattern" in variant.sample.attributes and not self.is_whole:
                continue  # Its shapes must stay in proportion.
            if any(_is_short_vector(each.form) for each in variant.parameters if each.form):
                continue
            if (follows or attempt >= 2) and variant.in_place([*map(self.type_of, variant.parameters)]) is not None:
                return variant
        return None

    def apply(self, variant: Variant) -> None:
        generator, parameters, name = self.generator, variant.parameters, variant.sample.name
        operands: list[Typed] = []
        for parameter in parameters:
            operands.append(self.operand(variant, parameter, operands))
        result = next((n for n, each in enumerate(parameters) if each.form and each.role is Role.WRITE), 0)
        if name in _RAGGED and generator.core is Core.VECTOR and generator.may("dynamic shapes", 0.6):
            self.make_ragged(operands, result)
        if len(generator.loops) < 3 and generator.chance(0.15):
            self.regions.enter_context(generator.loop(*generator.bounds()))
        self.issue(variant, operands, result)
        if result and generator.chance(0.25):  # A twin, which may or may not compute the same.
            if result > 1 and (name == "tdivs" or parameters[0][1:] == parameters[1][1:]) and generator.chance(0.7):
                operands[:2] = operands[1], operands[0]
            operands[result] = self.operand(variant, parameters[result], operands)
            self.issue(variant, operands, result)

    def issue(self, variant: Variant, operands: list[Typed], result: int) -> None:
        operands, in_place = list(operands), variant.in_place([each[1] for each in operands], self.generator.placed)
        if in_place is None:
            return
        if variant.parameters[0].name == "acc_in":
            operands[[each.name for each in variant.parameters].index("dst")] = operands[0]
        elif in_place and result and self.generator.chance(0.3):
            source, tile = operands[self.generator.pick(*in_place)], operands[result]
            places = {number for number, operand in enumerate(operands) if operand is source}
            is_free = places <= set(in_place) and not any(
                _holds_indices(variant, variant.parameters[n]) for n in places
            )
            if (source[1], *source[-2:]) == (tile[1], *tile[-2:]) and is_free:
                operands[result] = source
        self.out.line(variant.text([operand[0] for operand in operands], [operand[1] for operand in operands]))
        for parameter, tile in zip(variant.parameters, operands, strict=True):
            if isinstance(tile, DrawnTile) and parameter.role in (Role.WRITE, Role.UPDATE) and tile not in self.results:
                self.results.append(tile)
                self.filled.append(tile)

    def make_ragged(self, operands: list[Typed], result: int) -> None:
        """Gives it a source with fewer valid rows, so that what filled the result shows through."""
        source, tile = operands[0], operands[result]
        assert isinstance(source, DrawnTile) and isinstance(tile, DrawnTile)
        rows = self.out.arith("divsi", self.out.arith("addi", source.rows, 1), 2)
        operands[0] = self.fill(self.new(source.form, rows, source.cols))
        self.fill(tile)

    # Operands

    def shape_of(self, form: Form) -> tuple[Index, Index]:
        rows, cols = map(int, form.valid.split("x")) if form.valid else (form.rows, form.cols)
        extents = {self.shaping.rows: self.valid[0], self.shaping.cols: self.valid[1]}
        return extents.get(rows, rows), extents.get(cols, cols)

    def typed(self, form: Form, rows: Index, cols: Index) -> tuple[Form, bool]:
        """The form with that valid shape, and whether that is left to run time."""
        if self.dynamic or isinstance(rows, str) or isinstance(cols, str):
            return form._replace(valid=""), True
        return form._replace(valid="" if (rows, cols) == (form.rows, form.cols) else f"{rows}x{cols}"), False

    def type_of(self, parameter: Parameter) -> str:
        if parameter.form:
            form, dynamic = self.typed(parameter.form, *self.shape_of(parameter.form))
            return form.type(dynamic)
        return type_text(parameter.spec.partition("=")[0])

    def fits(self, tile: DrawnTile, parameter: Parameter) -> bool:
        form = parameter.form
        if form is None or tile.form._replace(valid="") != form._replace(valid=""):
            return False
        return (tile.rows, tile.cols) == self.shape_of(form)

    def operand(self, variant: Variant, parameter: Parameter, earlier: list[Typed]) -> Typed:
        generator, form, role = self.generator, parameter.form, parameter.role
        if form is None:
            return self.view(variant, parameter) if ":" in parameter.spec else self.scalar(variant, parameter)
        if _holds_indices(variant, parameter):
            tile = self.new(form, *self.shape_of(form), may_alias=False)
            generator.op("tload", [generator.window("table", form, tile.rows, tile.cols)], tile)
            return tile
        shares = (
            role is Role.READ and len(earlier) == 1 and variant.parameters[0].role is role and generator.chance(0.2)
        )
        known = [tile for tile in self.filled if self.fits(tile, parameter) and (shares or tile not in earlier)]
        if known and generator.chance(0.8 if role is Role.READ else 0.15):
            return known[-1]
        tile = self.new(form, *self.shape_of(form))
        if role is Role.READ:
            self.filled.append(tile)
        is_kept = role is Role.WRITE and (variant.sample.name == "tinsert" or generator.chance(0.3))
        return self.fill(tile) if role in (Role.READ, Role.UPDATE) or is_kept else tile

    def view(self, variant: Variant, parameter: Parameter) -> Typed:
        form = Form.of(parameter.spec.removeprefix("gm:"))
        tensor = self.generator.tensor(written=parameter.role is not Role.READ)
        (rows, cols), is_indexed = self.shape_of(form), variant.sample.name in ("mgather", "mscatter")
        if _holds_indices(variant, parameter):
            tensor = "table"
        elif is_indexed:
            rows = form.rows  # Every index must name one.
        return self.generator.window(tensor, form, rows, cols, dense=is_indexed)

    def scalar(self, variant: Variant, parameter: Parameter) -> Typed:
        generator, (type, _, given) = self.generator, parameter.spec.partition("=")
        if parameter.name == "indexRow" and generator.core is Core.VECTOR:
            heights = [each.form.rows for each in variant.parameters if each.form]
            row = self.out.affine(3, generator.pick(*generator.indices), 0)
            return self.guarded(row, 0, max(heights) - min(heights)), type
        value = int(float(given)) if given else 0 if type == "index" else generator.pick(2, 3)
        return self.out.constant(value, type), type

    def new(
        self, form: Form, rows: Index | None = None, cols: Index | None = None, may_alias: bool = True
    ) -> DrawnTile:
        form, dynamic = self.typed(form, rows or form.rows, cols or form.cols)
        is_plain = form == Form(Space.VEC, *form[1:4]) and not dynamic
        if may_alias and is_plain and form.size <= _BUDGET // 4 and self.generator.may("subviews", 0.25):
            return self.alias(form)
        address, step = self.tops[form.space], 128 if form.space in (Space.BIAS, Space.SCALING) else 1024
        self.tops[form.space] += -(-form.size // step) * step
        return allocate(self.generator, form, address, dynamic, rows, cols)

    def alias(self, form: Form) -> DrawnTile:
        """A view of a new tile, or of another view."""
        generator, rows, cols = self.generator, form.rows, form.cols
        match generator.pick("rows", "columns", "bitcast", "treshape"):
            case "columns":
                parent = self.new(form._replace(cols=2 * cols))
                return subview(generator, parent, 0, self.out.arith("muli", generator.slot(2), cols), rows, cols)
            case "bitcast" if form.element in _SAME_WIDTH:
                op, parent = "bitcast", self.new(form._replace(element=_SAME_WIDTH[form.element]))
            case "treshape" if rows > 1:
                op, parent = "treshape", self.new(form._replace(rows=1, cols=rows * cols), may_alias=False)
            case _:
                parent = self.new(form._replace(rows=2 * rows))
                return subview(generator, parent, self.out.arith("muli", generator.slot(2), rows), 0, rows, cols)
        name = self.out.define("alias", f"pto.{op} {parent.name} : {parent.type} -> {form.type()}")
        return parent._replace(name=name, type=form.type(), form=form, rows=rows, cols=cols)

    # From and to global memory

    def fill(self, tile: DrawnTile) -> DrawnTile:
        generator, form = self.generator, tile.form
        if form.space is Space.VEC and form.layout == "ND" and form.element in _SAME_WIDTH and generator.chance(0.25):
            generator.op("texpands", [(self.out.constant(1, form.element), form.element)], tile)
        elif form.space in (Space.VEC, Space.MAT):
            generator.load(tile)
        elif form.space is Space.ACC:
            element = "i8" if form.element == "i32" else "f16"
            left = self.new(Form(Space.LEFT, element, form.rows, _DEPTH, "NZ"), tile.rows)
            right = self.new(Form(Space.RIGHT, element, _DEPTH, form.cols, "ZN"))
            generator.op("tmatmul", [self.fill(left), self.fill(right)], tile)
        else:
            staged = form._replace(space=Space.MAT, layout="ND" if form.layout == "ND" or form.rows == 1 else "NZ")
            generator.op("tmov", [self.fill(self.new(staged, tile.rows, tile.cols))], tile)
        return tile

    def drain(self, tile: DrawnTile) -> None:
        generator, form = self.generator, tile.form
        total = Form(Space.ACC, "i32" if form.element == "i8" else "f32", form.rows, _DEPTH, "NZ")
        if form.space in (Space.VEC, Space.ACC):
            return generator.store(tile)
        if form.space is Space.MAT and form.layout == "NZ":
            generator.op("tmov", [tile], result := self.new(form._replace(space=Space.LEFT), tile.rows, tile.cols))
        elif form.space is Space.LEFT:
            right = self.fill(self.new(Form(Space.RIGHT, form.element, form.cols, _DEPTH, "ZN")))
            generator.op("tmatmul", [tile, right], result := self.new(total, tile.rows))
        elif form.space is Space.RIGHT:
            left = self.fill(self.new(Form(Space.LEFT, form.element, _DEPTH, form.rows, "NZ")))
            generator.op("tmatmul", [left, tile], result := self.new(total._replace(rows=_DEPTH, cols=form.cols)))
        else:
            return None
        return self.drain(result)
