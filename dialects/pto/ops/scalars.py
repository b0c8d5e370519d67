"""Work of the scalar pipe: single elements, local variables, and queries of the chip."""

from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue

from ptopass.dialects.pto.definition import Definition, Kind, Option, PtoOp, define
from ptopass.dialects.pto.effects import Effects, Part, Remote
from ptopass.dialects.pto.types import INDEX, EventArrayType, LocalArrayType, StructType
from ptopass.target import Arch, Pipe, Space


def _one_element(op: PtoOp, arch: Arch, effects: Effects) -> Effects:
    access = effects.accesses[0]._replace(part=Part.ELEMENT, at=(op.operand("offset"),))
    return effects._replace(accesses=(access,), cached=getattr(access.value.type, "space", None) is Space.GM)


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
    )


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
    )


class SetValueOp(PtoOp):
    definition = Definition(
        "tsetval",
        "Writes the element of a tile at a flat offset.",
        "dst offset:index val:scalar",
        pipe=Pipe.S,
        refine=_one_element,
        cpp="$dst.SetValue($offset, $val)",
    )


for _name, _summary, _call in (
    ("get_block_idx", "This block's number.", "get_block_idx"),
    ("get_block_num", "The number of blocks.", "get_block_num"),
    ("get_subblock_idx", "This vector core's number in its block.", "get_subblockid"),
    ("get_subblock_num", "The number of vector cores in a block.", "get_subblockdim"),
):
    define(_name, _summary, forms=("",), results=(i64,), cpp=f"{_call}()", pure=True)

for _name, _summary, _type in (
    ("local_array", "An array of scalars, local to the function.", LocalArrayType),
    ("eventid_array", "An array of event ids, local to the function.", EventArrayType),
    ("struct", "A struct of scalars, local to the function.", StructType),
):
    define(f"declare_{_name}", _summary, forms=("{} -> ^",), results=(_type,))

define(
    "local_array_get",
    "Reads an element of a local array.",
    "array:any:none indices...:index",
    forms=("$array[$indices...] {} : ^array -> ^",),
    results=(Kind.SCALAR,),
    infer=lambda groups, _: [getattr(groups["array"][0].type, "element", INDEX)],
    cpp="$array[$indices:subscripts]",
)
define(
    "local_array_set",
    "Writes an element of a local array.",
    "array:any:none indices...:index value:scalar",
    forms=("$array[$indices...], $value {} : ^array, ^value",),
    cpp="$array[$indices:subscripts] = $value",
)
define(
    "eventid_array_get",
    "Reads an event id from an array.",
    "array:any:none index:index",
    forms=("$array[$index] {} : ^array",),
    results=(INDEX,),
    cpp="$array[$index]",
)
define(
    "eventid_array_set",
    "Writes an event id into an array.",
    "array:any:none index:index value:index",
    forms=("$array[$index], $value {} : ^array",),
    cpp="$array[$index] = $value",
)


def _member(op: PtoOp) -> str:
    return "$s" + "".join(f".f{step}" for step in op.option("path"))


_PATH = (Option("path", tuple, required=True),)
define(
    "struct_get",
    "Reads a scalar member of a struct.",
    "s:any:none",
    forms=("$s[@path...] {} : ^s -> ^",),
    options=_PATH,
    results=(Kind.ANY,),
    cpp=lambda op, arch: _member(op),
)
define(
    "struct_set",
    "Writes a scalar member of a struct.",
    "s:any:none value:any:none",
    forms=("$s[@path...], $value {} : *",),
    options=_PATH,
    cpp=lambda op, arch: f"{_member(op)} = $value",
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
