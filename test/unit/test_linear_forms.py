"""What the analysis believes about an integer holds on every trip."""

import operator
from random import Random

import pytest

from ptopass import pipeline
from ptopass.analysis.scalars import Scalars
from ptopass.dialects import pto

TRIPS = 24


def truncating(a, b):
    return abs(a) // b * (1 if a >= 0 else -1)


OF_TWO = {"addi": operator.add, "subi": operator.sub, "maxsi": max, "minsi": min}
BY_CONSTANT = {
    "muli": operator.mul,
    "divsi": truncating,
    "remsi": lambda a, b: a - b * truncating(a, b),
    "andi": operator.and_,
    "shli": operator.lshift,
    "shrsi": operator.rshift,
}


def draw(random):
    """A loop of integer ops, and each value on each trip."""
    first, step = random.randint(-4, 4), random.randint(1, 3)
    values = {f"%c{n}": [n] * TRIPS for n in range(1, 9)}
    values["%i"] = [first + step * trip for trip in range(TRIPS)]
    lines = []
    for number in range(6):
        name = random.choice([*OF_TWO, *BY_CONSTANT])
        a = random.choice(list(values)[8:])
        b = random.choice(list(values) if name in OF_TWO else list(values)[:8])
        values[f"%v{number}"] = list(map((OF_TWO | BY_CONSTANT)[name], values[a], values[b]))
        lines.append(f"%v{number} = arith.{name} {a}, {b} : index")
    constants = {"first": first, "end": first + step * TRIPS} | {f"c{n}": n for n in range(1, 9)}
    text = [f"%{name} = arith.constant {value} : index" for name, value in constants.items()]
    text = ["func.func @k() {", *text, f"scf.for %i = %first to %end step %c{step} {{", *lines, "}", "return", "}"]
    return "\n".join(text), values


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_bounds_and_differences_hold(first_seed):
    for seed in range(first_seed, first_seed + 100):
        text, values = draw(Random(seed))
        scalars = Scalars()
        results = [result for op in pto.ops_in(pipeline.read(text)) for result in op.results]
        forms = [(scalars.of(result), values.get(f"%{pto.name_of(result)}")) for result in results]
        forms = [(form, real) for form, real in forms if real]
        assert len(forms) == 14
        for form, real in forms:
            for other, other_real in forms:
                gap, real_gaps = form.plus(other, -1), list(map(operator.sub, real, other_real))
                assert gap.low <= min(real_gaps), text
                assert max(real_gaps) <= gap.high, text
