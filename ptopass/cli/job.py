"""One kernel's way from file to file."""

from dataclasses import dataclass

from ptopass.cli.dumps import Dumps
from ptopass.cli.files import name_of, read_kernel, refuse_to_overwrite, write_output
from ptopass.options import Options


@dataclass(frozen=True)
class Job:
    options: Options
    emit_ir: bool = False
    report: bool = False
    dumps: Dumps | None = None

    def run(self, source: str, output: str) -> tuple[str, str]:
        """Compile, and return what there is to tell the user: the warnings, and the report if it is asked for."""
        refuse_to_overwrite(source, output)
        text = read_kernel(source)

        # Only now, so that --help and a mistyped name are answered at once.
        from ptopass import pipeline
        from ptopass.syntax import print_ir

        module = pipeline.read(text, name_of(source), self.options.arch)
        observe = self.dumps.observer(source) if self.dumps else pipeline.unobserved
        lowered = pipeline.run(module, self.options, observe=observe)
        write_output(output, print_ir(module) if self.emit_ir else pipeline.emit(module, self.options, lowered))
        report = "nothing was optimised: -O2 was not given" if lowered.report is None else lowered.report
        return "".join(f"{warning}\n" for warning in lowered.warnings), f"{report}\n" if self.report else ""
