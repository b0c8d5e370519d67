"""Runs `ptopass explain` on each kernel of a folder, with the flags on its first line, in one process."""

import sys
from pathlib import Path

from ptopass.cli import explain

for kernel in sorted(Path(sys.argv[1]).glob("*.pto")):
    flags = kernel.read_text().partition("\n")[0].removeprefix("// flags:")
    explain.main([str(kernel), *flags.split()])
