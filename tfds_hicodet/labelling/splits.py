"""Chooses a test split for labels that state none."""

import hashlib
import pathlib
import unicodedata

from tfds_hicodet.labelling.photograph import Photograph
from tfds_hicodet.names import listed

TEST_SHARE = 0.2


def hold_out(photographs: dict[str, Photograph]) -> list[str]:
    """By the name alone, so that no photograph changes sides when others are added.

    Returns notes for the audit.
    """
    draws = {}
    for name, photograph in photographs.items():
        stem = unicodedata.normalize("NFC", pathlib.PurePosixPath(name).stem).casefold()
        draws[name] = int.from_bytes(hashlib.sha256(stem.encode()).digest()[:8]) / 2**64
        photograph.split = "test" if draws[name] < TEST_SHARE else "train"
    notes = [
        "the labels have no test split, so about a fifth of the photographs are held out by a hash "
        "of their file names. Adding photographs moves none."
    ]
    order = sorted(draws, key=draws.__getitem__)
    labelled = [name for name in order if photographs[name].interactions]
    last_of_phrase = {
        found[:2]: name
        for name in labelled
        for found in photographs[name].interactions
        if not found.human_box
    }
    kept = {labelled[-1], *last_of_phrase.values()}
    spare = [name for name in labelled + order if name not in kept] or labelled[:-1]
    for split, names in ("test", spare[:1]), ("train", sorted(kept - {*spare[:1]})):
        if moved := [name for name in names if photographs[name].split != split]:
            notes.append(f"the hash left too little to {split} on, so it also has {listed(moved)}.")
        for name in moved:
            photographs[name].split = split
    return notes
