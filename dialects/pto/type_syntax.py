"""Reads a type from its text. Types are most of a kernel's bytes and repeat, so each is one token, parsed once."""

import re
from collections.abc import Callable, Iterable
from enum import Enum
from functools import lru_cache
from math import prod
from typing import Any, TypeVar

from xdsl.dialects.builtin import VectorType, i16
from xdsl.ir import Attribute

from ptopass.diagnostics import listed, suggestion
from ptopass.dialects.pto.attributes import ConvLayoutAttr, LayoutAttr
from ptopass.dialects.pto.tiles import Compact, ConvTileType, MultiTileType, Order, Pad, TileType
from ptopass.dialects.pto.types import (
    SCALARS,
    EventArrayType,
    Handles,
    LocalArrayType,
    MemRefType,
    PartitionViewType,
    PointerType,
    PtoType,
    StructType,
    TensorViewType,
)
from ptopass.target import Space

MAX_TILE_EXTENT = 1 << 20
_MAX_BRACKETS = 64
MERGE_COUNTS = VectorType(i16, [4])
"""The one vector type: in it a merge sort counts the elements that it took from each list."""
_NAMED: dict[str, Attribute] = {text: scalar.type for text, scalar in SCALARS.items()}
_NAMED |= {str(handle): handle for handle in Handles.ALL}
_SPACES = {space.value: space for space in Space}
_SPACE_ALIASES = {"ub": Space.VEC, "l1": Space.MAT, "l0a": Space.LEFT, "l0b": Space.RIGHT, "l0c": Space.ACC}
_T = TypeVar("_T")


@lru_cache(maxsize=4096)
def parse_type(text: str) -> Attribute:
    """Raises ValueError with a message for the user."""
    if text.count("<") > _MAX_BRACKETS:
        raise ValueError(f"a type may hold at most {_MAX_BRACKETS} others")
    head, bracket, body = "".join(re.sub(r"//.*", "", text).split()).partition("<")
    if not bracket and head in _NAMED:
        return _NAMED[head]
    if head in _READERS:
        return _READERS[head](split_parameters(body[:-1]))
    if head.startswith(("!pto.vreg", "!pto.mask", "!pto.align", "!pto.vmi")):
        raise ValueError(f"{head} belongs to the VPTO vector-register backend, which ptopass does not support")
    raise ValueError(f"unknown type '{head[:80]}'{suggestion(head, [*_NAMED, *_READERS])}")


def split_parameters(body: str) -> list[str]:
    """Splits at the commas outside angle brackets."""
    parameters: list[str] = []
    depth = 0
    for part in body.split(","):
        if depth:
            parameters[-1] += f",{part}"
        else:
            parameters.append(part)
        depth += part.count("<") - part.count(">")
    return parameters


def _one_of(what: str, word: str, known: dict[str, _T]) -> _T:
    if word not in known:
        raise ValueError(f"{what} must be {listed(known)}, not '{word[:80]}'")
    return known[word]


def _number(what: str, word: str, limit: int = (1 << 63) - 1) -> int:
    if not re.fullmatch(r"[0-9]{1,19}", word) or int(word) > limit:
        raise ValueError(f"{what} must be a whole number from 0 to {limit}, not '{word[:80]}'")
    return int(word)


def _extent(what: str, word: str, limit: int = (1 << 63) - 1) -> int | None:
    return None if word in ("?", "-1") else _number(what, word, limit)


def _space(word: str) -> Space:
    word = word.removeprefix("#pto.address_space<").removesuffix(">").lower()
    return _SPACE_ALIASES.get(word) or _one_of("a memory space", word, _SPACES)


def _shaped(text: str) -> tuple[list[int | None], Attribute]:
    """`4x?xf32`."""
    dims = re.findall(r"^(?:(?:[0-9]+|\?)x)*", text)[0]
    return [_extent("an extent", dim) for dim in dims.split("x")[:-1]], parse_type(text[len(dims) :])


def _static(text: str) -> tuple[list[int], Attribute]:
    shape, element = _shaped(text)
    if not shape or not all(shape):
        raise ValueError(f"'{text[:80]}' needs extents that are known and positive")
    return [extent or 0 for extent in shape], element


def _numbered(members: Iterable[Enum]) -> dict[str, Any]:
    return {str(member.value): member for member in members}


_TILE_FIELDS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "loc": ("space", _space),
    "dtype": ("element", parse_type),
    "rows": ("rows", lambda word: _number("rows", word, MAX_TILE_EXTENT)),
    "cols": ("cols", lambda word: _number("cols", word, MAX_TILE_EXTENT)),
    "v_row": ("valid_rows", lambda word: _extent("v_row", word, MAX_TILE_EXTENT)),
    "v_col": ("valid_cols", lambda word: _extent("v_col", word, MAX_TILE_EXTENT)),
    "blayout": ("blayout", lambda word: _one_of("blayout", word, _numbered([Order.ROW_MAJOR, Order.COL_MAJOR]))),
    "slayout": ("slayout", lambda word: _one_of("slayout", word, _numbered(Order))),
    "fractal": ("fractal", lambda word: _one_of("fractal", word, {"32": 32, "512": 512, "1024": 1024})),
    "pad": ("pad", lambda word: _one_of("pad", word, _numbered(Pad))),
    "compact": ("compact", lambda word: _one_of("compact", word, _numbered(Compact))),
}


