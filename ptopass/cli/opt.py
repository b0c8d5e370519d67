"""`ptopass-opt`: runs named passes on a kernel and prints the IR."""

import re
import sys
from collections.abc import Iterator
from typing import NoReturn

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from ptopass.cli.arguments import Parser, add_arch
from ptopass.cli.expectations import mismatches
from ptopass.cli.failure import run_and_exit
from ptopass.cli.files import STANDARD_STREAM, name_of, read_kernel, refuse_to_overwrite, write_output
from ptopass.diagnostics import CompileError, suggestion
from ptopass.options import ARCHS
from ptopass.passes.set_target import SetTarget
from ptopass.registry import all_passes, find_pass
from ptopass.syntax import parse, print_ir
from ptopass.version import VERSION

SEPARATOR = "// -----"
EXAMPLES = """\
examples:
  ptopass-opt kernel.pto -p legalise,plan-memory,insert-sync
  ptopass-opt kernel.pto -p 'plan-memory,insert-sync{event-ids=2}' --emit cpp
  ptopass-opt errors.pto -p verify --split-input-file --verify-diagnostics"""


def main() -> NoReturn:
    run_and_exit(run)


def run(argv: list[str]) -> int:
    parser = _parser()
    args = parser.parse(argv)
    if args.list_passes:
        for name, kind in all_passes().items():
            print(f"{name:24}{(kind.__doc__ or '').strip().splitlines()[0]}")
        return 0
    passes = [each for spec in args.passes for each in _passes(spec, parser)]
    if args.pto_arch:
        passes.insert(0, SetTarget(args.pto_arch))
    refuse_to_overwrite(args.input, args.output)
    text, filename = read_kernel(args.input), name_of(args.input)
    outputs, complaints = [], []
    for part in _parts(text) if args.split_input_file else [text]:
        error = None
        try:
            outputs.append(_transform(parse(part, filename, ARCHS.get(args.pto_arch)), passes, args.emit))
        except CompileError as raised:
            error = raised
        if args.verify_diagnostics:
            complaints += mismatches(part, filename, error)
        elif error:
            complaints.append(str(error))
    if not complaints or args.output == STANDARD_STREAM:
        write_output(args.output, f"{SEPARATOR}\n".join(outputs))
    for complaint in complaints:
        print(complaint, file=sys.stderr)
    return int(bool(complaints))


def _parser() -> Parser:
    parser = Parser("ptopass-opt", description="Run named passes on a kernel and print the IR.", epilog=EXAMPLES)
    add = parser.add_argument
    add("input", nargs="?", default=STANDARD_STREAM, help="a .pto file (default: standard input)")
    add("-o", dest="output", default=STANDARD_STREAM, metavar="FILE", help="default: standard output")
    add("-p", "--passes", action="append", default=[], metavar="A,B{OPTION=VALUE}", help="the passes, in order")
    add("--version", action="version", version=f"ptopass-opt {VERSION}")
    add("--list-passes", action="store_true", help="name and describe every pass")
    add_arch(parser)
    add("--emit", choices=["pto", "cpp"], default="pto", help="what to print (default: pto)")
    add("--split-input-file", action="store_true", help=f"treat the parts between '{SEPARATOR}' lines separately")
    add("--verify-diagnostics", action="store_true", help="require just the errors that 'expected-error' comments name")
    return parser


def _passes(pipeline: str, parser: Parser) -> Iterator[ModulePass]:
    try:
        for spec in parse_pipeline(pipeline):
            kind = find_pass(spec.name)
            if kind is None:
                parser.error(f"unknown pass '{spec.name}'{suggestion(spec.name, all_passes())}")
            yield kind.from_spec(spec)
    except (ArgSpecParseError, ValueError) as error:
        parser.error(f"cannot read the passes '{pipeline}': {error}")


def _parts(text: str) -> Iterator[str]:
    """Each part is padded so that its lines keep their numbers."""
    lines_before = 0
    for part in re.split(rf"(?m)^[ \t]*{SEPARATOR}[ \t]*$", text):
        yield "\n" * lines_before + part
        lines_before += part.count("\n")


def _transform(module: ModuleOp, passes: list[ModulePass], emit: str) -> str:
    for each in passes:
        each.apply(Context(), module)
    if emit == "pto":
        return print_ir(module).rstrip("\n") + "\n"
    from ptopass.emit import emit_cpp

    return emit_cpp(module)
