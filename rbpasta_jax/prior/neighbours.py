"""How a class that HICO-DET lacks borrows from those that are near it, by name."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import softmax

from rbpasta_jax.prior.phrases import captions_of, verb_phrase
from tfds_hicodet import hico
from tfds_hicodet.vocabulary import NO_INTERACTION, Vocabulary

Embed = Callable[[Sequence[str]], Float[np.ndarray, "phrases width"]]
TEMPERATURE = 0.1  # of a sum of two cosines


def verb_mixtures(
    seen: Bool[np.ndarray, "objects verbs"], vocabulary: Vocabulary, embed: Embed | None
) -> Float[np.ndarray, "classes verbs"]:
    """Each class as the layout prior's verbs: its own if the prior has `seen` it."""
    known = hico.vocabulary()
    (verbs, objects), one_hot = known.class_table.T, np.eye(len(known.verbs), dtype=np.float32)
    taught = {verb: index for index, verb in enumerate(known.verbs) if seen[:, index].any()}
    own = np.array([taught.get(verb, -1) for verb, _ in vocabulary.class_names])
    mixtures, rows = one_hot[own], np.flatnonzero(own < 0)
    if rows.size:
        likeness = likeness_to_hico(vocabulary, rows, embed) - 1e3 * ~seen[objects, verbs]
        mixtures[rows] = softmax(likeness / TEMPERATURE, 1) @ one_hot[verbs]
    return mixtures


def likeness_to_hico(
    vocabulary: Vocabulary, rows: np.ndarray, embed: Embed | None
) -> Float[np.ndarray, "rows known"]:
    known = hico.vocabulary()
    idle = 1e3 * (known.class_table[:, 0] == known.verbs.index(NO_INTERACTION))
    if embed is None:  # then only sharing an object makes two names alike
        ours, theirs = (np.array(own.class_names)[:, 1] for own in (vocabulary, known))
        return 0.3 * (ours[rows, None] == theirs) - idle

    def cosines(phrases: Callable[[Vocabulary], list[str]]) -> Float[np.ndarray, "rows known"]:
        ours, theirs = embed(np.array(phrases(vocabulary))[rows].tolist()), embed(phrases(known))
        centre = theirs.mean(0)  # all phrases are much alike before it is taken off
        ours, theirs = (
            x / np.linalg.norm(x, axis=1, keepdims=True) for x in (ours - centre, theirs - centre)
        )
        return ours @ theirs.T

    return (
        cosines(lambda own: captions_of(own.class_names))
        + cosines(lambda own: [verb_phrase(v) for v, _ in own.class_names])
        - idle
    )
