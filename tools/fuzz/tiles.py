"""What a generator knows of the tiles that it has declared."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from op_samples import tile_fields, type_text
from writer import Index

from ptopass.target import Space


class Form(NamedTuple):
    """A tile type."""

    space: Space
    element: str
    rows: int
    cols: int
    layout: str = "ND"
    valid: str = ""
    """As `9x50`; all of the tile if empty."""
    padded: bool = False

    @classmethod
    def of(cls, spec: str) -> "Form":
        """From its spelling in a sample."""
        space, element, shape, layout, valid, padded = tile_fields(spec)
        rows, cols = map(int, shape.split("x"))
        return cls(Space(space), element, rows, cols, layout, valid if valid != shape else "", padded)

    @property
    def size(self) -> int:
        return self.rows * self.cols * int(re.findall(r"\d+", self.element)[0]) // 8

    def type(self, dynamic: bool = False) -> str:
        valid, padded = "?x?" if dynamic else self.valid, "padded" * self.padded
        return type_text(f"{self.space}:{self.element}:{self.rows}x{self.cols}:{self.layout}:{valid}:{padded}")


class DrawnTile(NamedTuple):
    name: str
    type: str
    form: Form
    reach: tuple[tuple[int, int], ...]
    """The address ranges in which it may lie; made-up ones at level2."""
    grid: object
    """Tiles of one grid are the same bytes or have none in common."""
    rows: Index
    cols: Index
    """The valid shape."""

    def apart_from(self, other: "DrawnTile") -> bool:
        return all(end <= begin2 or end2 <= begin for begin, end in self.reach for begin2, end2 in other.reach)


def any_of(name: str, tiles: Sequence[DrawnTile]) -> DrawnTile:
    grid = tiles[0].grid if all(tile.grid == tiles[0].grid for tile in tiles) else name
    return tiles[0]._replace(name=name, reach=tuple({span: 0 for tile in tiles for span in tile.reach}), grid=grid)
