"""A frontend's loop over two bands of a result, with one scratch buffer for both."""

from ptopass.tasks import TaskGraph, Tensor

graph = TaskGraph()
scratch = Tensor.new((16, 256))
result = Tensor.new((32, 256), "FLOAT16")

for band in (result[:16], result[16:]):
    print("writer", graph.submit(inouts=[scratch]))
    # These two share no output and only read the scratch buffer, so they run side by side.
    for half in (slice(0, 128), slice(128, 256)):
        print("reader", graph.submit(inputs=[scratch], outputs=[band[:, half]]))
