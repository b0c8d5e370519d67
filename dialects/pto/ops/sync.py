"""Flags, barriers and fences within a core, signals between cores, and the sections that choose a core."""

from typing import Any

from xdsl.ir import Block, Operation, Region, SSAValue

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import EventAttr, PipeAttr, SpaceAttr, enum
from ptopass.dialects.pto.definition import Definition, Option, PtoOp, Rule, define
from ptopass.dialects.pto.effects import Effects, Remote
from ptopass.dialects.pto.library import FLUSH_CACHE
from ptopass.dialects.pto.ops.scalars import observable
from ptopass.dialects.pto.queries import arch_of, core_of
from ptopass.dialects.pto.types import Handles, MemoryType, scalar_of
from ptopass.target import EVENT_IDS, Arch, Core, Pipe, has_barrier, pipes_of

_WORK = (
    "TLOAD=MTE2 TSTORE_ACC=FIX TSTORE_VEC=MTE3 TMOV_M2L=MTE1 TMOV_M2S=FIX TMOV_M2B=MTE1 TMOV_M2V=V TMOV_V2M=FIX "
    "TMATMUL=M TVEC=V TVECWAIT_EVENT=V " + " ".join(f"PIPE_{pipe.name}={pipe.name}" for pipe in Pipe)
)
EventTypeAttr = enum("pipe_event_type", _WORK, "PIPE_", dotted=True)
SyncTypeAttr = enum("sync_op_type", _WORK, "PIPE_", dotted=True)
_PIPE_OF = {word: Pipe[cpp.removeprefix("PIPE_")] for word, cpp in EventTypeAttr.cases.items()}
_WORK_OF = {pipe: word for word, pipe in reversed(_PIPE_OF.items())} | {Pipe.V: "TVEC"}


def pipe_option(op: PtoOp, name: str) -> Pipe:
    """The pipe that an attribute names, itself or by a kind of work."""
    return _PIPE_OF[op.option(name)]


class FlagOp(PtoOp):
    """Sets or awaits the flag from `source` to `sink`."""

    sets: bool

    @property
    def source(self) -> Pipe:
        return pipe_option(self, "src_pipe")

    @property
    def sink(self) -> Pipe:
        return pipe_option(self, "dst_pipe")

    @property
    def pipe(self) -> Pipe:
        """The pipe that executes it."""
        return self.source if self.sets else self.sink


class StaticFlagOp(FlagOp):
    def __init__(self, source: Pipe, sink: Pipe, id: int) -> None:
        super().__init__(src_pipe=source, dst_pipe=sink, event_id=f"EVENT_ID{id}")

    @property
    def id(self) -> int:
        return int(self.option("event_id")[-1])


class DynamicFlagOp(FlagOp):
    event_id: SSAValue

    def __init__(self, source: Pipe, sink: Pipe, event_id: SSAValue) -> None:
        super().__init__(src_pipe=source, dst_pipe=sink, event_id=event_id)


_EVENT = Option("event_id", EventAttr, required=True)
_SETS = "Raises a flag once the source pipe's earlier work is done."
_WAITS = "Stalls the destination pipe until the flag is up, then lowers it."


def _flag_rules(source: str = "src_pipe", sink: str = "dst_pipe") -> list[Rule]:
    def joins_two(op: Any) -> bool:
        return len({pipe_option(op.op, source), pipe_option(op.op, sink)} - {Pipe.ALL}) == 2

    return [r.needs("two different pipes, neither of them PIPE_ALL", joins_two)]


def _flag(call: str, summary: str, dynamic: bool) -> Definition:
    pipes = (Option("src_pipe", PipeAttr, required=True), Option("dst_pipe", PipeAttr, required=True))
    if dynamic:
        form, cpp = "[@src_pipe, @dst_pipe, $event_id]", f"{call}(@src_pipe, @dst_pipe, $event_id:event_t)"
        return Definition(
            f"{call}_dyn",
            f"{summary} The id is a value.",
            "event_id:index",
            (form,),
            pipes,
            cpp=cpp,
            rules=lambda: [*_flag_rules(), r.in_range("event_id", 0, EVENT_IDS - 1)],
        )
    form, cpp = "[@src_pipe, @dst_pipe, @event_id]", f"{call}(@src_pipe, @dst_pipe, @event_id)"
    return Definition(call, summary, "", (form,), (*pipes, _EVENT), cpp=cpp, rules=_flag_rules)


