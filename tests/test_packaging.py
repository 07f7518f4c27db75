"""pyproject.toml lists what the source holds and needs."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
# By folder, since a search doesn't follow the link autonomy_gym/callbacks.
SOURCES = [*(ROOT / "autonomy_gym").rglob("*.py"), *(ROOT / "callbacks").rglob("*.py")]


def test_every_package_is_listed():
    folders = {".".join(file.parent.relative_to(ROOT).parts) for file in SOURCES}
    packages = {
        f"autonomy_gym.{name}" if name.startswith("callbacks") else name for name in folders
    }
    assert set(SETTINGS["tool"]["setuptools"]["packages"]) == packages


def imported_distributions():
    modules = set()
    for file in SOURCES:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    roots = {name.partition(".")[0] for name in modules} - {
        *sys.stdlib_module_names,
        "autonomy_gym",
    }
    owners = packages_distributions()
    return {canonicalize_name(owners.get(name, [name])[0]) for name in roots}


def test_the_dependencies_are_what_the_package_imports():
    project = SETTINGS["project"]
    lines = [*project["dependencies"], *project["optional-dependencies"]["dask"]]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    # cvxpy calls Clarabel for us and pandas calls tabulate. Numba pins its own llvmlite.
    assert declared - {"clarabel", "tabulate"} == imported_distributions() - {"llvmlite"}
