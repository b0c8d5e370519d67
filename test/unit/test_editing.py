"""The quick ways of making and copying ops keep xDSL's invariants, and no pass is handed a tree that is out of date."""

import pytest
from sketch import kernel
from xdsl.dialects import func

from ptopass import parse, pipeline, print_ir
from ptopass.analysis.program import Program, Programs
from ptopass.dialects import pto
from ptopass.passes.editing import copy_of, erase, move_before

TEXT = kernel("""
tile %a: V @ 0
tile %b: V @ 2048
load %in0 %a
scf.for %i = %c0 to %n step %c1 {
  tadd %a %a %b
}
store %b %out0""")


def uses_in(outer):
    values = [value for op in outer.walk() for value in op.results]
    values += [value for op in outer.walk() for region in op.regions for block in region.blocks for value in block.args]
    return [[(use.operation.name, use.index) for use in value.uses] for value in values]


def test_a_copy_is_what_xdsl_would_clone():
    module = parse(TEXT)
    copy = copy_of(module, {})
    copy.verify()
    assert copy.is_structurally_equivalent(module) and print_ir(copy) == print_ir(module)
    assert [*map(sorted, uses_in(copy))] == [*map(sorted, uses_in(module.clone()))]
    assert [op.name for op in copy.walk(reverse=True)] == [op.name for op in module.walk(reverse=True)]


def test_xdsl_can_take_the_uses_of_a_parsed_op_away():
    (function,) = pto.functions_of(parse(TEXT))
    for op in pto.ops_in(function):
        op.operands = []
    assert not any(uses_in(function))


EDITS = {
    "none": lambda load, store: None,
    "an operand": lambda load, store: store.set_operand("src", load.dst),
    "a property": lambda load, store: store.set_option("atomicType", "atomic_add"),
    "the order": lambda load, store: move_before(store, load),
    "an op less": lambda load, store: erase(store),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_tree_is_handed_on_only_if_nothing_has_changed(edit):
    module = pipeline.load(TEXT)
    named = {op.name: op for op in module.walk()}
    programs, program = Programs(module), Program(named[func.FuncOp.name])
    programs.keep(program)
    EDITS[edit](named["pto.tload"], named["pto.tstore"])
    programs.drop_if_changed()
    assert (programs.take(program.function, program.core) is program) == (edit == "none")
