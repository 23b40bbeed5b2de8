"""SIGTERM unwinds as Ctrl-C does, so that whatever a command holds is released."""

import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from tfserve_export.core.errors import ExportError


class _Terminated(KeyboardInterrupt):
    pass


class Interrupted(ExportError):
    """How an interruption is reported once everything has unwound."""

    def __init__(self, cause: BaseException) -> None:
        is_ctrl_c = isinstance(cause, KeyboardInterrupt) and not isinstance(cause, _Terminated)
        received = signal.SIGINT if is_ctrl_c else signal.SIGTERM
        super().__init__(f"Stopped by {received.name}.")
        self.exit_code = 128 + received


@contextmanager
def interruptible() -> Iterator[None]:
    """Turn SIGINT and SIGTERM into `Interrupted` within the block."""
    is_main_thread = threading.current_thread() is threading.main_thread()  # no other may set a handler
    before = signal.signal(signal.SIGTERM, _terminate) if is_main_thread else None
    try:
        yield
    except KeyboardInterrupt as cause:
        raise Interrupted(cause) from None
    except SystemExit as stop:
        if _comes_from_sigterm(stop):
            raise Interrupted(stop) from None
        raise
    finally:
        if before is not None:
            signal.signal(signal.SIGTERM, before)


def _comes_from_sigterm(stop: SystemExit) -> bool:
    """Ray puts a handler of its own in the place of ours, which exits with 1 as if a check had failed."""
    handler = getattr(signal.getsignal(signal.SIGTERM), "__code__", None)
    return any(frame.f_code is handler for frame, _ in traceback.walk_tb(stop.__traceback__))


def _terminate(_number: int, _frame: FrameType | None) -> None:
    # `timeout` signals both the process and its group, and the second must not cut the cleaning up short.
    handled = sys.exception()
    while handled is not None:
        if isinstance(handled, KeyboardInterrupt | Interrupted):
            return
        handled = handled.__context__
    raise _Terminated
