"""What vLLM fuses and what it takes only unquantized, from the syntax trees of its models' constructors."""

import ast
import functools
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tables_rows import EVERY, Row, plain

MODELS = "vllm.model_executor.models"
# The classes that ask a quantization config how they are stored.
LAYERS = ("LinearBase", "ParallelLMHead")
# A set that so many modules fuse is taken to be fused in every model, also in one that vLLM does not have yet.
COMMON = 4


class Class(NamedTuple):
    module: str
    node: ast.ClassDef


class Sources:
    def __init__(self, wheel: Path) -> None:
        self.version = wheel.name.split("-")[1]
        self.archive = zipfile.ZipFile(wheel)
        self.files = {
            name.removesuffix(".py").removesuffix("/__init__").replace("/", "."): name
            for name in sorted(self.archive.namelist())
            if name.endswith(".py")
        }
        self.tree = functools.cache(self._tree)
        self.definition = functools.cache(self._definition)
        self.children = functools.cache(self._children)
        self.fused = functools.cache(self._fused)

    def _tree(self, module: str) -> ast.Module:
        return ast.parse(self.archive.read(self.files[module]))

    def find(self, module: str, name: str) -> Class | None:
        match self.definition(module, name):
            case (home, ast.ClassDef() as node):
                return Class(home, node)
        return None

    def _definition(self, module: str, name: str) -> tuple[str, ast.ClassDef | ast.FunctionDef] | None:
        """What a name stands for in a module, and the module that defines that."""
        if module not in self.files:
            return None
        is_package = self.files[module].endswith("__init__.py")
        for node in self.tree(module).body:
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name:
                return module, node
        if is_package and module.startswith("vllm.models."):
            # These packages choose among platforms as they run.
            inner = [other for other in self.files if other.startswith(module + ".")]
            for other in sorted(inner, key=lambda other: ".nvidia" not in other):
                if f"class {name}(".encode() in self.archive.read(self.files[other]):
                    return self.definition(other, name)
        for imported in imports(self.tree(module)):
            for alias in imported.names:
                if (alias.asname or alias.name) == name:
                    package = module.split(".")[: module.count(".") + 1 + is_package - imported.level]
                    parts = [*(package if imported.level else []), *filter(None, [imported.module])]
                    return self.definition(".".join(parts), alias.name)
        return None

    def lineage(self, own: Class) -> Iterator[Class]:
        yield own
        for base in own.node.bases:
            found = self.find(own.module, ast.unparse(base).split("[")[0])
            if found and found != own:
                yield from self.lineage(found)

    def constructors(self, own: Class) -> Iterator[tuple[str, ast.FunctionDef]]:
        for module, node in self.lineage(own):
            for method in node.body:
                if isinstance(method, ast.FunctionDef) and method.name == "__init__":
                    yield module, method
                    yield from self.helpers(module, method)
                    if "super().__init__" not in ast.unparse(method):
                        return

    def helpers(self, module: str, method: ast.FunctionDef) -> Iterator[tuple[str, ast.FunctionDef]]:
        """The functions to which a constructor hands `self`."""
        for statement in method.body:
            match statement:
                case ast.Expr(value=ast.Call(func=ast.Name(id=name), args=[ast.Name(id="self"), *_])):
                    match self.definition(module, name):
                        case (home, ast.FunctionDef() as helper):
                            yield home, helper

    def class_attribute(self, own: Class, callee: ast.expr) -> Class | None:
        """The class that an expression such as `self.model_cls` stands for."""
        if isinstance(callee, ast.Attribute) and ast.unparse(callee.value) in ("self", "type(self)"):
            for module, node in self.lineage(own):
                for statement in node.body:
                    match statement:
                        case (
                            ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name))
                        ):
                            if name == callee.attr and statement.value:
                                return self.find(module, ast.unparse(statement.value))
        return None

    def _children(self, own: Class) -> list[tuple[str, Class | None, bool]]:
        """Each module that a class builds: its attribute, its class or None for a layer, and whether it gets the config."""
        found: list[tuple[str, Class | None, bool]] = []
        for module, method in self.constructors(own):
            for attribute, call in constructions(method):
                if ast.unparse(call.func) in ("nn.Linear", "torch.nn.Linear"):
                    found.append((attribute, None, False))
                named = [self.find(module, name) for name in callees(call, method, self.tree(module))]
                for child in filter(None, [*named, self.class_attribute(own, call.func)]):
                    is_layer = any(base.node.name in LAYERS for base in self.lineage(child))
                    _, constructor = next(self.constructors(child), (None, None))
                    # A module that has no such argument may get the config in another way.
                    needs_argument = is_layer or (constructor is not None and takes_config(constructor))
                    found.append(
                        (attribute, None if is_layer else child, passes_config(call) or not needs_argument)
                    )
        return found

    def walk(
        self, own: Class, modules: set[str], has_config: bool = True, above: tuple[Class, ...] = ()
    ) -> Iterator[tuple[str, bool]]:
        """Each layer's path, and whether it can be quantized. Adds the modules that it meets to `modules`."""
        modules.update(base.module for base in self.lineage(own))
        for attribute, child, gets_config in self.children(own):
            if child is None:
                yield attribute, has_config and gets_config
            elif child not in above:
                for path, can in self.walk(child, modules, has_config and gets_config, (*above, own)):
                    yield f"{attribute}.{path}", can

    def _fused(self, module: str) -> set[tuple[str, tuple[str, ...]]]:
        """The name of each fused layer that a module mentions, with those of its parts."""
        sets = set()
        for node in ast.walk(self.tree(module)):
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                target = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
                if "packed_modules_mapping" in target.lower():
                    sets |= set(packed(target, node.value))
            if isinstance(node, ast.Dict | ast.List):
                sets |= set(stacked(node))
        named = {(leaf(whole), tuple(sorted(set(map(leaf, parts))))) for whole, parts in sets}
        return {
            (whole, parts) for whole, parts in named if len(parts) > 1 and all(map(str.isidentifier, parts))
        }

    def architectures(self) -> Iterator[tuple[str, Class]]:
        for node in self.tree(f"{MODELS}.registry").body:
            match node:
                case ast.Assign(targets=[ast.Name(id=table)], value=ast.Dict() as entries):
                    if not table.endswith("_MODELS") or "SPECULATIVE" in table:
                        continue
                    for key, value in zip(entries.keys, entries.values, strict=True):
                        match literal(key), literal(value):
                            case str(architecture), (str(module), str(name)):
                                module = module if module.startswith("vllm.") else f"{MODELS}.{module}"
                                if found := self.find(module, name):
                                    yield architecture, found


