"""A function with its tiles renamed: each web of writes and the reads that see them is a buffer of its own."""

from __future__ import annotations

from collections.abc import Iterable

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue

from ptopass.analysis.dependences import Dependences
from ptopass.analysis.memory_ssa import MemoryDefinition, Purpose
from ptopass.analysis.program import Instruction, MemoryAccess, Program, cores_of
from ptopass.analysis.regions import Region, overlaps
from ptopass.dialects import pto
from ptopass.dialects.pto import MultiTileType, TileType
from ptopass.passes.memory.planner import OUTLIVING, Buffer, Planner, peak
from ptopass.passes.sync.reasons import mention
from ptopass.target import Arch, Core, Space

_HANDLES = (pto.SubviewOp, pto.AliasOp, pto.MultiTileGetOp)


class LeftAlone(Exception):
    """The function cannot be renamed. The message says why."""


class Web(Buffer):
    def __init__(self, space: Space) -> None:
        super().__init__(space, 0)
        self.shifts: dict[MemoryAccess, int] = {}
        """For each use: what turns its old addresses into offsets in this web."""
        self.rigid = False
        """Its declarations carry state, so they are given a new address and otherwise kept."""
        self.pinned = False
        """It stays where it is."""

    @property
    def writes(self) -> list[MemoryAccess]:
        return [access for access in self.accesses if access.role.writes]

    @property
    def movable(self) -> bool:
        """Whether it is a plain value, born and dead within one trip of the loops around it."""
        held = self.held and self.held.body.depth < self.body.depth
        return not (self.rigid or self.pinned or self.untouched or held)

    def region(self, access: MemoryAccess) -> Region:
        footprint = access.footprint
        whole = Region.contiguous(footprint.low, footprint.high - footprint.low)
        return (whole if footprint.base.terms else footprint.region).shifted(self.shifts[access])

    def meet(self, first: MemoryAccess, second: MemoryAccess) -> bool:
        return overlaps(self.region(first), self.region(second))


def declaration_of(tile: SSAValue) -> SSAValue:
    while isinstance(op := tile.owner, _HANDLES):
        tile = op.operands[0]
    return tile


