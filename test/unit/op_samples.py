"""A valid use of each tile op and of its variants, as `.pto` text.

A sample is `chips op operand=type ... {attributes}`. A tile is `[space:]element:RxC[:layout][:valid]`, a view is
`gm:element:RxC`, a pointer `*element`, and a scalar `element` or `element=constant`.
"""

import re
from typing import NamedTuple

from ptopass.dialects import pto

_BOXES = {
    "ND": "",
    "DN": ", blayout=col_major",
    "NZ": ", blayout=col_major, slayout=row_major",
    "ZN": ", slayout=col_major",
    "ZZ": ", slayout=row_major",
    "NN": ", blayout=col_major, slayout=col_major",
}
_USUAL = {"vec": "ND", "mat": "NZ", "left": "NZ", "right": "ZN", "acc": "NZ", "bias": "ND", "scaling": "ND"}

F, H, W, SHORT, MASK = "f32:16x64", "f16:16x64", "i32:16x64", "i16:16x64", "ui8:16x32"
COLUMN, ROW, GM = "f32:16x1:DN", "f32:1x64", "gm:f32:16x64"
PRODUCT = "lhs=left:f16:{0}x64 rhs=right:f16:64x32 dst=acc:f32:16x32:NZ:{0}x32"
SCALED = (
    "lhs=left:f8E4M3FN:{0}x64 lhs_scale=scaling:!pto.f8E8M0:{0}x2:ZZ rhs=right:f8E4M3FN:64x32 "
    "rhs_scale=scaling:!pto.f8E8M0:2x32:NN dst=acc:f32:16x32:NZ:{0}x32"
)
ACC, AT = "src=acc:f32:32x32", "indexRow=index=0 indexCol=index=0"
SCALES = "fp=scaling:ui64:1x32"
MX = "dst=i8:16x64 exp=ui8:1x32 max=f32:1x32 scaling=f32:1x64:ND:1x32"
GROUP = f"ping={F} members={GM},{GM}"
SIGNAL = "signal=gm:i32:1x1"


def _each(chips, names, operands):
    return [f"{chips} {name} {operands}" for name in names.split()]


def _products(name, rows):
    variants = {"": "", ".acc": f" acc_in=acc:f32:16x32:NZ:{rows}x32", ".bias": " bias=bias:f32:1x32"}
    kinds = (("a3,a5", "", PRODUCT), ("a5", ".mx", SCALED))
    return [
        f"{chips} {name}{mx}{v} {text.format(rows)}{more}" for chips, mx, text in kinds for v, more in variants.items()
    ]


