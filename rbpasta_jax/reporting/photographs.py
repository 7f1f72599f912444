"""Finds an annotation file's photographs for a report, in the frame of their boxes."""

import logging
import pathlib
from collections.abc import Callable

from rbpasta_jax.stages.photograph import Photograph
from tfds_hicodet import files, frames
from tfds_hicodet.annotations import is_hico_det
from tfds_hicodet.errors import InputError
from tfds_hicodet.records import Annotations


def photographs_in(
    folder: files.PathLike | None, annotations: Annotations
) -> Callable[[int], Photograph | None]:
    """One that is missing or damaged is named, and its examples go without a picture."""
    if not folder:
        return lambda _: None
    paths = dict(sorted(files.walk(folder)))
    paths = {pathlib.PurePath(name).name: path for name, path in paths.items()} | paths
    if paths.keys().isdisjoint(annotations.names):
        raise InputError(
            f"{folder} holds none of the annotated photographs, such as {annotations.names[0]!r}. "
            "Check --images."
        )
    stored_pixels = is_hico_det(annotations)

    def photograph(image: int) -> Photograph | None:
        record = annotations.records[image]
        try:
            if not (path := paths.get(record.name)):
                raise InputError(f"{record.name} is not in {folder}.")
            record, data, _ = frames.fit(record, path, is_test=True, stored_pixels=stored_pixels)
        except InputError as error:
            logging.getLogger(__name__).warning("No picture: %s", error)
            return None
        return Photograph(data, record.size)

    return photograph
