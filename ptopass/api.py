"""The compiler as a library."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ptopass import pipeline
from ptopass.diagnostics import CompileError, CompileWarning, listed
from ptopass.dialects.pto import name_of, set_name
from ptopass.options import ARCHS, LEVELS, Options, Sync
from ptopass.syntax import print_ir
from ptopass.target import EVENT_IDS

if TYPE_CHECKING:
    from ptopass.analysis.placement import PlacedTile
    from ptopass.passes.insert_sync import Reason
    from ptopass.passes.optimize.report import Report


@dataclass(frozen=True)
class Result:
    cpp: str
    module: ModuleOp = field(repr=False)
    """The placed and synchronised IR."""
    reasons: Sequence[Reason] = field(repr=False)
    """Why each inserted flag and barrier is there."""
    report: Report | None
    """What `optimize=2` did; None without it."""
    warnings: Sequence[CompileWarning] = ()

    @property
    def ir(self) -> str:
        """`module` as .pto text."""
        return print_ir(self.module)

    @property
    def memory_plan(self) -> Sequence[PlacedTile]:
        """Where each tile lies."""
        from ptopass.analysis.placement import memory_plan

        return memory_plan(self.module)


def compile(
    kernel: str | ModuleOp,
    *,
    arch: str | None = None,
    level: int | str = 2,
    optimize: int = 0,
    sync: str = Sync.AUTO,
    check: bool = True,
    event_ids: int = EVENT_IDS,
    strict_vector_barriers: bool = True,
    annotate: bool = False,
    passes: Sequence[ModulePass] = (),
    filename: str = "<input>",
) -> Result:
    """Compile .pto text or a module, which is left as it was. Any fault in either is a `CompileError`.

    The keywords are described in `Options`. `passes` run on the verified kernel, before it is optimised, placed and
    synchronised. `filename` is what errors call the text.
    """
    if not isinstance(kernel, str | ModuleOp):
        raise TypeError(f"compile() takes .pto text or a ModuleOp, not {type(kernel).__name__}")
    _require("arch", arch, [*ARCHS, None])
    _require("level", level, [*LEVELS.values(), *LEVELS])
    _require("optimize", optimize, range(4))
    _require("sync", sync, list(Sync))
    _require("event_ids", event_ids, range(1, EVENT_IDS + 1))
    options = Options(
        arch=None if arch is None else ARCHS[arch],
        level=LEVELS[level] if isinstance(level, str) else level,
        optimize=optimize,
        sync=Sync(sync),
        check=check,
        event_ids=event_ids,
        strict_vector_barriers=strict_vector_barriers,
        annotate=annotate,
    )
    module = pipeline.read(kernel, filename, options.arch) if isinstance(kernel, str) else _copy(kernel)
    lowered = pipeline.run(module, options, passes)
    cpp = pipeline.emit(module, options, lowered)
    return Result(cpp, module, tuple(lowered.reasons), lowered.report, tuple(lowered.warnings))


def _require(name: str, given: object, choices: Collection[object]) -> None:
    if given not in choices:
        raise CompileError(f"{name} must be {listed(choices)}, not {given!r}")


def _copy(module: ModuleOp) -> ModuleOp:
    """xDSL's own copying of names would shorten `x_1` to `x`."""
    copy = module.clone(clone_name_hints=False)
    for old, new in zip(_values(module), _values(copy), strict=True):
        set_name(new, name_of(old))
    return copy


def _values(module: ModuleOp) -> Iterator[SSAValue]:
    for op in module.walk():
        yield from op.results
        yield from (argument for region in op.regions for block in region.blocks for argument in block.args)
