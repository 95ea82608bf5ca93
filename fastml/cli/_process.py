"""Standard streams and Ctrl-C, set up so that neither can produce a misleading exit status."""

import io
import os
import signal
import sys
from collections.abc import Buffer
from typing import TextIO

_STDOUT = 1
_STDERR = 2
_INTERRUPTED_STATUS = 130  # 128 + SIGINT, as shells report it.
_was_interrupted = False


class _TolerantFile(io.FileIO):
    """A standard stream that discards what it cannot write."""

    def __init__(self, descriptor: int, ignored_error: type[OSError]) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._ignored_error = ignored_error

    def write(self, data: Buffer, /) -> int:
        try:
            return super().write(data)
        except self._ignored_error:
            return memoryview(data).nbytes
        except OSError:
            self._ignored_error = OSError  # A second failure, in the flush at exit, would set the status to 120.
            raise


def guard_standard_streams() -> None:
    """Ignore write errors on stderr, and a broken pipe on stdout. A full disk under stdout still raises."""
    sys.stdout = _reopen_stream(_STDOUT, sys.stdout, BrokenPipeError)
    sys.stderr = _reopen_stream(_STDERR, sys.stderr, OSError)


def _reopen_stream(descriptor: int, stream: TextIO | None, ignored_error: type[OSError]) -> TextIO:
    if stream is None:  # The descriptor was closed. Reserve it, or the next opened file would receive its writes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    file = io.BufferedWriter(_TolerantFile(descriptor, ignored_error))
    encoding = getattr(stream, "encoding", None)
    return io.TextIOWrapper(file, encoding, errors="backslashreplace", line_buffering=descriptor == _STDERR)


def watch_interrupts() -> None:
    """Record Ctrl-C as well as raising it, because a finalizer or a library can suppress a KeyboardInterrupt."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # A background job ignores the signal.
        signal.signal(signal.SIGINT, _record_interrupt)
        sys.unraisablehook = _handle_unraisable


def _record_interrupt(*_: object) -> None:
    global _was_interrupted
    _was_interrupted = True
    raise KeyboardInterrupt


def _handle_unraisable(unraisable: sys.UnraisableHookArgs) -> None:
    exit_if_interrupted()
    sys.__unraisablehook__(unraisable)


def exit_if_interrupted() -> None:
    """Exit without finalizing the interpreter, which is unsafe while another thread is inside LLVM."""
    if _was_interrupted:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        print("fastml: interrupted", file=sys.stderr, flush=True)
        os._exit(_INTERRUPTED_STATUS)
