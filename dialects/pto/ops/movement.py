"""Copies between tiles, whole or by windows. On the way out of the accumulator they may also convert."""

from typing import Any

from ptopass.diagnostics import listed
from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import GroupAxisAttr, enum
from ptopass.dialects.pto.definition import Option, Rule
from ptopass.dialects.pto.effects import Permit
from ptopass.dialects.pto.families import (
    ceil_div,
    spelling,
    tile_op,
)
from ptopass.dialects.pto.ops.memory import same_place, valid_of
from ptopass.dialects.pto.ops.movement_effects import (
    alike,
    holds_scales,
    of_move,
    of_window,
    regroups,
)
from ptopass.dialects.pto.ops.movement_rules import MOVES, call_for_move, copies_byte_pairs, pitches, window_start
from ptopass.dialects.pto.ops.movement_shared import (
    PHASE,
    QUANTISED,
    QUANTISERS,
    RELU,
    between,
    comes_from,
    fixpipe_rules,
    is_quantised,
    loadable,
)
from ptopass.dialects.pto.rules import A3, A5, ALL_NUMBERS, LOW_PRECISION
from ptopass.target import Arch, Pipe, Space

_SPLITS = "single_mode_vec0 single_mode_vec1 dual_mode_split_m dual_mode_split_n"
_TO_VECTOR = Option("accToVecMode", enum("acc_to_vec_mode", _SPLITS, "AccToVecMode::", dotted=True))
_FULL_BOXES = r.needs("dst with fractal=512", lambda op: op.dst.fractal == 512)


def _routes(on_a3: str, more_on_a5: str) -> Rule:
    def check(op: Any) -> str | None:
        routes = f"{on_a3} {more_on_a5 * (op.arch is A5)}".split()
        if f"{op.src.space}>{op.dst.space}" in routes:
            return None
        known = listed(route.replace(">", " to ") for route in routes)
        return f"on {op.arch.upper()} cannot copy from {op.src.space} to {op.dst.space}, only {known}"

    return Rule(f"{', '.join(on_a3.split())}, on A5 also {', '.join(more_on_a5.split())}".replace(">", "→"), check)


def _to_vector_rule() -> Rule:
    return r.when(
        "with accToVecMode", lambda op: op.option("accToVecMode"), r.in_space("src", "acc"), r.in_space("dst", "vec")
    )


def _conversion_rules(plain_on_a3: dict[str, str]) -> list[Rule]:
    plain = {A3: plain_on_a3, A5: {"f32": "f16 bf16 f32", "i32": "i32"}}
    return [
        r.on(
            arch,
            r.when("when quantising", is_quantised, r.converts(QUANTISED[arch])),
            r.when("unquantised", lambda op: not is_quantised(op), r.converts(plain[arch])),
        )
        for arch in Arch
    ]


def _copy_pipe(op: Any, arch: Arch) -> Pipe:
    source, dst = op.src.type.space, op.dst.type
    if source is Space.MAT:
        fixpipe_table = dst.space is Space.SCALING and dst.dtype != "f8E8M0" and op.name == "pto.tmov"
        return Pipe.FIX if fixpipe_table else Pipe.MTE1
    return Pipe.FIX if source is Space.ACC else Pipe.MTE3 if dst.space is Space.MAT else Pipe.V


def _fixpipe_modes(op: Any, always_relu: bool = False) -> str:
    """The template arguments after the tile types, if there are any."""
    if op.option("accToVecMode"):
        return ", @accToVecMode, @reluPreMode"
    return ", @reluPreMode" * (always_relu or op.option("reluPreMode") != "no_relu")


def _move_cpp(op: Any, arch: Arch) -> str:
    modes = _fixpipe_modes(op)
    if regroups(op.type_of("fp")):
        return "TMOV<@grpAxis?>($dst, $src, $fp)"
    if op.fp:
        return f"TMOV{'_FP' * (not op.option('accToVecMode'))}<@stPhase?, ^dst, ^src, ^fp{modes}>($dst, $src, $fp)"
    if modes or op.preQuantScalar:
        return f"TMOV<@stPhase?, ^dst, ^src{modes}>($dst, $src, $preQuantScalar:uint64_t)"
    return MOVES[call_for_move(op, arch)]


def _regroup_fits(op: Any) -> bool:
    rows, cols, new_rows, new_cols = extents = (*r.valid(op.src), *r.valid(op.dst))
    if None in extents or rows is None or cols is None or new_rows is None or new_cols is None:
        return False
    if op.option("grpAxis") == "axis0":
        fits = rows >= 2 and rows % 2 == 0 == cols % 16 and cols == op.src.cols
    else:
        boxes = ceil_div(new_rows, 16) * new_cols
        room = min(op.src.nbytes, op.dst.nbytes) >= 16 * boxes and op.fp.nbytes >= 64 + boxes
        fits = new_cols % 2 == 0 and (rows == 1 or cols == op.src.cols) and room
    return bool(fits and rows * cols == new_rows * new_cols)


