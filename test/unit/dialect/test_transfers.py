"""Loads, stores, copies, products and views of views, against what pto-isa's NPU headers do with them."""

import operator
import re
from math import prod

import pytest
from op_samples import type_text

import ptopass
from ptopass.dialects import pto
from ptopass.dialects.pto import Part, Permit
from ptopass.dialects.pto.extents import Dimension, Window
from ptopass.dialects.pto.ops.memory import valid_of

F = "f32:16x64"


class Kernel:
    """A function with a pointer `%p` and an index `%n`, written a line at a time. Tiles are as in `op_samples`."""

    def __init__(self, arch="a3", element="f32"):
        self.arch, self.element, self.lines, self.types, self.place = arch, element, [], {}, ""

    def add(self, text, type):
        name = f"%v{len(self.types)}"
        self.types[name] = type
        self.lines.append(f"{name} = {text}")
        return name

    def index(self, value):
        return "%n" if value is None else self.add(f"arith.constant {value} : index", "index")

    def indices(self, values):
        return ", ".join(map(self.index, values))

    def tile(self, spec, valid=None, more=""):
        """`valid` gives operands for a type that ends in `?x?`, with None for `%n`."""
        type = f"{type_text(spec)[:-1]}{more}>"
        given = "valid_row = {} valid_col = {}".format(*map(self.index, valid)) if valid else ""
        return self.add(f"pto.alloc_tile {self.place} {given} : {type}", type)

    def window(self, tile, row, col, shape):
        type = re.sub(r"\d+x\d+", shape, self.types[tile], count=1)
        place = f"{tile}[{self.indices((row, col))}] sizes [{shape.replace('x', ', ')}]"
        return self.add(f"pto.subview {place} : {self.types[tile]} -> {type}", type)

    def alias(self, name, tile, spec):
        return self.add(f"pto.{name} {tile} : {self.types[tile]} -> {type_text(spec)}", type_text(spec))

    def view(self, shape, strides):
        type = f"!pto.tensor_view<{''.join(f'{extent}x' for extent in shape)}{self.element}>".replace("None", "?")
        sizes = f"shape = [{self.indices(shape)}], strides = [{self.indices(strides)}]"
        return self.add(f"pto.make_tensor_view %p, {sizes} : {type}", type)

    def op(self, name, *operands, attributes=""):
        *sources, dst = (value if isinstance(value, str) else self.index(value) for value in operands)
        types = ", ".join(self.types[source] for source in sources)
        self.lines.append(
            f"pto.{name} ins({', '.join(sources)} : {types}) outs({dst} : {self.types[dst]}) {attributes}"
        )
        return self

    def text(self):
        body = "\n".join(self.lines)
        function = f"func.func @k(%p: !pto.ptr<{self.element}>, %n: index) {{\n{body}\nreturn\n}}"
        return f'module attributes {{pto.target_arch = "{self.arch}"}} {{\n{function}\n}}'

    def cpp(self):
        return ptopass.compile(self.text(), level=3 if self.place else 2).cpp

    def refusal(self):
        with pytest.raises(ptopass.CompileError) as error:
            self.cpp()
        return str(error.value)

    def effects(self):
        module = ptopass.parse(self.text())
        return pto.effects_of(pto.ops_in(module)[-2], pto.arch_of(module))

    def extents(self, number):
        """The rows and columns that an access may touch, and those that it must write."""
        access = self.effects().accesses[number]
        return _measured(access.value, access.may), _measured(access.value, access.must)

    def argument(self, call, number):
        """The C++ type of an argument of the last such call."""
        cpp = self.cpp()
        name = re.findall(rf"\b{call}(?:<.*>)?\((.*)\);", cpp)[-1].split(", ")[number]
        alias = re.search(rf"(\w+) {name}[(;]", cpp)[1]
        return re.search(rf"using {alias} = (.*);", cpp)[1]


def _measured(tile, extent):
    if isinstance(extent, Window):
        return _number(extent.rows), _number(extent.cols)
    return {Part.NOTHING: None, Part.VALID: valid_of(tile)}.get(extent, (tile.type.rows, tile.type.cols))


