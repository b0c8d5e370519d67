"""Records the chip on the module, where every later pass reads it."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass

from ptopass.diagnostics import error_at
from ptopass.options import ARCHS
from ptopass.target import Arch

ATTRIBUTE = "pto.target_arch"


@dataclass(frozen=True)
class SetTarget(ModulePass):
    """Set `pto.target_arch`: to `arch` if given, else to what the module names, else to A2/A3."""

    name = "set-target"

    arch: str | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        named = op.attributes.get(ATTRIBUTE, StringAttr(Arch.A3))
        chosen = self.arch or (named.data if isinstance(named, StringAttr) else str(named))
        if chosen not in ARCHS:
            raise error_at(op, f'unknown target {chosen!r}; {ATTRIBUTE} is "a2a3" or "a5"')
        op.attributes[ATTRIBUTE] = StringAttr("a5" if ARCHS[chosen] is Arch.A5 else "a2a3")
