"""The constraints on the ops of `memory.py` and `tensor_views.py`."""

from collections.abc import Callable
from typing import Any

from xdsl.dialects import func
from xdsl.ir import Block

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.definition import PtoOp, Rule
from ptopass.dialects.pto.queries import constant_of, layout_of_scales
from ptopass.dialects.pto.tiles import BLOCK_BYTES, MAX_SLOTS, Compact, TileType
from ptopass.dialects.pto.types import PointerType
from ptopass.dialects.xdsl_internals import operands_of
from ptopass.target import Space, alignment

MAX_ALIAS_DEPTH = 64
_ALIASES = {f"pto.{name}" for name in ("subview", "treshape", "bitcast", "copy_tile_descriptor", "partition_view")}
_DIMS = (("valid_row", "valid_rows", "rows"), ("valid_col", "valid_cols", "cols"))


def _declared(op: Any) -> TileType:
    tile: TileType = getattr(op.result, "tile", op.result)
    return tile


def _well_formed(tile_of: Callable[[Any], TileType] = _declared, contextual: bool = False) -> Rule:
    def check(op: Any) -> str | None:
        tile = tile_of(op)
        if not tile.boxed:
            line, length = ("row", tile.cols) if tile.row_major else ("column", tile.rows)
            size, unit = length * tile.element_bits // 8, BLOCK_BYTES // (1 + r.is_one_of(tile, r.FP4))
            return (
                f"needs each {line} of a {line}-major tile to be a multiple of {unit} bytes, not {size}"
                if size % unit
                else None
            )
        box_rows, box_cols = (16, 2) if tile.fractal == 32 else tile.box
        any_rows = tile.space is Space.VEC or tile.fractal == 32 or tile.rows == 1
        if tile.cols % box_cols or (tile.rows % box_rows and not any_rows):
            return f"needs a tile of whole {box_rows}x{box_cols} boxes, not {tile.rows}x{tile.cols}"
        return None

    return Rule("rows, or columns, of whole 32-byte blocks; or whole boxes", check, contextual)


def _aligned() -> Rule:
    def check(op: Any) -> str | None:
        address, space = op.constant("addr") or 0, _declared(op).space
        if address >= 0 and address % alignment(space) == 0:
            return None
        wanted = "not negative" if address < 0 else f"aligned to {alignment(space)} bytes"
        return f"needs an address in {space} that is {wanted}, not {address}"

    return Rule("an aligned address", check, contextual=True)


def _extents_within(tile_of: r.Test) -> Rule:
    def check(op: Any) -> str | None:
        for operand, _, dim in _DIMS:
            extent, limit = op.constant(operand) or 0, getattr(tile_of(op), dim)
            if not 0 <= extent <= limit:
                return f"needs {operand} to be from 0 to {limit}, not {extent}"
        return None

    return Rule("valid extents within the tile", check, contextual=True)


def _shallow() -> Rule:
    def test(op: Any) -> bool:
        owner = op.op
        for _ in range(MAX_ALIAS_DEPTH + 1):
            if getattr(owner, "name", "") not in _ALIASES:
                return True
            owner = operands_of(owner)[0].owner
        return False

    return r.needs(f"a source at most {MAX_ALIAS_DEPTH} views away from the whole", test, contextual=True)


def copy_descriptor() -> list[Rule]:
    return [r.needs("a result of the type of src", lambda op: op.result == op.src), _shallow()]


def tile() -> list[Rule]:
    def given_where_dynamic(operand: str, field: str) -> Rule:
        return r.needs(
            f"{operand} exactly if the type has '?' for it",
            lambda op: (getattr(op, operand) is None) != (getattr(_declared(op), field) is None),
        )

    return [_well_formed(), *(given_where_dynamic(operand, field) for operand, field, _ in _DIMS), _aligned()]


def reinterpret() -> list[Rule]:
    def fits(op: Any) -> bool:
        offset = op.constant("offset") or 0
        return 0 <= offset <= op.src.nbytes - op.result.nbytes and offset % alignment(op.src.space) == 0

    def is_declared(op: Any) -> bool:
        return getattr(op.op.src.owner, "name", "") in ("pto.alloc_tile", "pto.multi_tile_get")

    return [
        r.needs("src straight from alloc_tile or multi_tile_get", is_declared, contextual=True),
        r.needs("src and the result in one space", lambda op: op.src.space is op.result.space),
        r.elements("offset", "i64"),
        r.needs("an aligned offset at which the result lies within src", fits, contextual=True),
        *tile(),
    ]


def slots() -> list[Rule]:
    return [
        r.needs(f"a count of 2 to {MAX_SLOTS} slots", lambda op: 2 <= op.result.count <= MAX_SLOTS),
        r.needs("slots that are not padded by compact=2", lambda op: op.result.tile.compact is not Compact.RowPlusOne),
        *tile(),
    ]


