"""What a run knows before its examples, without any label that it withholds."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from rbpasta_jax import cluster
from rbpasta_jax.prior import shipped
from rbpasta_jax.stages.cache import Arrays, cached
from rbpasta_jax.training import layout_fit
from rbpasta_jax.training.labels import Labels
from tfds_hicodet import hico
from tfds_hicodet.records import Pairs, Record, pairs_without_states
from tfds_hicodet.vocabulary import Vocabulary

_MOST_OF_HICO = 19_000  # half of its annotated training images

log = logging.getLogger(__name__)


class _TrainLayout:
    name, version = "layout", layout_fit.VERSION

    def fingerprint(self) -> Any:
        return None

    def __call__(self, datasets: Sequence[Sequence[tuple[Pairs, Pairs]]]) -> list[Arrays]:
        trained = map(layout_fit.train_layout_prior, datasets)
        return [tuple(own[name] for name in sorted(own)) for own in trained]


def layout_for(
    records: Sequence[Record], labels: Labels, vocabulary: Vocabulary, cache: epath.Path
) -> dict[str, np.ndarray]:
    """The shipped prior has seen all of HICO-DET's training labels, so there it may learn anew."""
    shared = sum("hico_train2015_" in record.name.lower() for record in records)
    if not shared:
        return _without_withheld(shipped.layout_weights(), labels, vocabulary)
    is_most = shared >= _MOST_OF_HICO
    if labels.unseen or labels.is_sample or (labels.validation and is_most):
        log.log(
            logging.INFO if is_most and not labels.is_sample else logging.WARNING,
            "The shipped layout prior has seen the labels of HICO-DET that this run withholds, so"
            " another is trained on the %d visible pairs. The fewer they are, the weaker it is."
            " You need not act, but say so beside the run's figures.",
            labels.class_counts.sum(),
        )
        return _learned_anew(labels, vocabulary, cache)
    if labels.validation:
        log.warning(
            "%d photographs of HICO-DET are too few to train a layout prior, so the shipped one is"
            " kept. It has seen their labels, which may flatter validation but not the test split."
            " You need not act.",
            shared,
        )
    return shipped.layout_weights()


def _without_withheld(
    weights: dict[str, np.ndarray], labels: Labels, vocabulary: Vocabulary
) -> dict[str, np.ndarray]:
    """Drops what the prior has for a withheld verb or object, which is then new to it.

    The layers that all verbs share cannot forget: that would take HICO-DET's annotations.
    """
    known, names = hico.vocabulary(), np.array(vocabulary.class_names)
    hidden, shown = names[list(labels.unseen)], names[labels.class_counts > 0]
    verbs = np.isin(known.verbs, np.setdiff1d(hidden[:, 0], shown[:, 0]))
    objects = np.isin(known.objects, np.setdiff1d(hidden[:, 1], shown[:, 1]))
    weights = {name: array.copy() for name, array in weights.items()}
    weights["seen"][objects] = weights["seen"][:, verbs] = False
    weights["verbs"][:, verbs] = weights["verbs_bias"][verbs] = 0
    weights["together"][verbs] = weights["together"][:, verbs] = 0
    weights["objects"][:-1][objects] = 0  # the last row is for unknown objects
    return weights


def _learned_anew(
    labels: Labels, vocabulary: Vocabulary, cache: epath.Path
) -> dict[str, np.ndarray]:
    known = hico.vocabulary()
    index = {name: number for number, name in enumerate(known.class_names)}
    numbers = np.array([index.get(name, -1) for name in vocabulary.class_names])

    def in_hico_terms(pairs: Pairs) -> Pairs:
        pairs = pairs._replace(classes=numbers[pairs.classes])
        if vocabulary.part_states != known.part_states:
            pairs = pairs_without_states(*pairs[:3], known)
        return Pairs(*(column[pairs.classes >= 0] for column in pairs))

    # A withheld row names only its object, by a class that HICO-DET may lack.
    objects = vocabulary.class_table[:, 1]
    stand_ins = ((objects[:, None] == objects) * (1 + (numbers >= 0))).argmax(1)
    withheld = {i: p._replace(classes=stand_ins[p.classes]) for i, p in labels.withheld.items()}
    images = [(in_hico_terms(own), in_hico_terms(withheld[i])) for i, own in labels.pairs.items()]
    arrays = list(cached(_TrainLayout(), [images], cache)[0]) if cluster.is_writer() else []
    return dict(zip(sorted(shipped.layout_weights()), cluster.gather(arrays)[0], strict=True))
