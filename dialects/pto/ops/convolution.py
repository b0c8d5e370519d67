"""Images and filters in L1, and the unfolding of an image into the left factor of a product.

ptoas gives such a tile a type of its own. It is read as a plain tile of 32-byte rows, and each op that takes it is told
its shape, layout and configuration (`syntax/conv_tiles.py`).
"""

import re
from functools import lru_cache
from math import prod
from typing import Any

from ptopass.diagnostics import error_at
from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import ConvLayoutAttr, VerbatimAttr, enum
from ptopass.dialects.pto.definition import OPS, Option, PtoOp, Rule, define
from ptopass.dialects.pto.effects import Effects, Role, somewhere_in
from ptopass.dialects.pto.ops.scalars import observable
from ptopass.dialects.pto.queries import arch_of
from ptopass.dialects.pto.reaching import last_before
from ptopass.dialects.pto.rules import A3, A5
from ptopass.dialects.pto.views import extents_of, root_of
from ptopass.target import Arch, Pipe, Space

_DEFAULTS = {
    **dict.fromkeys(("fmap_h", "fmap_w", "channel_size", "repeat_stride", "repeat_mode", "pad_value"), "0"),
    **dict.fromkeys(("filter_h", "filter_w", "dilation_h", "dilation_w", "stride_h", "stride_w", "repeat_time"), "1"),
    **{"pad_list": "0x0x0x0", "dst_stride": "0", "dst_mposition": "0", "transpose": "false"},
}
_SPELLINGS = {
    "pad_list": r"\d{1,3}(x\d{1,3}){3}",
    "pad_value": r"-?\d{1,10}(\.\d*(e[-+]?\d+)?)?",
    "transpose": "true|false",
}
_BYTES = ("dilation", "stride", "repeat_time", "repeat_mode", "pad_list")
"""The fields that reach the chip in 8 bits (TImg2col.hpp). The other numbers have 16."""
_CONVERTED_ON_A5 = "nhwc>nc1hwc0 nchw>nc1hwc0 nchw>fractal_z ncdhw>fractal_z_3d ncdhw>ndc1hwc0"
_MODES = enum("fmatrix_mode", "a_auto b_auto a_manual b_manual", "SetFmatrixMode::FMATRIX_", str.upper, dotted=True)
_MODE = Option("fmatrixMode", _MODES, "a_manual")


class ConvolutionOp(PtoOp):
    """`-O2` leaves its function alone: other copies into L0 overwrite the registers that it sets or relies on."""

    @property
    def config(self) -> dict[str, str]:
        """The text of each field. Raises ValueError."""
        return _config(self.option("config"))

    @property
    def settings(self) -> dict[str, str]:
        """The fields that differ from those of a new `ConvTile` (common/pto_tile.hpp)."""
        return {key: text for key, text in self.config.items() if text != _DEFAULTS[key]}


@lru_cache(maxsize=256)
def _config(text: str | None) -> dict[str, str]:
    fields = dict(_DEFAULTS)
    head, _, body = "".join((text or "#pto.conv_tile_config<>").split()).partition("<")
    if head != "#pto.conv_tile_config":
        raise ValueError("needs config to be a #pto.conv_tile_config")
    for key, _, value in (field.partition(":")[0].partition("=") for field in body[:-1].split(",") if field):
        if key not in fields:
            raise ValueError(f"has no field '{key[:40]}' in its config")
        fits = re.fullmatch(_SPELLINGS.get(key, r"\d{1,5}"), value, re.ASCII)
        if fits and key not in ("pad_value", "transpose"):
            fits = fits if max(map(int, value.split("x"))) < (256 if key.startswith(_BYTES) else 65536) else None
        if not fits:
            raise ValueError(f"cannot have {key}={value[:40]} in its config")
        fields[key] = value
    return fields


def _check_config(op: Any) -> str | None:
    try:
        config = op.op.config
    except ValueError as error:
        return str(error)
    if any(not int(config[f"{key}_{axis}"]) for key in ("filter", "dilation", "stride") for axis in "hw"):
        return "needs a positive filter, dilation and stride"
    has_more = int(config["dst_stride"]) or int(config["dst_mposition"])
    return "has dst_stride and dst_mposition only on A5" if has_more and op.arch is A3 else None


def _image_rules(name: str, layouts: str) -> list[Rule]:
    def fits(op: Any) -> bool:
        shape, tile = op.option("shape"), getattr(op, name)
        ranks = (4, 5) if op.option("conv_layout").startswith("fractal") else (5,)
        return len(shape) in ranks and min(shape) > 0 and prod(shape) <= tile.rows * tile.cols

    return [
        r.in_space(name, "mat"),
        r.needs(f"{name} to be a conv tile laid out {layouts}", lambda op: op.option("conv_layout") in layouts.split()),
        r.needs(f"a shape of 5 extents, or 4 for a filter, that fits {name}", fits),
        Rule("a config whose fields fit the chip's registers", _check_config),
    ]


def _conv_op(name: str, summary: str, signature: str, *options: Option, **fields: Any) -> None:
    geometry = (Option("shape", tuple, required=True), Option("conv_layout", ConvLayoutAttr, required=True))
    options = (*geometry, Option("config", VerbatimAttr), *options)
    define(name, summary, signature, ConvolutionOp, options=options, **fields)


def _load_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """The call goes by the tile's shape, whatever the view's is (TLoad.hpp)."""
    whole = root_of(op.src)
    return effects._replace(accesses=(*effects.accesses, somewhere_in(getattr(whole.owner, "ptr", whole), Role.READ)))


