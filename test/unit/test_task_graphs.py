"""Task graphs against an oracle that spells out every byte, every pair and every path."""

import json
import random
from itertools import product
from math import prod

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ptopass.tasks import TaskGraph, Tensor, grid, history, order, tree
from ptopass.tasks import reduction as reduction_module
from ptopass.tasks.audit import audit
from ptopass.tasks.dump import read_dump

SIZES = {"INT8": 1, "FLOAT16": 2, "FLOAT32": 4, "INT64": 8}
BUFFER_BYTES = 192


TINY = [(order, "BLOCK", 4), (order, "_FULL", 15), (tree, "_FAN_OUT", 3), (history, "_MAX_GROUPS", 3)]
TINY += [(reduction_module, "_LEAST_BATCH", 1)]
STRUCTURES = {
    "real": [],
    "grids": [*TINY, (history, "_FIRST_GRID", 2), (grid, "_MAX_CELLS", 6)],
    "trees": [*TINY, (history, "_MAX_CREDIT", 0)],
    "both": [*TINY, (history, "_FIRST_GRID", 2), (history, "_MAX_CREDIT", 3), (history, "_MISSES_PER_LOOKUP", 1)],
}


@pytest.fixture(autouse=True, scope="module", params=STRUCTURES)
def structure_sizes(request):
    """Tiny blocks, grids and nodes make small graphs take the paths that large ones do."""
    with pytest.MonkeyPatch.context() as patch:
        for module, name, value in STRUCTURES[request.param]:
            patch.setattr(module, name, value)
        yield


def random_view(rng, buffer):
    """Either a slice of a 3-axis tensor, maybe transposed, or any strides at all."""
    dtype = rng.choice(list(SIZES))
    if rng.random() < 0.25:
        shape = tuple(rng.randint(0, 3) for _ in range(rng.randint(0, 3)))
        return Tensor(buffer, shape, tuple(rng.randint(0, 3) for _ in shape), rng.randint(0, 5), dtype)
    width = BUFFER_BYTES // 12 // SIZES[dtype]
    view = Tensor(buffer, (3, 4, width), (4 * width, width, 1), 0, dtype)
    starts = [rng.randrange(size) for size in view.shape]
    view = view[tuple(slice(start, start + rng.randint(1, 3), rng.choice([1, 1, 2])) for start in starts)]
    return view.permute(*rng.sample(range(3), 3))


def bytes_of(view, address=0):
    size = SIZES[view.dtype]
    places = (
        view.offset + sum(map(prod, zip(at, view.strides, strict=True))) for at in product(*map(range, view.shape))
    )
    return {address + place * size + byte for place in places for byte in range(size)}


def ancestors_by(edges, tasks):
    ancestors = [set() for _ in range(tasks)]
    for earlier, later in sorted(edges, key=lambda edge: edge[1]):
        ancestors[later] |= ancestors[earlier] | {earlier}
    return ancestors


def reduction(edges, tasks):
    ancestors = ancestors_by(edges, tasks)
    return {(a, b) for a, b in edges if not any(a in ancestors[between] for between in ancestors[b])}


def conflicting(accesses):
    """`accesses` holds (task, argument, writes, set of bytes)."""
    return {
        (a, a_arg, b, b_arg)
        for (a, a_arg, a_writes, a_bytes), (b, b_arg, b_writes, b_bytes) in product(accesses, repeat=2)
        if a < b and (a_writes or b_writes) and not a_bytes.isdisjoint(b_bytes)
    }


seeds = given(st.integers(0, 2**32))
quickly = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@quickly
@seeds
def test_submitting_gives_the_transitive_reduction(seed):
    rng = random.Random(seed)
    graph, accesses, wanted, edges = TaskGraph(), [], set(), set()
    tasks, buffers, writers = rng.randint(1, 70), rng.randint(1, 4), rng.choice([0.1, 0.5, 0.9])
    for number in range(tasks):
        views = {"inputs": [], "outputs": [], "inouts": []}
        for _ in range(rng.randint(0, 3)):
            view = random_view(rng, rng.randrange(buffers))
            role = rng.choice(["outputs", "inouts"]) if rng.random() < writers else "inputs"
            views[role].append(view)
            accesses.append((number, 0, role != "inputs", bytes_of(view, view.buffer * 1000)))
        after = [rng.randrange(number) for _ in range(rng.choice([0, 0, 0, 1, 3]) * (number > 0))]
        wanted |= {(earlier, number) for earlier in after}
        task = graph.submit(**views, after=after)
        assert task.id == number
        assert list(task.predecessors) == sorted(set(task.predecessors))
        edges |= {(earlier, number) for earlier in task.predecessors}
    assert edges == reduction(wanted | {(a, b) for a, _, b, _ in conflicting(accesses)}, tasks)


