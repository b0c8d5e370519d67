"""Questions that any pass asks of any op or value."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from typing import Any

from xdsl.dialects import arith, func
from xdsl.dialects.builtin import IndexType, IntegerAttr, ModuleOp, StringAttr, i64
from xdsl.ir import Operation, OpResult, SSAValue

from ptopass.diagnostics import error_at
from ptopass.dialects.integers import fold, is_foldable
from ptopass.dialects.pto.attributes import KernelKindAttr
from ptopass.dialects.pto.definition import PtoOp
from ptopass.dialects.pto.effects import Effects, Remote, Role, somewhere_in
from ptopass.dialects.pto.tiles import BLOCK_BYTES, TileType
from ptopass.dialects.pto.types import MemoryType
from ptopass.dialects.xdsl_internals import hint_of, operands_of, ops_of, set_hint, users_of
from ptopass.target import PIPES, Arch, Core, Pipe, Space, pipes_of

ARCH = "pto.target_arch"
KERNEL_KIND = "pto.kernel_kind"
SCHEDULING_MODE = "pto.sched_mode"
TAIL_HINT = "pto.auto_sync_tail_hint"
TAILS = {"default": False, "barrier-all": False, "mte3-to-s-event0": True, "setwait-mte3-to-s-event0": True}
"""Its values, in which `_` may stand for `-`, and whether each asks for less than a barrier on every pipe."""
SAME_TENSORS = "pto.same_tensors"
"""Marks the branch whose first arm is the kernel as written, for callers that pass one tensor as two arguments."""
MAX_NESTING = 100
"""Of regions, and in text of all brackets. It bounds the recursion of every pass."""
ARCH_NAMES = {"a2": Arch.A3, "a3": Arch.A3, "a2a3": Arch.A3, "a5": Arch.A5}
_SECTIONS = {"pto.section.cube": Core.CUBE, "pto.section.vector": Core.VECTOR}
_ENTRY_MARKS = ("pto.entry", "pto.kernel", "pto.aicore", "hacc.entry")


def arch_of(op: Operation) -> Arch:
    """The chip of a module, or of the outermost module around an op; A3 unless it says otherwise."""
    arch, around = Arch.A3, op
    while True:
        if isinstance(name := around.attributes.get(ARCH), StringAttr):
            arch = ARCH_NAMES.get(name.data.lower(), arch)
        if (parent := around.parent_op()) is None:
            return arch
        around = parent


def core_named_by(op: Operation) -> Core | None:
    """The core that a section, function or module itself is for."""
    kind = op.attributes.get(KERNEL_KIND)
    if kind is None:
        return _SECTIONS.get(op.name)
    if not isinstance(kind, KernelKindAttr):
        raise error_at(op, f"{KERNEL_KIND} must be #pto.kernel_kind<cube> or #pto.kernel_kind<vector>")
    return Core(kind.data)


def core_of(op: Operation) -> Core | None:
    """The core of the section, function or module that is or holds the op.

    None where none says. After `legalise`, that is only so in code without tiles and around sections.
    """
    around: Operation | None = op
    while around is not None:
        if core := core_named_by(around):
            return core
        around = around.parent_op()
    return None


def ops_in(outer: Operation) -> list[Operation]:
    """The ops inside one, in the order of the text. It is several times quicker than `walk`."""
    found: list[Operation] = []
    for region in outer.regions:
        block = region.first_block
        while block is not None:
            for op in ops_of(block):
                found.append(op)
                if op.regions:
                    found += ops_in(op)
            block = block.next_block
    return found


def cores_used_by(ops: Iterable[PtoOp]) -> set[Core]:
    """The cores that the ops cannot do without, by their definitions, flags and tiles."""
    cores: set[Core] = set()
    for op in ops:
        if op.definition.core:
            cores.add(op.definition.core)
        spaces = {value.type.space for value in operands_of(op) if isinstance(value.type, TileType)}
        if op.definition.pipe is not None and spaces:
            # A copy between the cores runs where its source is.
            source = op.type_of("src") if len(spaces) > 1 else None
            space = source.space if isinstance(source, TileType) else min(spaces)
            cores.add(Core.VECTOR if space is Space.VEC else Core.CUBE)
    return cores


def function_of(op: Operation) -> func.FuncOp | None:
    around: Operation | None = op
    while around is not None and type(around) is not func.FuncOp:
        around = around.parent_op()
    return around


def functions_of(module: Operation) -> list[func.FuncOp]:
    """The module's functions, with those of modules inside it."""
    found: list[func.FuncOp] = []
    for op in module.regions[0].ops:
        found += [op] if isinstance(op, func.FuncOp) else functions_of(op) if isinstance(op, ModuleOp) else []
    return found


