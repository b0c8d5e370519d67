"""The constraints on each op of `fifo.py` by itself. `passes/verification/fifos.py` compares the two ends."""

from typing import Any

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import ReluAttr
from ptopass.dialects.pto.definition import Rule
from ptopass.dialects.pto.rules import A3, A5
from ptopass.dialects.pto.tiles import TileType
from ptopass.dialects.pto.types import Handles
from ptopass.target import Space

C2V, V2C, BOTH = 1, 2, 3
"""The values of `dir_mask`."""

CROSS_CORE_FLAGS = 16
ODD_SPLITS = (3, 4)
"""The values of `split` that give the first vector core a row, or a column, more than the second."""

QUANT_MODES = {
    "no_convert": ("NoQuant", "", "f32 i32"),
    "f32_f16": ("F322F16", "f32", "f16"),
    "f32_bf16": ("F322BF16", "f32", "bf16"),
    "req8_scalar": ("REQ8", "i32", "i8 ui8"),
    "req8_vec": ("VREQ8", "i32", "i8"),
    "deqf16_scalar": ("DEQF16", "i32", "f16"),
    "deqf16_vec": ("VDEQF16", "i32", "f16"),
    "qf322b8_pre_scalar": ("QF322B8_PRE", "f32", "i8 ui8"),
    "qf322b8_pre_vec": ("VQF322B8_PRE", "f32", "i8"),
    "qf322f16_pre_scalar": ("QF322F16_PRE", "f32", "f16"),
    "qf322bf16_pre_scalar": ("QF322BF16_PRE", "f32", "bf16"),
    "qs322bf16_pre_scalar": ("QS322BF16_PRE", "i32", "bf16"),
    "qs322bf16_pre_vec": ("VQS322BF16_PRE", "i32", "bf16"),
    "qf322hif8_pre_scalar": ("QF322HIF8_PRE", "f32", "hif8"),
    "qf322fp8_pre_scalar": ("QF322FP8_PRE", "f32", "f8E4M3"),
}
"""For each `quant` of an epilogue: its C++, the accumulator's element type, and those that it may give."""


def flags_taken(directions: int) -> int:
    return 4 if directions == BOTH else 2


def reserve() -> list[Rule]:
    return [
        *(r.in_range("size", 1), r.in_range("base", 0)),
        r.needs("the location vec or mat", lambda op: op.option("location") in (Space.VEC, Space.MAT)),
        r.needs("a base unless auto = true", lambda op: op.option("auto") or op.option("base") is not None),
    ]


def _is_epilogue(op: Any) -> bool:
    fields = op.op.properties["acc_push_epilogue"].fields
    cases = {"layout": ("nz2nd", "nz2dn", "nz2nz"), "quant": QUANT_MODES, "relu": ReluAttr.cases}
    return fields.keys() == cases.keys() and all(fields[name] in known for name, known in cases.items())


def _slots_fit_view(op: Any) -> bool:
    """Each vector core may see half a slot."""
    view = op.gm_slot_tensor
    return (
        view is None
        or view.size is None
        or op.option("slot_size") * 8 / view.element_bits in (view.size, 2 * view.size)
    )


def _end() -> list[Rule]:
    def local_slots_fit(op: Any) -> str | None:
        local, slots = op.option("local_slot_num") or 0, op.op.slots
        return None if local <= slots else f"needs local_slot_num to be at most slot_num, {slots}, not {local}"

    return [
        *(r.in_range("dir_mask", 1, 3), r.in_range("slot_size", 1, 2**31), r.in_range("slot_num", 1, 2**16)),
        *(r.in_range("local_slot_num", 1), Rule("local_slot_num at most slot_num", local_slots_fit)),
        r.needs(
            f"its 2 or 4 flag ids from flag_base to lie within 0 to {CROSS_CORE_FLAGS - 1}",
            lambda op: 0 <= (op.option("flag_base") or 0) <= CROSS_CORE_FLAGS - flags_taken(op.op.directions),
        ),
        r.when(
            "with an epilogue",
            lambda op: op.option("acc_push_epilogue") is not None,
            r.needs("it to have a known layout, quant and relu", _is_epilogue),
            r.needs("dir_mask = 1 and nosplit = true", lambda op: op.op.directions == C2V and op.option("nosplit")),
        ),
    ]


