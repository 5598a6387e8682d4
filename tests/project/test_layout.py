"""The imports go one way."""

import ast

import pytest
from helpers import ROOT

ORDER = ["support", "schema", "queries", "ingest", "analysis", "attnwh"]


@pytest.mark.parametrize("folder", ORDER[:-1])
def test_imports_go_one_way(folder):
    allowed = {f"attnwh.{name}" for name in ORDER[: ORDER.index(folder) + 1]}
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for module in [node.module or "attnwh"] if isinstance(node, ast.ImportFrom) else modules:
                assert not module.startswith("attnwh") or ".".join(module.split(".")[:2]) in allowed, (
                    f"{path}: {module}"
                )
