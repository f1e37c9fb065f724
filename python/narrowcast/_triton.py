"""Makes a module of generated Triton source."""

import functools
import hashlib
import linecache
import sys
from types import ModuleType


@functools.cache
def load(source: str) -> ModuleType:
    # Triton tells functions apart by their module's name, and reads their source through `linecache`.
    name = f"narrowcast_triton_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    path = f"<{name}>"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    exec(compile(source, path, "exec"), vars(module))  # noqa: S102 (the compiler wrote it)
    return module
