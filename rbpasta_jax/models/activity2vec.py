"""Activity2Vec: each part's attention (Eq. 1), its states, and the vector that describes it."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from rbpasta_jax import settings
from rbpasta_jax.data.layout import Layout, Regions
from rbpasta_jax.models import geometry
from rbpasta_jax.models.layers import PART_GROUPS, Layers, Rivals, dropout, per_pair, spread
from tfds_hicodet.body import GROUPS, PARTS
from tfds_hicodet.vocabulary import Vocabulary


class WordVectors(NamedTuple):
    states: Float[np.ndarray, "states 2*width"]  # the part's word, then the state's
    objects: Float[np.ndarray, "objects width"]


class Activity(NamedTuple):
    attention_logits: Float[Array, "rows pairs parts"]
    state_logits: Float[Array, "rows pairs states"]
    parts: Float[Array, "rows pairs parts width"]
    thing: Float[Array, "rows pairs width"]
    summary: Float[Array, "rows pairs width"]  # of how the whole body meets the object


class Words(nnx.Variable):
    """Language vectors, which are stored with the weights and never trained."""


class Activity2Vec(nnx.Module):
    def __init__(
        self,
        config: settings.Heads,
        vocabulary: Vocabulary,
        channels: tuple[int, int],
        words: WordVectors | None,
        layers: Layers,
    ) -> None:
        (pooled, staged), width, wide = channels, config.part_width, config.attention_width
        self.widths, self.dropout = (wide, width), config.dropout
        # The first layers of attention and of state recognition read the same inputs.
        self.part_input = layers.per_part(pooled, wide + width)
        self.geometry_input = layers.per_part(geometry.PART_FEATURES, wide + width, bias=True)
        self.thing_input = layers.linear(pooled, wide + width)
        self.thing_embedding = layers.embedding(len(vocabulary.objects), wide + width)
        self.body_input = layers.linear(
            len(PARTS) * geometry.PART_FEATURES + geometry.PAIR_FEATURES, wide
        )
        self.rivals = Rivals(wide, layers) if config.rivals else None
        self.attention_hidden = layers.linear(wide, wide)
        self.attention_output = layers.per_part(wide, 1, bias=True, zero=True)

        self.person_context = layers.linear(staged + pooled, len(GROUPS) * width, bias=False)
        self.union_context = layers.linear(staged, len(GROUPS) * width, bias=False)
        self.part_hidden = layers.per_part(width, width, bias=True)
        self.state_groups = tuple(GROUPS.index(group) for group, _ in vocabulary.part_states)
        states = len(self.state_groups)
        self.state_output = layers.linear(width, states, zero=True) if states else None
        self.state_words = Words(words.states) if words else None
        self.object_words = Words(words.objects) if words else None
        self.part_features = width + (3 * words.objects.shape[1] if words else 0)

    def __call__(self, layout: Layout, regions: Regions, rngs: nnx.Rngs | None) -> Activity:
        links, (wide, width) = layout.links, self.widths
        positions = geometry.part_geometry(layout)
        part = spread(self.part_input(regions.parts), links.person)
        part += self.geometry_input(positions)
        named = self.thing_embedding(jnp.asarray(layout.things.objects))
        thing = spread(self.thing_input(regions.thing) + named, links.thing)

        body = [positions.reshape(*positions.shape[:2], -1), geometry.pair_geometry(layout)]
        summary = nnx.relu(self.body_input(jnp.concatenate(body, axis=-1)) + thing[..., :wide])
        if self.rivals:
            summary += self.rivals(summary, links)
        hidden = nnx.relu(part[..., :wide] + thing[:, :, None, :wide]) + summary[:, :, None]
        hidden = nnx.relu(self.attention_hidden(dropout(hidden, self.dropout, rngs)))
        attention_logits = (
            self.attention_output(hidden)[..., 0].astype(jnp.float32) + links.attention
        )

        person = self.person_context(jnp.concatenate([regions.person, regions.scene], axis=-1))
        context = spread(person, links.person) + self.union_context(regions.union)
        context = context.reshape(*context.shape[:2], len(GROUPS), width)
        context = jnp.stack([context[:, :, group] for group in PART_GROUPS], axis=2)
        attended = nnx.sigmoid(attention_logits)[..., None].astype(part.dtype) * part[..., wide:]
        parts = nnx.relu(attended + thing[:, :, None, wide:] + context / 2)
        parts = nnx.relu(self.part_hidden(dropout(parts, self.dropout, rngs)))
        parts = dropout(parts, self.dropout, rngs)

        state_logits = jnp.zeros((*parts.shape[:2], 0))
        if self.state_output:
            state_logits = self._states(parts)
            if self.state_words is not None:
                owns = PART_GROUPS[:, None] == np.array(self.state_groups)
                probabilities = nnx.sigmoid(self.state_output(parts).astype(jnp.float32))
                language = self._language(probabilities * owns, layout)
                parts = jnp.concatenate([parts, language.astype(parts.dtype)], axis=-1)
        thing = jnp.concatenate([nnx.relu(thing[..., wide:]), summary], axis=-1)
        return Activity(attention_logits, state_logits, parts, thing, summary)

    def _states(
        self, parts: Float[Array, "rows pairs parts width"]
    ) -> Float[Array, "rows pairs states"]:
        """The labels do not tell left from right, so the likelier side speaks for the group."""
        layer, logits = self.state_output, []
        assert layer
        counts = np.bincount(self.state_groups, minlength=len(GROUPS))
        kernels = jnp.split(layer.kernel[...].astype(parts.dtype), counts.cumsum()[:-1], axis=1)
        for group, kernel in enumerate(kernels):
            sides = [parts[:, :, part] @ kernel for part in np.flatnonzero(group == PART_GROUPS)]
            logits.append(functools.reduce(jnp.maximum, sides))
        return jnp.concatenate(logits, -1).astype(jnp.float32) + layer.bias[...]

    def _language(
        self, probabilities: Float[Array, "rows pairs parts states"], layout: Layout
    ) -> Float[Array, "rows pairs parts 3*width"]:
        """Each state's (part, state, object) words, pooled by the state's probability."""
        assert self.state_words is not None and self.object_words is not None
        weights = probabilities / jnp.maximum(probabilities.sum(-1, keepdims=True), 1)
        objects = self.object_words[per_pair(layout.things.objects, layout.links.thing)]
        object_words = weights.sum(-1, keepdims=True) * objects[:, :, None]
        return jnp.concatenate([weights @ self.state_words[...], object_words], axis=-1)
