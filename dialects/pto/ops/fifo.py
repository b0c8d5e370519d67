"""FIFOs between the cube core and the vector cores.

Frontends name a FIFO by `id`; the ops without `_aic` or `_aiv` name it by a handle instead.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import SymbolRefAttr, i32
from xdsl.ir import Operation, SSAValue

from ptopass.diagnostics import error_at
from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import EpilogueAttr, ReluAttr, SpaceAttr
from ptopass.dialects.pto.definition import Definition, Kind, Option, PtoOp, define
from ptopass.dialects.pto.effects import Access, Effects, Permit, Remote, Role, somewhere_in
from ptopass.dialects.pto.ops import fifo_rules
from ptopass.dialects.pto.ops.fifo_rules import BOTH, C2V, QUANT_MODES, V2C
from ptopass.dialects.pto.queries import arch_of, core_of, find_function, function_of, ops_in
from ptopass.dialects.pto.tiles import TileType
from ptopass.dialects.pto.types import Handles, TensorViewType
from ptopass.target import Arch, Core, Pipe, Space


class ReserveBufferOp(PtoOp):
    definition = Definition(
        "reserve_buffer",
        "Reserves local memory for a FIFO's ring, and gives its address.",
        forms=("{} -> ^",),
        options=(
            Option("name", str, required=True),
            Option("size", int, required=True),
            Option("location", SpaceAttr, required=True),
            Option("auto", bool, required=True, aliases=("autoAlloc",)),
            Option("base", int),
        ),
        results=(i32,),
        rules=fifo_rules.reserve,
    )

    def __init__(self, name: str, size: int, space: Space, base: int | None = None) -> None:
        super().__init__(name=name, size=size, location=space, auto=base is None, base=base)

    @property
    def size(self) -> int:
        return int(self.option("size"))

    @property
    def space(self) -> Space:
        return Space(self.option("location"))

    @property
    def base(self) -> int | None:
        base: int | None = self.option("base")
        return base

    def place(self, base: int) -> None:
        self.set_option("base", base)
        self.set_option("auto", False)


class ImportBufferOp(PtoOp):
    definition = Definition(
        "import_reserved_buffer",
        "The address of a buffer that the peer function reserves.",
        forms=("{} -> ^",),
        options=(Option("name", str, required=True), Option("peer_func", SymbolRefAttr, required=True)),
        results=(i32,),
    )

    @property
    def peer(self) -> Operation | None:
        return find_function(self, self.option("peer_func"))

    @property
    def reserved(self) -> ReserveBufferOp | None:
        peer, name = self.peer, self.option("name")
        buffers = (op for op in ops_in(peer) if isinstance(op, ReserveBufferOp)) if peer else ()
        return next((op for op in buffers if op.option("name") == name), None)


class InitializePipeOp(PtoOp):
    """Opens one end of a FIFO."""

    @property
    def directions(self) -> int:
        return int(self.option("dir_mask"))

    @property
    def slots(self) -> int:
        return int(self.option("slot_num") or (4 if self.directions == BOTH else 8))

    @property
    def gm_ring(self) -> SSAValue | None:
        ring: SSAValue | None = self.operand("gm_addr") or self.operand("gm_slot_tensor")
        return ring or (self.operand("gm_slot_buffer") if arch_of(self) is Arch.A3 else None)

    @property
    def in_gm(self) -> bool:
        """Whether the ring is in global memory. A5 takes tiles both ways only through local rings (a5/TPush.hpp)."""
        if self.results and self.directions == BOTH and self.ring_address(C2V) and arch_of(self) is Arch.A5:
            return False
        return self.gm_ring is not None

    def ring_address(self, direction: int) -> SSAValue | None:
        """The address of the ring in the consumer's memory."""
        if self.results:
            name = "peer_local_addr" if (self.directions, direction) == (BOTH, V2C) else "local_addr"
        else:
            name = "c2v_consumer_buf" if direction == C2V else "v2c_consumer_buf"
        address: SSAValue | None = self.operand(name) if self.directions & direction else None
        return address


_PIPE_OPTIONS = (
    Option("id", int, 0),
    Option("dir_mask", int, required=True),
    Option("slot_size", int, required=True),
    Option("slot_num", int),
    Option("local_slot_num", int),
    Option("flag_base", int),
    Option("nosplit", bool),
    Option("acc_push_epilogue", EpilogueAttr),
)


