"""Loads and stores, between a tile and a view of global memory."""

from typing import Any

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import AtomicAttr, LayoutAttr, enum
from ptopass.dialects.pto.bursts import TransferError, bursts_of
from ptopass.dialects.pto.definition import Option, Rule
from ptopass.dialects.pto.effects import Permit
from ptopass.dialects.pto.families import (
    spelling,
    tile_op,
)
from ptopass.dialects.pto.ops.movement_effects import (
    of_load,
    of_store,
)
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
from ptopass.dialects.pto.rules import A3, A5, ALL_NUMBERS
from ptopass.target import Arch, Pipe, Space

_LAYOUT = Option("layout", LayoutAttr)


def _l2_hint(way: str, more: str) -> Option:
    cases = f"normal_first_victim normal_last_victim normal_persistent {more}"
    return Option("l2_hint", enum(f"{way}_l2_hint", cases, f"T{way.capitalize()}L2Hint::", dotted=True))


def _hinted(*rules: Rule) -> Rule:
    return r.when("with l2_hint", lambda op: op.option("l2_hint"), r.only_on(A5), *rules)


def _load_rules() -> list[Rule]:
    return [r.in_space("dst", "vec mat"), loadable("src dst"), r.same_width("src dst")]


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
        *fixpipe_rules(),
        r.when(
            "with atomic_add",
            lambda op: op.option("atomicType") == "atomic_add",
            r.elements("dst", ALL_NUMBERS),
            r.needs("signed elements", lambda op: not op.dst.dtype.startswith("u")),
        ),
        r.needs("no stPhase with fp", lambda op: op.fp is None or op.option("stPhase") == "unspecified"),
        r.needs("dst to have as many elements as are valid in src", _stores_all),
        between("vec mat", "gm", loadable("src dst"), r.same_width("src dst")),
        r.when(
            "on A5 from a vec tile of several rows and columns",
            lambda op: op.arch is A5 and op.src.space is Space.VEC and 1 not in (op.src.rows, op.src.cols),
            r.laid_out("src", "ND DN NZ"),
        ),
        r.when(
            "from acc",
            comes_from("acc"),
            r.elements("src", "i32 f32"),
            r.when("unquantised", lambda op: not is_quantised(op), r.elements("dst", "i32 f16 bf16 f32")),
            r.when(
                "with preQuantScalar",
                lambda op: op.preQuantScalar,
                r.on(A3, r.converts({"f32": "i8", "i32": "i8 f16"})),
                r.on(A5, r.converts(QUANTISED[A5] | {"f32": "i8 f16 bf16 f32 hif8 f8E4M3"})),
            ),
            r.on(A3, r.needs("at most 4095 columns", lambda op: op.src.cols <= 4095)),
        ),
        _moved_rightly(loads=False),
    ]


tile_op(
    "tstore",
    "Copies a tile to a view of global memory, or adds it there.",
    f"src dst:view {QUANTISERS}",
    forms=("ins($src : * <<, $preQuantScalar : *>>) outs($dst : *)", "ins($src : * fp $fp : *) outs($dst : *)"),
    options=(
        _LAYOUT,
        PHASE,
        Option("atomicType", AtomicAttr, "atomic_none"),
        RELU,
        _l2_hint("store", "not_alloc_clean"),
    ),
    pipe=lambda op, arch: Pipe.FIX if op.src.type.space is Space.ACC else Pipe.MTE3,
    refine=of_store,
    permits=Permit.RELOCATE | Permit.REORDER,
    cpp=_store_cpp,
    rules=_store_rules,
)

spelling("tstore.fp", "tstore", "src fp dst:view")
