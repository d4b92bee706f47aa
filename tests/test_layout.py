"""The rules of docs/architecture.md about who imports whom."""

import ast
import graphlib
import re
from importlib.util import resolve_name

from .support import REPOSITORY

FILES = {
    ".".join(path.relative_to(REPOSITORY).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (REPOSITORY / "winsafe_mp").rglob("*.py")
}
PROCESSES = "winsafe_mp._processes"


def imports(module):
    """Yield the modules that `module` imports: at its top, in a function, by a table or by a string."""
    package = module if FILES[module].name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(FILES[module].read_bytes())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            home = resolve_name("." * node.level + (node.module or ""), package)
            yield from (
                f"{home}.{each.name}" if f"{home}.{each.name}" in FILES else home for each in node.names
            )
        elif isinstance(node, ast.Call):
            yield from named_in_call(node, package)
        elif isinstance(node, (ast.JoinedStr, ast.Constant)):  # Source code for a new interpreter.
            text = ast.unparse(node).replace("{__package__}", package)
            yield from re.findall(r"(?:from|import) (winsafe_mp\.[\w.]+)", text) if "\\n" in text else ()


def named_in_call(call, package):
    function = ast.unparse(call.func)
    texts = [each.value if isinstance(each, ast.Constant) else "" for each in call.args]
    if function in ("Patch", "Row"):
        change = texts[1 if function == "Patch" else 2]
        home = f"{package}.{change.partition('.')[0]}"
        assert home in FILES
        yield home
    else:
        yield from (each for each in texts if each in FILES and each != "winsafe_mp")


GRAPH = {module: set(imports(module)) for module in FILES}


def edges(*sources):
    prefixes = tuple(f"winsafe_mp.{each}" for each in sources)
    return {(module, each) for module, used in GRAPH.items() if module.startswith(prefixes) for each in used}


def test_there_is_no_import_circle():
    # The top of the package only names what it loads on demand.
    graph = {module: used & FILES.keys() for module, used in GRAPH.items() if module != "winsafe_mp"}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= graph.keys()


def test_other_layers_use_only_what_the_process_layer_offers():
    used = {
        edge
        for edge in edges("_vector", "_check", "_libraries", "_commands")
        if edge[1].startswith(PROCESSES)
    }
    assert {edge for edge in used if edge[1] != PROCESSES} == set()
    assert used


def test_crash_and_watch_know_nothing_of_multiprocessing():
    used = edges("_processes.crash", "_processes.watch")
    assert {edge for edge in used if edge[1].startswith(("multiprocess", f"{PROCESSES}.patches"))} == set()
    assert used


def test_the_script_layer_knows_nothing_of_the_process_layer():
    used = edges("_script", "_pickling")
    assert {edge for edge in used if edge[1].startswith(PROCESSES)} == set()
    assert used


def test_a_fork_has_its_hooks_from_one_place():
    assert [module for module, path in FILES.items() if b"register_at_fork" in path.read_bytes()] == [
        "winsafe_mp._forks"
    ]
