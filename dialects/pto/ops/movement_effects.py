"""The bytes that loads, stores and copies touch. Each fact names the header of pto-isa that it comes from."""

from typing import Any

from xdsl.ir import SSAValue

from ptopass.dialects.pto.bursts import TransferError, bursts_of
from ptopass.dialects.pto.effects import Effects, Permit, Role, somewhere_in
from ptopass.dialects.pto.extents import Part, Size, Window, cols_of, least, rows_of, scaled, shaped_like
from ptopass.dialects.pto.families import SCALAR_STEPS, atomic_if_asked, partly_written, touching, with_access
from ptopass.dialects.pto.ops.fifo import PushOp, fifo_of
from ptopass.dialects.pto.ops.memory import physical_type_of, valid_of
from ptopass.dialects.pto.tiles import BLOCK_BYTES, Compact, TileType
from ptopass.dialects.pto.views import root_of
from ptopass.dialects.xdsl_internals import operands_of
from ptopass.target import Arch, Space

MOVE_NAMES = ("pto.tmov", "pto.textract", "pto.tinsert")


def pinned_by_unit_flags(op: Any, effects: Effects, option: str = "stPhase") -> Effects:
    """Unit flags lie in the accumulator's blocks, where each product raises them for one store (common/type.hpp)."""
    return effects._replace(permits=Permit.NONE) if op.option(option) != "unspecified" else effects


def in_blocks(size: Size, tile: TileType, known: int | None = None) -> Size:
    """So many elements, rounded up to whole blocks."""
    step = BLOCK_BYTES * 8 // tile.element_bits
    return size if known is not None and not known % step else scaled(size, step, step)


def _moved(view: SSAValue, tile: SSAValue, arch: Arch, loads: bool) -> Window | None:
    try:
        return bursts_of(view, tile, arch, loads).window
    except TransferError:  # The verifier or the emitter reports it.
        return None


def of_load(op: Any, arch: Arch, effects: Effects) -> Effects:
    """An offset is meant to lead to the same bytes, but only that from `get_l2_cache_offset` is known to."""
    effects = _filled_by_load(op, arch, effects)
    if len(operands_of(op)) == 2 or getattr(op.offset.owner, "name", "") == "pto.get_l2_cache_offset":
        return effects
    whole = root_of(op.src)
    anywhere = somewhere_in(getattr(whole.owner, "ptr", whole), Role.READ)
    return effects._replace(accesses=(*effects.accesses, anywhere))


def _filled_by_load(op: Any, arch: Arch, effects: Effects) -> Effects:
    """The last block of each line is filled up, with the pad value or with anything (tload_common.hpp)."""
    tile, moved = op.dst.type, _moved(op.src, op.dst, arch, True)
    must = moved or shaped_like(op.dst)
    if tile.boxed and tile.compact is Compact.Normal:  # It is filled at its full pitch all the same.
        return with_access(effects, 0, may=Part.WHOLE, must=Part.NOTHING)
    if tile.boxed:
        return touching(effects, 0, must._replace(by_rows=tile.layout == "NZ"))
    rows, cols = valid_of(op.dst)
    if tile.row_major:
        may = must._replace(cols=in_blocks(must.cols, tile, cols))
    else:
        may = must._replace(rows=in_blocks(must.rows, tile, rows))
    return effects if moved is None and may == must else with_access(effects, 0, may=may, must=must)


def of_store(op: Any, arch: Arch, effects: Effects) -> Effects:
    if moved := _moved(op.dst, op.src, arch, False):
        effects = touching(effects, 1, moved)
    return pinned_by_unit_flags(op, atomic_if_asked(op, arch, effects))


def holds_scales(tile: TileType) -> bool:
    return tile.space is Space.SCALING and (tile.dtype == "f8E8M0" or tile.boxed)


def regroups(fp: Any) -> bool:
    """With a scratch tile in place of `fp`, a move regroups MX exponents into boxes."""
    return fp is not None and fp.space is not Space.SCALING


def alike(src: SSAValue, dst: SSAValue) -> bool:
    """Whether the same element lies at the same offset in both."""
    old, new = physical_type_of(src), physical_type_of(dst)
    return all(
        getattr(old, field) == getattr(new, field) for field in ("space", "dtype", "layout", "strides", "compact")
    )


