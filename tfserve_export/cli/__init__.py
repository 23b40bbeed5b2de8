"""The command line. Nothing else prints."""

import importlib
import sys
from collections.abc import Sequence

from tfserve_export.cli.terminal import show_error
from tfserve_export.errors import ExportError, InputError

COMMANDS = ("inspect", "init", "check", "predict", "serve", "bench", "deploy")
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    command = arguments.pop(0) if arguments and arguments[0] in COMMANDS else "export"
    try:
        return importlib.import_module(f"tfserve_export.cli.{command}").main(arguments)
    except ExportError as failure:
        show_error(failure)
        return failure.exit_code
    except BrokenPipeError:  # as under `| head`
        sys.stdout = None
        return 0
    except OSError as cause:
        show_error(InputError(f"{cause.filename or 'The system refused'}: {cause.strerror or cause}."))
        return InputError.exit_code
    except KeyboardInterrupt:
        return _INTERRUPTED
