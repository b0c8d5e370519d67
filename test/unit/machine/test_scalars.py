import pytest

from ptopass.machine.scalars import constant_value, function_for
from ptopass.syntax import parse


@pytest.mark.parametrize(
    ("op", "left", "right", "type", "expected"),
    [
        ("divsi", -7, 2, "index", -3),
        ("remsi", -7, 2, "index", -1),
        ("remui", -1, 10, "i8", 5),
        ("addi", 127, 1, "i8", -128),
        ("muli", 65536, 65536, "i32", 0),
        ("shrui", -128, 7, "i8", 1),
        ("shrsi", -128, 7, "i8", -1),
        ("minui", -1, 3, "i32", 3),
        ("cmpi ult,", -1, 3, "i32", False),
        ("cmpi slt,", -1, 3, "i32", True),
        ("cmpf ole,", 1.0, 1.5, "f32", True),
    ],
)
def test_arithmetic_is_the_chips(op, left, right, type, expected):
    module = parse(f"""func.func @f() {{
      %a = arith.constant {left} : {type}
      %b = arith.constant {right} : {type}
      %c = arith.{op} %a, %b : {type}
      return
    }}""")
    a, b, c = (each for each in module.walk() if each.name.startswith("arith."))
    assert function_for(c)(constant_value(a), constant_value(b)) == expected
