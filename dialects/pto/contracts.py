"""What xDSL knows of the ops: how to verify them, and their memory effects. Both come from the definitions.

They are attached from outside, as MLIR's external models are, since the verifier builds on the ops themselves.
"""

from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.irdl import traits_def
from xdsl.traits import AlwaysSpeculatable, EffectInstance, MemoryEffect, MemoryEffectKind, NoTerminator
from xdsl.utils.exceptions import VerifyException

from ptopass.diagnostics import CompileError
from ptopass.dialects.pto.definition import OPS, PtoOp
from ptopass.dialects.pto.effects import Permit
from ptopass.dialects.pto.queries import arch_of, core_of, effects_of, is_pure
from ptopass.dialects.pto.tiles import MultiTileType, TileType
from ptopass.dialects.pto.types import ViewType
from ptopass.dialects.pto.verification import OpChecker

# No effect names an operand, because tiles alias by address and not by SSA value.
_READ, _WRITE = EffectInstance(MemoryEffectKind.READ), EffectInstance(MemoryEffectKind.WRITE)
_TILES = (TileType, MultiTileType)


class DefinedEffects(MemoryEffect):
    """xDSL drops and merges ops that only read, so all that must stay count as writing: flags and polling loads too."""

    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        if is_pure(op):
            # Two tiles made alike are still two tiles.
            made = {
                EffectInstance(MemoryEffectKind.ALLOC, tile) for tile in op.results if isinstance(tile.type, _TILES)
            }
            return made | {_READ} if any(map(_may_change, op.operands)) else made
        effects = effects_of(op, arch_of(op))
        if effects is None or effects.remote or effects.cached or effects.permits != Permit.ALL:
            return {_READ, _WRITE}
        roles = [access.role for access in effects.accesses]
        return {_READ for role in roles if role.reads} | {_WRITE for role in roles if role.writes}


def _may_change(value: SSAValue) -> bool:
    """Whether an op may give its descriptor another address or valid shape, as `tpop` does."""
    is_declared = isinstance(value, OpResult) and not is_pure(value.op)
    return isinstance(value.type, _TILES) or (is_declared and isinstance(value.type, ViewType))


def _verify(op: PtoOp) -> None:
    try:
        OpChecker(arch_of(op)).check(op, core_of(op))
    except CompileError as error:
        raise VerifyException(error.message) from error


def attach_contracts() -> None:
    effects = DefinedEffects()
    PtoOp.verify_ = _verify  # type: ignore[method-assign, assignment]
    PtoOp.traits = traits_def(effects)
    pure, section = traits_def(effects, AlwaysSpeculatable()), traits_def(effects, NoTerminator())
    for op in OPS.values():
        if op.definition.pure or op.definition.regions:
            op.traits = pure if op.definition.pure else section
