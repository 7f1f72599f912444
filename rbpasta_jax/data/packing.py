"""Packs several images into each fixed-size row, so that little of a batch is padding."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from rbpasta_jax.data.layout import Layout, Regions

_OPEN_ROWS = 16  # how far back first-fit looks; bounds its time


class Capacity(NamedTuple):
    people: int
    things: int
    pairs: int

    @classmethod
    def of_row(cls, pairs: int) -> Self:
        """Room for `pairs` pairs of typical images, and always for a whole tile."""
        return cls(*map(max, TILE, (pairs // 8, pairs // 3, pairs)))

    @classmethod
    def of_image(cls, people: int, things: int) -> Self:
        """A tile, doubled until it holds the image, so that few shapes are compiled."""
        scale = 1 << (max(-(-people // TILE.people), -(-things // TILE.things), 1) - 1).bit_length()
        people, things = scale * TILE.people, scale * TILE.things
        return cls(people, things, people * (things - 1))

    @classmethod
    def used_by(cls, layout: Layout) -> Self:
        return cls(len(layout.people.boxes), len(layout.things.boxes), len(layout.links.valid))

    @property
    def of_regions(self) -> tuple[int, ...]:
        """The length of each field of `Regions`."""
        return (self.people, self.people, self.people, self.things, self.pairs)


TILE = Capacity(people=8, things=20, pairs=8 * 19)


class Item(NamedTuple):
    """The arrays of one image, of a packed row, or of a stack of rows."""

    layout: Layout
    regions: Regions
    per_pair: Any  # any tree of arrays with one entry a pair, such as the targets


def assign_rows(sizes: Iterable[Sequence[int]], capacity: Capacity) -> list[list[int]]:
    """First-fit: lists the positions in `sizes` that share each row."""
    rows: list[list[int]] = []
    free: list[Sequence[int]] = []
    for position, (people, things, pairs) in enumerate(sizes):
        for row in range(max(len(rows) - _OPEN_ROWS, 0), len(rows) + 1):
            if row == len(rows):
                rows.append([])
                free.append(capacity)
            left = (free[row][0] - people, free[row][1] - things, free[row][2] - pairs)
            if min(left) >= 0:
                rows[row].append(position)
                free[row] = left
                break
    return rows


def _join(trees: Sequence[Any], like: Any, length: int) -> Any:
    """Concatenates each leaf along its first axis, and pads it with zeros to `length`."""

    def join(template: np.ndarray, *leaves: np.ndarray) -> np.ndarray:
        joined = np.zeros((length, *template.shape[1:]), template.dtype)
        if leaves:
            np.concatenate(leaves, out=joined[: sum(map(len, leaves))])
        return joined

    return jax.tree.map(join, like, *trees)


def pack_regions(images: Sequence[Regions], like: Regions, capacity: Capacity) -> Regions:
    return Regions(*map(_join, _by_field(images, like), like, capacity.of_regions))


def pack(items: Sequence[Item], like: Item, capacity: Capacity) -> Item:
    """One row. `like` gives the shapes and types, since the row may be empty."""
    layouts = _by_field(_renumber([item.layout for item in items]), like.layout)
    return Item(
        Layout(*map(_join, layouts, like.layout, capacity)),
        pack_regions([item.regions for item in items], like.regions, capacity),
        _join([item.per_pair for item in items], like.per_pair, capacity.pairs),
    )


def _by_field(records: Sequence[tuple[Any, ...]], like: tuple[Any, ...]) -> list[list[Any]]:
    return [[record[field] for record in records] for field in range(len(like))]


def _renumber(layouts: Sequence[Layout]) -> list[Layout]:
    people = things = 0
    renumbered = []
    for layout in layouts:
        links = layout.links
        links = links._replace(person=links.person + people, thing=links.thing + things)
        renumbered.append(layout._replace(links=links))
        people, things = people + len(layout.people.boxes), things + len(layout.things.boxes)
    return renumbered
