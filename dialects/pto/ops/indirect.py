"""Loads and stores of global memory by a tile of indices."""

from typing import Any

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import enum
from ptopass.dialects.pto.definition import Option, Rule
from ptopass.dialects.pto.effects import Effects, Role
from ptopass.dialects.pto.families import SCALAR_STEPS, inner_flags, tile_op, with_access
from ptopass.dialects.pto.rules import A3, A5, ALL_NUMBERS, FP8
from ptopass.dialects.pto.tiles import TileType
from ptopass.dialects.pto.views import layout_of
from ptopass.target import Arch, Pipe, Space

_COALESCE = enum("coalesce", "row elem", "Coalesce::")


def _on_pipes(effects: Effects, pipes: tuple[Pipe, ...], flags: str) -> Effects:
    return effects._replace(starts=pipes, ends=pipes, inner_flags=inner_flags(flags))


def _on_a5(tile: TileType, effects: Effects) -> Effects:
    """A single element is moved by the scalar pipe."""
    if r.agree(tile.valid_rows, 1) and r.agree(tile.valid_cols, 1):
        return effects._replace(ends=(Pipe.V, Pipe.S), inner_flags=SCALAR_STEPS)
    return effects


def _gather_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    if op.dst.type.space is Space.MAT:
        return _on_pipes(effects, (Pipe.MTE2, Pipe.S), "S>MTE2")
    if arch is A5:
        return _on_a5(op.dst.type, effects)
    by_element = op.option("coalesce") == "elem"
    pipes, effects = (Pipe.S,) if by_element else (Pipe.MTE2, Pipe.S), effects._replace(cached=by_element)
    return _on_pipes(effects, pipes, "V>S S>V MTE2>S S>MTE2 MTE3>S S>MTE3 MTE2>V MTE2>MTE3")


def _scatter_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    if op.option("scatterAtomicOp") != "none":
        effects = with_access(effects, 0, role=Role.UPDATE)
    if arch is A5:
        return _on_a5(op.src.type, effects)
    by_element = op.option("coalesce") == "elem"
    pipes, effects = (Pipe.S,) if by_element else (Pipe.MTE3, Pipe.S), effects._replace(cached=by_element)
    return _on_pipes(effects, pipes, "V>S S>V MTE2>S S>MTE2 MTE3>S S>MTE3 MTE3>V MTE3>MTE2")


def _shared_rules(data: str) -> list[Rule]:
    return [
        *(r.elements(data, ALL_NUMBERS, f"{FP8} hif8"), r.same_element(f"mem {data}"), r.elements("idx", "i32")),
        r.needs("mem to be a view with the layout nd", lambda op: layout_of(op.op.mem) == "nd", contextual=True),
    ]


def _vector_rules(data: str) -> list[Rule]:
    def fits(op: Any) -> bool:
        (rows, cols), (down, across) = r.valid(getattr(op, data)), r.valid(op.idx)
        as_row = op.idx.row_major and r.agree(down or None, 1) and r.agree(across, rows)
        as_column = r.agree(down, rows) and r.agree(across or None, 1)
        each = r.agree(down, rows) and r.agree(across, cols)
        forms = {"row": as_row or (as_column and not op.idx.row_major), "elem": each}
        return bool(forms.get(op.option("coalesce"), each or (as_column and op.idx.row_major)))

    return [
        r.needs("idx to be a tile", lambda op: isinstance(op.idx, TileType)),
        *(r.in_space(f"{data} idx", "vec"), r.laid_out(data, "ND"), r.laid_out("idx", "ND DN")),
        r.needs(f"an index for each row of {data}, or with coalesce elem for each element", fits),
    ]


def _modes(op: Any, names: list[str]) -> str:
    """The template arguments, as far as the last that the op gives."""
    given = [
        index + 1 for index, name in enumerate(names) if op.option(name) != op.definition.option_named[name].default
    ]
    return ", ".join(f"@{name}" for name in names[: max(given, default=0)])


tile_op(
    "mgather",
    "Loads the rows or elements of `mem` that `idx` names.",
    "mem:view:some idx:memory:some dst:some scratch?:view:scratch",
    options=(
        Option("coalesce", _COALESCE, required=True),
        Option("gatherOob", enum("gather_oob", "undefined clamp wrap zero", "GatherOOB::"), "undefined"),
    ),
    pipe=lambda op, arch: Pipe.MTE2 if op.dst.type.space is Space.MAT else Pipe.V,
    scratch_on_a5=True,
    refine=_gather_effects,
    cpp="MGATHER<@coalesce, @gatherOob?>($dst, $mem, $idx, $scratch)",
    rules=lambda: [
        r.when(
            "into mat",
            lambda op: op.dst.space is Space.MAT,
            r.needs("idx to be a view of global memory, not a tile", lambda op: not isinstance(op.idx, TileType)),
            *(r.laid_out("dst", "NZ"), r.needs("dst with fractal=512", lambda op: op.dst.fractal == 512)),
            r.needs(
                "scratch for coalesce elem, and only then",
                lambda op: (op.scratch is None) == (op.option("coalesce") == "row"),
            ),
            r.same_element("scratch dst"),
        ),
        r.when(
            "outside mat",
            lambda op: op.dst.space is not Space.MAT,
            r.needs("no scratch", lambda op: op.scratch is None),
            *_vector_rules("dst"),
        ),
        *_shared_rules("dst"),
    ],
)

_SCATTER_MODES = ["coalesce", "scatterAtomicOp", "scatterOob", "scatterConflict"]
tile_op(
    "mscatter",
    "Stores the rows or elements of `src` at the places in `mem` that `idx` names.",
    "src idx:some mem:view:write:some",
    options=(
        Option("coalesce", _COALESCE),
        Option("scatterAtomicOp", enum("scatter_atomic_op", "none add max min", "ScatterAtomicOp::"), "none"),
        Option("scatterOob", enum("scatter_oob", "undefined skip clamp wrap", "ScatterOOB::"), "undefined"),
        Option("scatterConflict", enum("scatter_conflict", "default last", "ScatterConflict::")),
    ),
    refine=_scatter_effects,
    cpp=lambda op, arch: f"MSCATTER<{_modes(op, _SCATTER_MODES)}>($mem, $src, $idx)",
    rules=lambda: [
        r.needs(
            "coalesce if it has any other mode", lambda op: op.option("coalesce") or not _modes(op.op, _SCATTER_MODES)
        ),
        r.on(A3, r.needs("no scatterConflict", lambda op: op.option("scatterConflict") is None)),
        *_vector_rules("src"),
        *_shared_rules("src"),
        r.when("adding", lambda op: op.option("scatterAtomicOp") == "add", r.elements("src", "i32 f16 f32")),
        r.when(
            "with max or min", lambda op: op.option("scatterAtomicOp") in ("max", "min"), r.elements("src", "i32 f32")
        ),
    ],
)
