"""Imports run one way."""

import ast
import graphlib
import pathlib

ROOT = pathlib.Path(__file__).resolve().parents[1]


def layer(module):
    package, *inside = module.split(".")
    return inside[0] if package == "rbpasta_jax" and inside else package


def test_no_two_layers_import_each_other():
    uses = {}
    for path in [*ROOT.glob("rbpasta_jax/**/*.py"), *ROOT.glob("tfds_hicodet/**/*.py")]:
        own = layer(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                used = {layer(f"{node.module}.{name.name}") for name in node.names}
                uses.setdefault(own, set()).update(used - {own})
    assert "models" in uses["training"]
    graphlib.TopologicalSorter(uses).prepare()  # raises on a cycle, and names it
