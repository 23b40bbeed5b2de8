"""Imports flow one way, as docs/reference/architecture.md lists them, and the public API is what we mean to keep."""

import ast
import sys
import tomllib
from collections import Counter
from functools import cache
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import tfserve_export
from tfserve_export.core.paths import PACKAGE

ORDER = [
    *("core", "config", "data", "graph", "images", "sound", "passes", "sources", "artefacts", "signature"),
    *("study", "metrics", "proof", "stages", "search", "releases", "serving", "deploy", "predict", "pipeline"),
    *("sweep", "cli", "extend", "__init__", "__main__"),
]


@cache
def imports_and_classes(file):
    tree = ast.parse(file.read_text(encoding="utf-8"))
    return [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom | ast.ClassDef)]


def imported_parts(file):
    for node in imports_and_classes(file):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tfserve_export"):
            yield from node.module.split(".")[1:2] or [each.name for each in node.names]


def test_imports_flow_one_way():
    upward = [
        f"{file.relative_to(PACKAGE)} imports {part}"
        for file in PACKAGE.rglob("*.py")
        for part in imported_parts(file)
        if ORDER.index(part) > ORDER.index(file.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert upward == []


def test_the_public_api():
    assert tfserve_export.__all__ == ["CheckFailed", "Export", "ExportError", "Finding", "InputError", "export"]


def test_no_two_classes_share_a_name():
    nodes = (node for file in PACKAGE.rglob("*.py") for node in imports_and_classes(file))
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_every_imported_package_is_declared():
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = (each for name, each in project["optional-dependencies"].items() if name not in ("test", "lint"))
    declared = {
        canonicalize_name(Requirement(each).name) for group in (project["dependencies"], *extras) for each in group
    }
    imported = set()
    for file in PACKAGE.rglob("*.py"):
        for node in imports_and_classes(file):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                imported |= {name.partition(".")[0] for name in names}
    providers = packages_distributions()
    outside = imported - sys.stdlib_module_names - {"tfserve_export"}
    assert [name for name in outside if declared.isdisjoint(map(canonicalize_name, providers[name]))] == []
