"""Values of the ops that read or write one element of a tile or of global memory."""

from ptopass.dialects.pto.values.calls import OpCall, computes
from ptopass.dialects.pto.values.formats import DTYPES, is_float, scalar
from ptopass.dialects.pto.values.memory import MatrixData
from ptopass.dialects.pto.values.storage import Patch


def get_element(data: MatrixData, offset: int) -> int | float:
    word = data.storage.read(data.address + offset * data.size, _one(data.size)).view(DTYPES[data.dtype])[0]
    return float(word) if is_float(data.dtype) else int(word)


def set_element(data: MatrixData, offset: int, value: int | float) -> None:
    data.storage.write(data.address + offset * data.size, _one(data.size), scalar(value, data.dtype))


def _one(size: int) -> Patch:
    return Patch(size, (1,), (size,), 0, 0, size)


@computes("tgetval")
def _get(call: OpCall) -> int | float:
    return get_element(call.src, call.offset)


computes("tsetval")(lambda call: set_element(call.dst, call.offset, call.val))
computes("load_scalar", "load")(lambda call: get_element(call.ptr, call.offset))
computes("store_scalar", "store")(lambda call: set_element(call.ptr, call.offset, call.value))
