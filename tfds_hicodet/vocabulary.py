"""The names and counts that travel with a dataset and with a trained model."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

PERSON = "person"
NO_INTERACTION = "no_interaction"
NO_OBJECT = ""  # the object of an action that has none, such as "run"
RARE_BELOW = 10


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Names are lower case with underscores. Every id is a 0-based index into these tuples."""

    verbs: tuple[str, ...]
    objects: tuple[str, ...]  # includes PERSON
    classes: tuple[tuple[int, int], ...]  # (verb, object)
    part_states: tuple[tuple[str, str], ...] = ()  # (group, state); a group ends in NO_INTERACTION
    train_counts: tuple[int, ...] | None = None  # annotated training pairs of each class
    rare: tuple[int, ...] | None = None  # None where no training annotations say which

    @property
    def person(self) -> int:
        return self.objects.index(PERSON)

    @property
    def class_names(self) -> list[tuple[str, str]]:
        return [(self.verbs[verb], self.objects[thing]) for verb, thing in self.classes]

    @functools.cached_property
    def class_table(self) -> np.ndarray:
        """`classes` as an array."""
        return np.array(self.classes)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        return cls(**{name: _as_tuples(value) for name, value in fields.items()})


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value
