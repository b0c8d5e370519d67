"""Runs a kernel on numpy data as it is written and as it is compiled, and compares what it stores, bit for bit.

As written, it runs in program order, and each `alloc_tile` without an address gives new memory whenever it executes.
Nothing is asked of an input on which that run fails, nor of an element that depends on memory which nothing wrote.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from itertools import islice
from random import Random
from typing import NamedTuple
from unittest.mock import patch
from zlib import crc32

import numpy as np
from judge import Failure, faults_of_input, findings, first_failure, lines_of_flags
from writer import SYNCHRONISED
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from ptopass import pipeline
from ptopass.diagnostics import CompileError
from ptopass.dialects.pto import PointerType, functions_of
from ptopass.dialects.pto.values import DTYPES
from ptopass.dialects.pto.values.storage import Array
from ptopass.execution.arrays import GlobalAccess, GlobalArray, Place
from ptopass.execution.computer import Computer
from ptopass.machine.block import BlockMachine, BlockRun, blocks_of
from ptopass.machine.descriptors import argument_name
from ptopass.machine.inputs import Inputs
from ptopass.machine.trace import Work
from ptopass.machine.wording import inputs_text, line_of, mnemonic
from ptopass.options import Options, Sync
from ptopass.passes.legalise import Legalise
from ptopass.passes.optimize import tune, versions
from ptopass.passes.optimize.base import Setting
from ptopass.passes.optimize.pricing import Price
from ptopass.passes.optimize.search import Search, Version
from ptopass.passes.pair_cores import skewed_loops
from ptopass.passes.rotate_carried_tiles import RotateCarriedTiles
from ptopass.passes.set_target import SetTarget
from ptopass.passes.verify import Verify
from ptopass.report.hangs import require_end
from ptopass.target.costs import Case

COMPARED, COMPARED_AT_O2 = "compared at the default level", "compared at -O2"
SKEWED = "skewed across cores"
_OPS, _GROWTH = 2_000, 50
_GARBAGE = (0xFF, 0x00, 0x3C, 0x7B, 0xFA, 0xC1)
"""What local memory starts with. All but the first only tell which elements are undefined, once some differ."""
_ARRAY_BYTES, _PAGE, _PERIOD = 1 << 24, 1 << 12, 100_003
_INDICES = 8
"""Integers in memory are below this, which is the least that any drawn tile has of rows."""
_SAME_TENSORS = ("", "", "a b work out", "a b work out", "a out", "b work")

Page = tuple[str, int]


class Tensor:
    """An array that is too large to make for each run, so what a run stores is undone."""

    def __init__(self, name: str, dtype: str) -> None:
        random, element = np.random.default_rng(crc32(name.encode())), DTYPES[dtype]
        numbers = random.integers(0, _INDICES, _PERIOD) if element.kind == "i" else random.standard_normal(_PERIOD)
        self.array = GlobalArray(name, dtype, np.resize(numbers.astype(element), _ARRAY_BYTES // element.itemsize), 0)
        self.pages = self.array.storage.data.reshape(-1, _PAGE)
        self.fresh = self.pages.copy()

    def undo(self) -> dict[int, bytes]:
        """Gives the pages that were stored to."""
        spans = {(each.address + each.patch.begin, each.address + each.patch.end) for each in self.array.stores}
        numbers = sorted({page for begin, end in spans for page in range(begin // _PAGE, -(-end // _PAGE))})
        stored = {number: self.pages[number].tobytes() for number in numbers}
        self.pages[numbers], self.array.stores = self.fresh[numbers], []
        return stored


_tensor = cache(Tensor)


class Execution(NamedTuple):
    trace: BlockRun
    pages: Mapping[Page, bytes]
    arrays: Mapping[str, Tensor]
    stores: Mapping[str, list[GlobalAccess]]

    def words(self, page: Page) -> Array:
        data = self.pages.get(page) or self.arrays[page[0]].fresh[page[1]].tobytes()
        return np.frombuffer(data, np.uint32)


def execute(machine: BlockMachine, inputs: Inputs, limit: int, garbage: int = _GARBAGE[0]) -> Execution:
    """Raises a `CompileError` if the run does not reach its end."""
    pointers = (each for each in machine.cores[0].function.args if isinstance(each.type, PointerType))
    tensors = {argument_name(each): _tensor(argument_name(each), each.type.dtype) for each in pointers}
    arrays = {name: tensor.array for name, tensor in tensors.items()}
    try:
        require_end(trace := machine.run(inputs, limit, Computer(machine, arrays, Place(0), bytes([garbage]))))
    finally:
        stores = {name: array.stores for name, array in arrays.items()}
        pages = {(name, number): data for name, each in tensors.items() for number, data in each.undo().items()}
    return Execution(trace, pages, tensors, stores)


class Meaning(NamedTuple):
    """What a kernel as written stores for one input."""

    text: str
    inputs: Inputs
    execution: Execution

    @property
    def same_tensors(self) -> Mapping[str, str]:
        return self.execution.trace.runs[0].same_tensors

    def difference(self, found: Execution) -> str | None:
        expected = self.execution
        pages = sorted(page for page in {*expected.pages, *found.pages})
        pages = [page for page in pages if not np.array_equal(expected.words(page), found.words(page))]
        if not pages:
            return None
        written = next(blocks_of(_as_written(self.text)))
        try:
            others = [execute(written, self.inputs, _OPS, garbage) for garbage in _GARBAGE[1:]]
        except CompileError:
            return None
        for page in pages:
            is_defined = np.all([other.words(page) == expected.words(page) for other in others], axis=0)
            for word in np.flatnonzero(is_defined & (expected.words(page) != found.words(page)))[:1]:
                name, byte = page[0], page[1] * _PAGE + 4 * int(word)
                sides = (f"{each.words(page)[word]:#010x} {_origin(each, name, byte)}" for each in (found, expected))
                return "the word at byte {} of %{} is {}, and should be {}".format(byte, name, *sides)
        return None


def _origin(execution: Execution, name: str, byte: int) -> str:
    stores = (each.work.op for each in reversed(execution.stores[name]) if each.covers(byte) or each.covers(byte + 2))
    return f"from the {mnemonic(op)} at line {line_of(op)}" if (op := next(stores, None)) else "as it was given"


def judge_values(text: str, options: Options, seed: int, tally: Counter[str] | None = None) -> Failure | None:
    """What is wrong with the kernel at the default level, and at -O2 if the options ask for that.

    The seed picks the inputs. `tally` counts the kernels that stored something to compare, and what -O2 did to them.
    """
    return first_failure(text, _failures(text, options, Random(seed), Counter() if tally is None else tally))


def _as_written(text: str) -> ModuleOp:
    module = pipeline.read(text)
    for each in (SetTarget(None), Verify(), Legalise()):
        each.apply(Context(), module)
    return module


def _failures(text: str, options: Options, random: Random, tally: Counter[str]) -> Iterator[Failure]:
    module = _as_written(text)
    optimized = options.optimize >= 2
    # At the default level a second input would cost as much as half a new kernel.
    meanings = list(islice(_meanings(text, module, random, optimized), 1 + optimized))
    if not meanings:
        return
    RotateCarriedTiles().apply(Context(), module)
    if by_hand := lines_of_flags(module):
        yield from (
            each for meaning in meanings for run in meaning.execution.trace.runs for each in faults_of_input(run)
        )
    is_synchronised = SYNCHRONISED in text
    second = module.clone() if optimized and not is_synchronised else module
    pipeline.lower(module, replace(options, optimize=0))
    machine = next(blocks_of(module))
    for meaning in list(meanings):
        if failure := next(_on_input(machine, meaning, by_hand), None):
            # No flag is promised between two arguments, so -O2 is bound only where the default level is right.
            if not meaning.same_tensors:
                yield failure
            meanings.remove(meaning)
    if not meanings:
        return
    is_mixed = len(machine.cores) > 1
    kinds = {"mixed": is_mixed, "with some flags of their own": bool(by_hand)}
    tally.update([COMPARED, *(kind for kind, holds in kinds.items() if holds)])
    if not optimized:
        return
    if is_synchronised:
        options, by_hand = replace(options, sync=Sync.AUTO), lines_of_flags(second)
    # -O2 puts copies in their place, and leaves on these its notes of where it has cut their loops.
    functions = list(functions_of(second))
    with _any_version(random) if random.random() < (0.8 if is_mixed else 0.5) else nullcontext():
        report = pipeline.lower(second, options).report
    machine = next(blocks_of(second))
    for meaning in meanings:
        for kind, problem in _on_input(machine, meaning, by_hand):
            yield Failure(f"{kind} at -O2{' in one tensor' * bool(meaning.same_tensors)}", problem)
    assert report is not None
    changes = {what for each in report.functions for what, count in each.changes.items() if type(what) is str and count}
    kinds = {
        "changed by -O2": any(not each.why_not for each in report.functions),
        "hand-synchronised": is_synchronised,
        SKEWED: "loops pipelined" in changes and any(map(skewed_loops, functions)),
        "with one tensor as several arguments": any(meaning.same_tensors for meaning in meanings),
    }
    tally.update([COMPARED_AT_O2, *filter(None, changes), *(kind for kind, holds in kinds.items() if holds)])


@contextmanager
def _any_version(random: Random) -> Iterator[None]:
    """Every version that -O2 makes must be right, but the cost model seldom picks some kinds, such as a skew."""

    def price(chosen: Sequence[Version]) -> Price:
        # A skew is priced first, so it wins if it can be made.
        nonlocal floor
        is_as_written = not any(version.function for version in chosen)
        floor += is_as_written
        cycles = floor + (2 if is_as_written else random.random())
        return Price((cycles,) * len(Case), [("",) * len(Case)] * sum(len(version.plans) for version in chosen))

    def search(self: Search) -> list[Version]:
        (way,) = random.choices(self.ways, range(1, len(self.ways) + 1))  # Few have the later ones.
        return list(filter(None, [self._make(way | thrift)]))

    floor, thrift = 0, random.choice((Setting.SPEND, Setting.SPEND | Setting.FRUGAL, Setting.FRUGAL))
    with (
        patch.multiple(tune, _price=price, short_run=lambda plans, trip_count: 1),
        patch.object(versions, "price", lambda plans: None),
        patch.object(Search, "run", search),
    ):
        yield


def _meanings(text: str, module: ModuleOp, random: Random, may_alias: bool) -> Iterator[Meaning]:
    """On inputs for which it stores something: short loops, one that is longer than any is unrolled, simple ones."""
    machine = next(blocks_of(module))
    short = [random.randint(1, 5) for _ in "nmk"]
    long = random.sample([random.choice((0, 8, 9, 17, 19)), random.choice((0, 1, 2, 11)), random.randint(0, 3)], 3)
    same_tensor = random.choice(_SAME_TENSORS) if may_alias and len(machine.cores) == 1 else ""
    for scalars, same in (*random.sample([(short, ""), (long, same_tensor)], 2), ([2, 1, 1], ""), ([3, 3, 0], "")):
        pinned = dict(zip("nmk", scalars, strict=True)) | dict.fromkeys(same.split(), 0)
        inputs = Inputs((0,), pinned=pinned, fresh_tiles=True)
        try:
            execution = execute(machine, inputs, _OPS)
        except CompileError:
            continue
        instructions = (each for run in execution.trace.runs for each in run.instructions)
        if execution.pages and not any(type(each) is Work and each.wild for each in instructions):
            yield Meaning(text, inputs, execution)


def _on_input(machine: BlockMachine, meaning: Meaning, by_hand: set[int]) -> Iterator[Failure]:
    inputs = meaning.inputs
    given = inputs_text(*meaning.execution.trace.runs)
    try:
        execution = execute(machine, inputs, _GROWTH * _OPS)
    except CompileError as error:
        yield Failure("no end", f"{error}\nwith {given}")
        return
    if text := meaning.difference(execution):
        yield Failure("other value", f"with {given}, {text}")
    for run in execution.trace.runs:
        yield from findings(run, by_hand)
