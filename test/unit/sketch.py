"""Small kernels in few words, for the checker's tests."""

import re

from ptopass import pipeline
from ptopass.machine.explore import QUICK, check

TYPES = {
    "V": "!pto.tile_buf<vec, 8x64xf32>",
    "BIG": "!pto.tile_buf<vec, 16x64xf32>",
    "DYN": "!pto.tile_buf<vec, 16x64xf32, valid=?x?>",
    "HALF": "!pto.tile_buf<vec, 8x32xf32>",
    "INT": "!pto.tile_buf<vec, 8x64xi32>",
    "COL": "!pto.tile_buf<vec, 8x1xf32, blayout=col_major>",
    "PART": "!pto.partition_tensor_view<8x64xf32>",
}
SIGNAL = """%flags = pto.castptr %in : !pto.ptr<f32> -> !pto.ptr<i32>
%all = pto.make_tensor_view %flags, shape = [%c1, %c1], strides = [%c1, %c1] : !pto.tensor_view<?x?xi32>
%one = pto.partition_view %all, offsets = [%c0, %c0], sizes = [%c1, %c1] : !pto.tensor_view<?x?xi32>
pto.comm.tnotify(%one, %three : !pto.partition_tensor_view<1x1xi32>, i32) {notifyOp = #pto<notify_op set>}"""
_PARTS = "".join(
    f"%{name}{row} = pto.partition_view %{name}_view, offsets = [%c{row}, %c0], sizes = [%c8, %c64]"
    " : !pto.tensor_view<?x?xf32> -> $PART\n"
    for name in ("in", "out")
    for row in (0, 4, 8)
)
_VIEWS = "".join(
    f"%{name}_view = pto.make_tensor_view %{name}, shape = [%c512, %c64], strides = [%c64, %c1]"
    " : !pto.tensor_view<?x?xf32>\n"
    for name in ("in", "out")
)


def kernel(body, arch="a3", core="vector", **types):
    """`%cN` and `%atN` are constants, `%in0` and `%out8` views at that row, and `$V` a type. One op a line:

    `tile %x: V @ 0`, `load %in0 %x`, `store %x %out0`, `tadd %x %y %z`, `set V MTE2 0`, `wait ...`, `sync V MTE2` for
    both, and `barrier V` are spelt out; anything else stays.
    """
    known = dict.fromkeys(re.findall(r"%(?:in|out)\d+", _PARTS), "$PART") | {"%two": "f32", "%three": "i32"}
    lines = [text for line in body.strip().splitlines() for text in _spelt(line.strip(), known)]
    text = _VIEWS + _PARTS + "\n".join(lines)
    constants = [f"%c{n} = arith.constant {n} : index" for n in dict.fromkeys(re.findall(r"%c(\d+)", text))]
    constants += [f"%at{n} = arith.constant {n} : i64" for n in dict.fromkeys(re.findall(r"%at(\d+)", text))]
    constants += ["%two = arith.constant 2.0 : f32", "%three = arith.constant 3 : i32"]
    text = "\n".join([*constants, re.sub(r"\$(\w+)", lambda match: (TYPES | types)[match[1]], text)])
    return f"""module attributes {{pto.target_arch = "{arch}"}} {{
func.func @k(%in: !pto.ptr<f32>, %out: !pto.ptr<f32>, %n: index)
    attributes {{pto.kernel_kind = #pto.kernel_kind<{core}>}} {{
{text}
return
}}}}"""


def _spelt(line, known):
    match line.replace(":", " ").split():
        case ["tile", name, type, *address]:
            known[name] = f"${type}"
            return [f"{name} = pto.alloc_tile{f' addr = %at{address[1]}' if address else ''} : ${type}"]
        case ["name", name, type]:
            known[name] = f"${type}"
            return []
        case ["set" | "wait" as verb, source, sink, id]:
            return [f"pto.{verb}_flag[<PIPE_{source}>, <PIPE_{sink}>, <EVENT_ID{id}>]"]
        case ["sync", source, sink]:
            return [text for verb in ("set", "wait") for text in _spelt(f"{verb} {source} {sink} 5", known)]
        case ["barrier", pipe]:
            return [f"pto.barrier <PIPE_{pipe}>"]
        case [name, *sources, last] if re.fullmatch(r"load|store|t[a-z.]+", name):
            ins = f"{', '.join(sources)} : {', '.join(known[source] for source in sources)}"
            return [f"pto.{name if name[0] == 't' else 't' + name} ins({ins}) outs({last} : {known[last]})"]
    return [line]


def verdict(body, pinned=None, **settings):
    (only,) = check(pipeline.load(kernel(body, **settings)), pinned or {}, QUICK)
    return only


def kinds(body, **settings):
    return {witness.finding.kind.value for witness in verdict(body, **settings).witnesses}
