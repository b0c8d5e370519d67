"""Works out which memory each argument of a dump touches.

The runtime hands a heap address out again only when all users of the old buffer have finished, which no edge shows. So
a heap buffer is its address *and* the task that created it. The dump names that task only in part: a task gets one
creator edge from it however many of its buffers the task uses, and none at all in a manual scope or beside an explicit
edge. Where several creators are possible, an argument counts as a use of each one's buffer, so no conflict is lost.

All other memory is external. It is compared by absolute address, whatever tensor ids and versions say.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from ptopass.analysis.regions import Region, clusters
from ptopass.tasks.dump import Argument, Direction, Dump, DumpedTask
from ptopass.tasks.history import TaskAccess

# The buffers that one task creates are packed back to back on this boundary.
_PACKING = 1024


class Use(NamedTuple):
    """An argument of a task, in one buffer that it may lie in."""

    access: TaskAccess
    idx: int | None  # None for one of several OUTPUTs, when the dump does not say which.
    direction: Direction
    address: int
    tracked: bool  # False in a manual scope and for a no-dep argument.


def resolve_uses(dump: Dump) -> list[list[Use]]:
    """The uses of each task."""
    heap = _Heap(dump)
    # The reader keeps one object for equal arguments, so what follows from an argument alone is worked out once.
    arguments = {id(argument): argument for task in dump.tasks for argument in task.arguments}
    placed = {key: _placed(dump, argument) for key, argument in arguments.items() if argument.region is not None}
    # External memory is cut wherever no view crosses, so that a search looks at one tensor's views only.
    hulls = {hull for *_, hull in placed.values()}
    cuts = [start for start, _ in clusters(hulls, lambda hull: hull)]
    uses: list[list[Use]] = []
    ends: dict[tuple[int, int], int] = {}
    external: tuple[dict[int, Use], dict[int, Use]] = {}, {}  # In automatic scopes, and in manual ones.
    for number, task in enumerate(dump.tasks):
        uses.append(own := [])
        known = external[task.manual]
        for argument in task.arguments:
            if use := known.get(id(argument)):
                own.append(use)
            elif argument.region is not None:
                address, region, _ = placed[id(argument)]
                if address not in heap:
                    use = known[id(argument)] = _use(task, argument, address, region, bisect_right(cuts, region.start))
                    own.append(use)
                    continue
                buffers = [(address, creator) for creator in heap.creators(number, argument, address)]
                ends.update([(buffer, max(ends.get(buffer, 0), region.end)) for buffer in buffers])
                places: Sequence[Hashable] = buffers or [bisect_right(cuts, region.start)]
                own += [_use(task, argument, address, region, buffer) for buffer in places]
    # An OUTPUT has no view of its own. It writes all that others see of its buffer.
    for (address, creator), end in ends.items():
        if creator in dump.numbers and creator in heap.named.get(address, ()):
            task = dump.tasks[dump.numbers[creator]]
            outputs = [argument.idx for argument in task.arguments if argument.region is None]
            if outputs:
                access = TaskAccess((address, creator), Region.contiguous(address, end - address), True)
                idx = outputs[0] if len(outputs) == 1 else None
                uses[dump.numbers[creator]].append(Use(access, idx, Direction.OUTPUT, address, not task.manual))
    return uses


def _placed(dump: Dump, argument: Argument) -> tuple[int, Region, tuple[int, int]]:
    """The address of its buffer, its bytes, and where they start and end."""
    assert argument.tensor_id is not None and argument.region is not None
    address, region = dump.buffers[argument.tensor_id].address, argument.region
    return address, region.shifted(address), (address + region.start, address + region.end)


def _use(task: DumpedTask, argument: Argument, address: int, region: Region, buffer: Hashable) -> Use:
    access = TaskAccess(buffer, region, argument.direction is not Direction.INPUT)
    tracked = not task.manual and argument.direction is not Direction.NO_DEP
    return Use(access, argument.idx, argument.direction, address, tracked)


def _views(dump: Dump) -> Iterator[tuple[int, DumpedTask, Argument, int, Region]]:
    for number, task in enumerate(dump.tasks):
        for argument in task.arguments:
            if argument.tensor_id is not None and argument.region is not None:
                yield number, task, argument, dump.buffers[argument.tensor_id].address, argument.region


class _Heap:
    """The possible creators of each argument that lies on the runtime's heap."""

    def __init__(self, dump: Dump) -> None:
        self._dump = dump
        self.named: dict[int, set[int]] = defaultdict(set)  # By address, the creators that an edge names.
        self._creators: dict[tuple[int, int], Collection[int]] = {}  # By task number and `idx`.
        self._timelines: dict[int, list[tuple[int, Collection[int]]]] = defaultdict(list)  # By address.
        self._unnamed_outputs: dict[int, int] = {}
        self._read_creator_edges()
        if self.named:
            self._infer_creators()

    def __contains__(self, address: int) -> bool:
        return address in self._timelines

    def creators(self, number: int, argument: Argument, address: int) -> Collection[int]:
        """Empty for external memory."""
        if address not in self:
            return ()
        if known := self._creators.get((number, argument.idx)):
            return known
        # Its edges say nothing, so it uses what the nearest task before or after it used.
        timeline = self._timelines[address]
        position = bisect_right(timeline, number, key=lambda entry: entry[0])
        numbers = self._dump.numbers
        before = timeline[position - 1][1] if position else ()
        after = timeline[position][1] if position < len(timeline) else ()
        after = [creator for creator in after if numbers.get(creator, -1) <= number]
        if after and all(creator in numbers for creator in after):
            return after
        return sorted({*before, *after})

    def _read_creator_edges(self) -> None:
        if not any(edge.created_argument is not None for task in self._dump.tasks for edge in task.edges):
            return
        for task in self._dump.tasks:
            self._unnamed_outputs[task.id] = sum(argument.direction is Direction.OUTPUT for argument in task.arguments)
        for number, task, argument, address, _ in _views(self._dump):
            for edge in task.edges:
                if edge.created_argument == argument.idx:
                    self._creators[number, argument.idx] = (edge.pred,)
                    if edge.pred not in self.named[address] and self._unnamed_outputs.get(edge.pred):
                        self._unnamed_outputs[edge.pred] -= 1
                    self.named[address].add(edge.pred)

    def _infer_creators(self) -> None:
        """Outside a manual scope, the creator of every heap argument is among the tasks that its user retains."""
        timelines: dict[int, list[tuple[int, Collection[int]]]] = defaultdict(list)
        external = set()
        for number, task, argument, address, _ in _views(self._dump):
            creators = self._creators.get((number, argument.idx)) or self._candidates(task, argument, address)
            if creators:
                self._creators[number, argument.idx] = creators
                timelines[address].append((number, creators))
            elif not task.manual and address not in self.named:
                external.add(address)
        sizes = dict(sorted(self._dump.buffers.values()))
        addresses = [address for address in sizes if address in timelines and address not in external]
        self._timelines = {address: timelines[address] for address in self._on_heap(addresses, sizes, timelines)}

    def _candidates(self, task: DumpedTask, argument: Argument, address: int) -> Collection[int]:
        named = self.named.get(address, ())
        if argument.direction is Direction.OUTPUT and task.id in named:
            return (task.id,)
        if task.manual:
            return ()
        for edge in task.edges:
            # Another of that task's buffers is in use, so this one cannot have been given away.
            if edge.created_argument is not None and edge.pred in named:
                return (edge.pred,)
        retained = (edge.pred for edge in task.edges if edge.retains)
        return tuple({pred: None for pred in retained if pred in named or self._unnamed_outputs.get(pred, 1)})

    def _on_heap(
        self, addresses: list[int], sizes: dict[int, int], timelines: dict[int, list[tuple[int, Collection[int]]]]
    ) -> Iterator[int]:
        """The buffers that an edge names, and those that start inside one or are packed straight after one."""
        reach = 0
        packed: dict[int, set[int]] = defaultdict(set)
        for address in addresses:
            creators = {creator for _, candidates in timelines[address] for creator in candidates}
            if address in self.named or address < reach or creators & packed.get(address, set()):
                yield address
                reach = max(reach, address + sizes[address])
                packed[address + -(-sizes[address] // _PACKING) * _PACKING] |= creators