class SetFlagOp(StaticFlagOp):
    definition = _flag("set_flag", _SETS, dynamic=False)
    sets = True


class WaitFlagOp(StaticFlagOp):
    definition = _flag("wait_flag", _WAITS, dynamic=False)
    sets = False


class SetFlagDynOp(DynamicFlagOp):
    definition = _flag("set_flag", _SETS, dynamic=True)
    sets = True


class WaitFlagDynOp(DynamicFlagOp):
    definition = _flag("wait_flag", _WAITS, dynamic=True)
    sets = False


class BarrierOp(PtoOp):
    definition = Definition(
        "barrier",
        "Later work waits for earlier work on the pipe, or on all. It is dropped where the pipe needs none.",
        forms=("@pipe",),
        options=(Option("pipe", PipeAttr, required=True),),
        cpp="pipe_barrier(@pipe)",
        lower=lambda op: None if has_barrier(arch_of(op), op.pipe) else [],
    )

    def __init__(self, pipe: Pipe) -> None:
        super().__init__(pipe=pipe)

    @property
    def pipe(self) -> Pipe:
        return pipe_option(self, "pipe")


def _event(name: str, plain: type[StaticFlagOp]) -> None:
    ends = ("src_op", "dst_op")
    define(
        name,
        f"`{plain.definition.mnemonic}`, with each pipe named by a kind of work.",
        forms=("[@src_op, @dst_op, @event_id]",),
        options=(*(Option(end, EventTypeAttr, required=True) for end in ends), _EVENT),
        lower=lambda op: [plain(pipe_option(op, ends[0]), pipe_option(op, ends[1]), int(op.option("event_id")[-1]))],
        rules=lambda: _flag_rules(*ends),
    )


_event("record_event", SetFlagOp)
_event("wait_event", WaitFlagOp)
define(
    "barrier_sync",
    "`barrier`, with the pipe named by a kind of work.",
    forms=("[@op_type]",),
    options=(Option("op_type", SyncTypeAttr, required=True),),
    lower=lambda op: [BarrierOp(pipe_option(op, "op_type"))],
)


class MutexOp(PtoOp):
    """Acquires or releases one of A5's 32 buffer mutexes. `id` is a number or a value."""

    acquires: bool

    def __init__(self, pipe: Pipe, id: int | SSAValue, mode: int | None = None) -> None:
        super().__init__(op_type=_WORK_OF[pipe], buf_id=id, mode=mode)

    @property
    def pipe(self) -> Pipe:
        return pipe_option(self, "op_type")

    @property
    def id(self) -> int | SSAValue:
        id: int | SSAValue = self.operand("buf_id") or self.option("buf_id")
        return id


def _mutex(call: str, dynamic: bool) -> Definition:
    id = "$buf_id" if dynamic else "@buf_id"
    options = (Option("op_type", EventTypeAttr, required=True), Option("mode", int, 0))
    return Definition(
        call + "_dyn" * dynamic,
        f"{'Acquires' if call == 'get_buf' else 'Releases'} a buffer mutex for a pipe.",
        "buf_id:index" * dynamic,
        (f"[@op_type, {id}]", f"[@op_type, {id}, @mode]", f"@op_type, {id} <<, @mode>>"),
        options if dynamic else (*options, Option("buf_id", int, required=True)),
        cpp=f"{call}(@op_type, {id}, @mode)",
        rules=lambda: [
            r.needs("a single pipe", lambda op: op.op.pipe is not Pipe.ALL),
            r.in_range("buf_id", 0, 31),
            r.in_range("mode", 0),
        ],
    )


class GetBufOp(MutexOp):
    definition = _mutex("get_buf", dynamic=False)
    acquires = True


class RlsBufOp(MutexOp):
    definition = _mutex("rls_buf", dynamic=False)
    acquires = False


class GetBufDynOp(MutexOp):
    definition = _mutex("get_buf", dynamic=True)
    acquires = True


class RlsBufDynOp(MutexOp):
    definition = _mutex("rls_buf", dynamic=True)
    acquires = False


