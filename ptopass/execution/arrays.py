"""Global memory during a launch: the arrays behind the pointer arguments, and which op stored what."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from ptopass.diagnostics import CompileError
from ptopass.dialects.pto import MakeTensorViewOp, ops_in
from ptopass.dialects.pto.values import DTYPES, Patch, Storage, encode
from ptopass.dialects.pto.values.formats import is_float, is_packed
from ptopass.dialects.pto.values.storage import Array
from ptopass.machine.descriptors import argument_name
from ptopass.machine.handles import Stop
from ptopass.machine.inputs import same_tensors
from ptopass.machine.scalars import constant_value, function_for
from ptopass.machine.trace import Run, Work
from ptopass.machine.wording import during

_CHUNK = 1 << 16
"""Made-up elements are drawn so many at a time, so that they do not depend on the array's size."""
_PERIOD = (1 << 20) - 3
"""After so many they repeat, which is far quicker than drawing more. No stride is likely to share a prime's factors."""
MAX_MADE_UP_BYTES = 1 << 31
_SMALL_INTEGERS = 4

Extent = tuple[int, tuple[int, ...]]
"""The byte at which a view ends, and its shape."""


class Place(NamedTuple):
    """A core of the launch."""

    block: int
    lane: int | None = None
    """None for the cube core, and for a vector core that runs alone."""

    def __str__(self) -> str:
        return f"block {self.block}" + f", vector core {self.lane}" * (self.lane is not None)

    def of(self, run: Run) -> "Place":
        """Among the cores that run together here."""
        return Place(self.block, run.number - 1) if run.number else self


class GlobalAccess(NamedTuple):
    work: Work
    place: Place
    address: int
    patch: Patch
    is_atomic: bool
    instruction: int
    """Its number in its core's run."""
    words: Array | None
    """What it stored, if the block has other cores."""

    @property
    def core(self) -> int:
        """Its number in the block."""
        return 0 if self.place.lane is None else 1 + self.place.lane

    @property
    def when(self) -> str:
        return f"in {self.place}{during(self.work)}"

    def first_marked(self, marks: Array) -> int | None:
        """The first of its bytes that is not 0 in a mirror of the array."""
        if not self.patch.get(marks, self.address).any():
            return None
        own = np.zeros_like(marks)
        self.patch.put(own, self.address, self.patch.all_bits)
        return int(np.argmax(own & marks != 0))

    def covers(self, byte: int) -> bool:
        begin, end = self.address + self.patch.begin, self.address + self.patch.end
        if not begin <= byte < end:
            return False
        marks = np.zeros(end - begin, np.uint8)
        marks[byte - begin] = 1
        return bool(self.patch.get(marks, -self.patch.begin).any())