def find_function(user: Operation, name: str) -> func.FuncOp | None:
    """The definition in the nearest module around `user` that has exactly one, or else a declaration.

    A frontend that specialises a function may keep its plain name in `pto.ptodsl.logical_name`.
    """
    declared = None
    around = user.parent_op()
    while around is not None:
        functions = functions_of(around) if isinstance(around, ModuleOp) else []
        for key in ("sym_name", "pto.ptodsl.logical_name"):
            named = [f for f in functions if getattr(f.get_attr_or_prop(key), "data", None) == name]
            defined = [function for function in named if function.body.blocks]
            if len(defined) == 1:
                return defined[0]
            declared = declared or next((function for function in named if function not in defined), None)
        around = around.parent_op()
    return declared


def callee_of(call: func.CallOp) -> func.FuncOp | None:
    return find_function(call, call.callee.root_reference.data)


def callees_first(module: Operation) -> list[func.FuncOp]:
    """The module's functions, each after those that it calls."""
    functions = functions_of(module)
    calls = {f: {callee_of(op): op for op in ops_in(f) if type(op) is func.CallOp} for f in functions}
    position = {function: index for index, function in enumerate(functions)}
    if all(position.get(callee, -1) < position[f] for f in functions for callee in calls[f] if callee):
        return functions
    try:
        return [function for function in TopologicalSorter(calls).static_order() if function is not None]
    except CycleError as error:
        callee, caller = error.args[1][:2]
        raise error_at(
            calls[caller][callee], f"@{callee.sym_name.data} is recursive, which a kernel cannot be"
        ) from None


def omitted_scratch(op: PtoOp, arch: Arch) -> TileType | None:
    """The type of the scratch tile that the op takes and the input leaves out, if there is one."""
    scratch = op.definition.scratch
    return scratch(op, arch) if scratch and op.operand("tmp") is None else None


def lacks_scratch(op: PtoOp, arch: Arch) -> bool:
    """Whether the input leaves out a scratch tile that the op really uses and cannot do without."""
    type = None if op.definition.scratch_is_optional else omitted_scratch(op, arch)
    return type is not None and (arch is Arch.A3 or type.nbytes > BLOCK_BYTES)


def is_entry(function: func.FuncOp) -> bool:
    """Whether the host launches it."""
    return any(mark in function.attributes for mark in _ENTRY_MARKS)


def tail_of(function: func.FuncOp) -> str:
    return str(getattr(function.attributes.get(TAIL_HINT), "data", "default")).lower().replace("_", "-")


def is_private(function: func.FuncOp) -> bool:
    return function.sym_visibility is not None and function.sym_visibility.data == "private"


def constant_of(value: SSAValue | None) -> int | None:
    """The value of an integer `arith.constant`; `true` is 1."""
    if type(value) is OpResult and type(value.op) is arith.ConstantOp:
        attribute: Any = value.op.properties["value"]
        if type(attribute) is IntegerAttr:
            number: int = attribute.value.data
            return 1 if number == -1 and getattr(attribute.type, "bitwidth", 0) == 1 else number
    return None


def folded_value_of(value: SSAValue | None, depth: int = 6) -> int | None:
    """The value of a constant, or of a few integer ops on constants."""
    if (known := constant_of(value)) is not None or type(value) is not OpResult or not depth:
        return known
    if not is_foldable(op := value.op):
        return None
    numbers = []
    for operand in operands_of(op):
        if (number := folded_value_of(operand, depth - 1)) is None:
            return None
        numbers.append(number)
    try:
        return fold(op, numbers)
    except ArithmeticError:
        return None


def layout_of_scales(whole: SSAValue[Any]) -> str:
    """MX scales whose view states no layout are stored in the boxes that they are loaded into (a5/TLoad.hpp)."""
    views = [whole] if whole.type.dtype == "f8E8M0" else []
    for view in views:
        for user in users_of(view):
            views += user.results if user.name == "pto.partition_view" else ()
            if user.name != "pto.tload" or "layout" in user.properties:
                continue
            for tile in user.operand_types:
                if isinstance(tile, TileType) and (tile.layout == "NN" or (tile.layout == "ZZ" and tile.rows > 1)):
                    return "mx_a_zz" if tile.layout == "ZZ" else "mx_b_nn"
    return ""


