"""Ops that merge the columns of two tiles in turn, or split them again."""

from typing import Any

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.definition import Rule
from ptopass.dialects.pto.effects import Effects, somewhere_in
from ptopass.dialects.pto.ops import vector_rules as v
from ptopass.dialects.pto.ops.memory import physical_type_of, valid_of
from ptopass.dialects.pto.ops.vector_effects import vector_op
from ptopass.target import Arch


def _effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """The calls go by one tile's valid shape, and take the others to fit it (a5/TInterleave.hpp, TDeInterleave.hpp)."""
    if any(None in valid_of(tile) for tile in op.operands):
        return effects._replace(accesses=tuple(somewhere_in(each.value, each.role) for each in effects.accesses))
    return effects


def _have_one_type(op: Any, names: str) -> bool:
    return len({physical_type_of(tile) for name in names.split() for tile in op.op.group(name)}) == 1


def _rules(sources: str, destinations: str) -> list[Rule]:
    def shapes_fit(op: Any) -> bool:
        old, new = (
            [valid_of(t) for name in names.split() for t in op.op.group(name)] for names in (sources, destinations)
        )
        widths = [cols for _, cols in old] + [cols and cols * (3 - len(old)) for _, cols in new]
        return r.agree(*(rows for rows, _ in old + new)) and r.agree(*widths) and not any((w or 0) % 2 for w in widths)

    tiles = f"{sources} {destinations}"
    return [
        *(r.only_on(Arch.A5), r.in_space(tiles, "vec"), r.laid_out(tiles, "ND")),
        *(r.same_element(tiles), r.elements(tiles, r.ALL_NUMBERS)),
        v.in_context("its sources to have one type and pitch", lambda op: _have_one_type(op, sources)),
        v.in_context("its destinations to have one type and pitch", lambda op: _have_one_type(op, destinations)),
        v.in_context("an even number of valid columns in each source, and as many elements in the results", shapes_fit),
    ]


vector_op(
    "tinterleave",
    "Takes elements from the two sources in turn. The first half of each row goes to `dst0`, and the rest to `dst1`.",
    "src0 src1 dst0:write dst1:write",
    _effects,
    lambda op, arch, effects: effects._replace(clobbers=(op.src0, op.src1)),
    cpp="TINTERLEAVE($dst1, $dst0, $src1, $src0)",
    rules=lambda: _rules("src0 src1", "dst0 dst1"),
)
vector_op(
    "tdeinterleave",
    "Joins the rows of one or two sources. Even columns go to the first destination, and odd ones to the second.",
    "srcs... dsts...:write",
    _effects,
    forms=("ins($srcs... : *) outs($dsts... : *)",),
    cpp="TDEINTERLEAVE($dsts:backwards, $srcs:backwards)",
    rules=lambda: [
        r.needs("one or two sources and two destinations", lambda op: 1 <= len(op.op.srcs) <= len(op.op.dsts) == 2),
        *_rules("srcs", "dsts"),
    ],
)
