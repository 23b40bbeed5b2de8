"""A version's model card: what its manifest says, for the people who will call it."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path, PurePath
from urllib.parse import quote

from tfserve_export.core import layout
from tfserve_export.core.description import OutputDescription
from tfserve_export.core.phrases import counted, listing
from tfserve_export.core.report import Export
from tfserve_export.core.scores import MEASURES, score_text
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Spec

_PROOFS = "parity", "expected", "own reference", "lossy", "covered"
_MOST_NAMES = 20
_LONGEST_EXAMPLE = 400  # bytes
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$@]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|:(?=//)")


def write_card(export: Export, folder: Path) -> None:
    sections = [_heading(export), *(_ports(export, key) for key in export.signatures)]
    sections += [_proof(export), _scores(export), _requests(export, folder)]
    paragraphs = [paragraph for section in sections for paragraph in section]
    (folder / layout.EXTRAS).mkdir(exist_ok=True)
    (folder / layout.CARD).write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8", errors="backslashreplace")


def _heading(export: Export) -> Iterator[str]:
    yield f"# {_text(export.name)}, version {export.version}"
    source = export.source
    origin = f"{PurePath(source['path']).name or 'a model in memory'} ({source['format']})"
    step = "" if source["step"] is None else f" at step {source['step']}"
    copy = f" It is a copy of version {source['rollback']['copy_of']}." if "rollback" in source else ""
    release = export.tools["tfserve-export"]
    yield _text(f"Published on {export.created[:10]}. Exported by tfserve-export {release} from {origin}{step}.{copy}")


def _ports(export: Export, key: str) -> Iterator[str]:
    signature, rows = export.signatures[key], ["| | Name | Type | Meaning |", "|---|---|---|---|"]
    for side in ("inputs", "outputs"):
        for alias, port in signature[side].items():
            if alias in signature["inputs"].keys() & signature["outputs"].keys() and port["shape"] == [None]:
                meaning = ["a key that comes back as it was sent"]
            elif side == "inputs":
                meaning = [*_input_meaning(export, key, alias, port.get("columns"))]
            else:
                meaning = [*_output_meaning(export.description.output(key, alias))]
            spec = str(Spec(port["dtype"], port["shape"])).replace("[?", "[N")
            cells = side.removesuffix("puts"), alias, spec, "; ".join(meaning)
            rows.append(f"| {' | '.join(map(_text, cells))} |")
    yield f"## Signature {_text(key)}"
    yield "\n".join(rows)


def _input_meaning(export: Export, key: str, alias: str, columns: list[str] | None) -> Iterator[str]:
    request = export.description.request
    if key != DEFAULT_SIGNATURE:
        yield "serialised tf.Example messages" if alias == "inputs" else "the model's own input"
        return
    if request.holds and export.signatures[key]["inputs"][alias]["dtype"] == "string":
        yield request.holds + (', each as {"b64": ...} over REST' if alias.endswith("_bytes") else "")
    else:
        yield "raw values, which the export prepares" if request.is_scaled else "as the model takes it"
    if columns:
        yield f"in the order {listing(columns, _MOST_NAMES)}"
    if alias in request.defaults and request.defaults[alias] is not None:
        yield f"{request.defaults[alias]} where it is missing"


def _output_meaning(output: OutputDescription) -> Iterator[str]:
    if output.is_own:
        yield f"the model's own {output.holds or 'output'}"
    elif output.holds:
        yield output.holds
    if output.note:
        yield output.note
    if output.threshold is not None:
        yield f"by the threshold {output.threshold:g}"
    if output.labels:
        yield f"the classes are {listing(output.labels, _MOST_NAMES)}"
    if output.belongs_to_its_weights:
        yield "comparable only with those of the same weights"


def _proof(export: Export) -> Iterator[str]:
    proofs = [each for each in export.checks if each.level == "ok" and each.check in _PROOFS]
    warnings = [each for each in export.checks if each.level == "warning"]
    for title, findings in (("What was proved", proofs), ("Warnings", warnings)):
        if findings:
            yield f"## {title}"
            yield "\n".join(f"- **{each.check}**: {_text(each.message)}" for each in findings)


def _scores(export: Export) -> Iterator[str]:
    yield "## Scores"
    scores = [
        f"{name} is {score_text(key, export.metrics[key])}" for key, name in MEASURES.items() if key in export.metrics
    ]
    if scores:
        yield f"On {counted(int(export.metrics['samples']), 'labelled sample')}, the {' and the '.join(scores)}."
    else:
        yield "It was not scored, since the export had no labelled samples."


def _requests(export: Export, folder: Path) -> Iterator[str]:
    yield "## Asking it"
    url = f"http://localhost:8501/v1/models/{quote(export.name, safe='')}:predict"
    if not (folder / layout.SAMPLE_REQUEST).is_file():
        yield f'This version has no sample request. Post `{{"instances": [ROW, ...]}}` to <{url}>.'
        return
    request = layout.SAMPLE_REQUEST.as_posix()
    yield "From this version's folder, with a server on port 8501:"
    yield f"```sh\n{shlex.join(['curl', '-d', f'@{request}', url])}\n```"
    yield (
        "```python\nimport json\nfrom pathlib import Path\n\nimport requests\n\n"
        f'instances = json.loads(Path("{request}").read_bytes())["instances"]  # one for each row\n'
        f'reply = requests.post("{url}", json={{"instances": instances}})\n'
        'reply.raise_for_status()\nprint(reply.json()["predictions"])\n```'
    )
    for title, file in (("That request is:", layout.SAMPLE_REQUEST), ("The reply is:", layout.SAMPLE_REPLY)):
        example = (folder / file).read_bytes().strip()
        if len(example) <= _LONGEST_EXAMPLE:  # it is one line of JSON, so nothing in it can end the block
            yield f"{title}\n\n```json\n{example.decode(errors='replace')}\n```"


def _text(text: str) -> str:
    """As Markdown that shows just these characters, on one line."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
