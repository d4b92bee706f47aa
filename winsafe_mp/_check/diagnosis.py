"""Turn an exception in the trial worker into a fault with a fix."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence

from .._base.errors import Fault
from .._crash.exit_codes import advise

_UNKNOWN_ID = {"UnregisteredEnv", "NameNotFound", "NamespaceNotFound", "VersionNotFound"}


def diagnose(name: str, stage: str, kinds: Sequence[str], message: str, traceback: str) -> Fault:
    """`kinds` names the exception's class and its bases."""
    problem = f"raised {kinds[0]} in the worker: {message}"
    if _UNKNOWN_ID.intersection(kinds):
        return Fault(name, problem, _registration_fix(message))
    if "ModuleNotFoundError" in kinds:
        module = (re.findall(r"'([^']+)'", message) or ["the module"])[0]
        if module in sys.modules:
            fix = (
                f"This process has {module!r}, but a worker cannot import it: it was made at run time, or "
                "loaded from a folder that is not on sys.path. Install it, or add its folder to sys.path."
            )
        else:
            fix = f"Install {module!r} into this Python, or add its folder to sys.path."
        return Fault(name, problem, fix)
    general = (
        "See the traceback. If the same call works in the main process, it relies on something that a worker "
        'lacks, such as what was set up under `if __name__ == "__main__":`. Do that inside the factory.'
    )
    if stage == "unpickle":
        general = "Something that it captures pickles but does not load. Create that inside the factory."
    return Fault(name, problem, advise(1, traceback, native=False) or general)


def _registration_fix(message: str) -> str:
    registries = (
        getattr(sys.modules.get(f"{each}.envs.registration"), "registry", ()) for each in ("gymnasium", "gym")
    )
    known = [str(each) for registry in registries if isinstance(registry, dict) for each in registry]
    quoted = re.findall(r"`([^`]+)`|Namespace (\S+)|Environment (\S+)", message.partition("Did you mean")[0])
    wanted = {word.strip("`") for groups in quoted for word in groups if word}
    here = [each for each in known if wanted & {each, *re.split(r"/|-v(?=\d+$)", each)}]
    if not here:
        return "No env has that id, here or in the worker. Check its spelling, and import its package."
    return (
        f"{here[-1]!r} is registered here only: the registration stayed in the parent, because it ran "
        'under `if __name__ == "__main__":` or inside a function. Register it at the top level of a module '
        "that the worker imports, or inside the factory. Or call winsafe_mp.install(like_fork=True)."
    )