def _into_scales(op: Any, effects: Effects) -> Effects:
    """MX scales lie beside the left or right tile that they are bound to, so writing them counts as writing it."""
    paired = (use.operation.operands[0] for use in op.dst.uses if use.operation.name == "pto.tget_scale_addr")
    effects = with_access(effects, 0, may=Part.SHAPE)
    accesses = (*effects.accesses, *(somewhere_in(tile, Role.UPDATE) for tile in paired))
    return effects._replace(accesses=accesses, permits=Permit.NONE)


def packs_by_valid_shape(op: Any, arch: Arch) -> bool:
    """Bytes that are transposed on the way from mat are packed, whether or not dst is compact (textract_common.hpp)."""
    src, dst = op.src.type, op.dst.type
    spared = arch is Arch.A3 and op.name == "pto.textract" and dst.space is Space.LEFT
    return bool(src.rows > 1 and src.slayout is not dst.slayout and dst.element_bits == 8 and not spared)


def _from_mat(op: Any, arch: Arch, effects: Effects, at: tuple[SSAValue, ...] = ()) -> Effects:
    """Unless dst is compact, all of it is filled, whatever its valid shape (tmov_common.hpp, textract_common.hpp)."""
    src, dst = op.src.type, physical_type_of(op.dst)
    if holds_scales(dst):
        return _into_scales(op, touching(effects, 1, shaped_like(op.dst, at)))
    whole = touching(effects, 1, Window(dst.rows, dst.cols, at))
    is_vector = src.rows == 1 and dst.space is Space.LEFT  # It is copied densely, in pieces of 512 bytes.
    if is_vector or packs_by_valid_shape(op, arch):
        as_laid_out = is_vector or dst.compact is Compact.Normal or dst.is_packed(*valid_of(op.dst))
        return with_access(whole, 0, may=Part.WHOLE, must=Part.VALID if as_laid_out else Part.NOTHING)
    if dst.compact is Compact.Normal and dst.boxed:
        side = (
            max(dst.box) if src.slayout is not dst.slayout and dst.element_bits != 16 else 1
        )  # Squares are transposed.
        return touching(
            effects, 1, Window(scaled(rows_of(op.dst), side, side), scaled(cols_of(op.dst), side, side), at)
        )
    return touching(whole, 0, Part.WHOLE)


def reads_packed(op: Any, arch: Arch) -> bool | None:
    """Whether a reader takes an accumulator to be packed by its valid rows; None if it looks at `compact`.

    A5's TMOV does so only where the type leaves them to run time (a5/TMov.hpp, TExtract.hpp, TInsert.hpp).
    """
    if isinstance(op, PushOp):
        return None if arch is Arch.A3 or fifo_of(op).in_gm or not op.entry else not op.entry.type.valid_rows
    if op.name not in MOVE_NAMES:
        return None
    if arch is Arch.A3 or op.dst.type.boxed:
        return False
    return None if op.name == "pto.textract" else op.name == "pto.tinsert" or not op.src.type.valid_rows


def _from_acc(op: Any, arch: Arch, effects: Effects) -> Effects:
    """Into boxes it copies every row, valid or not. A5 takes src to be packed by its valid rows (TMov.hpp)."""
    src, dst = physical_type_of(op.src), op.dst.type
    effects = with_access(effects, 1, may=Part.WHOLE if dst.boxed or valid_of(op.src)[0] != src.rows else Part.VALID)
    if op.option("accToVecMode"):
        return partly_written(effects)
    return touching(effects, 0, Window(src.rows, cols_of(op.src)) if dst.boxed else shaped_like(op.src))


def _whole_blocks(copied: int | None, length: int, tile: TileType) -> bool:
    """Whether all of each line is copied, and ends on a block, which a window's need not."""
    return copied == length and not length * tile.element_bits // 8 % BLOCK_BYTES


