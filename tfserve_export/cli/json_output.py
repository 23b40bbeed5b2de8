"""What --json promises: standard output holds JSON and nothing else, however the command ends."""

import json
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from tfserve_export.cli.terminal import show_json
from tfserve_export.core.errors import CheckFailed, ExportError
from tfserve_export.core.questions import OpenQuestions


def failure_as_data(failure: ExportError) -> dict[str, Any]:
    findings = failure.findings if isinstance(failure, CheckFailed) else []
    questions = {"questions": failure.questions} if isinstance(failure, OpenQuestions) else {}
    return {"ok": False, "exit_code": failure.exit_code, "error": str(failure), "findings": findings} | questions


def show_result(document: dict[str, Any]) -> None:
    """JSON has no NaN or Infinity, which a setting may hold, so they become strings."""
    show_json(json.loads(json.dumps(document, default=vars), parse_constant=str))


@contextmanager
def failure_as_json() -> Iterator[None]:
    """Print a failure that passes through, unless the command has printed something already."""
    output = _WatchedStream(sys.stdout)
    try:
        with redirect_stdout(output):
            yield
    except BrokenPipeError:
        raise
    except (Exception, SystemExit) as cause:
        if not output.is_used and not (isinstance(cause, SystemExit) and not cause.code):
            show_json(failure_as_data(_as_ours(cause)))
        raise


@contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Those of a user's model code too, and of the libraries and processes that it starts."""
    stream = sys.stdout
    stream.flush()
    real = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        stream.flush()
        os.dup2(real, 1)
        os.close(real)


def end_stdout() -> None:
    """Exit handlers and C libraries may still print as the process ends."""
    sys.stdout.flush()
    os.dup2(2, 1)


def _as_ours(cause: BaseException) -> ExportError:
    if isinstance(cause, ExportError):
        return cause
    if not isinstance(cause, SystemExit):
        return ExportError("".join(traceback.format_exception_only(cause)).strip())
    failure = ExportError(cause.__cause__ or "The command stopped early. Standard error says why.")
    failure.exit_code = cause.code if isinstance(cause.code, int) else 1
    return failure


class _WatchedStream:
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.is_used = False

    def write(self, text: str) -> int:
        self.is_used |= bool(text)
        return self._stream.write(text)

    def flush(self) -> None:
        self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
