"""Puts a run together: its inputs, its untrained Pipeline, and one or two phases of training."""

import dataclasses
import functools
import logging
from typing import Any

from clu import parameter_overview
from etils import epath
from flax import nnx

from rbpasta_jax import cluster, migrations, register
from rbpasta_jax.configs import default
from rbpasta_jax.content import content_key
from rbpasta_jax.data.folders import cache_dir
from rbpasta_jax.data.scenes import Scene
from rbpasta_jax.data.targets import Labeller
from rbpasta_jax.evaluation.clu_metric import MeanAveragePrecision
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.inference import knowledge
from rbpasta_jax.inference.boxes import available_pose_model
from rbpasta_jax.inference.cache import input_key
from rbpasta_jax.inference.pipeline import Pipeline
from rbpasta_jax.models.gate import shuffle_rows
from rbpasta_jax.models.network import (
    Network,
    backbone_fingerprint,
    new_heads,
    word_vectors,
)
from rbpasta_jax.models.weights import named_arrays
from rbpasta_jax.pretrained.hub import model_folder, weights_fingerprint
from rbpasta_jax.prior import shipped
from rbpasta_jax.prior.neighbours import with_borrowed_rules
from rbpasta_jax.settings import Settings
from rbpasta_jax.training import preemption, workdir
from rbpasta_jax.training.batches import Batches
from rbpasta_jax.training.checkpoints import History
from rbpasta_jax.training.inputs import Inputs
from rbpasta_jax.training.labels import read_labels
from rbpasta_jax.training.loop import Phase, train_phase
from rbpasta_jax.training.losses import PRETRAINING_LOSSES
from rbpasta_jax.training.open_correction import fit_correction
from rbpasta_jax.training.prior import layout_for, trust
from rbpasta_jax.training.rows import Rows, training_scenes
from rbpasta_jax.training.scoring import measure, score

log = logging.getLogger(__name__)


def settle_poses(wanted: str, before: str | None) -> str:
    """Whether the default pose model can be had is asked once, by one host, for the whole run."""
    if wanted == default.get_config().detector.pose and before is None:
        wanted = cluster.gather(available_pose_model(wanted) if cluster.is_writer() else "")[0]
    elif wanted == default.get_config().detector.pose and not before:
        return ""
    return wanted if wanted and model_folder(wanted) else ""