class Kernel:
    def __init__(self, function: func.FuncOp) -> None:
        """The function must have passed `check_supported`."""
        self.program = Program(function)
        self.footprints = self.program.footprints
        for window in self.footprints.overrunning:
            raise LeftAlone(f"the {mention(window)} moves with a loop of unknown length, and may leave its tile")
        self.web_of: dict[MemoryAccess, Web] = {}
        self.readers: dict[MemoryAccess | MemoryDefinition, set[MemoryAccess | MemoryDefinition]] = {}
        """For each write or phi, the reads and phis that may see it."""
        self.done: dict[str, int] = {}
        """What has been changed, and how often."""
        spaces = {
            access.space for instruction in self.program.instructions for access in instruction.accesses if access.tile
        }
        self.planners = {space: Planner(self.program, space) for space in spaces}
        self.guards: dict[Block, Block] = {}
        """The arms that hold what was hoisted out of a loop that may not run, and the block around each."""
        self.stateful: set[SSAValue] = set()
        self._drop_self_copies()
        self._rename()
        shapes = [
            (instruction, instruction.op.source)
            for instruction in self.program.other_instructions
            if isinstance(instruction.op, pto.SetValidShapeOp)
        ]
        # Each use states its valid shape anew.
        self.remove(instruction for instruction, tile in shapes if self.is_plain(declaration_of(tile)))

    def is_plain(self, declaration: SSAValue) -> bool:
        """Whether it can be made again wherever its tile is used."""
        return isinstance(declaration.owner, pto.AllocTileOp) and declaration not in self.stateful

    def note(self, what: str, count: int = 1) -> None:
        self.done[what] = self.done.get(what, 0) + count

    def webs(self, space: Space | None = None) -> list[Web]:
        return [web for web in dict.fromkeys(self.web_of.values()) if space in (None, web.space)]

    def spaces(self) -> list[Space]:
        return list(dict.fromkeys(web.space for web in self.web_of.values()))

    def renumber(self) -> None:
        self.program.renumber()
        self.program.instructions.sort(key=lambda instruction: instruction.order)

    def forget(self, instruction: Instruction) -> None:
        """Takes the instruction's uses out of their webs, ahead of its removal."""
        for access in instruction.accesses:
            if web := self.web_of.pop(access, None):
                web.accesses.remove(access)
                del web.shifts[access]

    def remove(self, instructions: Iterable[Instruction]) -> None:
        gone = set(instructions)
        for instruction in gone:
            self.forget(instruction)
        for body in {instruction.body for instruction in gone}:
            body.nodes = [node for node in body.nodes if node not in gone]
        self.program.instructions = [
            instruction for instruction in self.program.instructions if instruction not in gone
        ]

    def merge(self, keeper: Web, other: Web, shift: int = 0) -> None:
        """`shift` turns the other's offsets into the keeper's."""
        keeper.accesses += other.accesses
        keeper.shifts.update((access, own + shift) for access, own in other.shifts.items())
        keeper.hold_through(other.held)
        self.web_of.update(dict.fromkeys(other.accesses, keeper))
        other.accesses, other.shifts = [], {}
        self.measure(keeper)

    def measure(self, web: Web) -> None:
        """Sizes a web to hold the tiles that its uses are declared as, from offset 0."""
        extents = [
            (at + web.shifts[access], nbytes) for access in web.accesses for at, nbytes in [self.declared(access)]
        ]
        if extents:
            first = min(at for at, _ in extents)
            spill = max(access.footprint.high + web.shifts[access] for access in web.accesses)
            web.nbytes = max(spill, *(at + nbytes for at, nbytes in extents)) - first
            if first:
                web.shifts = {access: shift - first for access, shift in web.shifts.items()}

    def declared(self, access: MemoryAccess) -> tuple[int, int]:
        """The old address and the size of the declaration behind a use."""
        assert access.declared and access.tile
        root = declaration_of(access.declared.value)
        if not isinstance(root.owner, pto.AllocOp):
            return access.tile.low, access.tile.high - access.tile.low
        return self.footprints.of(root).constant, root.owner.result.type.nbytes

    def spare(self, space: Space) -> int:
        """The bytes that are free when most are live."""
        webs = [web for web in self.webs(space) if not web.pinned]
        return self.planners[space].room - peak(webs, [web.lifetime() for web in webs])[0]

    def place(self, space: Space) -> bool:
        return self.planners[space].place([web for web in self.webs(space) if not web.pinned])

    def _drop_self_copies(self) -> None:
        copies = [
            instruction
            for instruction in self.program.instructions
            if instruction.effects and instruction.effects.copies
        ]
        same = [instruction for instruction in copies if _same_place(*instruction.accesses[:2])]
        self.remove(same)
        self.note("copies dropped", len(same))

    def _rename(self) -> None:
        ssa = Dependences(self.program, Purpose.VALUES)
        accesses = [
            access
            for instruction in self.program.instructions
            for access in instruction.accesses
            if access.tile and access in ssa.ssa.definitions
        ]
        self._find_stateful()
        seen = {access: ssa.writes_seen_by(access) for access in accesses if access.role.reads}
        groups = _Groups()
        for access in accesses:
            assert access.declared is not None
            root = declaration_of(access.declared.value)
            if not self.is_plain(root):
                groups.join(access, root)
            groups.join(access, (access.instruction, access.declared.value))  # one operand has one address
            if access.declared.value is access.effects.tied:
                groups.join(access, access.instruction.accesses[0])
            for dependence in seen.get(access, ()):
                self._see(access, dependence.source, groups)
        webs: dict[object, Web] = {}
        for access in accesses:
            key = groups.find(access)
            web = self.web_of[access] = webs[key] = webs.get(key) or Web(access.space)
            web.accesses.append(access)
            web.shifts[access] = 0
        for access, dependences in seen.items():
            web = self.web_of[access]
            for dependence in dependences:
                web.hold_through(dependence.loop)
                web.untouched |= dependence.source.undefined
        for web in webs.values():
            self._classify(web)

    def _see(self, read: MemoryAccess, definition: MemoryDefinition, groups: _Groups) -> None:
        """Ties a read to a definition, and each phi behind that to its inputs."""
        pending: list[tuple[MemoryAccess | MemoryDefinition, MemoryDefinition]] = [(read, definition)]
        while pending:
            reader, source = pending.pop()
            if key := source.access or (source.inputs and source):
                if key not in self.readers:
                    pending += [(source, other) for other in source.inputs]
                self.readers.setdefault(key, set()).add(reader)
                groups.join(reader, key)

    def _find_stateful(self) -> None:
        """The declarations whose valid shape cannot simply be stated anew at each use."""
        for node in self.program.other_instructions:
            if not isinstance(node.op, pto.SetValidShapeOp):
                continue
            tile = node.op.source
            users = [use.operation for use in tile.uses]
            for heir in (user for user in users if isinstance(user, pto.BitcastOp | pto.CopyDescriptorOp)):
                raise LeftAlone(f"the {mention(node.op)} changes a valid shape that the {mention(heir)} takes over")
            simple = isinstance(tile.owner, pto.AllocTileOp) and tile not in self.footprints.reshaped_elsewhere
            if not simple or any(
                not isinstance(user, (pto.SetValidShapeOp, *_HANDLES)) and not pto.effects_of(user, self.program.arch)
                for user in users
            ):
                self.stateful.add(declaration_of(tile))

    def _classify(self, web: Web) -> None:
        roots = {declaration_of(access.declared.value) for access in web.accesses if access.declared}
        web.rigid = not all(map(self.is_plain, roots))
        # What is only ever read was put there by something else.
        web.pinned = not web.writes or any(not isinstance(root.owner, pto.AllocOp) for root in roots)
        self.measure(web)
        web.address = -web.shifts[web.accesses[0]]
        if web.pinned:
            self.planners[web.space].take((web.address, web.address + web.nbytes))


