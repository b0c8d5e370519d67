"""Values of the ops that make, pad, join or transpose tiles."""

import numpy as np

from ptopass.dialects.pto.tiles import Pad
from ptopass.dialects.pto.values.calls import OpCall, computes
from ptopass.dialects.pto.values.formats import DTYPES, padding, scalar
from ptopass.dialects.pto.values.memory import REPEAT_BYTES, round_up
from ptopass.dialects.pto.values.storage import Array
from ptopass.target import Space

_WORD = 0xFFFFFFFF
_LANES = REPEAT_BYTES // 4


@computes("texpands")
def _fill(call: OpCall) -> None:
    dst = call.dst
    shape = (dst.type.rows, dst.type.cols) if dst.type.space is Space.MAT else (dst.rows, dst.cols)
    dst.fill(scalar(call.scalar, dst.dtype), *shape)


@computes("tci")
def _count(call: OpCall) -> None:
    steps = np.arange(call.dst.cols) * (-1 if call.descending else 1)
    call.dst.flat().write((call.start + steps).astype(DTYPES[call.dst.dtype])[None])


@computes("ttri")
def _triangle(call: OpCall) -> None:
    dst = call.dst
    above = np.arange(dst.cols) - np.arange(dst.rows)[:, None]
    dst.write((above >= call.diagonal if call.upperOrLower else above <= call.diagonal).astype(DTYPES[dst.dtype]))


def _philox(counter: list[Array], key: list[int], rounds: int) -> list[Array]:
    for _ in range(rounds):
        first, second = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        counter = [second >> 32 ^ counter[1] ^ key[0], second & _WORD, first >> 32 ^ counter[3] ^ key[1], first & _WORD]
        key = [key[0] + 0x9E3779B9 & _WORD, key[1] + 0xBB67AE85 & _WORD]
    return counter


@computes("trandom")
def _random(call: OpCall) -> None:
    """Philox 4x32. A row's last vector moves the counter on by its columns modulo 64 (a5/TRandom.hpp)."""
    dst = call.dst
    if dst.is_empty:
        return
    draws = round_up(dst.cols, 4 * _LANES) // 4
    per_row = draws - _LANES + (dst.cols - 1) % _LANES + 1
    carry, counter = (np.arange(dst.rows)[:, None] * per_row + np.arange(draws)).astype(np.uint64), []
    for number in range(4):
        carry = carry + (getattr(call, f"counter{number}") & _WORD)
        counter.append(carry & _WORD)
        carry = carry >> 32
    words = _philox(counter, [call.key0 & _WORD, call.key1 & _WORD], call.rounds)
    dst.write(np.stack(words, -1).reshape(dst.rows, -1)[:, : dst.cols].astype(np.uint32))


@computes("tfillpad")
def _pad(call: OpCall) -> None:
    """It pads to the end of each row, and down to the valid rows of dst. In mat it only zeroes whole blocks."""
    src, dst, type = call.src, call.dst, call.dst.type
    if type.space is Space.MAT:
        value, rows, cols, bottom = padding(Pad.Zero, dst.dtype), dst.rows, round_up(dst.cols, dst.per_block), type.rows
    elif dst.is_empty:
        return
    else:
        value, rows, cols, bottom = padding(type.pad, dst.dtype), src.rows, src.cols, dst.rows
        rows = rows if call.on_a3 else min(rows, bottom)
        if not call.inPlace:
            dst.write(src.read(rows, cols))
    dst.fill(value, rows, type.cols - cols, 0, cols)
    dst.fill(value, bottom - rows, type.cols, rows, 0)


@computes("tconcat")
def _concatenate(call: OpCall) -> None:
    dst = call.dst
    dst.write(call.src0.read(dst.rows))
    dst.write(call.src1.read(dst.rows), 0, call.src0.cols)


@computes("tconcatidx")
def _concatenate_rows(call: OpCall) -> None:
    """Each length is given in bytes of the index type."""
    dst = call.dst
    lengths = [(tile.read(dst.rows, 1)[:, 0] // tile.size).tolist() for tile in (call.src0Idx, call.src1Idx)]
    for row, (first, second) in enumerate(zip(*lengths, strict=True)):
        first = min(first & _WORD, dst.cols)
        dst.write(call.src0.read(1, first, row), row)
        dst.write(call.src1.read(1, min(second & _WORD, dst.cols - first), row), row, first)


@computes("ttrans")
def _transpose(call: OpCall) -> None:
    call.dst.write(call.src.read().T)


@computes("tinterleave")
def _interleave(call: OpCall) -> None:
    rows, cols = call.dst0.rows, call.dst0.cols
    if not call.dst0.is_empty:
        merged = np.stack([call.src0.read(rows, cols), call.src1.read(rows, cols)], axis=2).reshape(rows, 2 * cols)
        call.dst0.write(merged[:, :cols])
        call.dst1.write(merged[:, cols:])


@computes("tdeinterleave")
def _deinterleave(call: OpCall) -> None:
    leader = call.dsts[0] if len(call.srcs) == 2 else call.srcs[0]
    if not leader.is_empty:
        joined = np.hstack([source.read(leader.rows, leader.cols // 2 * 2) for source in call.srcs])
        for parity, dst in enumerate(call.dsts):
            dst.write(joined[:, parity::2])
