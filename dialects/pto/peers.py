"""Finds the two ends of each FIFO in a module."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from xdsl.ir import Operation

from ptopass.dialects.pto.ops.fifo import (
    ImportBufferOp,
    InitializePipeOp,
    ReserveBufferOp,
    TransferOp,
    fifo_of,
)
from ptopass.dialects.pto.ops.fifo_rules import C2V, V2C


class Connection(NamedTuple):
    """A FIFO with all that is on it."""

    ends: list[InitializePipeOp]
    transfers: list[TransferOp]


def _meeting_points(end: InitializePipeOp) -> Iterator[Hashable]:
    """Ends meet in a reserved buffer, or by their id if the ring is in global memory alone."""
    addresses = [(direction, end.ring_address(direction)) for direction in (C2V, V2C)]
    for direction, address in addresses:
        owner = address.owner if address else None
        buffer = owner.reserved if isinstance(owner, ImportBufferOp) else owner
        if isinstance(buffer, ReserveBufferOp):
            yield buffer, direction
    if not end.results and not any(address for _, address in addresses):
        yield end.option("id"), end.directions


def connections_of(module: Operation) -> list[Connection]:
    """In the order of their first ends."""
    ops = [op for op in module.walk() if isinstance(op, InitializePipeOp | TransferOp)]
    connection_of: dict[Hashable, Connection] = {}
    for end in ops:
        if isinstance(end, InitializePipeOp):
            points = list(_meeting_points(end))
            connection = next((connection_of[point] for point in points if point in connection_of), Connection([], []))
            connection.ends.append(end)
            connection_of |= dict.fromkeys([end, *points], connection)
    for op in ops:
        if isinstance(op, TransferOp):
            connection_of[fifo_of(op).init].transfers.append(op)
    return list({id(connection): connection for connection in connection_of.values()}.values())
