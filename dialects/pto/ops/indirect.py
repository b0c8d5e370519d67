"""Loads and stores of global memory by a tile of indices."""

from typing import Any

from xdsl.ir import SSAValue

from ptopass.dialects.pto import library as lib
from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import enum
from ptopass.dialects.pto.definition import Option, Retyped, Rule
from ptopass.dialects.pto.effects import Effects, Permit, Role
from ptopass.dialects.pto.extents import Part, Window, cols_of, rows_of
from ptopass.dialects.pto.families import SCALAR_STEPS, inner_flags, tile_op, with_access
from ptopass.dialects.pto.ops.memory import physical_type_of, valid_of
from ptopass.dialects.pto.rules import A3, A5, ALL_NUMBERS, FP8
from ptopass.dialects.pto.tiles import Order, TileType
from ptopass.dialects.pto.types import ViewType
from ptopass.dialects.pto.views import extents_of, layout_of, strides_of
from ptopass.target import Arch, Pipe, Space

_COALESCE = enum("coalesce", "row elem", "Coalesce::")


def _data_name(op: Any) -> str:
    return "dst" if op.operand("dst") else "src"


def _by_element(op: Any) -> bool:
    """A scatter that names no mode goes by the shape of its indices."""
    if mode := op.option("coalesce"):
        return bool(mode == "elem")
    return valid_of(op.idx)[1] != 1 or valid_of(op.src)[1] == 1


def _is_dense(view: SSAValue[Any]) -> bool | None:
    """Whether its elements are adjacent; None if that is not known."""
    size = 1
    for extent, stride in zip(extents_of(view)[::-1], strides_of(view)[::-1], strict=False):
        if extent != 1 and not (stride and size):
            return None
        if extent != 1 and stride != size:
            return False if extent else None
        size *= extent or 0
    return True


def _past_views(op: Any, arch: Arch, effects: Effects) -> Effects:
    """The calls number a view's elements as if they were adjacent, so they reach into its gaps (MGather.hpp).

    Only A3's rows, and rows into mat, follow the stride between them.
    """
    tile = op.type_of(_data_name(op))
    strided = not _by_element(op) and (arch is A3 or tile.space is Space.MAT)
    rows, cols = extents_of(op.mem)[:-2], extents_of(op.mem)[-1]
    inside = strided and set(rows) <= {1} and (cols or 0) >= lib.at_most(op.operand(_data_name(op)))[1]
    views = (value for value in op.operands if isinstance(value.type, ViewType))
    return lib.beyond_views(effects, [v for v in views if not (inside if v is op.mem and strided else _is_dense(v))])


def _on_pipes(effects: Effects, pipes: tuple[Pipe, ...], flags: str) -> Effects:
    return effects._replace(starts=pipes, ends=pipes, inner_flags=inner_flags(flags))


def _in_vec(op: Any, arch: Arch, effects: Effects, pipe: Pipe, flags: str) -> Effects:
    """A3 moves elements on the scalar pipe, through its cache; so does A5 for a tile whose type has just one."""
    if arch is A5:
        if _by_element(op) and r.valid(op.type_of(_data_name(op))) == r.valid(op.idx.type) == (1, 1):
            return effects._replace(ends=(Pipe.V, Pipe.S), inner_flags=SCALAR_STEPS, cached=True)
        return effects
    flags += " V>S S>V MTE2>S S>MTE2 MTE3>S S>MTE3"
    return _on_pipes(effects, (Pipe.S,) if _by_element(op) else (pipe, Pipe.S), flags)._replace(cached=_by_element(op))


def _gather_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    effects, dst = _past_views(op, arch, effects), op.dst.type
    if dst.space is Space.MAT:
        fills = _by_element(op) or op.option("gatherOob") == "zero"
        effects = lib.reaching(effects, 0, Part.WHOLE, Part.WHOLE if fills else Part.NOTHING)
        effects = effects._replace(cached=_by_element(op), permits=Permit.RELOCATE | Permit.REORDER)
        return _on_pipes(effects, (Pipe.MTE2, Pipe.S), "S>MTE2")
    if arch is A3 and not _by_element(op):
        effects = lib.reaching(effects, 0, Window(rows_of(op.dst), lib.in_blocks(cols_of(op.dst), dst)), Part.VALID)
    return _in_vec(op, arch, effects, Pipe.MTE2, "MTE2>V MTE2>MTE3")


def _gather_cpp(op: Any, arch: Arch) -> str:
    """Rows go into mat by DMA, but their indices come through the scalar cache (MGather.hpp)."""
    flush = f"{lib.FLUSH_CACHE}; " * (op.dst.type.space is Space.MAT and not _by_element(op))
    return flush + "MGATHER<@coalesce, @gatherOob?>($dst, $mem, $idx, $scratch)"


