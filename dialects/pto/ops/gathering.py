"""Ops within the vector buffer that pick or spread elements."""

from typing import Any

from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, IntegerType, Signedness
from xdsl.ir import SSAValue

from ptopass.dialects.pto import library as lib
from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import CmpAttr, enum
from ptopass.dialects.pto.definition import OPS, Option, PtoOp, Retyped, Rule
from ptopass.dialects.pto.effects import Effects, Permit
from ptopass.dialects.pto.extents import Part, Window, cols_of, rows_of, scaled, shaped_like, valid_in_both
from ptopass.dialects.pto.families import (
    ceil_div,
    ends_on_scalar_pipe,
    scalar_steps_on_a3,
    scratch_like,
    scratch_tile,
    tile_op,
)
from ptopass.dialects.pto.ops.memory import AllocTileOp, physical_type_of, valid_of
from ptopass.dialects.pto.queries import arch_of
from ptopass.dialects.pto.rules import A3, A5, ALL_NUMBERS, FP8, NUMBERS
from ptopass.dialects.pto.tiles import TileType
from ptopass.target import Arch, Pipe

_PATTERNS = enum("mask_pattern", "P0101 P1010 P0001 P0010 P0100 P1000 P1111", "MaskPattern::", str, dotted=True)
_BY_PATTERN = (Option("maskPattern", _PATTERNS), Option("axis", str, "row"))
_PATTERN_FORMS = ("ins($src, {} : *, @axis) outs($dst : *)", "ins($src, {} : *) outs($dst : *)")


