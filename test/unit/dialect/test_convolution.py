"""Conv tiles: what a convolution computes, and what is refused."""

from pathlib import Path

import numpy as np
import pytest

import ptopass

KERNEL = (Path(__file__).parents[2] / "lit" / "emit" / "convolution.pto").read_text()


@pytest.mark.parametrize("arch", ["a3", "a5"])
def test_a_convolution_gives_numpys_sums(arch):
    random = np.random.default_rng(0)
    image, filters = (random.integers(-3, 4, shape).astype(np.float16) for shape in ((8, 8, 16), (3, 3, 16, 16)))
    text = KERNEL.replace("pad_value=0 : i32", "pad_value=2.000000e+00 : f32")
    result = ptopass.run(text, {"x": image, "w": filters, "y": np.zeros((64, 16), np.float32)}, arch=arch)
    padded = np.pad(image.astype(np.float32), ((1, 1), (1, 1), (0, 0)), constant_values=2)
    expected = sum(padded[h : h + 8, w : w + 8] @ filters[h, w].T for h in range(3) for w in range(3))
    assert np.array_equal(result.arrays["y"], expected.reshape(64, 16)) and not result.faults


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("filter_h=3", "filter_height=3", "has no field 'filter_height'"),
        ("filter_h=3", "filter_h=f(x)", r"cannot have filter_h=f\(x\)"),
        ("filter_h=3", "stride_h=256", "cannot have stride_h=256"),
        ("filter_h=3", "dst_stride=4", "only on A5"),
        ("buffer_size=2304", "buffer_size=16", "must cover the 2304 elements"),
        ("9x1x16x16xf16, buffer", "8x1x16x16xf16, buffer", "needs a view of the tile's shape"),
        ("ins(%xs : !x) outs(%image", "ins(%ws : !w) outs(%image", "needs a view of the tile's conv layout"),
        (
            "pto.set_fmatrix %image : !image",
            "pto.tabs ins(%image : !image) outs(%image : !image)",
            "cannot take a conv",
        ),
        ("pto.set_fmatrix %image : !image", "pto.tstore ins(%sum : !a) outs(%xs : !x)", "can only be cut"),
        ("%y: !pto.ptr<f32>", "%y: !pto.ptr<f32>, %given: !image", "must come straight from pto.alloc_tile"),
    ],
)
def test_refusals(old, new, message):
    with pytest.raises(ptopass.CompileError, match=message):
        ptopass.compile(KERNEL.replace(old, new))
