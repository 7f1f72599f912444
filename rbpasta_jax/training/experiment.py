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
from rbpasta_jax.models.network import Network, new_heads, word_vectors
from rbpasta_jax.models.weights import named_arrays
from rbpasta_jax.pretrained.hub import model_folder
from rbpasta_jax.prior.neighbours import with_borrowed_rules
from rbpasta_jax.settings import Settings
from rbpasta_jax.training import preemption, workdir
from rbpasta_jax.training.batches import Batches
from rbpasta_jax.training.checkpoints import History
from rbpasta_jax.training.identity import SCORE_IN_LOSS, Identity, Step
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
        self,
        settings: Settings,
        inputs: Inputs | None = None,
        stored: dict[str, Any] | None = None,
        first_stages: epath.Path | None = None,
    ) -> None:
        """`stored` is the record of the run that this one goes on with.

        The runs of a study keep their first stages in `first_stages`, and share what they can.
        """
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
        self.settings, self._inputs, self._first_stages = settings, inputs, first_stages
        self.untrained = Pipeline(dataclasses.replace(model, encoder=encoder), cache)
        self.identity = Identity(self.untrained, self.dataset, self.unseen, self._image_rules)

    @property
    def pretraining(self) -> epath.Path | None:
        """Where the first stage is kept, if other runs may share it."""
        if self._first_stages:
            return self._first_stages / self.identity.name(Step.FIRST_STAGE)
        shared = self.settings.train.pretrain_dir
        return workdir.absolute(shared) if shared else None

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
                self.identity.key(Step.SCENES),
                lambda: fit_correction(pipeline.finder, split, labels, vocabulary),
            )
        return pipeline.changed(tables=tables, heads=self._heads)

    @functools.cached_property
    def _scenes(self) -> dict[int, Scene]:
        return self._inputs.reuse(
            "scenes",
            self.identity.key(Step.SCENES),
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
                is_sample=self.labels.is_sample,
            )
            return Rows(self._start, self.train_split, self._scenes, self.labels, labeller)

        is_ruled = with_rules and (options.rules.supervise or image_rules or SCORE_IN_LOSS)
        key = self.identity.key(Step.WEIGHTS if is_ruled else Step.ROWS)
        return Batches(self._inputs.reuse("rows", key, rows), options)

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
                self.claim(first, Step.FIRST_STAGE)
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

    def claim(self, folder: epath.Path, step: Step = Step.WEIGHTS) -> None:
        """Refuses a folder whose weights were trained from anything else."""
        stored, identity = workdir.stored_identity(folder), self.identity.up_to(step)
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
