import os
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "ptopass"]


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"  ", b"\t").rstrip(),
        lambda data: "// 逐元素相加, сложение 🙂\n".encode() + data,
        lambda data: "// 逐元素相加\n".encode("gbk") + data,
    ],
    ids=["crlf", "cr", "bom", "tabs", "utf-8 comment", "gbk comment"],
)
def test_a_file_as_people_save_it(ptopass, resave):
    Path("saved.pto").write_bytes(resave(Path("add.pto").read_bytes()))
    assert ptopass("saved.pto") == ptopass("add.pto")._replace(status=0)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:20],
        lambda data: bytes(range(256)),
        lambda data: data.replace(b"ins(%x, %y", b"ins(%x, %z"),
        lambda data: data.replace(b"step %c16", b"step %c0"),
        lambda data: b"module {" * 20_000,
    ],
    ids=["truncated", "only a comment", "binary", "undefined", "zero step", "deep"],
)
def test_bad_input_leaves_the_output_alone(ptopass, spoil):
    Path("add.pto").write_bytes(spoil(Path("add.pto").read_bytes()))
    Path("add.cpp").write_text("earlier")
    status, _, err = ptopass("add.pto", "-o", "add.cpp")
    file, line, column, severity, _ = err.split(":", 4)
    assert (status, file, line.isdigit(), column.isdigit(), severity) == (1, "add.pto", True, True, " error")
    assert Path("add.cpp").read_text() == "earlier"
    assert sorted(os.listdir()) == ["add.cpp", "add.pto"]


def test_an_endless_input_is_refused(ptopass):
    status, _, err = ptopass("/dev/zero")
    assert status == 1 and "at most" in err


def test_a_failed_write_leaves_the_output_alone(ptopass):
    Path("add.cpp").write_text("earlier")
    done = subprocess.run(
        ["sh", "-c", 'ulimit -f 1; "$@"', "sh", *COMMAND, "add.pto", "-o", "add.cpp"], capture_output=True
    )
    assert done.returncode == 1 and b"cannot write add.cpp" in done.stderr
    assert Path("add.cpp").read_text() == "earlier"
    assert sorted(os.listdir()) == ["add.cpp", "add.pto"]


def test_a_link_is_followed_and_the_mode_kept(ptopass):
    Path("real.cpp").touch(0o640)
    Path("link.cpp").symlink_to("real.cpp")
    assert ptopass("add.pto", "-o", "link.cpp").status == 0
    assert Path("link.cpp").is_symlink() and Path("real.cpp").stat().st_mode & 0o777 == 0o640
    assert Path("real.cpp").read_text() == ptopass("add.pto").out


def test_devices_are_written_through(ptopass):
    assert ptopass("add.pto", "-o", "/dev/null") == (0, "", "")
    assert Path("/dev/null").is_char_device()
    assert ptopass("add.pto", "-o", "/dev/stdout") == ptopass("add.pto")


@pytest.mark.parametrize(
    ("output", "message"),
    [("./add.pto", "is the input file"), ("absent/add.cpp", "No such file or directory"), (".", "Is a directory")],
)
def test_unusable_outputs(ptopass, output, message):
    before = Path("add.pto").read_text()
    status, _, err = ptopass("add.pto", "-o", output)
    assert status == 1 and message in err and Path("add.pto").read_text() == before


def test_standard_input_to_standard_output(ptopass):
    assert subprocess.check_output(COMMAND, input=Path("add.pto").read_text(), text=True) == ptopass("add.pto").out


def test_a_closed_pipe_ends_the_run_quietly(ptopass):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "add.pto"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_closed_streams_do_not_matter_to_a_file(ptopass):
    subprocess.run(
        ["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *COMMAND, "add.pto", "-o", "add.cpp", "--report"], check=True
    )
    assert Path("add.cpp").read_text() == ptopass("add.pto").out


def test_a_name_that_looks_like_an_option(ptopass):
    Path("-x.pto").write_text(Path("add.pto").read_text())
    assert ptopass("-O0", "--", "-x.pto") == ptopass("add.pto")
