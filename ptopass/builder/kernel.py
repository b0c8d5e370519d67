"""A function under construction: its parameters, memory and control flow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import FunctionType, ModuleOp, StringAttr, UnitAttr, i64
from xdsl.ir import Attribute, Block, Region, SSAValue

from ptopass.builder.cursor import Cursor, located, misuse, scalar_type
from ptopass.builder.ops import Ops
from ptopass.builder.values import Index, Pointer, Scalar, Slots, Tile, Value, View, unwrap, wrap
from ptopass.diagnostics import listed
from ptopass.dialects import pto
from ptopass.options import ARCHS
from ptopass.target import Arch, Core, Space

SpaceName: TypeAlias = Literal["vec", "mat", "left", "right", "acc", "bias", "scaling"]
Layout: TypeAlias = Literal["ND", "DN", "NZ", "ZN", "ZZ", "NN"]
Values: TypeAlias = Sequence[Value | float]

_ROWS, _COLUMNS, _NO_BOX = pto.Order.ROW_MAJOR, pto.Order.COL_MAJOR, pto.Order.NONE_BOX
_ORDERS = {
    "ND": (_ROWS, _NO_BOX),
    "DN": (_COLUMNS, _NO_BOX),
    "NZ": (_COLUMNS, _ROWS),
    "ZN": (_ROWS, _COLUMNS),
    "ZZ": (_ROWS, _ROWS),
    "NN": (_COLUMNS, _COLUMNS),
}


class Kernel(Ops):
    """Builds one function. `module` is ready to compile whenever no loop or branch is open."""

    def __init__(
        self,
        name: str,
        core: Literal["vector", "cube"] | None = None,
        arch: Literal["a2", "a3", "a5"] = "a3",
        *,
        entry: bool = False,
        beside: Kernel | None = None,
    ) -> None:
        """`entry` marks a function that the host launches. `beside` shares that kernel's module and chip."""
        _require("arch", arch, list(ARCHS))
        self.module: ModuleOp = beside.module if beside else located(ModuleOp([], {pto.ARCH: StringAttr(arch)}))
        self.function = located(func.FuncOp(name, ((), ())))
        if core is not None:
            _require("core", core, list(Core))
            self.function.attributes[pto.KERNEL_KIND] = pto.KernelKindAttr.of(core)
        if entry:
            self.function.attributes["pto.entry"] = UnitAttr()
        self.module.body.block.add_op(self.function)
        self._cursor = Cursor(self.function)

    def parameter(self, name: str, type: Attribute) -> Any:
        """Append a parameter of any type."""
        block = self.function.body.block
        value = block.insert_arg(type, len(block.args))
        self.function.function_type = FunctionType.from_lists(block.arg_types, ())
        return wrap(self._cursor, value).named(name)

    def pointer(self, name: str, dtype: str) -> Pointer:
        """Append a parameter that points into global memory."""
        pointer: Pointer = self.parameter(name, pto.PointerType(scalar_type(dtype)))
        return pointer

    def scalar(self, name: str, dtype: str = "index") -> Scalar:
        """Append a scalar parameter."""
        scalar: Scalar = self.parameter(name, scalar_type(dtype))
        return scalar

    def constant(self, number: float, dtype: str = "index") -> Scalar:
        """Needed only to choose a type: Python numbers are accepted wherever a scalar is."""
        return Scalar(self._cursor, unwrap(self._cursor, number, scalar_type(dtype)))

    def view(self, pointer: Pointer, shape: Sequence[Index], strides: Sequence[Index] | None = None) -> View:
        """The array behind a pointer: dense and row-major, unless `strides` (in elements) say otherwise."""
        if strides is None:
            strides = [1]
            for extent in reversed(shape[1:]):
                strides = [extent * strides[0] if len(strides) > 1 else extent, *strides]
        return self.make_tensor_view(pointer, shape, strides).named(f"{pto.name_of(pointer.ssa)}_view")

    def tile_type(
        self, space: SpaceName, shape: Sequence[int], dtype: str, layout: Layout | None = None
    ) -> pto.TileType:
        """The layout defaults to what the chip's ops want in that memory."""
        _require("space", space, [each for each in Space if each is not Space.GM])
        if len(shape) != 2 or not all(isinstance(extent, int) and extent > 0 for extent in shape):
            raise misuse(f"a tile has a fixed, positive number of rows and of columns, not {list(shape)}")
        left = "NZ" if pto.arch_of(self.module) is Arch.A5 else "ZZ"
        usual = {"mat": "NZ", "acc": "NZ", "left": left, "right": "ZN"}.get(space, "DN" if shape[1] == 1 else "ND")
        _require("layout", layout or usual, list(_ORDERS))
        boxes, elements = _ORDERS[layout or usual]
        fractal = 1024 if space == "acc" else 512
        return pto.TileType(
            Space(space), scalar_type(dtype), shape[0], shape[1], "all", "all", boxes, elements, fractal
        )

    def tile(
        self,
        space: SpaceName,
        shape: Sequence[int],
        dtype: str,
        layout: Layout | None = None,
        *,
        valid: Sequence[Index] | None = None,
        address: int | None = None,
    ) -> Tile:
        """`valid` gives the rows and columns that hold data, if not all do. An address goes with level 3."""
        type, operands = self._allocation(self.tile_type(space, shape, dtype, layout), valid, address)
        return Tile(self._cursor, self._cursor.insert(pto.AllocTileOp(type, *operands)).result).named(f"{space}_tile")

    def slots(
        self,
        count: int,
        space: SpaceName,
        shape: Sequence[int],
        dtype: str,
        layout: Layout | None = None,
        *,
        valid: Sequence[Index] | None = None,
        address: int | None = None,
    ) -> Slots:
        """A multi-tile buffer: `count` tiles for a loop to rotate through."""
        type, operands = self._allocation(self.tile_type(space, shape, dtype, layout), valid, address)
        op = pto.AllocMultiTileOp(pto.MultiTileType(type, count), *operands)
        return Slots(self._cursor, self._cursor.insert(op).result).named(f"{space}_slots")

    @contextmanager
    def loop(self, start: Index, stop: Index, step: Index = 1, name: str = "i") -> Iterator[Scalar]:
        """`with kernel.loop(0, n) as i:` repeats its body at run time."""
        body = self._for(start, stop, step, []).body.block
        with self._filling(body):
            yield Scalar(self._cursor, body.args[0]).named(name)

    @contextmanager
    def when(self, condition: Scalar) -> Iterator[None]:
        """`with kernel.when(i == 0):` runs its body if the condition holds at run time."""
        body = Block()
        self._cursor.insert(scf.IfOp(unwrap(self._cursor, condition), [], Region(body)))
        with self._filling(body):
            yield

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other arm of the `when` that has just ended."""
        branch, body = self._cursor.last_op, Block()
        if not isinstance(branch, scf.IfOp) or branch.false_region.blocks:
            raise misuse("otherwise() must come straight after the block of a when()")
        branch.false_region.add_block(body)
        with self._filling(body):
            yield

    @contextmanager
    def section(self, core: Literal["vector", "cube"]) -> Iterator[None]:
        """Code for one kind of core, in a kernel that names none."""
        _require("core", core, list(Core))
        op = self._cursor.insert(pto.CubeSectionOp() if core == "cube" else pto.VectorSectionOp())
        with self._cursor.inside(op.body.block):
            yield

    def fold(self, start: Index, stop: Index, step: Index, initial: Values, body: Callable[..., Values]) -> list[Any]:
        """A loop that carries values: `body(i, *values)` returns the next ones, and the last are returned."""
        loop = self._for(start, stop, step, self._unwrap(initial))
        self._yield_from(loop.body.block, body, loop.result_types)
        return self._wrap(loop.results)

    def choose(self, condition: Scalar, then: Callable[[], Values], otherwise: Callable[[], Values]) -> list[Any]:
        """A branch with results: those of the arm that runs."""
        first, second = Block(), Block()
        types = self._yield_from(first, then)
        self._yield_from(second, otherwise, types)
        return self._wrap(self._cursor.insert(scf.IfOp(condition.ssa, types, Region(first), Region(second))).results)

    def repeat(self, initial: Values, condition: Callable[..., Scalar], body: Callable[..., Values]) -> list[Any]:
        """A while loop: as long as `condition(*values)` holds, the values become `body(*values)`."""
        values = self._unwrap(initial)
        types = [value.type for value in values]
        test, step = Block(arg_types=types), Block(arg_types=types)
        with self._cursor.inside(test):
            self._cursor.insert(scf.ConditionOp(condition(*self._wrap(test.args)).ssa, *test.args))
        self._yield_from(step, body, types)
        return self._wrap(self._cursor.insert(scf.WhileOp(values, types, Region(test), Region(step))).results)

    def call(self, callee: Kernel, *arguments: Value | float) -> None:
        """Call a kernel of the same module."""
        values = self._unwrap(arguments, callee.function.body.block.arg_types)
        self._cursor.insert(func.CallOp(callee.function.sym_name.data, values, []))

    def _allocation(
        self, type: pto.TileType, valid: Sequence[Index] | None, address: int | None
    ) -> tuple[pto.TileType, list[SSAValue | None]]:
        if valid is not None and (len(valid) != 2 or any(isinstance(each, int) and each < 0 for each in valid)):
            raise misuse(f"valid is a number of rows and one of columns, not {list(valid)}")
        rows, columns = valid or (type.rows, type.cols)
        static = [None if isinstance(extent, Scalar) else extent for extent in (rows, columns)]
        dynamic = [extent.ssa if isinstance(extent, Scalar) else None for extent in (rows, columns)]
        base = None if address is None else unwrap(self._cursor, address, i64)
        return type.replace(valid_rows=static[0], valid_cols=static[1]), [base, *dynamic]

    def _for(self, start: Index, stop: Index, step: Index, carried: list[SSAValue]) -> scf.ForOp:
        bounds = [bound.cast("index") if isinstance(bound, Scalar) else bound for bound in (start, stop, step)]
        lower, upper, stride = self._unwrap(bounds, [pto.INDEX] * 3)
        body = Block(arg_types=[pto.INDEX, *(value.type for value in carried)])
        return self._cursor.insert(scf.ForOp(lower, upper, stride, carried, body))

    @contextmanager
    def _filling(self, block: Block) -> Iterator[None]:
        with self._cursor.inside(block):
            yield
            self._cursor.insert(scf.YieldOp())

    def _yield_from(
        self, block: Block, body: Callable[..., Values], types: Sequence[Attribute] | None = None
    ) -> list[Attribute]:
        with self._cursor.inside(block):
            values = self._unwrap(body(*self._wrap(block.args)), types)
            self._cursor.insert(scf.YieldOp(*values))
        return [value.type for value in values]

    def _unwrap(self, values: Values, types: Sequence[Attribute] | None = None) -> list[SSAValue]:
        if not isinstance(values, Sequence):
            raise misuse(f"expected a list of values, not {values!r}")
        if types is None:
            return [unwrap(self._cursor, value) for value in values]
        if len(values) != len(types):
            raise misuse(f"expected {len(types)} values, not {len(values)}")
        return [unwrap(self._cursor, value, type) for value, type in zip(values, types, strict=True)]

    def _wrap(self, values: Sequence[SSAValue]) -> list[Any]:
        return [wrap(self._cursor, value) for value in values]


def _require(what: str, given: str, choices: Sequence[str]) -> None:
    if given not in choices:
        raise misuse(f"the {what} must be {listed(choices)}, not {given!r}")