def _layouts_match(op: Any) -> bool:
    old, new = op.src.layout, op.option("conv_layout")
    if op.arch is A5 and f"{old}>{new}" in _CONVERTED_ON_A5.split():
        return True
    return bool(old == new and (op.arch is A3 or new in ("nc1hwc0", "fractal_z")))


def _has_tiles_shape(op: Any) -> bool:
    shape, extents = op.option("shape"), [1] * 5 + [*extents_of(op.op.src)]
    return op.src.layout != op.option("conv_layout") or all(map(r.agree, extents[-len(shape) :], shape))


def _restore_fmatrix(op: Any) -> list[PtoOp] | None:
    """A3's copies into left set the register `a` for themselves, and those into right `b` (textract_common.hpp)."""
    register, _, mode = op.option("fmatrixMode").partition("_")
    if mode == "auto" or arch_of(op) is not A3:
        return None
    space = Space.LEFT if register == "a" else Space.RIGHT

    def sets(other: Any) -> bool:
        if other.name not in ("pto.set_fmatrix", "pto.timg2col"):
            return False
        return bool(other.option("fmatrixMode") == f"{register}_{'auto' if other.name == op.name else 'manual'}")

    def overwrites(other: Any) -> bool:
        copies = other.name in ("pto.tmov", "pto.textract") and other.dst.type.space is space
        return bool(copies or other.name == "func.call")

    copy = next(filter(overwrites, last_before(op, lambda other: sets(other) or overwrites(other))), None)
    setters: list[Any] = last_before(op, sets)
    if copy is None or not setters:
        return None
    if len({tuple(each.config[key] for key in ("fmap_h", "fmap_w", "pad_list")) for each in setters}) > 1:
        message = f"{op.name} relies on one of several settings of the image's size, which another op may overwrite"
        raise error_at(op, message, [("repeat pto.set_fmatrix after this one", copy)])
    named = {key: op.option(key) for key in ("shape", "conv_layout", "fmatrixMode")}
    return [OPS["pto.set_fmatrix"].build(src=op.src, config=setters[0].option("config"), **named), op.clone()]


_conv_op(
    "tload.conv",
    "`tload` into a conv tile. A5 also converts from nhwc, nchw and ncdhw.",
    "src:view dst:some",
    pipe=Pipe.MTE2,
    refine=_load_effects,
    cpp="TLOAD($dst:conv, $src)",
    rules=lambda: [
        *_image_rules("dst", "nc1hwc0 ndc1hwc0 fractal_z fractal_z_3d"),
        *(r.same_width("src dst"), r.elements("dst", r.ALL_NUMBERS, r.FP8)),
        r.needs("a view of the tile's conv layout, or of one that the chip converts to it", _layouts_match),
        r.needs("a view of the tile's shape, if it has the tile's layout", _has_tiles_shape, contextual=True),
    ],
)
_conv_op(
    "textract.conv",
    "`textract` from a conv tile of filters into a right tile.",
    "src:whole indexRow:index indexCol:index dst:some",
    pipe=Pipe.MTE1,
    cpp="TEXTRACT($dst, $src:conv, $indexRow:uint16_t, $indexCol:uint16_t)",
    rules=lambda: [
        *_image_rules("src", "fractal_z fractal_z_3d"),
        *(r.in_space("dst", "right"), r.laid_out("dst", "ZN"), r.same_element("src dst")),
        *(r.elements("dst", "i8 f16 bf16 f32", "i16 i32"), r.in_range("indexRow", 0), r.in_range("indexCol", 0)),
    ],
)
_conv_op(
    "timg2col",
    "Unfolds an image: a row for each place of the filter from `posM` on, and a column for each tap from `posK` on.",
    "dst:some src:whole posM?:index posK?:index",
    _MODE,
    forms=("$dst, $src <<, pos_m = $posM>> <<, pos_k = $posK>> {} : ^dst, ^src",),
    pipe=Pipe.MTE1,
    lower=_restore_fmatrix,
    cpp=lambda op, arch: (
        "TIMG2COL<^dst, ^src:conv, @fmatrixMode>($dst, $src:conv, "
        f"{'$posM:uint16_t' if op.posM else '0'}, {'$posK:uint16_t' if op.posK else '0'})"
    ),
    rules=lambda: [
        *_image_rules("src", "nc1hwc0 ndc1hwc0"),
        *(r.in_space("dst", "left"), r.laid_out("dst", "ZZ NZ"), r.same_element("src dst")),
        r.elements("dst", "i8 f16 bf16 f32", "i16 i32"),
        *(r.in_range("posM", 0, 65535), r.in_range("posK", 0, 65535)),
    ],
)
for _name, _call, _what in (
    ("set_fmatrix", "SETFMATRIX", "size and padding"),
    ("set_img2col_rpt", "SET_IMG2COL_RPT", "repeats"),
    ("set_img2col_padding", "SET_IMG2COL_PADDING", "pad value"),
):
    _conv_op(
        _name,
        f"Gives the chip an image's {_what}, for `timg2col` in a manual mode.",
        "src:none",
        _MODE,
        forms=("$src {} : *",),
        pipe=Pipe.S,
        refine=observable,
        cpp=f"{_call}<^src:conv, @fmatrixMode>($src:conv)",
        rules=lambda: [
            *_image_rules("src", "nc1hwc0 ndc1hwc0 fractal_z fractal_z_3d"),
            r.needs("a manual fmatrixMode", lambda op: op.option("fmatrixMode").endswith("manual")),
        ],
    )