def _spread(op: Any) -> int:
    """The pattern takes one element in this many."""
    return int(4 // op.option("maskPattern").count("1"))


def _pattern_rule(dense: str, sparse: str, *more: Rule) -> Rule:
    def fits(op: Any) -> bool:
        scales = (_spread(op), 1) if op.option("axis") == "col" else (1, _spread(op))
        spread = (extent and extent * scale for extent, scale in zip(r.valid(getattr(op, dense)), scales, strict=True))
        return all(map(r.agree, spread, r.valid(getattr(op, sparse))))

    return r.when(
        "with maskPattern",
        lambda op: op.option("maskPattern"),
        r.needs('the axis "row" or "col"', lambda op: op.option("axis") in ("row", "col")),
        r.row_major("src dst"),
        r.needs(f"the valid shape of {sparse} to be that of {dense}, spread by the pattern", fits),
        r.when("by col", lambda op: op.option("axis") == "col", lib.fits_index(sparse, lambda op: 16)),
        *more,
    )


def _whole_rows(name: str) -> Rule:
    return r.needs(
        f"all columns of {name} to be valid", lambda op: r.agree(getattr(op, name).valid_cols, getattr(op, name).cols)
    )


def _gather_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    if op.cdst:
        # The scalar pipe reads each row's threshold, and on A3 writes its count.
        effects = lib.reaching(lib.reaching(effects, 0, Part.WHOLE), 1, Part.WHOLE)
        return ends_on_scalar_pipe(effects, "V>S S>V" * (arch is A3))._replace(starts=(Pipe.V, Pipe.S))
    src, dst = op.src.type, op.dst.type
    if op.indices:
        effects = lib.reaching(effects, 2, shaped_like(op.dst))
        # A3 first scales the indices of 32-bit elements into dst (a2a3/TGather.hpp).
        covers = arch is A3 and dst.element_bits == 32 and valid_of(op.dst) == (dst.rows, dst.cols)
        return (
            effects._replace(clobbers=(op.src,))
            if covers and dst.cols >= src.cols and dst.rows >= src.rows
            else effects
        )
    if op.option("axis") == "col":
        written = Window(rows_of(op.dst), cols_of(op.src))
        effects = lib.reaching(effects, 1, Window(scaled(rows_of(op.dst), _spread(op)), cols_of(op.src)))
        return lib.reaching(effects, 0, written, written)
    # What it picks from all the valid rows of src becomes one run (TGather.hpp).
    effects, (rows, cols) = lib.reaching(effects, 1, Part.VALID), valid_of(op.src)
    if cols is None or cols % _spread(op) or (cols != dst.cols * _spread(op) and rows != 1):
        return lib.reaching(effects, 0, Part.WHOLE)
    written = Window(rows_of(op.src), cols // _spread(op))
    return lib.reaching(effects, 0, written, written)


def _match_bits(src: TileType) -> TileType:
    """One bit for each element, which A3 compares in whole repeats."""
    repeats = ceil_div(src.cols, lib.per_repeat(src))
    return scratch_tile(IntegerType(8, Signedness.UNSIGNED), src.rows, repeats * lib.per_repeat(src) // 8)


def _comparison_bytes(op: Any) -> int:
    """Behind the tile that it is given as tmp, A3 puts every element's index and the thresholds (a2a3/TGather.hpp)."""
    src = physical_type_of(op.src)
    return (
        _match_bits(src).nbytes + src.rows * src.cols * 4 + ceil_div(src.rows, lib.per_repeat(src)) * lib.REPEAT_BYTES
    )


def _gather_stand_ins(op: Any, arch: Arch) -> dict[str, Retyped]:
    if op.cdst and arch is A3:
        return {"tmp": Retyped(_match_bits(physical_type_of(op.src)))}
    if op.cdst:
        # For ui16 the call tests for equality in either mode, while it compares i16 without a sign (a5/TGather.hpp).
        signed = {"src": lib.retyped(op, "src", element=IntegerType(16))} if op.src.type.dtype == "ui16" else {}
        return signed | lib.unsigned(op, "kValue dst cdst")
    if op.option("axis") == "col" and _spread(op) > 1:
        # The call copies as many rows as src has valid, and so leaves both tiles (TGather.hpp).
        return {"src": lib.with_run_time_shape(op, "src")._replace(rows=lib.valid_text("dst", 0))}
    return {}


def _has_own_scratch(op: Any) -> bool:
    """Whether the compiler places tmp, and so can give the op a larger one."""
    return op.tmp is None or (isinstance(op.tmp.owner, AllocTileOp) and op.tmp.owner.addr is None)


def _prepare_comparison(op: Any) -> list[PtoOp] | None:
    """The call takes a threshold for each row, and on A3 more scratch than frontends give it."""
    if op.kValue is None:
        return None
    arch, src, gather = arch_of(op), op.src.type, op.clone()
    ops: list[PtoOp] = []

    def new_tile(name: str, type: TileType) -> SSAValue[Any]:
        ops.append(AllocTileOp(type))
        gather.set_operand(name, ops[-1].result)
        return ops[-1].result

    if not isinstance(op.kValue.type, TileType):
        filled = new_tile("kValue", scratch_tile(src.element, 1, src.rows))
        ops.append(OPS["pto.texpands"].build(scalar=op.kValue, dst=filled))
        if src.scalar.is_float:
            whole = new_tile("kValue", filled.type.replace(element=IntegerType(src.element_bits)))
            ops.append(OPS["pto.tcvt"].build(src=filled, dst=whole))
    if arch is A3 and op.tmp and op.tmp.type.nbytes < _comparison_bytes(op):
        new_tile("tmp", scratch_tile(IntegerType(8), 1, _comparison_bytes(op)))
    if not ops:
        gather.drop_all_references()
    return [*ops, gather] if ops else None


def _threshold_fits(op: Any) -> bool:
    """The call takes thresholds for integers, whatever the elements are (TGather.hpp)."""
    if isinstance(op.kValue, TileType):
        return bool(not op.kValue.scalar.is_float and op.kValue.element_bits == op.src.element_bits)
    if not op.src.scalar.is_float:
        return True
    maker = op.op.kValue.owner
    number = (
        maker.value.value.data if isinstance(maker, arith.ConstantOp) and isinstance(maker.value, FloatAttr) else 0.5
    )
    return number.is_integer() and abs(number) < 1 << op.src.element_bits - 1


def _gather_scratch(op: Any, arch: Arch) -> TileType | None:
    """A5's calls take one, and do not use it."""
    if op.cdst:
        return scratch_tile(IntegerType(8), 1, _comparison_bytes(op) if arch is A3 else 1)
    if op.indices:
        return scratch_like(op.indices.type) if arch is A3 else scratch_tile(op.indices.type.element, 1, 1)
    return None


def _gather_cpp(op: Any, arch: Arch) -> str:
    if op.cdst:
        return "TGATHER<^dst, ^src, ^kValue, ^cdst, ^tmp, @cmpMode>($dst, $src, $kValue, $cdst, $tmp, @offset)"
    if op.indices:
        return "TGATHER($dst, $src, $indices, $tmp)"
    return f"TGATHER<^dst, ^src, @maskPattern{', GatherAxis::GATHER_COL' * (op.option('axis') == 'col')}>($dst, $src)"


def _gather_rules() -> list[Rule]:
    def one_form(op: Any) -> bool:
        forms = (op.indices is not None, op.cdst is not None, op.option("maskPattern") is not None)
        return sum(forms) == 1 and (op.kValue is not None) == forms[1] and ("axis" not in op.op.properties or forms[2])

    def packs(op: Any) -> bool:
        rows, cols = valid_of(op.op.src)
        return (rows or 0) <= 1 or r.agree(cols, physical_type_of(op.op.dst).cols * _spread(op))

    def index_bytes(op: Any) -> int:
        rows, cols = lib.at_most(op.op.dst)
        return max((rows - 1) * physical_type_of(op.op.dst).cols + cols, 0) * 4

    return [
        r.needs("exactly one of indices, kValue with cdst, and maskPattern with its axis", one_form),
        r.in_space("src dst cdst indices tmp", "vec"),
        _pattern_rule(
            "dst",
            "src",
            *(r.needs("no tmp", lambda op: op.tmp is None), r.same_width("src dst")),
            r.elements("src dst", f"{NUMBERS} bf16", f"i8 hif8 {FP8}"),
            _whole_rows("dst"),
            r.when(
                "by row",
                lambda op: op.option("axis") == "row",
                r.needs("what it picks from a row of src to fill a row of dst", packs, contextual=True),
            ),
        ),
        r.when(
            "with indices",
            lambda op: op.indices,
            *(
                r.same_element("src dst"),
                r.elements("dst", NUMBERS, f"i8 bf16 {FP8}"),
                r.elements("indices", "i32", "i16"),
            ),
            *(_whole_rows("dst"), _whole_rows("indices"), r.laid_out("indices dst", "ND")),
            r.needs(
                "32-bit indices for 32-bit elements, and 16-bit ones for 8-bit elements",
                lambda op: op.dst.element_bits == 16 or op.indices.element_bits == max(op.dst.element_bits, 16),
            ),
            r.on(
                A3,
                r.same_element("indices tmp"),
                r.same_valid("indices tmp dst"),
                r.row_major("tmp"),
                r.when(
                    "for 16-bit elements",
                    lambda op: op.dst.element_bits == 16,
                    *(r.holds_bytes("tmp", "4 bytes for each element of dst", index_bytes), lib.contiguous("tmp")),
                ),
            ),
        ),
        r.when(
            "with kValue",
            lambda op: op.cdst,
            *(
                r.row_major("src dst cdst tmp"),
                r.elements("dst", "i32"),
                r.same_element("dst cdst"),
            ),
            r.elements("src", "i32 f16 f32", "i16"),
            r.needs(
                "kValue to be a scalar of the element type of src, or a tile",
                lambda op: isinstance(op.kValue, TileType) or op.kValue == op.src.element,
            ),
            r.needs(
                "kValue to hold integers as wide as the elements, or to be a whole constant",
                _threshold_fits,
                contextual=True,
            ),
            r.needs("cmpMode eq or gt", lambda op: op.option("cmpMode") in ("eq", "gt")),
            r.on(
                A5,
                r.needs(
                    "a multiple of 64 columns in a src of 16-bit elements",
                    lambda op: op.src.element_bits != 16 or op.src.cols % 64 == 0,
                ),
            ),
            r.on(
                A3,
                r.needs("cmpMode eq for integers", lambda op: op.src.scalar.is_float or op.option("cmpMode") == "eq"),
                r.needs("src of signed elements", lambda op: op.src.dtype != "ui32"),
                r.when(
                    "with a tmp that has an address",
                    lambda op: not _has_own_scratch(op.op),
                    r.holds_bytes("tmp", "33 bits for each element of src", lambda op: _comparison_bytes(op.op)),
                    lib.contiguous("tmp"),
                ),
            ),
        ),
    ]


tile_op(
    "tgather",
    "Picks elements of `src` by flat indices or by a pattern; or lists and counts those that compare with `kValue`.",
    "src:whole dst cdst?:write:some indices? tmp? kValue?:any:whole",
    forms=(
        "ins($src, $indices <<, $tmp>> : *) outs($dst : *)",
        "ins($src, $kValue <<, $tmp>> : *) outs($dst, $cdst : *)",
        *_PATTERN_FORMS,
    ),
    options=(*_BY_PATTERN, Option("cmpMode", CmpAttr, "eq"), Option("offset", int, 0)),
    refine=_gather_effects,
    permits=Permit.ALL,
    lower=_prepare_comparison,
    stand_ins=_gather_stand_ins,
    scratch=_gather_scratch,
    cpp=_gather_cpp,
    rules=_gather_rules,
)


def _whole_repeats(op: Any) -> bool:
    """A3 takes the tails of the rows as whole repeats, and their offsets as adjacent (a2a3/TGatherB.hpp)."""
    (rows, cols), step = valid_of(op.op.dst), lib.per_repeat(op.dst)
    if cols is None and op.dst.cols >= step:
        return True
    cols = op.dst.cols if cols is None else cols
    adjacent = rows == 1 or physical_type_of(op.op.offsets).cols == 8
    return bool(cols % step == 0 or (adjacent and ceil_div(cols, step) * step <= op.dst.cols))


def _holds_offsets(op: Any) -> bool:
    """A5 reads that many, whatever the tile's shape (a5/TGatherB.hpp)."""
    blocks = ceil_div(op.dst.valid_cols or 0, lib.per_block(op.dst))
    return bool(
        op.offsets.rows >= (op.dst.valid_rows or 0) and op.offsets.cols * op.offsets.element_bits >= 32 * blocks
    )


def _block_gather_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    step = lib.per_repeat(op.dst.type)
    may = Window(rows_of(op.dst), scaled(cols_of(op.dst), step, step))
    return lib.reaching(effects, 0, may if arch is A3 else Part.VALID, Part.VALID)


tile_op(
    "tgatherb",
    "Picks 32-byte blocks of `src` by their byte offsets.",
    "src:whole offsets:whole dst",
    permits=Permit.ALL,
    refine=_block_gather_effects,
    # A5 runs on for a width of 0 (a5/TGatherB.hpp).
    cpp=lambda op, arch: lib.unless_empty(op, "dst", 1) * (arch is A5) + "TGATHERB($dst, $src, $offsets)",
    rules=lambda: [
        *(r.in_space("src offsets dst", "vec"), r.elements("dst", ALL_NUMBERS), r.row_major("offsets dst")),
        r.full_precision("src"),
        r.on(A5, r.needs("offsets to have room for one for each 32 valid bytes of each row of dst", _holds_offsets)),
        r.on(
            A3,
            *(r.elements("offsets", "i32"), r.same_rows("offsets dst")),
            r.needs(
                "a valid offset for each 32 bytes of a row of dst",
                lambda op: r.at_least(op.offsets.valid_cols, ceil_div(op.dst.valid_cols or 0, lib.per_block(op.dst))),
            ),
            r.needs(
                "valid rows of a multiple of 256 bytes, or else room in dst up to that and 8 columns in offsets",
                _whole_repeats,
                contextual=True,
            ),
        ),
    ],
)


def _only_copies(op: Any) -> bool:
    return bool(op.option("maskPattern") == "P1111")


def _scatter_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """It zeroes the whole C++ tile before it reads anything, and on A3 goes on on the scalar pipe (TScatter.hpp)."""
    if _only_copies(op):
        return lib.reaching(effects, 0, Part.WHOLE, valid_in_both(op.src, op.dst))
    if op.indexes:
        effects = lib.reaching(effects, 1, shaped_like(op.indexes))
    sources = tuple(access.value for access in effects.accesses[1:])
    return scalar_steps_on_a3(op, arch, effects._replace(clobbers=sources))


tile_op(
    "tscatter",
    "Zeroes `dst`, then spreads the elements of `src` over it by flat indices or by a pattern.",
    "src dst:whole indexes?",
    forms=("ins($src, $indexes : *) outs($dst : *)", *_PATTERN_FORMS),
    options=_BY_PATTERN,
    permits=Permit.ALL,
    refine=_scatter_effects,
    cpp=lambda op, arch: (
        "TSCATTER($dst, $src, $indexes)"
        if op.indexes
        else f"TSCATTER<@maskPattern, ScatterAxis::SCATTER_{op.option('axis').upper()}>($dst, $src)"
    ),
    rules=lambda: [
        r.needs(
            "exactly one of indexes and maskPattern",
            lambda op: (op.indexes is None) != (op.option("maskPattern") is None),
        ),
        *(r.in_space("src dst indexes", "vec"), r.row_major("src dst indexes"), r.same_element("src dst")),
        r.elements("dst", ALL_NUMBERS),
        _pattern_rule("src", "dst"),
        r.when("unless it only copies", lambda op: not _only_copies(op), lib.contiguous("dst")),
        r.when(
            "by col on A3",
            lambda op: op.arch is A3 and op.option("axis") == "col" and not _only_copies(op),
            r.needs("elements of at least 16 bits", lambda op: op.dst.element_bits >= 16),  # it copies 16-bit words
        ),
        r.when(
            "with indexes",
            lambda op: op.indexes,
            *(
                r.needs("no axis", lambda op: "axis" not in op.op.properties),
                r.elements("indexes", "i16 i32"),
                r.same_valid("src indexes"),
            ),
            r.needs(
                "indexes as wide as the elements, or 16 bits",
                lambda op: op.indexes.element_bits == max(op.src.element_bits, 16),
            ),
            r.needs(
                "dst to be valid wherever src is", lambda op: all(map(r.at_least, r.valid(op.dst), r.valid(op.src)))
            ),
        ),
    ],
)
