"""Checks that each FIFO is declared once, used in its direction, and that its two ends agree."""

from collections.abc import Hashable
from typing import Any

from xdsl.ir import Operation

from ptopass.diagnostics import error_at, listed
from ptopass.dialects import pto
from ptopass.dialects.pto.ops.fifo import SetQuantOp, quantiser_of
from ptopass.dialects.pto.ops.fifo_rules import BOTH, ODD_SPLITS, QUANT_MODES
from ptopass.dialects.pto.peers import Connection, connections_of
from ptopass.dialects.pto.rules import is_one_of
from ptopass.target import Arch, Core, Space


def check_fifos(module: Operation) -> None:
    declared: dict[Hashable, Operation] = {}
    order = {op: position for position, op in enumerate(pto.ops_in(module))}
    for op in order:
        if isinstance(op, pto.ReserveBufferOp) or (isinstance(op, pto.InitializePipeOp) and not op.results):
            what = f"the buffer {op.option('name')!r}" if op.results else f"the FIFO with id = {op.option('id')}"
            first = declared.setdefault((pto.function_of(op), op.definition.core, what), op)
            if first is not op:
                raise error_at(op, f"{what} is declared twice", [("it is first declared here", first)])
        elif isinstance(op, pto.ImportBufferOp) and op.reserved is None:
            peer, name = op.option("peer_func"), op.option("name")
            reason = f"reserves no buffer {name!r}" if op.peer else "is not one function that this module can see"
            raise error_at(op, f"the peer_func @{peer} {reason}")
        elif isinstance(op, pto.ImportBufferOp):
            first = declared.setdefault((pto.function_of(op), op.reserved), op)
            if first is not op:
                message = f"the buffer {op.option('name')!r} is imported twice"
                raise error_at(op, message, [("it is first imported here", first)])
        elif isinstance(op, SetQuantOp):
            _check_scale_has_fifo(op)
    for connection in connections_of(module):
        _check_ends(connection)
        for transfer in connection.transfers:
            _check_transfer(transfer, order)
        _check_splits(connection)
        if "acc_push_epilogue" in connection.ends[0].properties:
            _check_epilogue(connection)


def _check_scale_has_fifo(op: SetQuantOp) -> None:
    """A scale with a mistaken id would leave the pushes with the one before it."""
    ends = (end for end in pto.ops_in(pto.function_of(op) or op) if isinstance(end, pto.InitializePipeOp))
    named = [end for end in ends if end.results or end.option("id") == op.option("id")]
    if not named:
        raise error_at(op, f"{op.name} is for the FIFO with id = {op.option('id')}, which this function does not open")
    epilogues: list[Any] = [end.properties["acc_push_epilogue"] for end in named if end.option("acc_push_epilogue")]
    if all(_setter_for(epilogue.fields["quant"]) != op.name for epilogue in epilogues):
        message = f"{op.name} needs a FIFO whose epilogue takes such a scale"
        raise error_at(op, message, [("the FIFO is opened here", named[0])])


def _setter_for(quant: str) -> str | None:
    return {"scalar": "pto.set_quant_scalar", "vec": "pto.set_quant_vector"}.get(quant.rpartition("_")[2])


def _check_ends(connection: Connection) -> None:
    first, *others = connection.ends
    addresses = [address for direction in (pto.C2V, pto.V2C) if (address := first.ring_address(direction))]
    reserved = [isinstance(address.owner, pto.ReserveBufferOp | pto.ImportBufferOp) for address in addresses]
    if first.option("flag_base") is None and not all(reserved):
        raise error_at(
            first, "the FIFO's ring must come from reserve_buffer or import_reserved_buffer, or flag_base be given"
        )
    cores = [pto.core_of(end) for end in connection.ends]
    if any(reserved) and (len(cores) != 2 or (cores[0] is cores[1] and cores[0] is not None)):
        notes = [("it is also opened here", other) for other in others]
        raise error_at(first, "a FIFO needs exactly one end on the cube core and one on the vector core", notes)
    for end in connection.ends:
        if not end.results and end.gm_ring is None and pto.arch_of(end) is Arch.A3:
            raise error_at(end, f"{end.name} on A3 needs a gm_slot_buffer or a gm_slot_tensor for its ring")
    for other in others:
        mine, theirs = _contract(first), _contract(other)
        for name, value in mine.items():
            if None not in (value, theirs.get(name)) and value != theirs[name]:
                message = f"the ends of this FIFO differ in {name}: {value} and {theirs[name]}".replace("True", "true")
                raise error_at(first, message.replace("False", "false"), [("the other end is here", other)])


