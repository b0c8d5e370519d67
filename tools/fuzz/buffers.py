"""The ways in which a random kernel keeps its tiles, and so spells their rotation."""

from collections.abc import Callable

from generator import Generator
from tiles import DrawnTile, Form
from writer import Index

from ptopass.target import Space, alignment


class Arena:
    """Hands out the addresses of one memory. At level2 they only tell which tiles are distinct."""

    def __init__(self, generator: Generator, space: Space, size: int) -> None:
        self.generator, self.space, self.size = generator, space, size
        self.top = 0

    def take(self, size: int) -> int:
        self.top += size
        return self.top - size

    def place(self, size: int, unit: int) -> int:
        """New bytes, or at level3 sometimes bytes that are in use."""
        generator = self.generator
        if generator.placed and (self.top + size > self.size or (self.top and generator.may("overlap", 0.45))):
            step = generator.pick(unit, unit, max(unit // 2 - unit // 2 % alignment(self.space), alignment(self.space)))
            address = generator.random.randrange(0, min(self.top, self.size - size + 1), step)
            self.top = max(self.top, address + size)
            return address
        return self.take(size)


def allocate(
    generator: Generator,
    form: Form,
    address: Index,
    dynamic: bool,
    rows: Index | None = None,
    cols: Index | None = None,
) -> DrawnTile:
    out, text, type = generator.out, "pto.alloc_tile", form.type(dynamic)
    rows, cols = rows or form.rows, cols or form.cols
    generator.allocated[form.space] += form.size
    if generator.placed:
        text += f" addr = {out.index(address, 'i64')}"
    if dynamic:
        text += f" valid_row = {out.index(rows)} valid_col = {out.index(cols)}"
    name, begin = out.define("tile", f"{text} : {type}"), address if isinstance(address, int) else 0
    return DrawnTile(name, type, form, ((begin, begin + form.size),), (form, begin % form.size), rows, cols)


def subview(generator: Generator, parent: DrawnTile, row: Index, col: Index, rows: int, cols: int) -> DrawnTile:
    out, form = generator.out, parent.form._replace(rows=rows, cols=cols)
    window = f"{parent.name}[{out.index(row)}, {out.index(col)}] sizes [{rows}, {cols}]"
    name = out.define("window", f"pto.subview {window} : {parent.type} -> {form.type()}")
    return DrawnTile(name, form.type(), form, parent.reach, name, rows, cols)


class Slots:
    """One or more slots of one form."""

    def __init__(self, generator: Generator, arena: Arena, form: Form, slots: int, dynamic: bool) -> None:
        self.generator, self.form, self.slots, self.dynamic = generator, form, slots, dynamic
        self.address = arena.place(slots * form.size, form.size)
        self.spelling = generator.pick(*self._spellings())
        self.type, self.tile = "", None
        out = generator.out
        if slots > 1:
            generator.periods.append(slots)
        match self.spelling:
            case "plain":
                self.tile = allocate(generator, form, self.address, dynamic)
            case "multi":
                generator.allocated[form.space] += slots * form.size
                self.type = f"!pto.multi_tile_buf<{form.type()}, count={slots}>"
                address = f" addr = {out.constant(self.address, 'i64')}" if generator.placed else ""
                self.name = out.define("ring", f"pto.alloc_multi_tile{address} : {self.type}")
            case "rows":
                self.tile = allocate(generator, form._replace(rows=slots * form.rows), self.address, dynamic)
            case "columns":
                self.tile = allocate(generator, form._replace(cols=slots * form.cols), self.address, dynamic)

    def _spellings(self) -> list[str]:
        generator, space = self.generator, self.form.space
        if self.slots == 1:
            return ["plain", "per use"] if generator.placed else ["plain"]
        spellings = ["multi", "multi"] if space in (Space.VEC, Space.MAT, Space.ACC) else []
        if _computes_addresses(generator):
            spellings += ["computed", "selected", "assigned"]
        if "subviews" in generator.features and space is Space.VEC:
            spellings += ["rows", "rows", "columns"]
        return spellings

    @property
    def has_dynamic_tiles(self) -> bool:
        return self.dynamic and self.spelling not in ("multi", "rows", "columns", "assigned")

    def get(self, slot: str | None = None) -> DrawnTile:
        generator, form, out = self.generator, self.form, self.generator.out
        if self.slots == 1:
            return self.tile or allocate(generator, form, self.address, self.dynamic)
        slot = slot or generator.slot(self.slots)
        type, grid = form.type(self.has_dynamic_tiles), (form, self.address % form.size)
        if self.spelling == "multi":
            name = out.define("tile", f"pto.multi_tile_get {self.name}[{slot}] : {self.type} -> {type}")
        elif self.tile:
            if self.spelling == "rows":
                corner: tuple[Index, Index] = out.arith("muli", slot, form.rows), 0
            else:
                corner, grid = (0, out.arith("muli", slot, form.cols)), (form, -1 - self.address)
            name = subview(generator, self.tile, *corner, form.rows, form.cols).name
        elif self.spelling == "assigned":
            declared = out.define("unbound", f"pto.declare_tile -> {type}")
            name = out.define("tile", f"pto.tassign {declared}, {self._address_of(slot)} : {type} -> {type}")
        else:
            name = allocate(generator, form, self._address_of(slot), self.dynamic).name
        reach = ((self.address, self.address + self.slots * form.size),)
        return DrawnTile(name, type, form, reach, grid, form.rows, form.cols)

    def _address_of(self, slot: str) -> str:
        out, size = self.generator.out, self.form.size
        if self.spelling != "selected" or self.slots > 4:
            return out.define("at", f"arith.index_cast {out.affine(size, slot, self.address)} : index to i64")
        address = out.constant(self.address, "i64")
        for number in range(1, self.slots):
            other = out.constant(self.address + number * size, "i64")
            address = out.select(out.compare("eq", slot, number), other, address, "i64")
        return address

    def for_each_slot(self, fill: Callable[[DrawnTile], object]) -> None:
        out = self.generator.out
        if self.slots <= 2:
            for slot in range(self.slots):
                fill(self.get(out.constant(slot)))
            return
        counter = out.name("each")
        with out.region(f"scf.for {counter} = {out.index(0)} to {out.index(self.slots)} step {out.index(1)} {{"):
            fill(self.get(counter))


def _computes_addresses(generator: Generator) -> bool:
    return generator.placed and "computed addresses" in generator.features


def alike(buffer: Slots, others: list[Slots]) -> list[Slots]:
    """Those whose tiles have the same type."""
    return [other for other in others if other.has_dynamic_tiles == buffer.has_dynamic_tiles]


def draw_buffers(generator: Generator, arena: Arena, form: Form, count: int, dynamic: bool) -> list[Slots]:
    """At least one buffer, and as many of `count` as fit."""
    buffers: list[Slots] = []
    can_rotate = _computes_addresses(generator) or form.space in (Space.VEC, Space.MAT, Space.ACC)
    for left in reversed(range(count)):
        room = (arena.size - arena.top) // form.size - left
        wants_ring = generator.may("rings", 0.5) or ("prefetch" in generator.features and not buffers)
        slots = generator.pick(2, 2, 2, 3, 3, 4, generator.random.randint(2, 16)) if can_rotate and wants_ring else 1
        if room > 0 or not buffers:
            buffers.append(Slots(generator, arena, form, max(1, min(slots, room)), dynamic))
    return buffers
