"""`ptopass run`: executes a kernel on numpy arrays."""

import io
import sys
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from xdsl.ir import BlockArgument

from ptopass import pipeline
from ptopass.cli.arguments import Parser, add_compile_options, options_from
from ptopass.cli.check import add_pins, pin_from
from ptopass.cli.failure import CommandError
from ptopass.cli.files import name_of, read_kernel, refuse_to_overwrite, write_bytes, write_report
from ptopass.dialects.pto import PointerType, functions_of
from ptopass.dialects.pto.values import DTYPES
from ptopass.dialects.pto.values.storage import Array
from ptopass.execution.launcher import run
from ptopass.launch import alternatives, arguments_of, block_named

_DESCRIPTION = """\
Compiles the kernel and executes it on all its cores, on real bytes. Arrays that are not given are sized from their
views and filled from the seed. The exit status is 1 if there is a fault, or a result is not as expected."""
_EXAMPLES = """\
examples:
  ptopass run kernel.pto --arg rows=64
  ptopass run kernel.pto --arg x=x.npy --arg rows=100 --blocks 4 -o out.npz
  ptopass run kernel.pto --arg rows=64 -O2 --expect out.npz --dump %sum"""
_QUIET_SECONDS = 2
_PART = 1 << 16
"""So many elements are summarised at a time, while they are in the processor's cache."""


def main(argv: list[str]) -> int:
    parser = Parser("ptopass run", description=_DESCRIPTION, epilog=_EXAMPLES)
    add = parser.add_argument
    add("kernel", help="a .pto file, or - for standard input")
    add_pins(parser, "give a scalar argument, or an array as a .npy file or as %%OTHER")
    add("-o", dest="output", metavar="FILE", help="a .npz file for all arrays as the kernel leaves them")
    add("--expect", metavar="FILE", help="a .npz file of arrays to compare with, by their names")
    add("--rtol", type=float, default=0, help="the relative tolerance of --expect (default: 0)")
    add("--atol", type=float, default=0, help="the absolute tolerance of --expect (default: 0)")
    add("--dump", action="append", default=[], metavar="TILE", help="show the tile whenever it is written")
    add("--seed", type=int, default=0, help="for the arrays that are not given")
    add("--function", metavar="NAME", help="the kernel to run, if the file has several")
    add_compile_options(parser)
    args = parser.parse(argv)
    for source in (args.kernel, args.expect or "", *(pin.partition("=")[2] for pin in args.arg)) if args.output else ():
        refuse_to_overwrite(source, args.output)
    options, text, filename = asdict(options_from(args)), read_kernel(args.kernel), name_of(args.kernel)
    del options["plan_memory"]
    module = pipeline.read(text, filename, options["arch"])
    kernels = [function for function in functions_of(module) if function.body.blocks]
    if len(kernels) != 1:  # Only a verified module tells which of them run together.
        kernels = block_named(pipeline.load(text, filename, options["arch"]), args.function).functions
    arguments = arguments_of(kernels)
    expected = _expected(args.expect, arguments) if args.expect else {}
    result = run(
        module,
        dict(pin_from(pin, arguments, partial(_array, arguments)) for pin in args.arg),
        blocks=1 if args.blocks is None else args.blocks,
        function=args.function,
        seed=args.seed,
        dump=args.dump,
        on_dump=lambda dump: write_report(args.output, f"{dump}\n"),
        progress=_progress(),
        **options,
    )
    if args.output:
        _save(args.output, result.arrays)
    differences = (result.difference(name, array, args.rtol, args.atol) for name, array in expected.items())
    errors = [*result.faults, *filter(None, differences)]
    lines = [_summary(name, result.arrays[name]) for name in result.written] or ["the kernel stored nothing"]
    lines += [f"as expected: {', '.join(expected)}"] * bool(expected and len(errors) == len(result.faults))
    write_report(args.output, "".join(f"{line}\n" for line in lines))
    for error in errors:
        print(error, file=sys.stderr)
    return int(bool(errors))


def _array(arguments: Mapping[str, BlockArgument[Any]], name: str, path: str) -> Array:
    if not isinstance(array := _load(path, f"the array '{name}'"), np.ndarray):
        raise CommandError(f"--arg {name}={path}: expected a .npy file, which holds one array")
    return _typed(array, arguments[name])


def _expected(path: str, arguments: Mapping[str, BlockArgument[Any]]) -> dict[str, Array]:
    arrays = _load(path, "the expected arrays")
    if not isinstance(arrays, dict) or not arrays:
        raise CommandError(f"--expect {path}: expected a .npz file, which holds arrays by their names")
    pointers = [name for name, argument in arguments.items() if isinstance(argument.type, PointerType)]
    for name in (name for name in arrays if name not in pointers):
        raise CommandError(f"--expect {path}: the kernel has no array '{name}'{alternatives(name, pointers)}")
    return {name: _typed(array, arguments[name]) for name, array in arrays.items()}


def _load(path: str, what: str) -> Array | dict[str, Array]:
    try:
        loaded = np.load(path)
        return loaded if isinstance(loaded, np.ndarray) else {name: np.asarray(loaded[name]) for name in loaded}
    except OSError as error:
        raise CommandError(f"cannot read {what} from '{path}': {error.strerror or error}") from None
    except (ValueError, EOFError, BadZipFile, zlib.error):
        raise CommandError(f"cannot read {what} from '{path}': it is not a numpy file of numbers") from None


def _typed(array: Array, argument: BlockArgument[Any]) -> Array:
    """numpy's files hold bfloat16 and the 8-bit floats as bytes without a type."""
    wanted = DTYPES[argument.type.dtype] if isinstance(argument.type, PointerType) else None
    if wanted is not None and array.dtype.kind == "V" and array.itemsize == wanted.itemsize:
        return array.view(wanted)
    if array.dtype.kind not in "iubf":
        raise CommandError(f"an array of {array.dtype} cannot stand for an argument of type {argument.type}")
    return array


def _save(path: str, arrays: Mapping[str, Array]) -> None:
    """As `numpy.savez` does, whose own keywords an array's name might clash with."""
    with ZipFile(data := io.BytesIO(), "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array if array.dtype.isbuiltin == 1 else array.view(f"V{array.itemsize}"))
    write_bytes(path, data.getvalue())


def _summary(name: str, array: Array) -> str:
    low, high, finite = np.inf, -np.inf, 0
    style = "d" if array.dtype.kind in "iu" else "g"
    for part in np.array_split(array.reshape(-1), array.size // _PART + 1):
        numbers = part.astype(np.float32 if part.itemsize < 4 and style == "g" else part.dtype, copy=False)
        numbers = numbers if (is_finite := np.isfinite(numbers)).all() else numbers[is_finite]
        if numbers.size:
            low, high, finite = min(low, numbers.min()), max(high, numbers.max()), finite + numbers.size
    span = f", from {low:{style}} to {high:{style}}" if finite else ""
    rest = f", {array.size - finite:,} not finite" if finite < array.size else ""
    return f"{name}: {'x'.join(map(str, array.shape))} {array.dtype}{span}{rest}"


def _progress() -> Callable[[float], None]:
    due, ops = time.monotonic() + _QUIET_SECONDS, 0

    def report(done: float) -> None:
        nonlocal due, ops
        ops += 1
        if time.monotonic() > due:
            due = time.monotonic() + _QUIET_SECONDS
            print(f"running: {ops:,} ops so far, at least {done:.0%} done", file=sys.stderr)

    return report
