"""Lets a job save its work when it is told to stop, and never stops it within a write."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class _State(threading.local):
    """Handlers run in the main thread, so a job in another never sees a stop."""

    received: int | None = None
    is_held = False


_state = _State()


@contextlib.contextmanager
def as_exceptions() -> Iterator[None]:
    """Within it SIGTERM and SIGHUP raise `SystemExit`. A program's own handlers are left alone."""
    usual = signal.SIG_DFL, signal.default_int_handler
    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    is_main = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, _receive)
        for number in numbers
        if is_main and signal.getsignal(number) in usual
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        _state.received = None


@contextlib.contextmanager
def held(is_held: bool = True) -> Iterator[None]:
    """A stop waits until the block ends. Within such a block, `held(False)` lets it through."""
    before, _state.is_held = _state.is_held, is_held
    try:
        if not is_held:
            _raise_if_due()
        yield
    finally:
        _state.is_held = before
    _raise_if_due()


def _receive(number: int, _: object) -> None:
    _state.received = number  # and it stays, since Python drops what a finaliser raises
    _raise_if_due()


def _raise_if_due() -> None:
    if (number := _state.received) and not _state.is_held:
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