def _number(size):
    if isinstance(size, int):
        return size
    if not isinstance(size, Dimension):
        combine = {"min": min, "max": max}.get(size.operator) or getattr(operator, size.operator)
        return combine(_number(size.left), _number(size.right))
    type = size.of.type
    return (valid_of(size.of) if isinstance(type, pto.TileType) else (prod(type.shape[:-1]), type.shape[-1]))[size.axis]


def load(tile, shape, strides, arch="a3", valid=None):
    k = Kernel(arch)
    return k.op("tload", k.view(shape, strides), k.tile(tile, valid))


def store(tile, shape, strides, arch="a3", valid=None):
    k = Kernel(arch)
    return k.op("tstore", k.tile(tile, valid), k.view(shape, strides))


def copy(src, dst, arch="a3", name="tmov", at=()):
    k = Kernel(arch)
    return k.op(name, k.tile(src), *at, k.tile(dst))


def product(m, k, n, arch="a3", compact="", attributes="", transposed=False, extracted=False):
    """Of tiles of 64x64. The left one may be filled by a transposing move, and the result be read by a window."""
    kernel = Kernel(arch)
    shapes = {"left:f16:64x64:NZ": (m, k), "right:f16:64x64:ZN": (k, n), "acc:f32:64x64:NZ": (m, n)}
    tiles = (kernel.tile(f"{spec}:?x?", valid, ", compact=1" * (spec[0] in compact)) for spec, valid in shapes.items())
    left, right, acc = tiles
    if transposed:
        kernel.op("tmov", kernel.tile("mat:f16:64x64:ZN"), left)
    kernel.op("tmatmul", left, right, acc, attributes=attributes)
    return kernel.op("textract", acc, 0, 0, kernel.tile("mat:f16:16x64")) if extracted else kernel


@pytest.mark.parametrize(
    ("kernel", "number", "may", "must"),
    [
        (load(f"{F}:ND:16x50", (16, 50), (64, 1)), 0, (16, 56), (16, 50)),
        (load(f"{F}:ND", (4, 64), (64, 1)), 0, (4, 64), (4, 64)),
        (load("f32:16x1:DN:3x1", (3, 1), (1, 1)), 0, (8, 1), (3, 1)),
        (load(f"mat:{F}", (3, 24), (64, 1)), 0, (3, 24), (3, 24)),
        (copy(f"{F}:ND:8x64", F), 0, (8, 64), (8, 64)),
        (copy(f"{F}:ND:8x20", F), 0, (8, 64), (8, 20)),
        (copy(F, f"{F}:ND:8x20"), 0, (8, 24), (8, 20)),
        (copy(F, f"{F}:ND:8x20", "a5"), 0, (8, 20), (8, 20)),
        (copy("mat:f16:64x64:NZ:16x64", "left:f16:64x64:NZ:16x64"), 0, (64, 64), (64, 64)),
        (copy("mat:f16:64x64:NZ:16x64", "left:f16:64x64:NZ:16x64", "a5"), 1, (64, 64), None),
        (copy("mat:f16:64x64", "right:f16:32x32:ZN:16x16", name="textract", at=(0, 0)), 1, (32, 32), None),
        (copy("mat:i8:64x64", "right:i8:64x64:ZN:64x32"), 0, (64, 64), None),
        (copy("acc:f32:32x32:NZ:4x16", "mat:f16:32x32:NZ:4x16"), 0, (32, 16), (32, 16)),
        (copy("acc:f32:32x32:NZ:4x16", "mat:f16:64x64", name="tinsert", at=(0, 0)), 0, (32, 16), (4, 16)),
        (product(16, 64, 64), 0, (64, 64), (16, 64)),
        (product(64, 64, 16, compact="r"), 0, (64, 16), (64, 16)),
    ],
)
def test_the_bytes_are_those_of_the_headers(kernel, number, may, must):
    assert kernel.extents(number) == (may, must)


def test_unit_flags_pin_a_product_and_its_store():
    k = Kernel()
    k.op("tstore", k.tile("acc:f32:16x64"), k.view((16, 64), (64, 1)), attributes="{stPhase = #pto<st_phase final>}")
    flagged = product(64, 64, 64, attributes="{accPhase = #pto<acc_phase final>}")
    assert k.effects().permits is flagged.effects().permits is Permit.NONE
    assert product(64, 64, 64).effects().permits is Permit.ALL


