"""The heads of Rb-PaStaNet: from region features to each stream's logits."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from rbpasta_jax import register, settings
from rbpasta_jax.data.layout import Layout, Regions
from rbpasta_jax.models import reasoners
from rbpasta_jax.models.activity2vec import Activity2Vec, WordVectors
from rbpasta_jax.models.gate import RuleGate, scarcity
from rbpasta_jax.models.instance import InstanceStream
from rbpasta_jax.models.layers import Layers, dropout, per_pair
from tfds_hicodet.vocabulary import Vocabulary

PART_STREAM = "parts"
_FEATURE_SCALE = 0.25


class Logits(NamedTuple):
    streams: dict[str, Float[Array, "*rows pairs slots"]]
    evidence: Float[Array, "*rows pairs slots"]  # scaled by how few examples the class has
    interactiveness: Float[Array, "*rows pairs"]
    attention: Float[Array, "*rows pairs parts"]
    states: Float[Array, "*rows pairs states"]


class Scarcity(nnx.Variable):
    """Stored with the weights, and never trained."""


class PaStaNet(nnx.Module):
    def __init__(
        self,
        config: settings.Heads,
        vocabulary: Vocabulary,
        class_counts: Int[np.ndarray, " classes"],
        channels: tuple[int, int],
        words: WordVectors | None,
        dtype: Any,
        seed: int,
    ) -> None:
        layers = Layers(dtype, seed)
        self.dtype = dtype
        self.feature_dropout = config.feature_dropout
        verbs = tuple(verb for verb, _ in vocabulary.classes)
        self.class_outputs = verbs if config.share_verbs else tuple(range(len(verbs)))
        outputs = max(self.class_outputs) + 1
        self.scarcity = Scarcity(scarcity(class_counts))
        self.activity2vec = Activity2Vec(config, vocabulary, channels, words, layers)
        inputs = (self.activity2vec.part_features, config.part_width + config.attention_width)
        self.reasoner = register.reasoner[config.reasoner].make(
            inputs, config.reasoner_width, outputs, config.dropout, layers
        )
        self.evidence_weight = nnx.Param(np.ones((), np.float32))
        self.streams = nnx.Dict(
            {
                name: InstanceStream(
                    name, config, channels, len(vocabulary.objects), outputs, layers
                )
                for name in config.streams
            }
        )
        width = config.attention_width + len(config.streams) * config.instance_width
        self.interactiveness = layers.linear(width, 1, zero=True)

    def __call__(
        self, layout: Layout, regions: Regions, gate: RuleGate, rngs: nnx.Rngs | None = None
    ) -> Logits:
        """`rngs` turns dropout on."""
        regions = Regions(*(self._standardise(features, rngs) for features in regions))
        objects = per_pair(layout.things.objects, layout.links.thing)
        outputs = jnp.asarray(np.array(self.class_outputs)[gate.slots])[objects]

        activity = self.activity2vec(layout, regions, rngs)
        if type(self.reasoner) is reasoners.Reasoner:
            attention = nnx.sigmoid(activity.attention_logits)[..., None].astype(self.dtype)
            rules = gate.by_output(self.class_outputs, objects)
            reasoned = self.reasoner.linear(attention * activity.parts, rules, activity.thing)
            reasoned = jnp.take_along_axis(reasoned, outputs, axis=-1)
        else:
            gates = gate.gates(activity.attention_logits, objects)
            reasoned = self.reasoner(activity.parts, gates, activity.thing, rngs)
            reasoned = gate.select(reasoned, objects, outputs)
        evidence = gate.evidence(activity.attention_logits, objects)
        streams = {PART_STREAM: reasoned.astype(jnp.float32) + self.evidence_weight * evidence}

        summaries = [activity.summary]
        for name, stream in sorted(self.streams.items()):
            logits, summary = stream(layout, regions, rngs)
            streams[name] = jnp.take_along_axis(logits, outputs, axis=-1).astype(jnp.float32)
            summaries.append(summary)
        interactiveness = self.interactiveness(jnp.concatenate(summaries, axis=-1))[..., 0]
        return Logits(
            streams,
            evidence * self.scarcity[gate.slots][objects],
            interactiveness.astype(jnp.float32),
            activity.attention_logits,
            activity.state_logits,
        )

    def _standardise(self, features: Any, rngs: nnx.Rngs | None) -> Array:
        """Puts every backbone's features on one scale beside the geometry."""
        features = (_FEATURE_SCALE * jax.nn.standardize(features.astype(jnp.float32))).astype(
            self.dtype
        )
        return dropout(features, self.feature_dropout, rngs)
