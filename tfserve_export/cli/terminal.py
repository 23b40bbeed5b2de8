"""Output for people. Text from models and files is never read as markup."""

import json
import logging
import os
import shlex
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Console
from rich.logging import RichHandler
from rich.text import Text

from tfserve_export.core.backend import import_tensorflow_quickly
from tfserve_export.core.errors import CheckFailed, ExportError
from tfserve_export.core.findings import Finding
from tfserve_export.core.paths import Place, Url
from tfserve_export.core.quiet import without_standard_error

AnyPlace = TypeVar("AnyPlace", bound=Place)
_MARKS = {"ok": ("ok", "green"), "warning": ("warning", "yellow"), "error": ("FAILED", "bold red")}
_CONTROL_CHARACTERS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) != "\n"}


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, soft_wrap=True, markup=False, highlight=False, emoji=False)


def printable(text: object) -> str:
    return str(text).encode(errors="backslashreplace").decode().translate(_CONTROL_CHARACTERS)


def say(text: object = "", style: str = "", *, stderr: bool = False) -> None:
    console(stderr=stderr).print(Text(printable(text), style))


def section(title: str, lines: Iterable[object]) -> None:
    lines = list(lines)
    if lines:
        say(f"\n{title}", "bold")
        for line in lines:
            say(f"  {line}")


def aligned(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]


def show_findings(findings: Iterable[Finding], *, stderr: bool = False) -> None:
    for finding in findings:
        mark, style = _MARKS[finding.level]
        console(stderr=stderr).print(Text.assemble("  ", (f"{mark:<8}", style), printable(finding)))


def show_error(failure: ExportError) -> None:
    if isinstance(failure, CheckFailed):
        say("The model failed its checks:", "bold red", stderr=True)
        show_findings((finding for finding in failure.findings if finding.level != "ok"), stderr=True)
    else:
        console(stderr=True).print(Text.assemble(("Error: ", "bold red"), printable(failure)))


def show_log() -> None:
    """Log to standard error: each pass, and why a match, an example or a reference was left out."""
    logger = logging.getLogger("tfserve_export")
    logger.setLevel(logging.INFO)
    logger.handlers = [RichHandler(console=console(stderr=True), show_level=False, show_path=False)]


def show_json(document: Any) -> None:
    print(json.dumps(document, indent=2, default=_as_json))


def _as_json(value: Any) -> Any:
    return vars(value) if is_dataclass(value) and not isinstance(value, Url) else str(value)


def short(path: AnyPlace) -> AnyPlace:
    """Relative to the working folder, where it is inside it."""
    if isinstance(path, Path) and path.is_relative_to(Path.cwd()):
        return path.relative_to(Path.cwd())
    return path


def command(*arguments: object) -> str:
    """A line that runs this program the way that it was started."""
    is_module = Path(sys.argv[0]).name == "__main__.py"
    program = [sys.orig_argv[0], "-m", "tfserve_export"] if is_module else ["tfserve-export"]
    return shlex.join([*program, *map(str, arguments)])


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Load TensorFlow, then give a function that shows each stage: by a spinner on a terminal, else on a line each."""
    output = console(stderr=True)
    line_end = "\r" if output.is_terminal else "\n"
    load_tensorflow(lambda: output.print("Loading TensorFlow ...", style="dim", end=line_end))
    if not output.is_terminal:
        yield cache(lambda stage: output.print(f"{printable(stage)} ..."))  # each line once
        return
    with output.status("") as status:
        yield lambda stage: status.update(Text(printable(stage)))


def load_tensorflow(announce: Callable[[], None] = lambda: None) -> None:
    """Import it without its logs, unless TF_CPP_MIN_LOG_LEVEL asks for them."""
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3" or "tensorflow" in sys.modules:
        return
    announce()
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    warnings.simplefilter("ignore")
    with without_standard_error():  # its libraries write before they read that variable
        import_tensorflow_quickly()
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
