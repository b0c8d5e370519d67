"""`ptopass check`: looks for races and hangs in a kernel's synchronisation."""

import argparse
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument

from ptopass import pipeline
from ptopass.checking import faults_between_cores
from ptopass.cli.arguments import Parser, add_compile_options, options_from
from ptopass.cli.failure import CommandError
from ptopass.cli.files import name_of, read_kernel, write_output
from ptopass.diagnostics import CompileError
from ptopass.dialects.pto import scalar_of
from ptopass.launch import argument_called, arguments_of, bind
from ptopass.machine.explore import check, check_against
from ptopass.machine.interpreter import kernels_of
from ptopass.machine.scalars import is_float
from ptopass.options import Options, Sync
from ptopass.passes.check_sync import has_own_sync
from ptopass.report.verdicts import as_json, as_text, is_clean

_DESCRIPTION = """\
Runs the kernel on a model of the chip's pipes, for many trip counts, branches and slots, and reports each race or hang
with a witness. It judges the flags that are in the file. With -O2 or a sync option it judges what ptopass compiles the
file to, and compares the dataflow. The exit status is 1 if it finds a fault."""
_EXAMPLES = """\
examples:
  ptopass check kernel.pto
  ptopass check kernel.pto --arg n=100 --format json
  ptopass check kernel.pto -O2"""
_PINS = "pin a scalar argument, or with NAME=%%OTHER pass one tensor as both"
_NO_SYNC = "note: {name} has no sync of its own. Compiling inserts it; to check the result, add --enable-insert-sync\n"


def add_pins(
    parser: argparse.ArgumentParser,
    purpose: str = _PINS,
) -> None:
    parser.add_argument("--arg", action="append", default=[], metavar="NAME=VALUE", help=purpose)
    parser.add_argument("--blocks", type=int, metavar="N", help="the number of blocks in the launch")


def pins_from(args: argparse.Namespace, module: ModuleOp) -> dict[str, int | float]:
    arguments = arguments_of(kernels := kernels_of(module))
    return bind(kernels, dict(pin_from(pin, arguments, _refuse_file) for pin in args.arg), args.blocks)[0]


def pin_from(
    pin: str, arguments: Mapping[str, BlockArgument[Any]], load: Callable[[str, str], object]
) -> tuple[str, Any]:
    """`load` takes the name of an array, and that of its file."""
    given, _, text = pin.partition("=")
    try:
        name = argument_called(given, arguments)
    except CompileError as error:
        raise CommandError(error.message) from None
    argument = arguments[name]
    if not scalar_of(argument.type):
        if not text:
            raise CommandError(f"--arg {pin}: '{name}' is an array, and needs a value after the '='")
        return name, text if text.startswith("%") else load(name, text)
    try:
        return name, float(text) if is_float(argument) else int(text, 0)
    except ValueError:
        raise CommandError(f"--arg {pin}: expected {name}=VALUE, with a value of type {argument.type}") from None


def _refuse_file(name: str, text: str) -> NoReturn:
    raise CommandError(f"--arg {name}={text}: '{name}' is an array, which can only be given as {name}=%OTHER")


def main(argv: list[str]) -> int:
    parser = Parser("ptopass check", description=_DESCRIPTION, epilog=_EXAMPLES)
    parser.add_argument("kernel", help="a .pto file, or - for standard input")
    add_pins(parser)
    parser.add_argument("--format", choices=("text", "json"), default="text")
    add_compile_options(parser)
    args = parser.parse(argv)
    options, text, filename = options_from(args), read_kernel(args.kernel), name_of(args.kernel)
    module = pipeline.load(text, filename, options.arch)
    pinned = pins_from(args, module)
    as_written = options.sync in (Sync.AUTO, Sync.NONE) and options.optimize < 2
    if as_written:
        pipeline.lower(module, Options(sync=Sync.NONE, check=False))  # Placement may make tiles share bytes.
        verdicts = check(module, pinned)
    else:
        pipeline.lower(module, replace(options, check=False))
        verdicts = check_against(module, pipeline.load(text, filename, options.arch), pinned)
    fifo_errors = list(faults_between_cores(module, pinned))
    if args.format == "json":
        report = json.dumps({"file": filename, **as_json(verdicts, fifo_errors)}, indent=2) + "\n"
    else:
        bare = [v.function.sym_name.data for v in verdicts if as_written and v.faults and not has_own_sync(v.function)]
        report = as_text(verdicts, fifo_errors) + "".join(_NO_SYNC.format(name=f"@{name}") for name in bare)
    write_output("-", report or "no kernel to check\n")
    return int(not is_clean(verdicts, fifo_errors))
