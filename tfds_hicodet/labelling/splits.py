"""Chooses a test split for labels that state none."""

import hashlib
import pathlib
import unicodedata

from tfds_hicodet.labelling.photograph import Photograph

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
    *spare, last = [name for name in order if photographs[name].interactions]
    spare = spare or [name for name in order if name != last]
    for split, names in ("test", spare[:1]), ("train", [last]):
        for name in (name for name in names if photographs[name].split != split):
            photographs[name].split = split
            notes.append(f"the hash left too little to {split} on, so {name} serves for now.")
    return notes
