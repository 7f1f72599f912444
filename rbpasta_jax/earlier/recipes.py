"""The steps of earlier recipes, with which their runs go on."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import softmax

from rbpasta_jax.data.layout import Layout
from rbpasta_jax.earlier import caption_factor, share_factors  # noqa: F401 (registers them)
from rbpasta_jax.models.layers import per_pair
from rbpasta_jax.models.pastanet import Logits
from rbpasta_jax.prior.neighbours import TEMPERATURE, Embed, likeness_to_hico
from rbpasta_jax.rules.table import load_table
from tfds_hicodet import hico
from tfds_hicodet.vocabulary import NO_INTERACTION, Vocabulary

Table = Float[np.ndarray, "classes parts"]
_FULL_TRUST = 1.2  # times the streams' weights


def with_borrowed_rules(
    rules: Table, missing: Bool[np.ndarray, " classes"], vocabulary: Vocabulary, embed: Embed
) -> Table:
    """Gives the `missing` classes the mean rule of their neighbours."""
    rows = np.flatnonzero(missing & [verb != NO_INTERACTION for verb, _ in vocabulary.class_names])
    rules = rules.copy()
    if rows.size:
        shares = softmax(likeness_to_hico(vocabulary, rows, embed) / TEMPERATURE, 1)
        rules[rows] = (shares @ load_table("body_parts", hico.vocabulary())).round(2)
    return rules


def with_detector_prior(logits: Logits, layout: Layout) -> Logits:
    """Each stream's probability times both boxes' scores, as fusion will have it.

    The streams then need not learn to doubt what the detector doubts already.
    """
    prior = per_pair(layout.people.scores, layout.links.person)
    prior = jnp.clip(prior * per_pair(layout.things.scores, layout.links.thing), 1e-6, 1)[..., None]
    streams = {
        name: jnp.log(prior) - jnp.logaddexp(-stream, jnp.log1p(-prior))
        for name, stream in logits.streams.items()
    }
    return logits._replace(streams=streams)


def trust(
    counts: Int[np.ndarray, " classes"], vocabulary: Vocabulary, half: float
) -> Float[np.ndarray, " classes"]:
    """How far each class's learned correction counts: from 0, with its verb's examples."""
    verbs = vocabulary.class_table[:, 0]
    examples = np.bincount(verbs, counts)[verbs]
    return (_FULL_TRUST * examples / (examples + half)).astype(np.float32)
