"""Run a file of this package in a process of its own, which imports TensorFlow while this one goes on working."""

import os
import runpy
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, Popen

from tfserve_export.core.backend import import_tensorflow_quickly


@contextmanager
def started(
    program: Path, arguments: Sequence[str], *, cwd: Path | None = None, environment: Mapping[str, str] = {}
) -> Iterator[Popen]:
    """The process has a pipe for each standard stream, and is killed when the block ends."""
    command = [sys.executable, "-P", "-m", __name__, str(program), *arguments]  # -P: no module from the working folder
    variables = {**os.environ, **environment, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, cwd=cwd, env=variables) as process:
        try:
            yield process
        finally:
            process.kill()


if __name__ == "__main__":
    import_tensorflow_quickly()
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.stdout.flush()
    os._exit(0)  # unloading TensorFlow would take a second