def _tile(parameters: list[str]) -> TileType:
    fields: dict[str, Any] = {}
    if "=" not in parameters[0] and len(parameters) > 1:
        shape, element = _shaped(parameters[1])
        if len(shape) != 2 or None in shape:
            raise ValueError("a tile has two extents, both known, as in 16x16xf32")
        fields["element"] = element
        parameters = [f"loc={parameters[0]}", f"rows={shape[0]}", f"cols={shape[1]}", *parameters[2:]]
    for parameter in parameters:
        key, _, value = parameter.partition("=")
        pairs = zip(("v_row", "v_col"), value.partition("x")[::2], strict=True) if key == "valid" else [(key, value)]
        for key, value in pairs:
            if key not in _TILE_FIELDS:
                raise ValueError(f"a tile type has no field '{key[:80]}'{suggestion(key, [*_TILE_FIELDS, 'valid'])}")
            field, read = _TILE_FIELDS[key]
            if field in fields:
                raise ValueError(f"the tile type gives '{key}' twice")
            fields[field] = read(value)
    if missing := [key for key in ("loc", "dtype", "rows", "cols") if _TILE_FIELDS[key][0] not in fields]:
        raise ValueError(f"the tile type lacks {listed(missing, 'and')}")
    if fields["space"] is Space.GM:
        raise ValueError("a tile lies in a local memory, not in gm")
    if not fields["rows"] or not fields["cols"]:
        raise ValueError(f"a tile's rows and cols must be positive, not {fields['rows']}x{fields['cols']}")
    return TileType(**fields)


def _multi_tile(parameters: list[str]) -> MultiTileType:
    *slot, count = parameters
    tile = parse_type(slot[0]) if len(slot) == 1 else _tile(slot) if slot else None
    if not isinstance(tile, TileType) or not count.startswith("count="):
        raise ValueError("a multi_tile_buf takes a tile type and count=N")
    return MultiTileType(tile, _number("count", count.removeprefix("count="), MAX_TILE_EXTENT))


def _conv_layouts() -> dict[str, str]:
    return {f"#pto.conv_layout<{layout}>": layout for layout in ConvLayoutAttr.cases}


def _conv_tile(parameters: list[str]) -> ConvTileType:
    fields = dict(parameter.partition("=")[::2] for parameter in parameters[2:])
    if len(parameters) < 3 or parameters[0] != "mat" or not {"layout"} <= set(fields) <= {"layout", "buffer_size"}:
        raise ValueError("a conv tile takes mat, a shape, a layout and perhaps a buffer_size; all of it is valid")
    shape, element = _static(parameters[1])
    size = _number("buffer_size", fields.get("buffer_size", str(prod(shape))).partition(":")[0], MAX_TILE_EXTENT)
    if size < prod(shape):
        raise ValueError(f"buffer_size must cover the {prod(shape)} elements of the conv tile")
    return ConvTileType(shape, element, _one_of("a conv tile's layout", fields["layout"], _conv_layouts()), size)


def _only(parameters: list[str]) -> str:
    if len(parameters) > 1:
        raise ValueError(f"unexpected '{parameters[1][:80]}' in the type")
    return parameters[0]


def _pointer(parameters: list[str]) -> PointerType:
    return PointerType(parse_type(parameters[0]), _space(_only(parameters[1:])) if parameters[1:] else Space.GM)


def _view(parameters: list[str]) -> tuple[list[int | None], Attribute, str]:
    layouts = {f"#pto.layout<{layout}>": layout for layout in LayoutAttr.cases} | _conv_layouts()
    return *_shaped(parameters[0]), _one_of("a view's layout", _only(parameters[1:]), layouts) if parameters[1:] else ""


def _memref(parameters: list[str]) -> MemRefType:
    if parameters[1:] not in ([], ["#pto.address_space<gm>"]):
        raise ValueError("a memref must be plain global memory; use !pto.tile_buf or !pto.tensor_view")
    return MemRefType(*_shaped(parameters[0]))


_READERS: dict[str, Callable[[list[str]], Attribute]] = {
    "!pto.tile_buf": _tile,
    "!pto.multi_tile_buf": _multi_tile,
    "!pto.conv_tile_buf": _conv_tile,
    "!pto.async_session": lambda parameters: _one_of("the engine", _only(parameters), {"urma": Handles.SESSION}),
    "!pto.async_event": lambda parameters: _one_of("the engine", _only(parameters), {"urma": Handles.EVENT}),
    "!pto.ptr": _pointer,
    "!pto.tensor_view": lambda parameters: TensorViewType(*_view(parameters)),
    "!pto.partition_tensor_view": lambda parameters: PartitionViewType(*_view(parameters)),
    "!pto.local_array": lambda parameters: LocalArrayType(*_static(_only(parameters))),
    "!pto.eventid_array": lambda parameters: EventArrayType(_number("the size", _only(parameters), 1 << 16)),
    "!pto.struct": lambda parameters: StructType([parse_type(member) for member in parameters]),
    "vector": lambda parameters: _one_of("a vector's shape", _only(parameters), {"4xi16": MERGE_COUNTS}),
    "memref": _memref,
}

PtoType.from_text = parse_type
