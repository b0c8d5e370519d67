"""What pto-isa's copies between tiles would get wrong, or fail to build, though the tiles' own types look right."""

from typing import Any

from xdsl.ir import SSAValue

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.definition import Rule
from ptopass.dialects.pto.ops.memory import has_gaps, physical_type_of, valid_of
from ptopass.dialects.pto.ops.movement_effects import packs_by_valid_shape, reads_packed, spares_neighbour
from ptopass.dialects.pto.rules import A3, A5
from ptopass.dialects.pto.tiles import BLOCK_BYTES, Compact
from ptopass.target import Arch, Space

MOVES = {
    "TMOV": "TMOV<@stPhase?>($dst, $src)",
    "flipped": "TMOV($dst:flipped, $src:flipped)",
    "boxed": "TMOV($dst, $src:boxed)",
    "whole": "TEXTRACT($dst, $src, 0, 0)",
    "TEXTRACT": "TEXTRACT($dst:common, $src, 0, 0)",
    "TINSERT": "TINSERT($dst, $src:common, 0, 0)",
}
_NEVER_BOXED = ("i16", "ui16", "ui32", "f8E8M0")
"""The elements that a5/TMov.hpp asserts against when it turns ND into NZ or ZN."""


def is_full(tile: SSAValue[Any]) -> bool:
    return valid_of(tile) == (tile.type.rows, tile.type.cols)


def is_short(tile: SSAValue[Any]) -> bool:
    """Whether its valid boxes would certainly lie elsewhere if they were packed."""
    return physical_type_of(tile).is_packed(*valid_of(tile)) is False


def is_column_of_boxes(tile: SSAValue) -> bool:
    """An ND tile that is one block wide has the bytes of an NZ tile."""
    type = physical_type_of(tile)
    return type.layout == "ND" and type.pitch == BLOCK_BYTES and type.rows % 16 == 0


def _shape(tile: SSAValue) -> tuple[int, int]:
    type = physical_type_of(tile)
    return type.rows, type.cols


def call_for_move(op: Any, arch: Arch) -> str:
    """The call that copies rightly: a key of `MOVES`.

    TMOV wants one physical shape from mat and on A3, and within vec it steps from row to row by the row stride, which
    a column-major tile lacks (TMov.hpp).
    """
    src, dst = op.src.type, op.dst.type
    one_shape = _shape(op.src) == _shape(op.dst)
    if src.space is Space.MAT:
        if dst.space not in (Space.LEFT, Space.RIGHT):
            return "TMOV"
        return "boxed" if is_column_of_boxes(op.src) else "TMOV" if one_shape else "whole"
    if not (src.space is dst.space is Space.VEC and src.layout == dst.layout):
        return "TMOV"
    if src.layout == "DN":
        return "TMOV" if arch is A3 and (dst.cols == 1 or (is_full(op.src) and is_full(op.dst))) else "flipped"
    if src.layout == "NZ":
        if arch is A3 and one_shape and is_full(op.src) and is_full(op.dst) and not has_gaps(op.dst):
            return "TMOV"
    elif arch is A5 or src.boxed or (one_shape and not spares_neighbour(op)):
        return "TMOV"
    return "TEXTRACT" if physical_type_of(op.src).pitch >= physical_type_of(op.dst).pitch else "TINSERT"


def copies_byte_pairs(op: Any, arch: Arch) -> bool:
    """A3 copies windows of vec two bytes at a time, and wants to see an even width in the type (tinsert_common.hpp)."""
    return arch is A3 and op.src.type.space is Space.VEC and op.src.type.element_bits == 8


def _unfit_for_windows(op: Any, *sized: SSAValue) -> str | None:
    """`sized` are the tiles whose valid shapes count."""
    types = r.ALL_NUMBERS if op.arch is A3 else f"i8 i32 f16 bf16 f32 {r.LOW_PRECISION}"
    signed = op.arch is A3 or not op.src.dtype.startswith("u")
    if op.src.element != op.dst.element or not (r.is_one_of(op.src, types) and signed):
        return f"on {op.arch.upper()} cannot copy windows of {op.src.dtype} to {op.dst.dtype} within vec; bitcast them"
    widths = [valid_of(tile)[1] for tile in sized]
    if copies_byte_pairs(op.op, op.arch) and any(not width or width % 2 for width in widths):
        return "on A3 copies windows of bytes in pairs, so it needs a constant, even number of valid columns"
    return None


def _copied_within_vec(op: Any) -> str | None:
    src, dst, call = op.op.src, op.op.dst, call_for_move(op.op, op.arch)
    layouts = op.src.layout, op.dst.layout
    if op.src.element_bits != op.dst.element_bits:
        return "needs src and dst to have elements of one size; use tcvt to convert them"
    if op.arch is A5 and op.dst.element_bits == 64:
        return "on A5 cannot copy 64-bit elements within vec; treshape the tiles to i32"  # GetDistVst in a5/utils.hpp
    if layouts[0] != layouts[1]:
        if op.arch is A5 and layouts in (("ND", "NZ"), ("ND", "ZN")):
            if op.dst.dtype in _NEVER_BOXED:
                return f"cannot put {op.dst.dtype} into boxes; bitcast the tiles to i8, f16 or f32"
            packs = op.dst.compact is Compact.Null and is_short(dst)
            return (
                "packs the boxes of dst by its valid shape, so that must span it, or dst be compact" if packs else None
            )
        return f"on {op.arch.upper()} cannot change the layout from {layouts[0]} to {layouts[1]} within vec"
    if call in ("TEXTRACT", "TINSERT"):
        return _unfit_for_windows(op, src, dst)
    if op.arch is A3 and _shape(src) != _shape(dst):
        return "on A3 needs column-major or boxed windows to be cut from tiles of one shape"
    if op.src.boxed and op.src.layout != "NZ":
        known = (*valid_of(src), *valid_of(dst))
        if has_gaps(src) or has_gaps(dst) or not all(map(r.agree, known, (op.src.rows, op.src.cols) * 2)):
            return f"copies {op.src.layout} tiles only whole"
    return None


