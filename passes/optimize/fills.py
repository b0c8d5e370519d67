"""Moves a fill into the arms that need it.

    fill %t; if c { load %t }          becomes          if c { load %t } else { fill %t }

Otherwise the load has to wait for the fill, which it then overwrites.
"""

from xdsl.dialects import scf
from xdsl.ir import Block
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.analysis.program import Body, Branch, Instruction, MemoryAccess
from ptopass.dialects.pto import Permit, Role
from ptopass.passes.editing import copy_of, erase
from ptopass.passes.optimize.base import Analyses


def sink_fills(analyses: Analyses) -> None:
    program, moved = analyses.program, 0
    branching = {node.body for node in program.body.walk() if isinstance(node, Branch)}
    fills = [each for each in program.instructions if each.body in branching and _is_movable_fill(analyses, each)]
    followers: dict[Instruction, list[MemoryAccess]] = {fill: [] for fill in fills}
    for instruction in (*program.instructions, *program.other_instructions) if fills else ():
        for dependence in analyses.ordering.of(instruction):
            for source in () if dependence.loop else dependence.source.leaves():
                if source.access and source.access.instruction in followers:
                    followers[source.access.instruction].append(dependence.sink)
    for fill, later in followers.items():
        buffer = analyses.liveness.buffer_of[fill.accesses[0]]
        later = sorted(
            (each for each in later if each.instruction not in followers or each.instruction.op.parent),
            key=lambda each: each.instruction.order,
        )
        if len(later) < len(followers[fill]) or any(each.instruction in followers for each in later):
            continue  # two fills that move must keep their order
        arms, saved = _arms_in_need(fill, fill.body, later, live_out=not (buffer.is_value and buffer.body is fill.body))
        if (
            saved
            and arms
            and all(arm.owner and fill.op.parent and fill.op.parent.is_ancestor(arm.owner.op) for arm in arms)
        ):
            for arm in arms:
                Rewriter.insert_op(copy_of(fill.op, {}), InsertPoint.at_start(_block_of(arm)))
            erase(fill.op)
            moved += 1
    analyses.changed("fills moved into branches", moved)


def _is_movable_fill(analyses: Analyses, instruction: Instruction) -> bool:
    if instruction.op.name != "pto.texpands" or not instruction.effects or instruction.effects.permits != Permit.ALL:
        return False
    write = instruction.accesses[0]
    buffer = analyses.liveness.buffer_of.get(write)
    return bool(buffer and buffer.is_plain and write.footprint.exact and write.overwrites_all)


def _arms_in_need(fill: Instruction, body: Body, later: list[MemoryAccess], live_out: bool) -> tuple[list[Body], bool]:
    """The innermost bodies at whose start the fill must be made, and whether some path does without."""
    inside = [access for access in later if body.ancestor_of(access.instruction)]
    if not inside:
        return ([body], False) if live_out else ([], True)
    first = body.ancestor_of(inside[0].instruction)
    if isinstance(first, Instruction):
        overwritten = all(_overwrites(each, fill.accesses[0]) for each in inside if each.instruction is first)
        return ([], True) if overwritten else ([body], False)
    if not (first and isinstance(first.op, scf.IfOp)):
        return [body], False
    live_out = live_out or body.ancestor_of(inside[-1].instruction) is not first
    found = [_arms_in_need(fill, arm, inside, live_out) for arm in first.bodies]
    if not any(saved for _, saved in found):
        return [body], False
    return [arm for arms, _ in found for arm in arms], True


def _overwrites(access: MemoryAccess, filled: MemoryAccess) -> bool:
    written, old = access.role is Role.WRITE and access.tile and access.overwritten, filled.footprint
    return bool(written and written.exact and (written.base, written.region) == (old.base, old.region))


def _block_of(arm: Body) -> Block:
    """An `scf.if` may lack its second arm."""
    assert arm.owner is not None
    region = arm.owner.op.regions[arm.owner.bodies.index(arm)]
    if not region.blocks:
        region.add_block(Block([scf.YieldOp()]))
    return region.block
