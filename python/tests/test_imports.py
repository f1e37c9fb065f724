"""The package's modules import each other without cycles. Only their sources are read."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imports_of(path, modules):
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    package = ".".join(path.parent.relative_to(ROOT).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                submodule = f"{source}.{alias.name}"
                yield submodule if submodule in modules else source


def test_no_import_cycles():
    modules = {
        module_name(path): path for end in ("py", "pyi") for path in ROOT.glob(f"narrowcast/**/*.{end}")
    }
    graph = {name: set(imports_of(path, modules)) for name, path in modules.items()}
    assert "narrowcast.torch" in graph["narrowcast._calls"]
    # A `CycleError` lists the cycle.
    graphlib.TopologicalSorter(graph).prepare()
