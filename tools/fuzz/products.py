"""Products whose operands no plain transfer fills: those with MX scales, and convolutions."""

from __future__ import annotations

from contextlib import nullcontext
from math import prod
from typing import TYPE_CHECKING

from episode import Episode
from tiles import DrawnTile, Form
from variants import Shaping

from ptopass.target import Space

if TYPE_CHECKING:
    from cube import CubeGenerator

_FP8, _SCALE = "f8E4M3FN", "!pto.f8E8M0"
_GROUP, _BYTES_PER_SCALE = 32, 16
_SIDE, _CHANNELS = 8, 16
"""Of an image."""


def scaled_product(generator: CubeGenerator) -> None:
    """An MX product, of which the right factor may stay while a loop loads the left ones."""
    out, pick = generator.out, generator.pick
    name, rows = pick(("tmatmul", 16), ("tmatmul", 64), ("tgemv", 1))
    depth, cols = 1024 if rows == 1 else pick(64, 128), 32
    episode, is_bound = Episode(generator, Shaping("f32", rows, cols), 0), generator.chance(0.5)

    def factor(form: Form, scales: Form, layout: str) -> list[DrawnTile]:
        tile = episode.fill(episode.new(form))
        episode.tops[Space.SCALING] = tile.reach[0][0] // _BYTES_PER_SCALE
        staged, scale = episode.new(scales._replace(space=Space.MAT)), episode.new(scales)
        view = _view(generator, _SCALE, (scales.rows, scales.cols), "?x?", f" {{layout = #pto.layout<{layout}>}}")
        corner = [out.index(0)] * 2
        generator.op("tload", [generator.part(view, _SCALE, corner, scales.rows, scales.cols)], staged)
        if is_bound:
            generator.op("tget_scale_addr", [tile], scale)
        generator.op("tmov", [staged], scale)
        return [tile, scale]

    with generator.scope():
        groups = depth // _GROUP
        right = factor(
            Form(Space.RIGHT, _FP8, depth, cols, "ZN"), Form(Space.SCALING, _SCALE, groups, cols, "NN"), "mx_b_nn"
        )
        with (
            generator.loop(*generator.bounds()) if len(generator.loops) < 3 and generator.chance(0.7) else nullcontext()
        ):
            layouts = ("ND", "mx_a_nd") if rows == 1 else ("ZZ", "mx_a_zz")
            left = factor(
                Form(Space.LEFT, _FP8, rows, depth, "NZ"),
                Form(Space.SCALING, _SCALE, rows, groups, layouts[0]),
                layouts[1],
            )
            total = episode.new(Form(Space.ACC, "f32", max(rows, 16), cols, "NZ"), rows)
            if generator.chance(0.3):
                bias = episode.fill(episode.new(Form(Space.BIAS, "f32", 1, cols)))
                generator.op(f"{name}.mx.bias", [*left, *right, bias], total)
            else:
                generator.op(f"{name}.mx", [*left, *right], total)
            if generator.chance(0.4):
                generator.op(f"{name}.mx.acc", [total, *left, *right], total)
            generator.store(total)


def convolution(generator: CubeGenerator) -> None:
    """Of one padded image, a few places of the filter at a time."""
    out, taps, rows = generator.out, generator.pick(1, 3), generator.pick(16, 32)
    episode, depth = Episode(generator, Shaping("f32", rows, _CHANNELS), 0), taps * taps * _CHANNELS

    def loaded(shape: tuple[int, ...], layout: str, address: int, config: str = "") -> tuple[str, str]:
        extents, layout = "x".join(map(str, shape)), f"#pto.conv_layout<{layout}>"
        type, place = f"!pto.conv_tile_buf<mat, {extents}xf16, layout={layout}>", out.index(address, "i64")
        tile = out.define("conv", f"pto.alloc_tile{f' addr = {place}' * generator.placed}{config} : {type}"), type
        view = _view(generator, "f16", shape, extents, layout=f", {layout}")
        generator.op("tload", [(view, f"!pto.tensor_view<{extents}xf16, {layout}>")], tile)
        return tile

    with generator.scope():
        fields = f"fmap_h={_SIDE}, fmap_w={_SIDE}, channel_size={_CHANNELS}, filter_h={taps}, filter_w={taps}"
        config = f" {{config = #pto.conv_tile_config<{fields}, pad_list={'x'.join(str(taps // 2) * 4)}>}}"
        image = loaded((1, 1, _SIDE, _SIDE, _CHANNELS), "nc1hwc0", 0, config)
        filters = loaded((1, taps * taps, 1, 16, _CHANNELS), "fractal_z", 2 * _SIDE * _SIDE * _CHANNELS)
        zero, right = (out.index(0), "index"), episode.new(Form(Space.RIGHT, "f16", depth, 16, "ZN"))
        generator.op("textract", [filters, zero, zero], right)
        for setter in ("fmatrix", "img2col_rpt", "img2col_padding"):
            out.line(f"pto.set_{setter} {image[0]} : {image[1]}")
        with generator.loop(0, _SIDE * _SIDE // rows) as loop:
            left, first = episode.new(Form(Space.LEFT, "f16", rows, depth, "ZZ")), out.arith("muli", loop.counter, rows)
            out.line(f"pto.timg2col {left.name}, {image[0]}, pos_m = {first} : {left.type}, {image[1]}")
            generator.op("tmatmul", [left, right], total := episode.new(Form(Space.ACC, "f32", rows, 16, "NZ")))
            generator.store(total)


def _view(
    generator: CubeGenerator, element: str, shape: tuple[int, ...], extents: str, attributes: str = "", layout: str = ""
) -> str:
    """A dense one, somewhere in an input."""
    out, plain = generator.out, "!pto.ptr<f16>"
    start = out.arith("muli", generator.position(), 256)
    pointer = out.define("moved", f"pto.addptr %{generator.pick('a', 'b')}, {start} : {plain} -> {plain}")
    if element != "f16":
        pointer = out.define("cast", f"pto.castptr {pointer} : {plain} -> !pto.ptr<{element}>")
    strides = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    sizes, steps = (", ".join(map(out.index, values)) for values in (shape, strides))
    type = f"!pto.tensor_view<{extents}x{element}{layout}>"
    return out.define(
        "view", f"pto.make_tensor_view {pointer}, shape = [{sizes}], strides = [{steps}]{attributes} : {type}"
    )
