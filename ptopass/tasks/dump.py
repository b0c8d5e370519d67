"""Reads simpler's deps.json, and adds edges to it."""

import json
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from ptopass.analysis.regions import Region
from ptopass.diagnostics import CompileError, Location
from ptopass.tasks.json_stream import JsonStream
from ptopass.tasks.tensor import ELEMENT_SIZES, region_of

MAX_RANK = 8
MAX_ARGUMENTS = 256
_LIMIT = 1 << 64
_PIECE = 1 << 16


class Direction(StrEnum):
    INPUT = "INPUT"
    INOUT = "INOUT"
    OUTPUT = "OUTPUT"  # Allocated by the runtime. The dump does not say where.
    OUTPUT_EXISTING = "OUTPUT_EXISTING"
    NO_DEP = "NO_DEP"


_DIRECTIONS = {**Direction.__members__, "UNKNOWN": Direction.NO_DEP}


class Argument(NamedTuple):
    idx: int
    direction: Direction
    tensor_id: int | None
    region: Region | None  # Relative to the buffer's address.


class DumpedBuffer(NamedTuple):
    address: int
    size: int


class Edge(NamedTuple):
    pred: int
    waits: bool
    retains: bool
    created_argument: int | None  # For a creator edge, the `idx` of the argument that `pred` allocated.


@dataclass(slots=True)
class DumpedTask:
    id: int
    position: int
    manual: bool
    kernels: tuple[int, ...]
    arguments: list[Argument]
    edges: list[Edge] = field(default_factory=list)


@dataclass
class Dump:
    text: str
    tasks: list[DumpedTask] = field(default_factory=list)
    numbers: dict[int, int] = field(default_factory=dict)  # By task id. A task of alloc_tensors has none.
    buffers: dict[int, DumpedBuffer] = field(default_factory=dict)  # By tensor id.
    edges_end: int | None = None  # Where the text that follows the `edges` array starts.

    @property
    def has_edges(self) -> bool:
        return any(task.edges for task in self.tasks)

    def waits_for(self, task: DumpedTask) -> list[int]:
        """The numbers of the tasks that its edges put before it, latest first."""
        numbers = self.numbers
        return sorted({numbers[edge.pred] for edge in task.edges if edge.waits and edge.pred in numbers}, reverse=True)

    def with_edges(self, edges: Iterable[tuple[int, int]]) -> Iterator[str]:
        """The text, in pieces, with an edge more for each (predecessor, successor) and nothing else changed."""
        # No `retain`: ordering does not need it, and on reading it marks a task that may have created a buffer.
        record = '%s\n{"pred":"%d","succ":"%d","arg":-1,"source":"explicit","flags":["wait"]}'
        listed = self.edges_end is not None
        end = self.text.rindex("]", 0, self.edges_end) if listed else self.text.rindex("}")
        while self.text[end - 1].isspace():
            end -= 1
        yield from _pieces(self.text, 0, end)
        yield "" if listed else ',"edges":['
        ids, comma = array("Q", [task.id for task in self.tasks]), "," * self.has_edges
        for pred, succ in edges:
            yield record % (comma, ids[pred], ids[succ])
            comma = ","
        yield "" if listed else "]"
        yield from _pieces(self.text, end, len(self.text))


def _pieces(text: str, start: int, end: int) -> Iterator[str]:
    return (text[first : min(first + _PIECE, end)] for first in range(start, end, _PIECE))


def read_dump(text: str, filename: str = "<input>") -> Dump:
    """Raises CompileError, which names the record and the field."""
    reader = _Reader(text, filename)
    try:
        reader.read()
    except json.JSONDecodeError as error:
        raise reader.error(error.pos, f"not a deps.json file: {error.msg[0].lower()}{error.msg[1:]}") from None
    return reader.dump


class _BadField(Exception):
    """The message continues the name of a record."""


