"""The definitions of the ops, a family to a file. Importing this registers them in `OPS`."""

from ptopass.dialects.pto.ops import (  # noqa: F401
    broadcasts,
    comm,
    conversion,
    convolution,
    elementwise,
    fifo,
    gathering,
    indirect,
    interleaving,
    matrix,
    memory,
    movement,
    rearranging,
    reductions,
    scalars,
    selection,
    sorting,
    sync,
    tile_pointers,
    urma,
)
