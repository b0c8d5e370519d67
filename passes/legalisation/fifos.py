"""Settles what both ends of a FIFO must agree on: its cross-core flags, and whether tiles are split."""

from collections import defaultdict

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation

from ptopass.diagnostics import error_at
from ptopass.dialects import pto
from ptopass.dialects.pto.ops.fifo import ONE_AT_A_TIME, most_held
from ptopass.dialects.pto.ops.fifo_rules import CROSS_CORE_FLAGS, flags_taken
from ptopass.dialects.pto.peers import Connection, connections_of


def settle_fifos(module: Operation) -> None:
    taken: dict[Operation | None, set[int]] = defaultdict(set)
    for connection in sorted(connections_of(module), key=_turn):
        first = connection.ends[0]
        nosplit = _stated(connection, "nosplit")
        if nosplit is None:
            nosplit = bool(connection.transfers) and not any(op.option("split") for op in connection.transfers)
        width = flags_taken(first.directions)
        functions = [pto.function_of(end) for end in connection.ends]
        used = set().union(*(taken[function] for function in functions))
        stated = _stated(connection, "flag_base")
        bases = range(0, CROSS_CORE_FLAGS, 2) if stated is None else [stated]
        free = (
            base
            for base in bases
            if 0 <= base <= CROSS_CORE_FLAGS - width and used.isdisjoint(range(base, base + width))
        )
        if (base := next(free, None)) is None:
            where = "no free ones are left" if stated is None else f"those from {stated} are taken or out of range"
            raise error_at(first, f"this FIFO needs {width} of the {CROSS_CORE_FLAGS} cross-core flag ids, and {where}")
        for end, function in zip(connection.ends, functions, strict=True):
            taken[function].update(range(base, base + width))
            end.set_option("flag_base", base)
            end.set_option("nosplit", bool(nosplit))
            _note_pairing(end, connection)


def _note_pairing(end: pto.InitializePipeOp, connection: Connection) -> None:
    ops = [op for op in connection.transfers if not op.produces and pto.fifo_of(op).init is end]
    end.attributes.pop(ONE_AT_A_TIME, None)
    if most_held(ops) == 1:
        end.attributes[ONE_AT_A_TIME] = UnitAttr()


def _turn(connection: Connection) -> tuple[bool, bool, int, int]:
    """Stated flags come first, then FIFOs by id; ptoas does the same, so either compiler may build the other end."""
    ids = [end.option("id") for end in connection.ends if not end.results]
    return (
        _stated(connection, "flag_base") is None,
        not ids,
        min(ids, default=0),
        connection.ends[0].directions * bool(ids),
    )


def _stated(connection: Connection, option: str) -> int | None:
    return next((end.option(option) for end in connection.ends if option in end.properties), None)
