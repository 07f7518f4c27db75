"""A digest of the source code that a module is built from."""

import ast
import hashlib
import sys
from functools import cache
from importlib.util import resolve_name
from pathlib import Path


@cache
def source_digest(module: str) -> str:
    """Hash a loaded module and all that it imports from its own package, directly or not."""
    found, pending = {module}, [module]
    while pending:
        new = _own_imports(pending.pop()) - found
        found |= new
        pending += new
    return hashlib.sha256(b"".join(_source(name) for name in sorted(found))).hexdigest()


@cache
def _source(module: str) -> bytes:
    file = getattr(sys.modules[module], "__file__", None)
    return Path(file).read_bytes() if file else b""


@cache
def _own_imports(module: str) -> set[str]:
    """The modules of the same package that the top level of a module imports."""
    names = []
    for statement in ast.parse(_source(module)).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            relative = "." * statement.level + (statement.module or "")
            parent = resolve_name(relative, sys.modules[module].__package__)
            names += [parent, *(f"{parent}.{alias.name}" for alias in statement.names)]
    package = module.partition(".")[0]
    return {name for name in names if name.partition(".")[0] == package and name in sys.modules}
