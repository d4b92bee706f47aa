"""What other libraries and tools do to multiprocessing."""

import functools
import importlib
import multiprocessing.connection
import os
import shutil
import venv


def wrapped_wait():
    stock = multiprocessing.connection.wait
    multiprocessing.connection.wait = lambda *arguments: stock(*arguments)


def partial_wait():
    multiprocessing.connection.wait = functools.partial(multiprocessing.connection.wait)


def popen_subclass():
    module = importlib.import_module(f"multiprocessing.popen_spawn_{'win32' if os.name == 'nt' else 'posix'}")
    module.Popen = type("Popen", (module.Popen,), {})


def venv_launcher():
    shutil.copy2 = shutil.copyfile  # Wine lacks the call behind `copy2` from Python 3.12.
    venv.create("env", system_site_packages=True)
    python = "env/Scripts/python.exe" if os.name == "nt" else "env/bin/python"
    multiprocessing.set_executable(os.path.abspath(python))


PATCHERS = {
    "a wrapped wait": wrapped_wait,
    "a partial wait": partial_wait,
    "a Popen subclass": popen_subclass,
    "a venv's launcher": venv_launcher,
}
