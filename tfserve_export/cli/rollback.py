"""Publish an exact copy of an earlier version under the next number, which a server then takes, labels included."""

from tfserve_export.cli.options import add_base, base_place, parser_for, whole
from tfserve_export.cli.server_option import add_server, running_server
from tfserve_export.cli.terminal import say, short, show_json
from tfserve_export.releases import store_at
from tfserve_export.releases.history import rollback
from tfserve_export.serving.needs import flags_of_version


def main(arguments: list[str]) -> int:
    parser = parser_for("rollback", __doc__)
    add_base(parser)
    parser.add_argument("version", type=whole, nargs="?", help="default: the one before the newest")
    add_server(parser, "wait until this server has loaded the copy and follows the labels")
    options = parser.parse_intermixed_args(arguments)
    base = base_place(options.base)
    store = store_at(base)
    done = rollback(store, options.version, server=running_server(options, base))
    if options.json:
        show_json(done)
        return 0
    say(f"Published {short(done.path)}, a copy of version {done.copy_of}, in place of {done.replaces}.", "bold green")
    for label in done.labels_moved:
        say(f"{label} is now version {done.version}.")
    needed = flags_of_version(store, done.path)
    if needed:
        say(f"It is meant for a server that was started with {' '.join(needed)}.")
    return 0
