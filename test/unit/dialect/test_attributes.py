"""No attribute is dropped in silence: each value gives other C++, an error or a warning."""

import re
from contextlib import suppress

import pytest
from op_samples import SAMPLES, samples

import ptopass
from ptopass.dialects import pto

WITHOUT_CPP = {
    "cache_policy": "it only says that `offset` applies, which the samples without one cannot show",
}
"""Those that may change nothing, as in ptoas."""


def values_of(option):
    if issubclass(option.kind, pto.EnumAttr):
        return {cpp: str(option.kind(case)) for case, cpp in option.kind.cases.items()}.values()
    return {bool: ("true", "false"), int: ("0 : i32", "1 : i32")}.get(option.kind, ())


def with_attribute(sample, name, value):
    others = re.sub(rf"\b{name} = [^,}}]*(, )?", "", sample.attributes).strip("{}, ")
    return sample._replace(attributes=f"{{{name} = {value}{', ' * bool(others)}{others}}}").text()


OPTIONS = {
    (sample.name, option): None
    for sample in SAMPLES
    for option in pto.OPS[f"pto.{sample.name}"].definition.options
    if values_of(option) and option.name not in WITHOUT_CPP
}


@pytest.mark.parametrize(("name", "option"), OPTIONS, ids=lambda each: getattr(each, "name", each))
def test_each_value_is_printed_or_reported(name, option):
    alike = []
    for sample in (sample for sample in SAMPLES if sample.name == name):
        seen = {}
        for value in values_of(option):
            with suppress(ptopass.CompileError):
                result = ptopass.compile(with_attribute(sample, option.name, value))
                if not result.warnings and seen.setdefault(result.cpp, value) != value:
                    alike.append((sample.arch, sample.operands, seen[result.cpp], value))
    assert not alike


def test_an_unknown_attribute_of_the_dialect_is_refused():
    with pytest.raises(ptopass.CompileError, match="has no attribute 'l3_hint'"):
        ptopass.compile(with_attribute(SAMPLES[0], "l3_hint", "#pto.l3_hint<keep>"))


OF_PTOAS = """
aic_initialize_pipe aiv_initialize_pipe: acc_push_epilogue dir_mask id local_slot_num nosplit slot_num slot_size
assert: message
barrier: pipe
barrier_sync: op_type
comm.build_async_session: block_bytes channel_group_idx comm_block_offset queue_num sync_id
cmo.cacheinvalid: space
comm.tgather comm.tscatter comm.tbroadcast: root
fence.barrier_all: scope
get_buf_dyn rls_buf_dyn: mode op_type
get_buf rls_buf: buf_id mode op_type
import_reserved_buffer: name peer_func
initialize_l2g2l_pipe: acc_push_epilogue dir_mask flag_base local_slot_num nosplit slot_num slot_size
initialize_l2l_pipe: acc_push_epilogue dir_mask flag_base nosplit slot_num slot_size
mgather: coalesce gatherOob
mscatter: coalesce scatterAtomicOp scatterConflict scatterOob
make_tensor_view: layout
print: format
record_event wait_event: dst_op event_id src_op
reserve_buffer: autoAlloc base location name size
set_cross_block sync.set sync.wait: event_id ffts_mode pipe
set_flag_dyn wait_flag_dyn: dst_pipe src_pipe
set_flag wait_flag: dst_pipe event_id src_pipe
set_intra_block wait_cross_block wait_intra_block: event_id pipe
set_quant_scalar set_quant_vector: id
struct_get struct_set: path
subview: sizes
syncall: core_type mode
talloc tfree tpop tpush: split
talloc_to_aic talloc_to_aiv tfree_from_aic tfree_from_aiv tpop_from_aic tpop_from_aiv tpush_to_aic: id split
tpush_to_aiv: id split
tci: descending
tcmp tcmps: cmpMode
tcolexpanddiv tdiv tdivs texp tfmod tlog tpow tpows trecip trem trowexpanddiv trsqrt tsqrt: precisionType
tcolsum: isBinary
tcvt: rmode sat_mode
textract: accToVecMode reluPreMode
tfillpad: padValue
tgather: axis cmpMode maskPattern offset
tgemv.acc tgemv.bias tgemv.mx.acc tgemv.mx.bias tgemv.mx tgemv tmatmul.mx.acc tmatmul.mx.bias tmatmul.mx: accPhase
thistogram: byte
tinsert: accToVecMode reluPreMode tinsertMode
tload: cache_policy l2_hint pad_mode
tmatmul.acc tmatmul.bias tmatmul: accPhase tf32_mode
tmov: accToVecMode grpAxis reluPreMode stPhase
tmrgsort: exhausted
comm.tnotify: notifyOp
tprint: printFormat
comm.tput: atomicType
tquant.mx: grpAxis interleave quantScaleAlg quant_type storeMode
tquant: quant_type
trandom: rounds
comm.treduce: reduceOp root
tscatter: axis maskPattern
tstore: atomicType l2_hint reluPreMode stPhase
comm.ttest comm.twait: cmp
ttri: upperOrLower
"""
"""The attributes that ptoas 0.80's Python bindings give each op, but for those of convolution tiles and padding."""


def test_every_attribute_of_ptoas_is_known():
    lines = (line.split(":") for line in OF_PTOAS.strip().splitlines())
    pairs = ((op, name) for ops, names in lines for op in ops.split() for name in names.split())
    assert [(op, name) for op, name in pairs if name not in pto.OPS[f"pto.{op}"].definition.option_named] == []


def test_padding_clauses_are_read_and_warned_of():
    text = """func.func @k(%w: !pto.partition_tensor_view<16x64xf32>, %t: !pto.tile_buf<vec, 16x64xf32>, %f: f32) {
      pto.tload ins(%w : !pto.partition_tensor_view<16x64xf32>) outs(%t : !pto.tile_buf<vec, 16x64xf32>) CLAUSES
      return
    }"""
    for clauses, warns in (("pad_mode = <PadNull> init_out_buffer = false", False), ("pad_value = %f : f32", True)):
        result = ptopass.compile(text.replace("CLAUSES", clauses))
        assert "TLOAD(t, w);" in result.cpp
        assert ["has no effect" in warning.message for warning in result.warnings] == [True] * warns


def test_a_lighter_ending_is_warned_of():
    result = ptopass.compile('func.func @k() attributes {pto.auto_sync_tail_hint = "mte3_to_s_event0"} { return }')
    assert ["is ignored" in warning.message for warning in result.warnings] == [True]


def test_a_cast_saturates_only_if_it_says_so():
    """PyPTO and pto-dsl leave satmode out and expect narrowing casts to wrap; ptodsl always prints it."""
    (sample,) = samples("a3 tcvt src=f16:16x64 dst=i8:16x64")
    assert "SaturationMode::OFF" in ptopass.compile(sample.text()).cpp
    assert "SaturationMode::ON" in ptopass.compile(with_attribute(sample, "satmode", "#pto<saturation_mode ON>")).cpp
