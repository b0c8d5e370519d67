"""Copies between memories, whole or by windows. On the way out of the accumulator they may also convert."""

from typing import Any

from ptopass.diagnostics import listed
from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import AtomicAttr, GroupAxisAttr, LayoutAttr, ReluAttr, enum
from ptopass.dialects.pto.bursts import TransferError, bursts_of
from ptopass.dialects.pto.definition import Option, Rule
from ptopass.dialects.pto.effects import Permit
from ptopass.dialects.pto.families import (
    ceil_div,
    spelling,
    tile_op,
)
from ptopass.dialects.pto.ops.memory import same_place
from ptopass.dialects.pto.ops.movement_effects import (
    alike,
    holds_scales,
    of_load,
    of_move,
    of_store,
    of_window,
    regroups,
)
from ptopass.dialects.pto.ops.movement_rules import MOVES, call_for_move, copies_byte_pairs, pitches, window_start
from ptopass.dialects.pto.rules import A3, A5, ALL_NUMBERS, FP8, LOW_PRECISION
from ptopass.target import Arch, Pipe, Space

_LAYOUT = Option("layout", LayoutAttr)
_RELU = Option("reluPreMode", ReluAttr, "no_relu")
_PHASE = Option("stPhase", enum("st_phase", "unspecified partial final", "STPhase::"), "unspecified")
_SPLITS = "single_mode_vec0 single_mode_vec1 dual_mode_split_m dual_mode_split_n"
_TO_VECTOR = Option("accToVecMode", enum("acc_to_vec_mode", _SPLITS, "AccToVecMode::", dotted=True))
_QUANTISERS = "fp?:some preQuantScalar?:scalar"
_QUANTISED = {
    A3: {"f32": "i8", "i32": "i8 i16 f16"},
    A5: {"f32": f"i8 f16 bf16 f32 hif8 {FP8}", "i32": "i8 f16 bf16"},
}
_FULL_BOXES = r.needs("dst with fractal=512", lambda op: op.dst.fractal == 512)


def _is_quantised(op: Any) -> bool:
    return op.fp is not None or op.preQuantScalar is not None


def _from(space: str) -> r.Test:
    return lambda op: op.src.space == space


def _between(source: str, destination: str, *rules: Rule) -> Rule:
    def test(op: Any) -> bool:
        return op.src.space in source.split() and op.dst.space in destination.split()

    return r.when(f"from {'/'.join(source.split())} to {'/'.join(destination.split())}", test, *rules)


def _routes(on_a3: str, more_on_a5: str) -> Rule:
    def check(op: Any) -> str | None:
        routes = f"{on_a3} {more_on_a5 * (op.arch is A5)}".split()
        if f"{op.src.space}>{op.dst.space}" in routes:
            return None
        known = listed(route.replace(">", " to ") for route in routes)
        return f"on {op.arch.upper()} cannot copy from {op.src.space} to {op.dst.space}, only {known}"

    return Rule(f"{', '.join(on_a3.split())}, on A5 also {', '.join(more_on_a5.split())}".replace(">", "→"), check)


def _fixpipe_rules() -> list[Rule]:
    return [
        r.elements("preQuantScalar", "i64"),
        r.needs("at most one of fp and preQuantScalar", lambda op: op.fp is None or op.preQuantScalar is None),
        r.when(
            "with fp, preQuantScalar or a relu",
            lambda op: _is_quantised(op) or op.option("reluPreMode") != "no_relu",
            *(r.in_space("src", "acc"), r.in_space("fp", "scaling"), r.elements("src", "i32 f32")),
        ),
    ]


def _to_vector_rule() -> Rule:
    return r.when(
        "with accToVecMode", lambda op: op.option("accToVecMode"), r.in_space("src", "acc"), r.in_space("dst", "vec")
    )


def _conversion_rules(plain_on_a3: dict[str, str]) -> list[Rule]:
    plain = {A3: plain_on_a3, A5: {"f32": "f16 bf16 f32", "i32": "i32"}}
    return [
        r.on(
            arch,
            r.when("when quantising", _is_quantised, r.converts(_QUANTISED[arch])),
            r.when("unquantised", lambda op: not _is_quantised(op), r.converts(plain[arch])),
        )
        for arch in Arch
    ]


def _loadable(names: str) -> Rule:
    return r.elements(names, f"{ALL_NUMBERS} i64", LOW_PRECISION)


def _l2_hint(way: str, more: str) -> Option:
    cases = f"normal_first_victim normal_last_victim normal_persistent {more}"
    return Option("l2_hint", enum(f"{way}_l2_hint", cases, f"T{way.capitalize()}L2Hint::", dotted=True))