@pytest.mark.parametrize(
    ("kernel", "shape", "strides", "layout"),
    [
        (load("mat:f32:32x64", (1, 32, 1, 64), (9000, 640, 64, 1)), "32, 64", "640, 1", "ND"),
        (load("mat:f32:32x64", (2, 16, 64), (2048, 128, 1), "a5"), "32, 64", "128, 1", "ND"),
        (load("mat:f32:32x64", (32, 64), (1, 32), "a5"), "32, 64", "1, 32", "DN"),
        (load(f"{F}:DN", (16, 64), (None, None)), "16, 64", "-1, -1", "DN"),
        (load(F, (1024,), (1,)), "16, 64", "64, 1", "ND"),
        (load("f32:16x1:DN", (16,), (1,)), "16, 1", "1, 16", "DN"),
        (load(f"{F}:ND:8x24", (16, 64), (64, 1)), "8, 24", "64, 1", "ND"),
        (load(f"{F}:ND:?x?", (16, 64), (64, 1), valid=(16, None)), "16, -1", "64, 1", "ND"),
        (store(f"{F}:ND:?x?", (16, 64), (64, 1), valid=(None, 64)), "-1, 64", "64, 1", "ND"),
        (store(f"{F}:ND:?x?", (2, 8, 64), (512, 64, 1), valid=(None, 64)), "-1, 64", "64, 1", "ND"),
        (store(f"{F}:ND:0x64", (16, 64), (64, 1)), "-1, 64", "64, 1", "ND"),
        (store("acc:f32:32x64", (32, 1, 64), (640, 64, 1)), "32, 64", "640, 1", "ND"),
    ],
)
def test_a_view_is_described_as_the_header_reads_it(kernel, shape, strides, layout):
    type = kernel.argument(*(("TLOAD", 1) if "tload" in kernel.lines[-1] else ("TSTORE", 0)))
    assert re.search(rf"Shape<1, 1, 1, {shape}>, pto::Stride<.*, {strides}>, Layout::{layout}>", type), type


def in_windows(build):
    k = Kernel()
    build(k, lambda spec, shape: k.window(k.tile(spec), 0, 0, shape))
    return k


