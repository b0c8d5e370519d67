"""Random integers: conditions, loop bounds, slots and block numbers, which mostly follow the loops around them."""

from draft import Draft, DrawnLoop
from writer import Index

_LEAST_START = -2
_AHEAD_OF_NEGATIVES = 64


class IndexDraft(Draft):
    def condition(self) -> str:
        out, value = self.out, self.pick(*self.indices)
        if self.loops and self.chance(0.7):
            loop = self.pick(*self.loops, self.loops[-1])
            match self.pick("parity", "first", "later", "not last", "third"):
                case "parity":
                    return out.compare("eq", out.arith("remsi", self.trip(loop), 2), self.pick(0, 1))
                case "first":
                    return out.compare("eq", loop.counter, loop.start)
                case "later":
                    return out.compare("sgt", loop.counter, loop.start)
                case "not last":
                    return out.compare("slt", out.arith("addi", loop.counter, loop.step), loop.end)
                case _:
                    return out.compare("ne", out.arith("remui", loop.counter, 3), 0)
        return out.compare(self.pick("sgt", "eq", "slt", "ne"), value, self.pick_index(1, 0, 2, *self.indices))

    def bounds(self) -> tuple[Index, Index, Index]:
        start: Index = 0
        step: Index = 1
        if self.may("odd bounds", 0.6):
            start = self.pick_index(0, 1, 2, 3, _LEAST_START, self.pick(*self.indices))
            self.has_negatives |= start == _LEAST_START
            step = self.pick(1, 2, 3, 4, 64, self.out.arith("addi", "%k", 1) if self.chance(0.3) else 2)
        if self.chance(0.3):
            trips: Index = self.pick(2, 0, 1, 3, 4, 5)
            if isinstance(start, int) and isinstance(step, int) and isinstance(trips, int):
                return start, start + trips * step, step
        else:
            trips = self.pick("%n", "%m", *self.indices)
            if trips not in ("%n", "%m", "%k"):
                trips = self.out.arith("minsi", trips, 6)
            if step != 64 and self.chance(0.3):
                return start, trips, step
        return start, self.out.arith("addi", self.out.arith("muli", trips, step), start), step

    def advance(self, counter: str, period: int) -> str:
        out = self.out
        if period == 2 and self.chance(0.4):
            return out.arith("xori", counter, 1) if self.chance(0.5) else out.arith("subi", 1, counter)
        following = out.arith("addi", counter, 1)
        if self.chance(0.4):
            return out.select(out.compare("eq", following, period), out.constant(0), following)
        return out.arith("remui", following, period)

    def trip(self, loop: DrawnLoop) -> str:
        return self.out.arith("divsi", self.out.arith("subi", loop.counter, loop.start), loop.step)

    def modulo(self, value: Index, period: int) -> str:
        if period & (period - 1) == 0 and self.chance(0.15):
            return self.out.arith("andi", value, period - 1)
        return self.out.arith("remui" if self.has_negatives else self.pick("remui", "remsi"), value, period)

    def slot(self, period: int) -> str:
        """A value in 0..period-1, which most often rotates with the innermost loop."""
        out = self.out
        if not self.loops or self.chance(0.15):
            if self.chance(0.4):
                return self.modulo(self.pick(*self.indices), period)
            return out.constant(self.random.randrange(period))
        loop, ahead = self.pick(*self.loops, *self.loops[-1:] * 3), self.pick(0, 0, 1, 1, 2, period - 1)
        if period in loop.wrapping and self.chance(0.8):
            counter = loop.wrapping[period]
            return self.modulo(out.arith("addi", counter, ahead), period) if ahead else counter
        if self.may("narrow integers", 0.4):
            return self.hashed(loop.counter, period)
        match self.pick("counter", "counter", "trip", "trip", "scaled", "flattened", "halved", "backwards"):
            case "trip":
                value = out.arith("addi", self.trip(loop), ahead)
            case "scaled":
                value = out.affine(self.pick(2, 3), loop.counter, ahead)
            case "flattened":
                value = out.affine(self.pick(1, 2, 3), self.loops[0].counter, self.loops[-1].counter)
            case "halved":
                value = out.arith("divsi", loop.counter, 2)
            case "backwards":
                return out.arith("subi", period - 1, self.modulo(loop.counter, period))
            case _:
                value = out.arith("addi", loop.counter, ahead)
        return self.modulo(value, period)

    def hashed(self, value: str, period: int) -> str:
        """A slot from arithmetic that wraps within a few iterations."""
        out, bits = self.out, self.pick(8, 16, 32)
        type, top = f"i{bits}", (1 << bits - 1) - 1
        op, right = self.pick(
            ("addi", top - 1), ("addi", -2), ("muli", top // 2 + 2), ("muli", top), ("shli", bits - 2)
        )
        mixed = out.arith(op, out.cast(value, "index", type), right, type)
        if self.chance(0.5):
            return out.cast(out.arith("remui", mixed, period, type), type, "index")
        return out.arith("remui", out.cast(mixed, type, "index"), period)

    def position(self) -> str:
        """A block number."""
        if self.loops and self.chance(0.75):
            counter = self.pick(*self.loops, self.loops[-1]).counter
            if len(self.loops) > 1 and self.chance(0.4):
                number = self.out.affine(self.pick(8, 2), self.loops[0].counter, self.loops[-1].counter)
            else:
                number = self.out.arith("addi", counter, self.pick(0, 0, 0, 1, 2))
        else:
            number = self.out.index(self.pick_index(0, 1, 2, *self.indices))
        return self.off_negatives(number)

    def off_negatives(self, number: Index) -> str:
        """Keeps a block number inside its tensor when loops start below zero."""
        return self.out.arith("addi", number, _AHEAD_OF_NEGATIVES * self.has_negatives)