def name_of(value: SSAValue) -> str:
    """The value's name in the input, without `%`; empty if it has none."""
    return (hint_of(value) or "").removeprefix("$")


def set_name(value: SSAValue, name: str) -> None:
    """Names a value with letters, digits and `_$.-`. Names need not be unique: printing makes them so."""
    set_hint(value, f"${name}" if name[:1].isdigit() else name or None)  # xDSL's hints cannot start with a digit


def is_pure(op: Operation) -> bool:
    """Whether the op may be removed when unused, and moved as far as its operands allow.

    A division may be moved out of a branch or loop only if its divisor is known not to be 0.
    """
    if isinstance(op, PtoOp):
        return op.definition.pure
    return op.name.startswith(("arith.", "math.", "builtin.unrealized"))


def effects_of(op: Operation, arch: Arch) -> Effects | None:
    """None for an op that touches no memory: flags, barriers, descriptors, scalars and control flow."""
    if isinstance(op, PtoOp):
        return op.definition.effects(op, arch)
    return _call_effects(op, arch) if type(op) is func.CallOp else None


def makes_pointer(op: Operation) -> bool:
    """Whether it turns an integer into a pointer, which may then lead anywhere."""
    return op.name in ("pto.inttoptr", "pto.castptr") and not isinstance(op.operands[0].type, MemoryType)


def pointers_at(op: Operation) -> list[SSAValue]:
    """What leads to global memory there: the function's arguments, and the pointers made from integers so far."""
    found: list[SSAValue] = []
    while not isinstance(op, func.FuncOp) and (around := op.prev_op or op.parent_op()) is not None:
        op = around
        found += op.results if makes_pointer(op) else ()
    arguments = op.body.block.args if isinstance(op, func.FuncOp) else ()
    return [value for value in (*arguments, *found) if getattr(value.type, "space", None) is Space.GM]


def _reached_by(callee: func.FuncOp | None) -> list[Operation] | None:
    """The ops of a function and of all that it calls; None if some of that code is elsewhere."""
    ops: list[Operation] = []
    pending, seen = [callee], {callee}
    while pending:
        if (function := pending.pop()) is None or not function.body.blocks:
            return None
        inside = ops_in(function)
        ops += inside
        pending += (new := {callee_of(op) for op in inside if type(op) is func.CallOp} - seen)
        seen |= new
    return ops


def _call_effects(call: func.CallOp, arch: Arch) -> Effects:
    """A callee that works on the scalar pipe alone is a scalar op; any other may do anything to what it can reach.

    That is all of global memory if it makes pointers, or if it is unknown and is given what may be or hold an address.
    """
    memory = [value for value in call.operands if isinstance(value.type, MemoryType)]
    callee = callee_of(call)
    inside = _reached_by(callee)
    if inside is None:
        anywhere = any(isinstance(v.type, MemoryType) or v.type in (i64, IndexType()) for v in call.operands)
    else:
        anywhere = any(map(makes_pointer, inside))
    memory = list(dict.fromkeys(memory + pointers_at(call) if anywhere else memory))
    inner = [e for op in inside or () if isinstance(op, PtoOp) and (e := op.definition.effects(op, arch))]
    writes = inside is None or any(access.role.writes for effects in inner for access in effects.accesses)
    accesses = tuple(somewhere_in(value, Role.UPDATE if writes else Role.READ) for value in memory)
    cached = bool(memory) and (inside is None or any(effects.cached for effects in inner))
    if not memory if inside is None else all(effects.starts == (Pipe.S,) and not effects.remote for effects in inner):
        remote = Remote.ORDERED if inside is None else Remote.NONE
        return Effects((Pipe.S,), (Pipe.S,), accesses, cached=cached, remote=remote)
    core = core_of(call) or (callee and core_of(callee))
    pipes = tuple(sorted(pipes_of(core))) if core else PIPES
    scratch = arch is Arch.A3 and core is not Core.CUBE
    return Effects(pipes, pipes, accesses, library_scratch=scratch, cached=cached, remote=~Remote.NONE)
