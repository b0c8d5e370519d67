"""Executes a sample of `op_samples.py`, with each operand in a memory of its own."""

from math import prod

import numpy as np
from op_samples import samples
from xdsl.context import Context

from ptopass.dialects import pto
from ptopass.dialects.pto.values import DTYPES, VALUES, GlobalData, OpCall, Storage, TileData, encode
from ptopass.passes.legalise import Legalise
from ptopass.syntax import parse

MARGIN = 512
_INDICES = ("idx", "indices", "indexes", "src0Idx", "src1Idx")


def _contents(name, dtype, count, random):
    if name == "offsets":
        return (32 * random.integers(0, 16, count)).astype(DTYPES[dtype])
    if dtype == "ui64":  # Quantisation parameters: a factor of 1/2, 1 or 2, and a sign.
        return (random.integers(126, 129, count) << 23 | 1 << 46).astype(np.uint64)
    if dtype == "f8E8M0" or dtype.endswith("x2"):
        return random.integers(125, 130, count).astype(np.uint8)
    if "f" not in dtype:
        return random.integers(1, 16 if name in _INDICES else 9, count).astype(DTYPES[dtype])
    return encode(random.uniform(0.25, 4, count), dtype)


def operand(value, seed=0):
    type, name = value.type, pto.name_of(value) or ""
    if not isinstance(type, pto.MemoryType):
        if (constant := getattr(getattr(value.owner, "value", None), "value", None)) is not None:
            return constant.data
        return {"index": 0, "i64": 127 << 23 | 1 << 46}.get(str(type), 1.5 if "f" in str(type) else 3)
    size, is_tile = type.element_bits // 8, isinstance(type, pto.TileType)
    count = (type.nbytes // size if is_tile else prod(type.shape)) + 2 * MARGIN // size
    random = np.random.default_rng([seed, *name.encode()])
    storage = Storage(name, _contents(name, type.dtype, count, random).view(np.uint8))
    if is_tile:
        return TileData(storage, MARGIN, type, type.valid_rows, type.valid_cols)
    return GlobalData(storage, MARGIN, type.dtype, type.shape, (type.shape[1] * size, size))


class SampleRun:
    """The ops that a sample is legalised to, and their operands by name."""

    def __init__(self, sample):
        module = parse((samples(sample)[0] if isinstance(sample, str) else sample).text())
        Legalise().apply(Context(), module)
        self.arch = pto.arch_of(module)
        self.ops = [op for op in pto.ops_in(module) if op.name in VALUES]
        self.data = {value: operand(value) for op in self.ops for value in op.operands}

    def __getitem__(self, name):
        return self.data[self.ops[-1].operand(name)]

    def __call__(self, **given):
        """Takes numbers for scalars, matrices to put in memory first, and descriptors. Gives the destination."""
        for name, value in given.items():
            if isinstance(value, list | np.ndarray):
                self[name].write(np.array(value, DTYPES[self[name].dtype], ndmin=2))
            else:
                self.data[self.ops[-1].operand(name)] = value
        for op in self.ops:
            self.result = OpCall(op, self.arch)(*(self.data[value] for value in op.operands))
        return (self["dst"] if self.ops[-1].operand("dst") else self["mem"]).read()
