"""Brings the tiles of a product into line with the cube core, which takes them to be packed by M, K and N."""

from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from ptopass.diagnostics import error_at
from ptopass.dialects.pto.ops.fifo import PushOp
from ptopass.dialects.pto.ops.memory import AllocOp, SetValidShapeOp, has_gaps, physical_type_of, valid_of
from ptopass.dialects.pto.ops.movement_effects import MOVE_NAMES, packs_by_valid_shape, reads_packed
from ptopass.dialects.pto.ops.tile_names import declaration_of_slot, names_of, passes_on, set_compact
from ptopass.dialects.pto.queries import arch_of
from ptopass.dialects.pto.rules import A5
from ptopass.dialects.pto.tiles import Compact
from ptopass.dialects.xdsl_internals import users_of
from ptopass.target import Arch, Space

_PRODUCTS = ("pto.tmatmul", "pto.tgemv")


def is_packed(tile: SSAValue[Any], rows: int | None, cols: int | None) -> bool | None:
    """Whether so many of its rows and columns lie where the cube core looks for them; None if that is not known.

    The cube core knows no strides: it takes each operand to be packed by M, K and N (TMatmul.hpp).
    """
    layout = physical_type_of(tile)
    if layout.compact is not Compact.Normal:
        return layout.is_packed(rows, cols)
    length = valid_of(tile)[layout.row_major]
    return length is None or layout.is_packed(rows, cols, length) is not False


def _is_packed_by_its_move(tile: SSAValue[Any], arch: Arch) -> bool:
    """Some moves pack a tile that is not compact: those that transpose bytes, and A5's out of the accumulator."""
    users: list[Any] = [use.operation for use in tile.uses if not use.operation.name.startswith(_PRODUCTS)]
    if tile.type.space is Space.ACC:
        return any(reads_packed(user, arch) for user in users)
    moves = (user for user in users if user.name in ("pto.tmov", "pto.textract"))
    return any(packs_by_valid_shape(move, arch) for move in moves)


class _Extents(NamedTuple):
    m: int | None
    k: int | None
    n: int | None
    widened: tuple[str, ...] = ()
    """The factors that are multiplied at their full size, since the cube core would not find their valid part."""


def extents_multiplied(op: Any, arch: Arch) -> _Extents:
    """A tile that is not compact is filled whole, so more rows or columns of it give more of the result, no other."""
    (m, k), (depth, n), widened = valid_of(op.lhs), valid_of(op.rhs), []
    lhs, rhs, dst = op.lhs.type, op.rhs.type, op.dst.type
    if takes_depth_from_rhs(op):
        return _Extents(1, depth, n)
    if (m, n) == (lhs.rows, rhs.cols) or op.option("accPhase") != "unspecified" or "mx" in op.name:
        return _Extents(m, k, n)

    def is_plain(tile: SSAValue[Any]) -> bool:
        return tile.type.compact is Compact.Null and not has_gaps(tile) and not _is_packed_by_its_move(tile, arch)

    packed = is_packed(op.lhs, m, k) and is_packed(op.dst, m, n)
    # The boxes of A3's left tile follow each other along K, so their places do not depend on M even if it is compact.
    rows_stay = is_plain(op.lhs) or (lhs.row_major and lhs.compact is Compact.Normal and not has_gaps(op.lhs))
    if m != 0 and not packed and lhs.rows == dst.rows and rows_stay and is_plain(op.dst):
        m, widened = lhs.rows, ["lhs"]
    room = min(dst.cols, op.bias.type.cols if op.operand("bias") else dst.cols) >= rhs.cols
    if n != 0 and not is_packed(op.rhs, k, n) and room and is_plain(op.rhs) and not has_gaps(op.dst):
        n, widened = rhs.cols, [*widened, "rhs"]
    return _Extents(m, k, n, tuple(widened))


def takes_depth_from_rhs(op: Any) -> bool:
    return bool(op.name.startswith("pto.tgemv") and "mx" not in op.name)


