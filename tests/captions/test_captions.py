import shutil
import types

import numpy as np
import pytest

from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.pretrained import siglip
from rbpasta_jax.prior.phrases import captions_of, sentences_of
from rbpasta_jax.scoring import fusion
from rbpasta_jax.scoring.model import Model
from rbpasta_jax.settings import Settings
from rbpasta_jax.training.experiment import Experiment
from tfds_hicodet.errors import InputError


def test_making_up_for_the_vocabularys_size_keeps_the_ranking_and_the_range():
    logs = np.log(np.linspace(1e-3, 1, 50, dtype="f"))
    unscored = Predictions(*[logs] * len(Predictions._fields))
    model = Model(None, types.SimpleNamespace(classes=range(400)), None, {})
    scores = model.predictions(
        fusion.Scores(unscored, {"caption": logs}, {"caption": 1}, None)
    ).scores
    assert (np.diff(scores) > 0).all() and scores[-1] == 1
    assert np.interp(np.log(0.05), logs, scores) == pytest.approx(0.5, abs=0.03)


def test_captions_are_plain_words():
    names = [("sit_on", "dining_table"), ("no_interaction", "cup"), ("smoke", "")]
    assert captions_of(names) == ["person sit on dining table", "person and cup", "person smoke"]
    sentences = ["a person sitting on dining table", "a person and cup", "a person smoking"]
    assert sentences_of(names) == sentences


def test_a_phrase_gets_one_vector_in_any_batch_and_a_long_one_is_cut(siglip_folder):
    phrases = ["person hold ball", "person kick ball", "hug " * 8, "hug " * 8 + "ball"]
    vectors = siglip.embed_phrases(siglip_folder, phrases * 5)
    np.testing.assert_allclose(vectors, np.tile(vectors[:4], (5, 1)), atol=1e-3)
    np.testing.assert_allclose(vectors[2], vectors[3], atol=1e-3)
    assert np.abs(vectors[0] - vectors[1]).max() > 0.1


@pytest.mark.parametrize(
    ("missing", "message"), [("tokenizer.json", "has no tokenizer.json"), (None, "type siglip")]
)
def test_an_unfit_model_is_refused_before_training(
    tiny_config, siglip_folder, tiny, tmp_path, missing, message
):
    source, cache = tiny / "detr", f"data.cache_dir={tmp_path}"
    if missing:
        source = shutil.copytree(siglip_folder, tmp_path / "siglip")
        (source / missing).unlink()
    with pytest.raises(InputError, match=message):
        Experiment(Settings.of(tiny_config(f"fusion.caption_model={source}", cache)))


def test_a_tokenizer_without_its_padding_is_refused(siglip_folder, tmp_path):
    source = shutil.copytree(siglip_folder, tmp_path / "siglip")
    (source / "tokenizer_config.json").write_text("{}")
    with pytest.raises(InputError, match="names no pad_token"):
        siglip.embed_phrases(source, ["person"])
