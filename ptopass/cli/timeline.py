"""`ptopass timeline`: draws the modelled run of a kernel."""

import os
from dataclasses import replace

from ptopass import pipeline
from ptopass.cli.arguments import Parser, add_compile_options, options_from
from ptopass.cli.check import add_pins, pins_from
from ptopass.cli.failure import CommandError
from ptopass.cli.files import name_of, read_kernel, refuse_to_overwrite, write_output
from ptopass.machine.interpreter import interpreters_of
from ptopass.target.costs import Case
from ptopass.timeline.chart import Chart, chart_of, telling_inputs, timed_run
from ptopass.timeline.page import page
from ptopass.timeline.perfetto import trace
from ptopass.timeline.svg import picture

_FORMATS = ("html", "svg", "json")
_DESCRIPTION = """\
Compiles the kernel and draws one modelled run: a lane for each pipe, arrows for flags, stalls with their cause, and a
map of local memory. With -O2 it draws the kernel before and after."""
_EXAMPLES = """\
examples:
  ptopass timeline kernel.pto -o run.html             a page to zoom in
  ptopass timeline kernel.pto -O2 --arg n=8 -o run.svg
  ptopass timeline kernel.pto -o run.json             for ui.perfetto.dev or chrome://tracing"""


def main(argv: list[str]) -> int:
    parser = Parser("ptopass timeline", description=_DESCRIPTION, epilog=_EXAMPLES)
    parser.add_argument("kernel", help="a .pto file, or - for standard input")
    parser.add_argument("-o", dest="output", required=True, metavar="FILE", help="a .html, .svg or .json file")
    parser.add_argument("--format", choices=_FORMATS, help="default: by the file's ending")
    add_pins(parser)
    parser.add_argument("--chip", choices=("alone", "busy"), default="alone", help="whether other cores are at work")
    add_compile_options(parser)
    args = parser.parse(argv)
    format = args.format or os.path.splitext(args.output)[1][1:].lower()
    if format not in _FORMATS:
        raise CommandError(f"cannot tell the format of {args.output}: end it in .html, .svg or .json, or give --format")
    refuse_to_overwrite(args.kernel, args.output)
    options, text, filename = options_from(args), read_kernel(args.kernel), name_of(args.kernel)

    groups: dict[str, list[Chart]] = {}
    inputs = {}
    versions = {", as written": 0, ", with -O2": options.optimize} if options.optimize >= 2 else {"": 0}
    for version, optimize in versions.items():
        module = pipeline.load(text, filename, options.arch)
        pinned = pins_from(args, module)
        lowered = pipeline.lower(module, replace(options, optimize=optimize))
        reasons = {reason.op: reason.text for reason in reversed(lowered.reasons)}
        for kernel in interpreters_of(module):
            name = kernel.function.sym_name.data + (f" ({kernel.core} core)" if kernel.core else "")
            if name not in inputs:
                inputs[name] = telling_inputs(kernel, pinned)
            chart = chart_of(timed_run(kernel, inputs[name]), name + version, reasons, Case[args.chip.upper()])
            groups.setdefault(name, []).append(chart)
    charts = [group for group in groups.values() if any(chart.work for chart in group)]
    if not charts:
        raise CommandError("nothing to draw: no run gives a pipe any work; --arg pins an argument", filename)
    title = os.path.basename(filename)
    write_output(
        args.output, page(title, charts) if format == "html" else (picture if format == "svg" else trace)(charts)
    )
    return 0
