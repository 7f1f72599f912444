"""The model before any example: names, rules and HICO-DET's layouts, for any vocabulary."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from etils import epath
from jaxtyping import Float

from rbpasta_jax.configs import fast
from rbpasta_jax.data.folders import cache_dir
from rbpasta_jax.pretrained.hub import weights_fingerprint
from rbpasta_jax.prior import neighbours, phrases, rivals, shipped
from rbpasta_jax.rules.table import table_and_gaps
from rbpasta_jax.scoring.fusion import Calibration
from rbpasta_jax.scoring.model import KNOWLEDGE, Model
from rbpasta_jax.settings import Settings
from rbpasta_jax.stages.cache import cached
from rbpasta_jax.stages.views import EmbedPhrases
from tfds_hicodet import hico
from tfds_hicodet.files import PathLike
from tfds_hicodet.vocabulary import Vocabulary

# The scorer gives log-odds. Nine in ten actions of its training photographs reach this threshold.
_CALIBRATION = Calibration(slope=1, offset=0, threshold=0.22)


def built_in_model(
    vocabulary: Vocabulary,
    rules: PathLike | None = None,
    options: Mapping[str, object] | None = None,
) -> Model:
    """`fast` with nothing trained. The rows of `rules` replace the shipped ones."""
    settings = Settings.of(fast.get_config()).changed({"backbone.name": "", "detector.pose": ""})
    settings = settings.changed(options or {})
    table, _ = table_and_gaps("body_parts", vocabulary)
    if rules:
        own, gaps = table_and_gaps(rules, vocabulary)
        table = np.where(gaps[:, None], table, own)
    embed = embedder(settings, cache_dir())
    return informed_model(settings, vocabulary, table, embed, shipped.layout_weights())


def embedder(
    settings: Settings, cache: epath.Path, stored: Mapping[str, np.ndarray] | None = None
) -> neighbours.Embed | None:
    """Only phrases that are neither shipped nor `stored` need the text tower."""
    if not settings.fusion.caption_model:
        return None
    stage = EmbedPhrases(settings.fusion.caption_model)
    known = dict(stored or {})
    known |= shipped.phrase_vectors(weights_fingerprint(settings.fusion.caption_model))

    def embed(texts: Sequence[str]) -> Float[np.ndarray, "phrases width"]:
        new = [text for text in dict.fromkeys(texts) if text not in known]
        known.update(zip(new, (vector for (vector,) in cached(stage, new, cache)), strict=True))
        return np.stack([known[text] for text in texts])

    return embed


def informed_model(
    settings: Settings,
    vocabulary: Vocabulary,
    rules: Float[np.ndarray, "classes parts"],
    embed: neighbours.Embed | None,
    layout: Mapping[str, np.ndarray] | None,
) -> Model:
    """With the tables that its factors read."""
    names = vocabulary.class_names
    tables: dict[str, np.ndarray] = {}
    has_scorer = KNOWLEDGE in settings.fusion.factors
    if embed and has_scorer:
        tables |= rivals.tables(vocabulary, embed, shipped.layout_weights() | dict(layout or {}))
    if embed and "caption" in settings.fusion.factors:
        captions = phrases.captions_of(names)
        others = sorted({*phrases.captions_of(hico.vocabulary().class_names)} - {*captions})
        tables["captions"] = embed(captions)
        if others and settings.fusion.other_captions:
            tables["other_captions"] = embed(others).astype(np.float16)
    if layout:
        objects = {
            name: row
            for row, name in enumerate(hico.vocabulary().objects)
            if layout["seen"][row].any()
        }
        tables |= {f"layout.{name}": array for name, array in layout.items()}
        tables["object_rows"] = np.array([objects.get(name, -1) for name in vocabulary.objects])
        tables["verb_mixtures"] = neighbours.verb_mixtures(layout["seen"] > 0, vocabulary, embed)
    model = Model(settings, vocabulary, rules, tables)
    if not has_scorer:
        return model
    weights = shipped.scorer(has_views=model.has_views)
    return dataclasses.replace(model, scorer=weights, calibration=_CALIBRATION)
