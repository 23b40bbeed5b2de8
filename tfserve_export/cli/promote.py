"""Give a version a label that clients can ask the server for, as in /v1/models/NAME/labels/stable:predict."""

from tfserve_export.cli.options import add_base, base_place, parser_for, whole
from tfserve_export.cli.server_option import add_server, running_server
from tfserve_export.cli.terminal import say, section, short, show_json
from tfserve_export.core.errors import InputError
from tfserve_export.releases import store_at
from tfserve_export.releases.history import promote
from tfserve_export.serving.needs import flags_of_store
from tfserve_export.serving.server_files import serving_commands, serving_notes


def main(arguments: list[str]) -> int:
    parser = parser_for("promote", __doc__)
    add_base(parser)
    parser.add_argument("version", type=whole, nargs="?")
    parser.add_argument("--label", default="stable", help="default: %(default)s")
    parser.add_argument("--remove", action="store_true", help="take the label away instead")
    parser.add_argument("--base-path", metavar="PATH", help="where the server finds the versions, if not at BASE")
    add_server(parser, "wait until this server has loaded the version and follows the label")
    options = parser.parse_intermixed_args(arguments)
    if options.remove == (options.version is not None):
        raise InputError("Name the version that gets the label, or pass --remove to take the label away.")
    base = base_place(options.base)
    server = running_server(options, base)
    store = store_at(base)
    done = promote(store, options.version, options.label, options.base_path, server=server)
    if options.json:
        show_json(done)
    elif done.version is None:
        say(f"Took the label {done.label} from version {done.previous}.", "bold green")
    else:
        before = "" if done.previous in (None, done.version) else f", instead of {done.previous}"
        say(f"{done.label} is version {done.version} of {base.name}{before}.", "bold green")
        say(f"A server that polls {short(done.config_file)} loads every version, so prune old ones.")
        notes = [f"# {note}" for note in serving_notes(base)]
        commands = serving_commands(base, None, done.base_path, needed=flags_of_store(store))
        section("Unless the server polls it already", notes + commands)
    return 0
