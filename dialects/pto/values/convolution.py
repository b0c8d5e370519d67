"""Values of the ops on conv tiles, whose plain tiles hold the image or the filters in rows of one block."""

from math import prod

import numpy as np

from ptopass.diagnostics import error_at
from ptopass.dialects.pto.ops.convolution import ConvolutionOp
from ptopass.dialects.pto.values.calls import OpCall, computes
from ptopass.dialects.pto.values.formats import scalar
from ptopass.dialects.pto.values.memory import BOX_LINES, round_up


@computes("tload.conv")
def _load(call: OpCall) -> None:
    if call.op.type_of("src").layout != call.conv_layout:
        raise error_at(call.op, "a load that converts the layout of an image cannot be run")
    call.dst.write(call.src.read().reshape(-1, call.dst.cols).view(call.dst.read(0, 0).dtype))


@computes("textract.conv")
def _extract(call: OpCall) -> None:
    """The filters are a matrix of K rows and N columns, with a block of K for each column in turn."""
    dst, block = call.dst, call.src.cols
    width = prod(call.shape[1:3]) if len(call.shape) == 4 else call.shape[3]
    filters = (
        call.src.read(prod(call.shape) // block, block).reshape(-1, width, block).swapaxes(1, 2).reshape(-1, width)
    )
    rows, cols = round_up(dst.rows, block), round_up(dst.cols, BOX_LINES)
    dst.packed(rows, cols).write(filters[call.indexRow :, call.indexCol :][:rows, :cols])


@computes("timg2col")
def _unfold(call: OpCall) -> None:
    """Columns count blocks of channels, then the filter's rows and columns, then channels within the block.

    In a manual mode the registers are taken to have been set from this same image.
    """
    assert isinstance(call.op, ConvolutionOp)
    config, dst, block = call.op.config, call.dst, call.src.cols
    if (config["transpose"], config["repeat_time"], config["dst_mposition"]) != ("false", "1", "0"):
        raise error_at(call.op, "a pto.timg2col that transposes, repeats or starts at a later row cannot be run")
    left, right, top, _ = map(int, config["pad_list"].split("x"))
    pixels, cols = call.src.read(), round_up(dst.cols, block)
    place, tap = np.arange(dst.rows)[:, None] + (call.posM or 0), np.arange(cols)[None, :] + (call.posK or 0)
    (height, width), (taps_down, taps_across), stride, dilation = (
        [int(config[f"{key}_{axis}"]) for axis in "hw"] for key in ("fmap", "filter", "stride", "dilation")
    )
    places = max((width + left + right - dilation[1] * (taps_across - 1) - 1) // stride[1] + 1, 1)
    plane, within = divmod(tap // block, taps_down * taps_across)
    row = place // places * stride[0] + within // taps_across * dilation[0] - top
    col = place % places * stride[1] + within % taps_across * dilation[1] - left
    inside = (row >= 0) & (row < height) & (col >= 0) & (col < width)
    found = pixels[np.clip((plane * height + row) * width + col, 0, len(pixels) - 1), tap % block]
    dst.packed(dst.rows, cols).write(np.where(inside, found, scalar(float(config["pad_value"]), dst.dtype)))
