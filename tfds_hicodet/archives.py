"""Unpacking a dataset's tar or ZIP archive."""

import contextlib
import gzip
import pathlib
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

import tqdm

from tfds_hicodet import files
from tfds_hicodet.errors import InputError

MAX_EXPANSION = 200  # photographs do not compress, and annotations shrink about 15 times
MAX_MEMBERS = 5_000_000
# The last is for a ZIP file with a password.
_DAMAGE = tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError

_Member = tuple[str, int, IO[bytes] | None]  # name, size and content


def unpack(archive: pathlib.Path, folder: pathlib.Path) -> pathlib.Path:
    """Writes the archive's plain files under `folder`, and returns their top folder."""
    allowed = max(MAX_EXPANSION * archive.stat().st_size, files.MAX_BYTES)
    folder.mkdir(parents=True, exist_ok=True)
    with archive.open("rb") as file:
        files.refuse_web_page(start := file.read(512), archive)
    members = _zip_members(archive) if start.startswith(b"PK\3\4") else _tar_members(archive)
    with _naming_damage(archive):
        for count, (name, size, content) in enumerate(members):
            allowed -= size
            if allowed < 0 or count > MAX_MEMBERS:
                raise InputError(
                    f"{archive} expands far more than a dataset does. If you trust it, "
                    "unpack it yourself and give the folder."
                )
            if not (target := (folder / name).resolve()).is_relative_to(folder.resolve()):
                raise InputError(
                    f"{archive} holds {name!r}, which points outside its folder. Do not use it."
                )
            if content:
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as copy:
                    shutil.copyfileobj(content, copy)
    top = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    return top[0] if len(top) == 1 and top[0].is_dir() else folder


@contextlib.contextmanager
def opened_zip(archive: pathlib.Path) -> Iterator[zipfile.ZipFile]:
    with _naming_damage(archive), zipfile.ZipFile(archive) as members:
        yield members


@contextlib.contextmanager
def _naming_damage(archive: pathlib.Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InputError(
            f"{archive} is not a whole .tar.gz, .tar or .zip archive ({error}). Download it again, "
            "or give the dataset's folder or labels."
        ) from None


def _zip_members(archive: pathlib.Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as members:
        for member in tqdm.tqdm(members.infolist(), "Unpacking", leave=False, disable=None):
            yield (
                member.filename,
                member.file_size,
                None if member.is_dir() else members.open(member),
            )


def _tar_members(archive: pathlib.Path) -> Iterator[_Member]:
    with archive.open("rb") as file:
        zipped, size = file.peek(2).startswith(files.GZIP_MAGIC), archive.stat().st_size
        bar = tqdm.tqdm.wrapattr(file, "read", size, desc="Unpacking", leave=False, disable=None)
        with bar as counted:
            stream = gzip.GzipFile(fileobj=counted) if zipped else counted
            with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as members:
                for member in members:  # never links or devices
                    content = members.extractfile(member) if member.isfile() else None
                    yield member.name, member.size, content
            stream.read(1 << 20)  # gzip's checksum comes after the last member