def _users(names: list[SSAValue[Any]]) -> tuple[list[Any], list[Any]]:
    """The products, and the others."""
    found = (user for name in names for user in users_of(name))
    users = dict.fromkeys(user for user in found if not (isinstance(user, SetValidShapeOp) or passes_on(user)))
    products = [user for user in users if user.name.startswith(_PRODUCTS)]
    return products, [user for user in users if user not in products]


def _is_reshaped(tile: SSAValue[Any]) -> bool:
    return any(isinstance(user, SetValidShapeOp) for user in users_of(tile))


def _rows_given(tile: SSAValue[Any]) -> object:
    """Equal for tiles that certainly have as many valid rows."""
    if (known := valid_of(tile)[0]) is not None:
        return known
    alloc = declaration_of_slot(tile)
    return alloc.valid_row if isinstance(alloc, AllocOp) and not _is_reshaped(tile) else tile


def _can_be_compact(tile: SSAValue[Any], arch: Arch) -> list[SSAValue[Any]]:
    """All the tile's names, if all that use them would agree on packed boxes."""
    if tile.type.compact is not Compact.Null or tile.type.space is Space.RIGHT:
        return []
    products, others = _users(names := names_of(tile))
    if any("mx" in product.name for product in products) or any(map(_is_reshaped, names)):
        return []
    if tile.type.space is Space.LEFT:
        fit = all(_fills_result(product) or _can_fill_result(product, arch) for product in products)
        return names if fit and _plainly_filled(others) else []
    readers = {reads_packed(other, arch) for other in others}
    rows = {_rows_given(name) for name in names if isinstance(declaration_of_slot(name), AllocOp)}
    agree = all(
        {_rows_given(product.lhs)} == rows
        and (arch is Arch.A3 or True in readers or product.lhs.type.compact is Compact.Normal)
        for product in products
    )
    return names if agree and False not in readers and _only_moved(others) else []


def _can_fill_result(op: Any, arch: Arch) -> bool:
    """Once the left tile is compact."""
    if arch is A5:
        return _is_packed_by_its_move(op.dst, arch)
    return _can_widen_rows(op) or bool(_can_be_compact(op.dst, arch))


def _can_widen_rows(op: Any) -> bool:
    may_widen = op.option("accPhase") == "unspecified" and "mx" not in op.name and not takes_depth_from_rhs(op)
    return may_widen and op.lhs.type.rows == op.dst.type.rows and not has_gaps(op.lhs) and not has_gaps(op.dst)


def _only_moved(others: list[Any]) -> bool:
    """Whether none of these users gives the tile a further name."""
    return all(other.name in (*MOVE_NAMES, "pto.tstore") or isinstance(other, PushOp) for other in others)


def _should_be_loose(acc: SSAValue[Any], arch: Arch) -> list[SSAValue[Any]]:
    """All the names of a compact accumulator that a move, or A5's left tile, would take at full pitch."""
    products, others = _users(names := names_of(acc))
    readers = {reads_packed(other, arch) for other in others}
    loose_left = arch is A5 and any(product.lhs.type.compact is Compact.Null for product in products)
    wanted = (False in readers or loose_left) and True not in readers
    can = all(_can_widen_rows(product) and not _is_packed_by_its_move(product.lhs, arch) for product in products)
    return names if wanted and can and _only_moved(others) else []


def _can_be_loose(left: SSAValue[Any]) -> list[SSAValue[Any]]:
    """All the names of A5's compact left tile, if every product of it can then be widened."""
    products, others = _users(names := names_of(left))
    results = (product.dst for product in products)
    can = all(dst.type.compact is Compact.Null and not _is_packed_by_its_move(dst, A5) for dst in results)
    return names if can and all(map(_can_widen_rows, products)) and _plainly_filled(others) else []


def _plainly_filled(others: list[Any]) -> bool:
    return all(other.name in MOVE_NAMES and other.src.type.layout == "NZ" for other in others)


