"""What the subcommands' argument parsers share."""

import argparse
import os
from pathlib import Path
from typing import NoReturn

from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import Place, place


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        try:
            super().error(message)
        except SystemExit as stop:
            raise stop from InputError(message)  # for --json to report


def parser_for(command: str, description: str | None, *, reports: bool = True) -> argparse.ArgumentParser:
    parser = _ArgumentParser(prog=f"tfserve-export {command}", description=description)
    if reports:
        parser.add_argument("--json", action="store_true", help="print JSON for programs")
    return parser


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="anything that source= takes")
    parser.add_argument("answer", nargs="?", metavar="source=PATH", type=_answer, help="the answer, if it asks which")


def typed_source(options: argparse.Namespace) -> str:
    return options.answer or options.path.removeprefix("source=")


def _answer(text: str) -> str:
    if not text.startswith("source="):
        raise argparse.ArgumentTypeError(f"expected one path, and then at most source=PATH; found {text!r}")
    return text.removeprefix("source=")


def add_base(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("base", help="the folder that holds the numbered versions, or its gs:// or s3:// URL")


def base_place(text: str) -> Place:
    """Resolve a model's base path, without `..`, since its last part is the model's name."""
    found = place(text)
    return Path(os.path.normpath(found)) if isinstance(found, Path) else found


def whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, found {text!r}")
    return int(text)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, found {text!r}")
    return int(text)


def port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"expected a port from 0 to 65535, found {text!r}")
    return int(text)