class Experiment:
    """Construction reads and checks the inputs; the slow work waits until it is needed."""

    def __init__(
        self, settings: Settings, inputs: Inputs | None = None, stored: dict[str, Any] | None = None
    ) -> None:
        """`stored` is the identity of the run that this one goes on with."""
        inputs, settings = inputs or Inputs(), migrations.as_started(settings, stored)
        data, rules = settings.data, settings.rules
        self.dataset = inputs.dataset_of(data)
        self.train_split, self.test_split = (
            inputs.split(self.dataset, n) for n in ("train", "test")
        )
        vocabulary, records = self.dataset.vocabulary, self.train_split.records
        self.unseen = inputs.unseen(data.unseen, vocabulary) if data.unseen else ()
        shown = data, data.pairs_per_verb and settings.seed  # what decides the labels
        self.labels = inputs.reuse(
            "labels",
            shown,
            lambda: read_labels(records, vocabulary, data, self.unseen, settings.seed),
        )
        table, missing = inputs.table(rules.table, vocabulary)
        names = tuple(r.name for r in records)
        self._image_rules = (
            inputs.image_rules(rules.per_image, vocabulary, names) if rules.per_image else {}
        )
        self.given_pose_model = settings.detector.pose
        if not (self.train_split.has_poses and self.test_split.has_poses):
            before = migrations.pose_model(stored, settings, self.dataset)
            settings = settings.changed(
                {"detector.pose": settle_poses(self.given_pose_model, before)}
            )
        for name in settings.train.losses:
            register.loss[name]
        encoder = inputs.encoder(settings.backbone, cluster.compute_dtype(settings.model.dtype))
        cache = cache_dir(data)
        embed = knowledge.embedder(settings, cache)
        if embed and rules.table == "body_parts" and rules.borrow:
            table = with_borrowed_rules(table, missing, vocabulary, embed)
        table = shuffle_rows(table, settings.seed) if rules.shuffle else table
        has_layout = "layout" in settings.fusion.factors
        layout = (
            inputs.reuse(
                "layout", shown, lambda: layout_for(records, self.labels, vocabulary, cache)
            )
            if has_layout
            else None
        )
        model = knowledge.informed_model(settings, vocabulary, table, embed, layout)
        counts = migrations.counts_for_scarcity(self.labels.class_counts, vocabulary, stored)
        words = word_vectors(settings.model.language, vocabulary)
        self._heads = new_heads(settings, vocabulary, counts, encoder, words)
        self._inputs = inputs
        # All that may decide the candidates and their features, so that a new option is included.
        later = ("seed", "rules.", "train.", "model.")
        options = [item for item in settings.flat().items() if not item[0].startswith(later)]
        self._seen = shown, options, settings.model.dtype
        self.settings, shared = settings, settings.train.pretrain_dir
        self.pretraining = workdir.absolute(shared) if shared else None
        self.untrained = Pipeline(dataclasses.replace(model, encoder=encoder), cache)

    def identity(self, *, with_rules: bool = True) -> dict[str, Any]:
        """Everything that shapes the trained weights."""
        model, split, pose = self.untrained.model, self.train_split, self.settings.detector.pose
        image_rules = sorted((*key, rule.tolist()) for key, rule in self._image_rules.items())
        identity = {
            "vocabulary": content_key(**model.vocabulary.to_json()),
            **workdir.settings_that_matter(self.settings),
            "training data": self.dataset.fingerprint("train"),
            "detector": "" if split.has_detections else self._detector_identity(),
            "poses": "" if split.has_poses else pose and weights_fingerprint(pose),
            workdir.POSE_MODEL: None if split.has_poses and self.test_split.has_poses else pose,
            "prior": shipped.fingerprint() if model.layout else "",
            "withheld classes": sorted(map(int, self.unseen)),
            "backbone": backbone_fingerprint(self.settings.backbone, model.encoder),
            "rule table": content_key(table=model.rules.tolist()),
            "table of per-image rules": content_key(rules=image_rules),
        }
        return {key: value for key, value in identity.items() if with_rules or "rule" not in key}

    def _detector_identity(self) -> list[Any]:
        finder, name = self.untrained.finder, self.settings.detector.open
        return finder.closed.identity() + (
            [weights_fingerprint(name)] if finder.needs_open_detector() else []
        )

    @functools.cached_property
    def _start(self) -> Pipeline:
        """With what labels teach apart from the heads, which are still as they begin."""
        pipeline, split, labels = self.untrained, self.train_split, self.labels
        vocabulary, tables = pipeline.model.vocabulary, dict(pipeline.model.tables)
        if half := self.settings.fusion.half_trust:
            tables["trust"] = trust(labels.class_counts, vocabulary, half)
        if not split.has_detections and pipeline.finder.needs_open_detector():
            tables["open_correction"] = self._inputs.reuse(
                "correction",
                self._seen,
                lambda: fit_correction(pipeline.finder, split, labels, vocabulary),
            )
        return pipeline.changed(tables=tables, heads=self._heads)

    @functools.cached_property
    def _scenes(self) -> dict[int, Scene]:
        return self._inputs.reuse(
            "scenes",
            self._seen,
            lambda: training_scenes(self._start, self.train_split, self.labels),
        )

    def network(self) -> Network:
        is_trained = self.settings.backbone.trainable
        return Network(self._heads, self.untrained.model.encoder if is_trained else None)

    def batches(self, *, with_rules: bool = True) -> Batches:
        model, options = self.untrained.model, self.settings
        rules = model.rules if with_rules and options.rules.supervise else None
        image_rules = self._image_rules if with_rules else {}

        def rows() -> Rows:
            labeller = Labeller(
                model.vocabulary,
                self.labels.class_counts,
                has_states=self.labels.has_states,
                weigh_rare_classes=options.train.weigh_rare_classes,
                soft_matches=options.train.soft_matches,
                class_rules=rules,
                image_rules=image_rules,
            )
            return Rows(self._start, self.train_split, self._scenes, self.labels, labeller)

        taught = None if rules is None else rules.tobytes(), image_rules and options.rules.per_image
        return Batches(
            self._inputs.reuse("rows", (self._seen, options.train, taught), rows), options
        )

    def train(self, folder: epath.Path) -> tuple[Pipeline, History]:
        """The caller has claimed the folder."""
        batches = self.batches()
        with preemption.deferred():
            return self._train(folder, batches)

    def _train(self, folder: epath.Path, batches: Batches) -> tuple[Pipeline, History]:
        train, network, gate = self.settings.train, self.network(), self.untrained.gate
        log.info(
            "Training %s weights on %d images; %d more are for validation.",
            f"{parameter_overview.count_parameters(named_arrays(network, nnx.Param)):,.0f}",
            batches.images_per_epoch,
            len(self.labels.validation),
        )
        steps = train.pretrain_steps
        steps = round(train.pretrain_epochs * batches.steps_per_epoch) if steps is None else steps
        if steps and self.labels.has_states:
            first = self.pretraining or folder / workdir.PRETRAINING
            if self.pretraining:
                # No rule reaches the first phase, so runs with different rules can share it.
                self.claim(first, self.identity(with_rules=False))
            phase = Phase("pre-training", first, steps, PRETRAINING_LOSSES, None)
            network, _ = train_phase(
                phase, network, gate, self.batches(with_rules=False), self.settings
            )
        elif steps:
            log.info("The dataset has no part-state labels, so there is no pre-training stage.")
        steps = max(round(train.epochs * batches.steps_per_epoch), train.min_steps)
        validate = self._validate if self.labels.validation else None
        phase = Phase(
            "training", folder, steps if train.steps is None else train.steps, None, validate
        )
        network, history = train_phase(phase, network, gate, batches, self.settings)
        return self._with(network), history

    def test_untrained(self, truth: Truth) -> MeanAveragePrecision:
        """Once for all of a study's seeds and cuts that start from the same knowledge."""
        model, settings = self.untrained.model, self.settings

        def test() -> MeanAveragePrecision:
            scored = score(self.untrained, self.test_split, range(len(truth.image_names)))
            return measure(model, scored.batches, truth, unseen=self.unseen)

        shared = settings.changed({"seed": 0, "data.pairs_per_verb": 0})
        return self._inputs.reuse(shared, input_key((model.rules, model.tables)), test)

    def claim(self, folder: epath.Path, identity: dict[str, Any]) -> None:
        stored = workdir.stored_identity(folder)
        workdir.claim(
            folder, identity, migrations.identity(stored, identity, self.settings, self.dataset)
        )

    def _with(self, network: Network) -> Pipeline:
        encoder = network.encoder or self.untrained.model.encoder
        return self._start.changed(heads=network.heads, encoder=encoder)

    def _validate(self, network: Network) -> dict[str, float | None]:
        pipeline = self._with(network)
        scored = score(pipeline, self.train_split, self.labels.validation)
        metrics = measure(pipeline.model, scored.batches, self.labels.validation_truth).compute()
        return {f"validation_{name}": value for name, value in metrics["default"].items()}
