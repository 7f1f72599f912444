"""Finds the files of labels that a path is or holds, and the reader for them."""

import pathlib
import re
import zipfile
from collections.abc import Sequence

from tfds_hicodet import files
from tfds_hicodet.errors import InputError
from tfds_hicodet.labelling import cvat, label_studio, labelme, sheet
from tfds_hicodet.labelling.photograph import Photograph

_SHEET = r"(?i)\.(csv|tsv|txt)(\.gz)?$"
_LABELME = r'"(shapes|imagePath|imageData)"\s*:'
_HEAD_BYTES = 4096


def label_files(path: pathlib.Path) -> list[pathlib.Path]:
    """`path` itself, or the labels in that folder: one file, or all of labelme's. May be none."""
    if not path.is_dir():
        return [path] if path.is_file() and _kind(path) else []
    near = sorted(p for f in (path, path / "annotations") if f.is_dir() for p in f.iterdir())
    found = [p for p in near if re.fullmatch(r"(?i)labels\.csv(\.gz)?", p.name)] or [
        p
        for p in near
        if re.fullmatch(r"(?i)(?!\.|detections_|keypoints_).*\.(json|xml|zip)(\.gz)?", p.name)
        and p.is_file()
        and _kind(p) in ("cvat", "label_studio")
        and (p.suffix.lower() != ".zip" or cvat.is_bare_zip(p))
    ]
    if len(found) > 1:
        raise InputError(f"{path} has both {found[0].name} and {found[1].name}. Give one of them.")
    if found:
        return found
    every = sorted(full for _, full in files.walk(path) if full.lower().endswith(".json"))
    return [pathlib.Path(full) for full in every if re.search(_LABELME, _head(full))]


def read(paths: Sequence[pathlib.Path]) -> tuple[list[Photograph], list[str]]:
    """The photographs of `label_files`, and notes for the audit."""
    match _kind(paths[0]):
        case "sheet":
            return sheet.read(paths[0]), []
        case "cvat":
            return cvat.read(paths[0])
        case "labelme":
            return labelme.read(paths)
    if not label_studio.is_export(tasks := files.read_json(paths[0])):
        raise InputError(f"{paths[0]} is no list of Label Studio's tasks. Export it as JSON.")
    return label_studio.read(tasks, paths[0])


def _kind(path: pathlib.Path) -> str | None:
    head = _head(path)
    if re.match(r"\s*\{", head):
        return "labelme" if re.search(_LABELME, head) else None
    if re.match(r"\s*\[", head):  # PPDM's files have "annotations" too, but no "result" in them
        return "label_studio" if re.search(r'"(data|result|annotation_id)"\s*:', head) else None
    if re.search(r"<annotations\b", head) or (head.startswith("PK") and zipfile.is_zipfile(path)):
        return "cvat"
    return "sheet" if re.search(_SHEET, path.name) else None


def _head(path: files.PathLike) -> str:
    """The ASCII in the file's start, whatever its encoding."""
    return files.read_bytes(path, first=_HEAD_BYTES).decode("ascii", "ignore").replace("\0", "")