def slot() -> list[Rule]:
    def check(op: Any) -> str | None:
        number, count = op.constant("slot") or 0, op.source.count
        return None if 0 <= number < count else f"needs a slot from 0 to {count - 1}, not {number}"

    return [
        r.needs("a result of the slots' type", lambda op: op.result == op.source.tile),
        Rule("a constant slot below the count; any other is taken modulo the count", check, contextual=True),
    ]


def subview() -> list[Rule]:
    def same_storage(op: Any) -> bool:
        shape = {field: getattr(op.result, field) for _, *fields in _DIMS for field in fields}
        return bool(op.source.replace(**shape) == op.result)

    def valid_as_given(op: Any) -> bool:
        """Without operands, the type may give any known valid shape."""
        stated = ((op.op.operand(operand), getattr(op.result, field)) for operand, field, _ in _DIMS)
        return all(
            extent is not None
            if value is None
            else r.agree(extent, constant_of(value)) and (extent is None or constant_of(value) is not None)
            for value, extent in stated
        )

    return [
        _shallow(),
        r.needs("two offsets and two sizes", lambda op: len(op.op.offsets) == 2 == len(op.option("sizes"))),
        r.needs("a result of the shape in sizes", lambda op: op.option("sizes") == (op.result.rows, op.result.cols)),
        r.needs("a result with the space, elements and layout of source", same_storage),
        r.needs("both valid extents or neither", lambda op: (op.valid_row is None) == (op.valid_col is None)),
        _extents_within(lambda op: op.result),
        r.needs(
            "the result's valid shape to match the valid operands, with '?' for a run-time one", valid_as_given, True
        ),
        r.needs(
            "a source that is not compact, or is valid along the whole of its lines",
            lambda op: not op.op.cuts_packed_boxes(),
            contextual=True,
        ),
        r.needs("a window within source that starts on a box", lambda op: op.op.seems_in_source(), contextual=True),
        r.needs(
            "sizes of whole boxes",
            lambda op: all(size % step == 0 for size, step in zip(op.option("sizes"), op.source.box, strict=True)),
        ),
    ]


def _bytes(tile: TileType) -> int:
    return tile.rows * tile.cols * tile.element_bits // 8


def _same_bytes() -> list[Rule]:
    def check(op: Any) -> str | None:
        fault = "cannot regroup a window whose lines are not adjacent; copy it to a tile of its own first"
        return fault if op.op.loses_gaps() else None

    return [
        Rule("lines of the same number and size, if src is a window with gaps between them", check, contextual=True),
        _well_formed(lambda op: op.op.physical_type(), contextual=True),
    ]


def reshape() -> list[Rule]:
    return [
        _shallow(),
        r.needs("src and the result in one space", lambda op: op.src.space is op.result.space),
        r.needs("src and the result to have as many bytes", lambda op: _bytes(op.src) == _bytes(op.result)),
        r.needs("boxes in both src and the result, or in neither", lambda op: op.src.boxed == op.result.boxed),
        *_same_bytes(),
    ]


def bitcast() -> list[Rule]:
    return [
        _shallow(),
        r.needs("another element type", lambda op: op.src.element != op.result.element),
        r.needs("types that differ in nothing else", lambda op: op.src.replace(element=op.result.element) == op.result),
        r.needs("elements no wider than those of src", lambda op: op.result.element_bits <= op.src.element_bits),
        *_same_bytes(),
    ]


def set_valid_shape() -> list[Rule]:
    def is_local(op: Any) -> bool:
        """Once inlined, a callee would change its caller's tile, and not its own copy of the descriptor."""
        block = op.op.source.owner
        if not isinstance(block, Block) or not isinstance(function := block.parent_op(), func.FuncOp):
            return True
        calls = (call for call in function.get_toplevel_object().walk() if isinstance(call, func.CallOp))
        return all(call.callee.root_reference != function.sym_name for call in calls)

    return [
        r.needs("a tile with '?' for both valid extents", lambda op: r.valid(op.source) == (None, None)),
        r.needs("a tile of its own, not an argument, in a function that is called", is_local, contextual=True),
        _extents_within(lambda op: op.source),
    ]


def assign() -> list[Rule]:
    return [r.needs("a result of the type of tile", lambda op: op.result == op.tile), _aligned()]


def _whole_layout(op: Any) -> str:
    """Of the whole view that the op makes, or cuts a window from."""
    while op.name == "pto.partition_view" and isinstance(op.source.owner, PtoOp):
        op = op.source.owner
    typed = str(getattr(op.result.type, "layout", ""))
    if op.name != "pto.make_tensor_view":
        return typed
    return str(op.option("layout") or typed or layout_of_scales(op.result))


