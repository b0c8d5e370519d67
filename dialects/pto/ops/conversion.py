"""Ops that change the element type: casts and quantisation."""

from typing import Any

from xdsl.dialects.builtin import i8

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import GroupAxisAttr, enum
from ptopass.dialects.pto.definition import Option, Rule
from ptopass.dialects.pto.effects import Effects
from ptopass.dialects.pto.families import ceil_div, overwriting, scalar_steps_on_a3, scratch_like, scratch_tile, tile_op
from ptopass.dialects.pto.ops.matrix import MX_GROUP
from ptopass.dialects.pto.rules import A3, A5, ALL_NUMBERS, FP4, FP8, LOW_PRECISION
from ptopass.dialects.pto.tiles import TileType
from ptopass.target import Arch

_ROUNDING = enum("round_mode", "NONE RINT ROUND FLOOR CEIL TRUNC ODD CAST_RINT=RINT", "RoundMode::CAST_", str)
_SATURATION = enum("saturation_mode", "ON OFF", "SaturationMode::", str)


def _wrapping_bytes(op: Any, arch: Arch) -> int:
    """The scratch in which A3 narrows a float to an integer without saturating; 0 for any other cast."""
    src, dst = op.type_of("src"), op.type_of("dst")
    narrow = {"f32": "i16", "f16": "i8 i16"}.get(src.dtype, "")
    if arch is A5 or op.option("satmode") == "ON" or not r.is_one_of(dst, narrow):
        return 0
    rows, cols = dst.valid_rows or dst.rows, dst.valid_cols or dst.cols
    if src.dtype == "f16":
        width = min(cols, 64)
        return max(32 * ceil_div(width, 8), (128 + 32 * ceil_div(width, 16)) * (dst.element_bits == 8))
    rest = min(cols, 63) if dst.valid_cols is None else cols % 64
    return int(max(256 * min(cols // 64, 255), rest and 4 * (min(rows, 255) - 1) * src.cols + 32 * ceil_div(rest, 8)))


def _cast_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    narrows = op.dst.type.element_bits <= op.src.type.element_bits and not r.is_one_of(op.src.type, FP4)
    in_library = op.tmp is None and _wrapping_bytes(op, arch) > 0
    return effects._replace(in_place=(op.src,) * narrows, library_scratch=in_library)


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


tile_op(
    "tcvt",
    "Converts each element to the type of `dst`.",
    "src tmp? dst",
    forms=("ins($src <<, $tmp>> {} : *) outs($dst : *)",),
    options=(Option("rmode", _ROUNDING, "CAST_RINT"), Option("satmode", _SATURATION, "OFF", aliases=("sat_mode",))),
    refine=_cast_effects,
    # Frontends that leave out satmode know nothing of the scratch tile, and get the library's own.
    scratch=lambda op, arch: (
        scratch_tile(i8, 1, size) if "satmode" in op.properties and (size := _wrapping_bytes(op, arch)) else None
    ),
    cpp="TCVT($dst, $src, $tmp, @rmode, @satmode)",
    rules=lambda: [
        *(r.in_space("src tmp dst", "vec"), r.row_major("tmp")),
        r.needs("src and dst to have the same shape", _same_room, contextual=True),
        r.needs("src and dst to have the same valid shape", _same_elements),
        r.elements("src dst", f"{ALL_NUMBERS} i64", LOW_PRECISION),
        r.when(
            "with 8-bit or 4-bit floats",
            lambda op: r.is_one_of(op.src, LOW_PRECISION) or r.is_one_of(op.dst, LOW_PRECISION),
            r.converts({"f32": f"{FP8} hif8", "f16": "hif8", "bf16": FP4, FP4: "bf16", f"{FP8} hif8": "f32"}),
        ),
        r.when(
            "with known valid extents",
            lambda op: None not in r.valid(op.dst),
            r.holds_bytes(
                "tmp", "what A3 needs to wrap a float into a narrow integer", lambda op: _wrapping_bytes(op.op, op.arch)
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


tile_op(
    "tquant",
    "`dst = round(src * fp + offset)` in 8 bits, with one `fp` and `offset` for each row. A3 destroys `src`.",
    "src fp:some offset?:some tmp? dst",
    forms=("ins($src, $fp <<, $offset>> : *) outs($dst <<, $tmp>> : *)",),
    options=(_QUANT_TYPE,),
    refine=lambda op, arch, effects: overwriting(effects, op.src) if arch is A3 else effects,
    scratch=lambda op, arch: scratch_like(op.src.type) if arch is A3 else None,
    cpp="TQUANT<@quant_type, ^dst, ^src, ^fp, ^tmp>($dst, $src, $fp, $tmp, $offset:address)",
    rules=lambda: [
        r.needs("quant_type INT8_SYM or INT8_ASYM", lambda op: op.option("quant_type").startswith("INT8")),
        r.needs(
            "an offset for INT8_ASYM, and none for INT8_SYM",
            lambda op: (op.offset is None) == (op.option("quant_type") == "INT8_SYM"),
        ),
        *(r.in_space("src fp offset tmp dst", "vec"), r.elements("src offset tmp", "f32"), r.elements("dst", "i8")),
        r.same_valid("src dst"),
        r.on(
            A3,
            r.needs("a tmp if src has a run-time valid shape", lambda op: op.tmp or None not in r.valid(op.src)),
            *(r.row_major("src tmp dst"), r.same_shape("src tmp"), r.same_valid("src tmp")),
            r.needs("fp and offset to be column-major, with one value for each row", _is_column_for),
        ),
    ],
)
tile_op(
    "tdequant",
    "`dst = (src - offset) * scale`, with one `scale` and `offset` for each row.",
    "src scale:some offset:some dst",
    refine=scalar_steps_on_a3,
    cpp="TDEQUANT<^dst, ^src, ^scale>($dst, $src, $scale, $offset)",
    rules=lambda: [
        *(
            r.in_space("src scale offset dst", "vec"),
            r.elements("src", "i8 i16"),
            r.elements("scale offset dst", "f32"),
        ),
        r.on(A3, r.row_major("src dst")),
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
        r.needs("16-bit elements for interleave", lambda op: op.src.element_bits == 16 or not op.option("interleave")),
        r.when(
            "along axis1",
            lambda op: not _by_columns(op),
            r.needs(
                "src and dst to have rows of one length",
                lambda op: _logical(op.dst, (1, op.dst.cols))[1] == op.src.cols,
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
    cpp=_mx_cpp,
    rules=_mx_rules,
)
