"""Makes each conv tile a plain one, and tells the ops that use it what its type and its allocation said.

%x = pto.alloc_tile {config = C} : !pto.conv_tile_buf<mat, 1x2x8x8x16xf16, layout=L>
pto.tload ins(%view) outs(%x)

%x = pto.alloc_tile : !pto.tile_buf<mat, 128x16xf16>
pto.tload.conv ins(%view) outs(%x) {shape = [1, 2, 8, 8, 16], conv_layout = L, config = C}
"""

from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ptopass.diagnostics import error_at
from ptopass.dialects import pto
from ptopass.dialects.pto.attributes import ConvLayoutAttr
from ptopass.dialects.pto.definition import SEGMENTS
from ptopass.dialects.pto.ops.convolution import ConvolutionOp
from ptopass.dialects.pto.tiles import ConvTileType
from ptopass.dialects.xdsl_internals import users_of

_TAKE_CONV_VIEWS = ("pto.partition_view", "pto.tload.conv", "pto.get_tensor_view_dim", "pto.get_tensor_view_stride")


def flatten_conv_tiles(module: Operation) -> None:
    for op in pto.ops_in(module):
        if isinstance(op, pto.AllocTileOp) and op.results and isinstance(type := op.result.type, ConvTileType):
            config = op.attributes.pop("config", None)
            for user in dict.fromkeys(users_of(op.result)):
                _describe(user, op.result, type, config)
            name = pto.name_of(op.result)
            pto.set_name(Rewriter.replace_value_with_new_type(op.result, type.plain), name)
    for op in pto.ops_in(module):
        arguments = [argument for region in op.regions for block in region.blocks for argument in block.args]
        if any(isinstance(value.type, ConvTileType) for value in (*op.results, *arguments)):
            raise error_at(op, "a conv tile must come straight from pto.alloc_tile, which gives its config")
        for type in op.operand_types if op.name not in _TAKE_CONV_VIEWS else ():
            if isinstance(type, pto.ViewType) and type.layout in ConvLayoutAttr.cases:
                raise error_at(op, f"a view laid out {type.layout} can only be cut, and loaded into a conv tile")


def _describe(user: Operation, tile: SSAValue, type: ConvTileType, config: Attribute | None) -> None:
    role = "dst" if user.name == "pto.tload" else "src"
    takes_it = isinstance(user, ConvolutionOp) or user.name in ("pto.tload", "pto.textract")
    if not (takes_it and isinstance(user, pto.PtoOp) and user.operand(role) is tile):
        raise error_at(user, f"{user.name} cannot take a conv tile here")
    if not isinstance(user, ConvolutionOp):
        kind = pto.OPS[f"{user.name}.conv"]
        if len(user.operands) != len(kind.definition.operands):
            raise error_at(user, f"{user.name} takes no optional operand with a conv tile")
        plain, user = user, kind.build(**{each.name: user.operand(each.name) for each in kind.definition.operands})
        user.attributes = plain.attributes | {key: value for key, value in plain.properties.items() if key != SEGMENTS}
        user.location = plain.location
        Rewriter.replace_op(plain, user)
    user.set_option("shape", type.shape)
    user.set_option("conv_layout", type.layout)
    if config is not None:
        user.set_option("config", config)
