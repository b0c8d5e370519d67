"""Findings as text for people and as JSON for tools, grouped by kernel pair and argument."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple

from ptopass.tasks.audit import Findings, Listing, TaskConflict
from ptopass.tasks.dump import Direction, Dump
from ptopass.tasks.lifetimes import Use

_KINDS = ("WAR", "RAW", "WAW", "overlap")
_SHOWN = 3
_EXEMPT_GROUPS_SHOWN = 10


class _Role(NamedTuple):
    kernels: tuple[int, ...]
    idx: int | None
    direction: Direction


@dataclass
class _Group:
    kind: str
    earlier: _Role
    later: _Role
    conflicts: list[TaskConflict] = field(default_factory=list)
    successors: list[int] = field(default_factory=list)  # The tasks into which one of `edges` leads.

    def edges(self) -> Iterator[tuple[int, int]]:
        """The missing edges among the conflicts, in the order of their later task."""
        pairs = ((conflict.earlier, conflict.later) for conflict in self.conflicts if conflict.needs_edge)
        return (pair for pair, _ in groupby(pairs))


class AuditReport:
    def __init__(self, dump: Dump, findings: Findings, kernel_names: Mapping[str, str]) -> None:
        self._dump = dump
        self._findings = findings
        self._kernel_names = kernel_names
        self._errors = self._grouped(findings.errors)
        # Writers that share bytes are mostly atomic adds or fill different parts, so they come last.
        self._exempt = sorted(self._grouped(findings.exempt), key=lambda group: _KINDS.index(group.kind))

    def as_text(self, filename: str, *, everything: bool = False) -> str:
        findings, lines = self._findings, []
        for group in self._errors:
            lines += [*self._group_lines(group, findings.errors, everything), *self._advice(group, everything), ""]
        if self._exempt:
            lines += ["In manual scopes or on no-dep arguments, so perhaps intended (--strict orders these too):", ""]
        # A model written in manual scopes has hundreds of these groups.
        shown = self._exempt[: None if everything else _EXEMPT_GROUPS_SHOWN]
        for group in shown:
            lines += [*self._group_lines(group, findings.exempt, everything), ""]
        if left := len(self._exempt) - len(shown):
            lines += [f"and {_amount(left, 'more group')} (--all lists them)", ""]
        lines += [f"note: {note}" for note in self._notes()]
        verdict = "no edge is missing"
        if findings.missing_edges:
            pairs = _amount(len(findings.errors.conflicts), "unordered pair", findings.errors.complete)
            verdict = f"{pairs} of accesses, {_amount(len(findings.missing_edges), 'missing edge')}"
        if self._exempt:
            verdict += f"; {_amount(len(findings.exempt.conflicts), 'pair', findings.exempt.complete)} listed apart"
        lines.append(f"{filename}: {_amount(len(self._dump.tasks), 'task')}, {verdict}")
        return "\n".join(lines) + "\n"

    def as_json(self) -> str:
        findings = self._findings
        report = {
            "tasks": len(self._dump.tasks),
            "complete": findings.errors.complete and findings.exempt.complete,
            "missing_edges": [self._pair_json(*edge) for edge in findings.missing_edges],
            "conflicts": [self._group_json(group) for group in self._errors],
            "listed_apart": [self._group_json(group) for group in self._exempt],
            "notes": list(self._notes()),
        }
        return json.dumps(report) + "\n"

    def _grouped(self, listing: Listing) -> list[_Group]:
        kernels = [task.kernels for task in self._dump.tasks]
        groups: dict[tuple[Any, ...], _Group] = {}
        for conflict in listing.conflicts:
            earlier, first, later, second, needs_edge = conflict
            roles = kernels[earlier], first.idx, first.direction, kernels[later], second.idx, second.direction
            if not (group := groups.get(roles)):
                group = groups[roles] = _Group(conflict.kind, _Role(*roles[:3]), _Role(*roles[3:]))
            group.conflicts.append(conflict)
            if needs_edge and (not group.successors or group.successors[-1] != later):
                group.successors.append(later)
        return sorted(groups.values(), key=lambda group: not group.successors)

    def _notes(self) -> Iterator[str]:
        if not (self._findings.errors.complete and self._findings.exempt.complete):
            yield "not every pair is listed (--all lists them), but every missing edge was found"
        arguments = (argument for task in self._dump.tasks for argument in task.arguments)
        if not self._dump.has_edges and any(argument.region is None for argument in arguments):
            yield "without creator edges, the users of an OUTPUT that has no view are unknown and are not put after it"

    def _kernel(self, kernels: tuple[int, ...]) -> str:
        return "+".join(self._kernel_names.get(str(kernel), f"kernel {kernel}") for kernel in kernels) or "(no kernel)"

    def _label(self, number: int) -> str:
        ring, local = divmod(self._dump.tasks[number].id, 1 << 32)
        return f"t{ring}_{local}" if ring else f"t{local}"

    def _role_text(self, role: _Role) -> str:
        kernel = self._kernel(role.kernels)
        argument = "" if role.idx is None else f" arg {role.idx}"
        return f"{kernel if kernel.isprintable() else repr(kernel)}{argument} ({role.direction.value})"

    def _use_text(self, number: int, use: Use) -> str:
        verb = "uses" if use.direction is Direction.NO_DEP else "writes" if use.access.writes else "reads"
        return f"{self._label(number)} {verb} {use.address:#x} + {use.access.region.shifted(-use.address)}"

    def _group_lines(self, group: _Group, listing: Listing, everything: bool) -> Iterator[str]:
        pairs = _amount(len(group.conflicts), "pair", listing.complete)
        yield f"{group.kind}: {self._role_text(group.earlier)} -> {self._role_text(group.later)}: {pairs}"
        for earlier, first, later, second, _ in group.conflicts if everything else group.conflicts[:1]:
            yield f"  {self._use_text(earlier, first)}, {self._use_text(later, second)}"

    def _advice(self, group: _Group, everything: bool) -> Iterator[str]:
        if not group.successors:
            yield "  ordered once the edges above are added"
        shown = len(group.successors[: None if everything else _SHOWN])
        for later, edges in islice(groupby(group.edges(), itemgetter(1)), shown):
            predecessors = sorted(earlier for earlier, _ in edges)
            labels = [self._label(task) for task in predecessors[: None if everything else 2 * _SHOWN]]
            calls = " ".join(f"add_dep({label}.task_id());" for label in labels)
            if left := len(predecessors) - len(labels):
                labels.append(f"... {left:,} more")
                calls += " ..."
            yield f"  add to {self._label(later)}: deps=[{', '.join(labels)}]  or  {calls}"
        if left := len(group.successors) - shown:
            yield f"  and likewise to {_amount(left, 'more task')} (--all lists them)"

    def _pair_json(self, earlier: int, later: int) -> dict[str, str]:
        return {"pred": str(self._dump.tasks[earlier].id), "succ": str(self._dump.tasks[later].id)}

    def _role_json(self, role: _Role) -> dict[str, Any]:
        kernel = self._kernel(role.kernels)
        return {"kernel": kernel, "kernel_ids": role.kernels, "arg": role.idx, "type": role.direction.value}

    def _group_json(self, group: _Group) -> dict[str, Any]:
        return {
            "kind": group.kind,
            "pred": self._role_json(group.earlier),
            "succ": self._role_json(group.later),
            "pairs": [self._pair_json(conflict.earlier, conflict.later) for conflict in group.conflicts],
            "missing_edges": [self._pair_json(*edge) for edge in group.edges()],
        }


def _amount(number: int, noun: str, exact: bool = True) -> str:
    return f"{'' if exact else 'at least '}{number:,} {noun}{'s' * (number != 1)}"
