"""Rb-PaStaNet as published, with the authors' Decimal rules. Its mAP has not been measured."""

from ml_collections import ConfigDict

from rbpasta_jax.configs import paper


def get_config() -> ConfigDict:
    config = paper.get_config()
    config.rules.table = "paper_decimal"
    return config