def spares_neighbour(op: Any) -> bool:
    """A3's TMOV copies whole blocks, so a window that ends within one is filled by TEXTRACT or TINSERT, if they can."""
    src, dst = op.src.type, op.dst.type
    can = src.element == dst.element and dst.element_bits in (16, 32)
    return bool(dst.layout == "ND" and dst.cols * dst.element_bits // 8 % BLOCK_BYTES and can)


def _within_vec(op: Any, arch: Arch, effects: Effects) -> Effects:
    """Only what is valid in both is copied, though A3 rounds each line up to whole blocks (TMov.hpp)."""
    src, dst = op.src.type, op.dst.type
    rows, cols = least(rows_of(op.src), rows_of(op.dst)), least(cols_of(op.src), cols_of(op.dst))
    known = [
        None if a is None or b is None else min(a, b) for a, b in zip(valid_of(op.src), valid_of(op.dst), strict=True)
    ]
    if src.boxed or dst.boxed or src.layout != dst.layout:
        if known != [src.rows, src.cols] or known != [dst.rows, dst.cols]:
            return with_access(partly_written(effects), 1, may=Part.SHAPE)
    else:
        may = must = Window(rows, cols)
        # Where dst's type says that its lines are full, A3 does not look at how long src's are.
        if (
            arch is Arch.A3
            and dst.row_major
            and not spares_neighbour(op)
            and not _whole_blocks(known[1], dst.cols, dst)
        ):
            may = Window(
                rows, dst.cols if _whole_blocks(dst.valid_cols, dst.cols, dst) else in_blocks(cols, dst, known[1])
            )
        elif arch is Arch.A3 and not dst.row_major and not _whole_blocks(known[0], dst.rows, dst):
            may = Window(
                dst.rows if _whole_blocks(dst.valid_rows, dst.rows, dst) else in_blocks(rows, dst, known[0]), cols
            )
        effects = with_access(with_access(effects, 0, may=may, must=must), 1, may=may)
    same = alike(op.src, op.dst)
    return effects._replace(copies=same, in_place=(op.src,) * same)


def of_move(op: Any, arch: Arch, effects: Effects) -> Effects:
    source = op.src.type.space
    if regroups(op.type_of("fp")):
        accesses = (somewhere_in(op.dst, Role.WRITE), somewhere_in(op.src, Role.UPDATE))
        return effects._replace(accesses=(*accesses, somewhere_in(op.fp, Role.SCRATCH)))
    if source is Space.MAT:
        return _from_mat(op, arch, effects)
    if source is Space.ACC:
        return pinned_by_unit_flags(op, _from_acc(op, arch, effects))
    if op.dst.type.space is Space.VEC:
        return _within_vec(op, arch, effects)
    return with_access(partly_written(effects), 1, may=Part.SHAPE)


def _window_from_acc(op: Any, effects: Effects, at: tuple[SSAValue, ...]) -> Effects:
    """Rows are rounded up to whole blocks of dst, and an insert into boxes copies every row (TInsert.hpp)."""
    dst = op.dst.type
    if op.name == "pto.textract":
        moved = Window(rows_of(op.dst), in_blocks(cols_of(op.dst), dst, valid_of(op.dst)[1]))
        effects = with_access(effects, 0, may=moved, must=shaped_like(op.dst))
        return touching(effects, 1, moved._replace(at=at))
    moved = Window(
        op.src.type.rows if dst.boxed else rows_of(op.src), in_blocks(cols_of(op.src), dst, valid_of(op.src)[1])
    )
    effects = with_access(effects, 0, may=moved._replace(at=at), must=shaped_like(op.src, at))
    return touching(effects, 1, Part.WHOLE)


def of_window(op: Any, arch: Arch, effects: Effects) -> Effects:
    src, dst, at = op.src.type, op.dst.type, (op.indexRow, op.indexCol)
    large, small = (1, op.dst) if op.name == "pto.textract" else (0, op.src)
    if src.space is Space.MAT:
        return _from_mat(op, arch, effects, at)
    # A5 copies from vec to mat as if the rows had no gaps and dst no boxes, except when it inserts an NZ tile.
    densely = src.space is Space.VEC and dst.space is Space.MAT and (large == 1 or not src.boxed)
    if densely or op.option("accToVecMode") or op.properties.get("tinsertMode"):
        return touching(partly_written(effects), 1, Part.SHAPE)
    if src.space is Space.ACC:
        return _window_from_acc(op, effects, at)
    effects = touching(effects, large, shaped_like(small, at))
    # A single element is copied on the scalar pipe (textract_common.hpp, tinsert_common.hpp).
    by_scalars = dst.space is Space.VEC and (small.type.valid_rows, small.type.valid_cols) == (1, 1)
    return effects._replace(inner_flags=SCALAR_STEPS) if by_scalars else effects
