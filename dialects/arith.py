"""The scalar ops that kernels may use, and those of them that xDSL lacks."""

from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, opt_prop_def, result_def, traits_def
from xdsl.traits import Pure


def _named(names: str) -> tuple[str, ...]:
    return tuple(f"arith.{name}" for name in names.split())


INTEGER_BINARY = _named(
    "addi subi muli divsi divui ceildivsi ceildivui floordivsi remsi remui minsi minui maxsi maxui "
    "andi ori xori shli shrsi shrui"
)
FLOAT_BINARY = _named("addf subf mulf divf remf maximumf minimumf maxnumf minnumf")
CASTS = (
    *_named("index_cast index_castui extsi extui trunci extf truncf sitofp uitofp fptosi fptoui bitcast"),
    "builtin.unrealized_conversion_cast",
)
UNARY = ("arith.negf", "math.absf", "math.absi")
SCALAR_OPS = frozenset((*INTEGER_BINARY, *FLOAT_BINARY, *CASTS, *UNARY, *_named("constant select cmpi cmpf")))


@irdl_op_definition
class IndexCastUIOp(IRDLOperation):
    """Casts between an index and an integer, extending with zeros."""

    name = "arith.index_castui"
    input = operand_def()
    result = result_def()
    traits = traits_def(Pure())


@irdl_op_definition
class RemFOp(IRDLOperation):
    """The remainder of a division of floats, with the sign of the dividend."""

    name = "arith.remf"
    lhs = operand_def()
    rhs = operand_def()
    result = result_def()
    fastmath = opt_prop_def()
    traits = traits_def(Pure())
