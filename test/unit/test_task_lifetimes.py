"""Heap addresses that change hands, with creator edges as sparse as the runtime writes them."""

import json

from ptopass.tasks.audit import audit
from ptopass.tasks.dump import read_dump

A, B, EXTERNAL = 0x8000, 0x8400, 0x100000  # B is packed behind A.
ALLOC, NEXT_ALLOC = 100, 101  # Calls of alloc_tensors, which are not in `tasks`.


def task(*args, creator=None, after=(), scope="auto"):
    """Each arg is (type, address). `creator` is named for the first only."""
    return args, creator, after, scope


def check(*steps):
    """The missing edges, and the pairs of tasks that are listed apart."""
    tasks, edges = [], []
    view = {"dtype": "INT8", "shape": [1000], "strides": [1], "start_offset": "0"}
    for number, (args, creator, after, scope) in enumerate(steps):
        records = [{"type": kind, **({"tensor_id": address, **view} if address else {})} for kind, address in args]
        tasks.append({"task_id": number, "scope": scope, "args": records})
        edges += [{"pred": pred, "succ": number, "source": "explicit"} for pred in after]
        if creator is not None:
            edges.append({"pred": creator, "succ": number, "source": "creator", "arg": 0})
    addresses = {address for args, *_ in steps for _, address in args if address}
    tensors = [{"tensor_id": at, "buffer_addr": at, "dtype": "INT8", "buffer_numel": 1000} for at in addresses]
    findings = audit(read_dump(json.dumps({"tasks": tasks, "tensors": tensors, "edges": edges})))
    return findings.missing_edges, [(conflict.earlier, conflict.later) for conflict in findings.exempt.conflicts]


def test_an_address_with_a_new_creator_is_a_new_buffer():
    read, write = ("INPUT", A), ("INOUT", A)
    assert check(task(read, creator=ALLOC), task(write, creator=NEXT_ALLOC)) == ([], [])
    assert check(task(read, creator=ALLOC), task(write, creator=ALLOC)) == ([(0, 1)], [])


def test_a_second_buffer_of_one_creator_has_no_edge_of_its_own():
    both = ("INPUT", A), ("INOUT", B)
    steps = task(*both, creator=ALLOC), task(*both, creator=NEXT_ALLOC), task(("INPUT", B), creator=NEXT_ALLOC)
    assert check(*steps[:2]) == ([], [])
    assert check(*steps) == ([(1, 2)], [])


def test_an_external_tensor_beside_heap_buffers_stays_one_buffer():
    both = ("INPUT", A), ("OUTPUT_EXISTING", EXTERNAL)
    assert check(task(*both, creator=ALLOC), task(*both, creator=NEXT_ALLOC)) == ([(0, 1)], [])


def test_a_creator_with_one_output_made_only_that_one():
    create, both = task(("OUTPUT", None)), (("INPUT", A), ("OUTPUT_EXISTING", B))
    assert check(create, task(*both, creator=0), create, task(*both, creator=2)) == ([(1, 3)], [])


def test_an_explicit_edge_hides_the_creator_edge():
    old, new = task(("INPUT", A), creator=ALLOC), task(("INPUT", A), creator=NEXT_ALLOC)
    assert check(old, new, task(("INOUT", A), after=[NEXT_ALLOC])) == ([(1, 2)], [])
    assert check(old, new, task(("INOUT", A), after=[ALLOC, NEXT_ALLOC])) == ([(0, 2), (1, 2)], [])


def test_a_manual_task_uses_the_buffer_that_was_created_last():
    create, manual = task(("OUTPUT", None)), task(("INOUT", A), scope="manual")
    steps = create, task(("INPUT", A), creator=0), create, manual, task(("INPUT", A), creator=2)
    assert check(*steps) == ([], [(2, 3), (3, 4)])


def test_external_tensors_overlap_by_address():
    assert check(task(("INPUT", EXTERNAL)), task(("INOUT", EXTERNAL + 999))) == ([(0, 1)], [])
    assert check(task(("INPUT", EXTERNAL)), task(("INOUT", EXTERNAL + 1000))) == ([], [])
