"""The table of advice: from what has gone wrong to what the user can do. The first row that fits wins."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from . import paths, wording

# What a row can be about, and the text that its pattern is searched in.
ERROR = "an error's traceback, also of one that was raised in another process"
WINDOWS_ERROR = "the same, on Windows only"
WORKER_ERROR = "the last line of the traceback of a worker that has failed"
EXIT_CODE = "a worker's exit code, as 0xC0000005 or SIGSEGV"
CRASH = "the stacks of a worker's threads at a native crash"
OBJECT = "what cannot be pickled: shared, file, env or nothing, and then a line for each of its classes"
FILE_CALL = "a failed file call on Windows: what it does, the name of errno, and the Windows code"
TRIAL_ERROR = "an error in the worker of `check`: the names of its classes"


class Advice(NamedTuple):
    """One row.

    Attributes:
        fix: The fix, or a function, which leaves the case to the later rows if it gives none.
        name: For an error, its words in docs/symptoms.md. For an exit code or an object, what it is called.
    """

    about: str
    pattern: str
    fix: str | Callable[[wording.Case], str]
    name: str = ""


MEMORY = (
    "The machine ran out of memory. Use fewer workers, keep large imports such as torch out of them "
    "(import those inside main(), or use winsafe_mp's vector envs), or enlarge the paging file. "
    "`winsafe-mp doctor --workers N` shows how many fit."
)
ENV_FROM_PARENT = (
    "If an env was built in the parent and sent to the worker, its native pointers mean nothing there. "
    "Build it in the worker: write `lambda: make_env()`, and not `lambda: env`."
)

_SENDER_GONE = (
    "A torch tensor was read from a queue or pipe after its sender had exited. Only the name of its shared "
    "memory travels, and Windows frees that with the sender. Keep the sender alive until the tensor has been "
    "read, or send `tensor.numpy()`."
)


def _needs_flag(problem: str) -> Callable[[wording.Case], str]:
    return functools.partial(wording.like_linux, problem=problem)


def _or_flag(fix: str) -> Callable[[wording.Case], str]:
    return functools.partial(wording.or_like_linux, fix=fix)


GUARD_ADVICE = """\
Each worker imports your script again, and the script started workers while being imported.
Put the code that starts the work under a guard:

    def main():
        ...

    if __name__ == "__main__":
        main()