class _Reader:
    def __init__(self, text: str, filename: str) -> None:
        self.dump = Dump(text)
        self._filename = filename
        self._edges: list[tuple[int, int, Edge]] = []
        self._shared: dict[Any, Any] = {}

    def error(self, position: int, message: str) -> CompileError:
        text = self.dump.text
        line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
        return CompileError(message, Location(self._filename, line, column))

    def read(self) -> None:
        stream = JsonStream(self.dump.text)
        readers = {"tasks": self._task, "tensors": self._tensor, "edges": self._edge}
        seen = set()
        for key in stream.keys():  # noqa: SIM118
            if key not in readers:
                stream.value()
                continue
            if key in seen or not stream.is_at("["):
                raise self.error(stream.position, f"'{key}' " + ("appears twice" if key in seen else "must be a list"))
            seen.add(key)
            self._records(key, stream, readers[key])
            if key == "edges":
                self.dump.edges_end = stream.position
        if "tasks" not in seen:
            raise self.error(0, "not a deps.json file: 'tasks' is missing")
        self._link()

    def _records(self, key: str, stream: JsonStream, read: Callable[[dict[str, Any], int], None]) -> None:
        for number, (position, record) in enumerate(stream.elements()):
            try:
                read(_object(record), position)
            except _BadField as problem:
                raise self.error(position, f"{_name_of(record, key, number)}: {problem}") from None

    def _task(self, record: dict[str, Any], position: int) -> None:
        task_id = _number(record, "task_id")
        if task_id in self.dump.numbers:
            raise _BadField(f"'task_id' repeats that of tasks[{self.dump.numbers[task_id]}]")
        manual = _choice(record, "scope", ("auto", "manual"), "auto") == "manual"
        kernels = _numbers(record, "kernel_ids", -1) if "kernel_ids" in record else []
        arguments = []
        for number, argument in enumerate(_list(record, "args", MAX_ARGUMENTS)):
            try:
                arguments.append(self._argument(_object(argument), number))
            except _BadField as problem:
                raise _BadField(f"args[{number}]: {problem}") from None
        if len({argument.idx for argument in arguments}) < len(arguments):
            raise _BadField("two of its args have the same 'idx'")
        used = tuple(dict.fromkeys(kernel for kernel in kernels if kernel >= 0))
        self.dump.numbers[task_id] = len(self.dump.tasks)
        self.dump.tasks.append(DumpedTask(task_id, position, manual, self._shared.setdefault(used, used), arguments))

    def _argument(self, record: dict[str, Any], number: int) -> Argument:
        idx = _number(record, "idx") if "idx" in record else number
        direction = _DIRECTIONS[_choice(record, "type", _DIRECTIONS)]
        if direction is Direction.OUTPUT and "shape" not in record:
            return Argument(idx, direction, None, None)
        shape, strides = _numbers(record, "shape", 0), _numbers(record, "strides", -_LIMIT)
        if len(shape) != len(strides):
            raise _BadField(f"'strides' has {len(strides)} entries but 'shape' has {len(shape)}")
        size = ELEMENT_SIZES[_choice(record, "dtype", ELEMENT_SIZES)]
        region = region_of(_number(record, "start_offset"), shape, strides, size)
        argument = Argument(idx, direction, _number(record, "tensor_id"), region)
        return self._shared.setdefault(argument, argument)  # type: ignore[no-any-return]

    def _tensor(self, record: dict[str, Any], position: int) -> None:
        size = 0
        if "buffer_numel" in record:
            size = _number(record, "buffer_numel") * ELEMENT_SIZES[_choice(record, "dtype", ELEMENT_SIZES)]
        buffer = DumpedBuffer(_number(record, "buffer_addr"), size)
        if self.dump.buffers.setdefault(_number(record, "tensor_id"), buffer).address != buffer.address:
            raise _BadField("'buffer_addr' differs from that of an earlier tensor with this 'tensor_id'")

    def _edge(self, record: dict[str, Any], position: int) -> None:
        # Dumps of the host_build_graph runtime have no flags.
        flags = _list(record, "flags", limit=2) if "flags" in record else ["wait", "retain"]
        if flags.count("wait") + flags.count("retain") < len(flags):
            raise _wrong(record, "flags", 'a list of "wait" and "retain"')
        source = _choice(record, "source", ("explicit", "creator", "tensormap"), "explicit")
        created = _number(record, "arg") if source == "creator" else None
        edge = Edge(_number(record, "pred"), "wait" in flags, "retain" in flags and source != "tensormap", created)
        self._edges.append((position, _number(record, "succ"), edge))

    def _link(self) -> None:
        """Check what records say about each other. The lists may have come in any order."""
        tasks, numbers = self.dump.tasks, self.dump.numbers
        for task in tasks:
            for number, argument in enumerate(task.arguments):
                if argument.tensor_id is not None and argument.tensor_id not in self.dump.buffers:
                    problem = f"args[{number}]: 'tensor_id' {argument.tensor_id} is not in 'tensors'"
                    raise self.error(task.position, f"task {task.id}: {problem}")
        for position, succ, edge in self._edges:
            if succ not in numbers:
                problem = "'succ' is not in 'tasks'"
            elif numbers.get(edge.pred, -1) >= numbers[succ]:
                problem = "'pred' must come before 'succ' in 'tasks', which is the order of submission"
            else:
                tasks[numbers[succ]].edges.append(edge)
                continue
            raise self.error(position, f"edge from task {edge.pred} to task {succ}: {problem}")


def _name_of(record: Any, key: str, number: int) -> str:
    try:
        if key == "edges":
            return f"edge from task {_number(_object(record), 'pred')} to task {_number(record, 'succ')}"
        noun = key.removesuffix("s")
        return f"{noun} {_number(_object(record), noun + '_id')}"
    except _BadField:
        return f"{key}[{number}]"


def _wrong(record: dict[str, Any], key: str, expected: str) -> _BadField:
    if key not in record:
        return _BadField(f"'{key}' is missing")
    found = json.dumps(record[key])
    return _BadField(f"'{key}' must be {expected}, not {found if len(found) <= 60 else found[:57] + '...'}")


def _object(record: Any) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise _BadField("must be an object")
    return record


def _list(record: dict[str, Any], key: str, limit: int) -> list[Any]:
    value = record.get(key)
    if not isinstance(value, list):
        raise _wrong(record, key, "a list")
    if len(value) > limit:
        raise _BadField(f"'{key}' has {len(value)} entries; the limit is {limit}")
    return value


def _choice(record: dict[str, Any], key: str, choices: Collection[str], default: str | None = None) -> str:
    value = record.get(key, default)
    if not (isinstance(value, str) and value in choices):
        raise _wrong(record, key, f"one of {', '.join(choices)}")
    return value


def _number(record: dict[str, Any], key: str) -> int:
    value = record.get(key)
    if type(value) is str and len(value) <= 20 and value.isdecimal():
        value = int(value)
    if type(value) is not int or not 0 <= value < _LIMIT:
        raise _wrong(record, key, "an unsigned 64-bit integer")
    return value


def _numbers(record: dict[str, Any], key: str, least: int) -> list[int]:
    values = _list(record, key, MAX_RANK)
    for value in values:
        if type(value) is not int or not least <= value < _LIMIT:
            raise _wrong(record, key, "a list of 64-bit integers" + f" of at least {least}" * (least > -_LIMIT))
    return values
