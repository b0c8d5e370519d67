"""Lifts a flag out of both arms of a branch where that delays nothing."""

from collections.abc import Iterable

from ptopass.analysis.program import Branch, Node
from ptopass.passes.sync.flags import Barrier, Channel, Plan, Set, Wait
from ptopass.target import Pipe


def lift_from_arms(plan: Plan) -> None:
    branches = [node for node in plan.program.body.walk() if isinstance(node, Branch)]
    for branch in reversed(branches):
        for arm in branch.bodies:
            if arm.idle:
                # With the waits first, the sets tell of them, which often saves a flag in return.
                arm.nodes[1:-1] = sorted(
                    arm.nodes[1:-1], key=lambda n: not isinstance(n, Wait) or n.channel.home is arm
                )
        for kind in (Wait, Set):
            first, second = (_liftable(arm.nodes if kind is Wait else arm.nodes[::-1], kind) for arm in branch.bodies)
            for channel, node in first.items():
                if channel in second and channel.home.level <= branch.body.level:
                    lifted, pair = kind(channel), (node, second[channel])
                    if isinstance(lifted, Wait):
                        channel.waits = [lifted, *(other for other in channel.waits if other not in pair)]
                    else:
                        channel.sets = [lifted, *(other for other in channel.sets if other not in pair)]
                    for other in pair:
                        other.body.nodes.remove(other)
                    plan.attach(lifted, branch, after=kind is Set)
        if branch.body.owner and branch is next(node for node in branch.body.nodes if isinstance(node, Branch)):
            plan.commit()
    plan.commit()


def _liftable(nodes: Iterable[Node], kind: type[Set | Wait]) -> dict[Channel, Set | Wait]:
    """The sets or waits that can pass all the nodes before them in the list."""
    found: dict[Channel, Set | Wait] = {}
    busy: set[Pipe] = set()
    for outer in nodes:
        if isinstance(outer, kind):
            pipe = outer.channel.sink if kind is Wait else outer.channel.source
            if not busy & {pipe, Pipe.ALL} and not (busy and pipe is Pipe.S):
                found[outer.channel] = outer
                continue
        for node in (outer, *(inner for body in outer.bodies for inner in body.walk())):
            if node.effects:
                busy.update(node.effects.starts, node.effects.ends)
            elif isinstance(node, Set | Wait):
                busy.add(node.channel.source if isinstance(node, Set) else node.channel.sink)
            elif isinstance(node, Barrier):
                busy.add(node.pipe if node.other is None else Pipe.ALL)
    return found
