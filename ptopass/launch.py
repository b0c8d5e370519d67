"""Matches what a caller gives for a launch with a kernel's arguments."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument

from ptopass.diagnostics import CompileError, error_at, listed, suggestion
from ptopass.dialects.pto import scalar_of
from ptopass.machine.block import BlockMachine, blocks_of
from ptopass.machine.descriptors import argument_name
from ptopass.machine.inputs import BLOCK, BLOCKS, place_of
from ptopass.machine.scalars import bits_of, is_float, rounded, wrap

_MOST_LISTED = 30


def arguments_of(kernels: Sequence[FuncOp]) -> dict[str, BlockArgument[Any]]:
    """The first of each name, or the first integer, since a value for that suits a float too."""
    return {name: min(namesakes, key=is_float) for name, namesakes in _by_name(kernels).items()}


def _by_name(kernels: Sequence[FuncOp]) -> dict[str, list[BlockArgument[Any]]]:
    found: dict[str, list[BlockArgument[Any]]] = {}
    for argument in (argument for kernel in kernels for argument in kernel.args):
        found.setdefault(argument_name(argument), []).append(argument)
    return found


def bind(
    kernels: Sequence[FuncOp], args: Mapping[str, Any], blocks: int | None
) -> tuple[dict[str, int | float], dict[str, Any]]:
    """What to pin, with the launch's size, and the arrays. `"%x"` in place of an array stands for that of `x`."""
    if not isinstance(args, Mapping):
        raise TypeError(f"the arguments are a mapping from their names, not {type(args).__name__}")
    known, pinned, arrays = _by_name(kernels), dict[str, int | float](), {}
    if blocks is not None:
        pinned[BLOCKS] = whole_number("blocks", blocks, 1)
    tensors: dict[object, set[str]] = {}
    for given, value in args.items():
        name = argument_called(str(given), known)
        if _is_scalar(name, known[name]):
            values = {_scalar(name, argument, value) for argument in known[name]}
            # Where the types make different numbers of it, each kernel makes its own.
            pinned[name] = values.pop() if len(values) == 1 else _plain(value)
        elif isinstance(value, str) and value.startswith("%"):
            if _is_scalar(other := argument_called(value, known), known[other]):
                raise CompileError(f"the argument '{name}' is an array, so it cannot be the scalar '{other}'")
            tensors[name] = {name, other}
        elif hasattr(value, "flat"):
            arrays[name] = value
            tensors.setdefault(_identity(value), set()).add(name)
        else:
            raise CompileError(
                f"the argument '{name}' is an array, so it needs a numpy array, not {type(value).__name__}"
            )
    for number, names in enumerate(_joined(tensors.values())):
        pinned.update(dict.fromkeys(names, number))
        if shared := [arrays[name] for name in known if name in names and name in arrays]:
            arrays.update({name: shared[0] for name in names if name not in arrays})
    return pinned, arrays


def whole_number(name: str, given: Any, least: int | None = None) -> int:
    if not isinstance(given, Integral) or (least is not None and int(given) < least):
        raise CompileError(f"{name} must be an integer{f' of at least {least}' * (least is not None)}, not {given!r}")
    return int(given)


def argument_called(given: str, known: Collection[str]) -> str:
    if (name := given.removeprefix("%")) not in known:
        raise CompileError(f"the kernel has no argument '{name}'{alternatives(name, known)}")
    return name


def alternatives(name: str, known: Collection[str]) -> str:
    """The end of a message about a name that the kernel lacks."""
    return suggestion(name, known) or (f"; it has {listed(known, 'and')}" if 0 < len(known) <= _MOST_LISTED else "")


def _identity(array: Any) -> object:
    """Views that list the same bytes in the same order are one tensor, whatever their shapes."""
    if not (hasattr(array, "ctypes") and array.size):
        return id(array)
    axes = [(array.itemsize, 1)]
    for extent, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
        if stride == axes[-1][0] * axes[-1][1]:
            axes[-1] = axes[-1][0] * extent, axes[-1][1]
        elif extent != 1:
            axes.append((extent, stride))
    return array.ctypes.data, *axes


def _joined(sets: Iterable[set[str]]) -> list[set[str]]:
    """Those that have a name in common become one."""
    found: list[set[str]] = []
    for names in sets:
        joined = names.union(*(other for other in found if other & names))
        found = [*(other for other in found if not other & names), joined]
    return found


def _is_scalar(name: str, namesakes: Sequence[BlockArgument[Any]]) -> bool:
    kinds = {bool(scalar_of(argument.type)) for argument in namesakes}
    if len(kinds) > 1:
        raise CompileError(f"the argument '{name}' is a scalar in one function and an array in another")
    return kinds.pop()


def _plain(given: Any) -> Any:
    return given.item() if getattr(given, "shape", None) == () else given


def _scalar(name: str, argument: BlockArgument[Any], given: Any) -> int | float:
    value = _plain(given)
    if not isinstance(value, Real if is_float(argument) else Integral):
        raise CompileError(f"the argument '{name}' needs a value of type {argument.type}, not {type(value).__name__}")
    if is_float(argument):
        try:
            return rounded(float(value), argument)
        except OverflowError:
            raise CompileError(f"the argument '{name}' has the type {argument.type}, which cannot hold it") from None
    number, bits = int(value), bits_of(argument)  # type: ignore[call-overload]
    if not -(1 << bits - 1) <= number < 1 << bits:
        raise CompileError(f"the argument '{name}' has the type {argument.type}, which cannot hold {number}")
    return wrap(number, bits)


def block_named(module: ModuleOp, function: str | None) -> BlockMachine:
    """The block that runs the function, or the module's only one."""
    blocks = list(blocks_of(module))
    named = {core.function.sym_name.data: block for block in blocks for core in block.cores}
    if function is None and len(blocks) == 1:
        return blocks[0]
    if function is None or function.removeprefix("@") not in named:
        problem = "several kernels" if function is None and named else f"no kernel{f' {function!r}' * bool(function)}"
        raise CompileError(f"the module has {problem}" + f"; choose the function {listed(named)}" * bool(named))
    return named[function.removeprefix("@")]


def require_scalars(block: BlockMachine, pinned: Mapping[str, int | float]) -> None:
    """The launch itself supplies a core's place."""
    for core in block.cores:
        used = (each for each in core.function.args if scalar_of(each.type) and each.first_use)
        if missing := [name for name in map(argument_name, used) if name not in pinned and not place_of(name)]:
            raise error_at(
                core.function, f"the scalar argument{'s' * (len(missing) > 1)} {_quoted(missing)} must be given"
            )


def in_block(pinned: Mapping[str, int | float], number: int) -> dict[str, int | float]:
    if not (isinstance(number, Integral) and 0 <= number < pinned[BLOCKS]):
        raise CompileError(f"block must be from 0 to {pinned[BLOCKS] - 1}, not {number!r}")
    return {**pinned, BLOCK: number}


def _quoted(names: Iterable[str]) -> str:
    return listed((f"'{name}'" for name in names), "and")