def _hinted(*rules: Rule) -> Rule:
    return r.when("with l2_hint", lambda op: op.option("l2_hint"), r.only_on(A5), *rules)


def _load_rules() -> list[Rule]:
    return [r.in_space("dst", "vec mat"), _loadable("src dst"), r.same_width("src dst")]


def _moved_rightly(loads: bool) -> Rule:
    def check(op: Any) -> str | None:
        view, tile = (op.op.src, op.op.dst) if loads else (op.op.dst, op.op.src)
        try:
            bursts_of(view, tile, op.arch, loads)
        except TransferError as error:
            return str(error)
        return None

    return Rule("a view that has the tile's valid elements, adjacent along the tile's lines", check, contextual=True)


tile_op(
    "tload",
    "Copies a view of global memory into a tile. With `l2_bypass`, it reads `offset` bytes on, where A3 maps the same "
    "memory without the L2 cache. Padding clauses are read, and have no effect.",
    "src:view dst offset?:index",
    forms=("ins($src : *) outs($dst : *) {} <<offset = $offset : *>>",),
    options=(
        _LAYOUT,
        Option("cache_policy", enum("load_cache_policy", "default l2_bypass", dotted=True), "default"),
        _l2_hint("load", "not_alloc_keep not_alloc_clean not_alloc_drop"),
        Option("pad_mode", enum("pad_mode", "PadNull PadFirstElem PadValue"), "PadNull"),
    ),
    pipe=Pipe.MTE2,
    refine=of_load,
    permits=Permit.ALL,
    cpp="TLOAD<@l2_hint>($dst, $src:bursts)",
    rules=lambda: [
        *_load_rules(),
        r.elements("offset", "i64 index"),
        _hinted(
            r.needs("no l2_bypass or offset", lambda op: op.option("cache_policy") == "default" and op.offset is None)
        ),
        r.on(
            A5,
            r.when("into vec", lambda op: op.dst.space is Space.VEC, r.laid_out("dst", "ND DN NZ")),
            r.needs(
                "64-bit elements to be padded with zeros, if at all",
                lambda op: op.dst.element_bits < 64 or op.dst.pad < 2,
            ),
        ),
        _moved_rightly(loads=True),
    ],
)
tile_op(
    "tprefetch",
    "Brings a view into the L2 cache, by way of a tile.",
    "src:view dst:some",
    pipe=Pipe.MTE2,
    permits=Permit.RELOCATE | Permit.REORDER,
    rules=_load_rules,
)


def _store_cpp(op: Any, arch: Arch) -> str:
    atomic, relu = op.option("atomicType") != "atomic_none", op.option("reluPreMode") != "no_relu"
    if op.fp:
        modes = ", ^src, ^dst:bursts, ^fp, @atomicType, @reluPreMode" * (atomic or relu)
        return f"TSTORE{'_FP' * (not op.option('l2_hint'))}<@l2_hint{modes}>($dst:bursts, $src, $fp)"
    typed = ", ^src, ^dst:bursts, @atomicType"
    modes = f"{typed}, @reluPreMode" if relu or op.preQuantScalar else typed * atomic
    return f"TSTORE<@l2_hint, @stPhase?{modes}>($dst:bursts, $src, $preQuantScalar:uint64_t)"


def _stores_all(op: Any) -> bool:
    rows, cols = r.valid(op.src)
    return op.fp is not None or not rows or not cols or r.agree(op.dst.size, rows * cols)


def _store_rules() -> list[Rule]:
    return [
        r.on(A3, r.in_space("src", "vec mat acc")),
        r.on(A5, r.in_space("src", "vec acc")),
        _hinted(),
        *_fixpipe_rules(),
        r.when(
            "with atomic_add",
            lambda op: op.option("atomicType") == "atomic_add",
            r.elements("dst", ALL_NUMBERS),
            r.needs("signed elements", lambda op: not op.dst.dtype.startswith("u")),
        ),
        r.needs("no stPhase with fp", lambda op: op.fp is None or op.option("stPhase") == "unspecified"),
        r.needs("dst to have as many elements as are valid in src", _stores_all),
        _between("vec mat", "gm", _loadable("src dst"), r.same_width("src dst")),
        r.when(
            "on A5 from a vec tile of several rows and columns",
            lambda op: op.arch is A5 and op.src.space is Space.VEC and 1 not in (op.src.rows, op.src.cols),
            r.laid_out("src", "ND DN NZ"),
        ),
        r.when(
            "from acc",
            _from("acc"),
            r.elements("src", "i32 f32"),
            r.when("unquantised", lambda op: not _is_quantised(op), r.elements("dst", "i32 f16 bf16 f32")),
            r.when(
                "with preQuantScalar",
                lambda op: op.preQuantScalar,
                r.on(A3, r.converts({"f32": "i8", "i32": "i8 f16"})),
                r.on(A5, r.converts(_QUANTISED[A5] | {"f32": "i8 f16 bf16 f32 hif8 f8E4M3"})),
            ),
            r.on(A3, r.needs("at most 4095 columns", lambda op: op.src.cols <= 4095)),
        ),
        _moved_rightly(loads=False),
    ]


