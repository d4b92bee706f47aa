"""Fail as scripts written for Linux do on Windows, and print the fix of each: habits.py FUNCTION..."""

import ctypes
import json
import os
import socket
import subprocess
import sys
import tempfile
from multiprocessing.connection import Listener
from pathlib import Path

from winsafe_mp._advice import for_error, for_last_command


def load(path, message="Error opening file '{}'"):
    """Open a file as a native library does that passes UTF-8 to the C runtime."""
    runtime = ctypes.CDLL("ucrtbase")
    runtime.fopen.restype = ctypes.c_void_p
    assert not runtime.fopen(path.encode(), b"rb")
    raise ValueError(message.format(path))


def uses_curses():
    __import__("curses")


def unix_socket():
    socket.socket(socket.AF_UNIX)


def unix_listener():
    Listener("simulator.sock", "AF_UNIX")


def fifo():
    os.mkfifo("frames")


def home():
    os.environ["HOME"]


def home_is_none():
    os.getenv("HOME") + "/runs"


def user():
    os.environ["USER"]


def own_key_named_user():
    {}["USER"]


def seed():
    __import__("numpy").random.randint(2**32)


def seed_up_to_a_types_limit():
    numpy = __import__("numpy")
    numpy.random.randint(numpy.iinfo(numpy.uint32).max)


def another_file_in_a_line_with_tmp():
    print("/tmp/winsafe_mp absent", Path("absent.yaml").read_bytes())


def tmp_in_another_error():
    raise RuntimeError("the loss is NaN. See /tmp/winsafe_mp absent")


def temporary_file_after_its_end():
    with tempfile.NamedTemporaryFile() as file:
        pass
    Path(file.name).read_bytes()


def seed_of_a_narrow_type():
    __import__("numpy").random.default_rng().integers(2**32, dtype="int32")


def tmp_in_a_librarys_words():
    raise OSError("Cannot save file into a non-existent directory: '\\tmp\\winsafe_mp absent'")


def tmp_only_in_the_line():
    int(len("/tmp/winsafe_mp absent") * "x")


def under_tmp():
    Path("/tmp/winsafe_mp absent/model.pt").touch()  # Wine has a /tmp.


def under_a_folder_named_tmp():
    Path("runs/tmp/model.pt").touch()


def buried_rename():
    Path("best.tmp").touch(), Path("best.pt").touch()
    try:
        os.rename("best.tmp", "best.pt")
    except OSError as error:
        raise RuntimeError("cannot save") from error


def buried_twice():
    try:
        try:
            os.setsid()
        finally:
            abs(None)
    finally:
        None.strip()


def temporary_file():
    with tempfile.NamedTemporaryFile(suffix=".xml") as file:
        load(file.name)


def temporary_file_that_the_error_does_not_name():
    with tempfile.NamedTemporaryFile(suffix=".urdf") as file:
        load(file.name, "Cannot load URDF file.")


def temporary_file_that_seems_empty():
    with tempfile.NamedTemporaryFile(suffix=".xml") as file:
        load(file.name, "ParseXML: empty file '{}'")


def another_file_in_the_line_of_a_temporary_one():
    with tempfile.NamedTemporaryFile() as file:
        print(file.name, Path("absent.xml").read_bytes())


def another_file_beside_a_temporary_one():
    with tempfile.NamedTemporaryFile() as file:
        file.write(Path("absent.xml").read_bytes())


def not_ascii():
    Path("J\u00fcrgen M").mkdir(), Path("J\u00fcrgen M/robot.xml").touch()
    raise OSError(
        f"ROM file not found: {os.path.abspath('J' + chr(0xFC) + 'rgen M/robot.xml')}. Check the path."
    )


def not_ascii_and_garbled():
    load("J\u00fcrgen M/robot.xml", "could not open J??rgen M/robot.xml")


def not_ascii_and_absent():
    load("J\u00fcrgen M/absent.xml")


def not_ascii_key():
    raise KeyError("J\u00fcrgen M/robot.xml not found")


def folder_beside_a_sync():
    with open(".", "w") as file:
        os.fsync(file)


def folder():
    Path.cwd().read_text()


def folder_to_sync():
    os.fsync(os.open(".", os.O_RDONLY))


def shell():
    subprocess.run("no_such_simulator 2> /dev/null", shell=True, check=True)


def system_with_the_syntax_of_windows():
    os.system('echo "rm a &" > nul & echo 1 > nul 2>&1')
    raise ConnectionError


def system():
    os.system("exec nohup simulator > /dev/null 2>&1 &")
    raise ConnectionError("the simulator does not answer")


def own_bug_after_system():
    abs(None)


if __name__ == "__main__":
    for variable in ("HOME", "USER"):
        os.environ.pop(variable, None)
    fixes = {}
    for function in sys.argv[1:]:
        try:
            globals()[function]()
        except Exception as error:
            fix = for_error(error) or for_last_command(error)
            fixes[function] = str(error) if function.startswith("folder") else fix
    print(f"\n{json.dumps(fixes)}")
