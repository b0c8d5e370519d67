"""What loads, stores and copies share: rules by route and element, and the options of leaving the accumulator."""

from typing import Any

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import ReluAttr, enum
from ptopass.dialects.pto.definition import Option, Rule
from ptopass.dialects.pto.rules import A3, A5, ALL_NUMBERS, FP8, LOW_PRECISION

PHASE = Option("stPhase", enum("st_phase", "unspecified partial final", "STPhase::"), "unspecified")
RELU = Option("reluPreMode", ReluAttr, "no_relu")
QUANTISERS = "fp?:some preQuantScalar?:scalar"
QUANTISED = {
    A3: {"f32": "i8", "i32": "i8 i16 f16"},
    A5: {"f32": f"i8 f16 bf16 f32 hif8 {FP8}", "i32": "i8 f16 bf16"},
}


def is_quantised(op: Any) -> bool:
    return op.fp is not None or op.preQuantScalar is not None


def comes_from(space: str) -> r.Test:
    return lambda op: op.src.space == space


def between(source: str, destination: str, *rules: Rule) -> Rule:
    def test(op: Any) -> bool:
        return op.src.space in source.split() and op.dst.space in destination.split()

    return r.when(f"from {'/'.join(source.split())} to {'/'.join(destination.split())}", test, *rules)


def loadable(names: str) -> Rule:
    return r.elements(names, f"{ALL_NUMBERS} i64", LOW_PRECISION)


def fixpipe_rules() -> list[Rule]:
    return [
        r.elements("preQuantScalar", "i64"),
        r.needs("at most one of fp and preQuantScalar", lambda op: op.fp is None or op.preQuantScalar is None),
        r.when(
            "with fp, preQuantScalar or a relu",
            lambda op: is_quantised(op) or op.option("reluPreMode") != "no_relu",
            *(r.in_space("src", "acc"), r.in_space("fp", "scaling"), r.elements("src", "i32 f32")),
        ),
        r.on(A3, r.full_precision("fp")),
    ]
