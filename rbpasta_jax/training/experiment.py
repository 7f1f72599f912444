"""An experiment: its data, rules and network, and its one or two stages of training."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from clu import parameter_overview
from etils import epath
from flax import nnx
from jaxtyping import Float
from ml_collections import ConfigDict
from tqdm import tqdm

from rbpasta_jax import cluster
from rbpasta_jax.data.canvas import Canvases
from rbpasta_jax.data.folders import cache_dir
from rbpasta_jax.data.store import Store, content_key, tree_from_bytes, tree_to_bytes
from rbpasta_jax.data.targets import Labeller
from rbpasta_jax.data.zero_shot import unseen_classes
from rbpasta_jax.evaluation.clu_metric import MeanAveragePrecision
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.inference import fusion
from rbpasta_jax.inference.captions import CaptionMatcher, Matches, caption_vectors
from rbpasta_jax.inference.features import FeatureExtractor
from rbpasta_jax.inference.scoring import ScoredPairs, Scorer
from rbpasta_jax.models.gate import RuleGate, shuffle_rows
from rbpasta_jax.models.network import Network, load_encoder, new_network, word_vectors
from rbpasta_jax.models.weights import named_arrays
from rbpasta_jax.pretrained import siglip
from rbpasta_jax.pretrained.hub import weights_fingerprint
from rbpasta_jax.rules.per_image import load_image_rules
from rbpasta_jax.rules.table import load_table
from rbpasta_jax.training import workdir
from rbpasta_jax.training.batches import Batches
from rbpasta_jax.training.checkpoints import History
from rbpasta_jax.training.loop import Stage, train_stage
from rbpasta_jax.training.losses import LOSSES, PRETRAINING_LOSSES
from rbpasta_jax.training.splits import FeatureSource, Split, open_dataset

_BATCHES_AT_A_TIME = 64

log = logging.getLogger(__name__)


class Experiment:
    """Construction reads and checks the inputs; the slow work waits until it is needed."""

    def __init__(self, config: ConfigDict) -> None:
        self.config, self.dataset = config, open_dataset(config.data)
        self.vocabulary = vocabulary = self.dataset.vocabulary
        self.unseen = unseen_classes(config.data.unseen, vocabulary) if config.data.unseen else ()
        table = load_table(config.rules.table, vocabulary)
        if config.rules.shuffle:
            table = shuffle_rows(table, config.seed)
        self.gate = RuleGate(table, vocabulary, evidence=config.rules.evidence)
        self.dtype = cluster.compute_dtype(config.model.dtype)
        self.encoder = load_encoder(config.backbone, self.dtype)
        self.canvases = Canvases(config.backbone.canvas, self.encoder.backbone.stride)
        if config.fusion.caption_model:
            siglip.check(config.fusion.caption_model)
        self.train_split = Split(self.dataset, "train", config, self.unseen)
        self.selection = self.train_split.selection
        path, names = config.rules.per_image, self.train_split.names
        self._image_rules = load_image_rules(path, vocabulary, names) if path else {}
        self._frozen_features: dict[str, FeatureSource] = {}

    @functools.cached_property
    def test_split(self) -> Split:
        return Split(self.dataset, "test", self.config)

    @functools.cached_property
    def validation_truth(self) -> Truth:
        records = map(self.train_split.record, self.selection.validation)
        return Truth.from_records(records, self.vocabulary).without(self.unseen)

    @functools.cached_property
    def caption_vectors(self) -> Float[np.ndarray, "classes width"] | None:
        model, vocabulary = self.config.fusion.caption_model, self.vocabulary
        if not model:
            return None
        key = content_key(model=weights_fingerprint(model), classes=vocabulary.class_names)
        folder = cache_dir(self.config.data) / f"phrases-{key}"
        return Store(
            folder, 1, 0, lambda _: [caption_vectors(model, vocabulary)], "class captions"
        )[0]

    def caption_matches(self, split: Split, images: Sequence[int]) -> list[Matches]:
        """Empty without a caption model. Training needs none, so most images never get any."""
        if self.caption_vectors is None:
            return []
        matcher = CaptionMatcher(self.caption_vectors, self.vocabulary, self.config)
        return split.cached_matches(matcher, images)

    def identity(self) -> dict[str, Any]:
        """Everything that shapes the trained weights."""
        image_rules = sorted((*key, rule.tolist()) for key, rule in self._image_rules.items())
        return {
            "vocabulary": content_key(**self.vocabulary.to_json()),
            **workdir.settings_that_matter(self.config),
            "training data": self.train_split.key,
            "withheld classes": sorted(map(int, self.unseen)),
            "backbone": weights_fingerprint(self.config.backbone.name),
            "rule table": content_key(table=self.gate.table.tolist()),
            "table of per-image rules": content_key(rules=image_rules),
        }

    def new_network(self) -> Network:
        words = word_vectors(self.config.model.language, self.vocabulary)
        counts = self.selection.class_counts
        return new_network(self.config, self.vocabulary, counts, self.encoder, words, self.dtype)

    def batches(self, *, with_rules: bool = True) -> Batches:
        config = self.config
        labeller = Labeller(
            self.vocabulary,
            self.selection.class_counts,
            has_states=self.train_split.has_states,
            weigh_rare_classes=config.train.weigh_rare_classes,
            soft_matches=config.train.soft_matches,
            class_rules=self.gate.table if with_rules and config.rules.supervise else None,
            image_rules=self._image_rules if with_rules else {},
        )
        features = None if config.backbone.trainable else self.features(self.train_split)
        return Batches(self.train_split, features, self.selection, labeller, self.canvases, config)

    def train(self, folder: epath.Path) -> tuple[Network, History]:
        train, identity = self.config.train, self.identity()
        workdir.check_identity(folder, identity)
        network, batches = self.new_network(), self.batches()
        log.info(
            "Training %s weights on %d images; %d more are for validation.",
            f"{parameter_overview.count_parameters(named_arrays(network, nnx.Param)):,.0f}",
            batches.images_per_epoch,
            len(self.selection.validation),
        )
        steps = train.pretrain_steps
        steps = round(train.pretrain_epochs * batches.steps_per_epoch) if steps is None else steps
        if steps and self.train_split.has_states:
            first = folder / workdir.PRETRAINING
            if train.pretrain_dir:
                first = workdir.absolute(train.pretrain_dir)
                # No rule reaches the first stage, so runs with different rules can share it.
                workdir.check_identity(
                    first, {k: v for k, v in identity.items() if "rule" not in k}
                )
            stage = Stage("pre-training", first, steps, PRETRAINING_LOSSES, None)
            unruled = self.batches(with_rules=False)
            network, _ = train_stage(stage, network, self.gate, unruled, self.config)
        elif steps:
            log.info("The dataset has no part-state labels, so there is no pre-training stage.")
        steps = max(round(train.epochs * batches.steps_per_epoch), train.min_steps)
        validate = self._validate if self.selection.validation.size else None
        stage = Stage(
            "training", folder, steps if train.steps is None else train.steps, LOSSES, validate
        )
        return train_stage(stage, network, self.gate, batches, self.config)

    def score(
        self,
        network: Network,
        split: Split,
        images: Sequence[int],
        *,
        states: bool = False,
        gate: RuleGate | None = None,
    ) -> ScoredPairs:
        """Each host scores its share, and all get the whole. Images are numbered by position."""
        features, scorer = (
            self.features(split, network),
            Scorer(network.heads, gate or self.gate, self.config),
        )
        share = np.array_split(np.arange(len(images)), jax.process_count())[jax.process_index()]
        size, pieces = _BATCHES_AT_A_TIME * cluster.rows_at_a_time(), []
        # A host without a share scores one image for the shapes, and keeps none of it.
        work = share if share.size else np.arange(1)
        quiet = not cluster.is_writer()
        with tqdm(
            total=len(work), desc="scoring", unit="image", disable=quiet, delay=2
        ) as progress:
            for numbers in np.split(work, range(size, len(work), size)):
                indices = [images[number] for number in numbers]
                candidates, logits = scorer(
                    numbers.tolist(), list(map(split.scene, indices)), features(indices)
                )
                logits = logits if states else logits._replace(states=logits.states[:, :0].copy())
                pieces.append(ScoredPairs(candidates, logits))
                progress.update(len(numbers))
        own = jax.tree.map(
            lambda array: array if share.size else array[:0], ScoredPairs.concatenate(pieces)
        )
        if jax.process_count() == 1:
            return own
        gathered = cluster.gather_bytes(tree_to_bytes(own))
        return ScoredPairs.concatenate([tree_from_bytes(data, own) for data in gathered])

    def _validate(self, network: Network) -> dict[str, float | None]:
        split, images = self.train_split, self.selection.validation.tolist()
        scored, captions = self.score(network, split, images), self.caption_matches(split, images)
        triplets = fusion.list_triplets(scored, self.vocabulary, captions)
        predictions = triplets.fuse(fusion.default_weights(triplets))
        metric = MeanAveragePrecision.from_model_output(
            predictions=predictions, truth=self.validation_truth
        )
        return {f"validation_{name}": value for name, value in metric.compute()["default"].items()}

    def features(self, split: Split, network: Network | None = None) -> FeatureSource:
        if network and network.encoder:
            return split.live_features(FeatureExtractor(network.encoder, self.config))
        if split.name not in self._frozen_features:
            source = (
                split.cached_features if self.config.data.cache_features else split.live_features
            )
            self._frozen_features[split.name] = source(FeatureExtractor(self.encoder, self.config))
        return self._frozen_features[split.name]
