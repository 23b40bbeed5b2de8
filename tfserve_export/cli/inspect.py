"""Say what a model file is: its steps, variables and shadows, and its likely inputs, outputs and switches."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from tfserve_export.cli.options import add_source, parser_for, typed_source
from tfserve_export.cli.terminal import aligned, command, load_tensorflow, say, section, short, show_json
from tfserve_export.core.copies import Copies
from tfserve_export.core.paths import source_place
from tfserve_export.core.phrases import counted, listing, shape_text, yaml_text

if TYPE_CHECKING:
    from tfserve_export.sources.inspect.inspection import Inspection

_SHOWN_VARIABLES = 40


def main(arguments: list[str]) -> int:
    parser = parser_for("inspect", __doc__)
    add_source(parser)
    options = parser.parse_args(arguments)
    load_tensorflow()
    from tfserve_export.releases.fetch import local_source
    from tfserve_export.sources.inspect.inspection import inspect

    source = typed_source(options)
    with Copies() as copies:
        path = local_source(source_place(source), copies)
        found = inspect(path)
        found = copies.named(replace(found, name=copies.archive_name(path) or found.name))
    if options.json:
        show_json(asdict(found) | {"parameters": found.parameters})
    else:
        _show_file(found)
        _show_variables(found)
        _show_graph(found)
        section("Next", [command("init", source)])
    return 0


def _show_file(found: "Inspection") -> None:
    say(short(found.path), "bold")
    graph = counted(found.nodes, "node") if found.nodes else "weights only, no graph"
    say(f"{found.format}, {graph}" + ("" if found.step is None else f", step {found.step}"))
    steps = [listing(found.steps, 20)] if len(found.steps) > 1 else []
    section("Steps", steps + found.notes)


def _show_variables(found: "Inspection") -> None:
    shown, rest = found.variables[:_SHOWN_VARIABLES], found.variables[_SHOWN_VARIABLES:]
    rows = aligned([(each.name, shape_text(each.shape), "EMA shadow" if each.shadow else "") for each in shown])
    if rest:
        rows.append(f"... and {len(rest)} more; --json lists all")
    shadows = counted(sum(bool(variable.shadow) for variable in found.variables), "EMA shadow")
    section(f"{counted(len(found.variables), 'variable')}, {found.parameters:,} values, {shadows}", rows)


def _show_graph(found: "Inspection") -> None:
    for key, sides in found.signatures.items():
        ports = [(word, *each) for word in ("in", "out") for each in sides[f"{word}puts"].items()]
        section(f"Signature {key}", aligned([(word, alias, port.tensor, port) for word, alias, port in ports]))
    if not found.signatures:
        outputs = [(port.tensor, port, f"needs {listing(found.needs[port.tensor])}") for port in found.outputs]
        section("Likely inputs", aligned([(port.tensor, port) for port in found.inputs]))
        section("Likely outputs", aligned(outputs))
    switches = [(tensor, yaml_text(value)) for tensor, value in found.switches.items()]
    section("Training switches, with their values for inference", aligned(switches))
    section("No server can run", found.obstacles)
