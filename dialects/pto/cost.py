"""What an op costs in the model of `target.costs`."""

from collections.abc import Sequence
from math import isqrt
from typing import Any, NamedTuple

from xdsl.ir import Operation

from ptopass.dialects.pto.effects import Effects, Role
from ptopass.dialects.pto.ops.fifo import PopOp, TransferOp, fifo_of
from ptopass.target import Arch, Pipe, Space, costs
from ptopass.target.costs import REPEAT_BYTES, Case, Cost

_OPERAND_BOX_BYTES, _RESULT_BOX_BYTES = 512, 1024


def _named(mnemonics: str) -> frozenset[str]:
    return frozenset(f"pto.{mnemonic}" for mnemonic in mnemonics.split())


BANK_BOUND = _named("tadd tsub tmul tmax tmin")
"""On A3 these are twice as fast if their operands lie in different banks."""
_ONE_SOURCE = _named("tadds tsubs tmuls tmaxs tmins tabs tneg texpands tmov")
_DIVISIONS = _named("tdiv tdivs trecip trowexpanddiv tcolexpanddiv")
_ROW_BY_ROW = _named("trowsum trowmax")


class Volume(NamedTuple):
    """The bytes of one access, as contiguous runs of one length."""

    run: int
    runs: int = 1
    address: int | None = None

    @property
    def nbytes(self) -> int:
        return self.run * self.runs


def cost_of(op: Operation, arch: Arch, effects: Effects, volumes: Sequence[Volume], case: Case) -> Cost:
    """`volumes` goes with `effects.accesses`. A scalar load is taken to hit the cache."""
    operands: list[tuple[Any, Volume]] = [
        (access.value.type, volume)
        for access, volume in zip(effects.accesses, volumes, strict=False)
        if access.role is not Role.SCRATCH
    ]
    pipe = effects.pipe
    if pipe is Pipe.S or pipe is Pipe.ALL or not operands:
        words = max((volume.nbytes // 4 for type, volume in operands if type.space is not Space.GM), default=1)
        return costs.scalar(operands[0][0].space if operands and not effects.remote else None, max(words, 1))
    if isinstance(op, TransferOp):
        return _fifo(op, pipe, *operands[0], case)
    if pipe is Pipe.V:
        return _vector(op.name, arch, [volume for _, volume in operands])
    if pipe is Pipe.M:
        return _matmul(operands)
    nbytes = min(volume.nbytes for _, volume in operands[:2])
    rows = max((volume.runs for type, volume in operands[:2] if type.space is Space.GM), default=0)
    return costs.transfer(case, pipe, operands[min(1, len(operands) - 1)][0].space, operands[0][0].space, nbytes, rows)


def _fifo(op: TransferOp, pipe: Pipe, type: Any, volume: Volume, case: Case) -> Cost:
    """A push copies its tile, and so does a pop from a ring in global memory. The rest only wait or signal."""
    in_gm = fifo_of(op).in_gm
    if type.space is Space.GM or not (op.produces or (in_gm and isinstance(op, PopOp))):
        return costs.scalar(None)
    return costs.transfer(case, pipe, type.space, type.space, volume.nbytes, rows=in_gm)


def _vector(name: str, arch: Arch, volumes: Sequence[Volume]) -> Cost:
    repeats = max(-(-volume.run // REPEAT_BYTES) * volume.runs for volume in volumes)
    addresses = [volume.address for volume in volumes if volume.address is not None]
    apart = name in BANK_BOUND and arch is Arch.A3 and len(addresses) == 3 and costs.in_different_banks(*addresses)
    per_repeat = 1 if apart or name in _ONE_SOURCE else 4 if name in _DIVISIONS else 2
    more = 33 * name.startswith("pto.trow") + (7 * volumes[0].nbytes // 4 if name in _ROW_BY_ROW else 0)
    return costs.vector(repeats, per_repeat, more)


def _matmul(operands: Sequence[tuple[Any, Volume]]) -> Cost:
    """The three tiles have m*n, m*k and k*n boxes, which gives k."""
    of_space = {type.space: (type, volume) for type, volume in reversed(operands)}
    (left, of_left), (_, of_right) = (of_space.get(space, operands[0]) for space in (Space.LEFT, Space.RIGHT))
    boxes = -(-operands[0][1].nbytes // _RESULT_BOX_BYTES)
    product = -(-of_left.nbytes // _OPERAND_BOX_BYTES) * -(-of_right.nbytes // _OPERAND_BOX_BYTES)
    depth = isqrt(product // max(boxes, 1))
    return costs.matmul(16 * boxes, 16, depth * 256 // left.element_bits, left.element_bits)