def _contract(end: pto.InitializePipeOp) -> dict[str, Any]:
    contract = {name: end.option(name) for name in ("dir_mask", "slot_size", "flag_base", "nosplit")}
    if end.gm_ring and end.ring_address(end.directions & -end.directions) and pto.arch_of(end) is Arch.A3:
        contract["local_slot_num"] = end.option("local_slot_num") or end.slots
    return contract | {"slot_num": end.slots, "acc_push_epilogue": end.option("acc_push_epilogue") or "none"}


def _check_transfer(op: pto.TransferOp, order: dict[Operation, int]) -> None:
    fifo, entry = pto.fifo_of(op), op.entry
    init, opened = fifo.init, [("the FIFO is opened here", fifo.init)]
    if init.parent is None or not init.parent.is_ancestor(op) or order[op] < order[init]:
        raise error_at(op, f"{op.name} comes before its FIFO is opened, or outside the block that opens it", opened)
    if not init.directions & fifo.direction:
        way = "cube to vector" if fifo.direction == pto.C2V else "vector to cube"
        raise error_at(op, f"{op.name} goes from {way}, which dir_mask = {init.directions} does not allow", opened)
    if op.option("split") in ODD_SPLITS and not (init.directions == pto.C2V and fifo.in_gm and fifo.base):
        raise error_at(op, "an odd split needs a FIFO of tiles from cube to vector through global memory", opened)
    if entry is not None and isinstance(entry.type, pto.ViewType):
        slots: Any = init.gm_ring.type if init.gm_ring else None
        if (
            not isinstance(slots, pto.ViewType)
            or slots.dtype != entry.type.dtype
            or len(slots.shape) != len(entry.type.shape)
        ):
            raise error_at(
                op, f"{op.name} needs a FIFO whose gm_slot_tensor has the entry's element type and rank", opened
            )
        if any(None not in pair and pair[0] != pair[1] for pair in zip(slots.shape, entry.type.shape, strict=True)):
            raise error_at(op, f"{op.name} needs an entry of the slots' shape, {slots}", opened)
        if init.results and fifo.base:
            raise error_at(op, f"{op.name} of a view needs a FIFO without a local address", opened)
        size = (entry.type.size or 0) * entry.type.element_bits // 8
        if size and fifo.slot_bytes not in (size, size * (1 + bool(op.option("split")))):
            message = (
                f"{op.name} needs an entry of a slot's {fifo.slot_bytes} bytes, or half if it is split, not {size}"
            )
            raise error_at(op, message, opened)
    elif isinstance(op, pto.PopOp) and fifo.base is None:
        raise error_at(op, f"{op.name} of a tile needs a FIFO with a consumer buffer", opened)
    elif entry is not None and not isinstance(op, pto.FreeOp) and (wanted := _unmet(op, fifo, entry.type)):
        raise error_at(op, f"{op.name} needs {wanted}", opened)


