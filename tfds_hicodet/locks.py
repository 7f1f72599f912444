"""One holder at a time, on any file system, and never for longer than the holder lives.

filelock is not used: without flock it falls back on a marker file, which outlives a killed job.
"""

import contextlib
import fcntl
import os
import threading
import time
import uuid
from collections.abc import Iterator

from tfds_hicodet.errors import InputError

LEASE_SECONDS = 60.0


class Busy(InputError):
    def __init__(self, path: object) -> None:
        super().__init__(f"another job holds {path}. Wait for it to end.")


@contextlib.contextmanager
def hold(path: str | os.PathLike[str], *, wait: bool) -> Iterator[None]:
    """Locks a file in an existing folder, or a gs:// path. Without `wait`, may raise `Busy`."""
    with contextlib.ExitStack() as stack:
        if "://" in (path := os.fspath(path)):
            stack.enter_context(_lease(path, wait))
        else:
            file = stack.enter_context(open(path, "ab"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise Busy(path) from None
            except OSError:  # Lustre says ENOSYS, NFS ENOLCK, and others ENOTSUP
                stack.enter_context(_lease(f"{path}.lease", wait))
        yield


@contextlib.contextmanager
def _lease(name: str, wait: bool) -> Iterator[None]:
    """The holder keeps rewriting the time. Hosts' clocks must agree to well within a lease."""
    from etils import epath

    path, token, released = epath.Path(name), uuid.uuid4().hex, threading.Event()

    def read() -> str | None:
        with contextlib.suppress(FileNotFoundError):
            return path.read_text()
        return None

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 6):
            with contextlib.suppress(OSError):  # five more tries come before it lapses
                path.write_text(f"{time.time()} {token}")

    # A killed job's lease looks live at first: only a renewal proves that it is.
    last, since = read(), time.time()
    while last is None or token not in last:
        with contextlib.suppress(ValueError):  # a lease that is being written is empty
            since = min(since, float((last or "").partition(" ")[0]))
        if last is None or time.time() > since + LEASE_SECONDS:
            path.write_text(f"{time.time()} {token}")
        time.sleep(LEASE_SECONDS / 60)  # of two that claim it at once, the later write wins
        if (now := read()) != last:
            if now and token not in now and not wait:
                raise Busy(name)
            last, since = now, time.time()
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        path.unlink(missing_ok=True)
