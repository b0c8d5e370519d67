"""Ops that change the element type: casts and quantisation."""

from typing import Any

from xdsl.dialects.builtin import i8

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import GroupAxisAttr, enum
from ptopass.dialects.pto.definition import Option, Rule
from ptopass.dialects.pto.effects import Effects, Permit
from ptopass.dialects.pto.extents import Part
from ptopass.dialects.pto.families import (
    ceil_div,
    overwriting,
    scalar_steps_on_a3,
    scratch_like,
    scratch_tile,
    tile_op,
    with_access,
)
from ptopass.dialects.pto.ops import vector_rules as v
from ptopass.dialects.pto.ops.matrix_scales import MX_GROUP
from ptopass.dialects.pto.ops.memory import physical_type_of, valid_of
from ptopass.dialects.pto.ops.vector_effects import (
    REPEAT_BYTES,
    follows_dst,
    is_window,
    per_repeat,
    row_bytes,
    vector_op,
    writes_in_steps,
)
from ptopass.dialects.pto.ops.vector_operands import by_rows
from ptopass.dialects.pto.rules import A3, A5, FP4, FP8
from ptopass.dialects.pto.tiles import TileType
from ptopass.target import Arch

_ROUNDING = enum("round_mode", "NONE RINT ROUND FLOOR CEIL TRUNC ODD CAST_RINT=RINT", "RoundMode::CAST_", str)
_SATURATION = enum("saturation_mode", "ON OFF", "SaturationMode::", str)
_CASTS = {
    A3: {
        "f32": "f16 bf16 f32 i16 i32 i64",
        "f16": "f32 i8 ui8 i16 i32",
        "bf16": "f32 i32",
        "i8 ui8": "f16",
        "i16": "f16 f32",
        "i32": "f16 f32 i16 i64",
        "i64": "f32 i32",
    },
    A5: {
        "f32": f"f16 bf16 f32 i16 i32 i64 {FP8} hif8",
        "f16": "f32 i8 ui8 i16 i32 hif8",
        "bf16": f"f16 f32 i32 {FP4}",
        "i8": "f16 i16 i32",
        "ui8": "f16 ui16",
        "i16": "f16 f32 ui8 i32 ui32",
        "i32": "f32 ui8 i16 ui16 i64",
        "ui32": "ui8 i16 ui16",
        "i64": "f32 i32",
        f"{FP8} hif8": "f32",
        FP4: "bf16",
    },
}
"""For any other pair a2a3/TCvt.hpp does nothing, and a5/TCvt.hpp does not build."""


