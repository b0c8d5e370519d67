"""The views and the argument checks of the task library."""

import pytest

from ptopass.tasks import TaskGraph, Tensor

CUBE = Tensor.new((4, 6, 8))


@pytest.mark.parametrize(
    ("view", "shape", "strides", "offset"),
    [
        (CUBE[-1], (6, 8), (8, 1), 144),
        (CUBE[1:3, ..., 2], (2, 6), (48, 8), 50),
        (CUBE[:, 5:1:-2, 6:99], (4, 2, 2), (48, -16, 1), 46),
        (CUBE.transpose(), (4, 8, 6), (48, 1, 8), 0),
        (CUBE.permute(2, 0, 1), (8, 4, 6), (1, 48, 8), 0),
        (CUBE[2:3].reshape(3, 16), (3, 16), (16, 1), 96),
        (CUBE[1, :, 2:4].reinterpret("int8"), (6, 8), (32, 1), 200),
    ],
)
def test_views(view, shape, strides, offset):
    assert (view.buffer, view.shape, view.strides, view.offset) == (CUBE.buffer, shape, strides, offset)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: CUBE[4], IndexError),
        (lambda: CUBE[0, 0, 0, 0], IndexError),
        (lambda: CUBE.permute(0, 0, 1), ValueError),
        (lambda: CUBE.reshape(5, 5), ValueError),
        (lambda: CUBE[:, :3].reshape(96), ValueError),
        (lambda: CUBE[..., 1:3].reinterpret("INT64"), ValueError),
        (lambda: Tensor.new((2,), "FLOAT7"), ValueError),
        (lambda: Tensor.new((-2,)), ValueError),
    ],
)
def test_impossible_views_are_refused(call, error):
    with pytest.raises(error):
        call()


def test_a_refused_task_leaves_the_graph_as_it_was():
    graph = TaskGraph()
    graph.submit(outputs=[CUBE])
    with pytest.raises(ValueError, match="not the id of a submitted task"):
        graph.submit(outputs=[CUBE], after=[1])
    with pytest.raises(TypeError, match="lists of tensors"):
        graph.submit(outputs=CUBE)
    assert graph.submit(inputs=[CUBE[0]]) == (1, (0,))
