"""Properties of the trained demo model's scores."""

import jax
import numpy as np
import pytest

from rbpasta_jax.data.folders import cache_dir
from rbpasta_jax.data.layout import region_boxes
from rbpasta_jax.models.network import load_encoder
from rbpasta_jax.rules.table import load_table
from rbpasta_jax.scoring import fusion
from rbpasta_jax.scoring.pipeline import Pipeline
from rbpasta_jax.stages.region_features import DescribeRegions
from rbpasta_jax.storage import saved_model
from rbpasta_jax.training.splits import Split, open_dataset


@pytest.fixture(scope="module")
def model(demo_run):
    return saved_model.load(demo_run.workdir)


@pytest.fixture(scope="module")
def pipeline(model):
    return Pipeline(model, cache_dir(model.settings.data))


@pytest.fixture(scope="module")
def inputs(model, pipeline):
    photographs = list(map(Split(open_dataset(model.settings.data), "test").photograph, range(12)))
    return photographs, dict(enumerate(pipeline.scenes(photographs)))


def predictions(pipeline, inputs):
    return pipeline.model.predictions(pipeline.triplets(*inputs).scores())


def test_all_ones_rules_equal_no_rules(model, pipeline, inputs):
    ones = predictions(pipeline.changed(rules=np.ones_like(model.rules)), inputs)
    settings = model.settings.changed({"rules.evidence": False})
    none = pipeline.changed(rules=load_table("none", model.vocabulary), settings=settings)
    np.testing.assert_allclose(ones.scores, predictions(none, inputs).scores, rtol=1e-4)


def test_the_least_likely_triplets_keep_their_order():
    logs = -np.geomspace(5000, 0.1, 200, dtype="f")
    scores = np.exp(fusion.squeezed(logs))
    assert scores[0] > np.finfo("f").tiny and (np.diff(scores) > 0).all()
    np.testing.assert_allclose(scores[logs > -50], np.exp(logs[logs > -50]))


def test_a_rare_class_of_a_common_verb_is_scarce(model, demo_run):
    counts, verbs = (
        np.array(demo_run.metrics["pairs_trained_on"]),
        model.vocabulary.class_table[:, 0],
    )
    assert model.settings.model.share_verbs
    assert ((counts < 4) & (np.bincount(verbs, counts)[verbs] > 20)).any()
    np.testing.assert_allclose(model.heads.scarcity[...], 10 / (10 + counts), rtol=1e-6)


def test_a_row_changes_only_its_own_class(model, pipeline, inputs):
    before = predictions(pipeline, inputs)
    changed, table = np.bincount(before.classes).argmax(), model.rules.copy()
    table[changed] = np.linspace(0, 1, 10)
    after, own = predictions(pipeline.changed(rules=table), inputs), before.classes == changed
    np.testing.assert_allclose(after.scores[~own], before.scores[~own], rtol=1e-4)
    assert np.abs(after.scores[own] / before.scores[own] - 1).max() > 0.1


def test_padding_and_batching_change_nothing(pipeline, inputs):
    together, (photographs, scenes) = predictions(pipeline, inputs), inputs
    alone = together.concatenate(
        [predictions(pipeline, ([photographs[i]], {i: own})) for i, own in scenes.items()]
    )
    np.testing.assert_array_equal(together.human_boxes, alone.human_boxes)
    np.testing.assert_allclose(together.scores, alone.scores, rtol=2e-4)


def test_cached_features_equal_streamed_ones(model, pipeline, inputs):
    photographs, scenes = inputs[0], list(inputs[1].values())
    streamed = Pipeline(model).features(photographs[::-1], scenes[::-1])[::-1]
    jax.tree.map(np.testing.assert_array_equal, pipeline.features(photographs, scenes), streamed)


def test_scoring_and_training_describe_regions_alike(model, inputs):
    """Scoring skips padded crops in a loop; training, which has none of that, must agree."""
    options, photograph = model.settings.backbone._replace(crop_stages=True), inputs[0][0]
    encoder, boxes = load_encoder(options, np.float32), region_boxes(inputs[1][0])
    (scored,) = DescribeRegions(encoder, options, np.float32)([(photograph, boxes)])
    scored, boxes = (own._replace(parts=own.parts[:, 0]) for own in (scored, boxes))
    trained = jax.jit(lambda *x: encoder(*x, training=True))(
        photograph.resized((160, 128))[None], jax.tree.map(lambda x: x[None], boxes)
    )
    for a, b in zip(scored, trained, strict=True):
        np.testing.assert_allclose(a, b[0], rtol=2e-3, atol=1e-3)
