"""Rb-PaStaNet: human-object interactions from body-part states and rules."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.4.0"
__all__ = ["Event", "InputError", "Interaction", "Prediction", "Predictor", "Watcher"]

if TYPE_CHECKING:
    from rbpasta_jax.answers.interactions import Interaction, Prediction
    from rbpasta_jax.answers.predictor import Predictor
    from rbpasta_jax.video.events import Event
    from rbpasta_jax.video.watcher import Watcher
    from tfds_hicodet.errors import InputError
else:  # a type checker that saw `__getattr__` would accept any name
    _MODULES = {
        "Event": "rbpasta_jax.video.events",
        "InputError": "tfds_hicodet.errors",
        "Interaction": "rbpasta_jax.answers.interactions",
        "Prediction": "rbpasta_jax.answers.interactions",
        "Predictor": "rbpasta_jax.answers.predictor",
        "Watcher": "rbpasta_jax.video.watcher",
    }

    def __getattr__(name: str) -> type:
        """Imports JAX only for those who ask for the predictor."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return sorted([*globals(), *__all__])
