"""Remove all versions but the newest few and the labelled ones."""

from tfserve_export.cli.options import add_base, base_place, parser_for, positive, whole
from tfserve_export.cli.server_option import add_server, running_server
from tfserve_export.cli.terminal import say, show_json
from tfserve_export.core.phrases import counted, listing, size_text
from tfserve_export.releases import store_at
from tfserve_export.releases.pruning import prune


def main(arguments: list[str]) -> int:
    parser = parser_for("prune", __doc__)
    add_base(parser)
    parser.add_argument("--keep", type=positive, required=True, metavar="N", help="how many of the newest stay")
    parser.add_argument("--dry-run", action="store_true", help="only say what would be removed")
    parser.add_argument(
        "--settle",
        type=whole,
        metavar="SECONDS",
        help="the time that servers get to read a change of labels first (default: 5, and 10 for gs://)",
    )
    add_server(parser, "remove nothing until this server has loaded the newest version and follows every label")
    options = parser.parse_args(arguments)
    base = base_place(options.base)
    server = running_server(options, base)
    done = prune(store_at(base), options.keep, dry_run=options.dry_run, settle_seconds=options.settle, server=server)
    if options.json:
        show_json(done)
        return 0
    if done.removed:
        what = f"{counted(len(done.removed), 'version')} ({size_text(done.bytes)}): {listing(done.removed, 50)}"
        say(f"{'Would remove' if done.dry_run else 'Removed'} {what}.", "bold")
    else:
        say("There is nothing to remove.", "bold")
    say(f"Kept: {listing(done.kept, 50)}.")
    for each in done.unloadable:
        say(f"{each} It was left alone, and not counted as kept.", "yellow")
    return 0
