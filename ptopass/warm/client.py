"""What the shim runs: hands its job to the warm process, or else becomes plain `ptopass`.

It is run as a script, without `site`, and imports only what is built into Python: it must start in a few milliseconds.
"""

import _socket
import fcntl
import marshal
import os
import resource
import stat
import sys
from zlib import crc32

TURN_OFF = "PTOPASS_NO_WARM"
READY = b"+"
_PATIENCE_SECONDS = 20
"""For the warm process to take any job. PyPTO gives up after a minute."""
_ATTEMPTS = 3
_BACKLOG = 4096
_MOST_LINKS = 40


def identity() -> bytes:
    """All that a job inherits from the warm process. Callers that differ in it do not share one."""
    settings = sorted(each for each in os.environb.items() if each[0].startswith((b"PYTHON", b"LC_", b"LANG")))
    places = [os.stat(path)[1:3] for path in ("/", "/proc/self/ns/mnt") if os.path.exists(path)]
    limits = [resource.getrlimit(getattr(resource, name)) for name in dir(resource) if name.startswith("RLIMIT_")]
    share = os.getpriority(os.PRIO_PROCESS, 0), sys.platform == "linux" and sorted(os.sched_getaffinity(0))
    return repr((sys.executable, __file__, settings, places, limits, share, os.getgid(), os.getgroups())).encode()


def _suits(argv: list[str]) -> bool:
    """Only a job from file to file can be done again if it dies, and needs no other descriptor of the caller's."""
    words = [*argv, *os.environ.get("PTOPASS_FLAGS", "").split()]
    has_input = any(word.endswith(".pto") and words[place - 1] != "-o" for place, word in enumerate(words))
    return "-o" in argv and has_input and not (any(map(_is_stream, words)) or os.environ.get(TURN_OFF) == "1")


def _is_stream(word: str) -> bool:
    path = word.partition("=")[2] if word.startswith("-") and "=" in word else word
    if path == "-":
        return True
    for _ in range(_MOST_LINKS):
        path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        if path.startswith(("/dev/", "/proc/")) and not path.startswith("/dev/shm/"):
            return True
        if not os.path.islink(path):
            break
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    return False


def _private_folder() -> str:
    parent = os.environ.get("XDG_RUNTIME_DIR") or os.environ.get("TMPDIR") or "/tmp"
    folder = os.path.abspath(os.path.join(parent, f"ptopass-{os.geteuid()}"))
    if os.path.isdir(parent):
        os.makedirs(folder, 0o700, exist_ok=True)
    found = os.lstat(folder)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(folder)
    return folder


def _connect(path: str) -> _socket.socket | None:
    connection = _socket.socket(_socket.AF_UNIX)
    if connection.connect_ex(path):
        connection.close()
        return None
    return connection


def _start(path: str) -> _socket.socket | None:
    """The socket listens from now on, so that callers queue while the process is still importing."""
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if connection := _connect(path):
            return connection
        if os.path.lexists(path):
            os.unlink(path)
        listener = _socket.socket(_socket.AF_UNIX)
        listener.bind(path)
        listener.listen(_BACKLOG)
        silence = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
        actions = [(os.POSIX_SPAWN_DUP2, listener.fileno(), 0), *silence]
        command = [sys.executable, "-P", "-m", "ptopass.warm.server", path]  # the path is for `ps`
        os.posix_spawn(sys.executable, command, os.environ, file_actions=actions, setsid=True, setsigmask=())
        listener.close()
        return _connect(path)


def _ready(path: str) -> _socket.socket | None:
    """Callers that were queueing when one process ended share the next, or hundreds would each import the compiler."""
    for _ in range(_ATTEMPTS):
        if not (connection := _connect(path) or _start(path)):
            continue
        try:
            if _greeting(connection, path) == READY:
                return connection
        except TimeoutError:
            os.unlink(path)  # So the next call starts another, and does not wait too.
            break
        except (ConnectionError, FileNotFoundError):  # Another caller may be replacing the socket.
            continue
    return None


def _greeting(connection: _socket.socket, path: str) -> bytes:
    """The process touches its socket for each job, which tells a long queue from one that has stopped."""
    connection.settimeout(_PATIENCE_SECONDS)
    while True:
        touched = os.stat(path).st_mtime_ns
        try:
            greeting = connection.recv(1)
        except TimeoutError:
            if os.stat(path).st_mtime_ns == touched:
                raise
        else:
            connection.settimeout(None)
            return greeting


def _hand_over(argv: list[str]) -> int | None:
    """The job's exit status, or None if it was not done."""
    key = identity()
    path = os.path.join(_private_folder(), f"{crc32(key):x}")
    descriptors = [0, 1, 2, os.open(os.curdir, os.O_RDONLY)]
    # Streams that were sent to a stopped process would stay open, and whoever reads them would wait for ever.
    if descriptors[-1] <= 2 or not (connection := _ready(path)):
        return None
    try:
        os.umask(mask := os.umask(0))
        request = marshal.dumps((key, list(map(os.fsencode, argv)), dict(os.environb), mask))
        rights = b"".join(each.to_bytes(4, sys.byteorder) for each in descriptors)
        connection.sendmsg([len(request).to_bytes(4, "big")], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
        connection.sendall(request)
        return next(iter(connection.recv(1)), None)
    finally:
        connection.close()


def main(argv: list[str]) -> None:
    try:
        status = _hand_over(argv) if _suits(argv) else None
    except OSError:
        status = None
    except KeyboardInterrupt:
        status = 130
    if status is None:
        # -P keeps the caller's working directory off the import path.
        os.execv(sys.executable, [sys.executable, "-P", "-m", "ptopass", *argv])
    os._exit(status)


if __name__ == "__main__":
    main(sys.argv[1:])
