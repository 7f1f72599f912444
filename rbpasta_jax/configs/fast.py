"""Our best recipe: a frozen DINOv2, cached region features, small heads and SigLIP's captions.

    python -m rbpasta_jax.main --config=fast --workdir=W --config.data.source=FOLDER

Its accuracy is in docs/results.md and its times are in docs/benchmarks.md.
"""

from ml_collections import ConfigDict

from rbpasta_jax.configs import default

SIGLIP = "google/siglip2-base-patch16-224"


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.folds = 5
    config.candidates.min_person = 0.5
    config.model.update(part_width=32, attention_width=32, rivals=False)
    config.rules.update(borrow=False, ground=True, evidence=False, supervise=False)
    config.train.update(
        losses=("classes", "attention", "states", "pull"),
        negatives_per_positive=0,
        soft_matches=True,
        corrects=True,
        learning_rate=8e-3,
    )
    config.fusion.factors = ("knowledge", "parts", "instance")
    config.fusion.half_trust = 20.0
    config.fusion.caption_model = SIGLIP
    return config