def _unmet(op: pto.TransferOp, fifo: pto.Fifo, tile: pto.TileType) -> str | None:
    """What pto-isa asks of the tile and does not get. It then fails to build, or moves nothing (TPush.hpp)."""
    space = (Space.ACC if fifo.direction == pto.C2V else Space.VEC) if op.produces else fifo.space
    if tile.space is not space:
        return f"a tile in {space}, not in {tile.space}"
    if fifo.in_gm and fifo.init.directions == BOTH and pto.arch_of(op) is Arch.A5:
        return "a FIFO of one direction, to move tiles through global memory on A5"
    if space is Space.ACC:
        if fifo.in_gm or "acc_push_epilogue" in fifo.init.properties or op.option("split") not in (1, 2):
            return None
        extent, multiple, axis = (tile.rows, 2, "rows") if op.option("split") == 1 else (tile.cols, 32, "columns")
        return f"a multiple of {multiple} {axis} for this split on A5" if extent % multiple else None
    if "acc_push_epilogue" in fifo.init.properties or (op.produces and fifo.in_gm and 1 in (tile.rows, tile.cols)):
        return None
    layouts = ("ND", "NZ") if space is Space.MAT or (op.produces and not fifo.in_gm) else ("ND",)
    if tile.layout in layouts or (space is Space.MAT and not fifo.in_gm):
        return None
    return f"a tile laid out {listed(layouts)}, not {tile.layout}"


def _check_splits(connection: Connection) -> None:
    by_split = {bool(op.option("split")): op for op in reversed(connection.transfers)}
    if len(by_split) == 2:
        notes = [("this has split = 0", by_split[False])]
        raise error_at(by_split[True], "a FIFO cannot carry both split tiles and whole ones", notes)
    for end in connection.ends:
        if (op := by_split.get(end.option("nosplit"))) is not None:
            message = f"nosplit = {str(end.option('nosplit')).lower()} contradicts split = {op.option('split')}"
            raise error_at(end, message, [("the split is given here", op)])


def _check_epilogue(connection: Connection) -> None:
    """The fixpipe converts each tile on its way, so the two ends' types differ by that conversion."""
    epilogue: Any = connection.ends[0].properties["acc_push_epilogue"]
    quant, layout = epilogue.fields["quant"], epilogue.fields["layout"][-2:].upper()
    _, source, results = QUANT_MODES[quant]
    pushes, pops = ([op for op in connection.transfers if isinstance(op, kind)] for kind in (pto.PushOp, pto.PopOp))
    if not pops:
        consumer = next((end for end in connection.ends if pto.core_of(end) is Core.VECTOR), connection.ends[0])
        raise error_at(consumer, "a FIFO with an epilogue needs a pop, whose type says what the epilogue gives")
    popped: Any = pops[0].entry and pops[0].entry.type
    for pop in pops:
        if not isinstance(popped, pto.TileType) or pop.entry is None or pop.entry.type != popped:
            raise error_at(
                pop, "all pops on a FIFO with an epilogue need one tile type", [("the first is here", pops[0])]
            )
    if popped.dtype not in results.split() or popped.layout != layout:
        wanted = f"a tile of {listed(results.split())} laid out {layout}"
        raise error_at(pops[0], f"the epilogue {quant} gives {wanted}, not {popped.dtype} laid out {popped.layout}")
    fifo = pto.fifo_of(pops[0])
    if fifo.slot_bytes < popped.nbytes:
        message = f"the epilogue's result needs a slot_size of at least {popped.nbytes}, not {fifo.slot_bytes}"
        raise error_at(fifo.init, message, [("it is popped here", pops[0])])
    if fifo.base and isinstance(fifo.base.owner, pto.ImportBufferOp):
        raise error_at(fifo.init, "the consumer of a FIFO with an epilogue must reserve the ring, not import it")
    for push in pushes:
        pushed: Any = push.entry and push.entry.type
        wanted = source or popped.dtype
        if pushed.space != "acc" or not is_one_of(pushed, wanted):
            message = f"the epilogue {quant} takes an acc tile of {wanted}, not {pushed.dtype} in {pushed.space}"
            raise error_at(push, message, [("the other end pops it here", pops[0])])
        _check_quantiser(push, quant)


def _check_quantiser(push: pto.TransferOp, quant: str) -> None:
    wanted, setter = _setter_for(quant), quantiser_of(push)
    if wanted and (setter is None or setter.name != wanted):
        raise error_at(push, f"the epilogue {quant} needs a {wanted} with the FIFO's id earlier in this block")
    if quant.startswith(("qs322", "qf322hif8", "qf322fp8")) and pto.arch_of(push) is Arch.A3:
        raise error_at(push, f"the epilogue {quant} exists only on A5")
