"""Runs every block of a launch, and finds what is wrong with the result."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, SSAValue

from ptopass import api
from ptopass.diagnostics import CompileError, error_at
from ptopass.dialects import pto
from ptopass.dialects.pto import TileType, name_of, ops_in, scalar_of
from ptopass.dialects.pto.values import DTYPES, decode
from ptopass.dialects.pto.values.storage import Array
from ptopass.execution.arrays import GlobalArray, Place, arrays_for, declared_extents
from ptopass.execution.breaches import BreachWatch, partial_overlaps
from ptopass.execution.computer import Computer, Observer
from ptopass.execution.garbage import GarbageWatch
from ptopass.execution.rivals import race_in
from ptopass.execution.sharing import SharingWatch
from ptopass.launch import alternatives, bind, block_named, in_block, require_scalars, whole_number
from ptopass.machine.block import BlockMachine, BlockRun
from ptopass.machine.descriptors import argument_name
from ptopass.machine.explore import Witness
from ptopass.machine.findings import FindingKind
from ptopass.machine.frame import Frame
from ptopass.machine.inputs import LANE, Inputs, same_tensors
from ptopass.machine.races import RaceDetector
from ptopass.machine.trace import Work
from ptopass.machine.wording import during, line_of, mnemonic
from ptopass.report.describe import describe
from ptopass.report.hangs import require_end
from ptopass.target import Core

_MAX_OPS = 5_000_000
_GARBAGE = (b"\xff", b"\x3c\x74\xdc")
"""What local memory starts with in the two runs: NaN or -1; then ordinary, large and very negative numbers of every
type, of which some get past a comparison, a maximum or a minimum."""
_WITHOUT_VALUE = ("pto.comm.", "pto.tprefetch_async")


class TileDump(NamedTuple):
    """A tile's valid elements after an op has written it."""

    name: str
    line: int
    where: str
    values: Array

    def __str__(self) -> str:
        return f"{self.name} after line {self.line}, in {self.where}:\n{self.values}"


@dataclass(frozen=True)
class RunResult:
    arrays: dict[str, Array]
    """Every array as the kernel leaves it, by its name. Those that were given have their shape and type."""
    faults: Sequence[CompileError]
    """What is wrong although the run could go on, such as races, unwritten values and broken rules."""
    _global: Mapping[str, GlobalArray] = field(repr=False)

    @property
    def written(self) -> list[str]:
        """The names of the arrays that the kernel stored to."""
        return [name for name, array in self._global.items() if array.stores]

    def difference(self, name: str, expected: Any, rtol: float = 0, atol: float = 0) -> CompileError | None:
        """The first element of an array that is not close to the expected one, at the op that stored it."""
        if (name := name.removeprefix("%")) not in self._global:
            raise CompileError(f"the kernel has no array '{name}'{alternatives(name, self._global)}")
        array, wanted = self._global[name], np.asarray(expected).reshape(-1)
        if wanted.dtype.kind not in "iubf" and wanted.dtype not in DTYPES.values():
            raise CompileError(f"'{name}' cannot be compared with an array of {wanted.dtype}")
        if not (rtol >= 0 and atol >= 0):
            raise CompileError(f"a tolerance cannot be negative, and these are {rtol} and {atol}")
        # One that is made up has only the elements that the views of this version of the kernel reach.
        array.reach(end := wanted.size * array.element.itemsize)
        found = array.values().reshape(-1)
        if not array.is_given and all(store.address + store.patch.end <= end for store in array.stores):
            found = found[: wanted.size]
        own_size = self.arrays[name].size
        sizes = f"'{name}' has {own_size:,} elements, but {wanted.size:,} are expected"
        if wanted.size != found.size:
            raise CompileError(sizes)
        if found.dtype.kind in "iub" and wanted.dtype.kind in "iub" and not (rtol or atol):
            same = found == wanted  # Floats cannot hold every 64-bit integer.
        else:
            same = np.isclose(found.astype(np.float64), wanted.astype(np.float64), rtol, atol, equal_nan=True)
        if same.all():
            return None
        if own_size != wanted.size and own_size * found.itemsize == array.declared[0]:
            raise CompileError(sizes)  # No version of the kernel has another size, so that is the likely cause.
        index = int(np.argmin(same))
        byte, count = index * found.itemsize, int(same.size - np.count_nonzero(same))
        message = f"{array.element_text(byte)} is {found[index]!s}, but {wanted[index]!s} is expected"
        notes = [f"{count:,} of {same.size:,} elements differ", *[sizes] * (own_size != wanted.size)]
        if store := array.last_store(byte):
            return error_at(store.work.op, message, [f"this {mnemonic(store.work.op)} stored it {store.when}", *notes])
        return CompileError(message, None, ["no op stored to it", *notes])


