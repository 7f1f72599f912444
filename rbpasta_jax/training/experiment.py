"""Puts a run together: its inputs, its untrained Pipeline, and one or two phases of training."""

import copy
import dataclasses
import functools
import logging
from collections.abc import Iterable
from typing import Any, Self

from clu import parameter_overview
from etils import epath
from flax import nnx

from rbpasta_jax import cluster, register
from rbpasta_jax.configs import default
from rbpasta_jax.data.folders import cache_dir
from rbpasta_jax.data.scenes import Scene
from rbpasta_jax.data.targets import Labeller
from rbpasta_jax.earlier import migrations
from rbpasta_jax.earlier.recipes import trust, with_borrowed_rules
from rbpasta_jax.evaluation.clu_metric import MeanAveragePrecision
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.models.gate import shuffle_rows
from rbpasta_jax.models.network import Network, new_heads, word_vectors
from rbpasta_jax.models.weights import named_arrays
from rbpasta_jax.pretrained.hub import model_folder
from rbpasta_jax.scoring import untrained
from rbpasta_jax.scoring.model import KNOWLEDGE
from rbpasta_jax.scoring.pipeline import Pipeline
from rbpasta_jax.settings import Settings
from rbpasta_jax.stages.boxes_and_poses import available_pose_model
from rbpasta_jax.stages.cache import input_key
from rbpasta_jax.training import preemption, workdir
from rbpasta_jax.training.batches import Batches
from rbpasta_jax.training.checkpoints import History
from rbpasta_jax.training.identity import Identity, Step
from rbpasta_jax.training.inputs import Inputs
from rbpasta_jax.training.labels import Labels, read_labels
from rbpasta_jax.training.loop import Phase, train_phase
from rbpasta_jax.training.losses import PRETRAINING_LOSSES
from rbpasta_jax.training.open_correction import fit_correction
from rbpasta_jax.training.rows import Rows, training_scenes
from rbpasta_jax.training.run_layouts import layout_for
from rbpasta_jax.training.split_scores import measure, score
from rbpasta_jax.training.view_correction import fit_view_correction
from tfds_hicodet.dataset import Dataset
from tfds_hicodet.errors import InputError

_MOST_CROSS_VALIDATED = 1000  # photographs; a tenth of more is enough to validate on

log = logging.getLogger(__name__)


def settle_poses(wanted: str, before: str | None) -> str:
    """Whether the default pose model can be had is asked once, by one host, for the whole run."""
    if wanted == default.get_config().detector.pose and before is None:
        wanted = cluster.gather(available_pose_model(wanted) if cluster.is_writer() else "")[0]
    elif wanted == default.get_config().detector.pose and not before:
        return ""
    return wanted if wanted and model_folder(wanted) else ""


def _folds(settings: Settings, dataset: Dataset) -> int:
    """None where labels are withheld, or where another model's predictions need fixed images."""
    data, photographs = settings.data, len(dataset.split("train"))
    is_few = photographs <= _MOST_CROSS_VALIDATED
    is_plain = not (data.pairs_per_verb or data.unseen or settings.fusion.external)
    return data.folds if is_few and is_plain else 0


