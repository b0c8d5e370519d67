"""What xDSL's own tools find of ptopass: `xdsl-opt kernel.pto -p legalise,plan-memory,insert-sync -t pto-cpp`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.universe import Universe
from xdsl.utils.frontend import Frontend
from xdsl.utils.target import Target

from ptopass.dialects.pto import PTO
from ptopass.registry import all_passes
from ptopass.syntax import parse, print_ir

_T = TypeVar("_T")


@dataclass(frozen=True)
class PtoFrontend(Frontend):
    name = "pto"

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        return parse(input.read().decode(errors="replace"), input_name)


@dataclass(frozen=True)
class PtoTarget(Target):
    name = "pto"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        output.write(print_ir(module))


@dataclass(frozen=True)
class CppTarget(Target):
    name = "pto-cpp"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        from ptopass.emit import emit_cpp

        output.write(emit_cpp(module))


def _giving(value: _T) -> Callable[[], _T]:
    return lambda: value


UNIVERSE = Universe(
    all_dialects={PTO.name: lambda: PTO},
    all_passes={name: _giving(kind) for name, kind in all_passes().items()},
    all_targets={PtoTarget.name: lambda: PtoTarget, CppTarget.name: lambda: CppTarget},
    all_frontends={PtoFrontend.name: lambda: PtoFrontend},
)
