"""Values of the sorts. They work on records of 8 bytes: a float in the first four, and then its index."""

import numpy as np

from ptopass.dialects.pto.values.calls import OpCall, computes
from ptopass.dialects.pto.values.memory import TileData, round_up
from ptopass.dialects.pto.values.storage import WORDS, Array

_RECORD_BYTES, _RUN, _WAYS = 8, 32, 4


def _ranks(records: Array, size: int) -> Array:
    """Numbers that rise as the records' floats fall. A NaN goes to the end that its sign says."""
    sign = 1 << 8 * size - 1
    magnitudes = (records & sign - 1).astype(np.int64)
    return np.where(records & sign, magnitudes, -magnitudes)


def _falling(records: Array, size: int) -> Array:
    """Sorts along the last axis. Equal values keep their order."""
    return np.take_along_axis(records, np.argsort(_ranks(records, size), kind="stable"), -1)


def _records(tile: TileData) -> TileData:
    return tile.flat("ui64", tile.pitch).but(cols=tile.cols * tile.size // _RECORD_BYTES)


@computes("tsort32")
def _sort_runs(call: OpCall) -> None:
    """A last, shorter run needs the scratch tile, and is padded to a whole one."""
    src, dst, rows = call.src, _records(call.dst), call.dst.rows
    whole = src.cols - src.cols % _RUN
    cols = src.cols if call.tmp else whole
    indices = (call.idx.first_row() if call.idx.rows == 1 else call.idx).read(rows, cols).view(np.uint32)
    records = src.read(rows, cols).view(WORDS[src.size]) | indices.astype(np.uint64) << 32
    runs = records[:, :whole].reshape(rows, whole // _RUN, _RUN)
    dst.write(_falling(runs, src.size).reshape(rows, whole))
    dst.write(_falling(records[:, whole:], src.size), 0, whole)
    dst.spoil(rows, round_up(cols, _RUN) - cols, 0, cols)


def _merge_order(runs: list[Array], size: int) -> Array:
    """Where each record of the merged run comes from. One that is out of order follows the record before it."""
    ranks = [np.maximum.accumulate(_ranks(run, size), -1) for run in runs]
    return np.argsort(np.concatenate(ranks, -1), kind="stable")


@computes("tmrgsort")
def _merge(call: OpCall) -> tuple[int, ...] | None:
    """Gives the new value of `excuted` if it stops at the first run to end: the records taken from each."""
    dst, size = _records(call.dst), call.dst.size
    runs = [_records(source).read(1)[0] for source in call.srcs]
    if call.blockLen is not None:
        length = max(call.blockLen * size // _RECORD_BYTES, 1)
        groups = runs[0][: len(runs[0]) - len(runs[0]) % (_WAYS * length)].reshape(-1, _WAYS * length)
        order = _merge_order(np.split(groups, _WAYS, 1), size)
        dst.write(np.take_along_axis(groups, order, 1).reshape(1, -1))
        return None
    order, ends = _merge_order(runs, size), np.cumsum([len(run) for run in runs])
    if call.exhausted and order.size:
        order = order[: np.isin(order, ends - 1).argmax() + 1]
    merged = np.concatenate(runs)[order][: dst.cols]
    dst.write(merged[None])
    dst.spoil(1, dst.cols - len(merged), 0, len(merged))
    taken = np.bincount(np.searchsorted(ends, order, "right"), minlength=_WAYS)
    return tuple(taken.tolist()) if call.exhausted else None