def _initialize_forms() -> tuple[str, ...]:
    gm = ("", "gm_slot_buffer", "gm_slot_tensor")
    local = ("", "c2v_consumer_buf", "v2c_consumer_buf", "c2v_consumer_buf v2c_consumer_buf")
    lists = (f"{ring} {addresses}".split() for ring in gm for addresses in local)
    return tuple("{} (" + ", ".join(f"{name} = ${name} : *" for name in names) + ")" for names in lists)


for _prefix, _core in (("aic", Core.CUBE), ("aiv", Core.VECTOR)):
    define(
        f"{_prefix}_initialize_pipe",
        f"Opens the {_core} end of a FIFO: `dir_mask` 1 is cube to vector, 2 is vector to cube and 3 is both.",
        "gm_slot_buffer?:pointer:none gm_slot_tensor?:view:none c2v_consumer_buf?:index v2c_consumer_buf?:index",
        InitializePipeOp,
        forms=_initialize_forms(),
        options=_PIPE_OPTIONS,
        rules=fifo_rules.frontend_end,
        core=_core,
    )
define(
    "initialize_l2g2l_pipe",
    "Opens a FIFO whose ring is in global memory, and gives its handle.",
    "gm_addr:global:none local_addr?:index peer_local_addr?:index",
    InitializePipeOp,
    forms=("{} ($gm_addr : * <<, $local_addr : * <<, $peer_local_addr : *>>>>) -> ^",),
    options=_PIPE_OPTIONS[1:],
    results=(Handles.PIPE,),
    rules=fifo_rules.handle_end,
)
define(
    "initialize_l2l_pipe",
    "Opens a FIFO whose ring is in the consumer's memory, and gives its handle.",
    "local_addr:index peer_local_addr?:index",
    InitializePipeOp,
    forms=("{} ($local_addr : * <<, $peer_local_addr : *>>) -> ^",),
    options=_PIPE_OPTIONS[1:],
    results=(Handles.PIPE,),
    rules=fifo_rules.handle_end,
)


def epilogue_cpp(init: InitializePipeOp) -> str:
    """The fixpipe's configuration for pushes on the FIFO; empty if it has none."""
    epilogue = init.properties.get("acc_push_epilogue")
    if not isinstance(epilogue, EpilogueAttr):
        return ""
    fields = epilogue.fields
    layout, quant, relu = fields["layout"].upper(), QUANT_MODES[fields["quant"]][0], ReluAttr.cases[fields["relu"]]
    return f"FixpipeParams<LayoutMode_t::{layout}, QuantMode_t::{quant}, {relu}>"


class Fifo(NamedTuple):
    """One direction of a FIFO."""

    init: InitializePipeOp
    direction: int
    """C2V or V2C."""
    slot_bytes: int
    slots: int
    """How many tiles the producer may be ahead."""
    local_slots: int
    """The slots in the consumer's memory: pop number i lands in slot i % local_slots."""
    base: SSAValue | None
    """The address of those slots; None where entries are views of global memory."""
    space: Space
    in_gm: bool
    """The ring is in global memory, so that a pop copies."""


class TransferOp(PtoOp):
    """A push, pop, free or allocation on a FIFO."""

    produces: bool

    @property
    def entry(self) -> SSAValue[Any] | None:
        """The tile or view that it names or yields."""
        return self.result if self.results else self.operand("tile") or self.operand("view")

    @property
    def key(self) -> object:
        """Equal for the ops of a function that are on one FIFO."""
        return self.operand("pipe_handle") or self.option("id")


class PushOp(TransferOp):
    produces = True


class AllocEntryOp(TransferOp):
    produces = True


class PopOp(TransferOp):
    produces = False


class FreeOp(TransferOp):
    produces = False


def _end_with_id(function: Operation | None, core: Core | None, id: int) -> Operation | None:
    """The function remembers the answer for as long as it holds, so that a long kernel is not searched for each op."""
    if function is None:
        return None
    known: dict[tuple[Core | None, int], Operation | None] = vars(function).setdefault("_fifo_ends", {})
    end = known.get((core, id))
    if end is None or function_of(end) is not function:
        ends = (op for op in ops_in(function) if isinstance(op, InitializePipeOp) and op.definition.core is core)
        end = known[core, id] = next((op for op in ends if op.option("id") == id), None)
    return end


