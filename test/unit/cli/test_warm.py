"""The shim hands its job to a warm process, and is none the worse if that fails."""

import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from ptopass.warm import client

pytestmark = pytest.mark.skipif(not Path("/proc/self/cmdline").exists(), reason="processes are found through /proc")


def warm_processes(folder):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            words = path.read_bytes()
            found += [int(path.parent.name)] * (b"ptopass.warm.server" in words and os.fsencode(folder) in words)
    return found


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def kill_all(folder):
    for process in warm_processes(folder):
        with suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)


@pytest.fixture
def runtime(ptopass, monkeypatch):
    """A folder for sockets, whose path is short enough for one."""
    ptopass("shim", "shim")
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("XDG_RUNTIME_DIR", folder)
        monkeypatch.setenv("PTOPASS_NO_WARM", "0")
        yield folder
        kill_all(folder)


def shim(*words, **settings):
    return subprocess.run([Path("shim/ptoas").absolute(), *words], capture_output=True, text=True, **settings)


def test_each_job_has_its_callers_folder_environment_streams_and_status(ptopass, runtime):
    assert shim("add.pto", "-o", "first.cpp").returncode == 0
    (process,) = warm_processes(runtime)
    assert Path("first.cpp").read_text() == ptopass("add.pto").out

    Path("other").mkdir()
    flags = {**os.environ, "PTOPASS_FLAGS": "-O2 --report"}
    done = shim("../add.pto", "-o", "second.cpp", cwd="other", env=flags, umask=0o077)
    assert "modelled cycles" in done.stderr
    assert Path("other/second.cpp").read_text() == ptopass("add.pto", "-O2").out
    assert Path("other/second.cpp").stat().st_mode & 0o777 == 0o600

    done = shim("missing.pto", "-o", "third.cpp")
    assert done.returncode == 1 and "cannot read missing.pto" in done.stderr
    assert process in warm_processes(runtime)


def test_calls_go_on_when_the_warm_process_is_killed_among_them(ptopass, runtime):
    calls = [subprocess.Popen(["shim/ptoas", "add.pto", "-o", f"{number}.cpp"]) for number in range(4)]
    until(lambda: warm_processes(runtime))
    kill_all(runtime)
    assert [call.wait() for call in calls] == [0] * 4
    assert {Path(f"{number}.cpp").read_text() for number in range(4)} == {ptopass("add.pto").out}


def test_callers_that_were_queueing_when_it_ended_start_another(runtime):
    shim("add.pto", "-o", "first.cpp")
    until(lambda: len(warm_processes(runtime)) == 1)
    (old,), (path,) = warm_processes(runtime), (each for each in Path(runtime).glob("*/*") if each.is_socket())
    os.kill(old, signal.SIGSTOP)
    caller = subprocess.Popen(["shim/ptoas", "add.pto", "-o", "second.cpp"])
    until(lambda: Path("/proc/net/unix").read_text().count(str(path)) == 2)
    os.kill(old, signal.SIGKILL)
    assert caller.wait() == 0 and Path("second.cpp").read_text() == Path("first.cpp").read_text()
    assert set(warm_processes(runtime)) - {old}


def test_a_link_to_a_descriptor_leads_to_the_callers(runtime):
    with open("add.pto") as kernel:
        os.symlink(f"/dev/fd/{kernel.fileno()}", "linked.pto")
        assert shim("linked.pto", "-o", "out.cpp", pass_fds=[kernel.fileno()]).returncode == 0
    assert "TADD" in Path("out.cpp").read_text()


def test_a_job_ends_with_its_caller(runtime):
    os.mkfifo("endless.pto")
    caller = subprocess.Popen(["shim/ptoas", "endless.pto", "-o", "out.cpp"])
    with open("endless.pto", "w"):
        assert len(warm_processes(runtime)) == 2
        caller.kill()
        caller.wait()
        until(lambda: len(warm_processes(runtime)) == 1)
    assert not Path("out.cpp").exists()


def test_a_job_does_not_inherit_the_limits_of_an_earlier_caller(runtime):
    limited = shim("add.pto", "-o", "out.cpp", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9)))
    assert "File too large" in limited.stderr
    assert shim("add.pto", "-o", "out.cpp").returncode == 0


