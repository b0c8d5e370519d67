"""The tile ops of the model kernels."""

from typing import Any

from ptopass.dialects.pto.attributes import AtomicAttr, enum
from ptopass.dialects.pto.definition import Option, PtoOp, define
from ptopass.dialects.pto.effects import Effects, Part, Remote, Role
from ptopass.target import Arch, Pipe, Space

_V_S = ((Pipe.V, Pipe.S, 0), (Pipe.S, Pipe.V, 0))


def _op(name: str, signature: str, **fields: Any) -> None:
    names = [word.split(":")[0].rstrip("?") for word in signature.split()]
    arguments = ", ".join(f"${operand}" for operand in ["dst", *(other for other in names if other != "dst")])
    call = name.upper().replace(".", "_")
    define(name, "", signature, **{"pipe": Pipe.V, "cpp": f"{call}({arguments})"} | fields)


def _scalar_steps(op: PtoOp, arch: Arch, effects: Effects) -> Effects:
    return effects._replace(inner_flags=_V_S) if arch is Arch.A3 else effects


def _divs(op: PtoOp, arch: Arch, effects: Effects) -> Effects:
    if op.type_of("dst").scalar.is_float:
        return effects
    return (
        _scalar_steps(op, arch, effects)
        if arch is Arch.A3
        else effects._replace(ends=(Pipe.V, Pipe.S), inner_flags=_V_S[:1])
    )


def _move_pipe(op: PtoOp, arch: Arch) -> Pipe:
    source, to = op.type_of("src").space, op.type_of("dst").space
    return (
        Pipe.FIX
        if source is Space.ACC
        else Pipe.MTE1
        if source is Space.MAT
        else Pipe.MTE3
        if to is Space.MAT
        else Pipe.V
    )


def _copy(op: PtoOp, arch: Arch, effects: Effects) -> Effects:
    src, dst = op.type_of("src"), op.type_of("dst")
    return effects._replace(
        copies=all(getattr(src, f) == getattr(dst, f) for f in ("space", "dtype", "layout", "rows", "cols"))
    )


def _window(op: PtoOp, arch: Arch, effects: Effects) -> Effects:
    dst, src = effects.accesses
    at = (op.operand("indexRow"), op.operand("indexCol"))
    return effects._replace(accesses=(dst, src._replace(part=Part.WINDOW, at=at, like=dst.value)))


def _atomic(op: PtoOp, arch: Arch, effects: Effects) -> Effects:
    dst, *rest = effects.accesses
    return (
        effects._replace(accesses=(dst._replace(role=Role.ATOMIC), *rest))
        if op.option("atomicType") == "atomic_add"
        else effects
    )


def _put(op: PtoOp, arch: Arch, effects: Effects) -> Effects:
    pipes = (Pipe.MTE2, Pipe.MTE3)
    flags = tuple((*way, id) for way in (pipes, pipes[::-1]) for id in range(1 + bool(op.operand("pong"))))
    return _atomic(op, arch, effects)._replace(starts=pipes, ends=pipes, inner_flags=flags, remote=Remote.ORDERED)


def _broadcast(op: PtoOp, arch: Arch, effects: Effects) -> Effects:
    return effects._replace(
        library_scratch=arch is Arch.A3 and not op.operand("tmp") and not op.type_of("src1").row_major
    )


for _name in ("tadd", "tsub", "tmul", "tdiv", "tmax", "tmin"):
    _op(_name, "src0 src1 dst", in_place="src0 src1")
for _name in ("tadds", "tsubs", "tmuls", "tmaxs", "tmins"):
    _op(_name, "src scalar dst", in_place="src")
_op("tdivs", "src scalar dst", in_place="src", refine=_divs)
for _name in ("tabs", "tneg", "texp", "tlog", "tsqrt"):
    _op(_name, "src dst", in_place="src")
for _name in ("trecip", "tcolexpand", "tcolmax", "tcolsum"):
    _op(_name, "src dst")
_op("trowexpand", "src dst", refine=_scalar_steps)
_op("trsqrt", "src dst tmp?", scratch_on_a5=True)
_op("ttrans", "src tmp? dst", scratch_on_a5=True, refine=_scalar_steps)
for _name in ("trowsum", "trowmax"):
    _op(_name, "src tmp? dst")
