"""Kernels that grow in one direction each: length, branches, tiles, loops and nesting."""

from collections.abc import Callable, Iterable

TILE = "!pto.tile_buf<vec, 8x64xf32>"
PART = "!pto.partition_tensor_view<8x64xf32>"
VIEW = "!pto.tensor_view<?x?xf32>"
SHARED_TILES = 12
LINES_PER_STEP = 9


def long_body(lines: int) -> str:
    steps = (_step(k, "%i", _shared(k)) for k in range(lines // LINES_PER_STEP))
    return _kernel(_loop("%i", "".join(steps)))


def many_branches(count: int) -> str:
    def branch(k: int) -> str:
        then, otherwise = (_step(2 * k + arm, "%i", _shared(k + arm)) for arm in range(2))
        test = f"%k{k} = arith.constant {k} : index\n%if{k} = arith.cmpi slt, %k{k}, %i : index\n"
        return f"{test}scf.if %if{k} {{\n{then}}} else {{\n{otherwise}}}\n"

    return _kernel(_loop("%i", "".join(map(branch, range(count)))))


def many_tiles(count: int) -> str:
    def step(k: int) -> str:
        own = [f"%own{k}_{j}" for j in range(3)]
        return _allocate(own) + _step(k, "%i", own)

    return _kernel(_loop("%i", "".join(map(step, range(count // 3)))))


def row_of_nests(count: int) -> str:
    def nest(n: int) -> str:
        inner = _loop(f"%j{n}", "".join(_step(k, f"%j{n}", _shared(k)) for k in range(4 * n + 1, 4 * n + 4)))
        return _loop(f"%i{n}", _step(4 * n, f"%i{n}", _shared(4 * n)) + inner)

    return _kernel("".join(map(nest, range(count))))


def deep_nest(depth: int) -> str:
    body = ""
    for level in reversed(range(depth)):
        steps = (_step(k, f"%i{level}", _shared(k)) for k in range(8 * level, 8 * level + 8))
        body = _loop(f"%i{level}", "".join(steps) + body)
    return _kernel(body)


FAMILIES: dict[str, tuple[Callable[[int], str], int]] = {
    "lines in a loop body": (long_body, 2700),
    "branches": (many_branches, 100),
    "tiles": (many_tiles, 600),
    "loop nests in a row": (row_of_nests, 30),
    "nested loops": (deep_nest, 5),
}
"""Each with the smaller of the two sizes that are timed."""


def _shared(k: int) -> list[str]:
    return [f"%t{(3 * k + j) % SHARED_TILES}" for j in range(3)]


def _allocate(tiles: Iterable[str]) -> str:
    return "".join(f"{tile} = pto.alloc_tile : {TILE}\n" for tile in tiles)


def _loop(counter: str, body: str) -> str:
    return f"scf.for {counter} = %c0 to %n step %c8 {{\n{body}}}\n"


def _step(k: int, row: str, tiles: list[str]) -> str:
    """Load a block, work on it and store it."""
    a, b, c = tiles
    window = f"offsets = [{row}, %col{k}], sizes = [%c8, %c64] : {VIEW} -> {PART}"
    return f"""\
%col{k} = arith.constant {64 * k} : index
%in{k} = pto.partition_view %src_view, {window}
pto.tload ins(%in{k} : {PART}) outs({a} : {TILE})
pto.texp ins({a} : {TILE}) outs({b} : {TILE})
pto.tadd ins({a}, {b} : {TILE}, {TILE}) outs({c} : {TILE})
pto.tmul ins({c}, {a} : {TILE}, {TILE}) outs({b} : {TILE})
pto.tsub ins({b}, {a} : {TILE}, {TILE}) outs({c} : {TILE})
%out{k} = pto.partition_view %dst_view, {window}
pto.tstore ins({c} : {TILE}) outs(%out{k} : {PART})
"""


def _kernel(body: str) -> str:
    constants = "".join(f"%c{n} = arith.constant {n} : index\n" for n in (0, 1, 8, 64))
    views = "".join(
        f"%{name}_view = pto.make_tensor_view %{name}, shape = [%n, %width], strides = [%width, %c1] : {VIEW}\n"
        for name in ("src", "dst")
    )
    return f"""\
module {{
func.func @generated(%src: !pto.ptr<f32>, %dst: !pto.ptr<f32>, %n: index)
    attributes {{pto.kernel_kind = #pto.kernel_kind<vector>}} {{
%width = arith.constant 1048576 : index
{constants}{views}{_allocate(f"%t{j}" for j in range(SHARED_TILES))}{body}return
}}
}}
"""
