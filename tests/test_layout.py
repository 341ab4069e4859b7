"""The rules of docs/development.md that import-linter cannot hold."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import l2hmc

ROOT = Path(l2hmc.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imports(path):
    """Also those inside functions, and those that are made by name."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES else node.module
    for package in re.findall(r'import_module\(f?"(l2hmc[\w.]*)', path.read_text()):
        yield from (name for name in MODULES if name.startswith(package))


def test_no_modules_import_each_other():
    graph = {name: {*imports(path)} & MODULES.keys() - {name} for name, path in MODULES.items()}
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("l2hmc.kernels.tape") < order.index("l2hmc.samplers.hmc.levels")


def test_only_the_groups_and_the_file_formats_name_a_group():
    asking = re.compile(r"""["'](SU\d|U1)["']|isinstance\([\w.]*group, (?!str)|groups\.(su|u1)""")
    found = {
        name.split(".")[1] for name, path in MODULES.items() if asking.search(path.read_text())
    }
    assert found - {"storage"} == {"groups"}
