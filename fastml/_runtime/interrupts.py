"""Ctrl-C around code that cannot be interrupted safely."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def defer_interrupt() -> Iterator[None]:
    """Deliver SIGINT to its Python handler only at the end of the block."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    received_signals: list[int] = []
    previous_handler = signal.signal(signal.SIGINT, lambda signum, _: received_signals.append(signum))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if received_signals:
            signal.raise_signal(signal.SIGINT)
