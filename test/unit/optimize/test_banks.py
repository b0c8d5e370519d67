"""On A3, the operands of long two-source ops are placed free of bank conflicts."""

import pytest
from sketch import kernel
from steps import addresses

import ptopass
from ptopass.target.costs import in_different_banks

CHAIN = """tile %a: V\ntile %b: V\ntile %c: V\ntile %d: V
    load %in0 %a\nload %in8 %b\ntadd %a %b %c\ntmul %c %a %d\nstore %d %out0"""


@pytest.mark.parametrize("optimize", [0, 2])
def test_each_op_of_a_chain_reads_and_writes_in_one_cycle(optimize):
    module = ptopass.parse(ptopass.compile(kernel(CHAIN), level=2, optimize=optimize).ir)
    for op in (op for op in module.walk() if op.name in ("pto.tadd", "pto.tmul")):
        first, second, result = (ptopass.dialects.pto.constant_of(tile.owner.addr) for tile in op.operands)
        assert in_different_banks(result, first, second)


def test_on_a5_tiles_lie_side_by_side():
    module = ptopass.parse(ptopass.compile(kernel(CHAIN, arch="a5"), level=2).ir)
    assert addresses(module, "pto.tadd") == [0, 2048, 4096]
