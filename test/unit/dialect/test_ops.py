"""Every op's definition, through the parser, printer, verifier, effects and emitter."""

import re
from pathlib import Path

import pytest
from op_samples import SAMPLES, samples
from xdsl.context import Context
from xdsl.dialects import arith, builtin, func
from xdsl.parser import Parser
from xdsl.traits import Pure
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

import ptopass
from ptopass.dialects import pto
from ptopass.dialects.pto import Part, Role
from ptopass.passes.legalise import Legalise
from ptopass.passes.verify import Verify
from ptopass.syntax import parse, print_ir
from ptopass.target import Pipe

TEST = Path(__file__).parents[2]
F, W, COLUMN = "f32:16x64", "i32:16x64", "f32:16x1:DN"
V, S = Pipe.V, Pipe.S


def legalised(text):
    module = parse(text)
    for each in (Verify(), Legalise(), Verify()):
        each.apply(Context(), module)
    return module


def effects(text):
    """Of the sample's last op."""
    (sample,) = samples(text)
    module = legalised(sample.text())
    return pto.effects_of(pto.ops_in(module)[-2], pto.arch_of(module))


def touched(effects):
    return [(pto.name_of(access.value), access.role) for access in effects.accesses]


def test_every_op_is_tested():
    in_files = {name for path in (TEST / "lit").rglob("*.pto") for name in re.findall(r"pto\.[\w.]+", path.read_text())}
    assert set(pto.OPS) - {f"pto.{sample.name}" for sample in SAMPLES} - in_files == set()


@pytest.mark.parametrize("sample", SAMPLES, ids=str)
def test_sample(sample):
    generic = parse(sample.text())
    custom = print_ir(generic)
    assert '"pto.' not in custom
    assert parse(custom).is_structurally_equivalent(generic)
    assert generic.clone().is_structurally_equivalent(generic)

    module = legalised(custom)
    cpp = ptopass.compile(custom).cpp
    for op in pto.ops_in(module):
        if (found := pto.effects_of(op, pto.arch_of(module))) is None:
            continue
        # Nothing that the call names goes unsynchronised, but for A5's placeholders.
        memory = {value for value in op.operands if isinstance(value.type, pto.MemoryType)}
        missed = memory - {access.value for access in found.accesses}
        assert missed <= ({op.operand("tmp")} if sample.arch == "a5" else set())
        assert all(re.search(rf"\b{pto.name_of(value).replace('.', '_')}(_view)?\b", cpp) for value in memory)


@pytest.mark.parametrize(
    ("text", "starts", "ends"),
    [
        (f"a3 tdivs src={W} scalar=i32 dst={W}", (V,), (V,)),
        (f"a5 tdivs src={W} scalar=i32 dst={W}", (V,), (V, S)),
        (f"a5 tdivs src={F} scalar=f32 dst={F}", (V,), (V,)),
        (f"a3 tconcat src0=f32:16x32:ND:16x30 src1=f32:16x32 dst={F}", (V,), (V, S)),
        (f"a3 tconcat src0=f32:16x32 src1=f32:16x32 dst={F}", (V,), (V,)),
        ("a5 tci start=i32 dst=i32:1x64", (S,), (S,)),
        ("a3 tci start=i32 dst=i32:1x64", (S,), (S,)),
        ("a3 tci start=i32 tmp=f32:1x192 dst=i32:1x64", (V,), (V,)),
        ("a3 texpands scalar=f16 dst=mat:f16:16x64", (Pipe.MTE2,), (Pipe.MTE2,)),
        ("a5 tmov src=f16:16x64 dst=mat:f16:16x64:ND", (Pipe.MTE3,), (Pipe.MTE3,)),
        ("a3 tmov src=mat:ui64:1x32:ND dst=scaling:ui64:1x32", (Pipe.FIX,), (Pipe.FIX,)),
        ("a5 tmov src=mat:!pto.f8E8M0:16x2:ZZ dst=scaling:!pto.f8E8M0:16x2:ZZ", (Pipe.MTE1,), (Pipe.MTE1,)),
        ("a3 tstore src=acc:f32:16x64 dst=gm:f32:16x64", (Pipe.FIX,), (Pipe.FIX,)),
        (f"a3 comm.tget dst=gm:{F} src=gm:{F} ping={F}", (Pipe.MTE2, Pipe.MTE3), (Pipe.MTE2, Pipe.MTE3)),
    ],
)
def test_pipes(text, starts, ends):
    assert effects(text)[:2] == (starts, ends)


def test_scratch_is_a_placeholder_on_a5():
    used = [("dst", Role.WRITE), ("src", Role.READ)]
    assert touched(effects(f"a5 trowsum src={F} dst={COLUMN}")) == used
    assert touched(effects(f"a3 trowsum src={F} dst={COLUMN}")) == [*used, ("trowsum_tmp", Role.SCRATCH)]
    assert touched(effects(f"a5 ttrans src={F} dst=f32:64x16")) == [*used, ("ttrans_tmp", Role.SCRATCH)]


def test_library_scratch():
    assert effects(f"a3 trowexpandexpdif src0={F} src1={COLUMN} dst={F}").library_scratch
    assert not effects(f"a3 trowexpandexpdif src0={F} src1=f32:16x8 dst={F}").library_scratch
    assert not effects(f"a5 trowexpandexpdif src0={F} src1={COLUMN} dst={F}").library_scratch
    assert not effects("a3 tcvt src=f16:16x64 dst=i8:16x64").library_scratch
    assert not effects("a3 tcvt src=f16:16x64 dst=i8:16x64 {satmode = #pto<saturation_mode OFF>}").library_scratch


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (f"a3 trem src0={W} src1={W} dst={W}", ["src0", "src1"]),
        (f"a3 trem src0={F} src1={F} dst={F}", []),
        (f"a5 trem src0={W} src1={W} dst={W}", []),
        (f"a3 trems src={W} scalar=i32 dst={W}", ["src"]),
        (f"a3 tquant src={F} fp={COLUMN} dst=i8:16x64 {{quant_type = #pto<quant_type INT8_SYM>}}", ["src"]),
    ],
)
def test_sources_that_the_library_overwrites(text, names):
    assert [name for name, role in touched(effects(text)) if role is Role.UPDATE] == names


