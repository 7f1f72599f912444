"""Part-state labels: from the (part, state) entries of a file to the arrays of `Pairs`."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tfds_hicodet.body import GROUP_OF_PART, GROUPS, PARTS
from tfds_hicodet.vocabulary import NO_INTERACTION

if TYPE_CHECKING:
    from jaxtyping import Bool, Int


def state_names(by_group: Mapping[str, Sequence[str]]) -> tuple[tuple[str, str], ...]:
    """Lists all six groups in order, each closed by its no_interaction state."""
    return tuple(
        (group, state)
        for group in GROUPS
        for state in [*(s for s in by_group.get(group, ()) if s != NO_INTERACTION), NO_INTERACTION]
    )


def idle_states(part_states: Sequence[tuple[str, str]]) -> Int[np.ndarray, " groups"]:
    return np.flatnonzero([state == NO_INTERACTION for _, state in part_states])


def settle_idle(
    states: Bool[np.ndarray, "rows states"], part_states: tuple[tuple[str, str], ...]
) -> Bool[np.ndarray, "rows states"]:
    """For states pooled over several annotations: any other state of a group ends its idleness."""
    return states & ~(states @ _ends_idleness(part_states))


@functools.cache
def _ends_idleness(part_states: tuple[tuple[str, str], ...]) -> Bool[np.ndarray, "states states"]:
    groups = np.array([group for group, _ in part_states])
    is_idle = np.isin(np.arange(len(groups)), idle_states(part_states))
    return (groups[:, None] == groups) & ~is_idle[:, None] & is_idle


def encode(
    entries: Int[np.ndarray, "entries 3"],
    has_states: Bool[np.ndarray, " rows"],
    part_states: Sequence[tuple[str, str]],
) -> tuple[Bool[np.ndarray, "rows states"], Bool[np.ndarray, "rows parts"]]:
    """Turns (row, part, state) entries into `Pairs.states` and `Pairs.active_parts`."""
    idle = idle_states(part_states)
    rows, parts, states = entries[~np.isin(entries[:, 2], idle)].T
    labels = np.zeros((len(has_states), len(part_states)), bool)
    active = np.zeros((len(has_states), len(PARTS)), bool)
    labels[:, idle] = has_states[:, None]
    labels[rows, idle[np.take(GROUP_OF_PART, parts)]] = False
    labels[rows, states] = True
    active[rows, parts] = True
    return labels, active
