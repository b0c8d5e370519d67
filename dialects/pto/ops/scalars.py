"""Work of the scalar pipe: single elements, local variables, and queries of the chip."""

from typing import Any

from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import enum
from ptopass.dialects.pto.definition import Definition, Kind, Option, PtoOp, Rule, define
from ptopass.dialects.pto.effects import Effects, Permit, Remote, exactly
from ptopass.dialects.pto.extents import Element
from ptopass.dialects.pto.library import FLUSH_CACHE
from ptopass.dialects.pto.ops.memory import physical_type_of
from ptopass.dialects.pto.types import INDEX, EventArrayType, LocalArrayType, StructType, scalar_of, type_text
from ptopass.target import Arch, Pipe, Space


def _one_element(op: PtoOp, arch: Arch, effects: Effects) -> Effects:
    value, role = effects.accesses[0][:2]
    access = exactly(value, role, Element(op.operand("offset")))
    in_global = getattr(value.type, "space", None) is Space.GM
    return effects._replace(accesses=(access,), cached=in_global, permits=Permit.ALL)


def observable(op: PtoOp, arch: Arch, effects: Effects) -> Effects:
    return effects._replace(remote=Remote.ORDERED)


class LoadScalarOp(PtoOp):
    ptr: SSAValue
    offset: SSAValue


class StoreScalarOp(PtoOp):
    ptr: SSAValue
    offset: SSAValue
    value: SSAValue


for _suffix, _index in (("_scalar", ""), ("", ", ^offset")):
    define(
        f"load{_suffix}",
        "Reads an element of global memory, through the scalar data cache.",
        "ptr:pointer offset:index",
        LoadScalarOp,
        forms=(f"$ptr[$offset] {{}} : ^ptr{_index} -> ^", "$ptr[$offset] {} : ^ptr <<, ^offset>> -> ^"),
        results=(Kind.SCALAR,),
        infer=lambda groups, _: [getattr(groups["ptr"][0].type, "element", INDEX)],
        pipe=Pipe.S,
        refine=_one_element,
        cpp="$ptr[$offset]",
        rules=lambda: [r.same_element("ptr result")],
    )
    define(
        f"store{_suffix}",
        "Writes an element of global memory, through the scalar data cache.",
        "ptr:pointer:write offset:index value:scalar",
        StoreScalarOp,
        forms=(
            f"$value, $ptr[$offset] {{}} : ^ptr{_index}, ^value",
            "$value, $ptr[$offset] {} : ^ptr <<, ^offset>>, ^value",
        ),
        pipe=Pipe.S,
        refine=_one_element,
        cpp="$ptr[$offset] = $value",
        rules=lambda: [r.same_element("ptr value")],
    )


def _element_rules(tile: str, scalar: str) -> list[Rule]:
    def inside(op: Any) -> bool:
        type = physical_type_of(op.op.operand(tile))
        return 0 <= (op.constant("offset") or 0) < type.nbytes * 8 // type.element_bits

    def same_kind(op: Any) -> bool:
        return bool(
            r.dtype_of(getattr(op, tile)).removeprefix("u") == r.dtype_of(getattr(op, scalar)).removeprefix("u")
        )

    return [
        r.in_space(tile, "vec"),
        r.needs(f"{scalar} to have the element type of {tile}", same_kind),
        r.needs(f"offset to lie within {tile}", inside, contextual=True),
    ]


class GetValueOp(PtoOp):
    definition = Definition(
        "tgetval",
        "Reads the element of a tile at a flat offset.",
        "src offset:index",
        ("ins($src, $offset : *) {} outs : ^",),
        results=(Kind.SCALAR,),
        infer=lambda groups, _: [getattr(groups["src"][0].type, "element", INDEX)],
        pipe=Pipe.S,
        refine=_one_element,
        cpp="$src.GetValue($offset)",
        rules=lambda: _element_rules("src", "result"),
    )


class SetValueOp(PtoOp):
    definition = Definition(
        "tsetval",
        "Writes the element of a tile at a flat offset.",
        "dst offset:index val:scalar",
        pipe=Pipe.S,
        refine=_one_element,
        cpp="$dst.SetValue($offset, $val)",
        rules=lambda: _element_rules("dst", "val"),
    )


for _name, _summary, _call in (
    ("get_block_idx", "This block's number.", "get_block_idx"),
    ("get_block_num", "The number of blocks.", "get_block_num"),
    ("get_subblock_idx", "This vector core's number in its block.", "get_subblockid"),
    ("get_subblock_num", "The number of vector cores in a block.", "get_subblockdim"),
    ("get_l2_cache_offset", "The bytes from global memory to its mapping without the L2 cache.", "get_l2_cache_offset"),
):
    define(_name, _summary, forms=("",), results=(i64,), cpp=f"{_call}()", pure=True)

for _name, _summary, _type in (
    ("local_array", "An array of scalars, local to the function.", LocalArrayType),
    ("eventid_array", "An array of event ids, local to the function.", EventArrayType),
    ("struct", "A struct of scalars, local to the function.", StructType),
):
    define(f"declare_{_name}", _summary, forms=("{} -> ^",), results=(_type,))