def fifo_of(op: TransferOp) -> Fifo:
    handle, core = op.operand("pipe_handle"), op.definition.core or core_of(op)
    init = _end_with_id(function_of(op), core, op.option("id")) if handle is None else handle.owner
    if not isinstance(init, InitializePipeOp):
        wanted = "its handle straight from an initialize op" if handle else f"an initialize_pipe with id = {op.key}"
        raise error_at(op, f"{op.name} needs {wanted} in the same function")
    if core is None:
        direction = V2C if init.directions == V2C else C2V
    else:
        direction = C2V if (core is Core.CUBE) == op.produces else V2C
    in_gm = init.in_gm
    local_slots = (init.option("local_slot_num") or init.slots) if in_gm else init.slots
    space = Space.VEC if direction == C2V else Space.MAT
    return Fifo(
        init, direction, init.option("slot_size"), init.slots, local_slots, init.ring_address(direction), space, in_gm
    )


def _before(op: Operation) -> Iterator[Operation]:
    earlier = op.prev_op
    while earlier is not None:
        yield earlier
        earlier = earlier.prev_op


class SetQuantOp(PtoOp):
    """Gives the scale for the pushes on one FIFO that follow in its block."""


def quantiser_of(push: TransferOp) -> SetQuantOp | None:
    """The op that gives the scale of a push's epilogue, if it has one."""
    epilogue = fifo_of(push).init.option("acc_push_epilogue") or ""
    setters = (
        (op for op in _before(push) if isinstance(op, SetQuantOp))
        if "_scalar" in epilogue or "_vec" in epilogue
        else ()
    )
    return next((op for op in setters if op.option("id") == push.key), None)


ONE_AT_A_TIME = "pto.one_at_a_time"
"""`legalise` puts this on a FIFO's end if each pop is freed in its own block before the next."""


def released_by(free: FreeOp) -> list[PopOp]:
    """The pops whose slot the op may release: the oldest one outstanding in its block, or else any on its FIFO."""
    key, function = free.key, function_of(free)
    earlier = (op for op in _before(free) if isinstance(op, PopOp | FreeOp) and op.key == key)
    if ONE_AT_A_TIME in fifo_of(free).init.attributes and isinstance(last := next(earlier, None), PopOp):
        return [last]
    ops = [op for op in ops_in(function) if isinstance(op, PopOp | FreeOp) and op.key == key] if function else []
    pops = [op for op in ops if isinstance(op, PopOp)]
    if most_held(ops) is None:
        return pops
    frees = [op for op in ops if isinstance(op, FreeOp)]
    return [pops[frees.index(free)]]


def most_held(ops: Sequence[TransferOp]) -> int | None:
    """The most slots held at once by these pops and frees, which are in the order of the text.

    None unless the n-th free releases the n-th pop on every path: slots are held only while ops are in one block.
    """
    held = most = 0
    block = None
    for op in ops:
        if held and op.parent is not block:
            return None
        held, block = held + (1 if isinstance(op, PopOp) else -1), op.parent
        if held < 0:
            return None
        most = max(most, held)
    return None if held else most


def _is_tile(value: SSAValue | None) -> bool:
    return value is not None and isinstance(value.type, TileType)


def _producer_pipe(op: TransferOp, arch: Arch) -> Pipe:
    if isinstance(op, AllocEntryOp) and arch is Arch.A3:
        return Pipe.S
    if op.entry is not None and _is_tile(op.entry):
        return Pipe.FIX if op.entry.type.space is Space.ACC else Pipe.MTE3
    return Pipe.FIX if fifo_of(op).direction == C2V else Pipe.MTE3


def _consumer_pipe(op: TransferOp, arch: Arch) -> Pipe:
    fifo = fifo_of(op)
    if not fifo.in_gm:
        return Pipe.V if fifo.space is Space.VEC else Pipe.MTE1
    if isinstance(op, FreeOp) and (op.entry is None or _is_tile(op.entry)):
        return Pipe.S
    # A5's cube core gives credit on MTE1 even for a slot that it has read on MTE2 (a5/TPush.hpp).
    return Pipe.MTE1 if isinstance(op, FreeOp) and arch is Arch.A5 and fifo.direction == V2C else Pipe.MTE2


