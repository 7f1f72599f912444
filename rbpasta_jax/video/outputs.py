"""Names a video job's files, and keeps it from replacing any that it did not write."""

import hashlib
import itertools
import pathlib
import unicodedata
from collections.abc import Sequence

from rbpasta_jax.video.clips import Clip
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import check_outputs

EVENTS, DRAWN_SUFFIX = "events.csv", ".interactions.mp4"
# events.csv has no room for a mark, and a user's own may well have the same columns.
_DIGESTS = ".video.sha256"
_STEM_BYTES = 200  # file systems allow 255


def drawn_names(clips: Sequence[Clip]) -> list[str]:
    names: dict[str, str] = {}
    for clip in clips:
        stem = clip.path.resolve().parent.name if clip.numbered else clip.path.stem
        stem = stem.encode(errors="replace")[:_STEM_BYTES].decode(errors="ignore")
        for number in itertools.count(1):
            name = stem + f"-{number}" * (number > 1) + DRAWN_SUFFIX
            # Some file systems tell neither case nor the two spellings of an accent apart.
            if (folded := unicodedata.normalize("NFC", name).casefold()) not in names:
                names[folded] = name
                break
    return list(names.values())


def check_folder(folder: pathlib.Path, clips: Sequence[Clip], *, draw: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder as --output.")
    paths = [folder / name for name in [EVENTS, *drawn_names(clips) * draw]]
    check_outputs([*paths, folder / _DIGESTS], (path for clip in clips for path in clip.files))
    for path in paths:
        _refuse_if_foreign(path)


def publish(finished: pathlib.Path, folder: pathlib.Path) -> None:
    """Moves a whole file into the folder."""
    _refuse_if_foreign(folder / finished.name)  # it may have been edited during a long job
    with (folder / _DIGESTS).open("ab") as digests:  # first, so that a kill leaves no stranger
        digests.write(_digest(finished) + b"\n")
    finished.replace(folder / finished.name)


def _refuse_if_foreign(path: pathlib.Path) -> None:
    digests = path.with_name(_DIGESTS)
    ours = digests.read_bytes().split() if digests.is_file() else []
    if path.exists() and not (path.is_file() and _digest(path) in ours):
        raise InputError(
            f"{path} was edited, or is not from `rbpasta predict`, and would be lost. Move it, or "
            "name another --output."
        )


def _digest(path: pathlib.Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()
