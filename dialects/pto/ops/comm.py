"""Copies and signals between devices, and transfers that run beside the core."""

from math import prod
from typing import Any

from xdsl.dialects.builtin import i1
from xdsl.ir import SSAValue

from ptopass.diagnostics import listed
from ptopass.dialects.pto import library as lib
from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import AtomicAttr, enum
from ptopass.dialects.pto.definition import Option, PtoOp, Retyped, Rule, define
from ptopass.dialects.pto.effects import Access, Effects, Permit, Remote, somewhere_in
from ptopass.dialects.pto.families import Refinement, atomic_if_asked, inner_flags
from ptopass.dialects.pto.ops.memory import valid_of
from ptopass.dialects.pto.ops.urma import UrmaOp, awaitable
from ptopass.dialects.pto.types import Handles, PartitionViewType, ViewType
from ptopass.dialects.pto.views import extents_of, layout_of
from ptopass.target import Arch, Pipe

_STAGING = "ping:scratch pong?:scratch"
_ROOT = Option("root", int, required=True)


def _known_shape(names: str) -> Rule:
    return r.needs(
        f"{listed(names.split(), 'and')} of a known shape", lambda op: all(view.size for _, view in op.each(names))
    )


def _same_layout(first: str, second: str) -> Rule:
    def test(op: Any) -> bool:
        return layout_of(op.op.operand(first)) == layout_of(op.op.operand(second))

    return r.needs(f"{first} and {second} of one layout", test, contextual=True)


def _staging_rules(data: str) -> list[Rule]:
    return [
        *(r.in_space("ping pong", "vec"), r.same_element(f"{data} ping")),
        r.needs("ping and pong of one type", lambda op: op.pong in (None, op.ping)),
    ]


def _in_one_piece(op: Any) -> bool:
    """Whether each view is known to fit the valid region of the staging tile."""
    rows, cols = valid_of(op.ping)
    shapes = [extents_of(value) for value in op.operands if isinstance(value.type, ViewType)]
    return all(
        None not in shape
        and prod(extent or 0 for extent in shape[:-1]) <= (rows or 0)
        and (shape[-1] or 0) <= (cols or 0)
        for shape in shapes
    )


def _staging_stand_ins(op: Any, arch: Arch) -> dict[str, Retyped]:
    """A call that goes piece by piece changes its tiles' valid shapes, or overruns a view if it cannot (TPut.hpp)."""
    names = () if _in_one_piece(op) else ("acc", "ping", "pong")
    return {name: lib.with_run_time_shape(op, name) for name in names if op.operand(name)}


def _within_group(op: Any, effects: Effects) -> Effects:
    """A collective takes its shape from one side, and parts to lie row after row (comm/a2a3/TGather.hpp)."""
    local, member = op.operand("dst") or op.src, [1, *op.members[0].type.shape]
    parts = len(op.members) if op.name in ("pto.comm.tgather", "pto.comm.tscatter") else 1
    member[-2] *= parts
    return effects if [1, *local.type.shape] == member else lib.beyond_views(effects, (local, *op.members))


def _staged_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    # A copy of several pieces may use the halves of a single tile in turn (comm/a2a3/TPut.hpp, TGet.hpp).
    halves = op.operand("members") is None and op.ping.type.rows % 2 == 0 and not _in_one_piece(op)
    pipes, flags = (Pipe.MTE2, Pipe.MTE3), inner_flags("MTE2>MTE3 MTE3>MTE2", 1 + (halves or op.pong is not None))
    if op.name == "pto.comm.tput":
        effects = atomic_if_asked(op, arch, effects)
    elif op.operand("members"):
        effects = _within_group(op, effects)
    return effects._replace(starts=pipes, ends=pipes, inner_flags=flags, remote=Remote.ORDERED)


def _staged(name: str, summary: str, signature: str, form: str, cpp: str, **fields: Any) -> None:
    fields = {"pipe": Pipe.MTE2, "scratch_on_a5": True, "refine": _staged_effects, "permits": Permit.RELOCATE, **fields}
    cpp, forms = f"comm::{name.upper()}{cpp}", (f"({form} : *)",)
    define(f"comm.{name}", summary, signature, forms=forms, stand_ins=_staging_stand_ins, cpp=cpp, **fields)


def _copy_rules() -> list[Rule]:
    return [
        r.needs(
            "a partition for a view of run-time shape",
            lambda op: all(view.size or isinstance(view, PartitionViewType) for _, view in op.each("dst src")),
        ),
        r.needs("dst and src of one shape, with '?' in the same places", lambda op: op.dst.shape == op.src.shape),
        _same_layout("dst", "src"),
        *_staging_rules("dst src"),
    ]


