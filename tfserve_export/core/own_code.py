"""Run Python that the user's recipe names."""

import pkgutil
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfserve_export.core.errors import ExportError, InputError
from tfserve_export.core.paths import PACKAGE

INSTALLED = (str(PACKAGE), *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
NOT_THEIRS = ("<", *INSTALLED)  # how the files start that are not the user's


@contextmanager
def running(what: str) -> Iterator[None]:
    """Report what the user's code raises as bad input, with the line of theirs that raised it."""
    if str(Path.cwd()) not in sys.path:  # `python -m` puts it there, but an installed script does not
        sys.path.append(str(Path.cwd()))
    try:
        yield
    except ExportError:
        raise
    except (Exception, SystemExit) as cause:  # it can raise anything, and argparse in a training script exits
        frames = traceback.extract_tb(cause.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith(NOT_THEIRS)]
        place = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        raise InputError(f"{what} raised {type(cause).__name__}{place}: {cause}") from cause


def resolved(key: str, path: str) -> Any:
    """What an import path names, imported as Python would."""
    with running(f"{key}: importing {path}"):
        return pkgutil.resolve_name(path)
