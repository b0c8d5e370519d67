"""`ptopass explain`: says why each flag and barrier is there."""

from dataclasses import replace

from ptopass import pipeline
from ptopass.cli.arguments import Parser, add_compile_options, options_from
from ptopass.cli.check import add_pins, pins_from
from ptopass.cli.failure import CommandError
from ptopass.cli.files import STANDARD_STREAM, name_of, read_kernel, write_output
from ptopass.explain.chain import between
from ptopass.explain.listing import listing

_DESCRIPTION = """\
Compiles the kernel and lists it with the reason for each flag and barrier. Given two line numbers, it shows the chain
that orders the ops on them, or why none is needed."""
_EXAMPLES = """\
examples:
  ptopass explain kernel.pto
  ptopass explain kernel.pto 21 27          what orders lines 21 and 27?
  ptopass explain kernel.pto -O2"""


def main(argv: list[str]) -> int:
    parser = Parser("ptopass explain", description=_DESCRIPTION, epilog=_EXAMPLES)
    parser.add_argument("kernel", help="a .pto file, or - for standard input")
    parser.add_argument("lines", nargs="*", type=int, metavar="LINE", help="two line numbers of the file")
    add_pins(parser)
    add_compile_options(parser)
    args = parser.parse(argv)
    if len(args.lines) not in (0, 2):
        raise CommandError("give two line numbers, or none")
    options = options_from(args)
    module = pipeline.load(read_kernel(args.kernel), name_of(args.kernel), options.arch)
    pinned = pins_from(args, module)
    # A kernel whose own flags are wrong is the one that most needs explaining.
    lowered = pipeline.lower(module, replace(options, check=False))
    reasons = {reason.op: reason.text for reason in lowered.reasons}
    text = between(module, tuple(args.lines), reasons, pinned) if args.lines else listing(module, reasons)
    write_output(STANDARD_STREAM, text)
    return 0