def _filled_from_mat(op: Any) -> str | None:
    if has_gaps(op.op.dst):
        return f"fills dst densely, so it cannot be a window with gaps; give it a tile of its own in {op.dst.space}"
    if op.dst.space not in (Space.LEFT, Space.RIGHT):
        return None
    if op.src.rows == 1 and op.dst.space is Space.LEFT and op.src.row_major:
        step = 512 * 8 // op.src.element_bits
        whole = not op.src.cols % step and not op.dst.cols % step
        return None if whole else f"copies a vector in pieces of 512 bytes, so needs a multiple of {step} columns"
    if op.dst.space is Space.LEFT and 1 in (op.src.rows, op.dst.rows):
        # TMov.hpp and TExtract.hpp would move boxes of 16 rows.
        return "moves a vector only from a row-major tile of one row"
    if op.op.name == "pto.tmov" and is_column_of_boxes(op.op.src):
        return None
    if op.src.layout not in ("NZ", "ZN"):
        return f"reads src as boxes, so needs it to be NZ or ZN, not {op.src.layout}"
    side = max(op.dst.box)
    squares = (physical_type_of(op.op.src), *[op.dst] * (op.dst.compact is not Compact.Normal))
    transposes = op.src.slayout is not op.dst.slayout and not packs_by_valid_shape(op.op, op.arch)
    if transposes and any(tile.rows % side or tile.cols % side for tile in squares):
        return f"transposes squares of {side}x{side} elements, so needs tiles that are made of them"
    rows, depth = valid_of(op.op.dst)
    packs_floats = op.dst.compact is Compact.Normal and op.dst.space is Space.LEFT and op.dst.element_bits == 32
    if transposes and packs_floats and op.arch is A3 and (rows or 0) > side and 0 < (depth or 0) % side <= side // 2:
        return f"pads K to a multiple of {side}, which the product does not expect; make that many columns valid"
    return None


def _read_from_acc(op: Any) -> str | None:
    src, dst, name = op.op.src, op.op.dst, op.op.name
    if op.src.compact is Compact.Normal and reads_packed(op.op, op.arch) is False and is_short(src):
        return "reads src at its full pitch, so it cannot be compact and have fewer valid rows"
    if name == "pto.textract":
        return None
    by_valid_shape = name == "pto.tmov" and op.arch is A5 and not op.dst.boxed and op.src.valid_rows is not None
    if (has_gaps(src) and not by_valid_shape) or (has_gaps(dst) and op.arch is A3 and name == "pto.tmov"):
        return "copies every row of the accumulator, so cannot take a window of its rows; use textract or tinsert"
    return None


def _by_route(op: Any) -> str | None:
    if op.src.space is Space.MAT:
        return _filled_from_mat(op)
    if op.src.space is Space.ACC:
        return _read_from_acc(op)
    if op.dst.space is not Space.VEC:
        return None
    return _copied_within_vec(op) if op.op.name == "pto.tmov" else _window_within_vec(op)


def _window_within_vec(op: Any) -> str | None:
    small, large = ("dst", "src") if op.op.name == "pto.textract" else ("src", "dst")
    if op.src.layout != op.dst.layout or op.src.layout not in ("ND", "NZ"):
        return "within vec needs two ND or two NZ tiles"
    (rows, cols), (most_rows, most_cols) = _shape(op.op.operand(small)), _shape(op.op.operand(large))
    if cols > most_cols or (rows > most_rows and (op.arch is A3 or not op.src.boxed)):
        return f"needs {small} to be no larger than {large}, counting all of a tile that it is a window of"
    return _unfit_for_windows(op, *[op.op.operand(small)] * (r.valid(getattr(op, small)) != (1, 1)))


def index_steps(op: Any, arch: Arch) -> dict[str, int]:
    """What the indices of an extract or insert must be multiples of: the headers divide, and drop the remainders."""
    src, dst = op.src.type, op.dst.type
    large, small = (src, dst) if op.name == "pto.textract" else (dst, src)
    if src.space is dst.space is Space.VEC and r.valid(small) == (1, 1):
        return {}
    if src.space is Space.MAT and src.boxed:
        return {"indexRow": large.box[0], "indexCol": large.box[1]}
    if large.boxed:
        return {"indexCol": large.box[1]}
    return {"indexCol": BLOCK_BYTES * 8 // large.element_bits} if arch is A3 and large.space is Space.VEC else {}


def _starts_on_a_box(op: Any) -> str | None:
    for name, step in index_steps(op.op, op.arch).items():
        if (op.constant(name) or 0) % step:
            return f"needs {name} to be a multiple of {step} here, not {op.constant(name)}"
    return None


def pitches() -> Rule:
    return Rule("layouts and windows whose pitch pto-isa follows", _by_route, contextual=True)


def window_start() -> Rule:
    return Rule("a window that starts on a box, or in A3's vec on a block", _starts_on_a_box, contextual=True)
