"""Names a video job's files. Imports no PyAV, so that a command can check them at once."""

import pathlib
from collections.abc import Sequence

from rbpasta_jax.reporting.output_folder import DRAWN, OutputFolder
from rbpasta_jax.video.clips import Clip

EVENTS, DRAWN_SUFFIX = "events.csv", f"{DRAWN}.mp4"


def checked_folder(
    path: pathlib.Path, clips: Sequence[Clip], *, draw: bool
) -> tuple[OutputFolder, list[str]]:
    """The folder, and the name in it of each drawn clip."""
    folder = OutputFolder(path, (file for clip in clips for file in clip.files))
    stems = (clip.path.resolve().parent.name if clip.numbered else clip.path.stem for clip in clips)
    names = [folder.new_name(stem, DRAWN_SUFFIX) for stem in stems]
    folder.check([EVENTS, *names * draw])
    return folder, names
