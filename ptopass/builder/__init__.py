"""Makes kernels from Python, without printing text.

kernel = Kernel("negate", "vector")
data = kernel.view(kernel.pointer("data", "f32"), [64, 256])
x = kernel.tile("vec", [16, 256], "f32")
with kernel.loop(0, 64, 16) as row:
    block = data.window([row, 0], [16, 256])
    kernel.tload(block, x)
    kernel.tneg(x, x)
    kernel.tstore(x, block)
ptopass.compile(kernel.module)
"""

from ptopass.builder.kernel import Kernel
from ptopass.builder.values import Index, Number, Pointer, Scalar, Slots, Tile, Value, View

__all__ = ["Index", "Kernel", "Number", "Pointer", "Scalar", "Slots", "Tile", "Value", "View"]