def test_a_job_ends_with_its_caller_though_the_first_caller_blocked_signals(runtime):
    shim("add.pto", "-o", "first.cpp", preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO]))
    until(lambda: len(warm_processes(runtime)) == 1)
    test_a_job_ends_with_its_caller(runtime)


def test_a_folder_named_dev_is_no_device(runtime):
    Path("dev").mkdir()
    assert shim("add.pto", "-o", str(Path("dev/out.cpp").absolute())).returncode == 0
    assert warm_processes(runtime)


def test_a_stopped_process_gets_no_stream_and_is_waited_for_once(runtime):
    shim("add.pto", "-o", "first.cpp")
    until(lambda: len(warm_processes(runtime)) == 1)
    (stopped,) = warm_processes(runtime)
    os.kill(stopped, signal.SIGSTOP)
    impatient = "from ptopass.warm import client; client._PATIENCE_SECONDS = 0.05; client.main(%r)"
    command = [sys.executable, "-P", "-c", impatient % ["add.pto", "-o", "second.cpp"]]
    subprocess.run(command, capture_output=True, timeout=30, check=True)
    assert warm_processes(runtime) == [stopped]
    assert shim("add.pto", "-o", "third.cpp", timeout=15).returncode == 0
    assert set(warm_processes(runtime)) > {stopped}
    assert Path("second.cpp").read_text() == Path("third.cpp").read_text() == Path("first.cpp").read_text()


def test_each_job_touches_the_socket(runtime):
    shim("add.pto", "-o", "first.cpp")
    (path,) = (each for each in Path(runtime).glob("*/*") if each.is_socket())
    os.utime(path, (0, 0))
    shim("add.pto", "-o", "second.cpp")
    assert path.stat().st_mtime > 0


def test_a_caller_waits_for_as_long_as_others_are_served(tmp_path):
    def recv(_):
        if not times:
            return client.READY
        os.utime(tmp_path, (0, times.pop()))
        raise TimeoutError

    connection, times = SimpleNamespace(recv=recv, settimeout=lambda _: None), [3, 2, 1]
    assert client._greeting(connection, str(tmp_path)) == client.READY
    times = [5, 5]
    with pytest.raises(TimeoutError):
        client._greeting(connection, str(tmp_path))


def test_standard_input_is_not_handed_over_since_it_cannot_be_read_twice(runtime):
    assert shim("--emit-pto-ir", "-o", "out.pto", input=Path("add.pto").read_text()).returncode == 0
    assert "pto.tadd" in Path("out.pto").read_text()
    assert not warm_processes(runtime)


@pytest.mark.parametrize("why", ["turned off", "standard output", "a folder that others can open", "no such folder"])
def test_nothing_is_started(runtime, monkeypatch, why):
    if why == "turned off":
        monkeypatch.setenv("PTOPASS_NO_WARM", "1")
    elif why == "no such folder":
        monkeypatch.setenv("XDG_RUNTIME_DIR", f"{runtime}/missing")
    elif why != "standard output":
        Path(runtime, f"ptopass-{os.geteuid()}").mkdir()
        Path(runtime, f"ptopass-{os.geteuid()}").chmod(0o755)
    done = shim("add.pto", "-o", "-" if why == "standard output" else "out.cpp")
    assert "TADD" in (done.stdout or Path("out.cpp").read_text())
    assert not warm_processes(runtime)


SERVE = """
import socket, sys
from ptopass.warm.server import serve
serve(socket.socket(fileno=0), float(sys.argv[1]))
"""


@pytest.mark.parametrize("changes", ["", "module.py", "grammar.lark"], ids=["idle", "module", "grammar"])
def test_it_exits_when_idle_or_when_its_installation_changes(runtime, changes):
    probe = Path("more", changes or "module.py").absolute()
    probe.parent.mkdir()
    probe.touch()
    start = f"import ptopass; ptopass.__path__.append({str(probe.parent)!r})"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := f"{runtime}/own")
        listener.listen()
        server = subprocess.Popen([sys.executable, "-c", start + SERVE, "600" if changes else "0.1"], stdin=listener)
    for greeting in [b"+", b""] * bool(changes):
        with socket.socket(socket.AF_UNIX) as caller:
            caller.connect(path)
            caller.shutdown(socket.SHUT_WR)
            assert caller.recv(1) == greeting
        probe.write_text("upgraded = True")
    assert server.wait(60) == 0
