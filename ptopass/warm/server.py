"""The warm process: imports the compiler once, and forks for each job that comes in on its standard input's socket."""

import fcntl
import gc
import importlib.util
import marshal
import os
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

import ptopass
from ptopass.cli.failure import prepare_process, status_of
from ptopass.cli.main import run
from ptopass.warm.client import READY, identity

IDLE_SECONDS = 60
_MOST_DESCRIPTORS = 1 << 16
_SOURCES = (".py", ".lark")
_KERNEL = """
func.func @warm(%x: !pto.ptr<f32>, %n: index) attributes {pto.kernel_kind = #pto.kernel_kind<vector>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %all = pto.make_tensor_view %x, shape = [%n, %c64], strides = [%c64, %c1] : !pto.tensor_view<?x?xf32>
  %t = pto.alloc_tile : !pto.tile_buf<vec, 1x64xf32>
  scf.for %i = %c0 to %n step %c1 {
    %row = pto.partition_view %all, offsets = [%i, %c0], sizes = [%c1, %c64] : !pto.tensor_view<?x?xf32>
    pto.tload ins(%row : !pto.partition_tensor_view<1x64xf32>) outs(%t : !pto.tile_buf<vec, 1x64xf32>)
    pto.tstore ins(%t : !pto.tile_buf<vec, 1x64xf32>) outs(%row : !pto.partition_tensor_view<1x64xf32>)
  }
  return
}"""


def serve(listener: socket.socket, idle_seconds: float) -> None:
    """Until no job has come for that long, or the installation has changed."""
    key, files = identity(), _installation()
    stamps = _stamps(files)  # Before the compiler is imported, so that no change goes unseen.
    _warm_up()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that finished jobs need not be waited for
    listener.settimeout(idle_seconds)
    gc.freeze()
    with suppress(OSError):
        while True:
            connection, _ = listener.accept()
            if _stamps(files) != stamps:
                return
            with suppress(OSError):
                os.utime(listener.getsockname())
            if not os.fork():
                listener.close()
                _do_job(connection, key)
            connection.close()


def _warm_up() -> None:
    """Imports and builds what the compiler leaves until it is needed."""
    from ptopass.dialects import pto
    from ptopass.dialects.pto.forms import expand
    from ptopass.dialects.pto.verification import rules_of
    from ptopass.dialects.xdsl_internals import speed_up_xdsl

    speed_up_xdsl()
    for op in pto.OPS.values():
        rules_of(op.definition)
        expand(op.definition.forms)
    ptopass.compile(_KERNEL, optimize=2)
    importlib.import_module("ptopass.cli.compile")


def _installation() -> list[str]:
    """Python, the sources of ptopass, and the folders of its libraries, in which an upgrade replaces entries."""
    walk = (each for root in ptopass.__path__ for each in os.walk(root, followlinks=True))
    sources = [os.path.join(folder, name) for folder, _, names in walk for name in names if name.endswith(_SOURCES)]
    libraries = [spec.origin for spec in map(importlib.util.find_spec, ("xdsl", "lark")) if spec and spec.origin]
    return [sys.executable, *sources, *libraries, *{os.path.dirname(os.path.dirname(file)) for file in libraries}]


def _stamps(files: list[str]) -> list[int]:
    return [os.stat(file).st_ctime_ns for file in files]


def _do_job(connection: socket.socket, key: bytes) -> NoReturn:
    try:
        connection.sendall(READY)
        length, descriptors, _, _ = socket.recv_fds(connection, 4, 4)
        request = connection.recv(int.from_bytes(length, "big"), socket.MSG_WAITALL)
        their_key, argv, environment, mask = marshal.loads(request)
        if their_key == key:
            _become_caller(descriptors, environment, mask)
            _end_with(connection)
            status = status_of(run, list(map(os.fsdecode, argv)))
            sys.stderr.flush()
            connection.sendall(bytes([status]))
    finally:
        os._exit(0)


def _become_caller(descriptors: list[int], environment: dict[bytes, bytes], mask: int) -> None:
    *streams, folder = descriptors
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.fchdir(folder)
    os.umask(mask)
    os.environb.clear()
    os.environb.update(environment)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def _end_with(connection: socket.socket) -> None:
    """The caller sends nothing more, so anything that happens on the socket is its death."""
    signal.signal(signal.SIGIO, lambda *_: _has_ended(connection) and signal.default_int_handler(signal.SIGINT, None))
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    signal.raise_signal(signal.SIGIO)  # in case it has died already


def _has_ended(connection: socket.socket) -> bool:
    try:
        return not connection.recv(1, socket.MSG_DONTWAIT)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


def main() -> None:
    # Whoever started the first caller may wait for its other descriptors to close, and may remove its folder.
    os.closerange(3, _MOST_DESCRIPTORS)
    os.chdir("/")
    prepare_process()
    listener = socket.socket(fileno=os.dup(0))
    os.dup2(2, 0)
    serve(listener, IDLE_SECONDS)


if __name__ == "__main__":
    main()