BOTH = "a3,a5"
_TEXTS = [
    *_each(BOTH, "tabs tneg trelu texp tlog tsqrt trecip trsqrt", f"src={F} dst={F}"),
    *_each(BOTH, "tadd tsub tmul tdiv tmax tmin tfmod trem tprelu", f"src0={F} src1={F} dst={F}"),
    *_each(BOTH, "tpartadd tpartmul tpartmax tpartmin", f"src0={F} src1={F} dst={F}"),
    *_each(BOTH, "tadds tsubs tmuls tdivs tmaxs tmins tfmods trems tlrelu tpows taxpy", f"src={F} scalar=f32 dst={F}"),
    *_each(BOTH, "tand tor txor tshl tshr", f"src0={SHORT} src1={SHORT} dst={SHORT}"),
    *_each(BOTH, "tands tors txors tshls tshrs", f"src={SHORT} scalar=i16 dst={SHORT}"),
    *_each(BOTH, "taddc tsubc", f"src0={F} src1={F} src2={F} dst={F}"),
    *_each(BOTH, "taddsc tsubsc", f"src0={F} scalar=f32 src1={F} dst={F}"),
    *_each(BOTH, "tpartargmax tpartargmin", f"src0={F} src1={F} src0Idx={W} src1Idx={W} dst={F} dstIdx={W}"),
    f"a3 taddrelu src0={F} src1={F} dst={F}",
    f"{BOTH} tnot src={SHORT} dst={SHORT}",
    f"{BOTH} tdivs src=f32 scalar={F} dst={F}",
    f"{BOTH} tdivs src={W} scalar=i32 dst={W}",
    f"{BOTH} tpow base={F} exp={F} dst={F}",
    f"{BOTH} tpow base={W} exp={W} dst={W}",
    f"a5 tdiv src0={F} src1={F} dst={F} {{precisionType = #pto<div_precision high_precision>}}",
    f"{BOTH} trsqrt src={F} dst={F} tmp={ROW}",
    f"{BOTH} tcmp src0={F} src1={F} dst={MASK} {{cmpMode = #pto<cmp lt>}}",
    f"{BOTH} tcmps src={F} scalar=f32 dst={MASK}",
    f"{BOTH} tsel mask={MASK} src0={F} src1={F} dst={F}",
    f"{BOTH} tpartsel mask={MASK} src0={F} src1=f32:16x128:ND:16x64 dst={F}",
    "a5 tinterleave src0=f32:8x64 src1=f32:8x64 dst0=f32:8x64 dst1=f32:8x64",
    "a5 tdeinterleave srcs=f32:8x64,f32:8x64 dsts=f32:8x64,f32:8x64",
    "a5 tdeinterleave srcs=f16:8x64 dsts=f16:8x32,f16:8x32",
    *_each(BOTH, "trowargmax trowargmin", f"src={F} dst=i32:16x1:DN dstVal={COLUMN}"),
    *_each(BOTH, "tcolargmax tcolargmin", f"src={H} dst=i16:1x64 dstVal=f16:1x64"),
    f"{BOTH} tsels mask={MASK} src={F} scalar=f32 dst={F}",
    *_each(BOTH, "trowsum trowprod trowmax trowmin", f"src={F} dst={COLUMN}"),
    *_each(BOTH, "trowargmax trowargmin", f"src={F} dst=i32:16x1:DN"),
    *_each(BOTH, "tcolsum tcolprod tcolmax tcolmin", f"src={F} dst={ROW}"),
    *_each(BOTH, "tcolargmax tcolargmin", f"src={F} dst=i32:1x64"),
    f"{BOTH} tcolsum src={F} dst={ROW} {{isBinary = true}}",
    f"{BOTH} trowexpand src=f32:16x8:ND:16x1 dst={F}",
    f"{BOTH} tcolexpand src={ROW} dst={F}",
    *(
        f"{BOTH} trowexpand{n} src0={F} src1={COLUMN} dst={F}"
        for n in ("add", "sub", "mul", "div", "max", "min", "expdif")
    ),
    *(
        f"{BOTH} tcolexpand{n} src0={F} src1={ROW} dst={F}"
        for n in ("add", "sub", "mul", "div", "max", "min", "expdif")
    ),
    f"{BOTH} trowexpandmul src0={F} src1=f32:16x8 dst={F}",
    *_products("tmatmul", 16),
    *_products("tgemv", 1),
    f"{BOTH} tmatmul {PRODUCT.format(16)} {{accPhase = #pto<acc_phase final>}}",
    "a5 tget_scale_addr src=left:f8E4M3FN:16x64 dst=scaling:!pto.f8E8M0:16x2:ZZ",
    *_each(BOTH, "tload tprefetch", f"src={GM} dst={F}"),
    f"{BOTH} tload src=gm:f16:16x64 dst=mat:f16:16x64",
    f"{BOTH} tload src={GM} dst={F} offset=i64 {{cache_policy = #pto.load_cache_policy<l2_bypass>}}",
    "a5 tmatmul lhs=left:f32:16x64 rhs=right:f32:64x32 dst=acc:f32:16x32 {tf32_mode = #pto<tf32_mode round_even>}",
    f"{BOTH} tstore src={F} dst={GM}",
    f"{BOTH} tstore src={F} dst={GM} {{atomicType = #pto<atomic_type atomic_add>}}",
    f"{BOTH} tstore {ACC} dst=gm:f16:32x32 "
    "{reluPreMode = #pto<relu_pre_mode normal_relu>, stPhase = #pto<st_phase final>}",
    f"{BOTH} tstore {ACC} dst=gm:i8:32x32 preQuantScalar=i64",
    *_each(BOTH, "tstore tstore.fp", f"{ACC} dst=gm:i8:32x32 {SCALES}"),
    f"{BOTH} tmov src={F} dst={F}",
    f"{BOTH} tmov src={COLUMN} dst={COLUMN}",
    f"{BOTH} tmov src=mat:f16:16x64 dst=left:f16:16x64",
    f"{BOTH} tmov src=mat:f32:1x32:ND dst=bias:f32:1x32",
    f"{BOTH} tmov src=mat:ui64:1x32:ND dst=scaling:ui64:1x32",
    f"{BOTH} tmov {ACC} dst=mat:f16:32x32 {{reluPreMode = #pto<relu_pre_mode normal_relu>}}",
    f"{BOTH} tmov {ACC} dst=mat:i8:32x32 preQuantScalar=i64",
    *_each(BOTH, "tmov tmov.fp", f"{ACC} dst=mat:i8:32x32 {SCALES}"),
    f"a5 tmov {ACC} dst=f32:16x32 {{accToVecMode = #pto.acc_to_vec_mode<dual_mode_split_m>}}",
    f"a5 tmov src={H} dst=mat:f16:16x64:ND",
    "a5 tmov src=ui8:16x32 dst=ui8:16x32:ZZ fp=ui8:1x128",
    f"{BOTH} textract src=mat:f16:32x64 dst=left:f16:16x64 indexRow=index=16 indexCol=index",
    f"{BOTH} textract src=mat:f16:64x64:ZN dst=right:f16:64x32 {AT}",
    f"{BOTH} textract src={F} dst=f32:8x32 {AT}",
    f"{BOTH} tinsert src=f32:8x32 dst={F} {AT}",
    *_each(BOTH, "textract tinsert", f"{ACC} dst=mat:f16:32x32 {AT}"),
    *_each(BOTH, "textract tinsert", f"{ACC} dst=mat:i8:32x32 {AT} preQuantScalar=i64"),
    *_each(BOTH, "textract tinsert", f"{ACC} dst=mat:i8:32x32 {AT} {SCALES}"),
    f"a5 tinsert src=f16:16x64:NZ dst=mat:f16:32x64 {AT} {{tinsertMode = #pto.tinsert_mode<split2>}}",
    f"{BOTH} texpands scalar=f32 dst={F}",
    f"{BOTH} texpands scalar=f16 dst=mat:f16:16x64",
    f"{BOTH} tci start=i32 dst=i32:1x64 {{descending = true}}",
    f"{BOTH} ttri diagonal=i32 dst={F} {{upperOrLower = 1 : i32}}",
    "a5 trandom key0=i32 key1=i32 counter0=i32 counter1=i32 counter2=i32 counter3=i32 dst=ui32:4x256",
    *_each(BOTH, "tfillpad tfillpad_inplace", f"src={F}:ND:9x50 dst={F}:ND:16x64:padded"),
    *_each(BOTH, "tfillpad tfillpad_expand", f"src=f32:8x32 dst={F}:ND:16x64:padded"),
    f"{BOTH} tconcat src0=f32:16x32 src1=f32:16x32 dst={F}",
    f"{BOTH} tconcat src0=f32:16x32:ND:16x30 src1=f32:16x32 dst={F}:ND:16x62",
    f"{BOTH} tconcatidx src0={F} src1={F} src0Idx=i32:16x8:ND:16x1 src1Idx=i32:16x8:ND:16x1 dst={F}",
    f"{BOTH} ttrans src={F} dst=f32:64x16",
    f"{BOTH} tgather src={F} indices={W} tmp={W} dst={F}",
    f"a5 tgather src={F} indices={W} dst={F}",
    f'{BOTH} tgather src={F} dst=f32:16x32 {{maskPattern = #pto.mask_pattern<P0101>, axis = "row"}}',
    f'{BOTH} tgather src={F} dst=f32:8x64 {{maskPattern = #pto.mask_pattern<P1010>, axis = "col"}}',
    f"{BOTH} tgather src={F} kValue=f32=3.0 tmp=ui8:16x512 dst=ui32:16x64 cdst=ui32:1x16 {{cmpMode = #pto<cmp gt>}}",
    f"{BOTH} tgatherb src={F} offsets=ui32:16x8 dst={F}",
    f"{BOTH} tgather src={F} dst=f32:16x32 {{maskPattern = #pto.mask_pattern<P0101>}}",
    f"{BOTH} tscatter src={F} indexes={W} dst={F}",
    f'{BOTH} tscatter src=f32:16x32 dst={F} {{maskPattern = #pto.mask_pattern<P0101>, axis = "row"}}',
    f"{BOTH} tsort32 src={ROW} idx=ui32:1x64 dst=f32:1x128",
    f"{BOTH} tsort32 src={ROW}:ND:1x50 idx=ui32:1x64 dst=f32:1x128",
    f"{BOTH} tmrgsort srcs=f32:1x256 blockLen=i32=64 dst=f32:1x256",
    f"{BOTH} tmrgsort srcs={ROW},{ROW} dst=f32:1x128 excuted=vector<4xi16>",
    "a5 thistogram src=ui16:32x128 idx=ui8:32x1:DN dst=ui32:32x256 {byte = 0 : i32}",
    f"{BOTH} tcvt src={F} dst={H} {{rmode = #pto<round_mode ROUND>, satmode = #pto<saturation_mode ON>}}",
    f"{BOTH} tcvt src={F} dst={SHORT} {{satmode = #pto<saturation_mode OFF>}}",
    f"{BOTH} tquant src={F} fp={COLUMN} dst=i8:16x64 {{quant_type = #pto<quant_type INT8_SYM>}}",
    f"{BOTH} tquant src={F} fp={COLUMN} offset={COLUMN} dst=ui8:16x64 {{quant_type = #pto<quant_type INT8_ASYM>}}",
    f"a5 tquant.mx src={F} {MX} {{quant_type = #pto<quant_type MXFP8>}}",
    f"{BOTH} tdequant src={SHORT} scale={COLUMN} offset={COLUMN} dst={F}",
    f"{BOTH} mgather mem={GM} idx=i32:1x16 dst={F} {{coalesce = #pto<coalesce row>}}",
    f"{BOTH} mgather mem={GM} idx={W} dst={F} {{coalesce = #pto<coalesce elem>, gatherOob = #pto<gather_oob zero>}}",
    f"{BOTH} mgather mem={GM} idx=gm:i32:1x16 dst=mat:f32:16x64 {{coalesce = #pto<coalesce row>}}",
    f"{BOTH} mscatter src={F} idx={W} mem={GM} "
    "{coalesce = #pto<coalesce elem>, scatterAtomicOp = #pto<scatter_atomic_op add>}",
    f"{BOTH} tsetval dst={F} offset=index val=f32",
    f"{BOTH} tprint src={F}",
    *_each(BOTH, "comm.tput comm.tget", f"dst={GM} src={GM} ping={F} pong={F}"),
    *_each(BOTH, "comm.tbroadcast comm.tscatter", f"src={GM} {GROUP} {{root = 1 : i32}}"),
    f"{BOTH} comm.tgather dst={GM} {GROUP} {{root = 0 : i32}}",
    f"{BOTH} comm.treduce dst={GM} acc={F} {GROUP} {{root = 0 : i32, reduceOp = #pto<reduce_op max>}}",
    f"{BOTH} comm.tnotify {SIGNAL} value=i32 {{notifyOp = #pto<notify_op set>}}",
    f"{BOTH} comm.twait {SIGNAL} cmpValue=i32 {{cmp = #pto<wait_cmp ge>}}",
]


