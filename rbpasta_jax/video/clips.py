"""Tells clips from photographs among a command's inputs."""

import os
import pathlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike

SUFFIXES = frozenset(
    """.3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .ts .webm
    .wmv""".split()  # noqa: SIM905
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
        if not path.exists() and (pattern := re.fullmatch(r"(.*)%\d*d(.*)", path.name)):
            name = f"{whole.parent.name}/{path.name}"
            found.setdefault(str(whole), Clip(name, path, _numbered(path, *pattern.groups())))
        elif path.suffix.lower() not in SUFFIXES or path.is_dir():
            others.append(source)
        elif path.is_file():
            found.setdefault(str(whole), Clip(path.name, path, {}))
        else:
            raise InputError(f"{source} is not a file on this machine. Check the path.")
    distinct = len({clip.name for clip in found.values()}) == len(found)
    names = (os.fsencode(clip.name if distinct else clip.path) for clip in found.values())
    return [
        clip._replace(name=name.decode(errors="backslashreplace"))
        for clip, name in zip(found.values(), names, strict=True)
    ], others


def check_rates(fps: float, frame_rate: float) -> None:
    for option, rate in ("--fps", fps), ("--frame-rate", frame_rate):
        if not _SLOWEST <= rate <= _FASTEST:
            raise InputError(f"{option} cannot be {rate}. Give {_SLOWEST} to {_FASTEST} a second.")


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