tile_op(
    "tstore",
    "Copies a tile to a view of global memory, or adds it there.",
    f"src dst:view {_QUANTISERS}",
    forms=("ins($src : * <<, $preQuantScalar : *>>) outs($dst : *)", "ins($src : * fp $fp : *) outs($dst : *)"),
    options=(
        _LAYOUT,
        _PHASE,
        Option("atomicType", AtomicAttr, "atomic_none"),
        _RELU,
        _l2_hint("store", "not_alloc_clean"),
    ),
    pipe=lambda op, arch: Pipe.FIX if op.src.type.space is Space.ACC else Pipe.MTE3,
    refine=of_store,
    permits=Permit.RELOCATE | Permit.REORDER,
    cpp=_store_cpp,
    rules=_store_rules,
)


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
        r.on(A3, _loadable("src dst")),
        *_fixpipe_rules(),
        _to_vector_rule(),
        r.needs(
            "a single accToVecMode when quantising",
            lambda op: not _is_quantised(op) or not (op.option("accToVecMode") or "").startswith("dual"),
        ),
        r.when("with fp or a relu", lambda op: op.fp or op.option("reluPreMode") != "no_relu", r.laid_out("src", "NZ")),
        r.on(A3, _between("acc", "mat", _FULL_BOXES, r.laid_out("dst", "NZ"))),
        r.when("from acc", _from("acc"), r.laid_out("dst", "ND DN NZ"), *_conversion_rules({"f32": "f16 bf16"})),
        _between("mat", "left right", r.same_element("src dst")),
        _between(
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
    f"src dst {_QUANTISERS}",
    forms=("ins($src : * <<, $fp : *>>) outs($dst : *)", "ins($src : *, $preQuantScalar : *) outs($dst : *)"),
    options=(_TO_VECTOR, _RELU, _PHASE, Option("grpAxis", GroupAxisAttr, "axis1")),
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
        rows, cols = (window.rows, window.cols) if small == "dst" else r.valid(window)
        ends = (("indexRow", rows, whole.rows), ("indexCol", cols, whole.cols))
        return all(op.constant(at) is None or op.constant(at) + (size or 0) <= limit for at, size, limit in ends)

    return [
        *_fixpipe_rules(),
        _to_vector_rule(),
        *more,
        r.when("unless from acc", lambda op: op.src.space is not Space.ACC, r.same_element("src dst")),
        r.elements("dst", ALL_NUMBERS, LOW_PRECISION),
        r.when("from acc", _from("acc"), r.laid_out("src", "NZ"), *_conversion_rules({"f32": "f16 bf16"})),
        _between(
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
        f"src indexRow:index indexCol:index dst {_QUANTISERS}",
        forms=tuple(f"ins({text}) outs($dst : *)" for text in sources),
        options=(_TO_VECTOR, _RELU, *options),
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
        _between("mat", "left right", r.elements("dst", "i8 f16 bf16 f32", LOW_PRECISION)),
        _between(
            "mat",
            "left",
            r.on(A3, r.laid_out("dst", "ZZ")),
            r.on(A5, r.laid_out("dst", "NZ")),
        ),
        _between(
            "mat",
            "right",
            r.laid_out("dst", "ZN"),
        ),
        r.on(A5, _between("vec", "vec", r.laid_out("src dst", "ND")), _between("acc", "vec", r.laid_out("dst", "ND"))),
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
        _between("vec", "mat", r.laid_out("src", "ND NZ"), r.laid_out("dst", "NZ")),
        _between("acc", "vec", r.laid_out("dst", "ND NZ")),
        r.on(
            A5,
            _between(
                "vec",
                "vec",
                r.laid_out("src", "ND NZ"),
                r.needs("one layout", lambda op: op.src.layout == op.dst.layout),
            ),
        ),
    ),
)


spelling("tmov.fp", "tmov", "src fp dst")
spelling("tstore.fp", "tstore", "src fp dst:view")