def _has_rings(op: Any) -> bool:
    return all(op.op.ring_address(direction) for direction in (C2V, V2C) if op.op.directions & direction)


def frontend_end() -> list[Rule]:
    def is_local(op: Any) -> bool:
        return bool(op.c2v_consumer_buf or op.v2c_consumer_buf)

    return [
        r.in_range("id", 0),
        r.needs(
            "no local_slot_num on A5, or without a consumer buffer",
            lambda op: op.option("local_slot_num") is None or (op.arch is A3 and is_local(op)),
        ),
        *_end(),
        r.needs("gm_slot_buffer or gm_slot_tensor, not both", lambda op: not (op.gm_slot_buffer and op.gm_slot_tensor)),
        r.needs("a gm_slot_tensor of a slot's size, or half of it", _slots_fit_view),
        r.needs(
            "a consumer buffer for each direction, or else only a gm_slot_tensor",
            lambda op: _has_rings(op) if is_local(op) else op.gm_slot_tensor,
        ),
    ]


def handle_end() -> list[Rule]:
    return [
        *_end(),
        r.needs("a local_addr for local_slot_num", lambda op: op.local_addr or op.option("local_slot_num") is None),
        r.needs("an address for each direction", lambda op: op.local_addr is None or _has_rings(op)),
        r.needs(
            "peer_local_addr only for dir_mask = 3", lambda op: op.peer_local_addr is None or op.op.directions == BOTH
        ),
    ]


def transfer() -> list[Rule]:
    def entry(op: Any) -> Any:
        return op.op.entry.type if op.op.entry else None

    def is_tile_in(spaces: tuple[Space, ...]) -> r.Test:
        return lambda op: isinstance(entry(op), TileType) and entry(op).space in spaces

    def is_declared(op: Any) -> bool:
        binds = op.op.name in ("pto.tpop", "pto.talloc")
        return not binds or getattr(op.op.entry.owner, "name", "").startswith(("pto.declare_", "pto.alloc_tile"))

    def halves_as_split(op: Any) -> bool:
        """The cube core's tile is shared out by its valid rows, or columns."""
        tile, split = entry(op), op.option("split")
        if not (split and op.op.produces and is_tile_in((Space.ACC,))(op)):
            return True
        extent = r.valid(tile)[split % 2 == 0]
        return extent is None or extent % 2 == (split in ODD_SPLITS)

    return [
        r.in_range("split", 0, 4),
        r.needs("an even valid extent for split 1 or 2, and an odd one for 3 or 4", halves_as_split),
        r.when(
            "with an odd split",
            lambda op: op.option("split") in ODD_SPLITS,
            r.needs("a tile, not a view", lambda op: entry(op) is None or isinstance(entry(op), TileType)),
            r.needs("each core's valid extents", lambda op: op.valid_row or not op.op.results),
        ),
        r.needs("a !pto.pipe as its handle", lambda op: op.pipe_handle in (None, Handles.PIPE)),
        r.needs("a tile or view from declare_tile or declare_global", is_declared, contextual=True),
        r.needs(
            "a tile in acc, vec or mat, or a view",
            lambda op: entry(op) is None or entry(op).space not in ("left", "right", "bias", "scaling"),
        ),
        r.when(
            "with aiv_subblockid",
            lambda op: op.aiv_subblockid,
            *(
                r.needs("a split other than 0", lambda op: op.option("split")),
                r.needs("a tile in vec", is_tile_in((Space.VEC,))),
            ),
        ),
        r.needs("both valid extents or neither", lambda op: (op.valid_row is None) == (op.valid_col is None)),
        r.when(
            "with valid extents",
            lambda op: op.valid_row,
            r.needs(
                "a tile with '?' for both",
                lambda op: isinstance(op.result, TileType) and r.valid(op.result) == (None, None),
            ),
        ),
    ]


def scaling_tile() -> list[Rule]:
    return [
        r.in_space("scaling_tile", "scaling"),
        r.on(A3, r.elements("scaling_tile", "i64")),
        r.on(A5, r.elements("scaling_tile", "f16 bf16 f32 i64")),
    ]