def _for_these_labels(settings: Settings, labels: Labels) -> Settings:
    has_scorer = KNOWLEDGE in settings.fusion.factors
    if settings.train.corrects and not has_scorer:
        raise InputError(
            f"train.corrects needs {KNOWLEDGE!r} in fusion.factors. Add it, or turn that off."
        )
    if labels.unboxed_classes and not (has_scorer and settings.fusion.caption_model):
        raise InputError(
            "some labels have no boxes, and this recipe learns from boxes alone. Use --config=fast"
            " with its caption model, or draw the boxes."
        )
    unneeded = {} if labels.has_boxes else {"backbone.name": "", "detector.pose": ""}
    return settings.changed(unneeded)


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
        self.folds = _folds(settings, self.dataset)
        # Photographs that we would hold out ourselves are then both trained and tested on.
        self.tests_by_folds = bool(self.folds and self.dataset.is_held_out)
        trained_on = ("train", "test") if self.tests_by_folds else ("train",)
        self.train_split = inputs.split(self.dataset, *trained_on)
        self.test_split = (
            self.train_split if self.tests_by_folds else inputs.split(self.dataset, "test")
        )
        data = data._replace(validation_share=0) if self.folds else data
        vocabulary, records = self.dataset.vocabulary, self.train_split.records
        self.unseen = inputs.unseen(data.unseen, vocabulary) if data.unseen else ()
        shown = data, data.pairs_per_verb and settings.seed  # what decides the labels
        self.labels = inputs.reuse(
            "labels",
            shown,
            lambda: read_labels(records, vocabulary, data, self.unseen, settings.seed),
        )
        settings = _for_these_labels(settings, self.labels)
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
        embed = untrained.embedder(settings, cache)
        if embed and rules.table == "body_parts" and rules.borrow:
            table = with_borrowed_rules(table, missing, vocabulary, embed)
        table = shuffle_rows(table, settings.seed) if rules.shuffle else table
        has_layout = KNOWLEDGE in settings.fusion.factors
        layout = (
            inputs.reuse(
                "layout", shown, lambda: layout_for(records, self.labels, vocabulary, cache)
            )
            if has_layout
            else None
        )
        model = untrained.informed_model(settings, vocabulary, table, embed, layout)
        counts = migrations.counts_for_scarcity(self.labels.class_counts, vocabulary, stored)
        words = word_vectors(settings.model.language, vocabulary)
        self._steps = settings.train.steps
        self._heads = new_heads(settings, vocabulary, counts, encoder, words)
        self.settings, self._inputs, self._first_stages = settings, inputs, first_stages
        self.untrained = Pipeline(dataclasses.replace(model, encoder=encoder), cache)
        self.identity = Identity(
            self.untrained, self.dataset, trained_on, self.unseen, self._image_rules
        )

    def without(self, images: Iterable[int]) -> Self:
        """The same experiment, which has no label of these training images."""
        other = copy.copy(self)
        other.labels, other._inputs = self.labels.without(images), Inputs()
        for name in "_start", "_scenes":
            vars(other).pop(name, None)
        other._first_stages, other.settings = (
            None,
            self.settings.changed({"train.pretrain_dir": "", "train.steps": self._steps}),
        )
        return other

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
        if (half := self.settings.fusion.half_trust) and not self.settings.train.corrects:
            tables["trust"] = trust(labels.class_counts, vocabulary, half)
        if labels.has_boxes and not split.has_detections and pipeline.finder.needs_open_detector():
            tables["open_correction"] = self._inputs.reuse(
                "correction",
                self.identity.key(Step.SCENES),
                lambda: fit_correction(pipeline.finder, split, labels, vocabulary),
            )
        if labels.unboxed_classes:
            tables["taught"] = fit_view_correction(pipeline.changed(tables=tables), split, labels)
        return pipeline.changed(tables=tables, heads=self._heads if labels.has_boxes else None)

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
                half_trust=options.fusion.half_trust,
            )
            return Rows(self._start, self.train_split, self._scenes, self.labels, labeller)

        is_ruled = with_rules and (options.rules.supervise or image_rules or options.train.corrects)
        key = self.identity.key(Step.WEIGHTS if is_ruled else Step.ROWS)
        return Batches(self._inputs.reuse("rows", key, rows), options)

    def train(self, folder: epath.Path) -> tuple[Pipeline, History]:
        """The caller has claimed the folder."""
        if not self.labels.has_boxes:  # the heads learn from boxes alone
            return self._start, []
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
        self._steps = steps if train.steps is None else train.steps  # folds share its compilation
        validate = self._validate if self.labels.validation else None
        phase = Phase("training", folder, self._steps, None, validate)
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