def _fills_result(op: Any) -> bool:
    return bool(is_packed(op.dst, valid_of(op.lhs)[0], valid_of(op.rhs)[1]))


def compact_if_needed(op: Any) -> None:
    """Where a wider product is no help, the tile itself is packed: by K on the left, and by M in the accumulator.

    Where an op would not follow that packing, it is dropped, and the product is widened.
    """
    arch, is_whole = arch_of(op), op.dst.type.is_packed(*valid_of(op.dst)) and _fills_result(op)
    if is_whole and is_packed(op.lhs, *valid_of(op.lhs)) and is_packed(op.rhs, *valid_of(op.rhs)):
        return
    if op.dst.type.compact is Compact.Normal:
        set_compact(_should_be_loose(op.dst, arch), Compact.Null)
    elif arch is A5 and not _fills_result(op):
        set_compact(_can_be_compact(op.dst, arch), Compact.Normal)
    if not is_packed(op.lhs, *valid_of(op.lhs)) and (arch is Arch.A3 or not _widens_rows(op, arch)):
        set_compact(_can_be_compact(op.lhs, arch), Compact.Normal)
    if not _fills_result(op) and (op.lhs.type.compact is Compact.Normal or not _widens_rows(op, arch)):
        set_compact(_can_be_compact(op.dst, arch), Compact.Normal)
    if arch is A5 and not _fills_result(op) and op.lhs.type.compact is Compact.Normal:
        set_compact(_can_be_loose(op.lhs), Compact.Null)
    _refuse_if_loose(op, arch)


def _refuse_if_loose(op: Any, arch: Arch) -> None:
    """What could be neither widened nor packed is right only while its run-time shape is full."""
    m, k, n, _ = extents_multiplied(op, arch)
    for name, rows, cols in (("lhs", m, k), ("rhs", k, n), ("dst", m, n)):
        if is_packed(tile := op.operand(name), rows, cols) is None and not _is_packed_by_its_move(tile, arch):
            message = f"{op.name} takes the boxes of {name} to be packed by a valid shape that is given at run time"
            raise error_at(op, f"{message}, which they are not; give it compact=1")
    if arch is A5 and op.dst.type.rows > op.dst.type.box[0] and _is_packed_by_its_move(op.dst, arch):
        for user in (each for each in users_of(op.dst) if isinstance(each, SetValidShapeOp)):
            if op.parent.is_ancestor(user) and not (user.parent is op.parent and user.is_before_in_block(op)):
                message = "the accumulator is read packed by its valid rows, so they cannot change after its product"
                raise error_at(user, f"{message}; use textract")


def _widens_rows(op: Any, arch: Arch) -> bool:
    return "lhs" in extents_multiplied(op, arch).widened


def check_packing(op: Any) -> str | None:
    m, k, n, _ = extents_multiplied(op.op, op.arch)
    for name, rows, cols in (("lhs", m, k), ("rhs", k, n), ("dst", m, n)):
        tile = op.op.operand(name)
        packed = is_packed(tile, rows, cols)
        if name == "dst" and op.arch is A5 and _is_packed_by_its_move(tile, A5) and not has_gaps(tile):
            length = valid_of(tile)[0]
            if length is not None and tile.type.is_packed(rows, cols, length) is False:
                return f"packs dst by the {rows} valid rows of lhs, but it is read by its own {length}; make them equal"
        wrong = not packed and (has_gaps(tile) or (packed is False and not _is_packed_by_its_move(tile, op.arch)))
        if wrong and not _can_be_compact(tile, op.arch):
            fix = (
                "give it a tile of its own"
                if has_gaps(tile)
                else "give it that shape, or that valid shape and compact=1"
            )
            return f"takes the boxes of {name} to be packed as {rows or '?'}x{cols or '?'}, which they are not; {fix}"
    return None


def widened_call(template: str, op: Any, arch: Arch) -> str:
    for name in extents_multiplied(op, arch).widened:
        template = template.replace(f"${name}", f"${name}:full")
    return template