def _array_rules(scalar: str) -> list[Rule]:
    return [
        r.needs("a !pto.local_array", lambda op: isinstance(op.array, LocalArrayType)),
        r.needs("an index for each dimension", lambda op: len(op.op.indices) == len(op.array.shape)),
        r.same_element(f"array {scalar}"),
    ]


def _event_array_rules() -> list[Rule]:
    return [r.needs("a !pto.eventid_array", lambda op: isinstance(op.array, EventArrayType))]


define(
    "local_array_get",
    "Reads an element of a local array.",
    "array:any:none indices...:index",
    forms=("$array[$indices...] {} : ^array -> ^",),
    results=(Kind.SCALAR,),
    infer=lambda groups, _: [getattr(groups["array"][0].type, "element", INDEX)],
    cpp="$array[$indices:subscripts]",
    rules=lambda: _array_rules("result"),
)
define(
    "local_array_set",
    "Writes an element of a local array.",
    "array:any:none indices...:index value:scalar",
    forms=("$array[$indices...], $value {} : ^array, ^value",),
    cpp="$array[$indices:subscripts] = $value",
    rules=lambda: _array_rules("value"),
)
define(
    "eventid_array_get",
    "Reads an event id from an array.",
    "array:any:none index:index",
    forms=("$array[$index] {} : ^array",),
    results=(INDEX,),
    cpp="$array[$index]",
    rules=_event_array_rules,
)
define(
    "eventid_array_set",
    "Writes an event id into an array.",
    "array:any:none index:index value:index",
    forms=("$array[$index], $value {} : ^array",),
    cpp="$array[$index] = $value",
    rules=_event_array_rules,
)


def _member(op: PtoOp) -> str:
    return "$s" + "".join(f".f{step}" for step in op.option("path"))


def _member_rules(scalar: str) -> list[Rule]:
    def check(op: Any) -> str | None:
        member = op.s
        for step in op.option("path"):
            count = len(member.members) if isinstance(member, StructType) else 0
            if not 0 <= step < count:
                return f"has the path index {step}, which is out of range for {type_text(member)}"
            member = member.members[step]
        if member == op.s or scalar_of(member) is None:
            return f"needs a path that ends at a scalar member, not at {member}"
        return None if member == getattr(op, scalar) else f"needs {scalar} of the member's type, {type_text(member)}"

    return [Rule(f"a path to a scalar member of the type of {scalar}", check)]


_PATH = (Option("path", tuple, required=True),)
define(
    "struct_get",
    "Reads a scalar member of a struct.",
    "s:any:none",
    forms=("$s[@path...] {} : ^s -> ^",),
    options=_PATH,
    results=(Kind.ANY,),
    cpp=lambda op, arch: _member(op),
    rules=lambda: _member_rules("result"),
)
define(
    "struct_set",
    "Writes a scalar member of a struct.",
    "s:any:none value:any:none",
    forms=("$s[@path...], $value {} : *",),
    options=_PATH,
    cpp=lambda op, arch: f"{_member(op)} = $value",
    rules=lambda: _member_rules("value"),
)
define(
    "print",
    "Prints a scalar, for debugging.",
    "scalar",
    forms=("ins(@format, $scalar : *)",),
    options=(Option("format", str, required=True),),
    pipe=Pipe.S,
    refine=observable,
    cpp="cce::printf(@format, $scalar)",
)
define("trap", "Aborts the kernel.", forms=("",), pipe=Pipe.S, refine=observable, cpp="trap()")


class AssertOp(PtoOp):
    """It has effects and permits nothing, so no op that it may guard passes it."""

    definition = Definition(
        "assert",
        "Aborts the kernel with a message unless the condition holds. The checker leaves out inputs that fail it.",
        "condition:scalar",
        ("$condition {} : *",),
        (Option("message", str, "pto.assert failed"),),
        pipe=Pipe.S,
        cpp="DEBUG_CHECK($condition, @message)",
        rules=lambda: [r.needs("a condition of type i1", lambda op: type_text(op.op.condition.type) == "i1")],
    )
    condition: SSAValue


def _print_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """It prints the whole C++ tile, whatever is valid, and reads a view with scalar loads (TPrint.hpp)."""
    return effects._replace(remote=Remote.ORDERED, cached=op.src.type.space is Space.GM)


define(
    "tprint",
    "Prints a tile or a view, for debugging. Tiles outside vec go through `tmp`, a view.",
    "src:memory:whole tmp?:view",
    options=(
        Option(
            "printFormat",
            enum(
                "print_format",
                "width8_precision4 width8_precision2 width10_precision6",
                "PrintFormat::",
                str.title,
            ),
            "width8_precision4",
        ),
    ),
    pipe=Pipe.S,
    scratch_on_a5=True,
    permits=Permit.RELOCATE,
    refine=_print_effects,
    # It copies to tmp by DMA, and reads that back through the cache.
    cpp=lambda op, arch: f"{FLUSH_CACHE}; " * bool(op.tmp) + "TPRINT<@printFormat?>($src, $tmp)",
    rules=lambda: [
        r.elements("src", "i8 i16 i32 f16 f32"),
        r.when("without a tmp", lambda op: op.tmp is None, r.in_space("src", "vec gm")),
        r.when("with a tmp", lambda op: op.tmp, r.in_space("src", "vec mat acc"), r.same_element("src tmp")),
        r.on(Arch.A5, r.in_space("src", "vec acc gm")),
    ],
)
