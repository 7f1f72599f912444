"""PaStaNet as published, without rules. Its HICO-DET mAP has not been measured.

    python -m rbpasta_jax.main --config=paper --workdir=W --config.data.source=HICO_DET \\
        --config.data.part_states=hake

docs/paper.md lists the departures from the paper and its released code.
"""

from ml_collections import ConfigDict

from rbpasta_jax.configs import default

EPOCHS = 2_000_000 / 37_633  # the published one-image steps over HICO-DET's annotated images


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.folds = 0
    config.candidates.update(min_person=0.0, pose_iou=0.7)
    config.backbone.update(
        name="microsoft/resnet-50", canvas=(480, 640), crop_stages=True, trainable=True
    )
    config.model.update(
        part_width=512,
        attention_width=1024,
        reasoner_width=1024,
        streams=("person", "object", "spatial"),
        instance_width=1024,
        share_verbs=False,
        rivals=False,
        language="google-bert/bert-base-uncased",
        feature_dropout=0.0,
        dropout=0.5,
    )
    config.rules.update(table="none", ground=False, evidence=False, supervise=False)
    config.fusion.factors = ("parts", "instance", "person_score", "object_score")
    config.fusion.update(half_trust=0.0, caption_model="")
    config.train.update(
        losses=("classes", "attention", "states"),
        negatives_per_positive=4,
        soft_matches=False,
        corrects=False,
        epochs=EPOCHS,
        pretrain_epochs=EPOCHS,
        batch_rows=1,
        row_pairs=75,
        pose_dropout=0.0,
        mirror=False,
        optimizer="sgd",
        learning_rate=1e-3,
        weight_decay=0.0,
        weigh_rare_classes=True,
        validations=0,
    )
    return config
