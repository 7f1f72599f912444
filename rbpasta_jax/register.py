"""The door for pieces, built-in or your own: `@register.loss("name")` above the definition.

docs/developing.md says what each kind must do. A saved model stores only a piece's name.
"""

import ast
import contextlib
import inspect
import pathlib
import sys
import sysconfig
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from tfds_hicodet.content import content_key
from tfds_hicodet.errors import InputError

Defined = TypeVar("Defined")
_OURS = ("rbpasta_jax", "tfds_hicodet")


class Piece(NamedTuple):
    make: Any
    weight: float  # of a loss, or a factor's default
    code: str  # a hash of a user's piece, so that editing it renews what was made with it


class Registry:
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.pieces: dict[str, Piece] = {}

    def __call__(self, name: str, *, weight: float = 1.0) -> Callable[[Defined], Defined]:
        def add(make: Any) -> Any:
            if name in self.pieces and not self.pieces[name].code:
                raise InputError(f"the {self.kind} {name!r} is built in. Choose another name.")
            caller = sys._getframe(1).f_globals
            code = "" if _is_ours(caller.get("__name__")) else _code(make, caller.get("__file__"))
            self.pieces[name] = Piece(make, weight, code)
            return make

        return add

    def __getitem__(self, name: str) -> Piece:
        if name not in self.pieces:
            raise InputError(
                f"no {self.kind} is registered as {name!r}. Choose from {', '.join(self.pieces)},"
                f" or give the file with @register.{self.kind}({name!r}) as --config (in Python,"
                " import it first)."
            )
        return self.pieces[name]


def _is_ours(module: str | None) -> bool:
    return str(module).partition(".")[0] in _OURS


def _code(make: Any, registered_in: str | None) -> str:
    """Whole files, since a piece may use any helper or constant of theirs."""
    files, texts = [registered_in], []
    if not _is_ours(getattr(make, "__module__", None)):
        with contextlib.suppress(OSError, TypeError):  # typed at a prompt, or not a definition
            files.append(inspect.getsourcefile(make))
            texts.append(inspect.getsource(make))  # all that there is of a notebook's
    paths = list(dict.fromkeys(pathlib.Path(file).resolve() for file in files if file))
    paths, sources = [path for path in paths if path.is_file() and path.suffix == ".py"], []
    for path in paths:  # which grows by what each imports
        tree = ast.parse(path.read_bytes())
        paths += [own for own in dict.fromkeys(_own_imports(tree, path)) if own not in paths]
        sources.append(_without_options(tree))
    return content_key(sources=sorted(sources) or texts)


def _own_imports(tree: ast.Module, path: pathlib.Path) -> Iterator[pathlib.Path]:
    """The files of the user's modules, found by name so that it matters not what is loaded yet."""
    installed = [pathlib.Path(own).resolve() for own in sysconfig.get_paths().values()]
    roots = [pathlib.Path(folder).resolve() for folder in sys.path]
    roots = [root for root in roots if root not in installed and "-packages" not in root.name]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names, folders = [alias.name for alias in node.names], roots
        elif isinstance(node, ast.ImportFrom):
            names = [node.module or "", *(f"{node.module or ''}.{a.name}" for a in node.names)]
            folders = [path.parents[node.level - 1]] if node.level else roots
        else:
            continue
        for name in (name for name in names if not _is_ours(name)):
            places = [folder.joinpath(*name.split(".")) for folder in folders]
            files = [own for at in places for own in (at.with_suffix(".py"), at / "__init__.py")]
            yield from [file for file in files if file.is_file()][:1]


def _without_options(tree: ast.Module) -> str:
    """Options are compared one by one, so that a run may go on with another log_every."""
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name == "get_config":
            node.body = [
                line
                for line in node.body
                if not (text := ast.unparse(line)).startswith("config.") or "register" in text
            ]
    return ast.unparse(tree)  # which drops comments and layout


reasoner, loss, factor = Registry("reasoner"), Registry("loss"), Registry("factor")
backbone, detector = Registry("backbone"), Registry("detector")
