"""What can be told of a view of global memory from the ops that make and use it."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects import arith, scf
from xdsl.ir import Block, SSAValue

from ptopass.dialects.pto.definition import PtoOp, python_value
from ptopass.dialects.pto.ops.fifo import TransferOp, fifo_of
from ptopass.dialects.pto.ops.memory import DeclareGlobalOp
from ptopass.dialects.pto.ops.tensor_views import MakeTensorViewOp, PartitionViewOp
from ptopass.dialects.pto.queries import folded_value_of, layout_of_scales
from ptopass.dialects.pto.tiles import BLOCK_BYTES, TileType
from ptopass.dialects.xdsl_internals import users_of

MAX_RANK = 5
_TRANSFERS = ("pto.tload", "pto.tstore")
Extents = Sequence[int | None]


def root_of(view: SSAValue) -> SSAValue:
    """The view that a chain of partitions starts from."""
    while isinstance(owner := view.owner, PartitionViewOp):
        view = owner.source
    return view


def extents_of(view: SSAValue[Any]) -> Extents:
    """Its shape, as far as the type or constant operands give it."""
    owner, shape = view.owner, view.type.shape
    given = owner.sizes if isinstance(owner, PartitionViewOp) else getattr(owner, "shape", ())
    if len(given) != len(shape):
        return [*map(_extent, given)] or shape
    return [_extent(v) if extent is None else extent for extent, v in zip(shape, given, strict=True)]


def _extent(value: SSAValue) -> int | None:
    """An empty extent is left to run time, since a static one must be positive."""
    return known if (known := folded_value_of(value)) and known > 0 else None


def strides_of(view: SSAValue[Any]) -> Extents:
    """In elements, as far as they are constants."""
    maker = root_of(view).owner
    if isinstance(maker, MakeTensorViewOp):
        return [*map(folded_value_of, maker.strides)]
    return [None] * len(extents_of(view))


def spans_matrices(dim: int, offset: int | None, sizes: Extents, shape: Extents, strides: Extents) -> bool:
    """Whether a window takes whole matrices of a dense tensor as rows of one, as PyPTO's 1x6x8 of a 2x3x8 does."""
    if not 0 < dim < len(shape) - 1 or offset != 0 or sizes[dim - 1] != 1:
        return False
    size, extent, stride = sizes[dim], shape[dim], strides[dim]
    return bool(size and extent and stride and not size % extent and strides[dim - 1] == extent * stride)


def slot_view_of(entry: SSAValue) -> SSAValue | None:
    """For an entry of a FIFO in global memory, the view that describes the FIFO's slots."""
    owner = entry.owner
    users = users_of(entry) if isinstance(owner, DeclareGlobalOp) else [owner]
    return next((fifo_of(op).init.gm_ring for op in users if isinstance(op, TransferOp)), None)


def layout_of(view: SSAValue) -> str:
    """`nd`, `dn`, `nz` or an MX layout: as stated on the view or a transfer of it, or else as its strides show."""
    root = view
    while not isinstance(maker := root.owner, MakeTensorViewOp) and (source := _source_of(root)) is not None:
        root = source
    if isinstance(maker, MakeTensorViewOp) and (stated := maker.option("layout")):
        return str(stated)
    if stated := getattr(view.type, "layout", "") or getattr(root.type, "layout", ""):
        return str(stated)
    for user in (users := users_of(view)):
        if "layout" in user.properties and user.name in _TRANSFERS:
            return str(python_value(user.properties["layout"]))
    if isinstance(maker, MakeTensorViewOp):
        bits = maker.ptr.type.element_bits
        if shown := layout_of_scales(root) or _layout_by_strides(extents_of(root), strides_of(root), bits):
            return shown
    types = (value.type for user in users if user.name in _TRANSFERS for value in user.operands)
    return "dn" if any(isinstance(each, TileType) and each.layout in ("DN", "ZN") for each in types) else "nd"


def _source_of(view: SSAValue) -> SSAValue | None:
    """A view that this one is cut from, or may be."""
    owner, index = view.owner, getattr(view, "index", 0)
    if isinstance(owner, PtoOp):
        return owner.source if isinstance(owner, PartitionViewOp) else None
    if isinstance(owner, arith.SelectOp):
        return owner.lhs
    if isinstance(owner, scf.IfOp) and (last := owner.true_region.block.last_op):
        return last.operands[index]
    if isinstance(owner, scf.ForOp):
        return owner.iter_args[index]
    loop = owner.parent_op() if isinstance(owner, Block) else owner
    if isinstance(loop, scf.ForOp):
        return loop.iter_args[index - 1]
    if isinstance(loop, scf.WhileOp) and (condition := loop.before_region.block.last_op):
        return loop.arguments[index] if owner is loop.before_region.block else condition.operands[index + 1]
    return None


def _layout_by_strides(shape: Extents, strides: Extents, element_bits: int) -> str | None:
    """None if they leave it to the tiles."""
    if len(shape) < 2 or len(shape) != len(strides):
        return "nd"
    if is_dense_nz(shape, strides, element_bits) and shape[0] == 1 and (shape[1], shape[2]) != (1, 1):
        return "nz"
    (rows, cols), (down, across) = shape[-2:], strides[-2:]
    if (cols == 1 and down == 1) or (rows == 1 and across == 1):
        return None  # a dense vector reads the same either way
    if down is None and across is None:
        return None
    return "dn" if down == 1 and across != 1 else "nd"


def is_dense_nz(shape: Extents, strides: Extents, element_bits: int) -> bool:
    """Whether five dimensions hold boxes of 16 rows of 32 bytes with no gaps."""
    if len(shape) != MAX_RANK or list(shape[3:]) != [16, BLOCK_BYTES * 8 // element_bits] or strides[4] != 1:
        return False
    return all(strides[dim] == (shape[dim + 1] or 0) * (strides[dim + 1] or 0) for dim in range(4))