class CacheInvalidOp(PtoOp):
    definition = Definition(
        "cmo.cacheinvalid",
        "Writes back and drops the scalar data cache's line at an address, or all its lines.",
        "addr?:global:none",
        ("all @space", "$addr single_cache_line {} : *"),
        (Option("space", SpaceAttr, "gm"),),
        pipe=Pipe.S,
        refine=lambda op, arch, effects: effects._replace(cached=True, remote=Remote.ORDERED),
        cpp=lambda op, arch: (
            "dcci((__gm__ void*)$addr:data, cache_line_t::SINGLE_CACHE_LINE)" if op.addr else FLUSH_CACHE
        ),
        rules=lambda: [r.in_space("addr", "gm"), r.needs("the space gm", lambda op: op.option("space") == "gm")],
    )
    addr: SSAValue | None

    def __init__(self, addr: SSAValue | None = None) -> None:
        super().__init__(addr=addr, space=None if addr else "gm")


def _fence_cpp(op: PtoOp, arch: Arch) -> str:
    pipes = ["ALL"] if core_of(op) is Core.VECTOR else ["MTE2", "MTE3", "FIX"]
    return "".join(f"pipe_barrier(PIPE_{pipe}); " for pipe in pipes) + "dsb(DSB_DDR)"


class FenceOp(PtoOp):
    definition = Definition(
        "fence.barrier_all",
        "Makes earlier stores to global memory visible to other cores. On a vector core it drains every pipe.",
        forms=("@scope",),
        options=(Option("scope", enum("fence_scope", "local_memory gm all", dotted=True), required=True),),
        pipe=Pipe.S,
        refine=lambda op, arch, effects: effects._replace(drains=core_of(op) is Core.VECTOR, remote=Remote.ORDERED),
        cpp=_fence_cpp,
        rules=lambda: [r.needs("the scope gm or all", lambda op: op.option("scope") != "local_memory")],
    )

    def __init__(self, scope: str = "gm") -> None:
        super().__init__(scope=scope)


class SignalOp(PtoOp):
    """Sets or awaits a counter shared with other cores."""

    event_id_dyn: SSAValue | None


def is_signal_or_syncall(op: Operation) -> bool:
    return isinstance(op, SignalOp) or op.name == "pto.syncall"


def _signal(name: str, summary: str, sets: bool, mode: int | None) -> None:
    """`mode` is the default of a cross-core signal, and None for A5's signals within a block."""

    def pipe(op: PtoOp, arch: Arch) -> Pipe:
        named, core = pipe_option(op, "pipe"), core_of(op)
        lacking = named is Pipe.ALL or (core is not None and named not in pipes_of(core))
        return Pipe.S if lacking or (arch is Arch.A3 and not sets) else named

    def refine(op: PtoOp, arch: Arch, effects: Effects) -> Effects:
        return effects._replace(remote=Remote.ORDERED if sets else Remote.ORDERED | Remote.ACQUIRES)

    def cpp(op: SignalOp, arch: Arch) -> str:
        id = "$event_id_dyn" if op.event_id_dyn else "@event_id"
        if mode is None and arch is Arch.A5:
            return f"{'set' if sets else 'wait'}_intra_block(@pipe, {id})"
        if sets:
            return f"ffts_cross_core_sync(@pipe, getFFTSMsg(@ffts_mode, {id}))"
        return f"wait_flag_dev(@pipe, {id})" if arch is Arch.A5 else f"wait_flag_dev({id})"

    def rules() -> list[Rule]:
        ids = ("event_id", "event_id_dyn")
        return [
            r.needs("one event id", lambda op: (op.event_id_dyn is None) != (op.option("event_id") is None)),
            *(r.on(Arch.A3, r.in_range(id, 0, 15)) for id in ids),
            # On A5 the cube core reaches the second vector core at id + 16.
            *(r.on(Arch.A5, r.in_range(id, 0, 31 if mode is None else 15)) for id in ids),
            r.in_range("ffts_mode", 0, 0 if mode == 0 else 2),
            r.when(
                "on A5" if mode == 2 else "always",
                lambda op: op.arch is Arch.A5 or mode != 2,
                r.needs(
                    "the pipe FIX, MTE1, MTE2, MTE3 or V", lambda op: op.option("pipe")[5:] not in ("S", "M", "ALL")
                ),
            ),
        ]

    define(
        name,
        summary,
        "event_id_dyn?:index",
        SignalOp,
        forms=("@pipe, @event_id", "@pipe, $event_id_dyn"),
        options=(
            Option("pipe", PipeAttr, required=True),
            Option("event_id", int),
            Option("ffts_mode", int, 2 if mode is None else mode),
        ),
        pipe=pipe,
        refine=refine,
        cpp=cpp,
        rules=rules,
    )


