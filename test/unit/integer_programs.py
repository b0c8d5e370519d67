"""Random loops of integer ops that are apt to wrap, and the values that the interpreter gives them."""

from random import Random

from xdsl.dialects import scf

from ptopass.machine.scalars import constant_value, function_for

WIDTHS = {"i8": 8, "i16": 16, "i32": 32, "i64": 64, "index": 64}
_ANY = "addi addi addi subi muli muli andi ori xori minsi maxsi minui maxui"
_BY_CONSTANT = "muli andi divsi divui remsi remsi remui remui floordivsi ceildivsi ceildivui shli shrsi shrui"
_PREDICATES = "eq ne slt sle sgt sge ult ule ugt uge"
MAX_ITERATIONS = 40


def number(random: Random, type: str) -> int:
    half = 1 << WIDTHS[type] - 1
    near = random.choice([0, 0, 0, half - 9, -half + 9, half // 2, random.randrange(-half + 9, half - 9)])
    return near + random.randint(-9, 8)


class Draft:
    def __init__(self, random: Random) -> None:
        self.random, self.lines, self.values = random, [], {type: [f"%{type}"] for type in WIDTHS}

    def add(self, text: str) -> str:
        self.lines.append(f"%v{len(self.lines)} = arith.{text}")
        return f"%v{len(self.lines) - 1}"

    def constant(self, type: str, value: int | None = None) -> str:
        return self.add(f"constant {number(self.random, type) if value is None else value} : {type}")

    def operand(self, type: str) -> str:
        return self.constant(type) if self.random.random() < 0.4 else self.random.choice(self.values[type])

    def step(self, type: str) -> str:
        """Adds an op on the latest value of that type, and gives the type of its result."""
        random, a, kind = self.random, self.values[type][-1], self.random.random()
        if kind < 0.35:
            a, b = random.sample([a, self.operand(type)], 2)
            text = f"{random.choice(_ANY.split())} {a}, {b} : {type}"
        elif kind < 0.7:
            text = f"{random.choice(_BY_CONSTANT.split())} {a}, {self.constant(type, random.randint(1, 7))} : {type}"
        elif kind < 0.8:
            test = self.add(f"cmpi {random.choice(_PREDICATES.split())}, {a}, {self.operand(type)} : {type}")
            test = self.add(f"{random.choice(['addi', 'xori', 'ori'])} {test}, %i1 : i1") if kind < 0.73 else test
            casts = [f"{name} {test} : i1 to {type}" for name in ("extsi", "extui") if type != "index"]
            text = random.choice([f"select {test}, {a}, {self.operand(type)} : {type}", *casts])
        else:
            old, type = type, random.choice([other for other in WIDTHS if other != type])
            names = ["extsi", "extui"] if WIDTHS[type] > WIDTHS[old] else ["trunci"]
            name = random.choice(["index_cast", "index_castui"] if "index" in (old, type) else names)
            text = f"{name} {a} : {old} to {type}"
        self.values[type].append(self.add(text))
        return type


def draw(random: Random, name: str = "k") -> str:
    """A function of an `i1` and one integer of each width, which returns a checksum of what its loop computes."""
    draft, type, carried = Draft(random), random.choice(list(WIDTHS)), random.choice(list(WIDTHS))
    first, start, zero = draft.operand(type), draft.operand(carried), draft.constant("i64", 0)
    length = draft.add(f"remsi %{type}, {draft.constant(type, 30)} : {type}")
    length = random.choice([length, draft.constant(type, random.randint(0, 30))])
    end = random.choice([draft.add(f"addi {first}, {length} : {type}"), draft.operand(type)])
    step = draft.add(f"maxsi %{type}, {draft.constant(type, 1)} : {type}")
    step = random.choice([step, *(draft.constant(type, each) for each in (1, 1, 3, 32))])
    draft.lines.append(
        f"%r:2 = scf.for %i = {first} to {end} step {step} iter_args(%c = {start}, %sum = {zero}) "
        f"-> ({carried}, i64) : {type} {{"
    )
    following = draft.add(f"{random.choice(['addi', 'subi', 'muli'])} %c, {draft.constant(carried)} : {carried}")
    draft.values[carried].append("%c")
    draft.values[type].append("%i")
    now, total = random.choice([type, carried]), "%sum"
    for _ in range(7):
        now = draft.step(now)
        wide = draft.values[now][-1]
        if now != "i64":
            wide = draft.add(f"{'index_cast' if now == 'index' else 'extsi'} {wide} : {now} to i64")
        total = draft.add(f"addi {total}, {wide} : i64")
    parameters = ", ".join(f"%{type}: {type}" for type in ("i1", *WIDTHS))
    tail = [f"scf.yield {following}, {total} : {carried}, i64", "}", "return %r#1 : i64", "}"]
    return "\n".join([f"func.func @{name}({parameters}) -> i64 {{", *draft.lines, *tail])


def arguments(random: Random) -> list[int]:
    return [random.randint(0, 1), *(number(random, type) for type in WIDTHS)]


def run(function, given):
    """All values on each iteration, those after the loop, and the trip count. A long loop is cut short."""
    values, iterations, trip_count = dict(zip(function.body.block.args, given, strict=True)), [], 0

    def execute(block):
        nonlocal trip_count
        for op in list(block.ops)[:-1]:
            operands = [values[operand] for operand in op.operands]
            if isinstance(op, scf.ForOp):
                first, end, step, *carried = operands
                trip_count = max(0, -((first - end) // step))
                for count in range(min(trip_count, MAX_ITERATIONS)):
                    values.update(zip(op.body.block.args, (first + count * step, *carried), strict=True))
                    carried = execute(op.body.block)
                    iterations.append(dict(values))
                values.update(zip(op.results, carried, strict=True))
            else:
                values[op.results[0]] = int(function_for(op)(*operands) if operands else constant_value(op))
        return [values[operand] for operand in block.last_op.operands]

    execute(function.body.block)
    return iterations, values, trip_count
