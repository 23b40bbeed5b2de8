"""Write a first recipe for a model from what inspecting it showed."""

import re
from collections.abc import Sequence

from tfserve_export.core.phrases import shape_text, yaml_text
from tfserve_export.core.questions import Question
from tfserve_export.core.tensors import Port
from tfserve_export.sources.formats.keras.hub_layers import HUB, HUB_ADVICE
from tfserve_export.sources.formats.keras.screen import TO_FILL_IN, NeedsCode
from tfserve_export.sources.inspect.advice import Noticed, advice, comment
from tfserve_export.sources.inspect.candidates import aliases_for
from tfserve_export.sources.inspect.inspection import Inspection


def is_complete(found: Inspection) -> bool:
    """Whether the model leaves no choice to be made."""
    return bool(found.signatures) or (len(found.outputs) == 1 and bool(found.needs[found.outputs[0].tensor]))


def starter_recipe(found: Inspection, source: str, name: str, noticed: Sequence[Noticed] = ()) -> str:
    lines = _heading(found.format, source, name)
    lines += _model(found) if found.nodes else _layers(found)
    if any(variable.shadow for variable in found.variables):
        lines += ["", "restore:", "  ema: auto # or require, for every moving average; or never"]
    return "\n".join(lines) + "\n" + advice(found.inputs, found.outputs, noticed)


def recipe_for_code(needs: NeedsCode, source: str, name: str) -> str:
    """Write a recipe with blanks for the Python that the file needs. None of what it stores is copied."""
    lines = [
        *_heading("Keras file", source, name),
        comment(f"Fill in each {TO_FILL_IN}, for: {', '.join(needs.layers)}"),
        "model:",
    ]
    if "code" in needs.recipe_keys:
        modules = [TO_FILL_IN if each == HUB else each for each in needs.recipe_keys["code"]]  # the user must choose it
        if HUB in needs.recipe_keys["code"]:
            lines.append(f"  {comment(HUB_ADVICE)}")
        lines.append(f"  code: {yaml_text(modules)} # the Python files or modules that define them")
    if "lambdas" in needs.recipe_keys:
        lines.append('  lambdas: # each as an expression, such as "x / 255", or an import path')
        lines += [f"    {yaml_text(layer)}: {yaml_text(TO_FILL_IN)}" for layer in needs.recipe_keys["lambdas"]]
    return "\n".join(lines) + "\n" + advice([], [])


def open_questions(questions: Sequence[Question]) -> str:
    """Write the questions as comments, for the end of a recipe."""
    lines = []
    for question in questions:
        lines += ["", comment(f"{question.seen} Uncomment the line that is true:")]
        lines += [comment(f"{each.replace('=', ': ', 1)} # {meaning}") for each, meaning in question.settings.items()]
    return "".join(f"{line}\n" for line in lines)


def _heading(kind: str, source: str, name: str) -> list[str]:
    usage = comment(f"A {kind}. Export it with: tfserve-export +recipe={name}")
    return ["# @package _global_", usage, f"source: {yaml_text(source)}", ""]


def _model(found: Inspection) -> list[str]:
    lines = ["model:"]
    if found.signatures:
        key, stated = next(iter(found.signatures.items()))
        lines.append(f"  signature: {yaml_text(key)} {comment('of: ' + ', '.join(found.signatures))}")
        lines.append("  # To cut the graph elsewhere, name other tensors (for Keras, layers) here:")
        for side, named in stated.items():
            lines += [f"  # {side}:", *(f"  #   {_entry(alias, port)}" for alias, port in named.items())]
    else:
        chosen = is_complete(found)
        if not chosen:
            lines.append(
                "  # The graph leaves a choice. Uncomment the outputs to serve, and the inputs that they need."
            )
        for side, ports, fallback in (("inputs", found.inputs, "x"), ("outputs", found.outputs, "y")):
            lines.append(f"  {side}:")
            for alias, port in zip(aliases_for((port.tensor for port in ports), fallback), ports, strict=True):
                needs = f", needs {', '.join(found.needs[port.tensor])}" if side == "outputs" and not chosen else ""
                lines.append(f"    {'' if chosen else '# '}{_entry(alias, port)}{needs}")
    if found.switches:
        lines.append("  constants: # training switches, set for inference")
        lines += [f"    {yaml_text(tensor)}: {yaml_text(value)}" for tensor, value in found.switches.items()]
    return lines


def _layers(found: Inspection) -> list[str]:
    return [
        "# The checkpoint has no graph, so describe the architecture. Its variables are:",
        *(comment(f"  {variable.name} {shape_text(variable.shape)}") for variable in found.variables[:200]),
        "# Also set input.shape, as in [28, 28, 1].",
        "# model:",
        "#   layers:",
        "#     - {type: flatten}",
        "#     - {type: dense, units: 10, variables: {kernel: NAME, bias: NAME}}",
    ]


def _entry(alias: str, port: Port) -> str:
    is_plain = re.fullmatch(r"[a-z_]\w*", alias) and alias not in ("yes", "no", "on", "off", "true", "false", "null")
    return f"{alias if is_plain else yaml_text(alias)}: {yaml_text(port.tensor)} # {port}"
