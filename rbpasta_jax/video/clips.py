"""Tells clips from photographs among a command's inputs."""

import contextlib
import os
import pathlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike

SUFFIXES = frozenset(
    """.264 .265 .266 .3g2 .3gp .asf .av1 .avc .avi .divx .dv .f4v .flv .h263 .h264 .h265 .h266
    .hevc .ivf .m1v .m2t .m2ts .m2v .m4v .mjpeg .mjpg .mkv .mov .mp4 .mpeg .mpg .mts .mxf .nut .obu
    .ogg .ogv .qt .rm .rmvb .ts .vob .vvc .webm .wmv .y4m""".split()  # noqa: SIM905
)
FPS, FRAME_RATE = 4.0, 25.0
_SLOWEST, _FASTEST = 0.001, 1000


class Clip(NamedTuple):
    name: str
    path: pathlib.Path  # a video file, or a pattern such as frames/%04d.jpg
    numbered: dict[int, pathlib.Path]  # the pattern's files, in order; empty for a video file

    @property
    def files(self) -> list[pathlib.Path]:
        return list(self.numbered.values()) or [self.path]


def split_inputs(sources: Iterable[PathLike]) -> tuple[list[Clip], list[PathLike]]:
    """The clips, each once, and the other sources. A clip goes by its path if names are shared."""
    found: dict[str, Clip] = {}
    others = []
    for source in sources:
        path = pathlib.Path(source).expanduser()
        whole = pathlib.Path(os.path.abspath(path))
        pattern = not os.path.exists(path) and re.fullmatch(r"(.*)%\d*d(.*)", path.name)
        if not pattern and (path.suffix.lower() not in SUFFIXES or os.path.isdir(path)):
            others.append(source)
            continue
        numbered = {}
        with contextlib.suppress(PermissionError):  # the reader names it, and the others go on
            if pattern:
                numbered = _numbered(path, *pattern.groups())
            elif not path.is_file():
                raise InputError(f"{source} is not a file on this machine. Check the path.")
        name = f"{whole.parent.name}/{path.name}" if pattern else path.name
        found.setdefault(str(whole), Clip(name, path, numbered))
    distinct = len({clip.name for clip in found.values()}) == len(found)
    names = (os.fsencode(clip.name if distinct else clip.path) for clip in found.values())
    return [
        clip._replace(name=name.decode(errors="backslashreplace"))
        for clip, name in zip(found.values(), names, strict=True)
    ], others


def check_rates(fps: float, frame_rate: float) -> None:
    check_rate("--fps", fps)
    check_rate("--frame-rate", frame_rate)


def check_rate(name: str, rate: float) -> None:
    if not _SLOWEST <= rate <= _FASTEST:
        raise InputError(f"{name} cannot be {rate}. Give {_SLOWEST} to {_FASTEST} a second.")


def _numbered(pattern: pathlib.Path, before: str, after: str) -> dict[int, pathlib.Path]:
    own = re.compile(f"{re.escape(before)}([0-9]+){re.escape(after)}")
    found: dict[int, pathlib.Path] = {}
    for path in sorted(pattern.parent.iterdir()) if pattern.parent.is_dir() else ():
        if match := own.fullmatch(path.name):
            if (number := int(match[1])) in found:
                raise InputError(f"{found[number]} and {path} are both frame {number}. Keep one.")
            found[number] = path
    if not found:
        raise InputError(f"no file fits {pattern}. Check it; %d stands for the frame's number.")
    return dict(sorted(found.items()))
