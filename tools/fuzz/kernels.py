"""Draws a kernel: its cores, chip and level, then its text."""

import re
from random import Random

from cube import CubeGenerator
from mixed import mixed_functions
from vector import VectorGenerator
from writer import BALLAST, SYNCHRONISED
from xdsl.context import Context

from ptopass import pipeline
from ptopass.diagnostics import CompileError
from ptopass.passes.plan_memory import PlanMemory
from ptopass.target import Arch

_LEFT_ALONE_BY_O2 = ("flags", "few ids", "computed addresses", "carried tiles", "sections")
_KEEPING_SYNC = ("calls", "scalars", "while")
"""With these, -O2 leaves a kernel that has its own flags as it is."""
_GAP = 2048
"""The bytes that the ballast gives up when enough are free, but not in one piece."""
_MOST_OPS = 24
"""Of a function that is judged by value. Longer ones cost far more, and find little else."""


def draw_kernel(random: Random, optimize: int = 0, by_value: bool = False) -> str:
    """A valid kernel that lacks most of its synchronisation. Its first line holds the flags to compile it with.

    One that is judged by value runs on all its cores, so it has no FIFO unless both ends are drawn together.
    """
    while True:
        text = _any_kernel(random, optimize, by_value)
        if not by_value or ("pto.tstore" in text and text.count("ins(") <= _MOST_OPS * text.count("kernel_kind<")):
            return _with_room(text)


def _any_kernel(random: Random, optimize: int, by_value: bool) -> str:
    arch, placed = random.choice((Arch.A3, Arch.A5)), random.random() > 0.45
    avoided = _LEFT_ALONE_BY_O2 if optimize >= 2 and random.random() < 0.9 else ()
    remark = SYNCHRONISED * (by_value and optimize >= 2 and random.random() < 0.2)
    if by_value:
        avoided = ("fifo", *(feature for feature in avoided if random.random() < 0.7))
    if remark and random.random() < 0.8:
        avoided += _KEEPING_SYNC
    if by_value and random.random() < 0.15:
        functions = "\n".join(mixed_functions(random, arch, placed, avoided))
    else:
        functions = (CubeGenerator if random.random() > 0.7 else VectorGenerator)(
            random, arch, placed, avoided
        ).function()
    return (
        f"// flags: --enable-insert-sync --pto-level=level{3 if placed else 2} --pto-arch {arch}\n"
        f'module attributes {{pto.target_arch = "{"a5" if arch is Arch.A5 else "a2a3"}"}} {{{remark}\n'
        f"{functions}\n}}\n"
    )


def _with_room(text: str) -> str:
    """Lightens the ballast until the tiles fit, which leaves them just as much memory as they need."""
    while ballast := re.search(rf"{BALLAST} = .* size = (\d+)", text):
        try:
            PlanMemory().apply(Context(), pipeline.load(text))
            break
        except CompileError as error:
            lack = re.search(r"(\d+) too few", error.message)
            size = int(ballast[1]) - (int(lack[1]) if lack else _GAP)
            if "does not fit" not in error.message or size <= 0:
                break  # The judge will report it.
            text = f"{text[: ballast.start(1)]}{size}{text[ballast.end(1) :]}"
    return text