def test_accumulating_reads_and_ties_the_destination():
    found = effects("a3 tmatmul.acc acc_in=acc:f32:16x32 lhs=left:f16:16x64 rhs=right:f16:64x32 dst=acc:f32:16x32")
    assert touched(found)[0] == ("dst", Role.UPDATE)
    assert found.accumulates
    assert pto.name_of(found.tied) == "acc_in"
    assert touched(effects(f"a3 taxpy src={F} scalar=f32 dst={F}"))[0] == ("dst", Role.UPDATE)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (f"a3 tadd src0={F} src1={F} dst={F}", ["src0", "src1"]),
        (f"a3 trecip src={F} dst={F}", []),
        (f"a3 tdivs src=f32 scalar={F} dst={F}", []),
        (f"a5 tdivs src=f32 scalar={F} dst={F}", ["scalar"]),
        (f"a3 tcvt src={F} dst=f16:16x64", ["src"]),
        (f"a3 tcvt src=f16:16x64 dst={F}", []),
        (f"a5 trowexpandmul src0={F} src1={COLUMN} dst={F}", ["src0"]),
        (f"a5 trowexpandmul src0={COLUMN} src1={F} dst={F}", ["src1"]),
    ],
)
def test_in_place(text, names):
    assert [pto.name_of(value) for value in effects(text).in_place] == names


@pytest.mark.parametrize(
    ("text", "part"),
    [
        (f"a3 trowsum src={F} dst={COLUMN}", Part.VALID),
        (f"a3 tcmp src0={F} src1={F} dst=ui8:16x32", Part.NOTHING),
        (f"a3 tfillpad src={F}:ND:9x50 dst={F}:ND:16x64:padded", Part.WHOLE),
    ],
)
def test_a_write_promises_only_what_it_covers(text, part):
    assert effects(text).accesses[0].must is part


FIFO = """
!t = !pto.tile_buf<vec, 16x16xf32>
module attributes {pto.target_arch = "a5"} {
func.func @k(%ring: i32, %taken: i1) attributes {pto.kernel_kind = #pto.kernel_kind<vector>} {
  pto.aiv_initialize_pipe {dir_mask = 1, slot_size = 1024, flag_base = 0} (c2v_consumer_buf = %ring : i32)
  BODY
  return
}}
"""


@pytest.mark.parametrize(
    ("steps", "released"),
    [
        ("a - b -", [["a"], ["b"]]),
        ("a b - c - -", [["a"], ["b"], ["c"]]),
        ("a ( b - ) -", [["a", "b"], ["a", "b"]]),
    ],
)
def test_a_free_on_a5_updates_the_tile_that_it_releases(steps, released):
    words = {"-": "pto.tfree_from_aic {split = 0}", "(": "scf.if %taken {", ")": "}"}
    body = "\n".join(words.get(step, f"%{step} = pto.tpop_from_aic {{split = 0}} -> !t") for step in steps.split())
    module = legalised(FIFO.replace("BODY", body))
    frees = [pto.effects_of(op, pto.arch_of(module)) for op in module.walk() if isinstance(op, pto.FreeOp)]
    assert [touched(each) for each in frees] == [[(name, Role.UPDATE) for name in names] for names in released]
    assert {each.pipe for each in frees} == {V}


def test_xdsl_reads_and_prints_the_dialect():
    context = Context()
    for dialect in (builtin.Builtin, arith.Arith, func.Func, pto.PTO):
        context.load_dialect(dialect)
    (sample,) = samples(f"a3 tstore src={F} dst=gm:{F} {{atomicType = #pto<atomic_type atomic_add>}}")
    module = parse(sample.text())
    assert Parser(context, str(module)).parse_module().is_structurally_equivalent(module)
    assert parse(str(module)).is_structurally_equivalent(module)


def test_xdsl_cannot_merge_ops_that_make_tiles():
    for name, op in pto.OPS.items():
        if op.has_trait(Pure):
            assert "Tile" not in str(op.definition.results), name
    (sample,) = samples(f"a3 tadd src0={F} src1={F} dst={F}")
    module = parse(sample.text())
    CommonSubexpressionElimination().apply(Context(), module)
    assert len(set(pto.ops_in(module)[-2].operands)) == 3


def test_a_window_without_a_type_has_the_layout_of_its_view():
    module = parse("""func.func @k(%view: !pto.tensor_view<?xf32, #pto.layout<dn>>, %n: index) {
      %window = pto.partition_view %view, offsets = [%n], sizes = [%n] : !pto.tensor_view<?xf32, #pto.layout<dn>>
      return
    }""")
    assert pto.ops_in(module)[-2].result.type.layout == "dn"


def test_built_ir_is_verified_too():
    (sample,) = samples(f"a3 tneg src={F} dst={F}")
    module = parse(sample.text())
    *_, alloc, op, _ = pto.ops_in(module)
    op.parent.insert_op_after(op.parent.detach_op(alloc), op)
    with pytest.raises(ptopass.CompileError, match="uses %dst, which is not defined here"):
        Verify().apply(Context(), module)
