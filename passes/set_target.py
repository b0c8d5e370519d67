"""Records the chip on the module, where every later pass reads it."""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass

from ptopass.diagnostics import error_at
from ptopass.dialects.pto import ARCH
from ptopass.options import ARCHS
from ptopass.target import Arch


@dataclass(frozen=True)
class SetTarget(ModulePass):
    """Set `pto.target_arch`: to `arch` if given, else to what the module names, else to A2/A3."""

    name = "set-target"

    arch: str | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        chosen = self.arch or next(_named_targets(op), Arch.A3)
        if chosen.lower() not in ARCHS:
            raise error_at(op, f'unknown target {chosen[:40]!r}; {ARCH} is "a2a3" or "a5"')
        op.attributes[ARCH] = StringAttr("a5" if ARCHS[chosen.lower()] is Arch.A5 else "a2a3")


def _named_targets(module: ModuleOp) -> Iterator[str]:
    if (named := module.attributes.get(ARCH)) is not None:
        yield named.data if isinstance(named, StringAttr) else str(named)
    for inner in module.ops:
        if isinstance(inner, ModuleOp):
            yield from _named_targets(inner)