class _Groups:
    """Union-find."""

    def __init__(self) -> None:
        self._parent: dict[object, object] = {}

    def find(self, item: object) -> object:
        parent = self._parent
        while (above := parent.setdefault(item, item)) != item:
            parent[item] = parent[above]
            item = above
        return item

    def join(self, first: object, second: object) -> None:
        self._parent[self.find(first)] = self.find(second)


def _same_place(first: MemoryAccess, second: MemoryAccess) -> bool:
    a, b = first.footprint, second.footprint
    return a is b and first.overwrites_all


def check_supported(function: func.FuncOp) -> bool:
    """Raises LeftAlone, or says whether there are tiles."""
    if len(cores := cores_of(function)) != 1:
        raise LeftAlone("it has code for both kinds of core" if cores else "it has no body")
    on_a5 = pto.arch_of(function) is Arch.A5
    if any(isinstance(argument.type, TileType | MultiTileType) for argument in function.args):
        raise LeftAlone("it takes tiles, whose addresses are its caller's")
    for op in (ops := pto.ops_in(function)):
        if isinstance(op, pto.FlagOp | pto.MutexOp):
            raise LeftAlone(f"it has sync of its own: {mention(op)}")
        if isinstance(op, pto.AllocOp):
            if pto.constant_of(op.addr) is None:
                raise LeftAlone(f"the address of the {mention(op)} is not a constant")
            if on_a5 and (op.result.type.space is Space.VEC) != (cores[0] is Core.VECTOR):
                raise LeftAlone(f"the {mention(op)} is in the other core's memory")
        elif isinstance(op, pto.SectionOp) or op.name in OUTLIVING or (on_a5 and _meets_other_cores(op)):
            raise LeftAlone(f"the {mention(op)} may use tiles that it does not name")
        elif isinstance(op, pto.DeclareGlobalOp):
            raise LeftAlone(f"the {mention(op)} gets its address at run time")
        elif _rebinds(op) or _passes_tiles(op):
            raise LeftAlone(f"the {mention(op)} gives a tile its address at run time")
    return any(isinstance(op, pto.AllocOp) for op in ops)


def _meets_other_cores(op: Operation) -> bool:
    return isinstance(op, pto.SignalOp) or op.name == "pto.syncall"


def _rebinds(op: Operation) -> bool:
    if isinstance(op, pto.PopOp):
        return any(isinstance(operand.type, TileType) for operand in op.operands)
    return isinstance(op, pto.AssignOp | pto.DeclareTileOp)


def _passes_tiles(op: Operation) -> bool:
    return not isinstance(op, pto.PtoOp) and any(isinstance(v.type, TileType | MultiTileType) for v in op.operands)
