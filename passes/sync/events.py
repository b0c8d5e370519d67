"""Events, and sets of them as the bits of an integer. An event is the end of one node's work on one pipe."""

from collections.abc import Callable, Sequence

from ptopass.analysis.program import Body, Node
from ptopass.target import PIPES, Pipe


class Events:
    """Numbers them in the order of the text, so that those of a body are a range."""

    def __init__(self, body: Body, pipes_of: Callable[[Node], Sequence[Pipe]]) -> None:
        self.nodes: list[Node] = []
        self.numbers: dict[tuple[Node, Pipe], int] = {}
        self.issued: dict[Node, int] = {}
        """How many events there are up to and with those of a node."""
        self.on_pipe = [0] * len(PIPES)
        self.ranges: dict[Body, tuple[int, int]] = {}
        self._number(body, pipes_of)

    def _number(self, body: Body, pipes_of: Callable[[Node], Sequence[Pipe]]) -> None:
        first = len(self.nodes)
        for node in body.nodes:
            for pipe in pipes_of(node):
                self.numbers[node, pipe] = len(self.nodes)
                self.on_pipe[pipe] |= 1 << len(self.nodes)
                self.nodes.append(node)
                self.issued[node] = len(self.nodes)
            for inner in node.bodies:
                self._number(inner, pipes_of)
        self.ranges[body] = (first, len(self.nodes))

    def inside(self, body: Body) -> int:
        first, end = self.ranges[body]
        return ((1 << end - first) - 1) << first

    def of(self, nodes: Sequence[Node], pipe: Pipe) -> int:
        return sum(1 << self.numbers[node, pipe] for node in nodes)

    def earliest(self, events: int) -> Node:
        return self.nodes[lowest(events)]

    def latest(self, events: int) -> Node:
        return self.nodes[events.bit_length() - 1]


def without(events: int, others: int) -> int:
    """`events & ~others`, which Python does several times slower, as it makes a negative number on the way."""
    return events ^ (events & others)


def lowest(events: int) -> int:
    """The number of the lowest bit that is set; 0 if none is."""
    return (events ^ events - 1).bit_length() - 1


def trimmed(events: int) -> tuple[int, int]:
    """As bits and their shift, so that a set far down a long function stays small."""
    shift = lowest(events)
    return events >> shift, shift
