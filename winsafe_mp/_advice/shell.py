"""Find what cmd.exe cannot understand in a command that was written for a Unix shell."""

from __future__ import annotations

import re
import shutil

_START = r"(?:^|[&|;(])\s*"
_SYNTAX = {
    "/dev/null": r">\s*/dev/null",
    "trailing &": r"&\s*$",
    "NAME=value before a command": r"^\s*\w+=\S*\s+\S",
    "$(...)": r"^(?!\s*(powershell|pwsh|wsl)).*\$\(",
    "$NAME": r"^(?!\s*(powershell|pwsh|wsl|ssh)).*\$\{?[A-Z]",
    "~/": r"^(?!\s*(powershell|pwsh|wsl|ssh)).*\s~/",
    "mkdir -p": rf"{_START}mkdir +-p\b",
    "./ before a program": rf"{_START}\./",
}
_PROGRAMS = (
    *("exec", "export", "source", "nohup", "setsid", "bash", "sh", "kill", "killall", "pkill", "sleep"),
    *("rm", "cp", "mv", "ls", "cat", "touch", "chmod", "ln", "grep", "which"),
)


def for_command(call: str, command: str) -> str:
    """Return the fix if `command` has something that only Unix knows. `call` says who has run it."""
    unquoted = re.sub(r'"[^"]*"', '""', command)
    words = dict.fromkeys(re.findall(rf"(?:{_START}|(?<=exec ))(\w+)(?=\s|$)", unquoted))
    lacking = [each for each in words if each in _PROGRAMS and not shutil.which(each)]
    lacking += [name for name, pattern in _SYNTAX.items() if re.search(pattern, unquoted)]
    if not lacking:
        return ""
    listed = " or ".join(filter(None, [", ".join(lacking[:-1]), lacking[-1]]))
    return (
        f"{call} gave this command to cmd.exe, which has no {listed}:\n  {command}\n"
        "Start a program with subprocess.Popen and a list of arguments, which does not wait for it. "
        "stdout=subprocess.DEVNULL drops its output. For files, use shutil and os."
    )
