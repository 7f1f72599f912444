"""What a run knows before its examples, without any label that it withholds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Float, Int

from rbpasta_jax import cluster
from rbpasta_jax.inference.cache import Arrays, cached
from rbpasta_jax.prior import shipped
from rbpasta_jax.training import layout_prior
from rbpasta_jax.training.labels import Labels
from tfds_hicodet import hico
from tfds_hicodet.records import Pairs, Record, pairs_without_states
from tfds_hicodet.vocabulary import Vocabulary

_FULL_TRUST = 1.2  # times the streams' weights, by cross-validation


class _TrainLayout:
    name, version = "layout", layout_prior.VERSION

    def fingerprint(self) -> Any:
        return None

    def __call__(self, datasets: Sequence[Sequence[tuple[Pairs, Pairs]]]) -> list[Arrays]:
        trained = map(layout_prior.train_layout_prior, datasets)
        return [tuple(own[name] for name in sorted(own)) for own in trained]


def layout_for(
    records: Sequence[Record], labels: Labels, vocabulary: Vocabulary, cache: epath.Path
) -> dict[str, np.ndarray]:
    """The shipped prior has seen all of HICO-DET's training labels, so there it learns anew."""
    weights = shipped.layout_weights()
    is_whole = not (labels.validation or labels.withholds)
    if is_whole or not any("hico_train2015_" in record.name.lower() for record in records):
        return weights
    known = hico.vocabulary()
    index = {name: number for number, name in enumerate(known.class_names)}
    numbers = np.array([index.get(name, -1) for name in vocabulary.class_names])

    def in_hico_terms(pairs: Pairs) -> Pairs:
        pairs = pairs._replace(classes=numbers[pairs.classes])
        if vocabulary.part_states != known.part_states:
            pairs = pairs_without_states(*pairs[:3], known)
        return Pairs(*(column[pairs.classes >= 0] for column in pairs))

    images = [
        (in_hico_terms(own), in_hico_terms(labels.withheld[i])) for i, own in labels.pairs.items()
    ]
    arrays = list(cached(_TrainLayout(), [images], cache)[0]) if cluster.is_writer() else []
    return dict(zip(sorted(weights), cluster.gather(arrays)[0], strict=True))


def trust(
    counts: Int[np.ndarray, " classes"], vocabulary: Vocabulary, half: float
) -> Float[np.ndarray, " classes"]:
    """How far each class's learned correction counts: from 0, with its verb's examples."""
    verbs = vocabulary.class_table[:, 0]
    examples = np.bincount(verbs, counts)[verbs]
    return (_FULL_TRUST * examples / (examples + half)).astype(np.float32)