LEFT, RIGHT, ACC = "left:f16:32x32", "right:f16:32x32", "acc:f32:32x32"


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (load(F, (16, 64), (128, 2)), "each row to be adjacent"),
        (load(F, (16, 64), (1, None), "a5"), "the view has the layout dn"),
        (load(f"mat:{F}", (16, 64), (1, 16)), "each row to be adjacent"),
        (load(f"mat:{F}:ZN", (16, 64), (64, 1), "a5"), "each column to be adjacent"),
        (store("f32:8x1:DN", (8, 1), (4, 1)), "each column to be adjacent"),
        (store(f"acc:{F}", (16, 64), (1, 16), "a5"), "each row to be adjacent"),
        (load(f"{F}:NZ", (16, 64), (64, 1)), "a view with the layout nz"),
        (load("mat:f32:32x64", (2, 16, 64), (4096, 128, 1)), "evenly spaced"),
        (load(F, (32, 32), (64, 1)), "a 32x32 view with gaps"),
        (load(F, (16, 32), (64, 1), "a5"), "all 64 valid columns"),
        (load(F, (16, 64), (0, 1)), "only 0 apart"),
        (load(F, (16, 64), (1 << 30, 1)), "from 0 to 1073741823 elements apart"),
        (load(F, (16, 64), (-64, 1), "a5"), "elements apart, not -64"),
        (load(f"mat:{F}", (16, 64), (70000, 1)), "at most 65535 apart"),
        (load(f"mat:{F}:ND", (16, 64), (100, 1)), "multiples of 32 bytes"),
        (copy(F, f"{F}:NZ"), "cannot change the layout from ND to NZ"),
        (copy(F, f"{F}:DN", "a5"), "cannot change the layout from ND to DN"),
        (copy("f16:32x64:ND:16x64", "f16:32x64:NZ:16x64", "a5"), "packs the boxes of dst"),
        (copy(f"{F}:DN", "f32:8x8:DN", name="textract", at=(0, 0)), "two ND or two NZ tiles"),
        (copy(F, "f32:8x8", name="textract", at=(0, 4)), "indexCol to be a multiple of 8"),
        (copy("mat:f16:64x64", LEFT, "a5", "textract", (4, 0)), "indexRow to be a multiple of 16"),
        (copy("i8:8x32:ND:8x5", "i8:16x64", name="tinsert", at=(0, 0)), "even number of valid columns"),
        (copy("mat:f16:32x32:ND", LEFT), "needs it to be NZ or ZN"),
        (copy("mat:f16:1x256:NZ", "left:f16:1x256", "a5"), "only from a row-major tile of one row"),
        (copy("mat:f16:16x256", "left:f16:1x256", name="textract", at=(0, 0)), "only from a row-major tile"),
        (copy("mat:f32:32x32:ZN", "left:f32:16x8", name="textract", at=(0, 0)), "squares of 16x16"),
        (copy("mat:f32:1x8:ND", "bias:f32:1x8"), "a multiple of 64 bytes"),
        (copy(ACC, "f32:32x32"), "on A3 cannot copy from acc to vec"),
        (copy(ACC, "mat:f32:32x32"), "cannot convert f32 to f32"),
        (product(64, 32, 64, transposed=True), "boxes of lhs to be packed as 64x32"),
        (product(16, 64, 64, "a5", attributes="{accPhase = #pto<acc_phase final>}"), "boxes of lhs"),
        (product(16, 64, 64, "a5", compact="l", extracted=True), "boxes of dst to be packed as 16x64"),
        (
            in_windows(lambda k, w: k.op("tmatmul", k.tile(LEFT), w("right:f16:32x64", "32x32"), k.tile(ACC))),
            "boxes of rhs",
        ),
        (
            in_windows(lambda k, w: k.op("tmatmul", k.tile(LEFT), k.tile(RIGHT), w("acc:f32:64x32", "32x32"))),
            "boxes of dst",
        ),
        (in_windows(lambda k, w: k.op("tmov", k.tile("mat:f16:32x32"), w("right:f16:32x64", "32x32"))), "fills dst"),
        (in_windows(lambda k, w: k.op("tmov", w("acc:f32:64x32", "32x32"), k.tile("mat:f16:32x32"))), "every row"),
        (in_windows(lambda k, w: k.alias("treshape", w(F, "16x32"), "f32:1x512")), "cannot regroup a window"),
        (in_windows(lambda k, w: k.alias("treshape", w(F, "16x1"), "f32:16x1:DN")), "cannot regroup a window"),
        (in_windows(lambda k, w: k.alias("bitcast", w(F, "16x32"), "f16:16x32")), "cannot regroup a window"),
        (in_windows(lambda k, w: k.alias("treshape", k.tile("f32:1x16"), "f32:4x4")), "multiple of 32 bytes"),
        (
            in_windows(lambda k, w: k.window(k.tile("acc:f32:64x64:NZ:16x32", more=", compact=1"), 0, 16, "64x32")),
            "not compact",
        ),
    ],
)
def test_what_the_header_would_get_wrong_is_refused(kernel, message):
    assert message in kernel.refusal()


@pytest.mark.parametrize(
    ("name", "spec", "physical"),
    [
        ("bitcast", "i32:16x32", "int32_t, 16, 64, BLayout::RowMajor, 16, 32"),
        ("treshape", "f32:16x32:ND:16x32:padded", "float, 16, 64, BLayout::RowMajor, 16, 32"),
        ("treshape", "f16:16x64", "half, 16, 128, BLayout::RowMajor, 16, 64"),
        ("treshape", "f32:32x16:DN", "float, 64, 16, BLayout::ColMajor, 32, 16"),
    ],
)
def test_an_alias_of_a_window_keeps_its_pitch(name, spec, physical):
    element, shape = spec.split(":")[:2]
    k, (rows, cols) = Kernel(element=element), map(int, shape.split("x"))
    alias = k.alias(name, k.window(k.tile(F), 0, 32, "16x32"), spec)
    k.op("tload", k.view((rows, cols), (1, rows) if "DN" in spec else (cols, 1)), alias)
    assert physical in k.argument("TLOAD", 0)


