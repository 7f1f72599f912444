"""What is random in a training row, drawn on the device: its pairs, its poses and its mirror."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from rbpasta_jax import settings
from rbpasta_jax.data.layout import AnyArray, Layout, Regions
from rbpasta_jax.data.parts import MIRRORED_PART, BodyParts, canonical_boxes
from rbpasta_jax.data.targets import Targets


class Batch(NamedTuple):
    layout: Layout
    regions: Regions  # features, or boxes if there are images
    targets: Targets
    owners: Int[AnyArray, "*rows pairs"]  # which of the row's images a pair is from
    images: UInt8[AnyArray, "*rows height width 3"]  # None if there are features


def draw(row: Batch, key: jax.Array, train: settings.Train) -> Batch:
    sampling, dropping, flipping = jax.random.split(key, 3)
    has_pixels = row.images is not None
    room = train.row_pairs if has_pixels else len(row.owners)
    if train.negatives_per_positive or has_pixels:
        # Unsampled pairs give no loss, but stay as rivals, as they are at test time.
        ratio = train.negatives_per_positive or room
        counts = sample_pairs(row.targets, row.owners, ratio, room, sampling)
        row = row._replace(targets=row.targets._replace(counts=counts))
    if has_pixels:  # there each pair costs a pass through a ResNet stage
        kept = jnp.argsort(~row.targets.counts, stable=True)[:room]
        per_pair = row.layout.links, row.regions.union, row.targets, row.owners
        links, union, targets, owners = jax.tree.map(lambda own: own[kept], per_pair)
        layout, regions = row.layout._replace(links=links), row.regions._replace(union=union)
        row = Batch(layout, regions, targets, owners, row.images)
    people = row.layout.people.scores.shape
    row = _drop_poses(row, jax.random.bernoulli(dropping, train.pose_dropout, people))
    return _mirror(row, jax.random.bernoulli(flipping)) if train.mirror else row


def sample_pairs(
    targets: Targets, owners: Int[Array, " pairs"], ratio: int, room: int, key: jax.Array
) -> Bool[Array, " pairs"]:
    """Draws from each image's pairs. An image without a positive still gives `ratio` negatives."""
    luck = jax.random.permutation(key, len(owners))
    fellows = (owners[:, None] == owners) & targets.counts
    rank = (
        fellows & (targets.interacts[:, None] == targets.interacts) & (luck < luck[:, None])
    ).sum(1)
    positives, negatives = (
        (fellows & kind).sum(1) for kind in (targets.interacts, ~targets.interacts)
    )
    positives = jnp.minimum(positives, jnp.maximum(max(room // (1 + ratio), 1), room - negatives))
    negatives = jnp.minimum(ratio * jnp.maximum(positives, 1), room - positives)
    return targets.counts & (rank < jnp.where(targets.interacts, positives, negatives))


def _drop_poses(row: Batch, dropped: Bool[Array, " people"]) -> Batch:
    """Settles which variant of the parts each person has."""
    people, keep = row.layout.people, ~dropped[:, None]
    boxes = jnp.where(keep[..., None], people.parts.boxes, canonical_boxes(people.boxes))
    parts = BodyParts(boxes, people.parts.placed & keep, people.parts.directions * keep[..., None])
    features = jnp.where(keep[..., None], row.regions.parts[:, 0], row.regions.parts[:, 1])
    return row._replace(
        layout=row.layout._replace(people=people._replace(parts=parts)),
        regions=row.regions._replace(parts=features),
    )


def _mirror(row: Batch, is_mirrored: Bool[Array, ""]) -> Batch:
    """Flips the geometry and swaps left with right. A region's mean feature is reused as it is."""
    order = jnp.where(is_mirrored, MIRRORED_PART, np.arange(len(MIRRORED_PART)))

    def flipped(boxes: Float[Any, "... 4"]) -> Float[Any, "... 4"]:
        return jnp.where(
            is_mirrored, boxes[..., [2, 1, 0, 3]] * np.array([-1, 1, -1, 1], np.float32), boxes
        )

    people, things, links = row.layout
    boxes, placed, directions = (field[:, order] for field in people.parts)
    directions = jnp.where(is_mirrored, directions * np.array([-1, 1], np.float32), directions)
    people = people._replace(
        boxes=flipped(people.boxes), parts=BodyParts(flipped(boxes), placed, directions)
    )
    return row._replace(
        layout=Layout(people, things._replace(boxes=flipped(things.boxes)), links),
        regions=row.regions._replace(parts=row.regions.parts[:, order]),
        targets=row.targets._replace(attention=row.targets.attention[:, order]),
    )
