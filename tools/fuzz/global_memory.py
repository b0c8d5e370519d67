"""A random kernel's views of global memory, and its loads and stores."""

from collections.abc import Sequence

from indices import IndexDraft
from tiles import DrawnTile, Form
from writer import Index

from ptopass.target import Space

_GM_ROWS = 1 << 20


class GlobalMemoryDraft(IndexDraft):
    views: dict[str, str]
    width: int

    def declare_views(self, width: int) -> None:
        out, self.width, self.views = self.out, width, {}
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

    def table_entry(self, at: str) -> str:
        loaded = self.out.define("s", f"pto.load_scalar %table[{at}] : !pto.ptr<i32> -> i32")
        return self.out.cast(loaded, "i32", "index")

    def tensor(self, written: bool) -> str:
        return "work" if self.may("round trips", 0.5) else "out" if written else self.pick("a", "b")

    def load(self, tile: DrawnTile, block: str | None = None, suffix: str = "") -> None:
        self.op("tload", [self.window(self.tensor(False), tile.form, tile.rows, tile.cols, block)], tile, suffix)

    def store(self, tile: DrawnTile, block: str | None = None, suffix: str = "") -> None:
        if not suffix and tile.form.element == "f32" and self.may("atomics", 0.6):
            suffix = " {atomicType = #pto<atomic_type atomic_add>}"
        self.op("tstore", [tile], self.window(self.tensor(True), tile.form, tile.rows, tile.cols, block), suffix)
