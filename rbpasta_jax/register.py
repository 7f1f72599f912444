"""The door for pieces, built-in or your own: `@register.loss("name")` above the definition.

docs/developing.md says what each kind must do. A saved model stores only a piece's name.
"""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from tfds_hicodet.errors import InputError

Defined = TypeVar("Defined")


class Piece(NamedTuple):
    make: Any
    weight: float  # of a loss, or a factor's default
    code: str  # of a user's piece, so that editing it renews what was cached from it


class Registry:
    def __init__(self, kind: str) -> None:
        self._kind = kind
        self.pieces: dict[str, Piece] = {}

    def __call__(self, name: str, *, weight: float = 1.0) -> Callable[[Defined], Defined]:
        def add(make: Any) -> Any:
            if name in self.pieces and not self.pieces[name].code:
                raise InputError(f"the {self._kind} {name!r} is built in. Choose another name.")
            code = "" if getattr(make, "__module__", "").startswith("rbpasta_jax.") else name
            with contextlib.suppress(OSError, TypeError):  # typed at a prompt, or not a definition
                code = code and inspect.getsource(make)
            self.pieces[name] = Piece(make, weight, code)
            return make

        return add

    def __getitem__(self, name: str) -> Piece:
        if name not in self.pieces:
            raise InputError(
                f"no {self._kind} is registered as {name!r}. Choose from {', '.join(self.pieces)},"
                f" or give the file with @register.{self._kind}({name!r}) as --config (in Python,"
                " import it first)."
            )
        return self.pieces[name]


reasoner, loss, factor = Registry("reasoner"), Registry("loss"), Registry("factor")
backbone, detector = Registry("backbone"), Registry("detector")