def run(
    kernel: str | ModuleOp,
    args: Mapping[str, Any] = {},
    *,
    blocks: int = 1,
    function: str | None = None,
    seed: int = 0,
    dump: Collection[str] = (),
    on_dump: Callable[[TileDump], object] = print,
    progress: Callable[[float], object] | None = None,
    **options: Any,
) -> RunResult:
    """Compile a kernel, and execute its launch on all its cores. The given arrays are left as they are.

    `args` gives scalars and numpy arrays by their names; other arrays are made up from `seed`. One array may be given
    for several names, also as `"%name"`. `on_dump` gets the tiles named in `dump` whenever they are written.
    `progress` is called after each op with the share of blocks that are done, and starts again if the launch must be
    repeated.
    The other keywords are those of `compile`. A fault that ends the run is a `CompileError`.
    """
    seed, blocks = whole_number("seed", seed, 0), whole_number("blocks", blocks, 1)
    module = api.compile(kernel, **options).module
    machine = block_named(module, function)
    pinned, given = bind(machine.functions, args, blocks)
    require_scalars(machine, pinned)
    pointers = _pointers(machine)
    names = {name.removeprefix("%") for name in ([dump] if isinstance(dump, str) else dump)}
    _require_values(module, machine, names)
    written = machine
    if options.get("optimize") and pointers.keys() - given.keys():
        written = block_named(api.compile(kernel, **{**options, "optimize": 0}).module, function)
    declared = declared_extents(written.functions, pinned)
    faults: dict[object, CompileError] = {}
    breaches, lanes = BreachWatch(), _lanes(machine, pinned)
    # Vector cores without a cube core run one after the other, so their signals are not followed.
    waits_unseen = lanes[1:] and any(map(pto.is_signal_or_syncall, ops_in(machine.cores[0].function)))
    sharing = SharingWatch(module, machine, blocks, len(lanes))

    def launch(arrays: Mapping[str, GlobalArray], is_first: bool) -> bool:
        """Whether it has read any bytes that nothing wrote."""
        reads_garbage = False
        for block in range(blocks):
            earlier = {name: len(array.stores) for name, array in arrays.items()}
            for lane in lanes:
                place = Place(block, lane if len(lanes) > 1 else None)
                observe = _observer(names if is_first else (), on_dump, place, progress, block / blocks, breaches)
                watch = GarbageWatch() if is_first and not reads_garbage else None
                computer = Computer(
                    machine, arrays, place, _GARBAGE[not is_first], observe, watch, sharing if is_first else None
                )
                trace = machine.run(Inputs((0,), pinned={**in_block(pinned, block), LANE: lane}), _MAX_OPS, computer)
                _require_end(trace, place)
                reads_garbage |= bool(watch and watch.was_read)
                for error in _races(trace, place) if is_first else ():
                    faults.setdefault((error.message, error.location), error)
            for name, array in arrays.items() if is_first and not waits_unseen else ():
                if race := race_in(array, array.stores[earlier[name] :], () if lanes[1:] else trace.runs):
                    faults.setdefault((array.storage, race.location), race)
        return reads_garbage

    first = second = arrays_for(pointers, given, pinned, seed, declared)
    if launch(first, is_first=True):
        # Whatever differs on other garbage comes from bytes that were never written.
        launch(second := arrays_for(pointers, given, pinned, seed, declared), is_first=False)
    tensors = [name for name in first if name not in same_tensors(first, pinned)]
    for name in tensors:
        faults.update((error, error) for error in (_unwritten(first[name], second[name]), _clash(first[name])) if error)
    # A breach may be the cause of the other faults, so it comes first.
    found = [*partial_overlaps(given, first), *breaches.faults.values(), *faults.values()]
    found += sharing.faults([first[name] for name in tensors])
    return RunResult({name: array.values() for name, array in first.items()}, found, first)