def _transfer_effects(op: TransferOp, arch: Arch, effects: Effects) -> Effects:
    entry = op.entry
    accesses: tuple[Access, ...]
    if entry is not None and not _is_tile(entry):
        # The peer fills or empties the slot, so the op stands for that access.
        accesses = (somewhere_in(entry, Role.UPDATE),)
    elif isinstance(op, FreeOp):
        held = [] if effects.pipe is Pipe.S else [pop.entry for pop in released_by(op)]
        accesses = tuple(somewhere_in(tile, Role.UPDATE) for tile in dict.fromkeys(held) if tile is not None)
    else:
        assert entry is not None
        accesses = (Access(entry, Role.READ),) if op.produces else (somewhere_in(entry, Role.WRITE),)
    if isinstance(op, PushOp) and (setter := quantiser_of(op)) and (scales := setter.operand("scaling_tile")):
        accesses += (somewhere_in(scales, Role.READ),)
    return effects._replace(accesses=accesses, remote=Remote.ORDERED, permits=Permit.RELOCATE)


def _transfer(name: str, summary: str, signature: str, base: type[TransferOp], form: str, **fields: Any) -> None:
    split = Option("split", int, required=True)
    define(
        name,
        summary,
        signature,
        base,
        forms=(form,),
        options=(split,) if "pipe_handle" in signature else (Option("id", int, 0), split),
        pipe=_producer_pipe if base.produces else _consumer_pipe,
        refine=_transfer_effects,
        rules=fifo_rules.transfer,
        **fields,
    )


_LANE = " <<aiv_subblockid($aiv_subblockid)>>"
for _peer, _core in (("aiv", Core.CUBE), ("aic", Core.VECTOR)):
    _lane, _lane_form = (" aiv_subblockid?:index", _LANE) if _core is Core.VECTOR else ("", "")
    _transfer(
        f"tpush_to_{_peer}",
        "Waits for a free slot, copies a tile into it and signals; or hands over a slot from `talloc`.",
        f"tile:memory{_lane}",
        PushOp,
        "($tile : *) {}" + _lane_form,
        core=_core,
    )
    _transfer(
        f"tpop_from_{_peer}",
        "Waits for the next slot, and gives the tile or view that lies in it.",
        f"valid_row?:index valid_col?:index{_lane}",
        PopOp,
        f"<<($valid_row, $valid_col)>> {{}}{_lane_form} -> ^",
        results=(Kind.MEMORY,),
        core=_core,
    )
    _transfer(
        f"tfree_from_{_peer}",
        "Gives the oldest popped slot back to the producer.",
        "view?:memory",
        FreeOp,
        "<<($view : *)>>",
        core=_core,
    )
    _transfer(
        f"talloc_to_{_peer}",
        "Waits for a free slot of a ring in global memory, and gives a view of it.",
        "",
        AllocEntryOp,
        "{} -> ^",
        results=(TensorViewType,),
        core=_core,
    )

_BY_HANDLE = "tile:memory pipe_handle:any:none aiv_subblockid?:index"
_transfer("tpush", "`tpush_to_*` by handle.", _BY_HANDLE, PushOp, "($tile, $pipe_handle : *) {}" + _LANE)
_transfer(
    "tpop",
    "`tpop_from_*` by handle; it binds a declared tile or view.",
    _BY_HANDLE,
    PopOp,
    "($tile, $pipe_handle : *) {}" + _LANE,
)
_transfer(
    "tfree", "`tfree_from_*` by handle.", "view?:memory pipe_handle:any:none", FreeOp, "(<<$view, >>$pipe_handle : *)"
)
_transfer(
    "talloc",
    "`talloc_to_*` by handle; it binds a declared view.",
    "view:view pipe_handle:any:none",
    AllocEntryOp,
    "($view, $pipe_handle : *)",
)

for _name, _operand, _rules in (
    ("scalar", "scale:scalar", lambda: [r.elements("scale", "f32")]),
    ("vector", "scaling_tile:none", fifo_rules.scaling_tile),
):
    define(
        f"set_quant_{_name}",
        f"Gives the {_name} scale for a FIFO's epilogue. The chip holds only one, so it is set before each push.",
        _operand,
        SetQuantOp,
        forms=(f"(${_operand.partition(':')[0]} : *)",),
        options=(Option("id", int, 0),),
        pipe=Pipe.S,
        refine=lambda op, arch, effects: effects._replace(remote=Remote.ORDERED),
        rules=_rules,
        core=Core.CUBE,
    )
