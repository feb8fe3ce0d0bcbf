"""The benchmarks and checks are too slow to run here, but they must not outlive the names that they use."""

import ast
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "script", sorted(Path(__file__).parents[1].glob("scripts/*.py")), ids=lambda p: p.name
)
def test_what_a_script_imports_from_the_package_exists(script):
    for node in ast.walk(ast.parse(script.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxphylo"):
            names = [each.name for each in node.names]
            module = __import__(node.module, fromlist=names)
            assert [name for name in names if not hasattr(module, name)] == []