Or start the workers as a fork does: winsafe_mp.install(like_fork=True), or `winsafe-mp run --like-fork`."""


NATIVE = (
    "Native code crashed, so there is no Python exception. Look at the library named in the first frame "
    "of the stack, such as an emulator or a driver; run one env without workers to debug it."
)
_DLL = "A DLL failed to load. Reinstall the package being imported, and the Visual C++ runtime."
_SILENT = (
    "It left no traceback, so it called os._exit() or something outside ended it: Task Manager, "
    "`kill`, antivirus, or the system when memory ran out."
)
GENERAL = "Create it in the worker (inside the factory or the target function), and send only plain values."


ENV = 'Build the env inside the factory, so that each worker makes its own: lambda: gym.make("CartPole-v1").'


_EMULATOR = "Start the emulator or simulator inside the factory, and send only its settings, such as a path."

TABLE = (
    Advice(
        WINDOWS_ERROR,
        r"No module named '_?curses'",
        "Python for Windows comes without curses. Install it with: pip install windows-curses",
        "No module named '_curses'",
    ),
    Advice(
        WINDOWS_ERROR,
        r"(has no attribute|name) '(AF_UNIX|\w*Unix\w+Server|\w+_unix_(server|connection))'"
        r"|Family AF_UNIX is not recognized|in create_unix_\w+\n(?:.*\n)*?NotImplementedError",
        "Python for Windows has no Unix sockets (AF_UNIX). On both sides, use socket.AF_INET with an address "
        'such as ("127.0.0.1", 5555). Between your own workers, use multiprocessing.Pipe().',
        "module 'socket' has no attribute 'AF_UNIX'",
    ),
    Advice(
        WINDOWS_ERROR,
        r"(has no attribute|name) 'mkfifo'",
        "Windows has no os.mkfifo. Between your own workers, use multiprocessing.Pipe(). With another "
        "program, use subprocess.Popen with stdin=PIPE and stdout=PIPE, or a socket on 127.0.0.1.",
        "module 'os' has no attribute 'mkfifo'",
    ),
    Advice(WINDOWS_ERROR, r"No module named '(\w+)'", wording.unix_name, "No module named 'resource'"),
    Advice(
        WINDOWS_ERROR,
        r"(?:module '(?:os|signal|faulthandler|winsafe_mp\._unix\.\w+)'|'Usage' object)"
        r" has no attribute '(\w+)'"
        r"|cannot import name '(\w+)' from '(?:os|signal|winsafe_mp\._unix\.\w+)'",
        wording.unix_name,
        "module 'signal' has no attribute 'SIGALRM'",
    ),
    Advice(
        WINDOWS_ERROR,
        "preexec_fn is not supported on Windows",
        wording.before_exec,
        "preexec_fn is not supported on Windows",
    ),
    Advice(
        WINDOWS_ERROR,
        r"select\(.*\n(?:.*\n)*?OSError: \[WinError 100(38|45|93)\]",
        f"On Windows select() takes only sockets. For the pipes of multiprocessing, use {wording.FLAG}. "
        "Read any other pipe or file in a thread.",
        "[WinError 10038]",
    ),
    Advice(
        WINDOWS_ERROR,
        r"in nice_set\n(?:.*\n)*?\w*Error: |priority .* not valid|invalid priority",
        _needs_flag("Windows has classes of priority in place of a niceness."),
        "[WinError 87]",
    ),
    Advice(
        WINDOWS_ERROR,
        "cannot instantiate 'PosixPath'",
        _needs_flag("This file holds a path object that was saved on Linux."),
        "cannot instantiate 'PosixPath'",
    ),
    Advice(
        WINDOWS_ERROR,
        r"'(charmap|gbk|cp9\d\d)' codec can't (en|de)code",
        _needs_flag(
            "On Windows, output and text files are UTF-8 only with the variable PYTHONUTF8=1, or a flag."
        ),
        "'charmap' codec can't encode character",
    ),
    Advice(
        WINDOWS_ERROR,
        r"(?s)\A(?!.*(\.integers\b|dtype\s*=\s*\S*\bint32)).*(low|high) is out of bounds for int32",
        _or_flag("On Windows np.random.randint draws only 32 bits. Pass dtype=np.int64."),
        "high is out of bounds for int32",
    ),
    *(
        Advice(
            WINDOWS_ERROR,
            rf"in __getitem__\n(?:    .*\n)*KeyError: '{name}'"
            rf"|(getenv|environ\.get)\(['\"]{name}['\"]\)(?:.*\n)*?\w+Error: .*NoneType",
            _or_flag(f"Windows does not set the variable {name}. Use {instead}."),
            f"KeyError: '{name}'",
        )
        for name, instead in (("HOME", 'os.path.expanduser("~")'), ("USER", "getpass.getuser()"))
    ),
    Advice(WINDOWS_ERROR, "returned non-zero exit status", wording.unix_command, "non-zero exit status"),
    Advice(ERROR, r"\[WinError (?:123|267)\][^\n]*?: (['\"][^\n]*)", paths.bad_name, "[WinError 123]"),
    Advice(
        WINDOWS_ERROR,
        r"\[(?:Errno 22?|WinError (?:2|3|87))\][^\n]*: (['\"][^\n]*)",
        paths.bad_name,
        "[Errno 22] Invalid argument",
    ),
    Advice(
        ERROR,
        r"\[WinError 1314\]",
        "Windows lets you make a symbolic link only in Developer Mode. Turn that on in Settings (search for "
        '"Developer Mode"), or copy the file instead.',
        "[WinError 1314]",
    ),
    Advice(
        WINDOWS_ERROR,
        r"in _execute_child\n(?:.*\n)*?FileNotFoundError: \[WinError 2\]",
        wording.missing_program,
        "[WinError 2]",
    ),
    Advice(WINDOWS_ERROR, "", paths.open_temporary_file, "Error opening file"),
    Advice(
        WINDOWS_ERROR,
        r"(?ms)\A.*^(?! +File )([^\n]*['\" ])?(?P<drive>\w:)?[\\/]+"
        r"(?P<folder>(var[\\/]+)?tmp|dev[\\/]+(shm|null))(?![\w.-])(?P<rest>[^'\"\n]*)",
        paths.unix_folder,
        "No such file or directory: '/tmp/",
    ),
    Advice(WINDOWS_ERROR, paths.NOT_OPENED, paths.not_ascii, "No such file"),
    Advice(
        ERROR,
        r"have NCCL built in",
        'NCCL exists only on Linux. Pass backend="gloo" to torch.distributed.init_process_group().',
        "Distributed package doesn't have NCCL built in",
    ),
    Advice(
        ERROR,
        r"cuda runtime error \(801\)|_(share|new_shared)_cuda(?:.*\n)*?.*CUDA error: operation not supported",
        "Windows cannot share a CUDA tensor with another process. Send `tensor.cpu()`, or keep the shared "
        "model on the CPU, and move it to the GPU in the worker.",
        "cuda runtime error (801)",
    ),
    Advice(ERROR, r"Couldn't open shared .*error code: <2>", _SENDER_GONE, "Couldn't open shared event"),
    Advice(
        CRASH, r"Current thread.*\n(?:  File .*\n){1,3}?(?<= in rebuild_storage_filename\n)", _SENDER_GONE
    ),
    Advice(ERROR, r"OSError: exception: access violation", ENV_FROM_PARENT, "exception: access violation"),
    Advice(ERROR, r"WinError 1455\]|error code: <1455>|paging file is too small", MEMORY, "[WinError 1455]"),
    Advice(
        WORKER_ERROR, r"MemoryError|Error 145[05]\]|paging file|Cannot allocate memory|\[Errno 12\]", MEMORY
    ),
    Advice(
        WORKER_ERROR,
        r"__mp_main__|Can't get attribute .* '__main__'|'__main__' has no attr",
        "The worker cannot find something that your script defines. Define it before the worker "
        'starts, at the top level and outside `if __name__ == "__main__":`, or use like_fork=True.',
    ),
    Advice(EXIT_CODE, "0xC0000005", f"{NATIVE} {ENV_FROM_PARENT}", "access violation"),
    Advice(EXIT_CODE, "0xC0000006", NATIVE, "a mapped file became unreadable"),
    Advice(EXIT_CODE, "0xC0000017", MEMORY, "out of memory"),
    Advice(EXIT_CODE, "0xC000001D|SIGILL", NATIVE, "illegal instruction"),
    Advice(EXIT_CODE, "0xC0000094", NATIVE, "integer division by zero"),
    Advice(EXIT_CODE, "0xC00000FD", NATIVE, "stack overflow"),
    Advice(EXIT_CODE, "0xC000012D", MEMORY, "out of memory: the commit limit was reached"),
    Advice(EXIT_CODE, "0xC0000135", _DLL, "DLL not found"),
    Advice(EXIT_CODE, "0xC0000139", _DLL, "DLL entry point not found"),
    Advice(EXIT_CODE, "0xC000013A", "", "ended by Ctrl-C"),
    Advice(EXIT_CODE, "0xC0000142", _DLL, "a DLL failed to start"),
    Advice(EXIT_CODE, "0xC0000374", NATIVE, "heap corruption"),
    Advice(EXIT_CODE, "0xC0000409", NATIVE, "abort() or a stack buffer overrun"),
    Advice(EXIT_CODE, "0x(?!FFFFFFFF)", NATIVE),
    Advice(EXIT_CODE, "SIGSEGV", NATIVE, "segmentation fault"),
    Advice(EXIT_CODE, "SIGABRT", NATIVE, "aborted"),
    Advice(EXIT_CODE, "SIGBUS", NATIVE, "bus error"),
    Advice(EXIT_CODE, "SIGFPE", NATIVE, "arithmetic fault"),
    Advice(EXIT_CODE, "SIGKILL", _SILENT, "killed"),
    Advice(EXIT_CODE, "SIGTERM", _SILENT, "terminated"),
    Advice(EXIT_CODE, "", _SILENT),
    Advice(
        OBJECT,
        "^shared\n",
        "Give it to the process when that starts (in args=, or captured by the factory), "
        "or use one from a multiprocessing.Manager().",
        "a multiprocessing object",
    ),
    Advice(
        OBJECT,
        "^file\n",
        "Send the path, and open the file in the worker. "
        "If workers share one file, use winsafe_mp.append(path, line).",
        "an open file",
    ),
    Advice(
        OBJECT,
        r"\nbuiltins\.(function|type)\n",
        "Define it with `def` or `class` at the top level of a module; functools.partial can bind "
        "its arguments. Under winsafe_mp.install(), lambdas and closures travel as they are.",
        "a lambda, or a function or class that cannot be imported by its name",
    ),
    Advice(
        OBJECT,
        r"\n(_thread\.(lock|RLock|LockType)|threading\.(Condition|Event|Semaphore|Barrier|Lock))",
        "Create the lock in the worker. To lock across processes, use multiprocessing.Lock(); "
        "for a file, winsafe_mp.locked(path).",
        "a thread lock",
    ),
    Advice(
        OBJECT,
        r"\n(_?socket\.socket|ssl\.)",
        "Send the address, and connect in the worker: each needs a connection of its own.",
        "a socket",
    ),
    Advice(
        OBJECT,
        r"\n(builtins\.(generator|coroutine|async_generator))",
        "Send a list of its values, or create the generator in the worker, from its arguments.",
        "a generator",
    ),
    Advice(
        OBJECT,
        r"\n(_?ctypes\.)",
        "Load the library in the worker, from its path: an address means nothing in another process.",
        "a ctypes pointer or library",
    ),
    Advice(
        OBJECT,
        r"\n(_?weakref(set)?\.)",
        "Send the object itself, and make the weak reference in the worker.",
        "a weak reference",
    ),
    Advice(
        OBJECT,
        r"\n((pyboy|ale_py|retro|stable_retro|mujoco|pybullet|vizdoom|nes_py|pygame|Box2D)\b)",
        _EMULATOR,
        "an emulator handle",
    ),
    Advice(
        OBJECT,
        r"\n(sqlite3\.)",
        "Send the database's path, and connect in the worker.",
        "a database connection",
    ),
    Advice(OBJECT, r"\n(mmap\.)", "Send the file's path, and map it in the worker.", "a memory map"),
    Advice(
        OBJECT,
        r"\n(builtins\.module)",
        "Import it inside the function that uses it, or send its name.",
        "a module",
    ),
    Advice(
        OBJECT,
        r"\n(multiprocess(ing)?\.(pool|managers|process)\.|concurrent\.futures\.)",
        "Keep it in the parent. To talk to the parent, give the worker a multiprocessing.Queue.",
        "a pool, manager or process",
    ),
    Advice(OBJECT, "^env\n", ENV, "a prebuilt env"),
    Advice(
        OBJECT, "(?i)^.*\n.*(emulator|simulator|capsule)", _EMULATOR, "an emulator or other native handle"
    ),
    Advice(FILE_CALL, "^rename.* 183", paths.rename_onto),
    Advice(FILE_CALL, "^(open|create|rename).*(EINVAL| 267)|^(create|rename).*ENOENT", paths.colon),
    Advice(FILE_CALL, "^(open|create) (file|descriptor): EACCES", paths.folder_as_file),
    Advice(FILE_CALL, "^(create|rename).*ENOENT", paths.not_created),
    Advice(
        FILE_CALL,
        "^attach to shared memory: ENOENT",
        "On Windows a SharedMemory block vanishes once no process has it open. Keep the creator's "
        "SharedMemory object alive, and do not close() it, until the others have attached",
    ),
    Advice(TRIAL_ERROR, r"\b(UnregisteredEnv|(Name|Namespace|Version)NotFound)\b", wording.unknown_env_id),
    Advice(TRIAL_ERROR, "ModuleNotFoundError", wording.missing_module),
)