def test_a_window_that_is_passed_to_a_callee_is_checked_there():
    whole, part, row = map(type_text, (F, "f32:16x32", "f32:1x512"))
    text = f"""
    func.func private @flatten(%x: {part}) {{
      %y = pto.treshape %x : {part} -> {row}
      pto.tabs ins(%y : {row}) outs(%y : {row})
      return
    }}
    func.func @k() {{
      %c0 = arith.constant 0 : index
      %x = pto.alloc_tile : {whole}
      %part = pto.subview %x[%c0, %c0] sizes [16, 32] : {whole} -> {part}
      func.call @flatten(%part) : ({part}) -> ()
      return
    }}"""
    with pytest.raises(ptopass.CompileError, match="cannot regroup a window"):
        ptopass.compile(text)


@pytest.mark.parametrize(
    ("kernel", "call"),
    [
        (in_windows(lambda k, w: k.op("tmov", w(F, "16x32"), k.tile("f32:16x32"))), r"TEXTRACT\(\w+_common, "),
        (in_windows(lambda k, w: k.op("tmov", k.tile("f32:16x32"), w(F, "16x32"))), r"TINSERT\(\w+, \w+_common, "),
        (in_windows(lambda k, w: k.op("tmov", w("mat:f16:64x32", "32x32"), k.tile(LEFT))), r"TEXTRACT\("),
        (copy(f"{F}:DN:8x64", f"{F}:DN:8x64"), r"TMOV\(\w+_flipped, \w+_flipped\)"),
        (copy(f"{F}:NZ", f"{F}:NZ", "a5"), r"TEXTRACT\("),
        (copy("mat:f16:32x16:ND", "left:f16:32x16"), r"TMOV\(\w+, \w+_boxed\)"),
        (copy(f"{F}:NZ", f"{F}:NZ"), r"TMOV\("),
    ],
)
def test_a_copy_that_tmov_would_get_wrong_takes_another_call(kernel, call):
    assert re.search(call, kernel.cpp())


def test_a_window_of_bytes_shows_a3_its_constant_width():
    k = Kernel()
    k.op("textract", k.tile("i8:16x64"), 0, 0, k.tile("i8:8x32:ND:?x?", (None, 26)))
    assert "RowMajor, -1, 26," in k.argument("TEXTRACT", 0)


@pytest.mark.parametrize("arch", ["a3", "a5"])
def test_factors_that_are_not_compact_are_multiplied_at_their_full_pitch(arch):
    kernel = product(None, 64, None, arch)
    assert re.search(r"Major, 64, -1,", kernel.argument("TMATMUL", 1))
    assert re.search(r"Major, -1, 64,", kernel.argument("TMATMUL", 2))
    assert "_full" not in product(None, 64, None, arch, compact="lra").cpp()


@pytest.mark.parametrize(
    ("kernel", "compact"),
    [
        (product(64, None, 64), [False, True, False]),
        (product(None, 32, 64), [True, True, False]),
        (product(None, 64, 64, "a5", compact="l"), [True, True, False]),
        (product(16, 64, 64, attributes="{accPhase = #pto<acc_phase final>}"), [True, False, False]),
        (product(None, 64, 64), [False, False, False]),
    ],
)
def test_a_tile_is_made_compact_where_a_wider_product_is_no_help(kernel, compact):
    assert ["CompactMode::Normal" in kernel.argument("TMATMUL", number) for number in range(3)] == compact


def placed_product(arch, m, k, compact="", reader=None, name="tmov", declare_again=False):
    """With addresses. The accumulator may be moved to a tile, and be added to under another declaration."""
    kernel = Kernel(arch)
    kernel.place = f"addr = {kernel.add('arith.constant 0 : i64', 'i64')}"
    shapes = {"left:f16:64x64:NZ": (m, k), "right:f16:64x64:ZN": (k, 64), "acc:f32:64x64:NZ": (m, 64)}
    specs = [(f"{spec}:?x?", valid, ", compact=1" * (spec[0] in compact)) for spec, valid in shapes.items()]
    left, right, acc = (kernel.tile(*spec) for spec in specs)
    kernel.op("tmov", kernel.tile("mat:f16:64x64"), left).op("tmatmul", left, right, acc)
    if declare_again:
        kernel.op("tmatmul.acc", acc := kernel.tile(*specs[2]), left, right, acc)
    return kernel.op(name, acc, *[0, 0] * (name != "tmov"), kernel.tile(reader)) if reader else kernel


