"""Print what a statement changes in the standard library: changes.py STATEMENT."""

import importlib
import json
import pkgutil
import sys
import types

for package in ("multiprocessing", "concurrent.futures"):
    for each in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        try:
            importlib.import_module(each.name)
        except (ImportError, AttributeError):
            continue  # Another platform's.
for name in (
    "builtins",
    "io",
    "os",
    "shutil",
    "tempfile",
    "pathlib",
    "logging.handlers",
    "subprocess",
    *("pickle", "bz2", "tarfile", "sqlite3"),
):
    importlib.import_module(name)
MODULES = {name: each for name, each in sys.modules.items() if name.split(".")[0] in sys.stdlib_module_names}


def state():
    found = {}
    for module_name, module in MODULES.items():
        for name, value in list(vars(module).items()):
            if isinstance(value, type) and value.__module__ == module_name and value.__name__ == name:
                found.update({f"{module_name}.{name}.{key}": each for key, each in vars(value).items()})
            if callable(value) or name == "_winapi":
                found[f"{module_name}.{name}"] = value
    return {name: (value, shape(name, value)) for name, value in found.items()}


def shape(name, value):
    """What can change inside an object that stays: a function's code, and a table of reducers."""
    if isinstance(value, types.FunctionType) and name.startswith(f"{value.__module__}."):
        return value.__code__
    return dict(value) if name.endswith("_extra_reducers") else None


before = state()
exec(sys.argv[1])
after = state()
changed = [
    name
    for name, now in after.items()
    if (then := before.get(name, [None]))[0] is not now[0] or then[1:] != now[1:]
]
BY_PYTHON = ("__slotnames__", "__annotations__", "_removal_version")  # Set by copying, or by `import typing`.
print(json.dumps(sorted(name for name in changed if not name.endswith(BY_PYTHON))))
