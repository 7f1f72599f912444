"""Properties of the trained demo model's scores."""

import jax
import numpy as np
import pytest
from scipy.special import expit

from rbpasta_jax.data.layout import arrange, drop_poses, region_boxes
from rbpasta_jax.inference import fusion
from rbpasta_jax.inference.features import FeatureExtractor
from rbpasta_jax.inference.saved_model import SavedModel
from rbpasta_jax.inference.scoring import ScoredPairs, Scorer
from rbpasta_jax.models.gate import RuleGate
from rbpasta_jax.models.network import load_encoder
from rbpasta_jax.models.pastanet import Logits
from rbpasta_jax.rules.table import load_table
from rbpasta_jax.training.experiment import Experiment
from rbpasta_jax.training.losses import with_detector_prior

IMAGES = list(range(12))


@pytest.fixture(scope="module")
def model(demo_run):
    return SavedModel.load(demo_run.workdir)


@pytest.fixture(scope="module")
def split(demo_run):
    return Experiment(demo_run.config).test_split


@pytest.fixture(scope="module")
def inputs(model, split):
    features = split.cached_features(FeatureExtractor(model.encoder, model.config))
    return IMAGES, [split.scene(i) for i in IMAGES], features(IMAGES)


def predictions(model, scored):
    triplets = fusion.list_triplets(scored, model.vocabulary)
    return triplets.fuse(fusion.default_weights(triplets))


def scores_under(model, inputs, table, evidence=True):
    gate = RuleGate(table.astype(np.float32), model.vocabulary, evidence=evidence)
    return predictions(model, Scorer(model.heads, gate, model.config)(*inputs))


def test_all_ones_rules_equal_no_rules(model, inputs):
    ones = scores_under(model, inputs, np.ones_like(model.gate.table))
    none = scores_under(model, inputs, load_table("none", model.vocabulary), evidence=False)
    np.testing.assert_allclose(ones.scores, none.scores, rtol=1e-5)


def test_shares_are_those_of_a_plain_count(model, inputs):
    scored = Scorer(model.heads, model.gate, model.config)(*inputs)
    triplets = fusion.list_triplets(scored, model.vocabulary)
    listed, (person, thing) = triplets.unscored, scored.candidates.members[triplets.pairs].T
    verbs = np.array(model.vocabulary.classes)[listed.classes, 0]
    weights = fusion.default_weights(triplets) | {"share": 0, "verb_share": 0}
    image, verb, label, person, thing = (
        key[:, None] == key for key in (listed.images, verbs, listed.classes, person, thing)
    )
    cases = {
        "share": (image & label & (person | thing), weights),
        "verb_share": (image & verb & person, weights | {"parts": 0, "evidence": 0}),
    }
    for name, (rivals, used) in cases.items():
        scores = triplets.product(used)
        shares = np.exp(triplets.log_probabilities[name])
        np.testing.assert_allclose(shares, scores / (rivals @ scores), rtol=1e-3)
        assert shares.min() < 0.5


def test_the_least_likely_triplets_keep_their_order():
    logs = -np.geomspace(5000, 0.1, 200, dtype="f")
    scores = fusion.Triplets(None, logs, {"parts": logs}).product({"parts": 1})
    assert scores[0] > np.finfo("f").tiny and (np.diff(scores) > 0).all()
    np.testing.assert_allclose(scores[logs > -50], np.exp(logs[logs > -50]))


def test_the_detector_prior_multiplies_probabilities_and_keeps_gradients_finite(inputs):
    layout = jax.tree.map(lambda array: array[None].copy(), arrange(inputs[1][0]))
    layout.people.scores[0, 0], layout.things.scores[0, 1:3] = 1, (1, 0)
    links = layout.links
    prior = layout.people.scores[0, links.person] * layout.things.scores[0, links.thing]
    logits = np.tile(np.float32([-200, -1, 2, 200]), (*prior.shape, 1))

    def adjusted(logits):
        return with_detector_prior(Logits({"parts": logits}, *[None] * 4), layout).streams["parts"]

    np.testing.assert_allclose(expit(adjusted(logits)), expit(logits) * prior[..., None], atol=1e-5)
    assert np.isfinite(jax.grad(lambda logits: adjusted(logits).sum())(logits)).all()


def test_a_row_changes_only_its_own_class(model, inputs):
    before = predictions(model, Scorer(model.heads, model.gate, model.config)(*inputs))
    changed, table = np.bincount(before.classes).argmax(), model.gate.table.copy()
    table[changed] = np.linspace(0, 1, 10)
    after, own = scores_under(model, inputs, table), before.classes == changed
    np.testing.assert_allclose(after.scores[~own], before.scores[~own], rtol=1e-4)
    assert np.abs(after.scores[own] / before.scores[own] - 1).max() > 0.1


def test_padding_and_batching_change_nothing(model, inputs):
    scorer = Scorer(model.heads, model.gate, model.config)
    alone = ScoredPairs.concatenate(
        [scorer([i], [scene], [f]) for i, scene, f in zip(*inputs, strict=True)]
    )
    together, alone = predictions(model, scorer(*inputs)), predictions(model, alone)
    np.testing.assert_array_equal(together.human_boxes, alone.human_boxes)
    np.testing.assert_allclose(together.scores, alone.scores, rtol=1e-4)


def test_cached_features_equal_streamed_ones(model, split, inputs):
    streamed = split.live_features(FeatureExtractor(model.encoder, model.config))(IMAGES[::-1])[
        ::-1
    ]
    jax.tree.map(np.testing.assert_array_equal, inputs[2], streamed)


def test_scoring_and_training_describe_regions_alike(tiny_config, split):
    """Scoring skips padded crops in a loop; training, which has none of that, must agree."""
    config, scene = tiny_config("backbone.crop_stages=True"), split.scene(0)
    encoder, layout = load_encoder(config.backbone, np.float32), arrange(scene)
    keep = np.zeros(scene.people, bool)
    scored = drop_poses(
        layout, split.live_features(FeatureExtractor(encoder, config))([0])[0], keep
    )[1]
    boxes = jax.tree.map(lambda x: x[None], drop_poses(layout, region_boxes(scene), keep)[1])
    trained = jax.jit(lambda *x: encoder(*x, training=True))(
        split.pixels(0)((160, 128))[None], boxes
    )
    for a, b in zip(scored, trained, strict=True):
        np.testing.assert_allclose(a, b[0], rtol=2e-3, atol=1e-3)
