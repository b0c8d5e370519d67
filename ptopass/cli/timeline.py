"""`ptopass timeline`: draws the modelled run of a kernel."""

import os
from dataclasses import replace

from ptopass import pipeline
from ptopass.cli.arguments import Parser, add_compile_options, options_from
from ptopass.cli.check import add_pins, pins_from
from ptopass.cli.failure import CommandError
from ptopass.cli.files import STANDARD_OUTPUT, STANDARD_STREAM, name_of, read_kernel, refuse_to_overwrite, write_output
from ptopass.machine.block import blocks_of
from ptopass.machine.inputs import BLOCK
from ptopass.report.hangs import stop_error
from ptopass.target.costs import Case
from ptopass.timeline.chart import Chart, chart_of, telling_inputs, timed_run
from ptopass.timeline.page import page
from ptopass.timeline.perfetto import trace
from ptopass.timeline.svg import caption, picture

_FORMATS = ("html", "svg", "json")
_DESCRIPTION = """\
Compiles the kernel and draws one modelled run: a lane for each pipe, arrows for flags, stalls with their cause, and a
map of local memory. It says what bounds the kernel and what to try. With -O2 it draws the kernel before and after.
The exit status is 1 if the cores hang."""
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
        pinned = pins_from(args, module) | ({BLOCK: 0} if args.blocks else {})
        lowered = pipeline.lower(module, replace(options, optimize=optimize))
        reasons = {reason.op: reason.text for reason in reversed(lowered.reasons)}
        for block in blocks_of(module):
            core = block.cores[0].core if len(block.cores) == 1 else None
            name = block.name + (f" ({core} core)" if core else "")
            if name not in inputs:
                inputs[name] = telling_inputs(block, pinned)
            run = timed_run(block, inputs[name])
            if run.failed_assertion:
                raise stop_error(run)
            chart = chart_of(run, name + version, reasons, Case[args.chip.upper()], optimize >= 2)
            groups.setdefault(name, []).append(chart)
    charts = [group for group in groups.values() if any(chart.work or chart.hang for chart in group)]
    if not charts:
        raise CommandError("nothing to draw: no run gives a pipe any work; --arg pins an argument", filename)
    title = os.path.basename(filename)
    write_output(
        args.output, page(title, charts) if format == "html" else (picture if format == "svg" else trace)(charts)
    )
    drawn = [chart for group in charts for chart in group]
    if args.output not in STANDARD_OUTPUT:
        write_output(STANDARD_STREAM, "".join(_summary(chart) for chart in drawn if not chart.hang))
    if hang := next((chart.hang for chart in drawn if chart.hang), None):
        raise hang
    return 0


def _summary(chart: Chart) -> str:
    lines = [f"{chart.title}: {caption(chart, chart.cycles)}", *chart.verdict()]
    return "\n  ".join(lines) + "\n"
