import types

import numpy as np
import pytest
from scipy.special import softmax

from rbpasta_jax.inference.factors.caption import joint_verbs, verb_caption
from rbpasta_jax.prior.phrases import vocabulary_of

VERBS = ["ride", "hold", "sit_on", "straddle", "push", "park", "jump", "wash"]


def one_pair(thing, verbs, *, whole=0, person=0, known=True):
    """Each class's caption is one axis, so a vector is its own logits."""
    vocabulary, rows = vocabulary_of([f"{verb} {thing}" for verb in verbs]), len(verbs)
    vectors = np.zeros((2, 2, rows))
    vectors[:, 0], vectors[0, 1] = whole, person
    tables = {"captions": np.eye(rows), "object_rows": np.full(2, 0 if known else -1)}
    settings = types.SimpleNamespace(fusion=types.SimpleNamespace(caption_temperature=2))
    return types.SimpleNamespace(
        model=types.SimpleNamespace(vocabulary=vocabulary, tables=tables, settings=settings),
        candidates=types.SimpleNamespace(
            objects=np.array([vocabulary.objects.index(thing)]), members=np.array([[0, 1]])
        ),
        pairs=np.zeros(rows, int),
        classes=np.arange(rows),
        layout=object(),
        vectors=vectors,
    )


def test_eight_verbs_get_half_of_their_rivalry_back_and_four_get_none():
    logits = np.arange(8.0)
    many = joint_verbs(one_pair("bicycle", VERBS, whole=logits))
    assert many == pytest.approx(-np.log(softmax(logits / 4)) / 2)
    assert not joint_verbs(one_pair("bicycle", VERBS[:4], whole=logits[:4])).any()


def test_the_persons_box_tells_the_verbs_of_a_new_object_alone():
    first, second = verb_caption(one_pair("harp", VERBS[:2], person=[0, 6], known=False))
    assert second - first == pytest.approx(3)
    assert not verb_caption(one_pair("bicycle", VERBS[:2], person=[0, 6])).any()
