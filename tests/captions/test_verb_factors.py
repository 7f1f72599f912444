import types

import numpy as np
import pytest

from rbpasta_jax.inference.factors.caption import joint_verbs, verb_caption
from rbpasta_jax.prior import shipped
from rbpasta_jax.prior.phrases import vocabulary_of


def one_pair(thing, verbs, *, best=0, person=0, known=True):
    vocabulary, rows = vocabulary_of([f"{verb} {thing}" for verb in verbs]), len(verbs)
    logits = np.zeros((3, 2, rows))
    logits[2, 1], logits[1, 0] = best, person
    return types.SimpleNamespace(
        model=types.SimpleNamespace(
            vocabulary=vocabulary,
            tables={"object_rows": np.full(2, 0 if known else -1)},
            layout=shipped.layout_weights(),
            settings=types.SimpleNamespace(fusion=types.SimpleNamespace(caption_temperature=2)),
        ),
        candidates=types.SimpleNamespace(
            objects=np.array([vocabulary.objects.index(thing)]), members=np.array([[0, 1]])
        ),
        pairs=np.zeros(rows, int),
        slots=np.arange(rows),
        classes=np.arange(rows),
        layout=object(),
        vectors=object(),
        caption_logits=logits,
    )


def test_straddling_speaks_for_riding_and_not_for_walking_or_an_unknown_verb():
    verbs = ["straddle", "ride", "walk", "juggle"]
    straddle, ride, walk, juggle = joint_verbs(one_pair("bicycle", verbs, best=[4, 0, 0, 0]))
    assert ride > 1 and straddle < 0.2 and walk < 0.02 and juggle == 0


def test_the_persons_box_tells_the_verbs_of_a_new_object_alone():
    verbs = ["play", "hold"]
    first, second = verb_caption(one_pair("harp", verbs, person=[0, 6], known=False))
    assert second - first == pytest.approx(3)
    assert not verb_caption(one_pair("bicycle", verbs, person=[0, 6])).any()
