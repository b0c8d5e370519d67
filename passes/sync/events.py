"""Events, and sets of them as the bits of an integer. An event is the end of one node's work on one pipe."""

from collections.abc import Callable, Sequence

from ptopass.analysis.program import Body, Node
from ptopass.target import PIPES, Pipe

Packed = tuple[int, int]
"""A set as its bits and their shift, so that one far down a long function stays small. Bit 0 is set, if any is."""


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

    def inside(self, body: Body, origin: int = 0) -> int:
        """Bit 0 stands for the event `origin`."""
        first, end = self.ranges[body]
        return ((1 << end - first) - 1) << first - origin

    def of(self, nodes: Sequence[Node], pipe: Pipe) -> Packed:
        if len(nodes) == 1:
            return 1, self.numbers[nodes[0], pipe]
        return united([(1, self.numbers[node, pipe]) for node in nodes])

    def within(self, events: Packed, body: Body) -> Packed:
        (bits, shift), (first, end) = events, self.ranges[body]
        if shift + bits.bit_length() > end:
            bits &= (1 << max(0, end - shift)) - 1
        return (bits, shift) if shift >= first else trimmed(bits >> first - shift, first)

    def earliest(self, events: Packed) -> Node:
        return self.nodes[events[1]]

    def latest(self, events: Packed) -> Node:
        return self.nodes[events[1] + events[0].bit_length() - 1]


def without(events: int, others: int) -> int:
    """`events & ~others`, which Python does several times slower, as it makes a negative number on the way."""
    return events ^ (events & others)


def lowest(events: int) -> int:
    """The number of the lowest bit that is set; 0 if none is."""
    return (events ^ events - 1).bit_length() - 1


def trimmed(bits: int, shift: int = 0) -> Packed:
    if bits & 1 or not bits:
        return bits, shift
    return bits >> (zeros := lowest(bits)), shift + zeros


def united(sets: Sequence[Packed]) -> Packed:
    first, events = min([shift for _, shift in sets]), 0
    for bits, shift in sets:
        events |= bits << shift - first
    return events, first


def aligned(events: Packed, origin: int) -> int:
    """Those from the event `origin` on, for which bit 0 then stands."""
    bits, shift = events
    return bits << shift - origin if shift >= origin else bits >> origin - shift


def intersect(a: Packed, b: Packed) -> bool:
    (a_bits, a_shift), (b_bits, b_shift) = a, b
    return bool(a_bits >> b_shift - a_shift & b_bits if a_shift <= b_shift else b_bits >> a_shift - b_shift & a_bits)
