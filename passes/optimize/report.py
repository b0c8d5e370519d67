"""What -O2 has to say of its work."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

from ptopass.target.costs import Case


class Outcome(NamedTuple):
    function: str
    changes: Mapping[str, int] = MappingProxyType({})
    cycles_before: tuple[float, ...] = ()
    cycles_after: tuple[float, ...] = ()
    """Modelled, in each `Case`."""
    why_not: str = ""

    def __str__(self) -> str:
        if self.why_not:
            return f"@{self.function}: left as written: {self.why_not}"
        changes = ", ".join(f"{what}: {count}" for what, count in self.changes.items() if what and count)
        gains = ", ".join(
            f"{before:.0f} -> {after:.0f} ({before / after:.2f}x, {case.name.lower()})"
            for case, before, after in zip(Case, self.cycles_before, self.cycles_after, strict=True)
        )
        return f"@{self.function}: {changes or 'tiles placed apart'}\n  modelled cycles: {gains}"


@dataclass
class Report:
    functions: list[Outcome] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join(map(str, self.functions))
