"""How old a tile is where it is used: how often the op that made it has run again since.

    scf.for ... iter_args(%prev = %x)
      %cur = alloc_tile
      tload -> %cur
      tsub %cur, %prev            %cur has age 0. %prev has age 1, and is overwritten if the two share their bytes.
      scf.yield %cur

An op that hands out n slots in turn, as a FIFO's pops do, serves only uses of an age below n.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, SSAValue

from ptopass.analysis.scalars import Scalars
from ptopass.dialects import pto


class Age(NamedTuple):
    """The worst over all paths."""

    runs: int = 0
    overwritten: bool = False
    """A younger tile has been written meanwhile."""


_State = dict[SSAValue, Age]


class Ages:
    def __init__(
        self, function: func.FuncOp, makers: Collection[Operation], limit: int, open_trip_count: int | None = None
    ) -> None:
        """Ages stop growing at `limit`. A loop of run-time length goes round at most `open_trip_count` times."""
        self.uses: dict[tuple[Operation, SSAValue], Age] = {}
        self._makers, self._limit, self._open_trip_count = makers, limit, open_trip_count
        self._scalars, self._arch = Scalars(), pto.arch_of(function)
        self._block(function.body.block, {}, ())

    def _block(self, block: Block, state: _State, arguments: Sequence[Age | None]) -> tuple[_State, list[Age | None]]:
        """The ages after the block, and those of what it yields."""
        state = _assigned(dict(state), block.args, arguments)
        for op in block.ops:
            if op in self._makers:
                state = {tile: Age(min(age.runs + 1, self._limit), age.overwritten) for tile, age in state.items()}
                state[op.results[0] if op.results else op.operands[0]] = Age()
            elif op.regions:
                state = self._regions(op, state)
            elif ages := [state[value] for value in op.operands if value in state]:
                if effects := pto.effects_of(op, self._arch):
                    self._access(op, effects, state)
                elif op.results and isinstance(op.results[0].type, pto.TileType):
                    state[op.results[0]] = _worst(ages)
        yielded = [state.get(value) for value in block.last_op.operands] if block.last_op else []
        return {tile: age for tile, age in state.items() if block not in (tile.owner, tile.owner.parent)}, yielded

    def _access(self, op: Operation, effects: pto.Effects, state: _State) -> None:
        written = [each.value for each in effects.accesses if each.role.writes and each.value in state]
        for tile in (value for value in op.operands if value in state):
            age, others = state[tile], [other for other in written if other is not tile]
            in_place = tile in (effects.tied, *effects.in_place) and all(_alike(tile, other) for other in others)
            seen = Age(age.runs, age.overwritten or bool(age.runs and others and not in_place))
            self.uses[op, tile] = _worst([seen, self.uses.get((op, tile), seen)])
        for tile, age in state.items() if written else ():
            if age.runs and written != [tile]:
                state[tile] = Age(age.runs, True)

    def _regions(self, op: Operation, state: _State) -> _State:
        if isinstance(op, scf.ForOp | scf.WhileOp):
            return self._loop(op, state)
        arms = (self._block(arm.block, state, ()) if arm.blocks else (dict(state), []) for arm in op.regions)
        return _joined(_assigned(after, op.results, yielded) for after, yielded in arms)

    def _loop(self, op: scf.ForOp | scf.WhileOp, state: _State) -> _State:
        least, most = self._scalars.trip_count(op)
        if self._open_trip_count:
            most = min(most, max(least, self._open_trip_count))
        carried = [state.get(value) for value in (op.iter_args if isinstance(op, scf.ForOp) else op.arguments)]
        exits = [] if least else [_assigned(dict(state), op.results, carried)]
        seen: list[object] = []
        while len(seen) < most and (state, carried) not in seen:
            seen.append((state, carried))
            if isinstance(op, scf.ForOp):
                state, carried = self._block(op.body.block, state, [None, *carried])
                exits.append(_assigned(dict(state), op.results, carried))
            else:
                state, (_, *passed) = self._block(op.before_region.block, state, carried)
                exits.append(_assigned(dict(state), op.results, passed))
                state, carried = self._block(op.after_region.block, state, passed)
        return _joined(exits)


def _alike(first: SSAValue, second: SSAValue) -> bool:
    """Whether two tiles of one buffer have the same bytes."""
    return first.type == second.type and not any(isinstance(tile.owner, pto.SubviewOp) for tile in (first, second))


def _assigned(state: _State, values: Iterable[SSAValue], ages: Iterable[Age | None]) -> _State:
    state.update((value, age) for value, age in zip(values, ages, strict=False) if age)
    return state


def _worst(ages: Sequence[Age]) -> Age:
    return Age(max(age.runs for age in ages), any(age.overwritten for age in ages))


def _joined(states: Iterable[_State]) -> _State:
    joined: _State = {}
    for state in states:
        joined.update((tile, _worst([age, joined.get(tile, age)])) for tile, age in state.items())
    return joined