def _wrapping_bytes(op: Any, arch: Arch) -> int:
    """The scratch in which A3 narrows a float to an integer without saturating; 0 for any other cast."""
    src, dst = physical_type_of(op.src), op.dst.type
    narrow = {"f32": "i16", "f16": "i8 i16"}.get(src.dtype, "")
    if arch is A5 or op.option("satmode") == "ON" or dst.dtype not in narrow.split():
        return 0
    if not src.row_major:
        src, dst = (scratch_tile(tile.element, tile.cols, tile.rows) for tile in (src, dst))
    rows, cols = dst.valid_rows or dst.rows, dst.valid_cols or dst.cols
    if src.dtype == "f16":
        width = min(cols, 64)
        return max(32 * ceil_div(width, 8), (128 + 32 * ceil_div(width, 16)) * (dst.element_bits == 8))
    rest = min(cols, 63) if dst.valid_cols is None else cols % 64
    return int(max(256 * min(cols // 64, 255), rest and 4 * (min(rows, 255) - 1) * src.cols + 32 * ceil_div(rest, 8)))


def _cast_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    src, dst = op.src.type, op.dst.type
    if r.is_one_of(dst, FP4):
        # Unless all columns are valid, it starts by zeroing whole rows (a5/TCvt.hpp).
        return effects if v.is_dense(src) and v.is_dense(dst) else with_access(effects, 0, may=Part.WHOLE)
    if r.is_one_of(src, FP4):
        return effects
    effects = follows_dst(op, arch, effects)
    if dst.element_bits > src.element_bits:
        return effects._replace(clobbers=(op.src,) * _outruns_source(op))
    if arch is A5 or dst.element_bits == src.element_bits:
        return effects._replace(in_place=(op.src,))
    return _narrowing_effects(op, effects)


def _outruns_source(op: Any) -> bool:
    """Whether a widening cast in place writes over later rows of the source, several repeats before it reads them."""
    src, dst, (rows, cols) = physical_type_of(op.src), op.dst.type, valid_of(op.dst)
    size = (cols or 0) * dst.element_bits // 8
    return bool(src.layout == "ND" and (rows or 0) > 1 and size > max(row_bytes(src), REPEAT_BYTES))


def _narrowing_effects(op: Any, effects: Effects) -> Effects:
    """A3 converts the whole repeats of all rows, and only then their tails (a2a3/TCvt.hpp)."""
    src, dst, (rows, cols) = physical_type_of(op.src), physical_type_of(op.dst), valid_of(op.dst)
    if not dst.row_major:
        return effects
    step = per_repeat(src)
    has_one_part = dst.cols <= step if cols is None else cols < step or not cols % step
    if has_one_part or (dst.rows if rows is None else rows) <= 1:
        return effects._replace(in_place=(op.src,))
    if rows is None or cols is None:
        return effects
    head, size, pitch = cols - cols % step, src.element_bits // 8, row_bytes(dst)
    tails = ((row * row_bytes(src) + head * size, (cols - head) * size) for row in range(rows))
    hit = any(
        row < rows and row * pitch < start + length and start < row * pitch + head * dst.element_bits // 8
        for start, length in tails
        for row in (start // pitch, start // pitch + 1)
    )
    return effects._replace(clobbers=(op.src,) * hit)


def _cast_rule(arch: Arch) -> Rule:
    return r.on(arch, r.converts(_CASTS[arch], exact=True))


def _logical(tile: TileType, extents: tuple[int | None, int | None]) -> list[int | None]:
    """In 4-bit elements, where the tile packs two along its rows or columns."""
    packed = int(tile.row_major) if r.is_one_of(tile, FP4) else None
    return [extent and extent * (1 + (dim == packed)) for dim, extent in enumerate(extents)]


def _same_elements(op: Any) -> bool:
    return all(map(r.agree, *(_logical(tile, r.valid(tile)) for tile in (op.src, op.dst))))


def _same_room(op: Any) -> bool:
    """A window's C++ tile has its parent's shape, so there only the valid shapes matter."""
    shapes = (_logical(tile, (tile.rows, tile.cols)) for tile in (op.src, op.dst))
    return all(map(r.agree, *shapes)) or any(
        getattr(v.owner, "name", "") == "pto.subview" for v in (op.op.src, op.op.dst)
    )


vector_op(
    "tcvt",
    "Converts each element to the type of `dst`.",
    "src tmp? dst",
    _cast_effects,
    forms=("ins($src <<, $tmp>> {} : *) outs($dst : *)",),
    options=(Option("rmode", _ROUNDING, "CAST_RINT"), Option("satmode", _SATURATION, "OFF", aliases=("sat_mode",))),
    # Frontends that leave out satmode know nothing of the scratch tile, and get the cast that needs none.
    scratch=lambda op, arch: (
        scratch_tile(i8, 1, size) if "satmode" in op.properties and (size := _wrapping_bytes(op, arch)) else None
    ),
    cpp=by_rows("TCVT($dst, $src, $tmp, @rmode, @satmode)", dense_on=(A5,)),
    rules=lambda: [
        *(r.in_space("src tmp dst", "vec"), r.row_major("tmp")),
        r.needs("src and dst to have the same shape", _same_room, contextual=True),
        r.needs("src and dst to have the same valid shape", _same_elements),
        *(_cast_rule(A3), _cast_rule(A5), v.one_layout("src dst")),
        r.when(
            "with known valid extents",
            lambda op: op.tmp and None not in r.valid(op.dst),
            v.scratch_holds(
                "what A3 needs to wrap a float into a narrow integer", lambda op: _wrapping_bytes(op.op, op.arch)
            ),
        ),
    ],
)

_QUANT_TYPE = Option(
    "quant_type", enum("quant_type", "INT8_SYM INT8_ASYM MXFP8 MXFP4_E2M1", "QuantType::", str), required=True
)


def _is_column_for(op: Any) -> bool:
    columns = (tile for _, tile in op.each("fp offset"))
    return all(
        not t.row_major and r.agree(t.valid_cols, 1) and r.agree(t.valid_rows, op.dst.valid_rows) for t in columns
    )


def _quantisation_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """A3 scales `src` where it lies, and then keeps f16 values in its first bytes (a2a3/TQuant.hpp)."""
    effects = follows_dst(op, arch, effects)
    if arch is A5:
        return effects
    effects = overwriting(effects, op.src)._replace(permits=Permit.ALL & ~Permit.REPEAT)
    return with_access(effects, 1, may=Part.WHOLE) if is_window(op.src) else effects


def _same_type(first: str, second: str) -> Rule:
    """The call has one template parameter for both."""
    return v.in_context(
        f"{first} and {second} to have the same type",
        lambda op: getattr(op, second) is None or v.physical(op, first) == v.physical(op, second),
    )


def _holds_spread_scales(op: Any) -> bool:
    """They are spread over `tmp`, which has the shape of `src`."""
    return bool(op.src.nbytes >= ceil_div(min(op.src.valid_rows or 1, 256), 8) * REPEAT_BYTES)


def _has_adjacent_scales(op: Any) -> bool:
    """a5/TQuant.hpp ignores their pitch."""
    return not op.fp.row_major or op.fp.rows == 1 or v.largest(op, "dst")[0] <= 1


def _has_sign_of_scheme(op: Any) -> bool:
    return bool(op.dst.dtype == ("i8" if op.option("quant_type") == "INT8_SYM" else "ui8"))


vector_op(
    "tquant",
    "`dst = round(src * fp + offset)` in 8 bits, with one `fp` and `offset` for each row. A3 destroys `src`.",
    "src fp:some offset?:some tmp? dst",
    _quantisation_effects,
    forms=("ins($src, $fp <<, $offset>> : *) outs($dst <<, $tmp>> : *)",),
    options=(_QUANT_TYPE,),
    scratch=lambda op, arch: scratch_like(op.src.type) if arch is A3 else None,
    cpp="TQUANT<@quant_type, ^dst, ^src, ^fp, ^tmp>($dst, $src, $fp, $tmp, $offset:address)",
    rules=lambda: [
        r.needs("quant_type INT8_SYM or INT8_ASYM", lambda op: op.option("quant_type").startswith("INT8")),
        r.needs(
            "an offset for INT8_ASYM, and none for INT8_SYM",
            lambda op: (op.offset is None) == (op.option("quant_type") == "INT8_SYM"),
        ),
        *(r.in_space("src fp offset tmp dst", "vec"), r.elements("src offset tmp", "f32"), r.elements("dst", "i8")),
        r.needs("dst of i8 for INT8_SYM, and of ui8 for INT8_ASYM", _has_sign_of_scheme),
        *(r.same_valid("src dst"), r.laid_out("src dst", "ND"), _same_type("fp", "offset")),
        r.on(A5, v.in_context("the values of fp to be adjacent, in a column or a row", _has_adjacent_scales)),
        r.on(
            A3,
            r.needs("a tmp if src has a run-time valid shape", lambda op: op.tmp or None not in r.valid(op.src)),
            *(r.row_major("tmp"), r.same_shape("src tmp"), r.same_valid("src tmp")),
            v.in_context("src not to be a window of some columns", lambda op: not is_window(op.op.src)),
            r.needs("src to have 32 bytes for each of a multiple of 8 rows", _holds_spread_scales),
            r.needs("fp and offset to be column-major, with one value for each row", _is_column_for),
        ),
    ],
)


def _dequantisation_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """A5 stores each repeat of a row under the mask of the first (a5/TDeQuant.hpp)."""
    step = per_repeat(op.dst.type)
    is_short = (valid_of(op.dst)[1] or op.dst.type.cols) <= step
    return effects if arch is A3 or is_short else writes_in_steps(effects, step)


def _holds_whole_repeats(op: Any) -> bool:
    cols, step = v.largest(op, "dst")[1], per_repeat(op.dst)
    return bool(cols <= step or ceil_div(cols, step) * step <= op.dst.cols)


vector_op(
    "tdequant",
    "`dst = (src - offset) * scale`, with one `scale` and `offset` for each row.",
    "src scale:some offset:some dst",
    *(follows_dst, scalar_steps_on_a3, _dequantisation_effects),
    cpp="TDEQUANT<^dst, ^src, ^scale>($dst, $src, $scale, $offset)",
    rules=lambda: [
        *(r.in_space("src scale offset dst", "vec"), r.elements("src", "i8 i16"), v.signed("src")),
        *(r.elements("scale offset dst", "f32"), r.laid_out("src dst", "ND"), _same_type("scale", "offset")),
        v.in_context(
            "scale to have a row for each valid row of dst", lambda op: r.at_least(op.scale.rows, v.known(op, "dst")[0])
        ),
        r.on(A5, v.in_context("dst to have room for its valid columns in multiples of 64", _holds_whole_repeats)),
    ],
)


def _mx_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """The call zeroes the padding of a 16-bit source."""
    src = op.src.type
    return effects if src.element_bits == 32 or src.valid_cols == src.cols else overwriting(effects, op.src)


def _mx_cpp(op: Any, arch: Arch) -> str:
    arguments = "($dst, $src, $exp:address, $max:address, $scaling:address, $exp_zz:address)"
    if op.exp_zz:
        return f"TQUANT<@quant_type, @storeMode, ^dst, ^src, ^exp, ^max, ^scaling>{arguments}"
    format = "Fp8E4M3" if op.option("quant_type") == "MXFP8" else "Fp4E2M1"
    return f"TQUANT<@grpAxis, MxQuantAlg::{op.option('quantScaleAlg').capitalize()}Mx{format}, @interleave?>{arguments}"


def _by_columns(op: Any) -> bool:
    return bool(op.option("grpAxis") == "axis0")


def _has_value_per_group(name: str) -> Rule:
    def test(op: Any) -> bool:
        rows, cols, shape = op.src.valid_rows, op.src.valid_cols, r.valid(getattr(op, name))
        if name == "exp" and op.option("interleave"):
            return bool(rows % 64 == 0 == op.src.rows % 64 and shape == (rows // 64, 2 * cols))
        if _by_columns(op):
            return shape == (rows // MX_GROUP, cols) and getattr(op, name).cols == op.src.cols
        dense = name == "exp" or shape[0] == 1 or shape[1] == getattr(op, name).cols
        return dense and shape in ((rows, cols // MX_GROUP), (1, rows * cols // MX_GROUP))

    return r.needs(f"{name} to have one valid element for each group, without gaps", test)


def _flat_scaling_bytes(op: Any) -> int:
    """Scales are stored in whole vectors; the unrolled loop for large f32 tiles stores each twice."""
    src = op.src
    groups, size = src.valid_rows * src.valid_cols // MX_GROUP, src.rows * src.cols
    unrolled = src.element_bits == 32 and size > 1024 and size % 256 == 0 == src.valid_rows * src.cols % 256
    return ceil_div(groups * (1 + unrolled) * src.element_bits // 8, 256) * 256


def _interleaved_fits(op: Any) -> bool:
    return bool((op.exp.rows, op.exp.cols) == (op.src.rows // 64, ceil_div(2 * op.src.cols, 32) * 32))


def _has_one_pitch(op: Any) -> bool:
    return bool(_logical(op.dst, (1, op.dst.cols))[1] == op.src.cols)


def _mx_rules() -> list[Rule]:
    tiles = "src dst exp max scaling exp_zz"

    def of_type(name: str) -> r.Test:
        return lambda op: op.option("quant_type") == name

    return [
        *(r.only_on(A5), r.in_space(tiles, "vec"), r.laid_out(tiles, "ND")),
        r.needs("quant_type MXFP8 or MXFP4_E2M1", lambda op: op.option("quant_type").startswith("MX")),
        r.needs("grpAxis axis0 for interleave", lambda op: _by_columns(op) or not op.option("interleave")),
        r.needs("exp_zz and storeMode together", lambda op: (op.exp_zz is None) == (op.option("storeMode") is None)),
        r.needs(
            "axis1 and ocp for exp_zz",
            lambda op: op.exp_zz is None or (not _by_columns(op) and op.option("quantScaleAlg") == "ocp"),
        ),
        *(r.elements("src", "f16 bf16 f32"), r.same_element("src max scaling"), r.elements("exp exp_zz", "i8 f8E8M0")),
        r.when("for MXFP8", of_type("MXFP8"), r.elements("dst", "i8 f8E4M3")),
        r.when("for MXFP4_E2M1", of_type("MXFP4_E2M1"), r.elements("dst", "f4E2M1x2"), r.elements("src", "f16 bf16")),
        r.needs("known valid shapes", lambda op: all(None not in r.valid(tile) for _, tile in op.each(tiles))),
        *(r.not_empty("src"), r.needs("src and dst to have the same valid shape", _same_elements)),
        r.needs(
            f"the valid extent of src along grpAxis to be a multiple of {MX_GROUP}",
            lambda op: (op.src.valid_rows if _by_columns(op) else op.src.valid_cols) % MX_GROUP == 0,
        ),
        *map(_has_value_per_group, ("max", "scaling", "exp")),
        r.needs(
            "exp_zz to have as many valid elements as exp",
            lambda op: len({tile.valid_rows * tile.valid_cols for _, tile in op.each("exp exp_zz")}) == 1,
        ),
        r.when(
            "with interleave",
            lambda op: op.option("interleave"),
            r.elements("src", "f16 bf16"),
            r.needs("exp to have a row for each 64 of src, twice as long", _interleaved_fits),
        ),
        r.when(
            "along axis1 or for fp4",
            lambda op: not _by_columns(op) or op.dst.dtype == "f4E2M1x2",
            r.needs("src and dst to have rows of one length", _has_one_pitch),
        ),
        r.when(
            "along axis0 from f16 to fp4",
            lambda op: _by_columns(op) and (op.src.dtype, op.dst.dtype) == ("f16", "f4E2M1x2"),
            r.needs("a multiple of 64 columns", lambda op: op.src.cols % 64 == 0),
        ),
        r.when(
            "along axis1",
            lambda op: not _by_columns(op),
            r.needs(
                "exp to have one row if just one is valid", lambda op: (op.exp.rows == 1) == (op.exp.valid_rows == 1)
            ),
            r.when(
                "from 16-bit elements",
                lambda op: op.src.element_bits == 16,
                r.needs("ocp, and exp in one row", lambda op: (op.option("quantScaleAlg"), op.exp.rows) == ("ocp", 1)),
            ),
            r.when(
                "with exp in one row",
                lambda op: op.exp.rows == 1,
                r.needs("all columns of src to be valid", lambda op: op.src.valid_cols == op.src.cols),
                r.holds_bytes("scaling", "whole vectors of scales", _flat_scaling_bytes),
            ),
        ),
    ]


tile_op(
    "tquant.mx",
    "Quantises to fp8 or fp4 with a shared exponent for each 32 elements.",
    "src dst:some exp:write:some max:write:some scaling:write:some exp_zz?:write:some",
    options=(
        _QUANT_TYPE,
        Option("quantScaleAlg", enum("quant_scale_alg", "ocp nv"), "ocp"),
        Option("storeMode", enum("vec_store_mode", "nd nz", "VecStoreMode::", str.upper)),
        Option("grpAxis", GroupAxisAttr, "axis1"),
        Option("interleave", bool, False),
    ),
    refine=_mx_effects,
    # The call overwrites the control register, which later casts and divisions go by (a5/TQuant.hpp).
    permits=Permit.RELOCATE,
    cpp=_mx_cpp,
    rules=_mx_rules,
)
