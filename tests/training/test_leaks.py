"""What is withheld, or held out for validation, teaches nothing."""

import json

import numpy as np
import pytest
from etils import epath

from rbpasta_jax import run
from rbpasta_jax.data.demo import write_demo
from rbpasta_jax.data.scenes import build_scene
from rbpasta_jax.data.targets import Labeller
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.prior import shipped
from rbpasta_jax.settings import Settings
from rbpasta_jax.training import run_layouts
from rbpasta_jax.training.experiment import Experiment
from rbpasta_jax.training.folds import cross_validate, deal
from rbpasta_jax.training.labels import labelled_boxes
from rbpasta_jax.training.split_scores import measure, score
from tests.stand_ins import edit_json
from tfds_hicodet import hico
from tfds_hicodet.records import NO_DETECTIONS, NO_POSES, pairs_without_states
from tfds_hicodet.vocabulary import Vocabulary


@pytest.fixture
def unseen(tmp_path):
    (tmp_path / "unseen.txt").write_text("hold sports_ball\nhug sports_ball")
    return f"data.unseen={tmp_path / 'unseen.txt'}"


@pytest.mark.parametrize("kind", ["unseen", "few"])
def test_moving_withheld_pairs_that_overlap_no_detection_changes_no_prediction(
    tiny_config, source, unseen, tmp_path, kind
):
    config = tiny_config(
        f"data.source={source}", unseen if kind == "unseen" else "data.pairs_per_verb=3"
    )
    experiment = Experiment(Settings.of(config))
    moved = [
        (image, row)
        for image, own in experiment.labels.withheld.items()
        for row, box in enumerate(experiment.train_split.records[image].pairs.object_boxes)
        if box.tolist() in own.object_boxes.tolist()
    ]
    assert len(moved) > 3

    def predictions(corner):
        def move(content):
            for image, row in moved:
                own = content["annotation"][image]
                own["boxes_h"][row] = np.add([1, 1, 3, 5], corner).tolist()
                own["boxes_o"][row] = np.add([4, 1, 6, 3], corner).tolist()

        edit_json(source / "instances_train.json", move)
        run.train_and_evaluate(config, tmp_path / str(corner), report=False)
        return (tmp_path / f"{corner}/predictions.csv").read_bytes()

    assert predictions(0) == predictions(110)


def test_a_cross_validated_photograph_is_scored_without_its_own_labels(
    tiny_config, source, tmp_path
):
    def scores_by_fold(name):
        experiment = Experiment(Settings.of(tiny_config(f"data.source={source}", "data.folds=2")))
        batches = cross_validate(experiment, epath.Path(tmp_path / name))
        found = Predictions.concatenate(map(experiment.untrained.model.predictions, batches))
        folds = deal(experiment.train_split.records, 2)
        return [found.scores[folds[found.images] == fold].tobytes() for fold in (0, 1)], folds

    def move(content):
        for image in np.flatnonzero(folds == 0):
            own = content["annotation"][image]
            own["boxes_o"] = [[1, 1, 9, 9] for _ in own["hoi"]]

    before, folds = scores_by_fold("before")
    edit_json(source / "instances_train.json", move)
    after, _ = scores_by_fold("after")
    assert before[0] == after[0] and before[1] != after[1]


def test_validation_has_no_true_box_and_no_withheld_class(tiny_config, source, unseen):
    def drop_every_other(found):
        del found[::2]

    edit_json(source / "detections_train.json", drop_every_other)
    config = tiny_config(f"data.source={source}", unseen, "data.validation_share=0.4")
    experiment = Experiment(Settings.of(config))
    labels, records = experiment.labels, experiment.train_split.records
    assert not labels.pairs.keys() & labels.validation
    assert any(
        np.isin(records[i].pairs.classes, experiment.unseen).any() for i in labels.validation
    )

    model = experiment.untrained.model
    batches = score(experiment.untrained, experiment.train_split, labels.validation).batches
    for found in map(model.predictions, batches):
        for image, *boxes in zip(found.images, found.human_boxes, found.object_boxes, strict=True):
            detected = records[labels.validation[image]].detections.boxes.clip(0, [160, 120] * 2)
            assert all(np.abs(detected - box).max(1).min() < 1e-3 for box in boxes)
    classes = measure(model, batches, labels.validation_truth).compute()["classes"]
    counted = {index for index, own in enumerate(classes) if own["ap_default"] is not None}
    assert counted and not counted & set(experiment.unseen)


