"""Cuts a crowd into tiles of one size, so that it costs its own pairs and no new compilation."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from rbpasta_jax.data.layout import Layout, Links, Regions
from rbpasta_jax.data.packing import TILE, Item
from rbpasta_jax.data.scenes import all_pairs


class _Tile(NamedTuple):
    people: Int[np.ndarray, " people"]
    things: Int[np.ndarray, " things"]  # those people, then others
    links: Int[np.ndarray, "pairs 2"]  # within the tile


def tiles(image: Item) -> list[Item]:
    """Every pair of the image is in exactly one. Most images are a single tile."""
    people, things = len(image.layout.people.boxes), len(image.layout.things.boxes)
    if people <= TILE.people and things <= TILE.things:
        return [image]
    return [_take(image, tile, things) for tile in _cut(people, things)]


def _cut(people: int, things: int) -> Iterator[_Tile]:
    for first in range(0, people, TILE.people):
        own = np.arange(people)[first : first + TILE.people]
        others, room = np.setdiff1d(np.arange(things), own), TILE.things - len(own)
        for start in range(0, len(others), room):
            members = np.concatenate([own, others[start : start + room]])
            links = all_pairs(len(own), len(members)).astype(np.int32)
            yield _Tile(own, members, links[links[:, 1] >= len(own)] if start else links)


def _take(image: Item, tile: _Tile, things: int) -> Item:
    person, thing = tile.things[tile.links].T
    pairs = person * (things - 1) + thing - (thing > person)

    def rows(tree: Any, index: np.ndarray) -> Any:
        return jax.tree.map(lambda array: array[index], tree)

    (people, boxes, whole), regions, per_pair = image
    links = Links(tile.links[:, 0], tile.links[:, 1], whole.valid[pairs], whole.attention[pairs])
    return Item(
        Layout(rows(people, tile.people), rows(boxes, tile.things), links),
        Regions(*map(rows, regions, (*[tile.people] * 3, tile.things, pairs))),
        rows(per_pair, pairs),
    )
