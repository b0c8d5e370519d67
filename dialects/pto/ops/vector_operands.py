"""Gives a call its operands under the types for which it works."""

from collections.abc import Callable
from typing import Any

from ptopass.dialects.pto.definition import PtoOp
from ptopass.dialects.pto.ops.memory import BitcastOp, physical_type_of
from ptopass.dialects.pto.ops.vector_effects import MASK_ELEMENT
from ptopass.dialects.pto.ops.vector_rules import is_dense
from ptopass.dialects.pto.queries import arch_of
from ptopass.dialects.pto.tiles import TileType
from ptopass.target import Arch


def by_rows(call: str, dense_on: tuple[Arch, ...] = (Arch.A3, Arch.A5)) -> Callable[[Any, Arch], str]:
    """The call steps from row to row, so it gets column-major tiles as the row-major ones with the same bytes.

    On the chips in `dense_on`, it takes tiles whose valid elements are adjacent as one run.
    """

    def cpp(op: Any, arch: Arch) -> str:
        if op.dst.type.layout != "DN":
            return call
        names = [name for name in ("dst", "src", "scalar") if isinstance(op.type_of(name), TileType)]
        if arch in dense_on and all(is_dense(physical_type_of(op.operand(name))) for name in names):
            return call
        flipped = call
        for name in names:
            flipped = flipped.replace(f"${name}", f"${name}:flipped")
        return flipped

    return cpp


def with_unsigned_mask(name: str) -> Callable[[Any], list[PtoOp] | None]:
    """A3 writes a mask only through a pointer to `uint8_t` (a2a3/TCmps.hpp, TPrelu.hpp)."""

    def lower(op: Any) -> list[PtoOp] | None:
        mask = op.operand(name)
        if mask is None or mask.type.dtype != "i8" or arch_of(op) is not Arch.A3:
            return None
        cast, copy = BitcastOp(mask, mask.type.replace(element=MASK_ELEMENT)), op.clone()
        copy.set_operand(name, cast.result)
        return [cast, copy]

    return lower