def _one_row_of(unit: int) -> Rule:
    def test(op: Any) -> bool:
        tile = op.src if op.arch is A3 else op.dst
        return bool(tile.rows == 1 and not tile.cols * tile.element_bits // 8 % unit)

    return r.needs(f"one row of a multiple of {unit} bytes", test)


def _move_rules() -> list[Rule]:
    regrouping = r.when(
        "with a scratch tile as fp",
        lambda op: regroups(op.fp),
        *(r.only_on(A5), r.in_space("src dst fp", "vec"), r.distinct("src dst fp"), r.same_element("src dst fp")),
        *(r.elements("src", "ui8 hif8 f8E8M0"), r.laid_out("src", "ND"), r.laid_out("dst", "ZZ")),
        r.needs(
            "no accToVecMode, relu or stPhase",
            lambda op: not _fixpipe_modes(op.op) and op.option("stPhase") == "unspecified",
        ),
        r.needs("known, dense valid shapes of one size that fill whole boxes, and room for them", _regroup_fits),
    )
    plain = r.when(
        "as a copy",
        lambda op: not regroups(op.fp),
        _routes("vec>vec mat>left mat>right mat>bias mat>scaling acc>mat", "vec>mat acc>vec"),
        r.needs("no grpAxis", lambda op: "grpAxis" not in op.op.properties),
        r.when("on A3 or from mat", lambda op: op.arch is A3 or op.src.space is Space.MAT, r.same_shape("src dst")),
        r.on(A3, loadable("src dst")),
        *fixpipe_rules(),
        r.when("with stPhase", lambda op: op.option("stPhase") != "unspecified", r.in_space("src", "acc")),
        _to_vector_rule(),
        r.needs(
            "a single accToVecMode when quantising",
            lambda op: not is_quantised(op) or not (op.option("accToVecMode") or "").startswith("dual"),
        ),
        r.when("with fp or a relu", lambda op: op.fp or op.option("reluPreMode") != "no_relu", r.laid_out("src", "NZ")),
        r.on(A3, between("acc", "mat", _FULL_BOXES, r.laid_out("dst", "NZ"))),
        r.when("from acc", comes_from("acc"), r.laid_out("dst", "ND DN NZ"), *_conversion_rules({"f32": "f16 bf16"})),
        between("mat", "left right", r.same_element("src dst")),
        between(
            "mat",
            "bias",
            _one_row_of(64),
            r.on(A3, r.converts({"i32": "i32", "f16 f32": "f32"})),
            r.on(A5, r.converts({"i32": "i32", "f16 bf16 f32": "f32"})),
        ),
        r.when(
            "into a table for quantising",
            lambda op: op.dst.space is Space.SCALING and not holds_scales(op.dst),
            *(_one_row_of(128), r.elements("src dst", "i64")),
        ),
        pitches(),
    )
    return [regrouping, plain]


tile_op(
    "tmov",
    "Copies a tile to another, in the same or another memory. A copy onto itself is dropped.",
    f"src dst {QUANTISERS}",
    forms=("ins($src : * <<, $fp : *>>) outs($dst : *)", "ins($src : *, $preQuantScalar : *) outs($dst : *)"),
    options=(_TO_VECTOR, RELU, PHASE, Option("grpAxis", GroupAxisAttr, "axis1")),
    pipe=_copy_pipe,
    refine=of_move,
    permits=Permit.ALL,
    cpp=_move_cpp,
    lower=lambda op: [] if op.fp is None and same_place(op.src, op.dst) and alike(op.src, op.dst) else None,
    rules=_move_rules,
)


def _window_cpp(op: Any, arch: Arch) -> str:
    call, at = op.name[4:].upper(), "$indexRow:uint16_t, $indexCol:uint16_t"
    if "tinsertMode" in op.properties:
        return f"{call}<@tinsertMode>($dst, $src, {at})"
    small = "dst" if call == "TEXTRACT" else "src"
    if copies_byte_pairs(op, arch) and op.type_of(small).valid_cols is None:
        return f"{call}($dst, $src, {at})".replace(small, f"{small}:sized")
    modes = _fixpipe_modes(op, always_relu=op.preQuantScalar is not None and call == "TINSERT")
    template = f"<^dst, ^src, ^fp{modes}>" if modes else ""
    suffix = "_FP" if op.fp and not op.option("accToVecMode") else ""
    return f"{call}{suffix}{template}($dst, $src, $fp, $preQuantScalar:uint64_t, {at})"


def _window_rules(small: str, large: str, *more: Rule) -> list[Rule]:
    def fits(op: Any) -> bool:
        window, whole = getattr(op, small), getattr(op, large)
        # Within vec, only the valid part of dst is extracted (TExtractVecToVec* in TExtract.hpp).
        by_valid = small == "src" or op.src.space is op.dst.space is Space.VEC
        rows, cols = valid_of(op.op.operand(small)) if by_valid else (window.rows, window.cols)
        ends = (("indexRow", rows, whole.rows), ("indexCol", cols, whole.cols))
        return all(op.constant(at) is None or op.constant(at) + (size or 0) <= limit for at, size, limit in ends)

    return [
        *fixpipe_rules(),
        _to_vector_rule(),
        *more,
        r.when("unless from acc", lambda op: op.src.space is not Space.ACC, r.same_element("src dst")),
        r.elements("dst", ALL_NUMBERS, LOW_PRECISION),
        r.when("from acc", comes_from("acc"), r.laid_out("src", "NZ"), *_conversion_rules({"f32": "f16 bf16"})),
        between(
            "acc",
            "mat",
            r.laid_out("dst", "NZ"),
            r.on(A3, _FULL_BOXES),
        ),
        *(r.in_range("indexRow", 0), r.in_range("indexCol", 0)),
        r.needs(f"the window to lie within {large}", fits, contextual=True),
        pitches(),
        window_start(),
    ]


def _window_op(name: str, summary: str, *options: Option, **fields: Any) -> None:
    indices = "$src, $indexRow, $indexCol"
    scalar = [f"{indices}, $preQuantScalar : *", f"{indices} : * pre_quant $preQuantScalar : *"]
    sources = (f"{indices} : * <<fp $fp : *>>", *(scalar if name == "textract" else scalar[::-1]))
    tile_op(
        name,
        summary,
        f"src indexRow:index indexCol:index dst {QUANTISERS}",
        forms=tuple(f"ins({text}) outs($dst : *)" for text in sources),
        options=(_TO_VECTOR, RELU, *options),
        pipe=_copy_pipe,
        refine=of_window,
        permits=Permit.ALL,
        cpp=_window_cpp,
        **fields,
    )


_window_op(
    "textract",
    "Copies the window of `src` at a row and column into `dst`.",
    rules=lambda: _window_rules(
        "dst",
        "src",
        _routes("vec>vec mat>left mat>right acc>mat", "mat>scaling vec>mat acc>vec"),
        between("mat", "left right", r.elements("dst", "i8 f16 bf16 f32", LOW_PRECISION)),
        between(
            "mat",
            "left",
            r.on(A3, r.laid_out("dst", "ZZ")),
            r.on(A5, r.laid_out("dst", "NZ")),
        ),
        between(
            "mat",
            "right",
            r.laid_out("dst", "ZN"),
        ),
        between(
            "mat",
            "scaling",
            *(r.elements("dst", "f8E8M0"), r.laid_out("src", "ZZ NN")),
            r.needs("one layout", lambda op: op.src.layout == op.dst.layout),
            r.needs("fractal=32", lambda op: op.src.fractal == 32 == op.dst.fractal),
        ),
        r.on(A5, between("vec", "vec", r.laid_out("src dst", "ND")), between("acc", "vec", r.laid_out("dst", "ND"))),
    ),
)
_window_op(
    "tinsert",
    "Copies `src` into the window of `dst` at a row and column, and leaves the rest of `dst` as it is.",
    Option("tinsertMode", enum("tinsert_mode", "split2 split4", "TInsertMode::", str.upper, dotted=True)),
    rules=lambda: _window_rules(
        "src",
        "dst",
        _routes("vec>vec acc>mat", "vec>mat acc>vec"),
        r.when(
            "with tinsertMode",
            lambda op: op.option("tinsertMode"),
            *(r.in_space("src", "vec"), r.in_space("dst", "mat"), r.laid_out("src", "NZ")),
        ),
        between("vec", "mat", r.laid_out("src", "ND NZ"), r.laid_out("dst", "NZ")),
        between("acc", "vec", r.laid_out("dst", "ND NZ")),
        r.on(
            A5,
            between(
                "vec",
                "vec",
                r.laid_out("src", "ND NZ"),
                r.needs("one layout", lambda op: op.src.layout == op.dst.layout),
            ),
        ),
    ),
)


spelling("tmov.fp", "tmov", "src fp dst")
