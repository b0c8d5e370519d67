"""Gathers to other devices and scatters from them, by lists of descriptors in global memory.

Their headers are not known, so each is taken to touch all of global memory, and to need every pipe.
"""

from typing import Any

from xdsl.dialects.builtin import i1

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import enum
from ptopass.dialects.pto.definition import Option, PtoOp, Rule, define
from ptopass.dialects.pto.effects import Effects, Remote, Role, somewhere_in
from ptopass.dialects.pto.queries import pointers_at
from ptopass.dialects.pto.types import Handles
from ptopass.target import Arch, Core, Pipe, pipes_of

_ENGINE = "comm::DmaEngine::URMA"
_SCRATCH_BYTES = 1184
"""The size of `UrmaGatherSimtScratch`."""
_POLICY = Option(
    "cqe_policy", enum("urma_cqe_policy", "no_cqe one_cqe final", "comm::urma::UrmaCqePolicy::", dotted=True), "one_cqe"
)
_SUBMITS = enum("async_submit_mode", "immediate defer defer_and_submit", "comm::AsyncSubmitMode::", str.upper, True)


class UrmaOp(PtoOp):
    """Its second result says whether it succeeded."""


def awaitable() -> list[Rule]:
    """For an op that waits for an event, or tests it."""

    def has_own_session(op: Any) -> bool:
        event, session = op.op.event.owner, op.op.session
        return (
            event.operand("session") is session if isinstance(event, UrmaOp) else not isinstance(session.owner, UrmaOp)
        )

    def is_reported(op: Any) -> bool:
        return getattr(op.op.event.owner, "properties", {}).get("cqe_policy") != _POLICY.attribute("no_cqe")

    return [
        r.needs("a URMA event to come with the session that made it", has_own_session, contextual=True),
        r.needs("an event whose end is reported, which no_cqe turns off", is_reported, contextual=True),
    ]


def _effects(op: PtoOp, arch: Arch, effects: Effects) -> Effects:
    memory = dict.fromkeys([*(access.value for access in effects.accesses), *pointers_at(op)])
    pipes = tuple(sorted(pipes_of(Core.VECTOR), key=lambda pipe: (pipe is not Pipe.S, pipe)))
    accesses = tuple(somewhere_in(value, Role.UPDATE) for value in memory)
    return Effects(pipes, pipes, accesses, cached=True, remote=~Remote.NONE)


def _define(name: str, summary: str, signature: str, form: str, handle: Any, **fields: Any) -> None:
    define(
        f"comm.{name}",
        f"{summary} It needs a pto-isa that has URMA gathers.",
        f"{signature} scratch?:update:some",
        UrmaOp,
        forms=(f"{form} <<scratch($scratch : *)>> {{}} -> ^, ^",),
        results=(handle, i1),
        pipe=Pipe.S,
        core=Core.VECTOR,
        refine=_effects,
        **fields,
    )


_define(
    "build_urma_session",
    "Opens a session for gathers and scatters.",
    "workspace:pointer:update:some",
    "workspace($workspace : *)",
    Handles.SESSION,
    cpp=f"$result = {{}}; $result:second = comm::BuildAsyncSession<{_ENGINE}>($workspace:bytes, $scratch, $result)",
    rules=lambda: [
        *(r.only_on(Arch.A5), r.in_space("workspace", "gm"), r.elements("workspace", "i8")),
        *(r.in_space("scratch", "vec"), r.holds_bytes("scratch", f"{_SCRATCH_BYTES} bytes", lambda _: _SCRATCH_BYTES)),
    ],
)


def _transfer(name: str, summary: str, remotes: str, call: str, lists: dict[str, str]) -> None:
    """`lists` has the C++ type of each list's entries, in the order of the call."""
    counts = {each: f"{each[:-1]}Count" for each in lists}

    def cpp(op: PtoOp, arch: Arch) -> str:
        has_lists = op.operand("segments") is not None
        checks = ["$session.valid", f"$session.engine == {_ENGINE}"]
        checks += [f"${each}:bool && ${counts[each]}:bool" for each in lists if has_lists]
        given = (
            f"(__gm__ const comm::{type}*)" + (f"${each}:bytes, ${counts[each]}" if has_lists else "nullptr, 0")
            for each, type in lists.items()
        )
        return (
            "$session.cfg.urma.cqePolicy = @cqe_policy; $session.submitMode = @submit_mode; "
            f"$session.batchSize = @batch_size; $result = {' && '.join(checks)} "
            f"? comm::{call}<{_ENGINE}>({', '.join(given)}, $session) : comm::AsyncEvent::Failed({_ENGINE}); "
            "$result:second = !$result.postFailed"
        )

    def rules() -> list[Rule]:
        def fits_session(op: Any) -> bool:
            maker = op.op.session.owner
            return (
                isinstance(maker, UrmaOp)
                and op.session == Handles.SESSION
                and maker.operand("scratch") is op.op.scratch
            )

        def only_submits(op: Any) -> bool:
            return (op.option("cqe_policy"), op.option("submit_mode")) == ("final", "defer_and_submit")

        names = [*lists, *counts.values()]
        return [
            r.needs(
                "both lists with their counts, or neither", lambda op: len({not op.op.operand(n) for n in names}) == 1
            ),
            r.when(
                "without lists", lambda op: op.segments is None, r.needs("final and defer_and_submit", only_submits)
            ),
            *(r.in_space(" ".join(lists), "gm"), r.elements(" ".join(counts.values()), "i32")),
            r.in_range("batch_size", 0, 2**32 - 1),
            r.when("to defer", lambda op: op.option("submit_mode") != "immediate", r.in_range("batch_size", 1)),
            r.needs("a session from build_urma_session, and the scratch that it got", fits_session, contextual=True),
        ]

    _define(
        name,
        summary,
        f"{remotes}?:pointer {counts[remotes]}?:index segments?:pointer segmentCount?:index session:any:none",
        f"<<{remotes}(${remotes}, ${counts[remotes]} : *) segments($segments, $segmentCount : *)>> "
        "session($session : *)",
        Handles.EVENT,
        options=(_POLICY, Option("submit_mode", _SUBMITS, "immediate"), Option("batch_size", int, 2**32 - 1)),
        cpp=cpp,
        rules=rules,
    )


_transfer(
    "tput_async_gather",
    "Starts to copy local segments to other devices.",
    "destinations",
    "TPUT_ASYNC",
    {"destinations": "GatherDestination", "segments": "GatherSegment"},
)
_transfer(
    "tget_async_scatter",
    "Starts to copy from other devices to local segments.",
    "sources",
    "TGET_ASYNC",
    {"segments": "ScatterSegment", "sources": "ScatterSource"},
)
