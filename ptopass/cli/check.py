"""`ptopass check`: looks for races and hangs in a kernel's synchronisation."""

import argparse
import json
from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument

from ptopass import pipeline
from ptopass.checking import faults_between_cores
from ptopass.cli.arguments import Parser, add_compile_options, options_from
from ptopass.cli.failure import CommandError
from ptopass.cli.files import name_of, read_kernel, write_output
from ptopass.diagnostics import suggestion
from ptopass.dialects.pto import scalar_of
from ptopass.launch import arguments_of, bind
from ptopass.machine.explore import check, check_against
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
_NO_SYNC = "note: {name} has no sync of its own. Compiling inserts it; to check the result, add --enable-insert-sync\n"


def add_pins(parser: argparse.ArgumentParser, purpose: str = "pin a scalar argument") -> None:
    parser.add_argument("--arg", action="append", default=[], metavar="NAME=VALUE", help=purpose)
    parser.add_argument("--blocks", type=int, metavar="N", help="the number of blocks in the launch")


def pins_from(args: argparse.Namespace, module: ModuleOp) -> dict[str, int | float]:
    scalars = {name: argument for name, argument in arguments_of(module).items() if scalar_of(argument.type)}
    pinned: dict[str, int | float] = {}
    for pin in args.arg:
        name = pin.removeprefix("%").partition("=")[0]
        if name not in scalars:
            known = f"; it has {', '.join(scalars)}" if scalars else ""
            raise CommandError(f"the kernel has no scalar argument '{name}'{suggestion(name, scalars) or known}")
        pinned[name] = scalar_from(pin, scalars[name])
    return bind(module, pinned, args.blocks)[0]


def scalar_from(pin: str, argument: BlockArgument[Any]) -> int | float:
    name, _, text = pin.removeprefix("%").partition("=")
    try:
        return float(text) if is_float(argument) else int(text, 0)
    except ValueError:
        raise CommandError(f"--arg {pin}: expected {name}=VALUE, with a value of type {argument.type}") from None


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