MAT, VEC = "mat:f16:64x64", "f32:64x64"


@pytest.mark.parametrize(
    ("kernel", "packing"),
    [
        (placed_product("a3", 64, None), "left"),
        (placed_product("a3", None, None, declare_again=True), "left acc"),
        (placed_product("a3", None, 64, "l", MAT), "left widened"),
        (placed_product("a3", None, 64, "la", MAT), "left widened"),
        (placed_product("a5", None, 64, "a"), "widened"),
        (placed_product("a5", 16, 64, "", MAT), "widened"),
        (placed_product("a5", None, 64, "la", MAT), "widened"),
        (placed_product("a5", None, 64, "", VEC, declare_again=True), "left acc"),
        (placed_product("a5", None, 64, "", VEC, "tinsert"), "left acc"),
        (placed_product("a5", None, 64, "", VEC, "textract"), "widened"),
    ],
)
def test_a_product_and_the_reader_of_its_result_agree_on_the_pitch(kernel, packing):
    acc, left = (kernel.argument("TMATMUL", number) for number in range(2))
    found = {"left": "Normal" in left, "acc": "Normal" in acc, "widened": "Major, 64, -1," in left}
    assert [word for word in found if found[word]] == packing.split()


def test_an_accumulator_that_a_loop_passes_on_is_packed_for_its_reader():
    kernel = placed_product("a5", None, 64)
    left, right, acc = (name for name, type in kernel.types.items() if "?x?" in type)
    type = kernel.types["%inside"] = kernel.types["%sum"] = kernel.types[acc]
    bounds = "{} to %n step {}".format(*map(kernel.index, (0, 1)))
    kernel.lines.append(f"%sum = scf.for %i = {bounds} iter_args(%inside = {acc}) -> ({type}) {{")
    kernel.op("tmatmul.acc", "%inside", left, right, "%inside").lines.append(f"scf.yield %inside : {type} }}")
    kernel.op("tmov", "%sum", kernel.tile(VEC))
    assert all("Normal" in kernel.argument("TMATMUL", number) for number in range(2))
    assert "_full" not in kernel.cpp()


def test_a_tile_keeps_its_packing_if_another_declaration_reads_its_bytes():
    kernel = placed_product("a3", None, 64, "l")
    kernel.op("tstore", kernel.tile("acc:f32:64x64"), kernel.view((64, 64), (64, 1)))
    assert "Normal" not in kernel.argument("TMATMUL", 0)
    assert "Major, 64, -1," in kernel.argument("TMATMUL", 1)


def test_a_static_valid_extent_of_0_is_given_at_run_time():
    kernel = copy(f"{F}:ND:0x0", f"{F}:ND:0x0", name="tabs")
    assert "RowMajor, -1, -1," in kernel.argument("TABS", 0)
    assert "(0, 0);" in kernel.cpp()


def test_mx_scales_are_bound_to_their_tiles_before_they_are_filled():
    k = Kernel("a5")
    left, right = k.tile("left:f8E4M3FN:16x64"), k.tile("right:f8E4M3FN:64x32")
    scales = [k.tile(f"scaling:!pto.f8E8M0:{shape}") for shape in ("16x2:ZZ", "2x32:NN")]
    k.op("tmov", k.tile("mat:!pto.f8E8M0:16x2:ZZ"), scales[0])
    assert k.effects().permits is Permit.NONE
    k.op("tmov", k.tile("mat:!pto.f8E8M0:2x32:NN"), scales[1])
    k.op("tmatmul.mx", left, scales[0], right, scales[1], k.tile("acc:f32:16x32"))
    assert k.effects().permits is Permit.NONE
    cpp = k.cpp()
    lhs, lhs_scale, rhs, rhs_scale = re.search(r"TMATMUL_MX\(\w+, (.*)\);", cpp)[1].split(", ")
    for tile, scale in ((lhs, lhs_scale), (rhs, rhs_scale)):
        assert cpp.index(f"TASSIGN({scale}, GetScaleAddr({tile}.data()))") < cpp.index(f"TMOV({scale},")
