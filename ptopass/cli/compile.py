"""`ptopass kernel.pto`: the command line of ptoas."""

import argparse
import os
import shlex
import sys

from ptopass.cli.arguments import Parser, add_compile_options, options_from
from ptopass.cli.dumps import Dumps, add_dump_options
from ptopass.cli.failure import CommandError
from ptopass.cli.files import STANDARD_STREAM
from ptopass.cli.job import Job
from ptopass.cli.main import SUBCOMMANDS
from ptopass.cli.ptoas_flags import NO_VPTO, translate
from ptopass.diagnostics import suggestion
from ptopass.version import VERSION

# PyPTO compares the number after "ptoas" with the release that it needs.
BANNER = f"ptopass {VERSION} (command line of ptoas 0.80)"
USAGE = """\
ptopass [KERNEL.pto] [-o KERNEL.cpp] [options]
       ptopass FILES_OR_FOLDERS --out-dir DIR [-j N] [options]
       ptopass COMMAND ..."""
DESCRIPTION = """\
Compile .pto tile kernels to race-free pto-isa C++.

examples:
  ptopass kernel.pto -o kernel.cpp
  ptopass kernel.pto -o kernel.cpp --pto-level=level3 --pto-arch a5 -O2 --report
  ptopass kernels/ --out-dir build/

commands (each has its own --help):
""" + "\n".join(f"  {name:10}{purpose}" for name, purpose in SUBCOMMANDS.items())
EPILOG = "ptoas's other flags are accepted. Options in $PTOPASS_FLAGS are added, and win."


def main(argv: list[str]) -> int:
    parser = _parser()
    if not argv and os.isatty(0):
        parser.print_help()
        return 1
    args = parser.parse(_words(argv, parser))
    if args.pto_backend == "vpto":
        raise CommandError(f"--pto-backend=vpto: {NO_VPTO}")
    job = Job(options_from(args), args.emit_pto_ir, args.report, Dumps.asked_for(args))
    if args.out_dir is not None:
        if args.output is not None or not args.out_dir or not args.inputs or STANDARD_STREAM in args.inputs:
            parser.error("--out-dir takes a folder, and goes with input files or folders and without -o")
        from ptopass.cli.batch import compile_all

        return compile_all(job, args.inputs, args.out_dir, args.jobs)
    source = args.inputs[0] if args.inputs else STANDARD_STREAM
    if source != STANDARD_STREAM and not os.path.lexists(source) and (near := suggestion(source, SUBCOMMANDS)):
        parser.error(
            f"'{source}' must come first"
            if source in SUBCOMMANDS
            else f"'{source}' is neither a file nor a command{near}"
        )
    if len(args.inputs) > 1 or os.path.isdir(source):
        parser.error("several kernels or a folder need --out-dir DIR")
    sys.stderr.writelines(filter(None, job.run(source, STANDARD_STREAM if args.output is None else args.output)))
    return 0


def _words(argv: list[str], parser: Parser) -> list[str]:
    try:
        added = shlex.split(os.environ.get("PTOPASS_FLAGS", ""))
    except ValueError as error:
        raise CommandError(f"cannot read PTOPASS_FLAGS: {error}") from error
    end = argv.index("--") if "--" in argv else len(argv)
    known = parser.options()
    switches = {name for name, action in known.items() if action.nargs == 0}
    return list(translate([*argv[:end], *added, *argv[end:]], known, switches))


def _parser() -> Parser:
    parser = Parser("ptopass", usage=USAGE, description=DESCRIPTION, epilog=EPILOG)
    add = parser.add_argument
    add("inputs", nargs="*", help=argparse.SUPPRESS)
    add("--version", action="version", version=BANNER, help="show the version and exit")
    add("-o", "--output", metavar="FILE", help="where to write (default: standard output)")
    add("--out-dir", metavar="DIR", help="compile many kernels into DIR")
    add("-j", "--jobs", type=_positive, metavar="N", help="processes for --out-dir (default: all cores)")
    add("--emit-pto-ir", action="store_true", help="write the synchronised .pto instead of C++")
    add("--annotate", action="store_true", help="comment each flag in the C++ with its reason")
    add("--report", action="store_true", help="say what -O2 did and its modelled gain")
    add("--pto-backend", type=str.lower, choices=["emitc", "vpto"], help=argparse.SUPPRESS)
    add_compile_options(parser)
    add_dump_options(parser)
    return parser


def _positive(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"expected a positive number, not '{text}'")
    return int(text)