def make_view() -> list[Rule]:
    def has_boxes(op: Any) -> bool:
        inner = [constant_of(extent) for extent in op.op.shape[3:]]
        return len(inner) == 2 and all(map(r.agree, inner, (16, BLOCK_BYTES * 8 // op.result.element_bits)))

    def is_dense(op: Any) -> bool:
        order = -1 if _whole_layout(op.op).endswith("dn") else 1
        (lines, length), (pitch, step) = ([*map(constant_of, each)][::order] for each in (op.op.shape, op.op.strides))
        return (length == 1 or r.agree(step, 1)) and (lines == 1 or r.agree(pitch, length))

    return [
        *(r.in_space("ptr", "gm"), r.same_element("ptr result")),
        r.needs(
            "an extent and a stride for each dimension",
            lambda op: len(op.op.shape) == len(op.op.strides) == len(op.result.shape),
        ),
        r.needs("its layout to be that of its type", lambda op: r.agree(op.option("layout"), op.result.layout or None)),
        r.when(
            "with the layout nz",
            lambda op: _whole_layout(op.op) == "nz",
            r.needs("five dimensions, which end in boxes of 16 rows of 32 bytes", has_boxes, contextual=True),
        ),
        r.when(
            "with an MX layout",
            lambda op: _whole_layout(op.op).startswith("mx"),
            *(r.only_on(r.A5), r.elements("result", "f8E8M0")),
            r.needs("two dimensions", lambda op: len(op.result.shape) == 2),
            r.needs("dense rows, or for a dn layout dense columns", is_dense, contextual=True),
        ),
    ]


def partition() -> list[Rule]:
    def source_is_whole(op: Any) -> bool:
        outer = op.op.source.owner
        return not isinstance(outer, type(op.op)) or len(outer.sizes) == len(op.op.sizes)

    def sizes_as_typed(op: Any) -> bool:
        sizes = [constant_of(size) for size in op.op.sizes]
        return len(sizes) != len(op.result.shape) or all(map(r.agree, sizes, op.result.shape))

    def inside(op: Any) -> bool:
        window = zip(op.op.offsets, op.op.sizes, op.source.shape, strict=True)
        return all(
            whole is None or (constant_of(at) or 0) + (constant_of(size) or 0) <= whole for at, size, whole in window
        )

    def starts_on_a_box(op: Any) -> bool:
        steps = {"mx_a_zz": (16, 2), "mx_b_nn": (2, 16)}.get(_whole_layout(op.op), ())
        return not any((constant_of(at) or 0) % step for at, step in zip(op.op.offsets, steps, strict=False))

    return [
        _shallow(),
        r.same_element("source result"),
        r.needs("the layout of source", lambda op: r.agree(op.source.layout or None, op.result.layout or None)),
        r.needs(
            "an offset and a size for each dimension",
            lambda op: len(op.op.offsets) == len(op.op.sizes) == len(op.source.shape),
        ),
        *(r.in_range("offsets", 0), r.in_range("sizes", 1)),
        r.needs("a source that has dropped no dimension", source_is_whole, contextual=True),
        r.needs("sizes that match the result's shape", sizes_as_typed, contextual=True),
        r.needs("a window within source", inside, contextual=True),
        r.when(
            "of MX scales",
            lambda op: op.result.dtype == "f8E8M0",
            r.needs("a window that starts on a box of 16 lines and 2 groups", starts_on_a_box, contextual=True),
        ),
    ]


def view_query() -> list[Rule]:
    def inside(op: Any) -> bool:
        return 0 <= (op.constant("dim_index") or 0) < len(op.tensor_view.shape)

    return [r.needs("a dimension that the view has", inside, contextual=True)]


def pointer_cast(from_integer: bool) -> list[Rule]:
    def castable(op: Any) -> bool:
        ends = (op.input, op.result)
        pointers = [end for end in ends if isinstance(end, PointerType)]
        addresses = [end for end in ends if not isinstance(end, PointerType) and r.is_one_of(end, "i64 index")]
        return len({pointer.space for pointer in pointers}) == 1 and len(pointers + addresses) == 2

    def only_scalar_uses(op: Any) -> bool:
        return all(use.operation.name.startswith(("pto.load", "pto.store")) for use in op.op.result.uses)

    rules = [r.needs("pointers into one space, or a pointer and a 64-bit address", castable)]
    limits = [
        r.elements("result", f"{r.ALL_NUMBERS} i64 f64 {r.LOW_PRECISION}"),
        r.needs("its result to be used only by scalar loads and stores", only_scalar_uses, contextual=True),
    ]
    return [*rules, *limits] if from_integer else rules
