"""On seeded weights. The parity test covers the keys and the arithmetic."""

import jax
import numpy as np
import pytest

from rbpasta_jax.pretrained import owlvit
from tfds_hicodet.errors import InputError


def test_a_box_starts_at_its_patch(owlvit_folder):
    network = owlvit.OwlVit(owlvit_folder, "float32")
    network.boxes.layers[-1].kernel[...] *= 0
    images = np.random.default_rng(0).integers(0, 256, (2, network.side, network.side, 3), np.uint8)
    boxes, vectors = jax.jit(lambda network, images: network(images))(network, images)
    np.testing.assert_allclose(boxes[1, 6], np.array([2.5, 1.5, 3.5, 2.5]) / 4, atol=1e-3)
    assert (vectors @ owlvit.embed_phrases(owlvit_folder, ["cat"]).T).shape == (2, 16, 1)


def test_phrases_are_read_to_their_end_in_lower_case_and_cut_short(owlvit_folder):
    cat, loud, car, long, cut = owlvit.embed_phrases(
        owlvit_folder, ["a cat", " A  Cat", "a car", "cat" * 9 + "fish", "cat" * 9 + "fin"]
    )
    np.testing.assert_allclose([loud, long], [cat, cut], atol=1e-6)
    assert np.abs(cat - car).max() > 1e-3
    assert cat[-1] == 1
    assert owlvit.embed_phrases(owlvit_folder, []).shape == (0, len(cat))


@pytest.mark.parametrize("vocabulary", ["{", '{"a": 0}'])
def test_a_damaged_vocabulary_is_refused(owlvit_folder, vocabulary):
    (owlvit_folder / "vocab.json").write_text(vocabulary)
    with pytest.raises(InputError, match="damaged"):
        owlvit.embed_phrases(owlvit_folder, ["cat"])