class RandomDump:
    """External tensors whose memory overlaps, heap addresses that change hands, and some edges."""

    def __init__(self, rng):
        self.tasks, self.edges, self.waits, self.accesses, self.exempt = [], [], set(), [], set()
        self.addresses = [0x1000, 0x1000, 0x1040, 0x2000, 0x80000, 0x90000]
        self.ids = []
        creators, whole = {}, rng.choice([(), (3, 4), range(6)])  # The tensors that are always used whole.
        count, density = rng.randint(1, 50), rng.choice([0, 0.5, 2])
        for number in range(count):
            self.ids.append(rng.randrange(3) << 32 | number)
            manual = rng.random() < 0.1
            args = []
            for idx in range(rng.randint(0, 3)):
                tensor = rng.randrange(4 if manual else 6)
                kind = rng.choice(["INPUT"] * 4 + ["INOUT", "INOUT", "OUTPUT_EXISTING", "UNKNOWN"])
                view, lifetime = random_view(rng, tensor), 0
                if tensor in whole:
                    view = Tensor(tensor, (4,), (1,))
                if tensor >= 4:
                    if tensor not in creators or rng.random() < 0.2:
                        creators[tensor] = (3 << 32) + number * 10 + idx
                    lifetime = creators[tensor]
                    self.add_edge(lifetime, source="creator", arg=idx, flags=["wait", "retain"])
                place = {"shape": view.shape, "strides": view.strides, "start_offset": str(view.offset)}
                args.append({"idx": idx, "type": kind, "tensor_id": str(tensor), "dtype": view.dtype, **place})
                touched = {(lifetime, byte) for byte in bytes_of(view, self.addresses[tensor])}
                self.accesses.append((number, idx, kind != "INPUT", touched))
                if manual or kind == "UNKNOWN":
                    self.exempt.add((number, idx))
            self.tasks.append({"task_id": str(self.ids[-1]), "scope": "manual" if manual else "auto", "args": args})
            for _ in range(int(rng.random() * 2 * density + 0.5) * (number > 0)):
                earlier, flags = rng.randrange(number), rng.choice([["wait"], ["wait", "retain"], ["retain"]])
                self.add_edge(self.ids[earlier], source="explicit", arg=-1, flags=flags)
                if "wait" in flags:
                    self.waits.add((earlier, number))

    def add_edge(self, pred, **fields):
        self.edges.append({"pred": str(pred), "succ": str(self.ids[-1]), **fields})

    def document(self):
        tensors = [{"tensor_id": str(n), "buffer_addr": str(at), "version": n} for n, at in enumerate(self.addresses)]
        return json.loads(json.dumps({"tasks": self.tasks, "tensors": tensors, "edges": self.edges, "more": [1.5]}))


def pairs_of(listing):
    return sorted((c.earlier, c.earlier_use.idx, c.later, c.later_use.idx) for c in listing.conflicts)


@quickly
@seeds
def test_a_dump_gets_every_pair_reported_and_no_edge_to_spare(seed):
    rng = random.Random(seed)
    made, strict = RandomDump(rng), rng.random() < 0.3
    document, count = made.document(), len(made.tasks)
    dump = read_dump(json.dumps(document, indent=rng.choice([None, 1])))
    findings = audit(dump, strict=strict, max_pairs=None)

    ancestors = ancestors_by(made.waits, count)
    unordered = {pair for pair in conflicting(made.accesses) if pair[0] not in ancestors[pair[2]]}
    exempt = set() if strict else {pair for pair in unordered if {pair[:2], pair[2:]} & made.exempt}
    assert pairs_of(findings.errors) == sorted(unordered - exempt)
    assert pairs_of(findings.exempt) == sorted(exempt)
    missing = reduction(made.waits | {(a, b) for a, _, b, _ in unordered - exempt}, count) - made.waits
    assert sorted(findings.missing_edges) == sorted(missing)

    fixed_text = "".join(dump.with_edges(findings.missing_edges))
    fixed = json.loads(fixed_text)
    added = fixed["edges"][len(made.edges) :]
    assert {**fixed, "edges": fixed["edges"][: len(made.edges)]} == document
    assert {(int(e["pred"]), int(e["succ"])) for e in added} == {(made.ids[a], made.ids[b]) for a, b in missing}
    assert audit(read_dump(fixed_text), strict=strict).missing_edges == []

    short = audit(dump, strict=strict, max_pairs=3)
    assert short.missing_edges == findings.missing_edges
    assert missing <= {(conflict.earlier, conflict.later) for conflict in short.errors.conflicts}
    for listing, whole in ((short.errors, findings.errors), (short.exempt, findings.exempt)):
        assert not listing.complete or pairs_of(listing) == pairs_of(whole)
