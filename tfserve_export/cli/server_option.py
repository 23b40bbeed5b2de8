"""The option --url of the commands that change what a running server serves."""

import argparse

from tfserve_export.cli.options import whole
from tfserve_export.core.paths import Place
from tfserve_export.releases.running import RunningServer


def add_server(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument("--url", help=f"a REST address such as http://localhost:8501: {purpose}")
    parser.add_argument(
        "--timeout", type=whole, default=120, metavar="SECONDS", help="for each wait of --url (default: %(default)s)"
    )


def running_server(options: argparse.Namespace, base: Place) -> RunningServer | None:
    return None if options.url is None else RunningServer(options.url, base.name, options.timeout)