@functools.cache
def imports(tree: ast.Module) -> list[ast.ImportFrom]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]


def literal(node: ast.expr | None) -> object:
    try:
        return node and ast.literal_eval(node)
    except (ValueError, TypeError):
        return None


def leaf(name: str) -> str:
    return name.strip(".").removesuffix(".weight").rpartition(".")[2]


def packed(target: str, value: ast.expr) -> Iterator[tuple[str, tuple[str, ...]]]:
    """The entries in an assignment to `packed_modules_mapping`, or to one of its keys."""
    entries = [(key, value) for key in re.findall(r"\['(\w+)'\]$", target)]
    for node in ast.walk(value):
        if isinstance(node, ast.Dict):
            entries += [(str(literal(key)), parts) for key, parts in zip(node.keys, node.values, strict=True)]
    for whole, parts in entries:
        if isinstance(names := literal(parts), list):
            yield whole, tuple(names)


def stacked(node: ast.Dict | ast.List) -> Iterator[tuple[str, tuple[str, ...]]]:
    """The sets in a table of a weight loader: `{part: (whole, shard)}` or `[(whole, part, shard)]`."""
    if isinstance(node, ast.Dict):
        rows = [(literal(key), literal(value)) for key, value in zip(node.keys, node.values, strict=True)]
    else:
        rows = [(None, literal(item)) for item in node.elts]
    parts = defaultdict(list)
    for row in rows:
        match row:
            case (str(part), (str(whole), shard)) | (None, (str(whole), str(part), shard)):
                if type(shard) is int or shard in ("q", "k", "v") or isinstance(shard, tuple):
                    parts[whole].append(part)
    return ((whole, tuple(own)) for whole, own in parts.items())