_COPY = f"dst:view src:view {_STAGING}", "$dst, $src, buf($ping <<, $pong>>)"
_staged(
    "tput",
    "Copies or adds local global memory to another device's, through staging tiles.",
    *_COPY,
    "<@atomicType?>($dst, $src, $ping, $pong)",
    options=(Option("atomicType", AtomicAttr, "atomic_none"),),
    rules=_copy_rules,
)
_staged("tget", "Copies another device's global memory here.", *_COPY, "($dst, $src, $ping, $pong)", rules=_copy_rules)


def _group_rules(local: str) -> list[Rule]:
    return [
        _known_shape(f"{local} members"),
        r.needs("a group of views of one type", lambda op: len({type for _, type in op.each("members")}) == 1),
        r.needs("root to be a member of the group", lambda op: 0 <= op.option("root") < len(op.op.members)),
        *_staging_rules(f"{local} members"),
    ]


def _collective(name: str, summary: str, local: str) -> None:
    members = "members...:view:some" + ":write" * (local == "src")
    _staged(
        name,
        summary,
        f"{local}:view:some {_STAGING} {members}",
        f"${local}, recv($ping <<, $pong>>), group($members...)",
        f"($members:group, ${local}, $ping, $pong)",
        options=(_ROOT,),
        rules=lambda: [
            *(*_group_rules(local), _same_layout(local, "members")),
            *[r.needs("src and members of one shape", lambda op: op.src.shape == op.members.shape)]
            * (name == "tbroadcast"),
        ],
    )


_collective("tbroadcast", "Copies `src` to every member of a group.", "src")
_collective("tscatter", "Copies a part of `src` to each member of a group.", "src")
_collective("tgather", "Copies each member of a group to its part of `dst`.", "dst")


def _reduce_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    pipes = (Pipe.MTE2, Pipe.V, Pipe.MTE3)
    flags = inner_flags("MTE2>V", 2 + (op.pong is not None)) + inner_flags("V>MTE2 V>MTE3 MTE2>MTE3 MTE3>MTE2")
    return _within_group(op, effects)._replace(starts=pipes, ends=pipes, inner_flags=flags, remote=Remote.ORDERED)


_staged(
    "treduce",
    "Reduces the members of a group into `dst`.",
    f"dst:view acc:scratch {_STAGING} members...:view",
    "$dst, $acc, recv($ping <<, $pong>>), group($members...)",
    "($members:group, $dst, $acc, $ping, $pong, @reduceOp)",
    options=(Option("reduceOp", enum("reduce_op", "sum max min", "comm::ReduceOp::"), required=True), _ROOT),
    refine=_reduce_effects,
    rules=lambda: [*_group_rules("dst"), r.needs("acc and ping of one type", lambda op: op.acc == op.ping)],
)


def _remote(how: Remote) -> Refinement:
    return lambda op, arch, effects: effects._replace(remote=Remote.ORDERED | how)


def _signal_rules(value: str) -> list[Rule]:
    return [
        _known_shape("signal"),
        r.elements(f"signal {value}", "i32"),
        r.needs("a signed signal", lambda op: op.signal.dtype == "i32"),
    ]


define(
    "comm.tnotify",
    "Sets or adds to a signal on another device. It drains no pipe first.",
    "signal:view:update value:scalar",
    forms=("($signal, $value : *)",),
    options=(Option("notifyOp", enum("notify_op", "atomic_add set", "comm::NotifyOp::"), required=True),),
    pipe=Pipe.S,
    refine=_remote(Remote.RELEASES),
    cpp="comm::TNOTIFY($signal, $value, @notifyOp)",
    rules=lambda: _signal_rules("value"),
)
_COMPARISON = Option("cmp", enum("wait_cmp", "eq ne gt ge lt le", "comm::WaitCmp::", str.upper), required=True)
for _name, _summary, _results in (
    ("twait", "Waits until a signal compares as asked.", ()),
    ("ttest", "Whether a signal compares as asked.", (i1,)),
):
    define(
        f"comm.{_name}",
        _summary,
        "signal:view cmpValue:scalar",
        forms=("($signal, $cmpValue : *) {}" + " -> ^" * len(_results),),
        options=(_COMPARISON,),
        results=_results,
        pipe=Pipe.S,
        refine=_remote(Remote.ACQUIRES),
        cpp=f"comm::{_name.upper()}($signal, $cmpValue, @cmp)",
        rules=lambda: _signal_rules("cmpValue"),
    )


def _handles(**types: Any) -> list[Rule]:
    def of_type(name: str, type: Any) -> Rule:
        return r.needs(f"{name} of the type {type}", lambda op: getattr(op, name) == type)

    return [of_type(name, type) for name, type in types.items()]


def _flat(names: str) -> list[Rule]:
    def test(op: Any) -> bool:
        return all(set(view.shape[:-1]) <= {1} for _, view in op.each(names))

    return [_known_shape(names), r.needs(f"{listed(names.split(), 'and')} to be flat: one contiguous row", test)]