def _pointers(machine: BlockMachine) -> dict[str, BlockArgument[Any]]:
    pointers: dict[str, BlockArgument[Any]] = {}
    for argument in (each for core in machine.cores for each in core.function.args if not scalar_of(each.type)):
        name = argument_name(argument)
        if not isinstance(argument.type, pto.PointerType):
            owner = argument.block.parent_op()
            assert owner is not None
            raise error_at(owner, f"only a kernel of pointers and scalars can be run, and '{name}' is neither")
        pointers.setdefault(name, argument)
    return pointers


def _require_values(module: ModuleOp, machine: BlockMachine, dumped: Collection[str]) -> None:
    for op in (op for core in machine.cores[:2] for op in ops_in(core.function)):
        if op.name.startswith(_WITHOUT_VALUE):
            raise error_at(op, f"ptopass cannot run {op.name}, which deals with other chips")
        if isinstance(op, func.CallOp) and not ((callee := pto.callee_of(op)) and callee.body.blocks):
            raise error_at(op, f"ptopass cannot run a call of {op.callee}, whose body is not in the module")
    results = (value for op in ops_in(module) for value in op.results) if dumped else ()
    tiles = {name_of(value) or "" for value in results if isinstance(value.type, TileType)}
    for name in sorted({*dumped} - tiles):
        raise CompileError(f"the compiled kernel has no tile %{name}{alternatives(name, sorted(tiles - {''}))}")


def _lanes(machine: BlockMachine, pinned: Mapping[str, int | float]) -> range:
    """A kernel for the vector cores alone runs on both if it asks which it is."""
    (core, *others) = machine.cores
    return range(2 if not others and core.core is Core.VECTOR and core.asks_its_lane(pinned) else 1)


def _observer(
    names: Collection[str],
    on_dump: Callable[[TileDump], object],
    place: Place,
    progress: Callable[[float], object] | None,
    done: float,
    breaches: BreachWatch,
) -> Observer:
    def observe(frame: Frame, work: Work, data_of: Callable[[SSAValue], Any]) -> None:
        breaches(frame, work, data_of, place)
        if progress:
            progress(done)
        for access in work.effects.accesses if names and not isinstance(work.op, pto.FreeOp) else ():
            if (
                access.role.writes
                and (name := name_of(access.value)) in names
                and isinstance(access.value.type, TileType)
            ):
                tile, where = data_of(access.value), f"{place.of(frame.run)}{during(work)}"
                on_dump(TileDump(f"%{name}", line_of(work.op), where, decode(tile.read(), tile.dtype)))

    return observe


def _at(place: Place, error: CompileError) -> CompileError:
    return CompileError(error.message, error.location, [*error.notes, f"in {place}"])


def _require_end(trace: BlockRun, place: Place) -> None:
    try:
        require_end(trace)
    except CompileError as error:
        failed = [core for core in trace.runs if core.failed_assertion]
        failed += (core for core in trace.runs if trace.stopped and core.stopped == trace.stopped)
        raise _at(place.of(failed[0]) if failed else place, error) from None


def _races(trace: BlockRun, place: Place) -> Iterator[CompileError]:
    for core in trace.runs:
        for finding in RaceDetector(core).findings():
            if finding.kind is not FindingKind.EARLY_REUSE:
                yield _at(place.of(core), describe(Witness(finding, core)).error())


def _unwritten(array: GlobalArray, other: GlobalArray) -> CompileError | None:
    if array is other or not (array.stores or other.stores):
        return None
    size = min(array.storage.data.size, other.storage.data.size)
    differs = array.storage.data[:size] != other.storage.data[:size]
    if not differs.any():
        return None
    byte = int(np.argmax(differs))
    store = array.last_store(byte) or other.last_store(byte)
    assert store is not None
    count = np.count_nonzero(differs.reshape(-1, array.element.itemsize).any(axis=1))
    message = f"{array.element_text(byte)} gets a value that depends on local memory which nothing has written"
    return error_at(
        store.work.op,
        message,
        [f"it is stored {store.when}", f"the elements of {array.name} like it number {count:,}"],
    )


def _clash(array: GlobalArray) -> CompileError | None:
    if not (clash := array.clash()):
        return None
    later, earlier, byte = clash
    message = f"blocks {earlier.place.block} and {later.place.block} both write {array.element_text(byte)}"
    return error_at(later.work.op, message, [(f"it is first stored here, {earlier.when}", earlier.work.op)])
