"""A toy frontend: builds a tiled matmul and a softmax with ptopass.builder, and prints their C++.

Neither kernel mentions an address or a flag. The compiler supplies both.
"""

import ptopass
from ptopass.builder import Kernel


def matmul(block_m: int = 128, block_n: int = 128, block_k: int = 64) -> Kernel:
    """c = a @ b, where m, n and k are given at run time and are positive multiples of the blocks."""
    kernel = Kernel("matmul", "cube")
    a, b, c = kernel.pointer("a", "f16"), kernel.pointer("b", "f16"), kernel.pointer("c", "f32")
    m, n, k = kernel.scalar("m"), kernel.scalar("n"), kernel.scalar("k")
    a_view, b_view, c_view = kernel.view(a, [m, k]), kernel.view(b, [k, n]), kernel.view(c, [m, n])

    a_block, b_block, c_block = [block_m, block_k], [block_k, block_n], [block_m, block_n]
    a_l1 = kernel.slots(2, "mat", a_block, "f16").named("a_l1")
    b_l1 = kernel.slots(2, "mat", b_block, "f16").named("b_l1")
    a_l0 = kernel.slots(2, "left", a_block, "f16").named("a_l0")
    b_l0 = kernel.slots(2, "right", b_block, "f16").named("b_l0")
    total = kernel.tile("acc", c_block, "f32").named("total")

    with kernel.loop(0, m, block_m, "row") as row, kernel.loop(0, n, block_n, "col") as col:
        with kernel.loop(0, k // block_k, name="step") as step:
            slot, depth = step % 2, step * block_k
            a_staged, b_staged, lhs, rhs = a_l1[slot], b_l1[slot], a_l0[slot], b_l0[slot]
            kernel.tload(a_view.window([row, depth], a_block), a_staged)
            kernel.tload(b_view.window([depth, col], b_block), b_staged)
            kernel.tmov(a_staged, lhs)
            kernel.tmov(b_staged, rhs)
            with kernel.when(step == 0):
                kernel.tmatmul(lhs, rhs, total)
            with kernel.otherwise():
                kernel.tmatmul_acc(total, lhs, rhs, total)
        kernel.tstore(total, c_view.window([row, col], c_block))
    return kernel


def softmax(width: int = 256, block_rows: int = 16) -> Kernel:
    """Softmax along each row, for any number of rows: the last block may be partly filled."""
    kernel = Kernel("softmax", "vector")
    src, out, rows = kernel.pointer("src", "f32"), kernel.pointer("out", "f32"), kernel.scalar("rows")
    src_view, out_view = kernel.view(src, [rows, width]), kernel.view(out, [rows, width])

    with kernel.loop(0, rows, block_rows, "row") as row:
        height = (rows - row).min(block_rows).named("height")
        x, scratch, y = (
            kernel.tile("vec", [block_rows, width], "f32", valid=[height, width]).named(name)
            for name in ("x", "scratch", "y")
        )
        per_row = kernel.tile("vec", [block_rows, 1], "f32", valid=[height, 1]).named("per_row")
        kernel.tload(src_view.window([row, 0], [height, width]), x)
        kernel.trowmax(x, per_row, tmp=scratch)
        kernel.trowexpandsub(x, per_row, y)
        kernel.texp(y, y)
        kernel.trowsum(y, per_row, tmp=scratch)
        kernel.trowexpanddiv(y, per_row, y)
        kernel.tstore(y, out_view.window([row, 0], [height, width]))
    return kernel


if __name__ == "__main__":
    for built in matmul(), softmax():
        print(ptopass.compile(built.module).cpp)
