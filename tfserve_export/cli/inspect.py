"""Say what a model file is: its steps, variables and shadows, and its likely inputs, outputs and switches."""

from dataclasses import asdict

from tfserve_export.cli.options import parser_for
from tfserve_export.cli.terminal import aligned, command, load_tensorflow, say, section, short, show_json
from tfserve_export.paths import source_path
from tfserve_export.phrases import counted, listing, shape_text, yaml_text

_SHOWN_VARIABLES = 40


def main(arguments: list[str]) -> int:
    parser = parser_for("inspect", __doc__)
    parser.add_argument("path", help="anything that source= takes")
    options = parser.parse_args(arguments)
    load_tensorflow()
    from tfserve_export.inspection import inspect

    found = inspect(source_path(options.path))
    if options.json:
        show_json(asdict(found) | {"parameters": found.parameters})
        return 0
    say(short(found.path), "bold")
    graph = counted(found.nodes, "node") if found.nodes else "weights only, no graph"
    say(f"{found.format}, {graph}" + ("" if found.step is None else f", step {found.step}"))
    section("Steps", [listing(found.steps, 20)] * (len(found.steps) > 1) + found.notes)
    shadows = sum(bool(variable.shadow) for variable in found.variables)
    rows = aligned(
        [
            (each.name, shape_text(each.shape), "EMA shadow" * bool(each.shadow))
            for each in found.variables[:_SHOWN_VARIABLES]
        ]
    )
    rows += [f"... and {len(found.variables) - len(rows)} more; --json lists all"] * (len(found.variables) > len(rows))
    section(
        f"{counted(len(found.variables), 'variable')}, {found.parameters:,} values, {counted(shadows, 'EMA shadow')}",
        rows,
    )
    for key, sides in found.signatures.items():
        section(
            f"Signature {key}",
            aligned(
                [
                    (side[:-4], alias, port.tensor, port)
                    for side, ports in sides.items()
                    for alias, port in ports.items()
                ]
            ),
        )
    if not found.signatures:
        section("Likely inputs", aligned([(port.tensor, port) for port in found.inputs]))
        section(
            "Likely outputs",
            aligned([(port.tensor, port, f"needs {listing(found.needs[port.tensor])}") for port in found.outputs]),
        )
    section(
        "Training switches, with their values for inference",
        aligned([(tensor, yaml_text(value)) for tensor, value in found.switches.items()]),
    )
    section("No server can run", found.obstacles)
    section("Next", [command("init", options.path)])
    return 0
