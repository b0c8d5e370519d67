"""Moves a fill into the arms that need it.

    fill %t; if c { load %t }          becomes          if c { load %t } else { fill %t }

Otherwise the load has to wait for the fill, which it then overwrites.
"""

from __future__ import annotations

from copy import copy

from ptopass.analysis.overlap import Pair
from ptopass.analysis.program import Body, Branch, Instruction, MemoryAccess
from ptopass.dialects.pto import Role
from ptopass.passes.pipelining.kernel import Kernel, Web


def sink_fills(kernel: Kernel) -> None:
    moved = 0
    branching = {node.body for node in kernel.program.body.walk() if isinstance(node, Branch)}
    for instruction in reversed(list(kernel.program.instructions)):
        fill = (
            instruction.accesses[0]
            if instruction.op.name == "pto.texpands" and instruction.accesses and instruction.body in branching
            else None
        )
        if fill and fill.footprint.exact and (web := kernel.web_of.get(fill)) and not (web.rigid or web.pinned):
            later = [
                access
                for access in web.accesses
                if access.instruction.order > instruction.order and instruction.body.ancestor_of(access.instruction)
            ]
            later = sorted(
                (access for access in later if _meets(web, fill, access)), key=lambda access: access.instruction.order
            )
            arms, saved = _arms_in_need(
                web, fill, instruction.body, later, live_out=not (web.movable and web.body is instruction.body)
            )
            if saved and arms:
                for arm in arms:
                    _copy_into(kernel, instruction, arm)
                kernel.remove([instruction])
                moved += 1
    if moved:
        kernel.note("fills moved into branches", moved)
        kernel.renumber()


def _meets(web: Web, fill: MemoryAccess, access: MemoryAccess) -> bool:
    """On one run of the fill's body."""
    if not web.meet(fill, access):
        return False
    return (
        web.shifts[fill] != web.shifts[access]
        or Pair(fill.footprint, access.footprint, fill.instruction.body.depth).overlap()
    )


def _overwrites(web: Web, fill: MemoryAccess, access: MemoryAccess) -> bool:
    a, b = fill.footprint, access.footprint
    same = a.base == b.base and a.region.shifted(web.shifts[fill]) == b.region.shifted(web.shifts[access])
    return same and b.exact and access.overwrites_all and access.role is Role.WRITE


def _arms_in_need(
    web: Web, fill: MemoryAccess, body: Body, accesses: list[MemoryAccess], live_out: bool
) -> tuple[list[Body], bool]:
    """The innermost bodies at whose start the fill must be made, and whether some path does without."""
    inside = [access for access in accesses if body.ancestor_of(access.instruction)]
    if not inside:
        return ([body], False) if live_out else ([], True)
    first = body.ancestor_of(inside[0].instruction)
    if isinstance(first, Instruction):
        overwritten = all(_overwrites(web, fill, access) for access in inside if access.instruction is first)
        return ([], True) if overwritten else ([body], False)
    if not isinstance(first, Branch) or first.op.name != "scf.if":
        return [body], False
    live_out = live_out or body.ancestor_of(inside[-1].instruction) is not first
    found = [_arms_in_need(web, fill, arm, inside, live_out) for arm in first.bodies]
    if not any(saved for _, saved in found):
        return [body], False
    return [arm for arms, _ in found for arm in arms], True


def _copy_into(kernel: Kernel, instruction: Instruction, arm: Body) -> None:
    assert arm.block and arm.block.first_op
    twin, access = Instruction(instruction.op.clone(), instruction.effects), copy(instruction.accesses[0])
    arm.block.insert_op_before(twin.op, arm.block.first_op)
    twin.accesses, twin.body, twin.order, access.instruction = [access], arm, arm.nodes[0].order + 1, twin
    arm.nodes.insert(1, twin)
    web = kernel.web_of[access] = kernel.web_of[instruction.accesses[0]]
    web.accesses.append(access)
    web.shifts[access] = web.shifts[instruction.accesses[0]]
    kernel.program.instructions.append(twin)