def _scatter_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    if op.option("scatterAtomicOp") != "none":
        effects = with_access(effects, 0, role=Role.UPDATE)
    return _in_vec(op, arch, _past_views(op, arch, effects), Pipe.MTE3, "MTE3>V MTE3>MTE2")


def _name_mode(op: Any) -> None:
    """The call's own default is rows."""
    if op.option("coalesce") is None and _by_element(op):
        op.set_option("coalesce", "elem")


def _stand_ins(op: Any, arch: Arch) -> dict[str, Retyped]:
    """A3 takes row indices only as a row. A5 compares valid shapes by type, so that `?` equals only `?`."""
    name = _data_name(op)
    if (tile := op.type_of(name)).space is Space.MAT:
        return {}
    idx = physical_type_of(op.idx)
    if _by_element(op):
        differ = arch is A5 and r.valid(tile) != r.valid(idx)
        return {each: lib.with_run_time_shape(op, each) for each in (name, "idx") if differ}
    found = {}
    if not idx.row_major if arch is A3 else r.valid(idx) not in ((1, tile.valid_rows), (tile.valid_rows, 1)):
        cols = idx.cols if idx.row_major else idx.rows
        row = idx.replace(rows=1, cols=cols, valid_rows=1, valid_cols=tile.valid_rows, blayout=Order.ROW_MAJOR)
        found["idx"] = Retyped(row, cols=lib.valid_text(name, 0))
    if arch is A5 and tile.valid_cols != (width := extents_of(op.mem)[-1]):
        found[name] = lib.retyped(op, name, valid_cols=width)
    return found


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

    def adjacent(op: Any) -> bool:
        return not op.idx.row_major or (valid_of(op.op.idx)[0] or 0) <= 1

    def whole_rows(op: Any) -> bool:
        """A5 takes the tile's valid width for the pitch of the table (a5/MGather.hpp)."""
        width, cols = extents_of(op.op.mem)[-1], valid_of(op.op.operand(data))[1]
        return (width is None or width == cols) and _is_dense(op.op.mem) is not False

    return [
        r.needs("idx to be a tile", lambda op: isinstance(op.idx, TileType)),
        *(r.in_space(f"{data} idx", "vec"), r.laid_out(data, "ND"), r.laid_out("idx", "ND DN")),
        r.needs(f"an index for each row of {data}, or with coalesce elem for each element", fits),
        r.when(
            "by rows",
            lambda op: not _by_element(op.op),
            r.needs("adjacent indices: a row, or a column-major column", adjacent, contextual=True),
            r.on(A5, r.needs(f"mem to have adjacent rows, as wide as {data} is valid", whole_rows, contextual=True)),
        ),
        r.on(A3, r.when("with coalesce elem", lambda op: op.option("coalesce") == "elem", r.row_major("idx"))),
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
    "mem:view:some idx:memory:whole dst scratch?:view:scratch",
    options=(
        Option("coalesce", _COALESCE, required=True),
        Option("gatherOob", enum("gather_oob", "undefined clamp wrap zero", "GatherOOB::"), "undefined"),
    ),
    pipe=lambda op, arch: Pipe.MTE2 if op.dst.type.space is Space.MAT else Pipe.V,
    scratch_on_a5=True,
    refine=_gather_effects,
    permits=Permit.ALL,
    stand_ins=_stand_ins,
    cpp=_gather_cpp,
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
            r.needs("dst to have a multiple of 16 rows", lambda op: op.dst.rows % 16 == 0),
            *(r.same_element("scratch dst"), lib.contiguous("dst")),
            r.needs(
                "scratch to be as large as dst",
                lambda op: op.scratch is None or r.at_least(op.scratch.size, op.dst.rows * op.dst.cols),
            ),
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
    "src idx:whole mem:view:write:some",
    options=(
        Option("coalesce", _COALESCE),
        Option("scatterAtomicOp", enum("scatter_atomic_op", "none add max min", "ScatterAtomicOp::"), "none"),
        Option("scatterOob", enum("scatter_oob", "undefined skip clamp wrap", "ScatterOOB::"), "undefined"),
        Option("scatterConflict", enum("scatter_conflict", "default last", "ScatterConflict::")),
    ),
    permits=Permit.RELOCATE | Permit.REORDER,
    refine=_scatter_effects,
    lower=_name_mode,
    stand_ins=_stand_ins,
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
            "with max or min",
            lambda op: op.option("scatterAtomicOp") in ("max", "min"),
            *(r.elements("src", "i32 f32"), r.only_on(A5)),
        ),
        r.on(
            A3,
            r.needs(
                "signed elements to add", lambda op: op.option("scatterAtomicOp") != "add" or op.src.dtype != "ui32"
            ),
        ),
    ],
)
