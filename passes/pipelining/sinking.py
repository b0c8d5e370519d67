"""Moves a fill into the arms that need it.

    fill %t; if c { load %t }          becomes          if c { load %t } else { fill %t }

Otherwise the load has to wait for the fill, which it then overwrites.
"""

from __future__ import annotations

from copy import copy

from ptopass.analysis.footprints import Use
from ptopass.analysis.overlap import Pair
from ptopass.analysis.program import Body, Branch, Step
from ptopass.dialects.pto import Role
from ptopass.passes.pipelining.kernel import Kernel, Web


def sink_fills(kernel: Kernel) -> None:
    moved = 0
    branching = {node.body for node in kernel.program.body.walk() if isinstance(node, Branch)}
    for step in reversed(list(kernel.program.steps)):
        fill = step.uses[0] if step.op.name == "pto.texpands" and step.uses and step.body in branching else None
        if fill and fill.footprint.exact and (web := kernel.web_of.get(fill)) and not (web.rigid or web.pinned):
            later = [use for use in web.uses if use.step.order > step.order and step.body.holder_of(use.step)]
            later = sorted((use for use in later if _meets(web, fill, use)), key=lambda use: use.step.order)
            arms, saved = _arms_in_need(
                web, fill, step.body, later, live_out=not (web.movable and web.body is step.body)
            )
            if saved and arms:
                for arm in arms:
                    _copy_into(kernel, step, arm)
                kernel.remove([step])
                moved += 1
    if moved:
        kernel.note("fills moved into branches", moved)
        kernel.renumber()


def _meets(web: Web, fill: Use, use: Use) -> bool:
    """On one run of the fill's body."""
    if not web.meet(fill, use):
        return False
    return web.shifts[fill] != web.shifts[use] or Pair(fill.footprint, use.footprint, fill.step.body.depth).meet()


def _overwrites(web: Web, fill: Use, use: Use) -> bool:
    a, b = fill.footprint, use.footprint
    same = a.base == b.base and a.region.shifted(web.shifts[fill]) == b.region.shifted(web.shifts[use])
    return same and b.exact and use.role is Role.WRITE


def _arms_in_need(web: Web, fill: Use, body: Body, uses: list[Use], live_out: bool) -> tuple[list[Body], bool]:
    """The innermost bodies at whose start the fill must be made, and whether some path does without."""
    inside = [use for use in uses if body.holder_of(use.step)]
    if not inside:
        return ([body], False) if live_out else ([], True)
    first = body.holder_of(inside[0].step)
    if isinstance(first, Step):
        overwritten = all(_overwrites(web, fill, use) for use in inside if use.step is first)
        return ([], True) if overwritten else ([body], False)
    if not isinstance(first, Branch) or first.op.name != "scf.if":
        return [body], False
    live_out = live_out or body.holder_of(inside[-1].step) is not first
    found = [_arms_in_need(web, fill, arm, inside, live_out) for arm in first.bodies]
    if not any(saved for _, saved in found):
        return [body], False
    return [arm for arms, _ in found for arm in arms], True


def _copy_into(kernel: Kernel, step: Step, arm: Body) -> None:
    assert arm.block and arm.block.first_op
    twin, use = Step(step.op.clone(), step.effects), copy(step.uses[0])
    arm.block.insert_op_before(twin.op, arm.block.first_op)
    twin.uses, twin.body, twin.order, use.step = [use], arm, arm.nodes[0].order + 1, twin
    arm.nodes.insert(1, twin)
    web = kernel.web_of[use] = kernel.web_of[step.uses[0]]
    web.uses.append(use)
    web.shifts[use] = web.shifts[step.uses[0]]
    kernel.program.steps.append(twin)
