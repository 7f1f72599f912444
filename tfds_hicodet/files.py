"""Reading plain or gzipped input, and writing output that is never half there."""

import contextlib
import errno
import gc
import gzip
import json
import os
import pathlib
import re
import shutil
import stat
import time
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import orjson

from tfds_hicodet import locks
from tfds_hicodet.errors import InputError

PathLike = str | os.PathLike[str]
MAX_BYTES = 1 << 30
GZIP_MAGIC = b"\x1f\x8b"
_LONGEST_WRITE_SECONDS = 3600


def read_bytes(path: PathLike, *, first: int | None = None) -> bytes:
    """The file's content, or its `first` bytes, unzipped if it is gzipped."""
    try:
        with open(path, "rb") as file:
            zipped = file.peek(2).startswith(GZIP_MAGIC)
            data = (gzip.GzipFile(fileobj=file) if zipped else file).read(first or MAX_BYTES + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Fetch it again.") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} holds over {MAX_BYTES >> 20} MB, the limit for one such file.")
    refuse_web_page(data, path)
    return data


def refuse_web_page(start: bytes, path: PathLike) -> None:
    if re.match(rb"\W{0,99}<(!doctype html|html)", start, re.IGNORECASE):
        raise InputError(
            f"{path} is an HTML page: the download saved a web page in place of the file. "
            "Download it again with a browser."
        )


def parse_json(data: bytes, path: PathLike) -> Any:
    collecting = gc.isenabled()
    gc.disable()  # JSON has no cycles, and looking for them takes longer than parsing
    try:
        return orjson.loads(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error}. Save it as UTF-8.") from None
    except orjson.JSONDecodeError as error:
        there = error.doc[error.pos : error.pos + 20]
        raise InputError(
            f"{path} is not valid JSON at {there!r}: {error}. Correct it there; JSON allows no "
            "comments, NaN or Infinity."
        ) from None
    finally:
        if collecting:
            gc.enable()


def read_json(path: PathLike) -> Any:
    return parse_json(read_bytes(path), path)


def split_file(folder: pathlib.Path, kind: str, split: str) -> pathlib.Path | None:
    """Finds `{kind}_{split}.json`, also gzipped, in any case, or with HICO-DET's `2015`."""
    pattern = re.compile(rf"{kind}_{split}(2015)?\.json(\.gz)?", re.IGNORECASE)
    found = sorted(path for path in folder.iterdir() if pattern.fullmatch(path.name))
    if len(found) > 1:
        raise InputError(f"{folder} has both {found[0].name} and {found[1].name}. Keep one.")
    return found[0] if found else None


def write_atomically(path: PathLike, data: bytes) -> None:
    """Creates the folder if need be. `path` may be anything etils.epath opens, such as gs://."""
    from etils import epath

    target = epath.Path(path)
    if "://" in os.fspath(target) or (target.exists() and not os.path.isfile(target)):
        target.write_bytes(data)  # an object appears whole; a pipe must not be renamed over
        return
    local = pathlib.Path(path).resolve()
    local.parent.mkdir(parents=True, exist_ok=True)
    partial = local.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(local)
    except OSError as error:  # which names no file, or the partial one
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]) -> None:
    """Refuses an output file that is a folder, another output, or an input under any name.

    An input that is a folder stands for the files now in it. None and "" are passed over.
    """
    read = {_identity(path) for path in inputs if path}
    written = set()
    for output in filter(None, outputs):
        path = pathlib.Path(os.path.realpath(os.path.expanduser(output)))
        if path.is_dir() or os.fspath(output).endswith("/"):
            raise InputError(f"the output {output} is a folder. Name a file.")
        if path.exists() and not path.is_file():
            continue  # such as /dev/null
        folders = [*path.parents, *pathlib.Path(output).absolute().parents] if path.exists() else []
        if read & {*map(_identity, [output, *folders])}:
            raise InputError(f"the output {output} is one of the inputs. Name a file that is not.")
        if _identity(output) in written:
            raise InputError(f"two outputs would go to {output}. Name a file for each.")
        written.add(_identity(output))


def _identity(path: PathLike) -> tuple[int, int] | str:
    path = os.path.expanduser(path)
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


@contextlib.contextmanager
def scratch_folder(parent: PathLike) -> Iterator[pathlib.Path]:
    """An empty folder within `parent`, for this block. Removes those that killed jobs left."""
    pathlib.Path(parent).mkdir(parents=True, exist_ok=True)
    for left in pathlib.Path(parent).glob(".*.partial"):
        with contextlib.suppress(locks.Busy, OSError):
            age = time.time() - left.lstat().st_mtime
            if left.is_symlink() or not re.fullmatch(r"\.\w+\.partial", left.name):
                continue
            if left.is_file() and age > _LONGEST_WRITE_SECONDS:  # of `write_atomically`
                left.unlink()
            elif {*os.listdir(left)} - {".lock"} or age > locks.LEASE_SECONDS:  # not just begun
                with locks.hold(left / ".lock", wait=False):
                    shutil.rmtree(left)
    own = pathlib.Path(parent, f".{uuid.uuid4().hex}.partial")
    own.mkdir()
    try:
        with locks.hold(own / ".lock", wait=True):
            (own / "files").mkdir()
            yield own / "files"
    finally:
        shutil.rmtree(own, ignore_errors=True)


def _refuse(error: InputError) -> None:
    raise error from None


def walk(
    folder: PathLike, on_error: Callable[[InputError], None] = _refuse
) -> Iterator[tuple[str, str]]:
    """The path within `folder` and the full path of each file that is not hidden.

    Follows links to folders, except to one that it is already in or that holds `folder`.
    A folder that cannot be read is refused, unless `on_error` takes the error and returns.
    """
    pending = [("", os.fspath(folder), {*map(_identity, pathlib.Path(folder).resolve().parents)})]
    while pending:
        within, path, above = pending.pop()
        if (identity := _identity(path)) in above:
            continue
        try:
            entries = list(os.scandir(path))
        except OSError as error:
            on_error(unreadable(path, error))
            continue
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if _may_be_folder(entry):
                pending.append((f"{within}{entry.name}/", entry.path, above | {identity}))
            else:
                yield within + entry.name, entry.path


def unreadable(path: PathLike, error: OSError) -> InputError:
    return InputError(f"cannot read {path}: {error.strerror}. Make it readable, or move it away.")


def _may_be_folder(entry: os.DirEntry[str]) -> bool:
    """A link that cannot be followed may hide one, such as on a drive that is not mounted."""
    try:
        return stat.S_ISDIR(entry.stat().st_mode) if entry.is_symlink() else entry.is_dir()
    except OSError as error:
        return error.errno != errno.ELOOP and not os.path.splitext(entry.name)[1]
