"""Finds ops that overwrite a live value in bytes that they were not given.

    tload -> %t                              %t is 16x64xf32
    ttrans ... outs(%t[0, 0] sizes [16, 4])  A3 writes whole blocks, so columns 4 to 7 too
    tstore %t

The others are the library's scratch memory, and the tiles of a callee that is not inlined.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from xdsl.dialects import func
from xdsl.ir import Operation

from ptopass.analysis.addresses import UNPLACED
from ptopass.analysis.overlap import Footprint
from ptopass.analysis.program import Instruction, MemoryAccess, Program
from ptopass.analysis.regions import Region, overlaps
from ptopass.diagnostics import CompileWarning, error_at, warning_at
from ptopass.dialects import pto
from ptopass.dialects.pto import Part, Role
from ptopass.dialects.pto.extents import Window
from ptopass.dialects.pto.tiles import BLOCK_BYTES, Pad
from ptopass.target import LIBRARY_SCRATCH, Arch, Space

_Test = Callable[[Footprint], bool]


def check_spills(program: Program) -> Iterator[CompileWarning]:
    start, end = LIBRARY_SCRATCH
    tiles = (access.tile for each in program.instructions for access in each.accesses)
    on_scratch = program.arch is Arch.A3 and any(tile and start < tile.high and tile.low < end for tile in tiles)
    for instruction in program.instructions:
        assert instruction.effects is not None
        if isinstance(instruction.op, func.CallOp):
            _check_call(program, instruction, instruction.op)
        elif instruction.accesses:
            if on_scratch and instruction.effects.library_scratch:
                _check_library_scratch(program, instruction)
            yield from _check_last_block(program, instruction.accesses[0])


def name_of(access: MemoryAccess) -> str:
    assert access.declared is not None
    return f"%{pto.name_of(access.declared.value)}"


def _valid_part(program: Program, access: MemoryAccess) -> Footprint:
    assert access.declared and access.tile
    return program.footprints.of_tile(access.declared.value, access.tile, Part.VALID, access.site)


def _reader_after(program: Program, spiller: Instruction, is_hit: _Test) -> MemoryAccess | None:
    """The next access to the bytes, if it reads what was written there before the instruction."""
    touching = [
        access
        for instruction in program.instructions
        for access in sorted(instruction.accesses, key=lambda each: not each.role.reads)
        if instruction is not spiller and access.tile and is_hit(access.footprint)
        if is_hit(_valid_part(program, access))
    ]
    earlier = [access for access in touching if access.instruction.order < spiller.order]
    if not any(access.role.writes and access.role is not Role.SCRATCH for access in earlier):
        return None
    following = touching[len(earlier) :][:1]
    if (loop := spiller.body.loop) and loop.max_trip_count > 1:
        inside = [access for access in touching[len(earlier) :] + earlier if loop.inner.ancestor_of(access.instruction)]
        following = inside[:1] or following
    for access in following:
        on_its_path = access.instruction.body.holds(spiller.body) or spiller.body.holds(access.instruction.body)
        if access.role.reads and on_its_path:
            return access
    return None


def _hits(space: Space, region: Region, footprint: Footprint) -> bool:
    return footprint.space is space and not footprint.base.terms and overlaps(footprint.region, region)


def _check_last_block(program: Program, write: MemoryAccess) -> Iterator[CompileWarning]:
    """Of a window whose lines end within a block."""
    if not (write.tile and write.declared and write.role.writes and isinstance(write.declared.may, Window)):
        return
    own, address, op = write.declared.value.type, write.tile.address, write.instruction.op
    assert isinstance(own, pto.TileType)
    if own.boxed or not own.pitch % BLOCK_BYTES or address is None or address.terms:
        return
    rest = Region.strided(
        address.constant + own.pitch, (own.lines,), (write.tile.layout.pitch,), -own.pitch % BLOCK_BYTES
    )
    is_hit = partial(_hits, own.space, rest)
    if (
        write.footprint.exact
        and is_hit(write.footprint)
        and (read := _reader_after(program, write.instruction, is_hit))
    ):
        message = f"{op.name} writes whole blocks of {BLOCK_BYTES} bytes, and so past the lines of {name_of(write)}"
        notes: list[tuple[str, Operation] | str] = [
            (f"what lay there is read here, through {name_of(read)}", read.instruction.op),
            "end the window on a block, or write a tile of its own and pto.tinsert that",
        ]
        # Without a pad value, a load may leave the rest of the block alone.
        if op.name != "pto.tload" or own.pad is not Pad.Null:
            raise error_at(op, message, notes)
        yield warning_at(op, message, notes)


def _check_library_scratch(program: Program, instruction: Instruction) -> None:
    """A row broadcast spreads each row's value over a block there (a2a3/TRowExpandBinOp.hpp)."""
    (start, end), result, op = LIBRARY_SCRATCH, instruction.accesses[0].tile, instruction.op
    assert result is not None
    rows = min(result.rows.high, result.layout.rows) if result.rows else result.layout.rows
    is_hit = partial(_hits, Space.VEC, Region.contiguous(start, min(-(-rows // 8) * 8 * BLOCK_BYTES, end - start)))
    operands = (access for access in instruction.accesses if access.tile and is_hit(access.footprint))
    if read := next(operands, None) or _reader_after(program, instruction, is_hit):
        message = f"{op.name} without a tmp overwrites vec from byte {start} on, where {name_of(read)} holds a value"
        raise error_at(op, message, [f"give it a tmp, or keep tiles below {start}"])


def _check_call(program: Program, instruction: Instruction, call: func.CallOp) -> None:
    """Each function's tiles are placed on their own."""
    callee = pto.callee_of(call)
    allocs = [op for op in pto.ops_in(callee) if isinstance(op, pto.AllocOp) and op.addr is None] if callee else []
    for space in dict.fromkeys(op.tile_type.space for op in allocs):
        tiles = (access.tile for each in program.instructions for access in each.accesses if access.space is space)
        for low, high in dict.fromkeys((tile.low, tile.high) for tile in tiles if tile and tile.low >= UNPLACED):
            if read := _reader_after(program, instruction, partial(_hits, space, Region.contiguous(low, high - low))):
                message = (
                    f"{name_of(read)} holds a value across this call, whose callee places tiles of its own in {space}"
                )
                raise error_at(call, message, ["move the callee's ops here, or load the tile after the call"])
