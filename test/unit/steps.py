"""Runs some passes of -O2 on a sketched kernel."""

import re

from sketch import kernel
from xdsl.context import Context

import ptopass
from ptopass import pipeline
from ptopass.dialects import pto
from ptopass.machine.explore import QUICK, check_against
from ptopass.registry import find_pass

LOOP = "scf.for %i = %c0 to %n step %c1 {"
ROW = "!pto.tile_buf<vec, 1x64xf32>"


def after(passes, body, first="", choices=None, **settings):
    """The module, which must still compute what it did. `first` are the passes that go before renaming."""
    text = kernel(body, ROW=ROW, **settings)
    module = pipeline.load(text)
    for function in pto.functions_of(module) if choices else ():
        choices.put_on(function)
    for name in [
        "plan-memory",
        *first.split(),
        "rename-tiles",
        *passes.split(),
        "plan-memory",
        "insert-sync",
        "verify",
    ]:
        find_pass(name)().apply(Context(), module)
    original = pipeline.load(text)
    find_pass("plan-memory")().apply(Context(), original)
    assert all(verdict.is_clean for verdict in check_against(module, original, effort=QUICK))
    return module


def outline(module):
    """The tile ops, loops and branches."""
    text = re.sub(r"!pto\.\w+|pto\.target_arch", "", ptopass.print_ir(module))
    return " ".join(re.findall(r"(?:pto\.(?=t)|scf\.(?=for|if|while))(\w+)", text))


def addresses(module, op_name):
    (op,) = (op for op in module.walk() if op.name == op_name)
    return [pto.constant_of(v.owner.addr) for v in op.operands if "tile_buf" in str(v.type)]