@pytest.mark.parametrize(("is_sample", "weights"), [(True, [1, 0, 0]), (False, [1, 1, 1])])
def test_the_targets_do_not_tell_which_verb_is_withheld(tiny_config, is_sample, weights):
    vocabulary = Vocabulary(("hold", "kick", "hug"), ("person", "ball"), ((0, 1), (1, 1), (2, 1)))
    boxes = np.array([[[0.0, 0, 50, 100]], [[40, 40, 60, 60]]])
    shown, *hidden = (pairs_without_states(*boxes, np.array([i]), vocabulary) for i in range(3))
    candidates, true = Settings.of(tiny_config()).candidates, labelled_boxes(shown, vocabulary)
    scene = build_scene((100, 100), NO_DETECTIONS, NO_POSES, vocabulary, candidates, true)
    off = dict.fromkeys(("has_states", "weigh_rare_classes", "soft_matches"), False)
    labeller = Labeller(
        vocabulary, np.ones(3, int), class_rules=None, image_rules={}, is_sample=is_sample, **off
    )
    for withheld in hidden:
        assert labeller("a.jpg", scene, shown, withheld).class_weights.tolist() == [weights]


def test_withheld_pairs_keep_no_verb_and_no_state(tiny_config):
    experiment = Experiment(Settings.of(tiny_config("data.pairs_per_verb=3")))
    withheld = experiment.labels.withheld.values()
    classes = np.unique(np.concatenate([own.classes for own in withheld]))
    objects = experiment.dataset.vocabulary.class_table[classes, 1]
    assert len(classes) == len(set(objects)) > 0
    assert not any(own.states.any() or own.active_parts.any() for own in withheld)


@pytest.mark.parametrize("side", [0, 1], ids=["verb", "object"])
def test_outside_hico_det_a_withheld_verb_or_object_is_new_to_the_prior(
    tiny_config, tmp_path, side
):
    def model(*overrides):
        return Experiment(Settings.of(tiny_config(*overrides))).untrained.model

    whole, name = model(), ("hold", "sports_ball")[side]
    names = whole.vocabulary.class_names
    hidden = [index for index, own in enumerate(names) if own[side] == name]
    (tmp_path / "unseen.txt").write_text("\n".join(" ".join(names[index]) for index in hidden))
    cut = model(f"data.unseen={tmp_path / 'unseen.txt'}")
    if side == 0:
        verb = hico.vocabulary().verbs.index(name)
        assert whole.tables["verb_mixtures"][hidden, verb].all()
        assert not cut.tables["verb_mixtures"][:, verb].any()
        assert not cut.layout["verbs"][:, verb].any() and cut.layout["verbs"].any()
    else:
        thing = whole.vocabulary.objects.index(name)
        assert whole.tables["object_rows"][thing] >= 0 > cut.tables["object_rows"][thing]


def test_on_hico_det_the_prior_learns_anew_from_visible_labels_only(
    tiny_config, unseen, tmp_path, caplog, monkeypatch
):
    write_demo(source := tmp_path / "source", train_images=20, test_images=2)
    path = source / "instances_train.json"

    def experiment(*overrides):
        return Experiment(Settings.of(tiny_config(f"data.source={source}", *overrides)))

    def prior(*overrides):
        return experiment(*overrides).untrained.model.tables["layout.hidden"].tobytes()

    original = shipped.layout_weights()["hidden"].tobytes()
    assert prior(unseen) == original  # other photographs are not those that it has seen

    for own in [*source.glob("*_train.json"), *source.glob("images/train/*")]:
        if own.suffix == ".json":
            own.write_text(own.read_text().replace("synthetic_train_", "HICO_train2015_"))
        else:
            own.rename(own.with_name(own.name.replace("synthetic_train_", "HICO_train2015_")))
    content = json.loads(path.read_text())
    assert prior("data.validation_share=0") == original
    assert "prior" not in caplog.text
    assert prior() == original and "too few to train a layout prior" in caplog.text
    visible = prior(unseen)
    assert "another is trained on the" in caplog.text
    monkeypatch.setattr(run_layouts, "_MOST_OF_HICO", 20)
    assert len({original, visible, prior()}) == 3

    first = experiment(unseen)
    swapped = dict(zip(first.unseen, first.unseen[::-1], strict=True))
    for image, own in enumerate(content["annotation"]):
        own["hoi"] = [swapped.get(index, index) for index in own["hoi"]]
        own["verb"] = [content["correspondence"][index][2] for index in own["hoi"]]
        if image in first.labels.validation:
            own["boxes_o"] = [[1, 1, 9, 9] for _ in own["hoi"]]
    assert first.labels.validation and any(len(p.classes) for p in first.labels.withheld.values())
    path.write_text(json.dumps(content))
    assert prior(unseen) == visible