def _behind(handle: SSAValue | None) -> list[Access]:
    """What the op that made a session or an event touches; each use of the handle may touch it again."""
    maker = handle.owner if handle else None
    if not isinstance(maker, PtoOp):
        return []
    if isinstance(maker, UrmaOp) and (effects := maker.definition.effects(maker, Arch.A5)):
        return list(effects.accesses)
    return [
        somewhere_in(maker.operands[at], role)
        for at, (role, *_) in maker.layout.touched
        if maker.layout.declared[at].name != "session"
    ]


def _async_effects(op: PtoOp, arch: Arch, effects: Effects) -> Effects:
    """Flags do not order the engine that copies, so the scalar pipe, which starts and awaits it, stands for it."""
    event, session = op.operand("event"), op.operand("session")
    accesses = (*effects.accesses, *_behind(event), *_behind(session))
    maker = session.owner if session else op
    id = maker.option("sync_id") if getattr(maker, "name", "") == "pto.comm.build_async_session" else 0
    return effects._replace(
        accesses=accesses,
        inner_flags=((Pipe.MTE3, Pipe.MTE2, id),),  # comm/async/sdma/sdma_async_detail_basic.hpp
        remote=Remote.ORDERED | (Remote.ACQUIRES if event else Remote.RELEASES),
    )


def _asynchronous(name: str, summary: str, signature: str, result: Any, **fields: Any) -> None:
    operands = ", ".join(f"${word.partition(':')[0]}" for word in signature.split())
    fields = {"forms": (f"({operands} : *) {{}} -> ^",), "pipe": Pipe.S, "refine": _async_effects, **fields}
    define(name, summary, signature, results=(result,), **fields)


_asynchronous(
    "comm.build_async_session",
    "Opens a session for asynchronous copies, which keeps using `scratch`.",
    "scratch:update:some workspace:pointer:update:some",
    Handles.SESSION,
    options=(
        *(Option("sync_id", int, 0), Option("block_bytes", int, 32768), Option("comm_block_offset", int, 0)),
        *(Option("queue_num", int, 1), Option("channel_group_idx", int, 2**32 - 1)),
    ),
    cpp=(
        "comm::BuildAsyncSession<comm::DmaEngine::SDMA>($scratch, $workspace:bytes, $result, @sync_id, "
        "comm::sdma::SdmaBaseConfig{@block_bytes, @comm_block_offset, @queue_num}, @channel_group_idx)"
    ),
    rules=lambda: [
        *(r.in_space("scratch", "vec"), r.elements("workspace", "i8"), r.in_range("sync_id", 0, 7)),
        *(r.in_range("block_bytes", 1), r.in_range("comm_block_offset", 0), r.in_range("queue_num", 1, 2**32 - 1)),
        r.in_range("channel_group_idx", 0, 2**32 - 1),
    ],
)
for _name, _way in (("tput_async", "to"), ("tget_async", "from")):
    _asynchronous(
        f"comm.{_name}",
        f"Starts a copy {_way} another device. Only waiting for its event orders later work after it.",
        "dst:view:some src:view session:any:none",
        Handles.EVENT,
        cpp=f"comm::{_name.upper()}<comm::DmaEngine::SDMA>($dst, $src, $session)",
        rules=lambda: [
            *_flat("dst src"),
            r.same_element("dst src"),
            r.same_shape("dst src"),
            *_handles(session=Handles.SESSION),
        ],
    )
for _name, _summary in (
    ("wait", "Waits for an asynchronous copy."),
    ("test", "Whether an asynchronous copy has ended."),
):
    _asynchronous(
        f"comm.{_name}_async_event",
        _summary,
        "event:any:none session:any:none",
        i1,
        cpp=f"$event.{_name.capitalize()}($session)",
        rules=lambda: [*_handles(event=Handles.EVENT, session=Handles.SESSION), *awaitable()],
    )
_asynchronous(
    "make_prefetch_async_context",
    "The context for asynchronous prefetches.",
    "workspace:pointer:none",
    Handles.PREFETCH_CONTEXT,
    pipe=None,
    cpp="PrefetchAsyncContext($workspace:bytes)",
    rules=lambda: [r.elements("workspace", "i8")],
)
_asynchronous(
    "get_prefetch_async_session",
    "The session on which a context's prefetches are awaited.",
    "ctx:any:none",
    Handles.SESSION,
    forms=("$ctx {} : * -> ^",),
    pipe=None,
    cpp="$ctx.session",
    rules=lambda: _handles(ctx=Handles.PREFETCH_CONTEXT),
)
_asynchronous(
    "tprefetch_async",
    "Starts to bring a view into the L2 cache.",
    "src:view ctx:any:none",
    Handles.EVENT,
    cpp="TPREFETCH_ASYNC($src, $ctx)",
    rules=lambda: [*_flat("src"), *_handles(ctx=Handles.PREFETCH_CONTEXT)],
)