for _name in ("mul", "div", "sub", "add", "expdif"):
    _op(f"trowexpand{_name}", "src0 src1 tmp? dst", in_place="src0", refine=_broadcast)
    _op(f"tcolexpand{_name}", "src0 src1 dst", in_place="src0")
_op("texpands", "scalar dst")
_op("tfillpad", "src dst:whole", in_place="src")
_op("tconcat", "src0 src1 dst")
_op("tgather", "src:some indices tmp? dst")
_op("tsort32", "src idx tmp? dst:some", scratch_on_a5=True)
_op("tmrgsort", "src blockLen:index dst:some")
_op(
    "tci",
    "start:scalar tmp? dst",
    pipe=Pipe.S,
    options=(Option("descending", bool, False),),
    cpp="TCI<^dst, ^start, 0>($dst, $start)",
)
_ROUND = enum("round_mode", "NONE RINT ROUND FLOOR CEIL TRUNC ODD CAST_RINT=RINT", "RoundMode::CAST_", str)
_SATURATE = enum("saturation_mode", "ON OFF", "SaturationMode::", str)
_op(
    "tcvt",
    "src tmp? dst",
    options=(Option("rmode", _ROUND, "CAST_RINT"), Option("satmode", _SATURATE, "OFF")),
    refine=lambda op, arch, effects: effects._replace(
        in_place=(op.src,) * (op.src.type.element_bits >= op.dst.type.element_bits)
    ),
    cpp="TCVT($dst, $src, $tmp, @rmode, @satmode)",
)
_op("tload", "src:view dst", pipe=Pipe.MTE2)
_ATOMIC = (Option("atomicType", AtomicAttr, "atomic_none"),)
_op(
    "tstore",
    "src dst:view",
    options=_ATOMIC,
    pipe=lambda op, arch: Pipe.FIX if op.src.type.space is Space.ACC else Pipe.MTE3,
    refine=_atomic,
    cpp=lambda op, arch: (
        "TSTORE<^src, ^dst, @atomicType>($dst, $src)"
        if op.option("atomicType") == "atomic_add"
        else "TSTORE($dst, $src)"
    ),
)
_op("tmov", "src dst", pipe=_move_pipe, in_place="src", refine=_copy)
_op(
    "textract",
    "src indexRow:index indexCol:index dst",
    pipe=_move_pipe,
    refine=_window,
    cpp="TEXTRACT($dst, $src, $indexRow:uint16_t, $indexCol:uint16_t)",
)
_op("tmatmul", "lhs rhs dst", pipe=Pipe.M)
_op(
    "tmatmul.acc",
    "acc_in lhs rhs dst:update",
    pipe=Pipe.M,
    in_place="acc_in",
    refine=lambda op, arch, effects: effects._replace(tied=op.acc_in, accumulates=True),
)
define(
    "comm.tput",
    "",
    "dst:view src:view ping:scratch pong?:scratch",
    forms=("($dst, $src, buf($ping <<, $pong>>) : *)",),
    options=_ATOMIC,
    pipe=Pipe.MTE2,
    scratch_on_a5=True,
    refine=_put,
    cpp="comm::TPUT<@atomicType?>($dst, $src, $ping, $pong)",
)
define(
    "comm.tnotify",
    "",
    "signal:view:update value:scalar",
    forms=("($signal, $value : *)",),
    options=(Option("notifyOp", enum("notify_op", "atomic_add set", "comm::NotifyOp::")),),
    pipe=Pipe.S,
    refine=lambda op, arch, effects: effects._replace(remote=Remote.ORDERED | Remote.RELEASES),
    cpp="comm::TNOTIFY($signal, $value, @notifyOp)",
)
define(
    "comm.twait",
    "",
    "signal:view cmpValue:scalar",
    forms=("($signal, $cmpValue : *)",),
    options=(Option("cmp", enum("wait_cmp", "eq ne gt ge lt le", "comm::WaitCmp::", str.upper)),),
    pipe=Pipe.S,
    refine=lambda op, arch, effects: effects._replace(remote=Remote.ORDERED | Remote.ACQUIRES),
    cpp="comm::TWAIT($signal, $cmpValue, @cmp)",
)