_signal("sync.set", "Signals other cores after the pipe's earlier work.", sets=True, mode=2)
_signal("sync.wait", "Waits for a signal from other cores.", sets=False, mode=2)
_signal("set_cross_block", "Signals all cores of this kind after the pipe's earlier work.", sets=True, mode=0)
_signal("wait_cross_block", "Waits for a signal from all cores of this kind.", sets=False, mode=0)
_signal("set_intra_block", "Signals a core of this block after the pipe's earlier work.", sets=True, mode=None)
_signal("wait_intra_block", "Waits for a signal from a core of this block.", sets=False, mode=None)

define(
    "set_ffts",
    "Sets the base address of cross-core signals.",
    "ffts:pointer:none",
    forms=("$ffts {} : *",),
    pipe=Pipe.S,
    refine=observable,
    cpp="set_ffts_base_addr($ffts:uint64_t)",
    rules=lambda: [r.elements("ffts", "i64 i8")],
)
define(
    "syncall",
    "Drains every pipe, then waits for all cores.",
    "gm_workspace?:global:update:some used_cores?:index",
    forms=("(<<$gm_workspace <<, $used_cores>> : *>>) mode = @mode, core_type = @core_type",),
    options=(
        Option("mode", enum("sync_all_mode", "hard soft", "SyncAllMode::", dotted=True), required=True),
        Option(
            "core_type",
            enum("sync_core_type", "aiv_only=AIVOnly aic_only=AICOnly mix", "SyncCoreType::", dotted=True),
            required=True,
        ),
    ),
    pipe=Pipe.S,
    refine=lambda op, arch, effects: effects._replace(drains=True, remote=~Remote.NONE),
    cpp=lambda op, arch: (
        f"SYNCALL<@mode, @core_type>($gm_workspace:workspace, {'$used_cores:int32_t' if op.used_cores else '0'})"
        if op.option("mode") == "soft"
        else "SYNCALL<@core_type>()"
    ),
    rules=lambda: [
        r.needs(
            "a workspace in soft mode, and no operands in hard mode",
            lambda op: bool(op.gm_workspace) == (op.option("mode") == "soft") >= bool(op.used_cores),
        ),
        *(r.in_space("gm_workspace", "gm"), r.elements("gm_workspace used_cores", "i32")),
        r.needs(
            "a workspace of at least 16 elements", lambda op: r.at_least(getattr(op.gm_workspace, "size", None), 16)
        ),
    ],
)
define(
    "tsync",
    "Waits on event objects of pto-isa.",
    "events...:any:none",
    forms=("ins($events... : *)",),
    pipe=Pipe.S,
    refine=observable,
    cpp="TSYNC($events:list)",
    rules=lambda: [
        r.needs(
            "values that C++ can name",
            lambda op: all(
                scalar_of(type) or isinstance(type, MemoryType) or type in Handles.ALL[1:]
                for _, type in op.each("events")
            ),
        )
    ],
)


class SectionOp(PtoOp):
    """Code for one kind of core. Its region has one block and no terminator."""

    def __init__(self, block: Block | None = None) -> None:
        super().__init__()
        self.body.add_block(Block() if block is None else block)

    @property
    def body(self) -> Region:
        return self.regions[0]


def _section(core: Core) -> Definition:
    def fits(op: Any) -> bool:
        return core_of(op.op.parent_op()) in (None, core)

    rule = r.needs("to lie outside code for the other core", fits, contextual=True)
    return Definition(
        f"section.{core}", f"Code for the {core} core only.", forms=("",), rules=lambda: [rule], regions=1
    )


class CubeSectionOp(SectionOp):
    definition = _section(Core.CUBE)


class VectorSectionOp(SectionOp):
    definition = _section(Core.VECTOR)
