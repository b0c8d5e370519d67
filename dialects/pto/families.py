"""What the definitions of tile ops share: the usual call, scratch tiles, and the effects that operands hide."""

from collections.abc import Callable
from typing import Any

from xdsl.ir import Attribute, SSAValue

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import ENUMS, enum
from ptopass.dialects.pto.definition import OPS, Option, PtoOp, define
from ptopass.dialects.pto.effects import Effects, Role, exactly, somewhere_in
from ptopass.dialects.pto.extents import Extent, Part
from ptopass.dialects.pto.tiles import BLOCK_BYTES, TileType
from ptopass.target import Arch, Pipe, Space

Refinement = Callable[[Any, Arch, Effects], Effects]
Scratch = Callable[[Any, Arch], TileType | None]
_NEWER_DIVISIONS = " intrinsic=DEFAULT diff_compensation=HIGH_PRECISION" + "".join(
    f" precision_{ulp}ulp_ftz_{ftz}=HIGH_PRECISION" for ulp in (0, 1) for ftz in ("true", "false")
)


def tile_op(name: str, summary: str, signature: str, precision: str = "", **fields: Any) -> type[PtoOp]:
    """By default it runs on the vector pipe, and calls its name in capitals with `dst` first.

    `precision` names the enumeration of its `precisionType`.
    """
    if precision:
        kind, names = f"{precision}_precision", "default high_precision" + _NEWER_DIVISIONS * (precision == "div")
        cases = ENUMS.get(kind) or enum(kind, names, f"{precision.capitalize()}Algorithm::", str.upper)
        fields["options"] = (Option("precisionType", cases, "default"),)
    if "cpp" not in fields:
        sources = (word.partition(":")[0].rstrip("?") for word in signature.split())
        arguments = "".join(f", ${source}" for source in sources if source != "dst")
        fields["cpp"] = f"{name.upper()}{'<@precisionType?>' * bool(precision)}($dst{arguments})"
    fields.setdefault("pipe", Pipe.V)
    if "tmp?" in signature:
        own = fields["rules"]
        fields["rules"] = lambda: [*own(), r.full_precision("tmp")]
    return define(name, summary, signature, **fields)


def spelling(name: str, plain: str, signature: str) -> None:
    """Defines another name for an op, which `legalise` replaces."""
    op_class = OPS[f"pto.{plain}"]

    def lower(op: PtoOp) -> list[PtoOp]:
        operands = {operand.name: op.operand(operand.name) for operand in op.definition.operands}
        return [op_class.build(**operands, **op.properties)]

    options, rules = op_class.definition.options, op_class.definition.rules
    define(name, f"`{plain}`, as some frontends spell it.", signature, options=options, rules=rules, lower=lower)


def inner_flags(directions: str, ids: int = 1) -> tuple[tuple[Pipe, Pipe, int], ...]:
    """`V>S S>V`, with the first ids of each."""
    pairs = (direction.split(">") for direction in directions.split())
    return tuple((Pipe[source], Pipe[sink], id) for source, sink in pairs for id in range(ids))


SCALAR_STEPS = inner_flags("V>S S>V")


def scalar_steps_on_a3(op: PtoOp, arch: Arch, effects: Effects) -> Effects:
    """Part of the work is done on the scalar pipe, between two flags, so from outside it is a vector op."""
    return effects._replace(inner_flags=SCALAR_STEPS) if arch is Arch.A3 else effects


def ends_on_scalar_pipe(effects: Effects, flags: str = "V>S") -> Effects:
    """The scalar pipe writes the destination, and no flag follows."""
    return effects._replace(ends=(effects.pipe, Pipe.S), inner_flags=inner_flags(flags))


def with_access(effects: Effects, index: int, **changes: Any) -> Effects:
    accesses = list(effects.accesses)
    accesses[index] = accesses[index]._replace(**changes)
    return effects._replace(accesses=tuple(accesses))


def partly_written(effects: Effects) -> Effects:
    return with_access(effects, 0, may=Part.SHAPE, must=Part.NOTHING)


def touching(effects: Effects, index: int, extent: Extent) -> Effects:
    """That access reads, or writes, exactly these bytes."""
    accesses = list(effects.accesses)
    accesses[index] = exactly(accesses[index].value, accesses[index].role, extent)
    return effects._replace(accesses=tuple(accesses))


def overwriting(effects: Effects, *sources: SSAValue) -> Effects:
    """The call works in the memory of these sources."""
    accesses = (somewhere_in(a.value, Role.UPDATE) if a.value in sources else a for a in effects.accesses)
    return effects._replace(accesses=tuple(accesses))


def atomic_if_asked(op: PtoOp, arch: Arch, effects: Effects) -> Effects:
    return (
        with_access(effects, 0, role=Role.ATOMIC, must=Part.NOTHING)
        if op.option("atomicType") == "atomic_add"
        else effects
    )


def ceil_div(value: int, step: int) -> int:
    return -(-value // step)


def scratch_tile(element: Attribute, rows: int, cols: int) -> TileType:
    """With its rows padded to whole blocks."""
    tile = TileType(Space.VEC, element, 1, 1)
    per_block = BLOCK_BYTES * 8 // tile.element_bits
    return tile.replace(rows=rows, cols=ceil_div(cols, per_block) * per_block, valid_rows="all", valid_cols="all")


def scratch_like(tile: TileType) -> TileType:
    """Of the tile's shape, and of its valid shape as far as that is known."""
    return scratch_tile(tile.element, tile.rows, tile.cols).replace(
        valid_rows=tile.rows if tile.valid_rows is None else tile.valid_rows,
        valid_cols=tile.cols if tile.valid_cols is None else tile.valid_cols,
    )


def placeholder_on_a5(on_a3: Callable[[Any], TileType]) -> Scratch:
    """A5's call takes a scratch tile of the same elements, and does not use it."""
    return lambda op, arch: on_a3(op) if arch is Arch.A3 else scratch_tile(on_a3(op).element, 1, 1)
