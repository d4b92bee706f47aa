"""The rules of docs/architecture.md about who imports whom."""

import ast
import graphlib
import re
from importlib.util import resolve_name

import pytest

from .support import REPOSITORY

FILES = {
    ".".join(path.relative_to(REPOSITORY).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (REPOSITORY / "winsafe_mp").rglob("*.py")
}
# From the top to the bottom. A layer imports only those below it.
LAYERS = (
    *("__main__", "_commands", "_check", "_install", "_long_runs", "_unix", "sb3", "gymnasium", "testing"),
    *("_vector", "_processes", "_patches", "_start", "_watch", "_crash", "_state", "_pickling", "_advice"),
    *("_files", "_base", "_win32"),
)


def imports(module):
    """Yield the modules that `module` imports, also in a function. Those for types alone do not count."""
    package = module if FILES[module].name == "__init__.py" else module.rpartition(".")[0]
    tree = ast.parse(FILES[module].read_bytes())
    tree.body = [each for each in tree.body if not ast.unparse(each).startswith("if TYPE_CHECKING")]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            home = resolve_name("." * node.level + (node.module or ""), package)
            yield from (
                f"{home}.{each.name}" if f"{home}.{each.name}" in FILES else home for each in node.names
            )


GRAPH = {module: set(imports(module)) for module in FILES}


def test_there_is_no_import_circle():
    # The top of the package only names what it loads on demand.
    graph = {module: used & FILES.keys() for module, used in GRAPH.items() if module != "winsafe_mp"}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= graph.keys()


def layer(module):
    return LAYERS.index(module.split(".")[1])


def test_a_layer_imports_only_those_below_it():
    edges = {(module, each) for module, used in GRAPH.items() for each in used & FILES.keys()}
    upwards = {edge for edge in edges if "winsafe_mp" not in edge and layer(edge[0]) > layer(edge[1])}
    # The stock classes are replaced by ours, which are built on this folder.
    assert {module for module, _ in upwards} == {"winsafe_mp._vector.fast_envs"}


@pytest.mark.parametrize(
    ("text", "home"),
    [
        ("register_at_fork", "_base.forks"),
        ("sys.meta_path", "_base.import_hook"),
        (".f_back", "_base.stack"),
    ],
)
def test_a_mechanism_is_in_one_place(text, home):
    found = [module for module, path in FILES.items() if text in path.read_text("utf-8")]
    assert found == [f"winsafe_mp.{home}"]


def test_no_file_has_a_banner_comment():
    banner = re.compile(r"(?m)^\n(#.*\n)+\n")
    assert [module for module, path in FILES.items() if banner.search(path.read_text("utf-8"))] == []
