import types

import numpy as np
import pytest

from rbpasta_jax.configs import fast
from rbpasta_jax.earlier.caption_factor import joint_verbs, verb_caption
from rbpasta_jax.earlier.share_factors import rival_verbs
from rbpasta_jax.prior import shipped
from rbpasta_jax.prior.phrases import vocabulary_of
from rbpasta_jax.scoring.untrained import informed_model
from rbpasta_jax.settings import Settings

VERBS = ["juggle", "straddle", "ride", "walk"]


def one_pair(thing, verbs, *, best=0, person=0, scores=1):
    """Another object's class comes first, so that slots differ from classes."""
    vocabulary, rows = vocabulary_of(["feed cat", *(f"{v} {thing}" for v in verbs)]), len(verbs)
    logits, rules = np.zeros((3, 2, 1 + rows)), np.ones((1 + rows, 10))
    logits[2, 1, 1:], logits[1, 0, 1:] = best, person
    settings = Settings.of(fast.get_config())
    return types.SimpleNamespace(
        model=informed_model(settings, vocabulary, rules, None, shipped.layout_weights()),
        candidates=types.SimpleNamespace(
            objects=np.array([vocabulary.objects.index(thing)]), members=np.array([[0, 1]])
        ),
        pairs=np.zeros(rows, int),
        slots=np.arange(rows),
        classes=1 + np.arange(rows),
        layout=object(),
        vectors=object(),
        caption_logits=logits,
        log_scores={"caption": np.log(scores * np.ones(rows))},
        weights={"caption": 1},
    )


def test_straddling_speaks_for_riding_and_not_for_walking_or_an_unknown_verb():
    juggle, straddle, ride, walk = joint_verbs(one_pair("bicycle", VERBS, best=[0, 4, 0, 0]))
    assert ride > 1 and straddle < 0.2 and walk < 0.02 and juggle == 0


def test_riding_speaks_against_walking_and_not_against_straddling_or_an_unknown_verb():
    juggle, straddle, ride, walk = rival_verbs(one_pair("bicycle", VERBS, scores=[1, 1, 20, 1]))
    assert walk < -2 and straddle > -1 and ride > -0.1 and juggle == 0


def test_the_persons_box_tells_the_verbs_of_a_new_object_alone():
    verbs = ["play", "hold"]
    first, second = verb_caption(one_pair("harp", verbs, person=[0, 6]))
    assert second - first == pytest.approx(3)
    assert not verb_caption(one_pair("bicycle", verbs, person=[0, 6])).any()