def tile_fields(spec):
    """The space, element, shape, layout, valid shape (or nothing), and whether it is padded."""
    parts = spec.split(":")
    space = parts.pop(0) if parts[0] in (*_USUAL, "gm") else "vec"
    element, shape, layout, valid, padded = parts + [""] * (5 - len(parts))
    return space, element, shape, layout or _USUAL.get(space), valid, bool(padded)


def type_text(spec):
    if ":" not in spec:
        return spec
    space, element, shape, layout, valid, padded = tile_fields(spec)
    if space == "gm":
        return f"!pto.partition_tensor_view<{shape}x{element}>"
    fields = _BOXES[layout] + (valid and f", valid={valid}")
    fractal = 1024 if space == "acc" else 32 if "E8M0" in element else 512
    return f"!pto.tile_buf<{space}, {shape}x{element}{fields}, fractal={fractal}, pad={int(padded)}>"


class Sample(NamedTuple):
    arch: str
    name: str
    operands: dict
    attributes: str

    def __str__(self):
        return f"{self.arch}-{self.name}"

    def text(self):
        """A module with the op in MLIR's generic form. Tiles are allocated, and the rest are arguments."""
        parameters, lines, values, types, sizes = [], [], [], [], []
        for operand in pto.OPS[f"pto.{self.name}"].definition.operands:
            specs = self.operands.get(operand.name, ())
            sizes.append(len(specs))
            for number, spec in enumerate(specs):
                value, (spec, _, constant) = f"%{operand.name}{number or ''}", spec.partition("=")
                type = type_text(spec)
                if constant:
                    lines.append(f"{value} = arith.constant {constant} : {type}")
                elif "tile_buf" in type:
                    lines.append(f"{value} = pto.alloc_tile : {type}")
                else:
                    parameters.append(f"{value}: {type}")
                values.append(value)
                types.append(type)
        segments = f"<{{operandSegmentSizes = array<i32: {', '.join(map(str, sizes))}>}}>"
        lines.append(
            f'"pto.{self.name}"({", ".join(values)}) {segments} {self.attributes} : ({", ".join(types)}) -> ()'
        )
        body = "\n".join(lines)
        function = f"func.func @k({', '.join(parameters)}) {{\n{body}\nreturn\n}}"
        return f'module attributes {{pto.target_arch = "{self.arch}"}} {{\n{function}\n}}\n'


def samples(text):
    head, brace, attributes = text.partition("{")
    chips, name, *pairs = head.split()
    operands = {key: value.split(",") for key, value in (re.split("=", pair, maxsplit=1) for pair in pairs)}
    return [Sample(arch, name, operands, brace + attributes) for arch in chips.split(",")]


SAMPLES = [sample for text in _TEXTS for sample in samples(text)]
