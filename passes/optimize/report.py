"""What -O2 has to say of its work."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from types import MappingProxyType
from typing import NamedTuple

from ptopass.target import Core
from ptopass.target.costs import Case


class HeldBack(StrEnum):
    """What stopped a step. Passes count these among their changes."""

    MEMORY = "there is no room for more slots"
    EVENT_IDS = "there are no event ids for more slots"
    PINNED = "some tiles keep their addresses, as what reaches them is not known"
    LENGTH = "the function is too long to try more than one version"


class Outcome(NamedTuple):
    function: str
    changes: Mapping[str, int] = MappingProxyType({})
    cycles_before: tuple[float, ...] = ()
    cycles_after: tuple[float, ...] = ()
    """Modelled, in each `Case`."""
    why_not: str = ""
    bounds: Mapping[Core, tuple[str, ...]] = MappingProxyType({})
    """What limits each core now, in each `Case`."""

    def __str__(self) -> str:
        counted = [what for what, count in self.changes.items() if what and count]
        changes = ", ".join(f"{what}: {self.changes[what]}" for what in counted if not isinstance(what, HeldBack))
        head = f"left as written: {self.why_not}" if self.why_not else changes or "tiles placed apart"
        gains = ", ".join(
            f"{before:.0f} -> {after:.0f} ({before / after:.2f}x, {case.name.lower()})"
            for case, before, after in zip(Case, self.cycles_before, self.cycles_after, strict=False)
        )
        lines = [f"@{self.function}: {head}", *[f"modelled cycles: {gains}"] * bool(gains)]
        for core, bounds in self.bounds.items():
            cases = "; ".join(f"{case.name.lower()}, {bound}" for case, bound in zip(Case, bounds, strict=True))
            lines.append(f"bound{f' of the {core} core' * (len(self.bounds) > 1)}: {cases}")
        return "\n  ".join([*lines, *(f"held back: {what}" for what in counted if isinstance(what, HeldBack))])


@dataclass
class Report:
    functions: list[Outcome] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join(map(str, self.functions))
