"""Rewrites the lit tests that pin the flags of each hazard kernel. Read the diff before you commit it."""

import re
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
KERNELS = PROJECT / "test" / "kernels" / "hazards"
TESTS = PROJECT / "test" / "lit" / "passes" / "insert_sync" / "hazards"


def main() -> None:
    for kernel in sorted(KERNELS.glob("*.pto")):
        first, *rest = kernel.read_text().splitlines()
        flags = first.removeprefix("// flags: ")
        command = [sys.executable, "-m", "ptopass", "explain", str(kernel), *flags.split()]
        heading, *lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
        test = [line for line in rest if line.startswith("//")]
        test += [f"// RUN: ptopass explain %hazards/{kernel.name} {flags} | filecheck %s", f"// CHECK:      {heading}"]
        test += [f"// CHECK-NEXT: {re.sub(r' *//.*', '', line)}" for line in lines]
        (TESTS / f"{kernel.stem}.test").write_text("\n".join(test) + "\n")


if __name__ == "__main__":
    main()
