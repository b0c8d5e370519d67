"""What each tile op computes, on the real bytes of its operands. Only running a kernel imports this package.

    call = OpCall(op, arch)       # once for each op
    call(*operands)               # a TileData, a GlobalData or a number for each of `op.operands`

The values follow pto-isa's NPU headers and take nothing from the ops' declared effects, so that each checks the other.
"""

from ptopass.dialects.pto.values import (  # noqa: F401
    conversion,
    convolution,
    elementwise,
    gathering,
    indirect,
    matrix,
    movement,
    rearranging,
    reductions,
    scalars,
    sorting,
)
from ptopass.dialects.pto.values.calls import VALUES, OpCall
from ptopass.dialects.pto.values.formats import DTYPES, decode, encode
from ptopass.dialects.pto.values.memory import GlobalData, TileData
from ptopass.dialects.pto.values.storage import OutOfBounds, Patch, Storage, Touch

__all__ = [
    "DTYPES",
    "VALUES",
    "GlobalData",
    "OpCall",
    "OutOfBounds",
    "Patch",
    "Storage",
    "TileData",
    "Touch",
    "decode",
    "encode",
]
