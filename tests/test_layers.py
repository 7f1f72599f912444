"""Imports run one way."""

import ast
import graphlib
import pathlib

ROOT = pathlib.Path(__file__).resolve().parents[1]


def layer(module):
    package, *inside = module.split(".")
    return inside[0] if package == "rbpasta_jax" and inside else package


def sources():
    for path in [*ROOT.glob("rbpasta_jax/**/*.py"), *ROOT.glob("tfds_hicodet/**/*.py")]:
        yield ".".join(path.relative_to(ROOT).with_suffix("").parts), ast.parse(path.read_text())


def imported(node):
    """Also inside functions. A name after `import` may be a module or something in one."""
    if isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{name.name}" for name in node.names)
    elif isinstance(node, ast.Import):
        yield from (name.name for name in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child)


def test_no_two_layers_import_each_other():
    uses = {}
    for module, tree in sources():
        uses.setdefault(layer(module), set()).update(
            {*map(layer, imported(tree))} - {layer(module)}
        )
    assert "models" in uses["training"]
    graphlib.TopologicalSorter(uses).prepare()  # raises on a cycle, and names it


def test_no_two_modules_import_each_other():
    trees = dict(sources())
    uses = {
        module: {name if name in trees else name.rpartition(".")[0] for name in imported(tree)}
        for module, tree in trees.items()
    }
    assert "rbpasta_jax.scoring.pipeline" in uses["rbpasta_jax.answers.predictor"]
    graphlib.TopologicalSorter(uses).prepare()


def test_the_packages_hold_no_link():
    paths = [*ROOT.glob("rbpasta_jax/**/*"), *ROOT.glob("tfds_hicodet/**/*")]
    assert ROOT / "rbpasta_jax/rules/tables/body_parts.csv" in paths
    assert [path for path in paths if path.is_symlink()] == []