def constructions(method: ast.FunctionDef) -> Iterator[tuple[str, ast.Call]]:
    """The calls whose results may be stored in an attribute, also by way of a list or a lambda."""
    for node in ast.walk(method):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            # `make_layers` returns the layers last.
            match target.elts[-1] if isinstance(target, ast.Tuple) else target:
                case ast.Attribute(value=ast.Name(id=owner), attr=attribute) if (
                    owner == method.args.args[0].arg
                ):
                    passed = {name.id for name in ast.walk(node.value) if isinstance(name, ast.Name)}
                    local = [
                        own for own in method.body if isinstance(own, ast.FunctionDef) and own.name in passed
                    ]
                    for root in (node.value, *local):
                        yield from (
                            (attribute, call) for call in ast.walk(root) if isinstance(call, ast.Call)
                        )


def callees(call: ast.Call, method: ast.FunctionDef, module: ast.Module) -> list[str]:
    """The names of the classes that a call may construct: its own, or those that a variable or a table holds."""
    names = [node.id for node in ast.walk(call.func) if isinstance(node, ast.Name)][:1]
    if not isinstance(call.func, ast.Name | ast.Subscript):
        return []
    values = bindings(module) | bindings(method)
    for name in names:
        for value in values.get(name, []):
            if not isinstance(value, ast.Call):
                names += [
                    own.id for own in ast.walk(value) if isinstance(own, ast.Name) and own.id not in names
                ]
    return names


@functools.cache
def bindings(scope: ast.FunctionDef | ast.Module) -> dict[str, list[ast.expr]]:
    values = defaultdict(list)
    for node in scope.body if isinstance(scope, ast.Module) else ast.walk(scope):
        if isinstance(node, ast.Assign):
            values[ast.unparse(node.targets[0])].append(node.value)
    if isinstance(scope, ast.FunctionDef):
        for name, default in defaults(scope).items():
            values[name].append(default)
    return dict(values)


def defaults(method: ast.FunctionDef) -> dict[str, ast.expr]:
    own = method.args
    pairs = [
        *zip(own.args[::-1], own.defaults[::-1], strict=False),
        *zip(own.kwonlyargs, own.kw_defaults, strict=True),
    ]
    return {argument.arg: default for argument, default in pairs if default}


def takes_config(constructor: ast.FunctionDef) -> bool:
    arguments = [argument.arg for argument in constructor.args.args + constructor.args.kwonlyargs]
    return "quant_config" in arguments and "quant_config" not in bindings_in_body(constructor)


def bindings_in_body(method: ast.FunctionDef) -> set[str]:
    return {ast.unparse(node.targets[0]) for node in ast.walk(method) if isinstance(node, ast.Assign)}


def passes_config(call: ast.Call) -> bool:
    for keyword in call.keywords:
        if keyword.arg == "quant_config":
            return ast.unparse(keyword.value) != "None"
    values = [*call.args, *(keyword.value for keyword in call.keywords)]
    is_open = any(isinstance(value, ast.Starred) for value in values) or any(
        not own.arg for own in call.keywords
    )
    return is_open or any(re.search("quant|vllm_config", ast.unparse(value)) for value in values)


def facts(sources: Sources) -> Iterator[tuple[Row, str]]:
    """Each row, with an architecture for which it holds."""
    layers, modules = {}, defaultdict[str, set[str]](set)
    for architecture, own in sources.architectures():
        layers[architecture] = list(sources.walk(own, modules[architecture]))
    uses = Counter(
        parts
        for module in set().union(*modules.values())
        for parts in {parts for _, parts in sources.fused(module)}
    )
    for architecture, paths in layers.items():
        fused = {pair for module in modules[architecture] for pair in sources.fused(module)}
        for _, parts in fused:
            yield ("fused", *parts), EVERY if uses[parts] >= COMMON else architecture
        names: dict[bool, set[str]] = {False: set(), True: set()}
        for path, can in paths:
            parent, _, last = path.rpartition(".")
            stored = [last, *(part for whole, parts in fused if whole == last for part in parts)]
            names[can] |= {plain(f"{parent}.{name}".lstrip(".")) for name in stored}
        for name in names[False] - {""}:
            # Rows match the ends of names. A layer that is built in both ways depends on more than its name.
            if not any(f".{other}".endswith(f".{name}") for other in names[True]):
                yield ("wide", name), architecture