class GlobalArray:
    """One that is not given is made up from the seed, as far as the kernel's views of it reach."""

    def __init__(self, name: str, dtype: str, given: Array | None, seed: int) -> None:
        self.name, self.dtype, self.is_given, self._seed = name, dtype, given is not None, seed
        self.element = DTYPES[self.dtype] if given is None else given.dtype
        self.shape: tuple[int, ...] = () if given is None else given.shape
        """For one that is made up, that of its largest view."""
        self.require_type(name, dtype)
        data = np.zeros(0, np.uint8) if given is None else np.array(given, order="C").reshape(-1).view(np.uint8)
        self.storage = Storage(f"%{name}", data)
        self.stores: list[GlobalAccess] = []
        self._room = data
        """Its bytes, and space for more."""
        self._numbers = bytearray()
        """The start of what is made up for it."""
        self.declared: Extent = (0, ())
        """That of its largest view in the kernel as written, whose size `-O2` then does not change."""

    def require_type(self, name: str, dtype: str) -> None:
        """Of an argument that it is passed as."""
        own, wanted = self.element, DTYPES[dtype]
        are_integers = own.kind in "iub" and wanted.kind in "iu" and own.isnative
        if own != wanted and not (are_integers and own.itemsize == wanted.itemsize):
            raise CompileError(f"the argument '{name}' needs an array of {wanted}, not of {own}")

    def reach(self, end: int, shape: tuple[int, ...] = ()) -> None:
        """Makes up its elements up to that byte."""
        size, have = self.element.itemsize, self.storage.data.size
        if end <= self.declared[0]:
            end, shape = self.declared
        if self.is_given or end <= have:
            return
        if end > MAX_MADE_UP_BYTES:
            raise CompileError(f"the argument '{self.name}' would take {end:,} bytes, so it must be given")
        end = -(-end // size) * size
        if end > self._room.size:  # A kernel that moves a pointer along asks for a little more each time.
            self._room = np.empty(max(end, min(2 * have, MAX_MADE_UP_BYTES)), np.uint8)
            self._room[:have] = self.storage.data
        data = self._room[:end]
        while len(self._numbers) < min(data.size, _PERIOD * size):
            self._numbers += self._made_up(len(self._numbers) // (_CHUNK * size)).tobytes()
        numbers = np.frombuffer(self._numbers, np.uint8)[: _PERIOD * size]
        while have < data.size:
            part = numbers[have % (_PERIOD * size) :][: data.size - have]
            data[have : have + part.size] = part
            have += part.size
        self.storage.data, self.shape = data, shape

    def _made_up(self, chunk: int) -> Array:
        """Wide integers are small, since they are mostly indices and counts."""
        random = np.random.default_rng([self._seed, crc32(self.name.encode()), chunk])
        if is_float(self.dtype) and not is_packed(self.dtype):
            numbers = random.standard_normal(_CHUNK, np.float32)
            numbers = np.abs(numbers) if self.dtype == "f8E8M0" else numbers
            return encode(numbers, self.dtype, saturate=self.element.itemsize == 1)
        top = 2 if self.dtype == "i1" else 256 if self.element.itemsize == 1 else _SMALL_INTEGERS
        return random.integers(0, top, _CHUNK, np.dtype(f"u{self.element.itemsize}"))

    def values(self) -> Array:
        flat = self.storage.data.view(self.element)
        return flat.reshape(self.shape) if self.is_given or (self.shape and np.prod(self.shape) == flat.size) else flat

    def element_text(self, byte: int) -> str:
        index = np.unravel_index(byte // self.element.itemsize, self.values().shape)
        return f"{self.name}[{', '.join(str(int(each)) for each in index)}]"

    def last_store(self, byte: int) -> GlobalAccess | None:
        return next((store for store in reversed(self.stores) if store.covers(byte)), None)

    def clash(self) -> tuple[GlobalAccess, GlobalAccess, int] | None:
        """The first store to a byte that an earlier block has stored to, that store, and the byte."""
        if not self.stores or self.stores[0].place.block == self.stores[-1].place.block:
            return None
        # Atomic adds commute with each other, so they leave a mark of their own.
        plain, added = (np.zeros(self.storage.data.size, np.uint8) for _ in range(2))
        marked = 0
        for store in self.stores:
            while (earlier := self.stores[marked]).place.block != store.place.block:
                earlier.patch.put(added if earlier.is_atomic else plain, earlier.address, earlier.patch.all_bits)
                marked += 1
            for marks in (plain,) if store.is_atomic else (plain, added):
                if (byte := store.first_marked(marks)) is not None:
                    return store, next(each for each in self.stores if each.covers(byte)), byte
        return None


def arrays_for(
    arguments: Mapping[str, BlockArgument[Any]],
    given: Mapping[str, Array],
    pinned: Mapping[str, int | float],
    seed: int,
    declared: Mapping[str, Extent],
) -> dict[str, GlobalArray]:
    """Arguments that are one tensor share their bytes."""
    arrays: dict[str, GlobalArray] = {}
    firsts = same_tensors(arguments, pinned)
    for name, argument in arguments.items():
        first = arrays[firsts[name]] if name in firsts else None
        if first and not first.is_given:
            first.require_type(name, argument.type.dtype)
            arrays[name] = first
        else:
            arrays[name] = GlobalArray(name, argument.type.dtype, given.get(name), seed)
            if first:  # It has a shape and a type of its own.
                arrays[name].storage, arrays[name].stores = first.storage, first.stores
        arrays[name].declared = max(arrays[name].declared, declared.get(name, (0, ())), key=lambda extent: extent[0])
    return arrays


def declared_extents(functions: Iterable[FuncOp], pinned: Mapping[str, int | float]) -> dict[str, Extent]:
    """The largest view of each pointer argument, among those that follow from constants and the pinned scalars."""

    @cache
    def known(value: SSAValue) -> Any:
        if isinstance(value, BlockArgument):
            return pinned.get(argument_name(value)) if isinstance(value.block.parent_op(), FuncOp) else None
        op = value.owner
        assert isinstance(op, Operation)
        if op.name == "arith.constant":
            return constant_value(op)
        function = function_for(op)
        if not function or None in (operands := [*map(known, op.operands)]):
            return None
        with suppress(ZeroDivisionError, Stop):
            return function(*operands)

    extents: dict[str, Extent] = {}
    for view in (op for function in functions for op in ops_in(function) if isinstance(op, MakeTensorViewOp)):
        shape, strides = tuple(map(known, view.shape)), tuple(map(known, view.strides))
        if isinstance(view.ptr, BlockArgument) and None not in shape + strides:
            size, name = view.result.type.element_bits // 8, argument_name(view.ptr)
            end = Patch.strided(size, shape, tuple(size * stride for stride in strides)).end
            if extents.get(name, (0,))[0] < end <= MAX_MADE_UP_BYTES:
                extents[name] = end, shape
    return extents
