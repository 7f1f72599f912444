"""On seeded weights. The parity test covers the keys and the arithmetic."""

import json
import string

import jax
import numpy as np
import pytest

from rbpasta_jax.pretrained import owlvit, weights
from tfds_hicodet.errors import InputError


@pytest.fixture
def folder(tmp_path, monkeypatch):
    tower = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    tower["intermediate_size"] = 16
    tokens = [letter + end for end in ("", "</w>") for letter in string.ascii_lowercase]
    tokens += ["<|startoftext|>", "<|endoftext|>"]
    config = {
        "model_type": "owlvit",
        "projection_dim": 6,
        "vision_config": tower | {"image_size": 16, "patch_size": 4},
        "text_config": tower | {"vocab_size": len(tokens), "max_position_embeddings": 8},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    (tmp_path / "merges.txt").write_text("#version: 0.2\n")
    (tmp_path / "model.safetensors").touch()
    monkeypatch.setattr(
        owlvit, "open_weights", lambda _, *rest: weights.open_weights("random", *rest)
    )
    return tmp_path


def test_a_box_starts_at_its_patch(folder):
    network = owlvit.OwlVit(folder, "float32")
    network.boxes.layers[-1].kernel[...] *= 0
    images = np.random.default_rng(0).integers(0, 256, (2, network.side, network.side, 3), np.uint8)
    boxes, vectors = jax.jit(lambda network, images: network(images))(network, images)
    np.testing.assert_allclose(boxes[1, 6], np.array([2.5, 1.5, 3.5, 2.5]) / 4, atol=1e-3)
    assert (vectors @ owlvit.embed_phrases(folder, ["cat"]).T).shape == (2, 16, 1)


def test_phrases_are_read_to_their_end_in_lower_case_and_cut_short(folder):
    cat, loud, car, long, cut = owlvit.embed_phrases(
        folder, ["a cat", " A  Cat", "a car", "a catfish", "a catfin"]
    )
    np.testing.assert_allclose([loud, long], [cat, cut], atol=1e-6)
    assert np.abs(cat - car).max() > 1e-3
    assert cat[-1] == 1
    assert owlvit.embed_phrases(folder, []).shape == (0, len(cat))


@pytest.mark.parametrize("vocabulary", ["{", '{"a": 0}'])
def test_a_damaged_vocabulary_is_refused(folder, vocabulary):
    (folder / "vocab.json").write_text(vocabulary)
    with pytest.raises(InputError, match="damaged"):
        owlvit.embed_phrases(folder, ["cat"])
