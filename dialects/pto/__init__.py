"""The `pto` dialect: tiles, views, and the ops on them."""

from xdsl.ir import Dialect

from ptopass.dialects.pto import ops
from ptopass.dialects.pto.attributes import (
    ENUMS,
    EnumAttr,
    EpilogueAttr,
    KernelKindAttr,
    Position,
    SegmentsAttr,
    VerbatimAttr,
)
from ptopass.dialects.pto.contracts import attach_contracts
from ptopass.dialects.pto.definition import OPS, Definition, Kind, Operand, Option, PtoOp, Rule
from ptopass.dialects.pto.effects import Access, Effects, Permit, Remote, Role
from ptopass.dialects.pto.extents import Part
from ptopass.dialects.pto.ops.fifo import (
    AllocEntryOp,
    Fifo,
    FreeOp,
    ImportBufferOp,
    InitializePipeOp,
    PopOp,
    PushOp,
    ReserveBufferOp,
    TransferOp,
    fifo_of,
    released_by,
)
from ptopass.dialects.pto.ops.fifo_rules import BOTH, C2V, V2C
from ptopass.dialects.pto.ops.inline_cpp import InlineCppOp
from ptopass.dialects.pto.ops.memory import (
    AliasOp,
    AllocMultiTileOp,
    AllocOp,
    AllocTileOp,
    AssignOp,
    BitcastOp,
    CopyDescriptorOp,
    DeclareGlobalOp,
    DeclareTileOp,
    GetValidShapeOp,
    MultiTileGetOp,
    ReinterpretOp,
    ReshapeOp,
    SetValidShapeOp,
    SubviewOp,
    physical_type_of,
)
from ptopass.dialects.pto.ops.scalars import AssertOp, GetValueOp, LoadScalarOp, SetValueOp, StoreScalarOp
from ptopass.dialects.pto.ops.sync import (
    BarrierOp,
    CacheInvalidOp,
    CubeSectionOp,
    DynamicFlagOp,
    FenceOp,
    FlagOp,
    GetBufDynOp,
    GetBufOp,
    MutexOp,
    RlsBufDynOp,
    RlsBufOp,
    SectionOp,
    SetFlagDynOp,
    SetFlagOp,
    SignalOp,
    StaticFlagOp,
    VectorSectionOp,
    WaitFlagDynOp,
    WaitFlagOp,
    is_signal_or_syncall,
)
from ptopass.dialects.pto.ops.tensor_views import AddPtrOp, MakeTensorViewOp, PartitionViewOp, PointerCastOp
from ptopass.dialects.pto.queries import (
    ARCH,
    KERNEL_KIND,
    arch_of,
    callee_of,
    callees_first,
    constant_of,
    core_of,
    effects_of,
    function_of,
    functions_of,
    is_entry,
    is_private,
    is_pure,
    lacks_scratch,
    name_of,
    omitted_scratch,
    ops_in,
    set_name,
)
from ptopass.dialects.pto.tiles import Compact, MultiTileType, Order, Pad, TileType
from ptopass.dialects.pto.type_syntax import parse_type
from ptopass.dialects.pto.types import (
    INDEX,
    SCALARS,
    EventArrayType,
    Handles,
    LocalArrayType,
    MemoryType,
    PartitionViewType,
    PointerType,
    PtoType,
    StructType,
    TensorViewType,
    ViewType,
    scalar_of,
    type_text,
)

_TYPES = [
    TileType,
    MultiTileType,
    PointerType,
    TensorViewType,
    PartitionViewType,
    LocalArrayType,
    EventArrayType,
    StructType,
]
_PLAIN_TYPES = [*Handles.ALL, *(scalar.type for scalar in SCALARS.values() if isinstance(scalar.type, PtoType))]

attach_contracts()
PTO = Dialect(
    "pto", list(OPS.values()), [*_TYPES, *map(type, _PLAIN_TYPES), *ENUMS.values(), EpilogueAttr, SegmentsAttr]
)

__all__ = [
    "ARCH", "BOTH", "C2V", "ENUMS", "INDEX", "KERNEL_KIND", "OPS", "PTO", "V2C", "Access", "AddPtrOp", "AliasOp",
    "AllocEntryOp", "AllocMultiTileOp", "AllocOp", "AllocTileOp", "AssertOp", "AssignOp", "BarrierOp", "BitcastOp",
    "CacheInvalidOp", "Compact", "CopyDescriptorOp", "CubeSectionOp", "DeclareGlobalOp", "DeclareTileOp", "Definition",
    "DynamicFlagOp", "Effects", "EnumAttr", "EpilogueAttr", "EventArrayType", "FenceOp", "Fifo", "FlagOp", "FreeOp",
    "GetBufDynOp", "GetBufOp", "GetValidShapeOp", "GetValueOp", "Handles", "ImportBufferOp", "InitializePipeOp",
    "InlineCppOp",
    "KernelKindAttr", "Kind", "LoadScalarOp", "LocalArrayType", "MakeTensorViewOp", "MemoryType", "MultiTileGetOp",
    "MultiTileType", "MutexOp", "Operand", "Option", "Order", "Pad", "Part", "PartitionViewOp", "PartitionViewType",
    "Permit", "PointerCastOp", "PointerType", "PopOp", "Position", "PtoOp", "PushOp", "ReinterpretOp", "Remote",
    "ReserveBufferOp", "ReshapeOp", "RlsBufDynOp", "RlsBufOp", "Role", "Rule", "SectionOp", "SetFlagDynOp", "SetFlagOp",
    "SetValidShapeOp", "SetValueOp", "SignalOp", "StaticFlagOp", "StoreScalarOp", "StructType", "SubviewOp",
    "TensorViewType", "TileType", "TransferOp", "VectorSectionOp", "VerbatimAttr", "ViewType", "WaitFlagDynOp",
    "WaitFlagOp", "arch_of", "callee_of", "callees_first", "constant_of", "core_of", "effects_of", "fifo_of",
    "function_of", "functions_of", "is_entry", "is_private", "is_pure", "is_signal_or_syncall", "lacks_scratch",
    "name_of", "omitted_scratch", "ops", "ops_in", "parse_type", "physical_type_of", "released_by", "scalar_of",
    "set_name", "type_text",
]  # fmt: skip
