"""Draws a function, one statement at a time. The vector and the cube generator add the tile ops."""

from abc import abstractmethod
from collections.abc import Sequence

from control_flow import ControlFlowDraft
from flags import FlagDraft
from global_memory import GlobalMemoryDraft
from writer import BALLAST

from ptopass.target import Core, Space, usable

_MAX_LOOPS = 3


class Generator(ControlFlowDraft, FlagDraft, GlobalMemoryDraft):
    @abstractmethod
    def declare(self) -> None:
        """Print the views and buffers."""

    @abstractmethod
    def prefetch(self) -> None:
        """Print a loop that loads ahead."""

    @abstractmethod
    def nest(self) -> None:
        """Print two loops, one in the other, that load."""

    def function(self) -> str:
        self.declare()
        with self.holding(self.most_flags() if "few ids" in self.features else []):
            while self.budget > 0:
                self.statement()
        pointers = [f"%{name}: !pto.ptr<{self.element}>" for name in ("a", "b", "work")]
        pointers += ["%out: !pto.ptr<f32>", "%table: !pto.ptr<i32>", "%signal: !pto.ptr<i32>"]
        return self.wrapped("kernel", pointers, self.ballast() + self.out.body())

    def ballast(self) -> str:
        space = Space.VEC if self.core is Core.VECTOR else Space.MAT
        room = int(self.allocated[space] * self.pick(0.6, 0.8, 0.95, 1.2)) // 32 * 32
        if self.placed or "tight memory" not in self.features or not 0 < room < usable(self.arch, space):
            return ""
        fields = f"size = {usable(self.arch, space) - room}, location = #pto.address_space<{space}>, auto = true"
        return f'    {BALLAST} = pto.reserve_buffer {{name = "ballast", {fields}}} -> i32\n'

    def wrapped(self, name: str, pointers: Sequence[str], body: str) -> str:
        kind = f"attributes {{pto.kernel_kind = #pto.kernel_kind<{self.core}>}}"
        head = f"  func.func @{name}({', '.join(pointers)}, %n: index, %m: index, %k: index) {kind} {{"
        return f"{head}\n{body}\n    return\n  }}{''.join(self.functions)}"

    def statement(self) -> None:
        self.budget -= 1
        may_loop = len(self.loops) < _MAX_LOOPS
        if len(self.loops) + 2 <= _MAX_LOOPS and self.may("nests", 0.3 if self.loops else 0.6):
            self.budget -= 2
            self.nest()
        elif may_loop and self.may("prefetch", 0.2):
            self.prefetch()
        elif may_loop and self.chance(0.5 / (1 + len(self.loops)) ** 1.5):
            self.looping()
        elif self.may("branches", 0.25):
            self.branch()
        elif self.may("flags", 0.25):
            with self.holding(self.free_flag()):
                self.block()
        elif self.may("flags", 0.1):
            self.out.line(f"pto.barrier <PIPE_{self.pick('ALL', 'MTE2', 'MTE3')}>")
        elif self.may("scalars", 0.1):
            self.indices.append(self.table_entry(self.position()))
        else:
            self.work()

    def looping(self) -> None:
        if not self.in_section and self.may("sections", 0.6):
            with self.out.region(f"pto.section.{self.core} {{"), self.scope():
                self.in_section = True
                self.looping()
                self.in_section = False
            return
        flags = self.free_flag() if self.may("flags", 0.3) else []
        with self.holding(flags), self.loop(*self.bounds()):
            self.flags("wait", flags)
            self.block()
            self.flags("set", flags)
