"""What the analysis believes about an integer holds on every iteration, wraps and all."""

from itertools import combinations
from random import Random

import pytest
from integer_programs import MAX_ITERATIONS, arguments, draw, run
from xdsl.dialects import func, scf
from xdsl.ir import Operation

from ptopass.analysis.addresses import Addresses
from ptopass.dialects import pto
from ptopass.dialects.integers import MAX_TRIP_COUNT, fold, is_foldable
from ptopass.syntax import parse


def analysed(text):
    module = parse(text)
    function, loop = (next(op for op in module.walk() if isinstance(op, kind)) for kind in (func.FuncOp, scf.ForOp))
    return function, loop, Addresses(function)


def evaluate(form, atoms):
    """None if an atom's value is not known."""
    total = form.constant
    for atom, coefficient in form.terms:
        value = atoms.get(atom)
        if atom.table and all(digit in atoms for digit in atom.digits):
            value = atom.at(atoms)
        elif atom.quotient and (dividend := evaluate(atom.quotient[0], atoms)) is not None:
            value = dividend // atom.quotient[1]
        elif atom.congruent and not atom.if_not_negative and (plain := evaluate(atom.congruent[0], atoms)) is not None:
            value = (plain - atom.low) % atom.congruent[1] + atom.low
        if value is None:
            return None
        total += coefficient * value
    return total


@pytest.mark.parametrize("first_seed", range(0, 200, 100))
def test_forms_ranges_and_trip_counts_hold(first_seed):
    evaluated = 0
    for seed in range(first_seed, first_seed + 100):
        text = draw(random := Random(seed))
        function, loop, scalars = analysed(text)
        iterations, after, trip_count = run(function, arguments(random))
        least, most = scalars.trip_count(loop)
        if trip_count >= MAX_TRIP_COUNT:
            continue
        assert least <= trip_count <= most, text
        assert trip_count <= scalars.iterations(loop).high + 1, text
        if trip_count <= MAX_ITERATIONS:
            assert scalars.of(loop.results[0]).low <= after[loop.results[0]] <= scalars.of(loop.results[0]).high, text
        for count in {0, 1, len(iterations) // 2, len(iterations) - 1} & set(range(len(iterations))):
            values = iterations[count]
            forms = {scalars.of(value): real for value, real in values.items()}
            atoms = {form.terms[0][0]: real for form, real in forms.items() if is_one_atom(form)}
            atoms[scalars.iterations(loop).terms[0][0]] = count
            for value, real in values.items():
                form = scalars.of(value)
                assert form.low <= real <= form.high, (text, pto.name_of(value))
                assert evaluate(form, atoms) in (real, None), (text, pto.name_of(value))
                evaluated += bool(form.terms) and evaluate(form, atoms) is not None
                if abs(real) < 1 << 48:
                    assert evaluate(scalars.offset(value), atoms) in (real, None), (text, pto.name_of(value))
                if isinstance(op := value.owner, Operation) and is_foldable(op):
                    assert fold(op, [values[operand] for operand in op.operands]) == real
            for (a, real_a), (b, real_b) in combinations([each for each in forms.items() if each[0].terms], 2):
                assert real_a >= real_b or not a.plus(b, -1).never_negative(), text
                assert real_b >= real_a or not b.plus(a, -1).never_negative(), text
    assert evaluated > 1000


def is_one_atom(form):
    return not form.constant and [coefficient for _, coefficient in form.terms] == [1]


def last_value(body):
    constants = "\n".join(f"%c{n} = arith.constant {n} : index\n%w{n} = arith.constant {n} : i32" for n in range(5))
    loop = f"scf.for %i = %c0 to %n step %c1 {{\n%j = arith.index_cast %i : index to i32\n{body}\n}}"
    _, loop, scalars = analysed(f"func.func @k(%n: index, %m: i32) {{\n{constants}\n{loop}\nreturn\n}}")
    return scalars, loop.body.block.last_op.prev_op.results[0]


@pytest.mark.parametrize(
    ("body", "form"),
    [
        ("%a = arith.index_cast %m : i32 to index\n%b = arith.muli %a, %c4 : index", "4*%m"),
        ("%a = arith.remui %i, %c3 : index", "[0, 1, 2][iterations(%i) mod 3]"),
        ("%a = arith.muli %j, %w3 : i32\n%b = arith.remui %a, %w4 : i32", "[0, 3, 2, 1][iterations(%i) mod 4]"),
        ("%a = arith.remui %j, %w3 : i32", "[0, 1, 2][%j mod 3]"),
        ("%a = arith.addi %n, %i : index\n%b = arith.subi %a, %n : index", "iterations(%i)"),
    ],
)
def test_what_cannot_wrap_or_does_not_mind_stays_exact(body, form):
    scalars, value = last_value(body)
    assert str(scalars.of(value)) == form


def test_an_offset_into_memory_has_not_wrapped():
    scalars, value = last_value("%a = arith.addi %n, %i : index")
    assert str(scalars.of(value)) == "%a"
    assert str(scalars.offset(value)) == "%n + iterations(%i)"
