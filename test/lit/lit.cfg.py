# ruff: noqa: F821  (lit supplies `config`)
import os
import sys
import sysconfig
from pathlib import Path

import lit.formats
from lit.TestingConfig import SubstituteCaptures

here = Path(__file__).resolve().parent
project = here.parent.parent

config.name = "ptopass"
config.test_format = lit.formats.ShTest()
config.suffixes = [".pto", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(here)
config.test_exec_root = str(project / "build" / "lit")
config.environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
config.environment["PTOPASS_TRACEBACK"] = "1"
# Paths are quoted, as the checkout may have a space in its own.
config.substitutions += [
    ("%python", f'"{sys.executable}"'),
    ("%hazards", f'"{project / "test" / "kernels" / "hazards"}"'),
    ("%examples", f'"{project / "examples"}"'),
    (r"%([sSt])\b", SubstituteCaptures(r'"%\1"')),
]
