"""Brings the tiles of a product into line with the cube core, which takes them to be packed by M, K and N."""

from typing import Any, NamedTuple

from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from ptopass.dialects.pto.ops.memory import AllocTileOp, SetValidShapeOp, has_gaps, physical_type_of, valid_of
from ptopass.dialects.pto.ops.movement_effects import packs_by_valid_shape
from ptopass.dialects.pto.queries import arch_of
from ptopass.dialects.pto.rules import A5
from ptopass.dialects.pto.tiles import Compact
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
        by_valid_rows = arch is A5 and tile.type.valid_rows is None
        return by_valid_rows and any(user.name.startswith(("pto.tmov", "pto.tpush")) for user in users)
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
    if m != 0 and not packed and lhs.rows == dst.rows and is_plain(op.lhs) and is_plain(op.dst):
        m, widened = lhs.rows, ["lhs"]
    room = min(dst.cols, op.bias.type.cols if op.operand("bias") else dst.cols) >= rhs.cols
    if n != 0 and not is_packed(op.rhs, k, n) and room and is_plain(op.rhs) and not has_gaps(op.dst):
        n, widened = rhs.cols, [*widened, "rhs"]
    return _Extents(m, k, n, tuple(widened))


def takes_depth_from_rhs(op: Any) -> bool:
    return bool(op.name.startswith("pto.tgemv") and "mx" not in op.name)


def _products_of(tile: SSAValue) -> list[Any]:
    return [use.operation for use in tile.uses if use.operation.name.startswith(_PRODUCTS)]


def _rows_given(tile: SSAValue[Any]) -> object:
    """Equal for tiles that certainly have as many valid rows."""
    if (known := valid_of(tile)[0]) is not None:
        return known
    changes = any(isinstance(use.operation, SetValidShapeOp) for use in tile.uses)
    return tile.owner.valid_row if isinstance(tile.owner, AllocTileOp) and not changes else tile


def _can_be_compact(tile: SSAValue[Any], arch: Arch) -> bool:
    """Whether all that use the tile would agree on packed boxes. One with an address may have other names."""
    owner, type, products = tile.owner, tile.type, _products_of(tile)
    if any("mx" in product.name for product in products):
        return False
    if not isinstance(owner, AllocTileOp) or owner.addr is not None or type.compact is not Compact.Null:
        return False
    others: list[Any] = [use.operation for use in tile.uses if not use.operation.name.startswith(_PRODUCTS)]
    if type.space is Space.ACC:
        return all(other.name == "pto.tstore" for other in others) and all(
            product.dst is tile
            and product.operand("acc_in") in (None, tile)
            and _rows_given(product.lhs) == _rows_given(tile)
            and (arch is Arch.A3 or product.lhs.type.compact is Compact.Normal)
            for product in products
        )
    if arch is A5 or type.space is not Space.LEFT:
        return False
    plain_fills = all(other.name in ("pto.tmov", "pto.textract") and other.src.type.layout == "NZ" for other in others)
    return plain_fills and all(_fills_result(product) or _can_be_compact(product.dst, arch) for product in products)


def _fills_result(op: Any) -> bool:
    return bool(is_packed(op.dst, valid_of(op.lhs)[0], valid_of(op.rhs)[1]))


def compact_if_needed(op: Any) -> None:
    """Where a wider product is no help, the tile itself is packed: by K on the left, and by M in the accumulator."""
    if op.lhs.type.compact is Compact.Null and not is_packed(op.lhs, *valid_of(op.lhs)):
        arch = arch_of(op)
        if _can_be_compact(op.lhs, arch):
            for product in _products_of(op.lhs):
                if not _fills_result(product):
                    _make_compact(product.dst)
            _make_compact(op.lhs)
    if not _fills_result(op):
        arch = arch_of(op)
        if "lhs" not in extents_multiplied(op, arch).widened and _can_be_compact(op.dst, arch):
            _make_compact(op.dst)


def _make_compact(tile: SSAValue[Any]) -> None:
    Rewriter.replace_value_with_new_type(tile, tile.type.replace(compact=Compact.Normal))


def check_packing(op: Any) -> str | None:
    m, k, n, _ = extents_multiplied(op.op, op.arch)
    for name, rows, cols in (("lhs", m, k), ("rhs", k, n), ("dst", m, n)):
        tile = op.op.operand(name)
        packed = is_packed(tile, rows, cols)
        if packed or _can_be_compact(tile, op.arch):
            continue
        if has_gaps(tile) or (packed is False and not _is_packed_by_its_move(tile, op.arch)):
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
